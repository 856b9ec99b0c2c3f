//! One JSON line for each call, written off the call's path.

use std::{
    fs::{File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread::JoinHandle,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use signalbox_files::FileError;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{breaker::Position, invocation::Attempted};
use crate::{
    AuditConfig, Call, Caller, Error, Outcome, Status, Tool, digest::digest, metrics,
    shape::size_within,
};

const FORMAT_VERSION: u32 = 1;
/// Records beyond this are dropped and counted: a stuck disk must not stop calls.
const MAX_QUEUED: usize = 16_384;
/// The writer rests between batches, so that a call need not wake it.
const REST: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NAME_BYTES: usize = 64;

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
    pub breaker: Position,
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
    key: [u8; 32],
    /// Taken on drop, which writes out the queue.
    writer: Option<(SyncSender<Message>, JoinHandle<()>)>,
}

impl AuditLog {
    pub fn open(config: &AuditConfig, base_dir: &Path) -> Result<Self, Error> {
        let mut key = [0; 32];
        match &config.key {
            Some(secret) => {
                key = blake3::derive_key("signalbox tool audit 1", secret.reveal()?.as_bytes())
            }
            None => getrandom::fill(&mut key)
                .map_err(|error| Error::Other(format!("no random key: {error}")))?,
        }
        let file = config.path.as_ref().map(|path| LogFile {
            path: base_dir.join(path),
            max_bytes: config.max_mb.saturating_mul(1 << 20),
        });
        if let Some(file) = &file {
            file.open().map_err(|error| {
                FileError::new(&file.path, format!("cannot write the audit log: {error}"))
            })?;
        }
        let (queue, records) = sync_channel(MAX_QUEUED);
        let thread = std::thread::Builder::new()
            .name("tool-audit".into())
            .spawn(move || write_all(&records, file.as_ref()));
        Ok(Self {
            key,
            writer: Some((
                queue,
                thread.map_err(|error| Error::Other(error.to_string()))?,
            )),
        })
    }

    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        if self
            .writer
            .as_ref()
            .is_some_and(|(queue, _)| queue.try_send(Message::Flush(done)).is_ok())
        {
            let _ = timeout(FLUSH_TIMEOUT, written).await;
        }
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.writer.take() {
            drop(queue);
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn write_all(messages: &Receiver<Message>, file: Option<&LogFile>) {
    while let Ok(first) = messages.recv() {
        let (mut lines, mut count, mut waiting) = (Vec::new(), 0, Vec::new());
        for message in std::iter::once(first).chain(messages.try_iter().take(MAX_QUEUED)) {
            match message {
                Message::Record(record) => {
                    // Plain data always serializes, and a vector takes every byte.
                    let _ = serde_json::to_writer(&mut lines, &record);
                    lines.push(b'\n');
                    count += 1;
                }
                Message::Flush(done) => waiting.push(done),
            }
        }
        if let Err(error) = file.map_or_else(
            || io::stderr().write_all(&lines),
            |file| file.append(&lines),
        ) {
            tracing::warn!(%error, count, "audit records were lost");
            metrics::AUDIT_DROPPED.inc_by(count);
        }
        drop(waiting);
        std::thread::park_timeout(REST);
    }
}

/// Opened for each batch, so that an outside rotation needs no signal.
struct LogFile {
    path: PathBuf,
    max_bytes: u64,
}

impl LogFile {
    fn open(&self) -> io::Result<File> {
        self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o640)
            .open(&self.path)
    }

    fn append(&self, lines: &[u8]) -> io::Result<()> {
        if self
            .path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() >= self.max_bytes)
        {
            std::fs::rename(&self.path, self.path.with_added_extension("1"))?;
        }
        self.open()?.write_all(lines)
    }
}

/// Records a call when dropped, so that one whose caller has left is recorded too.
pub(super) struct Recorder<'a> {
    log: &'a AuditLog,
    /// The label for metrics, which a name that the caller made up must not become.
    label: &'a str,
    name: &'a str,
    started: Instant,
    record: Option<Record>,
}

impl<'a> Recorder<'a> {
    pub fn start(
        log: &'a AuditLog,
        tool: Option<&'a Tool>,
        call: &'a Call,
        caller: &Caller,
    ) -> Self {
        let started = Instant::now();
        let name = &call.tool[..call.tool.floor_char_boundary(MAX_NAME_BYTES)];
        let allowed = call.deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(started)
        });
        let record = Record {
            version: FORMAT_VERSION,
            time: Timestamp::now(),
            tenant: caller.tenant.clone(),
            tool: name.to_owned(),
            arguments_fingerprint: blake3::keyed_hash(
                &log.key,
                digest([&call.arguments]).as_bytes(),
            )
            .to_hex()[..32]
                .into(),
            duration_ms: 0.0,
            timeout_ms: tool.map(|tool| tool.timeout().min(allowed).as_millis() as u64),
            retries: 0,
            breaker: Position::Closed,
            cache_hit: false,
            sent: false,
            fallback: None,
            size_bytes: 0,
            status: Status::Cancelled,
            trace_id: caller.trace_id.clone(),
        };
        Self {
            log,
            label: tool.map_or("(unknown)", Tool::name),
            name,
            started,
            record: Some(record),
        }
    }

    pub fn tool(&self) -> &str {
        self.name
    }

    fn elapsed_ms(&self) -> f64 {
        self.started.elapsed().as_micros() as f64 / 1000.0
    }

    pub fn finish(
        mut self,
        Attempted {
            mut outcome,
            sent,
            breaker,
        }: Attempted,
    ) -> Outcome {
        let Outcome { status, data, meta } = &mut outcome;
        (meta.tool, meta.duration_ms) = (self.name.to_owned(), self.elapsed_ms());
        if let Some(cache) = meta.cache.filter(|_| !meta.replayed) {
            metrics::CACHE
                .with_label_values(&[self.label, json!(cache).as_str().unwrap_or_default()])
                .inc();
        }
        self.record = self.record.take().map(|record| Record {
            retries: if meta.replayed { 0 } else { meta.retries },
            cache_hit: meta.cached,
            fallback: meta.fallback.clone(),
            size_bytes: size_within(data, usize::MAX).unwrap_or_default(),
            status: *status,
            breaker,
            sent,
            ..record
        });
        outcome
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let (Some(mut record), Some((queue, _))) = (self.record.take(), &self.log.writer) else {
            return;
        };
        record.duration_ms = self.elapsed_ms();
        metrics::CALLS
            .with_label_values(&[self.label, record.status.as_str()])
            .inc();
        metrics::DURATION
            .with_label_values(&[self.label])
            .observe(record.duration_ms / 1000.0);
        if record.retries > 0 {
            metrics::RETRIES
                .with_label_values(&[self.label])
                .inc_by(record.retries.into());
        }
        if queue.try_send(Message::Record(record)).is_err() {
            metrics::AUDIT_DROPPED.inc();
        }
    }
}
