//! A real Redis server on a socket in a temporary folder.

use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use signalbox_state::{State, StateConfig};
use tempfile::TempDir;

use super::eventually;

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
