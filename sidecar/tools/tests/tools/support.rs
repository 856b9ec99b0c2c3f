//! A project in a temporary folder, a scripted HTTP back end, and real servers.

use std::{
    net::SocketAddr,
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderMap, Method, Uri},
    response::IntoResponse,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use signalbox_files::{FileError, YamlFile};
use signalbox_state::{State, StateConfig};
use signalbox_tools::{Call, Caller, Executor, Outcome, Registry, ToolsConfig};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket};

pub struct Project {
    pub folder: TempDir,
    pub config: ToolsConfig,
}

impl Project {
    /// `config` is the `tools:` section without its sources. A descriptor with no summary is given
    /// one.
    pub fn new(config: &str, descriptors: &[impl AsRef<str>]) -> Self {
        let mut config: ToolsConfig =
            YamlFile::new("config", format!("sources: [tools]\n{config}"))
                .parse()
                .unwrap();
        config.audit.path.get_or_insert("audit.jsonl".into());
        let project = Self {
            folder: TempDir::new().unwrap(),
            config,
        };
        std::fs::create_dir(project.path().join("tools")).unwrap();
        descriptors
            .iter()
            .enumerate()
            .for_each(|(number, text)| project.write(number, text.as_ref()));
        project
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, number: usize, descriptor: &str) {
        let summary = if descriptor.contains("summary") {
            ""
        } else {
            "\nsummary: A tool"
        };
        std::fs::write(
            self.path().join(format!("tools/{number}.yaml")),
            format!("{descriptor}{summary}\n"),
        )
        .unwrap();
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

/// A request as the back end received it.
#[derive(Debug, Clone)]
pub struct Seen {
    /// How many came before it.
    pub number: usize,
    pub method: Method,
    pub uri: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Seen {
    /// The texts that an embedding server is asked for.
    pub fn texts(&self) -> Vec<String> {
        serde_json::from_value(serde_json::from_str::<Value>(&self.body).unwrap()["input"].take())
            .unwrap()
    }

    /// An embedding server's reply, with two dimensions.
    pub fn embeddings(&self) -> axum::Json<Value> {
        let data: Vec<_> = self
            .texts()
            .iter()
            .map(|text| json!({"embedding": [1, text.len()]}))
            .collect();
        axum::Json(json!({"data": data}))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or_default(|value| value.to_str().unwrap())
    }
}

pub struct Backend {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Backend {
    pub async fn start<F, R>(script: impl Fn(Seen) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = R> + Send,
        R: IntoResponse,
    {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let handler = move |method, uri: Uri, headers, body: String| {
            let mut log = log.lock();
            let request = Seen {
                number: log.len(),
                method,
                uri: uri.to_string(),
                headers,
                body,
            };
            log.push(request.clone());
            let script = script.clone();
            async move { script(request).await.into_response() }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        Self { url, seen }
    }

    /// Answers every request with its number.
    pub async fn counting() -> Self {
        Self::start(async |seen| axum::Json(seen.number)).await
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen.lock().last().cloned().expect("a request")
    }

    pub fn count(&self) -> usize {
        self.seen.lock().len()
    }
}

/// A port that refuses connections for as long as the socket is held.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting until {what}");
}

pub struct Redis {
    server: Child,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        let mut command = Command::new("redis-server");
        command
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null());
        let redis = Self {
            server: command.spawn().expect("redis-server must be on PATH"),
            folder,
        };
        eventually("Redis listens", || UnixStream::connect(&socket).is_ok()).await;
        redis
    }

    pub fn state(&self) -> State {
        let redis = Some(format!(
            "redis+unix://{}/socket",
            self.folder.path().display()
        ));
        State::new(&StateConfig {
            redis,
            timeout_ms: 10_000,
            ..StateConfig::default()
        })
        .unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}
