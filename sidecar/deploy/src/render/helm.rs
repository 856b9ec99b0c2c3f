//! The chart's values for one project. The chart runs the sidecar, and takes every other manifest
//! from here.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use signalbox_compiler::Project;
use walkdir::WalkDir;

/// A ConfigMap holds 1 MiB, and so does the Secret in which Helm keeps a release, with the files in
/// it twice.
const MAX_FILE_BYTES: u64 = 300 << 10;

/// With `with_files`, the project's files go into a ConfigMap.
pub fn values(
    project: &Project,
    sidecar: &str,
    proxy_namespaces: &[&str],
    manifests: &str,
    with_files: bool,
) -> Result<Value> {
    let has_limits = project
        .policy
        .tenants
        .iter()
        .flatten()
        .any(|(_, tenant)| tenant.limits.is_some());
    let agents = &project.config.agents;
    let has_leases = !agents.members.is_empty() || !agents.hosts.is_empty();
    let has_memory = project.config.routes.iter().any(|route| route.memory);
    let mut bases = project.config.knowledge.values();
    Ok(json!({"rendered": {
        "sidecar": sidecar,
        "proxyNamespaces": proxy_namespaces,
        "config": project.file.path().file_name().map(|name| name.to_string_lossy()),
        "needsSharedState": has_limits || has_leases || has_memory || project.tools.needs_shared_state(),
        "hasSharedState": project.config.state.redis.is_some(),
        "hasLocalKnowledge": bases.any(|base| base.storage.is_none()),
        "files": if with_files { files(project)? } else { BTreeMap::new() },
        "manifests": manifests,
    }}))
}

/// Each file that the sidecar reads, by its path from the config, in base64.
fn files(project: &Project) -> Result<BTreeMap<String, String>> {
    let built_here = project
        .config
        .knowledge
        .values()
        .filter(|it| it.storage.as_ref().is_none_or(|it| !it.follow));
    let sources = built_here
        .flat_map(|base| &base.sources)
        .map(|source| project.dir.join(&source.0.path));
    let inputs: Vec<PathBuf> = project
        .compile()?
        .inputs
        .into_iter()
        .chain(sources)
        .collect();
    let advice =
        "put the project on a volume, and pass --no-files (see `project.volume` in the chart)";
    let (root, mut files, mut bytes) = (std::path::absolute(&project.dir)?, BTreeMap::new(), 0);
    // An input that does not exist is a name on the hub.
    for input in inputs.iter().filter(|input| input.exists()) {
        let walk = WalkDir::new(std::path::absolute(input)?)
            .follow_links(true)
            .into_iter();
        for entry in walk.filter_entry(|it| {
            it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".")
        }) {
            let entry = entry?;
            let path = relative(entry.path(), &root).with_context(|| {
                format!(
                    "{} is outside the config's folder; {advice}",
                    entry.path().display()
                )
            })?;
            if entry.file_type().is_file() && !files.contains_key(path) {
                bytes += entry.metadata()?.len();
                ensure!(
                    bytes <= MAX_FILE_BYTES,
                    "the project's files pass {} KiB; {advice}",
                    MAX_FILE_BYTES >> 10
                );
                files.insert(
                    path.to_owned(),
                    BASE64_STANDARD.encode(std::fs::read(entry.path())?),
                );
            }
        }
    }
    Ok(files)
}

fn relative<'p>(path: &'p Path, root: &Path) -> Option<&'p str> {
    path.strip_prefix(root)
        .ok()
        .filter(|path| !path.components().any(|part| part == Component::ParentDir))?
        .to_str()
}
