//! Every descriptor of a project, checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use signalbox_files::{FileError, YamlFile, read_text, unknown_name};
use signalbox_inference::Embedder;

use crate::config::ToolsConfig;
use crate::descriptor::{DescriptorError, ensure};
use crate::error::Error;
use crate::lint;
use crate::tool::Tool;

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

        let mut tools = BTreeMap::new();
        for path in watched.iter().filter(|path| !path.is_dir()) {
            let tool = read_tool(path, config)?;
            if let Some(first) = tools.insert(tool.name().to_owned(), Arc::new(tool)) {
                let cause = format!(
                    "the tool `{}` is already defined in {}",
                    first.name(),
                    first.path().display()
                );
                return Err(locate(path, &DescriptorError::new("name", cause)));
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
                .map_err(|error| locate(tool.path(), &error))?;
        }
        Ok(registry)
    }

    fn check_fallback(&self, tool: &Tool) -> Result<(), DescriptorError> {
        let Some(name) = &tool.descriptor.fallback else {
            return Ok(());
        };
        let Some(fallback) = self.get(name) else {
            let cause = unknown_name("tool", name, self.names());
            return Err(DescriptorError::new("fallback", cause));
        };
        ensure(
            name != tool.name(),
            "fallback",
            "a tool cannot be its own fallback",
        )?;
        let loses_idempotence = tool.is_idempotent() && !fallback.is_idempotent();
        let adds_a_write = !tool.writes() && fallback.writes();
        ensure(
            !loses_idempotence && !adds_a_write,
            "fallback",
            format!("`{name}` writes, so it cannot stand in for a tool that is safe to repeat"),
        )
    }

    /// The tool of this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Tool>> {
        self.0.tools.get(name)
    }

    pub(crate) fn fallback_of(&self, tool: &Tool) -> Option<&Arc<Tool>> {
        self.get(tool.descriptor.fallback.as_ref()?)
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
        let tools: Vec<&Tool> = self.tools().map(Arc::as_ref).collect();
        lint::warnings(&tools)
    }

    /// Whether several replicas need Redis to be right: there are writes or quotas.
    pub fn needs_shared_state(&self) -> bool {
        let config = self.config();
        config.tenant_quota.is_some()
            || !config.tenant_quotas.is_empty()
            || self.tools().any(|tool| {
                tool.writes()
                    || tool.descriptor.quota.is_some()
                    || tool.descriptor.tenant_quota.is_some()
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

fn read_tool(path: &Path, config: &ToolsConfig) -> Result<Tool, FileError> {
    let text = read_text(path)?;
    let descriptor = YamlFile::new(path, &text).parse()?;
    Tool::new(descriptor, path, &text, config).map_err(|error| locate(path, &error))
}

/// Adds the file and the line to an error.
fn locate(path: &Path, error: &DescriptorError) -> FileError {
    match YamlFile::read(path) {
        Ok(file) => file.error_at(&error.pointer, &error.cause),
        Err(unreadable) => unreadable,
    }
}

/// Adds `path` and, if it is a folder, the folders and YAML files under it.
fn find_descriptors(path: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), FileError> {
    let unreadable = |error| FileError::new(path, error);
    found.push(path.to_owned());
    if !path.metadata().map_err(unreadable)?.is_dir() {
        return Ok(());
    }
    if depth == MAX_DEPTH {
        let cause = format!("folders are nested more than {MAX_DEPTH} deep");
        return Err(FileError::new(path, cause));
    }
    for entry in path.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // Hidden entries are editors' drafts, and the `..data` folders of a mounted ConfigMap.
        if name.starts_with('.') {
            continue;
        }
        if name.ends_with(".yaml") || name.ends_with(".yml") || entry.path().is_dir() {
            find_descriptors(&entry.path(), depth + 1, found)?;
        }
    }
    Ok(())
}
