//! The embedders that are open in this process, so that equal configs share one.

use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Embedder;
use super::config::EmbedderSettings;
use crate::error::Result;
use crate::hub::ModelSource;
use crate::model::Layers;

static INSTANCES: Mutex<Vec<Instance>> = Mutex::new(Vec::new());

struct Instance {
    key: Key,
    embedder: Weak<Embedder>,
}

#[derive(PartialEq)]
struct Key {
    settings: EmbedderSettings,
    /// The same settings name other files in another project's folder.
    source: Option<ModelSource>,
    layers: Layers,
}

pub(super) fn get_or_load(
    settings: &EmbedderSettings,
    base_dir: &Path,
    layers: Layers,
) -> Result<Arc<Embedder>> {
    let key = Key {
        settings: settings.clone(),
        source: locate_files(settings, base_dir)?,
        layers,
    };
    // The lock is held while the model loads, so that two callers never both load it.
    let mut instances = INSTANCES.lock();
    instances.retain(|instance| instance.embedder.strong_count() > 0);
    for instance in instances.iter() {
        if instance.key == key
            && let Some(embedder) = instance.embedder.upgrade()
        {
            return Ok(embedder);
        }
    }
    let embedder = Arc::new(Embedder::load(settings, key.source.as_ref(), layers)?);
    instances.push(Instance {
        key,
        embedder: Arc::downgrade(&embedder),
    });
    Ok(embedder)
}

/// Where a local model is, or a server's tokenizer if one is named.
fn locate_files(settings: &EmbedderSettings, base_dir: &Path) -> Result<Option<ModelSource>> {
    let name = match (&settings.url, &settings.tokenizer) {
        (None, _) => &settings.model,
        (Some(_), Some(tokenizer)) => tokenizer,
        (Some(_), None) => return Ok(None),
    };
    Ok(Some(ModelSource::locate(name, base_dir)?))
}
