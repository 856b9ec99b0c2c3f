//! Turns an upstream's `tokenizer:` into a bundle part.

mod openai;
mod template;

use std::error::Error;
use std::path::{Path, PathBuf};

use serde_json::Value;
use signalbox_files::{read_text, unknown_name};
use signalbox_inference::ModelSource;
use signalbox_protocol::tokens::{Template, Vocabulary};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The part for `name`: an OpenAI encoding, a `tokenizer.json`, a folder or a Hugging Face name.
/// Blocks to download.
pub fn vocabulary(name: &str, base_dir: &Path, warnings: &mut Vec<String>) -> Result<Vec<u8>> {
    if let Some(tokenizer) = openai::tokenizer(name)? {
        return Ok(postcard::to_stdvec(&Vocabulary {
            template: Template::openai(),
            never_expands: true,
            tokenizer: &tokenizer,
        })?);
    }
    let (source, file) = locate(name, base_dir)?;
    let mut json: Value = serde_json::from_str(&read_text(&file)?)
        .map_err(|error| format!("{}: {error}", file.display()))?;
    tokenizers::canonicalize_value(&mut json)?;
    // Only counting is needed, and the template puts in the special tokens.
    for unused in ["decoder", "post_processor", "padding", "truncation"] {
        json[unused] = Value::Null;
    }
    let tokenizer = json.to_string();
    let template = template::derive(&source, &json, &tokenizer)?.unwrap_or_else(Template::unknown);
    if !template.exact {
        warnings.push(format!(
            "{name}: its chat template is missing or cannot be summed exactly, so counts carry a 10% margin"
        ));
    }
    Ok(postcard::to_stdvec(&Vocabulary {
        template,
        never_expands: json["normalizer"].is_null(),
        tokenizer: &tokenizer,
    })?)
}

fn locate(name: &str, base_dir: &Path) -> Result<(ModelSource, PathBuf)> {
    let file = base_dir.join(name);
    if file.is_file() || name.ends_with(".json") {
        return Ok((
            ModelSource::Folder(file.parent().unwrap_or(base_dir).to_owned()),
            file,
        ));
    }
    let source = ModelSource::locate(name, base_dir).map_err(|_| {
        format!(
            "{} (a Hugging Face name, a folder or a tokenizer.json also works)",
            unknown_name("encoding", name, openai::names())
        )
    })?;
    let file = source.file("tokenizer.json")?;
    Ok((source, file))
}
