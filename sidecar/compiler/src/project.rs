//! A config file and the folder around it.

mod compile;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use signalbox_agent::{LoopRoute, Replies};
use signalbox_files::{FileError, YamlFile};
use signalbox_knowledge::Site;
use signalbox_protocol::policy::{Action, MeaningConditions, Policy, RequestConditions, Upstream};
use signalbox_tools::Registry;

pub use self::compile::Compiled;
use crate::config::Config;
use crate::lower::{self, Lowered};
use crate::sidecar_routes::SidecarRoutes;

const STATE_DIR_VARIABLE: &str = "SIGNALBOX_STATE_DIR";
const DEFAULT_STATE_DIR: &str = ".signalbox";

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
        let config = file.parse()?;
        Ok(Self { file, config })
    }

    /// As [`Project::site`].
    pub fn site(&self) -> Site {
        site(folder_of(self.file.path()), &self.config)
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
    /// The tokenizers' names, in the order in which the policy numbers them.
    tokenizers: Vec<String>,
}

impl Project {
    /// Reads and checks the config at `path`.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let Parsed { file, config } = Parsed::read(path)?;
        let dir = folder_of(path).to_owned();
        let tools = Registry::load(&config.tools, &dir)?;
        let Lowered { policy, tokenizers } =
            lower::lower(&config, &tools).map_err(|error| error.in_file(&file))?;
        let SidecarRoutes { replies, loops } =
            SidecarRoutes::build(&config, &policy, &tools).map_err(|error| error.in_file(&file))?;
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
    pub fn default_upstream(&self) -> Option<&Upstream> {
        let upstreams = &self.policy.upstreams;
        if let Some(position) = self.catch_all_route()
            && let Action::Forward(target) = &self.policy.routes[position].action
            && let Some(upstream) = target.upstream.and_then(|index| upstreams.get(index))
            && upstream.address.is_some()
        {
            return Some(upstream);
        }
        upstreams.iter().find(|upstream| upstream.address.is_some())
    }

    /// The position of the first route that takes every request. A tool route never does, since it
    /// is skipped when an argument is missing.
    fn catch_all_route(&self) -> Option<usize> {
        self.policy.routes.iter().position(|route| {
            route.meaning == MeaningConditions::default()
                && route.request == RequestConditions::default()
                && !matches!(route.action, Action::Tool { .. })
        })
    }
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(dir) if !dir.is_empty() => dir,
        _ => Path::new("."),
    }
}

fn site(dir: &Path, config: &Config) -> Site {
    let state_dir = match std::env::var_os(STATE_DIR_VARIABLE) {
        Some(path) => PathBuf::from(path),
        None => dir.join(DEFAULT_STATE_DIR),
    };
    Site {
        base_dir: dir.to_owned(),
        state_dir,
        multi_tenant: config.tenants.is_some(),
    }
}
