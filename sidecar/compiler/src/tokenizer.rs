//! Turns an upstream's `tokenizer:` into a bundle part.

mod files;
mod openai;
mod template;

use std::path::{Path, PathBuf};

use serde_json::Value;
use signalbox_files::unknown_name;
use signalbox_inference::ModelSource;
use signalbox_protocol::tokens::{Template, Vocabulary};

use self::files::{Result, read_json};

/// Only counting is needed, and the template puts in the special tokens.
const UNUSED_SECTIONS: [&str; 4] = ["decoder", "post_processor", "padding", "truncation"];

/// The part for `name`: an OpenAI encoding, a `tokenizer.json`, a folder or a Hugging Face name.
/// Blocks to download.
pub fn vocabulary(name: &str, base_dir: &Path, warnings: &mut Vec<String>) -> Result<Vec<u8>> {
    if let Some(tokenizer) = openai::tokenizer(name)? {
        let vocabulary = Vocabulary {
            template: Template::openai(),
            never_expands: true,
            tokenizer: &tokenizer,
        };
        return Ok(postcard::to_stdvec(&vocabulary)?);
    }

    let (source, file) = locate(name, base_dir)?;
    let mut json = read_json(&file)?;
    tokenizers::canonicalize_value(&mut json)?;
    for section in UNUSED_SECTIONS {
        json[section] = Value::Null;
    }
    let tokenizer = json.to_string();
    let template = template::derive(&source, &json, &tokenizer)?.unwrap_or_else(Template::unknown);
    if !template.exact {
        warnings.push(format!(
            "{name}: its chat template is missing or cannot be summed exactly, so counts carry a \
             10% margin"
        ));
    }
    let vocabulary = Vocabulary {
        template,
        never_expands: json["normalizer"].is_null(),
        tokenizer: &tokenizer,
    };
    Ok(postcard::to_stdvec(&vocabulary)?)
}

/// Where the model's files are, and its tokenizer among them.
fn locate(name: &str, base_dir: &Path) -> Result<(ModelSource, PathBuf)> {
    let file = base_dir.join(name);
    if file.is_file() || name.ends_with(".json") {
        let folder = file.parent().unwrap_or(base_dir).to_owned();
        return Ok((ModelSource::Folder(folder), file));
    }
    let source = ModelSource::locate(name, base_dir).map_err(|_| {
        let unknown = unknown_name("encoding", name, openai::names());
        format!("{unknown} (a Hugging Face name, a folder or a tokenizer.json also works)")
    })?;
    let file = source.file("tokenizer.json")?;
    Ok((source, file))
}
