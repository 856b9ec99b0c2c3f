//! One version of the config, with all that was built from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use signalbox_agent::Memory;
use signalbox_compiler::{Compiled, Project};
use signalbox_core::bundle::{Bundle, Loader};
use signalbox_files::FileError;
use signalbox_inference::Embedder;
use signalbox_knowledge::KnowledgeBase;
use signalbox_state::State;

type KnowledgeBases = BTreeMap<String, Arc<KnowledgeBase>>;

/// One version of the config, with all that was built from it.
pub struct Generation {
    /// The checked config.
    pub project: Project,
    /// Its packed bundle, and the intent tiers that follow the filter.
    pub compiled: Compiled,
    /// The bundle, loaded as the filter loads it.
    pub bundle: Arc<Bundle>,
    /// Its knowledge bases, by name.
    pub knowledge: BTreeMap<String, Arc<KnowledgeBase>>,
    memory_embedder: Option<Arc<Embedder>>,
}

impl Generation {
    /// Blocks. Whatever has not changed since `previous` is shared with it.
    pub(crate) fn build(
        project: Project,
        previous: Option<&Self>,
        loader: &mut Loader,
    ) -> Result<Self> {
        let compiled = project.compile()?;
        let knowledge = open_knowledge(&project, previous)?;
        check_retrieval_options(&project, &knowledge)?;
        let memory_embedder = open_memory_embedder(&project)?;
        let bundle = compiled.package.load(loader)?;
        Ok(Self {
            project,
            compiled,
            bundle,
            knowledge,
            memory_embedder,
        })
    }

    /// This config's conversation memory, kept in `state`.
    pub fn memory(&self, state: &State) -> Memory {
        Memory {
            state: state.clone(),
            config: self.project.config.memory.clone(),
            embedder: self.memory_embedder.clone(),
        }
    }

    /// What works but should be looked at.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.compiled.warnings.clone();
        for base in self.knowledge.values() {
            warnings.extend(base.warnings());
        }
        warnings
    }

    /// Settings that would serve this project better, though nothing is wrong.
    pub fn hints(&self) -> Vec<String> {
        let mut hints = self.compiled.hints.clone();
        hints.extend(self.knowledge.values().filter_map(|base| base.hint()));
        hints
    }
}

/// Opens each knowledge base, or takes it from `previous` if its settings are the same there.
fn open_knowledge(
    project: &Project,
    previous: Option<&Generation>,
) -> Result<KnowledgeBases, FileError> {
    let site = project.site();
    let mut bases = BTreeMap::new();
    for (name, config) in &project.config.knowledge {
        let base = if let Some(previous) = previous
            && previous.project.config.knowledge.get(name) == Some(config)
            && previous.project.site().multi_tenant == site.multi_tenant
            && let Some(base) = previous.knowledge.get(name)
        {
            Arc::clone(base)
        } else {
            KnowledgeBase::open(name, config, &site)
                .map_err(|error| project.file.error_at(&format!("knowledge/{name}"), error))?
        };
        bases.insert(name.clone(), base);
    }
    Ok(bases)
}

fn check_retrieval_options(project: &Project, bases: &KnowledgeBases) -> Result<(), FileError> {
    for (position, route) in project.config.routes.iter().enumerate() {
        if let Some(name) = &route.knowledge
            && let Some(base) = bases.get(name)
            && let Some(options) = &route.retrieval
            && let Err(error) = base.validate(options)
        {
            let pointer = format!("routes/{position}/retrieval");
            return Err(project.file.error_at(&pointer, error));
        }
    }
    Ok(())
}

/// `None` when no route has memory.
fn open_memory_embedder(project: &Project) -> Result<Option<Arc<Embedder>>, FileError> {
    if !project.config.routes.iter().any(|route| route.memory) {
        return Ok(None);
    }
    match project.config.memory.open_embedder(&project.dir) {
        Ok(embedder) => Ok(Some(embedder)),
        Err(error) => Err(project.file.error_at("memory/embedder", error)),
    }
}
