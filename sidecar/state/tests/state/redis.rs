//! A `redis-server` of the test's own, on a Unix socket.

use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use signalbox_state::StateConfig;
use tempfile::TempDir;

pub struct Redis {
    folder: TempDir,
    server: Child,
}

impl Redis {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            server: Self::spawn(&folder),
            folder,
        }
    }

    fn spawn(folder: &TempDir) -> Child {
        let socket = folder.path().join("redis.sock");
        let mut command = Command::new("redis-server");
        command
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null());
        let server = command.spawn().expect("redis-server must be on PATH");
        let listening = (0..1000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            UnixStream::connect(&socket).is_ok()
        });
        assert!(listening, "redis-server did not start");
        server
    }

    pub fn config(&self) -> StateConfig {
        let url = format!(
            "redis+unix://{}",
            self.folder.path().join("redis.sock").display()
        );
        StateConfig {
            redis: Some(url),
            timeout_ms: 10_000,
            ..StateConfig::default()
        }
    }

    /// Starts a stopped server again, with no data.
    pub fn restart(&mut self) {
        self.server = Self::spawn(&self.folder);
    }

    pub fn stop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}
