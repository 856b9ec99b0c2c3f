//! Prepares child processes, for the process and MCP adapters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use tokio::process::Command;

use super::Request;
use crate::descriptor::template::Template;

/// The environment variables whose values are all present.
pub(super) fn render_env(
    templates: &BTreeMap<String, Template>,
    request: &Request<'_>,
) -> Vec<(String, String)> {
    let mut env = Vec::new();
    for (name, template) in templates {
        if let Some(value) = request.render(template) {
            env.push((name.clone(), value));
        }
    }
    env
}

/// A command that inherits nothing but `PATH`.
pub(super) fn clean_command(words: &[String], env: &[(String, String)], folder: &Path) -> Command {
    let mut words = words.iter();
    let program = words.next().map_or_default(String::as_str);
    let mut command = Command::new(find_program(program));
    command.args(words).current_dir(folder).kill_on_drop(true);
    command.env_clear();
    if let Some(path) = std::env::var_os("PATH") {
        command.env("PATH", path);
    }
    command.envs(env.iter().cloned());
    command
}

/// Given a bare name and a new environment, the standard library forks to find the program, which
/// is slow in a process as large as the sidecar. Given a path, it does not.
fn find_program(program: &str) -> PathBuf {
    if program.contains('/') {
        return program.into();
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(program))
        .find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
        .unwrap_or_else(|| program.into())
}
