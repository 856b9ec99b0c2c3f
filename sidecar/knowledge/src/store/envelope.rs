//! Stored JSON, which carries the version of its format.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use signalbox_files::FileError;

use crate::error::Result;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    content: T,
}

pub fn encode(content: &impl Serialize) -> Vec<u8> {
    let envelope = Envelope {
        format: FORMAT,
        content,
    };
    serde_json::to_vec(&envelope).expect("stored types have only text keys")
}

/// `key` names the object in an error.
pub fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    parse(bytes).map_err(|error| {
        FileError::new(key, format!("cannot read this stored object: {error}")).into()
    })
}

/// The content is parsed last, since another format may give it another shape.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    let envelope: Envelope<&RawValue> = serde_json::from_slice(bytes)?;
    if envelope.format != FORMAT {
        return Err(serde_json::Error::custom(format!(
            "it has format {}, and this release reads {FORMAT}",
            envelope.format
        )));
    }
    serde_json::from_str(envelope.content.get())
}
