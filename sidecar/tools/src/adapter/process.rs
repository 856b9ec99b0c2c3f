//! Runs a program: no shell, a clean environment, capped output, and nothing left running
//! afterwards.

use std::io;
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use super::command::{clean_command, render_env};
use super::decode::{decode, from_text};
use super::{Reply, Request};
use crate::descriptor::process::{Process, is_option};
use crate::descriptor::template::Template;
use crate::failure::Failure;
use crate::status::Status;

const MAX_STDERR_BYTES: u64 = 2048;

/// Kills a process group when dropped, however the attempt ends.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // It fails only if the group is already empty.
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

pub(super) async fn send(config: &Process, request: Request<'_>) -> Result<Reply, Failure> {
    let words = render_command(&config.command, &request)?;
    let env = render_env(&config.env, &request);
    let mut child = clean_command(&words, &env, request.tool.folder())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(spawn_failure)?;
    let group = child
        .id()
        .map(|id| ProcessGroup(Pid::from_raw(id.cast_signed())));
    let stdin = child.stdin.take().ok_or_else(Failure::connection_lost)?;
    let stdout = child.stdout.take().ok_or_else(Failure::connection_lost)?;
    let stderr = child.stderr.take().ok_or_else(Failure::connection_lost)?;

    let (status, output, errors, ()) = tokio::try_join!(
        wait(&mut child, group),
        read_stdout(stdout, request.max_bytes()),
        read_stderr(stderr),
        write_stdin(stdin, &request),
    )?;
    if status.success() {
        return decode(&output, "").map(Reply::Done);
    }
    let failure = Failure::unknown(Status::Failed, format!("The tool ended with {status}."));
    Err(failure.with_details(from_text(&String::from_utf8_lossy(&errors))))
}

fn render_command(templates: &[Template], request: &Request<'_>) -> Result<Vec<String>, Failure> {
    let mut words = Vec::new();
    let mut options_ended = false;
    for template in templates {
        let name = template.arguments().next().unwrap_or("arguments");
        let word = match request.render(template) {
            Some(word) => word,
            None if is_option(template) => continue,
            None => return Err(request.invalid_argument(name, "a value that is not null")),
        };
        check_word(&word, template, options_ended)
            .map_err(|expected| request.invalid_argument(name, expected))?;
        options_ended |= template.is_literal() && word == "--";
        words.push(word);
    }
    Ok(words)
}

/// Says what was expected, if the program would misread this word.
fn check_word(word: &str, template: &Template, options_ended: bool) -> Result<(), &'static str> {
    if word.contains('\0') {
        return Err("text with no NUL character");
    }
    if word.starts_with('-') && !is_option(template) && !options_ended {
        return Err("no `-` at the start");
    }
    // Without its value, `-o{file}` would take the next word instead.
    let lacks_value = !template.is_literal() && word == template.prefix();
    if is_option(template) && lacks_value && !word.ends_with('=') {
        return Err("text that is not empty");
    }
    Ok(())
}

fn spawn_failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::ArgumentListTooLong | io::ErrorKind::InvalidInput => Failure::not_sent(
            Status::InvalidArguments,
            "The arguments do not fit on a command line.",
        ),
        _ => Failure::unreachable(&error),
    }
}

async fn wait(child: &mut Child, group: Option<ProcessGroup>) -> Result<ExitStatus, Failure> {
    let status = child.wait().await;
    // Children left behind would hold the pipes open.
    drop(group);
    status.map_err(|_| Failure::connection_lost())
}

async fn write_stdin(mut stdin: ChildStdin, request: &Request<'_>) -> Result<(), Failure> {
    let line = format!("{}\n", Value::from(request.arguments.clone()));
    // A program that takes its arguments from the command line need not read them here.
    let _ = stdin.write_all(line.as_bytes()).await;
    Ok(())
}

async fn read_stdout(stdout: ChildStdout, max_bytes: usize) -> Result<Vec<u8>, Failure> {
    let mut output = Vec::new();
    stdout
        .take(max_bytes as u64 + 1)
        .read_to_end(&mut output)
        .await
        .map_err(|_| Failure::connection_lost())?;
    if output.len() > max_bytes {
        return Err(Failure::too_large(max_bytes));
    }
    Ok(output)
}

/// Keeps the start and discards the rest, so that the program never blocks on a full pipe.
async fn read_stderr(mut stderr: ChildStderr) -> Result<Vec<u8>, Failure> {
    let mut start = Vec::new();
    (&mut stderr)
        .take(MAX_STDERR_BYTES)
        .read_to_end(&mut start)
        .await
        .map_err(|_| Failure::connection_lost())?;
    tokio::io::copy(&mut stderr, &mut tokio::io::sink())
        .await
        .map_err(|_| Failure::connection_lost())?;
    Ok(start)
}
