//! A config file and the folder around it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use signalbox_agent::{LoopRoute, Replies};
use signalbox_files::{FileError, YamlFile, cache_dir};
use signalbox_knowledge::Site;
use signalbox_protocol::bundle::PartKind;
use signalbox_protocol::policy::{Action, MeaningConditions, Policy, RequestConditions};
use signalbox_tools::Registry;

use crate::config::Config;
use crate::lower::{self, Fault, resolve};
use crate::package::Package;
use signalbox_classifier::Refiner;

/// A config that has only been parsed, for commands that need neither its routes nor its tools.
pub struct Parsed {
    /// The file, for errors that name a line.
    pub file: YamlFile,
    /// The config as written.
    pub config: Config,
}

impl Parsed {
    /// Reads the config at `path`, and no other file.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let file = YamlFile::read(path)?;
        Ok(Self {
            config: file.parse()?,
            file,
        })
    }

    /// As [`Project::site`].
    pub fn site(&self) -> Site {
        site(folder_of(self.file.path()), &self.config)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|dir| !dir.is_empty())
        .unwrap_or(Path::new("."))
}

fn site(dir: &Path, config: &Config) -> Site {
    let state_dir = std::env::var_os("SIGNALBOX_STATE_DIR")
        .map_or_else(|| dir.join(".signalbox"), PathBuf::from);
    Site {
        base_dir: dir.to_owned(),
        state_dir,
        multi_tenant: config.tenants.is_some(),
    }
}

/// A config that has been read and checked.
pub struct Project {
    /// The file, for errors that name a line.
    pub file: YamlFile,
    /// The folder that the config's paths are relative to.
    pub dir: PathBuf,
    /// The config as written.
    pub config: Config,
    /// The config as the filter needs it.
    pub policy: Policy,
    /// The tools' descriptors.
    pub tools: Registry,
    /// The routes' reply templates.
    pub replies: Replies,
    /// The routes that the sidecar's loop serves, by position.
    pub loops: BTreeMap<usize, Arc<LoopRoute>>,
    tokenizers: Vec<String>,
}

/// What compiling a [`Project`] yields.
pub struct Compiled {
    /// The bundle.
    pub package: Package,
    /// The classifier tiers that follow the filter.
    pub refiner: Refiner,
    /// What works but should be looked at.
    pub warnings: Vec<String>,
    /// The files and folders whose change calls for compiling again.
    pub inputs: Vec<PathBuf>,
}

impl Project {
    /// Reads and checks the config at `path`.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let Parsed { file, config } = Parsed::read(path)?;
        let dir = folder_of(path).to_owned();
        let tools = Registry::load(&config.tools, &dir)?;
        let (policy, tokenizers) =
            lower::policy(&config, &tools).map_err(|fault| fault.in_file(&file))?;
        let (replies, loops) = crate::agents::prepare(&config, &policy, &tools)
            .map_err(|fault| fault.in_file(&file))?;
        Ok(Self {
            file,
            dir,
            config,
            policy,
            tools,
            replies,
            loops,
            tokenizers,
        })
    }

    /// Where knowledge bases are read from and kept: `SIGNALBOX_STATE_DIR`, or `.signalbox` beside
    /// the config.
    pub fn site(&self) -> Site {
        site(&self.dir, &self.config)
    }

    /// The upstream that a standalone Envoy sends a request to when the filter names none: that of
    /// the first route with no conditions, or else the first that has a URL.
    pub fn default_upstream(&self) -> Option<&signalbox_protocol::policy::Upstream> {
        let catch_all =
            self.catch_all()
                .and_then(|position| match &self.policy.routes[position].action {
                    Action::Forward(target) => self.policy.upstreams.get(target.upstream?),
                    _ => None,
                });
        catch_all
            .into_iter()
            .chain(&self.policy.upstreams)
            .find(|upstream| upstream.address.is_some())
    }

    fn catch_all(&self) -> Option<usize> {
        self.policy.routes.iter().position(|route| {
            route.meaning == MeaningConditions::default()
                && route.request == RequestConditions::default()
                && !matches!(route.action, Action::Tool { .. })
        })
    }

    /// Fetches tokenizers, fits the classifier and packs the bundle. Blocks, for minutes when
    /// nothing is cached.
    pub fn compile(&self) -> Result<Compiled, FileError> {
        let mut inputs = [&[self.file.path().to_owned()], self.tools.watched()].concat();
        let mut warnings = self.tools.warnings();
        let mut tokenizers = Vec::new();
        for name in &self.tokenizers {
            let (upstream, _) = self
                .config
                .upstreams
                .iter()
                .find(|(_, it)| it.tokenizer.as_ref() == Some(name))
                .unzip();
            let pointer = format!(
                "upstreams/{}/tokenizer",
                upstream.map_or_default(String::as_str)
            );
            let part = crate::vocabulary(name, &self.dir, &mut warnings)
                .map_err(|error| self.file.error_at(&pointer, error))?;
            tokenizers.push((PartKind::Tokenizer, part));
            inputs.push(self.dir.join(name));
        }

        let understood = signalbox_classifier::compile(
            &self.config.intents,
            &self.config.rewrite,
            &self.dir,
            &cache_dir(),
        )
        .map_err(|error| match error {
            signalbox_classifier::Error::Config { pointer, cause } => {
                self.file.error_at(&pointer, cause)
            }
            signalbox_classifier::Error::File(error) => error,
            other => self.file.error_at("intents", other),
        })?;
        self.check_names(&understood)
            .map_err(|fault| fault.in_file(&self.file))?;
        if let Some(shadowed) = self
            .catch_all()
            .map(|position| position + 1)
            .filter(|next| *next < self.policy.routes.len())
        {
            let cause = "this route is never reached, because the one before it has no conditions";
            warnings.push(
                self.file
                    .error_at(&format!("routes/{shadowed}"), cause)
                    .to_string(),
            );
        }
        warnings.extend(understood.warnings);
        inputs.extend(understood.files);

        let policy = Policy {
            refinement_ms: understood.refiner.longest_wait().as_millis() as u64,
            ..self.policy.clone()
        };
        let policy = postcard::to_stdvec(&policy)
            .map_err(|error| FileError::new(self.file.path(), error))?;
        let parts = [
            (PartKind::Policy, policy),
            (PartKind::Rewriter, understood.rewriter),
            (PartKind::Rules, understood.rules),
        ];
        let package = Package::new(
            parts
                .into_iter()
                .chain(understood.model.map(|model| (PartKind::Model, model)))
                .chain(tokenizers),
        );
        Ok(Compiled {
            package,
            refiner: understood.refiner,
            warnings,
            inputs,
        })
    }

    /// Checks the names that are known only once the examples have been read.
    fn check_names(&self, understood: &signalbox_classifier::Compiled) -> Result<(), Fault> {
        for (position, route) in self.config.routes.iter().enumerate() {
            for intent in &route.intent.0 {
                resolve(
                    &format!("routes/{position}/intent"),
                    "intent",
                    intent,
                    understood.intents.iter().map(String::as_str),
                )?;
            }
        }
        for (pointer, name) in understood.refiner.upstreams() {
            let position = resolve(
                pointer,
                "upstream",
                name,
                self.config.upstreams.keys().map(String::as_str),
            )?;
            if self.policy.upstreams[position]
                .address
                .as_ref()
                .is_none_or(|address| address.origin == lower::BUILTIN_ORIGIN)
            {
                return lower::fault(
                    pointer,
                    format!("the sidecar calls `{name}` itself, so that upstream needs a URL"),
                );
            }
        }
        Ok(())
    }
}
