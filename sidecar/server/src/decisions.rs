//! One record for each chat request: what was decided, what the answer drew on, and who was at
//! fault. None holds text.

use std::collections::VecDeque;
use std::io::{LineWriter, Write};
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use signalbox_protocol::callout::Skipped;
use signalbox_protocol::policy::{Action, Api, Policy, Target};
use signalbox_protocol::refusal::Cause;
use signalbox_protocol::report::{Record, Timings, Trimmed, Usage};
use signalbox_protocol::understand::Tier;

use crate::metrics;

/// Names a file to append records to, or `-` for standard output.
const LOG_VARIABLE: &str = "SIGNALBOX_DECISION_LOG";
/// How many records the API can look up, and how many may wait to be written.
const KEPT: usize = 16_384;

/// The part that made a request fail, or go without something.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Client,
    Policy,
    Intent,
    Retrieval,
    Tool,
    Model,
    Signalbox,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::Client,
        Self::Policy,
        Self::Intent,
        Self::Retrieval,
        Self::Tool,
        Self::Model,
        Self::Signalbox,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Policy => "policy",
            Self::Intent => "intent",
            Self::Retrieval => "retrieval",
            Self::Tool => "tool",
            Self::Model => "model",
            Self::Signalbox => "signalbox",
        }
    }

    /// An error counts before a step that was only skipped.
    fn of(record: &Record, policy: &Policy) -> Option<Self> {
        let route = policy
            .routes
            .iter()
            .find(|route| Some(&route.name) == record.route.as_ref());
        let was_searched = record.kb_version.is_some();
        let of_refusal = |cause: Cause| match (cause, route.map(|route| &route.action)) {
            (Cause::ToolFailed, _) | (Cause::Unavailable, Some(Action::Tool { .. })) => Self::Tool,
            (
                Cause::Unavailable,
                Some(Action::Forward(Target {
                    knowledge: Some(_), ..
                })),
            ) if !was_searched => Self::Retrieval,
            _ => match cause.status() {
                403 | 429 => Self::Policy,
                ..500 => Self::Client,
                _ => Self::Signalbox,
            },
        };
        let of_skipped = |step: &Skipped| match step.as_str() {
            "intent" | "judge" | "rewrite" => Self::Intent,
            "knowledge" => Self::Retrieval,
            "tool" | "tools" => Self::Tool,
            _ => Self::Signalbox,
        };
        (record.refused.map(of_refusal))
            .or((record.status >= 400).then_some(Self::Model))
            .or(record.degraded.first().map(of_skipped))
            .or((was_searched && record.sources.is_empty()).then_some(Self::Retrieval))
    }
}

/// A [`Record`] as operators read it.
#[derive(Clone, Serialize)]
pub struct Decision {
    /// When the sidecar heard of it, which is usually within a tenth of a second of the reply's
    /// end.
    time: Timestamp,
    pub request_id: Option<String>,
    pub trace_id: Option<String>,
    api: Api,
    shadow: bool,
    tenant: Option<String>,
    intent: Option<String>,
    tier: Option<Tier>,
    confidence: Option<f32>,
    route: Option<String>,
    upstream: Option<String>,
    kb_version: Option<String>,
    chunks: Vec<String>,
    degraded: Vec<Skipped>,
    trimmed: Option<Trimmed>,
    status: u16,
    outcome: &'static str,
    pub fault: Option<Fault>,
    usage: Option<Usage>,
    micros: Timings,
}

impl Decision {
    fn new(record: Record, policy: &Policy, time: Timestamp) -> Self {
        Self {
            time,
            outcome: metrics::outcome(&record),
            fault: Fault::of(&record, policy),
            request_id: record.request_id,
            trace_id: record
                .traceparent
                .and_then(|context| Some(context.split('-').nth(1)?.to_owned())),
            api: record.api,
            shadow: record.shadow,
            tenant: record.tenant,
            tier: record.intent.as_ref().map(|(_, tier, _)| *tier),
            confidence: record.intent.as_ref().map(|(_, _, confidence)| *confidence),
            intent: record.intent.map(|(intent, ..)| intent),
            route: record.route,
            upstream: record.upstream,
            kb_version: record.kb_version,
            chunks: record.sources,
            degraded: record.degraded,
            trimmed: record.trimmed,
            status: record.status,
            usage: record.usage,
            micros: record.micros,
        }
    }
}

enum Job {
    Write(Box<Decision>),
    Flush(tokio::sync::oneshot::Sender<()>),
}

/// The newest records, and the log of all of them.
pub struct Decisions {
    /// Oldest first.
    recent: Mutex<VecDeque<Decision>>,
    log: Option<SyncSender<Job>>,
}

impl Decisions {
    pub fn from_environment() -> Result<Self> {
        let log = match std::env::var(LOG_VARIABLE).unwrap_or_default().as_str() {
            "" => None,
            "-" => Some(writer(std::io::stdout())),
            path => {
                let file = std::fs::File::options()
                    .create(true)
                    .append(true)
                    .open(path);
                Some(writer(file.with_context(|| {
                    format!("cannot open {path}, which {LOG_VARIABLE} names")
                })?))
            }
        };
        Ok(Self {
            recent: Mutex::default(),
            log,
        })
    }

    /// Counts, keeps and logs what a filter reported. A slow log loses records, and never holds up
    /// a filter.
    pub fn add(&self, records: Vec<Record>, policy: &Policy) {
        let now = Timestamp::now();
        for record in records {
            metrics::observe(&record);
            let decision = Decision::new(record, policy, now);
            decision.fault.into_iter().for_each(metrics::blame);
            if self
                .log
                .as_ref()
                .is_some_and(|log| log.try_send(Job::Write(decision.clone().into())).is_err())
            {
                metrics::DECISIONS_UNLOGGED.inc();
            }
            let mut recent = self.recent.lock();
            if recent.len() == KEPT {
                recent.pop_front();
            }
            recent.push_back(decision);
        }
    }

    /// The newest `limit` that are `wanted`, newest first.
    pub fn find(&self, limit: usize, wanted: impl Fn(&Decision) -> bool) -> Vec<Decision> {
        self.recent
            .lock()
            .iter()
            .rev()
            .filter(|decision| wanted(decision))
            .take(limit)
            .cloned()
            .collect()
    }

    /// Waits until the records so far are in the log, unless it is a whole queue behind.
    pub async fn flush(&self) {
        let (done, flushed) = tokio::sync::oneshot::channel();
        if self
            .log
            .as_ref()
            .is_some_and(|log| log.try_send(Job::Flush(done)).is_ok())
        {
            let _ = flushed.await;
        }
    }
}

fn writer(output: impl Write + Send + 'static) -> SyncSender<Job> {
    let (sender, jobs) = sync_channel(KEPT);
    // A line a write, so that replicas can append to one file.
    let mut output = LineWriter::with_capacity(64 << 10, output);
    std::thread::spawn(move || {
        for job in jobs {
            match job {
                Job::Write(decision) => {
                    if serde_json::to_writer(&mut output, &decision).is_err()
                        || output.write_all(b"\n").is_err()
                    {
                        metrics::DECISIONS_UNLOGGED.inc();
                    }
                }
                Job::Flush(done) => drop(done.send(())),
            }
        }
    });
    sender
}
