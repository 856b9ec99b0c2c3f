//! Reads what users hand to Signalbox: YAML, rows of data, secrets and models.
//!
//! Every failure is a [`FileError`], which names the file, the line where there is one, and the cause.

mod error;
mod model;
mod rows;
mod secret;
mod text;
mod yaml;

pub use error::{FileError, start_of_name, unknown_name};
pub use model::{ModelSource, cache_dir};
pub use rows::{Row, read_rows};
pub use secret::{MissingSecret, Secret};
pub use text::{read_text, write_atomically};
pub use yaml::YamlFile;
