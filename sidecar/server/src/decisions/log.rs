//! Writes decision records as JSON lines, on a thread of its own.

use std::fs::File;
use std::io::{self, LineWriter, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::record::DecisionRecord;
use crate::metrics::DECISIONS_UNLOGGED;

/// Names a file to append records to, or `-` for standard output.
const LOG_VARIABLE: &str = "SIGNALBOX_DECISION_LOG";
const MAX_QUEUED: usize = 16_384;
const LINE_BUFFER_BYTES: usize = 64 << 10;

/// A slow log loses records, and never holds up a filter.
pub(super) struct DecisionLog {
    queue: SyncSender<Command>,
}

enum Command {
    Write(Box<DecisionRecord>),
    Flush(oneshot::Sender<()>),
}

impl DecisionLog {
    /// `None` when the environment asks for no log.
    pub fn from_environment() -> Result<Option<Self>> {
        match std::env::var(LOG_VARIABLE).unwrap_or_default().as_str() {
            "" => Ok(None),
            "-" => Ok(Some(Self::spawn(io::stdout()))),
            path => {
                let file = File::options()
                    .create(true)
                    .append(true)
                    .open(path)
                    .with_context(|| format!("cannot open {path}, which {LOG_VARIABLE} names"))?;
                Ok(Some(Self::spawn(file)))
            }
        }
    }

    fn spawn(output: impl Write + Send + 'static) -> Self {
        let (queue, commands) = sync_channel(MAX_QUEUED);
        // Each line is one write, so that replicas can append to one file.
        let output = LineWriter::with_capacity(LINE_BUFFER_BYTES, output);
        std::thread::spawn(move || run(commands, output));
        Self { queue }
    }

    pub fn append(&self, record: DecisionRecord) {
        if self
            .queue
            .try_send(Command::Write(Box::new(record)))
            .is_err()
        {
            DECISIONS_UNLOGGED.inc();
        }
    }

    /// Waits for the records before it, or returns at once if the queue is full.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Command::Flush(done)).is_ok() {
            let _ = flushed.await;
        }
    }
}

fn run(commands: Receiver<Command>, mut output: impl Write) {
    for command in commands {
        match command {
            Command::Write(record) => {
                if write_line(&mut output, &record).is_err() {
                    DECISIONS_UNLOGGED.inc();
                }
            }
            Command::Flush(done) => {
                let _ = done.send(());
            }
        }
    }
}

fn write_line(output: &mut impl Write, record: &DecisionRecord) -> io::Result<()> {
    serde_json::to_writer(&mut *output, record)?;
    output.write_all(b"\n")
}
