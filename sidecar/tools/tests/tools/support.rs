//! A project in a temporary folder, and an executor that runs its tools.

mod backend;
mod postgres;
mod redis;

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use signalbox_files::{FileError, YamlFile};
use signalbox_state::State;
use signalbox_tools::{Call, Caller, Executor, Outcome, Registry, ToolsConfig};
use tempfile::TempDir;

pub use self::backend::{Backend, Received, closed_port};
pub use self::postgres::Postgres;
pub use self::redis::Redis;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLLS: usize = 3000;

pub struct Project {
    pub folder: TempDir,
    pub config: ToolsConfig,
}

impl Project {
    /// `config` is the `tools:` section without its sources.
    pub fn new(config: &str, descriptors: &[impl AsRef<str>]) -> Self {
        let text = format!("sources: [tools]\n{config}");
        let mut config: ToolsConfig = YamlFile::new("config", text).parse().unwrap();
        config.audit.path.get_or_insert("audit.jsonl".into());
        let folder = TempDir::new().unwrap();
        std::fs::create_dir(folder.path().join("tools")).unwrap();
        let project = Self { folder, config };
        for (number, descriptor) in descriptors.iter().enumerate() {
            project.write(number, descriptor.as_ref());
        }
        project
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes `tools/{number}.yaml`. A descriptor with no summary is given one.
    pub fn write(&self, number: usize, descriptor: &str) {
        let mut text = format!("{descriptor}\n");
        if !text.contains("summary") {
            text += "summary: A tool\n";
        }
        std::fs::write(self.path().join(format!("tools/{number}.yaml")), text).unwrap();
    }

    pub fn load(&self) -> Result<Registry, FileError> {
        Registry::load(&self.config, self.path())
    }

    pub fn start(self) -> Running {
        Running {
            executor: self.replica(State::default()),
            project: self,
        }
    }

    pub fn replica(&self, state: State) -> Executor {
        Executor::new(self.load().unwrap(), state).unwrap()
    }
}

pub struct Running {
    pub executor: Executor,
    pub project: Project,
}

pub fn start(descriptors: &[impl AsRef<str>]) -> Running {
    Project::new("", descriptors).start()
}

impl Running {
    pub async fn call(&self, tool: &str, arguments: Value) -> Outcome {
        self.call_as(&Caller::default(), tool, arguments).await
    }

    pub async fn call_as(&self, caller: &Caller, tool: &str, arguments: Value) -> Outcome {
        self.executor.call(Call::new(tool, arguments), caller).await
    }

    pub fn reload(&self) {
        self.executor.reload(self.project.load().unwrap()).unwrap();
    }

    /// Stops the executor, which writes out the audit log.
    pub fn stop(self) -> Project {
        self.project
    }
}

pub fn caller(tenant: &str, user: &str) -> Caller {
    Caller {
        tenant: Some(tenant.into()),
        user: Some(user.into()),
        ..Caller::default()
    }
}

pub fn keyed(tool: &str, arguments: Value, key: &str) -> Call {
    Call {
        idempotency_key: Some(key.into()),
        ..Call::new(tool, arguments)
    }
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..MAX_POLLS {
        if holds() {
            return;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    panic!("gave up waiting until {what}");
}
