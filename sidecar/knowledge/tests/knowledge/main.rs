//! The crate's behaviour, with real files and the real default model.

mod feedback;
mod ingest;
mod replicas;
mod search;
mod versions;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use signalbox_inference::{Embedder, EmbedderConfig};
use signalbox_knowledge::{
    Hit, KnowledgeBase, KnowledgeConfig, Library, Query, Result, RetrievalOptions, Site, Upsert,
};

/// Keeps the model loaded from one test to the next.
static EMBEDDER: LazyLock<Arc<Embedder>> =
    LazyLock::new(|| Embedder::open(&EmbedderConfig::default(), Path::new(".")).unwrap());

const HANDBOOK: [(&str, &str); 3] = [
    (
        "docs/refunds.md",
        "# Refunds\n\nA refund reaches your card within five working days.\n",
    ),
    (
        "docs/shipping.md",
        "# Shipping\n\nParcels leave the warehouse every morning by courier.\n",
    ),
    (
        "docs/errors.md",
        "# Errors\n\nORA-01555 means that a snapshot is too old.\n",
    ),
];

struct Project {
    folder: tempfile::TempDir,
    config: Value,
    multi_tenant: bool,
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        LazyLock::force(&EMBEDDER);
        let project = Self {
            folder: tempfile::tempdir().unwrap(),
            config: json!({"sources": ["docs"]}),
            multi_tenant: false,
        };
        std::fs::create_dir(project.path("docs")).unwrap();
        files
            .iter()
            .for_each(|(name, content)| project.write(name, content));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        signalbox_files::write_atomically(&self.path(name), content.as_ref()).unwrap();
    }

    fn setup(&self, state: &str) -> (KnowledgeConfig, Site) {
        let site = Site {
            base_dir: self.path(""),
            state_dir: self.path(state),
            multi_tenant: self.multi_tenant,
        };
        (serde_json::from_value(self.config.clone()).unwrap(), site)
    }

    /// Opens the base as a machine whose state is in the folder `state`.
    fn open_on(&self, state: &str) -> Result<Arc<KnowledgeBase>> {
        let (config, site) = self.setup(state);
        KnowledgeBase::open("handbook", &config, &site)
    }

    fn open(&self) -> Arc<KnowledgeBase> {
        self.open_on("state").unwrap()
    }

    fn error(&self) -> String {
        self.open_on("state").unwrap_err().to_string()
    }

    fn library(&self) -> Library {
        let (config, site) = self.setup("state");
        Library::open("handbook", &config, &site).unwrap()
    }

    /// Every file under `folder`.
    fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(folder))
            .into_iter()
            .flatten();
        entries
            .filter(|entry| entry.file_type().is_file())
            .map(|entry| entry.into_path())
            .collect()
    }

    fn stores(&self, folder: &str, text: &str) -> bool {
        self.files(folder).iter().any(|path| {
            String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(text)
        })
    }
}

fn options(options: Value) -> RetrievalOptions {
    serde_json::from_value(options).unwrap()
}

fn search(base: &KnowledgeBase, text: &str) -> Vec<Hit> {
    base.current()
        .search(&Query::new(text, &options(json!({"k": 50}))))
        .unwrap()
}

fn holds(base: &KnowledgeBase, text: &str) -> bool {
    search(base, text).iter().any(|hit| hit.text.contains(text))
}

fn row(fields: Value) -> Upsert<'static> {
    Upsert::Row(serde_json::from_value(fields).unwrap())
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(25),
            "the condition never held"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}
