//! A project in a temporary folder, and short forms for the calls that most tests make.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use signalbox_inference::{Embedder, EmbedderConfig};
use signalbox_knowledge::{
    DocKey, Hit, KnowledgeBase, KnowledgeConfig, Library, Query, Result, RetrievalOptions, Site,
    Source, Upsert,
};
use walkdir::WalkDir;

/// Keeps the model loaded from one test to the next.
pub static EMBEDDER: LazyLock<Arc<Embedder>> =
    LazyLock::new(|| Embedder::open(&EmbedderConfig::default(), Path::new(".")).unwrap());

pub const HANDBOOK: [(&str, &str); 3] = [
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

pub struct Project {
    folder: tempfile::TempDir,
    pub config: Value,
    pub multi_tenant: bool,
}

impl Project {
    pub fn new(files: &[(&str, &str)]) -> Self {
        LazyLock::force(&EMBEDDER);
        let project = Self {
            folder: tempfile::tempdir().unwrap(),
            config: json!({"sources": ["docs"]}),
            multi_tenant: false,
        };
        std::fs::create_dir(project.path("docs")).unwrap();
        for (name, content) in files {
            project.write(name, content);
        }
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        signalbox_files::write_atomically(&self.path(name), content.as_ref()).unwrap();
    }

    pub fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    pub fn parsed_config(&self) -> KnowledgeConfig {
        serde_json::from_value(self.config.clone()).unwrap()
    }

    pub fn site(&self, state: &str) -> Site {
        Site {
            base_dir: self.path(""),
            state_dir: self.path(state),
            multi_tenant: self.multi_tenant,
        }
    }

    /// Opens the base as a machine whose state is in the folder `state`.
    pub fn open_on(&self, state: &str) -> Result<Arc<KnowledgeBase>> {
        KnowledgeBase::open("handbook", &self.parsed_config(), &self.site(state))
    }

    pub fn open(&self) -> Arc<KnowledgeBase> {
        self.open_on("state").unwrap()
    }

    #[track_caller]
    pub fn assert_open_fails(&self, cause: &str) {
        let error = self.open_on("state").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    pub fn library(&self) -> Library {
        Library::open("handbook", &self.parsed_config(), &self.site("state")).unwrap()
    }

    /// Every file under `folder`.
    pub fn files(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        WalkDir::new(self.path(folder))
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .map(|entry| entry.into_path())
    }

    /// The file of one version whose name ends in `suffix`.
    pub fn version_file(&self, state: &str, version: &str, suffix: &str) -> PathBuf {
        let found = self.files(state).find(|path| {
            let path = path.to_string_lossy();
            path.contains(version) && path.ends_with(suffix)
        });
        found.unwrap()
    }

    /// Whether any file under `folder` contains `text`.
    pub fn stores(&self, folder: &str, text: &str) -> bool {
        self.files(folder).any(|path| {
            let bytes = std::fs::read(path).unwrap_or_default();
            String::from_utf8_lossy(&bytes).contains(text)
        })
    }
}

pub fn options(options: Value) -> RetrievalOptions {
    serde_json::from_value(options).unwrap()
}

pub fn search(base: &KnowledgeBase, text: &str) -> Vec<Hit> {
    let options = options(json!({"k": 50}));
    base.current().search(&Query::new(text, &options)).unwrap()
}

/// Whether the version that serves has a chunk with `text`.
pub fn finds(base: &KnowledgeBase, text: &str) -> bool {
    search(base, text).iter().any(|hit| hit.text.contains(text))
}

pub fn serving(base: &KnowledgeBase) -> String {
    base.current().version().to_owned()
}

pub fn key(id: &str) -> DocKey {
    DocKey {
        tenant: None,
        id: id.to_owned(),
    }
}

pub fn row(fields: Value) -> Upsert<'static> {
    Upsert::Row(serde_json::from_value(fields).unwrap())
}

pub fn write_document(base: &KnowledgeBase, id: &str, text: &str) {
    let document = row(json!({"id": id, "text": text}));
    base.library()
        .upsert(vec![document], &Source::default())
        .unwrap();
}

pub fn jsonl(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(25),
            "the condition never held"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}
