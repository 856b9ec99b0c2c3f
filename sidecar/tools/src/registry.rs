//! Every descriptor of a project, checked.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use signalbox_files::{FileError, YamlFile, read_text, unknown_name};
use signalbox_inference::Embedder;

use crate::{
    Error, Tool, ToolsConfig,
    descriptor::{Flaw, ensure},
    lint,
};

/// Deeper folders are taken for a loop of symbolic links.
const MAX_DEPTH: usize = 16;

/// An immutable set of tools. Clones are cheap.
#[derive(Debug, Clone, Default)]
pub struct Registry(Arc<Contents>);

#[derive(Debug, Default)]
struct Contents {
    tools: BTreeMap<String, Arc<Tool>>,
    config: ToolsConfig,
    base_dir: PathBuf,
    watched: Vec<PathBuf>,
}

impl Registry {
    /// Reads and checks every descriptor. It touches no network, secret or model.
    pub fn load(config: &ToolsConfig, base_dir: &Path) -> Result<Self, FileError> {
        let mut watched = Vec::new();
        for source in &config.sources {
            find_descriptors(&base_dir.join(source), 0, &mut watched)?;
        }
        watched.sort();
        watched.dedup();

        let mut tools = BTreeMap::<String, Arc<Tool>>::new();
        for path in watched.iter().filter(|path| !path.is_dir()) {
            let text = read_text(path)?;
            let tool = Tool::new(YamlFile::new(path, &text).parse()?, path, &text, config);
            let tool = Arc::new(tool.map_err(|flaw| locate(path, &flaw))?);
            if let Some(first) = tools.insert(tool.name().to_owned(), tool) {
                let cause = format!(
                    "the tool `{}` is already defined in {}",
                    first.name(),
                    first.path().display()
                );
                return Err(locate(path, &Flaw::new("name", cause)));
            }
        }
        let registry = Self(Arc::new(Contents {
            tools,
            config: config.clone(),
            base_dir: base_dir.into(),
            watched,
        }));
        for tool in registry.tools() {
            registry
                .check_fallback(tool)
                .map_err(|flaw| locate(tool.path(), &flaw))?;
        }
        Ok(registry)
    }

    fn check_fallback(&self, tool: &Tool) -> Result<(), Flaw> {
        let Some(name) = &tool.spec.fallback else {
            return Ok(());
        };
        let other = self
            .get(name)
            .ok_or_else(|| Flaw::new("fallback", unknown_name("tool", name, self.names())))?;
        ensure(
            name != tool.name(),
            "fallback",
            "a tool cannot be its own fallback",
        )?;
        let is_safe =
            (other.is_idempotent() || !tool.is_idempotent()) && (tool.writes() || !other.writes());
        ensure(
            is_safe,
            "fallback",
            format!("`{name}` writes, so it cannot stand in for a tool that is safe to repeat"),
        )
    }

    /// The tool of this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Tool>> {
        self.0.tools.get(name)
    }

    /// The tools' names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.tools.keys().map(String::as_str)
    }

    /// The tools, in order of name.
    pub fn tools(&self) -> impl ExactSizeIterator<Item = &Arc<Tool>> {
        self.0.tools.values()
    }

    /// The files and folders that were read. A change to any of them calls for a reload.
    pub fn watched(&self) -> &[PathBuf] {
        &self.0.watched
    }

    /// What would make a model pick the wrong tool or call it wrongly.
    pub fn warnings(&self) -> Vec<String> {
        lint::warnings(self)
    }

    /// Whether several replicas need Redis to be right: there are writes or quotas.
    pub fn needs_shared_state(&self) -> bool {
        let config = self.config();
        config.tenant_quota.is_some()
            || !config.tenant_quotas.is_empty()
            || self.tools().any(|tool| {
                tool.writes() || tool.spec.quota.is_some() || tool.spec.tenant_quota.is_some()
            })
    }

    /// The configured embedder. Blocks while it is downloaded or loaded.
    pub fn open_embedder(&self) -> Result<Arc<Embedder>, Error> {
        Ok(Embedder::open(&self.config().embedder, self.base_dir())?)
    }

    /// The section that the registry was loaded from.
    pub fn config(&self) -> &ToolsConfig {
        &self.0.config
    }

    /// The folder from which the config's paths start.
    pub fn base_dir(&self) -> &Path {
        &self.0.base_dir
    }
}

fn locate(path: &Path, flaw: &Flaw) -> FileError {
    YamlFile::read(path).map_or_else(
        |error| error,
        |file| file.error_at(&flaw.pointer, &flaw.cause),
    )
}

/// Adds `path` and, if it is a folder, the folders and YAML files under it.
fn find_descriptors(path: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), FileError> {
    let unreadable = |error| FileError::new(path, error);
    found.push(path.to_owned());
    if !path.metadata().map_err(unreadable)?.is_dir() {
        return Ok(());
    }
    if depth == MAX_DEPTH {
        return Err(FileError::new(
            path,
            format!("folders are nested more than {MAX_DEPTH} deep"),
        ));
    }
    for entry in path.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // Hidden entries are editors' drafts, and the `..data` folders of a mounted ConfigMap.
        if !name.starts_with('.')
            && (name.ends_with(".yaml") || name.ends_with(".yml") || entry.path().is_dir())
        {
            find_descriptors(&entry.path(), depth + 1, found)?;
        }
    }
    Ok(())
}
