//! Runs a program: no shell, a clean environment, capped output, and nothing left running
//! afterwards.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{AccessFlags, Pid, access},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use super::{
    Request, entries,
    reply::{decode, from_text},
};
use crate::{
    Descriptor, Status,
    descriptor::{Flaw, ensure},
    failure::Failure,
    template::Template,
    validate::Problem,
};

const MAX_STDERR_BYTES: u64 = 2048;
const INTERPRETERS: [&str; 9] = [
    "sh", "bash", "dash", "zsh", "python", "perl", "ruby", "node", "php",
];

/// The program gets all arguments as JSON on standard input, and answers in JSON or text on
/// standard output.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Process {
    /// The program and its arguments. It runs in the descriptor's folder.
    command: Vec<Template>,
    /// Its whole environment, apart from `PATH`.
    #[serde(default)]
    env: BTreeMap<String, Template>,
}

/// Kills a process group when dropped, however the attempt ends.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if the group is already empty.
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

impl Process {
    pub(super) fn templates(&self) -> Vec<(String, &Template)> {
        let words = self
            .command
            .iter()
            .enumerate()
            .map(|(i, word)| (format!("process/command/{i}"), word));
        words.chain(entries("process/env", &self.env)).collect()
    }

    pub(super) fn check(&self, spec: &Descriptor) -> Result<(), Flaw> {
        let pointer = "process/command";
        let has_program = self
            .command
            .first()
            .is_some_and(|program| program.is_literal() && !program.prefix().is_empty());
        ensure(
            has_program,
            pointer,
            "the command must start with a program, and no placeholder may name it",
        )?;
        for word in &self.command {
            // Leaving out a bare word would shift the others into its place.
            let is_option = word.prefix().starts_with('-');
            if let Some(name) = word
                .arguments()
                .find(|name| !is_option && !spec.requires(name))
            {
                return Err(Flaw::new(
                    pointer,
                    format!("`{name}` is optional, so write it as `--option={{{name}}}`"),
                ));
            }
        }
        ensure(
            !self.runs_an_argument(),
            pointer,
            "an argument would be run as code; pass it after the script",
        )
    }

    /// Whether an interpreter's script, or the script's name, has a placeholder in it.
    fn runs_an_argument(&self) -> bool {
        let is_interpreter = |word: &Template| {
            let program = word.prefix().rsplit('/').next().unwrap_or_default();
            INTERPRETERS
                .contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        let mut after = self
            .command
            .iter()
            .skip_while(|word| !is_interpreter(word))
            .skip(1);
        after
            .find(|word| !word.is_literal() || !word.prefix().starts_with('-'))
            .is_some_and(|script| !script.is_literal())
    }

    fn render(&self, request: &Request<'_>) -> Result<Vec<String>, Failure> {
        let mut words: Vec<String> = Vec::new();
        let mut options_ended = false;
        for template in &self.command {
            let is_option = template.prefix().starts_with('-');
            let expected = match template.render(request) {
                None if is_option => continue,
                None => "a value that is not null",
                Some(word) if word.contains('\0') => "text with no NUL character",
                Some(word) if word.starts_with('-') && !is_option && !options_ended => {
                    "no `-` at the start"
                }
                // Without its value, `-o{file}` would take the next word instead.
                Some(word)
                    if is_option
                        && !template.is_literal()
                        && word == template.prefix()
                        && !word.ends_with('=') =>
                {
                    "text that is not empty"
                }
                Some(word) => {
                    options_ended |= template.is_literal() && word == "--";
                    words.push(word);
                    continue;
                }
            };
            let name = template.arguments().next().unwrap_or("arguments");
            return Err(Problem::wrong(
                name,
                request.argument(name).unwrap_or(&Value::Null),
                expected,
            )
            .into());
        }
        Ok(words)
    }

    pub(super) async fn send(&self, request: Request<'_>) -> Result<Value, Failure> {
        let mut command = clean_command(
            &self.render(&request)?,
            &render_env(&self.env, &request),
            request.tool.folder(),
        );
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut child = command.spawn().map_err(|error| match error.kind() {
            std::io::ErrorKind::ArgumentListTooLong | std::io::ErrorKind::InvalidInput => {
                Failure::not_sent(
                    Status::InvalidArguments,
                    "The arguments do not fit on a command line.",
                )
            }
            _ => Failure::unreachable(&error),
        })?;
        let group = child.id().map(|id| Group(Pid::from_raw(id.cast_signed())));
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Failure::broke_off());
        };

        let feed = async move {
            // A program that takes its arguments from the command line need not read them here.
            let _ = stdin
                .write_all(format!("{}\n", Value::from(request.arguments.clone())).as_bytes())
                .await;
            Ok(())
        };
        let exit = async {
            let status = child.wait().await.map_err(|_| Failure::broke_off());
            // Children left behind would hold the pipes open.
            drop(group);
            status
        };
        let (status, output, errors, ()) = tokio::try_join!(
            exit,
            read_capped(stdout, request.max_bytes()),
            read_start(stderr),
            feed
        )?;
        if status.success() {
            return decode(&output, "");
        }
        let failure = Failure::unknown(Status::Failed, format!("The tool ended with {status}."));
        Err(failure.with_details(from_text(&String::from_utf8_lossy(&errors))))
    }
}

pub(super) fn render_env(
    templates: &BTreeMap<String, Template>,
    request: &Request<'_>,
) -> Vec<(String, String)> {
    templates
        .iter()
        .filter_map(|(name, template)| Some((name.clone(), template.render(request)?)))
        .collect()
}

/// A command that inherits nothing but `PATH`.
pub(super) fn clean_command(words: &[String], env: &[(String, String)], folder: &Path) -> Command {
    let mut words = words.iter();
    let mut command = Command::new(locate(words.next().map_or_default(String::as_str)));
    command.args(words).current_dir(folder).kill_on_drop(true);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs(env.iter().cloned());
    command
}

/// Given a bare name and a new environment, the standard library forks to find the program, which
/// is slow in a process as large as the sidecar. Given a path, it does not.
fn locate(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH")
        .filter(|_| !program.contains('/'))
        .unwrap_or_default();
    let mut candidates = std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(program));
    candidates
        .find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
        .unwrap_or_else(|| program.into())
}

async fn read_capped(pipe: impl AsyncRead + Unpin, max_bytes: usize) -> Result<Vec<u8>, Failure> {
    let mut output = Vec::new();
    pipe.take(max_bytes as u64 + 1)
        .read_to_end(&mut output)
        .await
        .map_err(|_| Failure::broke_off())?;
    if output.len() > max_bytes {
        Err(Failure::too_large(max_bytes))
    } else {
        Ok(output)
    }
}

/// Keeps the start and discards the rest, so that the program never blocks on a full pipe.
async fn read_start(mut pipe: impl AsyncRead + Unpin) -> Result<Vec<u8>, Failure> {
    let mut start = Vec::new();
    (&mut pipe)
        .take(MAX_STDERR_BYTES)
        .read_to_end(&mut start)
        .await
        .map_err(|_| Failure::broke_off())?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink())
        .await
        .map_err(|_| Failure::broke_off())?;
    Ok(start)
}
