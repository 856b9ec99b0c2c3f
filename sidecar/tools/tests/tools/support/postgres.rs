//! A real PostgreSQL server on a socket in a temporary folder.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const ROOT: u32 = 0;
const NOBODY: u32 = 65534;

pub struct Postgres {
    folder: TempDir,
    /// The user to run as, since PostgreSQL refuses to run as root.
    user: Option<u32>,
}

impl Postgres {
    /// Starts a server that has the user `shop`, and runs `setup` in it.
    pub fn start(setup: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let owner = folder.path().metadata().unwrap().uid();
        let user = (owner == ROOT).then_some(NOBODY);
        chown(folder.path(), user, None).unwrap();
        let server = Self { folder, user };
        let host = server.folder.path().to_str().unwrap();
        server.run(
            "initdb -D data -U shop -A trust -E UTF8 --no-locale --no-sync",
            &[],
        );
        server.run(
            "pg_ctl start -D data -l log -o",
            &[&format!("-F -h '' -k {host}")],
        );
        server.run("psql -U shop -d postgres", &["-h", host, "-c", setup]);
        server
    }

    pub fn url(&self, user: &str) -> String {
        let host = self.folder.path().display();
        format!("postgres://{user}@/postgres?host={host}")
    }

    /// Runs the words of `line`, and after them `more`, which may hold spaces.
    fn run(&self, line: &str, more: &[&str]) {
        let mut words = line.split(' ');
        let mut command = Command::new(find_program(words.next().unwrap()));
        command.args(words).args(more).current_dir(&self.folder);
        if let Some(user) = self.user {
            command.uid(user);
        }
        let output = command.output().expect("PostgreSQL must be installed");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{line}: {errors}");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl stop -D data -m immediate", &[]);
    }
}

/// Debian keeps the server's programs off the PATH.
fn find_program(name: &str) -> PathBuf {
    let Ok(versions) = Path::new("/usr/lib/postgresql").read_dir() else {
        return name.into();
    };
    versions
        .flatten()
        .map(|version| version.path().join("bin").join(name))
        .find(|path| path.exists())
        .unwrap_or_else(|| name.into())
}
