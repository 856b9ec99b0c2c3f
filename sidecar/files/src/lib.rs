//! Reads what users hand to Signalbox: YAML, rows of data and secrets.
//!
//! Every failure is a [`FileError`], which names the file, the line where there is one, and the
//! cause.

mod cache_dir;
mod error;
mod name_or;
mod names;
mod one_or_many;
mod rows;
mod secret;
mod text;
mod yaml;

pub use cache_dir::cache_dir;
pub use error::FileError;
pub use name_or::NameOr;
pub use names::{start_of_name, unknown_name};
pub use one_or_many::OneOrMany;
pub use rows::{Row, read_rows};
pub use secret::{MissingSecret, Secret};
pub use text::{read_text, write_atomically};
pub use yaml::YamlFile;
