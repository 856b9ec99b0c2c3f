//! The audit log: one JSON line for each call, written off the call's path.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use signalbox_files::FileError;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::breaker::BreakerState;
use crate::config::AuditConfig;
use crate::digest::digest;
use crate::error::Error;
use crate::metrics;
use crate::status::Status;

pub(super) const FORMAT_VERSION: u32 = 1;
/// Records beyond this are dropped and counted: a stuck disk must not stop calls.
const MAX_QUEUED: usize = 16_384;
/// The writer sleeps between batches, so that a call need not wake it.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const FINGERPRINT_HEX_DIGITS: usize = 32;
const FILE_MODE: u32 = 0o640;
const MIB: u64 = 1 << 20;

/// One line of the audit log.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: u32,
    /// When the call began.
    pub time: Timestamp,
    pub tenant: Option<String>,
    pub tool: String,
    /// A keyed fingerprint. Equal arguments have equal ones, and without the key no guess can be
    /// checked.
    pub arguments_fingerprint: String,
    pub duration_ms: f64,
    pub timeout_ms: Option<u64>,
    pub retries: u32,
    pub breaker: BreakerState,
    pub cache_hit: bool,
    /// Whether a request left for the tool.
    pub sent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// The size of the outcome's `data`.
    pub size_bytes: usize,
    pub status: Status,
    pub trace_id: Option<String>,
}

enum Message {
    Record(Record),
    /// Dropped once all before it is written.
    Flush(oneshot::Sender<()>),
}

pub(super) struct AuditLog {
    fingerprint_key: [u8; blake3::KEY_LEN],
    /// Taken on drop, which writes out the queue.
    writer: Option<Writer>,
}

struct Writer {
    queue: SyncSender<Message>,
    thread: JoinHandle<()>,
}

impl AuditLog {
    pub fn open(config: &AuditConfig, base_dir: &Path) -> Result<Self, Error> {
        let fingerprint_key = fingerprint_key(config)?;
        let file = config.path.as_ref().map(|path| LogFile {
            path: base_dir.join(path),
            max_bytes: config.max_mb.saturating_mul(MIB),
        });
        if let Some(file) = &file
            && let Err(error) = file.open()
        {
            let cause = format!("cannot write the audit log: {error}");
            return Err(FileError::new(&file.path, cause).into());
        }
        let (queue, messages) = sync_channel(MAX_QUEUED);
        let thread = std::thread::Builder::new()
            .name("tool-audit".into())
            .spawn(move || write_batches(&messages, file.as_ref()))
            .map_err(|error| Error::Other(error.to_string()))?;
        Ok(Self {
            fingerprint_key,
            writer: Some(Writer { queue, thread }),
        })
    }

    pub fn fingerprint(&self, arguments: &Value) -> String {
        let hash = blake3::keyed_hash(&self.fingerprint_key, digest([arguments]).as_bytes());
        hash.to_hex()[..FINGERPRINT_HEX_DIGITS].to_owned()
    }

    pub fn append(&self, record: Record) {
        if !self.try_send(Message::Record(record)) {
            metrics::AUDIT_DROPPED.inc();
        }
    }

    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        if self.try_send(Message::Flush(done)) && timeout(FLUSH_TIMEOUT, written).await.is_err() {
            tracing::warn!("the audit log was not flushed in time");
        }
    }

    fn try_send(&self, message: Message) -> bool {
        self.writer
            .as_ref()
            .is_some_and(|writer| writer.queue.try_send(message).is_ok())
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        if let Some(Writer { queue, thread }) = self.writer.take() {
            drop(queue);
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn fingerprint_key(config: &AuditConfig) -> Result<[u8; blake3::KEY_LEN], Error> {
    if let Some(secret) = &config.key {
        let secret = secret.reveal()?;
        return Ok(blake3::derive_key(
            "signalbox tool audit 1",
            secret.as_bytes(),
        ));
    }
    let mut key = [0; blake3::KEY_LEN];
    getrandom::fill(&mut key).map_err(|error| Error::Other(format!("no random key: {error}")))?;
    Ok(key)
}

/// Writes to `file`, or to standard error, until the queue is closed.
fn write_batches(messages: &Receiver<Message>, file: Option<&LogFile>) {
    while let Ok(first) = messages.recv() {
        let mut lines = Vec::new();
        let mut count = 0;
        let mut flushes = Vec::new();
        for message in std::iter::once(first).chain(messages.try_iter().take(MAX_QUEUED)) {
            match message {
                Message::Record(record) => {
                    // Plain data always serializes, and a vector takes every byte.
                    let _ = serde_json::to_writer(&mut lines, &record);
                    lines.push(b'\n');
                    count += 1;
                }
                Message::Flush(done) => flushes.push(done),
            }
        }
        let written = match file {
            Some(file) => file.append(&lines),
            None => io::stderr().write_all(&lines),
        };
        if let Err(error) = written {
            tracing::warn!(%error, count, "audit records were lost");
            metrics::AUDIT_DROPPED.inc_by(count);
        }
        drop(flushes);
        std::thread::park_timeout(BATCH_INTERVAL);
    }
}

/// Opened for each batch, so that an outside rotation needs no signal.
struct LogFile {
    path: PathBuf,
    max_bytes: u64,
}

impl LogFile {
    fn open(&self) -> io::Result<File> {
        if let Some(folder) = self.path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(FILE_MODE)
            .open(&self.path)
    }

    fn append(&self, lines: &[u8]) -> io::Result<()> {
        if let Ok(metadata) = self.path.metadata()
            && metadata.is_file()
            && metadata.len() >= self.max_bytes
        {
            std::fs::rename(&self.path, self.path.with_added_extension("1"))?;
        }
        self.open()?.write_all(lines)
    }
}
