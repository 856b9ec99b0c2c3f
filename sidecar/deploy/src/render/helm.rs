//! The chart's values for one project. The chart runs the sidecar, and takes every other manifest
//! from here.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use signalbox_compiler::Project;
use walkdir::{DirEntry, WalkDir};

/// A ConfigMap holds 1 MiB, and so does the Secret in which Helm keeps a release, with the files in
/// it twice.
const MAX_FILE_BYTES: u64 = 300 << 10;
const USE_A_VOLUME: &str =
    "put the project on a volume, and pass --no-files (see `project.volume` in the chart)";

/// With `with_files`, the project's files go into a ConfigMap.
pub fn values(
    project: &Project,
    sidecar: &str,
    proxy_namespaces: &[&str],
    manifests: &str,
    with_files: bool,
) -> Result<Value> {
    let files = if with_files {
        encoded_files(project)?
    } else {
        BTreeMap::new()
    };
    let mut bases = project.config.knowledge.values();
    Ok(json!({"rendered": {
        "sidecar": sidecar,
        "proxyNamespaces": proxy_namespaces,
        "config": project.file.path().file_name().map(|name| name.to_string_lossy()),
        "needsSharedState": needs_shared_state(project),
        "hasSharedState": project.config.state.redis.is_some(),
        "hasLocalKnowledge": bases.any(|base| base.storage.is_none()),
        "files": files,
        "manifests": manifests,
    }}))
}

/// Whether several replicas would need Redis to behave as one.
fn needs_shared_state(project: &Project) -> bool {
    let mut tenants = project.policy.tenants.iter().flatten();
    let has_limits = tenants.any(|(_, tenant)| tenant.limits.is_some());
    let agents = &project.config.agents;
    let has_leases = !agents.members.is_empty() || !agents.hosts.is_empty();
    let has_memory = project.config.routes.iter().any(|route| route.memory);
    has_limits || has_leases || has_memory || project.tools.needs_shared_state()
}

/// Each file that the sidecar reads, by its path from the config, in base64.
fn encoded_files(project: &Project) -> Result<BTreeMap<String, String>> {
    let root = std::path::absolute(&project.dir)?;
    let mut files = BTreeMap::new();
    let mut total_bytes = 0;
    for input in inputs(project)? {
        let walk = WalkDir::new(std::path::absolute(input)?).follow_links(true);
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
            let entry = entry?;
            let path = entry.path();
            let name = relative(path, &root).with_context(|| {
                let path = path.display();
                format!("{path} is outside the config's folder; {USE_A_VOLUME}")
            })?;
            if !entry.file_type().is_file() || files.contains_key(name) {
                continue;
            }
            total_bytes += entry.metadata()?.len();
            ensure!(
                total_bytes <= MAX_FILE_BYTES,
                "the project's files pass {} KiB; {USE_A_VOLUME}",
                MAX_FILE_BYTES >> 10
            );
            let content = std::fs::read(path)?;
            files.insert(name.to_owned(), BASE64_STANDARD.encode(content));
        }
    }
    Ok(files)
}

/// The files and folders that the config names.
fn inputs(project: &Project) -> Result<Vec<PathBuf>> {
    let mut inputs = Vec::from_iter(project.compile()?.inputs);
    for base in project.config.knowledge.values() {
        let is_built_elsewhere = base.storage.as_ref().is_some_and(|storage| storage.follow);
        if !is_built_elsewhere {
            for source in &base.sources {
                inputs.push(project.dir.join(&source.0.path));
            }
        }
    }
    // An input that does not exist is a name on the hub.
    inputs.retain(|input| input.exists());
    Ok(inputs)
}

/// What the config itself names counts, even if its name starts with a dot.
fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// The path from `root`, unless it leads out of it.
fn relative<'p>(path: &'p Path, root: &Path) -> Option<&'p str> {
    let path = path.strip_prefix(root).ok()?;
    if path.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    path.to_str()
}
