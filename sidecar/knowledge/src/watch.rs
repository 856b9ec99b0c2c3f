//! Two threads for each knowledge base: one follows the head, and one builds when an input changes.
//!
//! They are separate so that a rollback takes effect during a long build, and so that only building
//! runs at low priority.

mod registry;
mod sources;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use self::registry::Registration;
use crate::error::{Error, Result};
use crate::feedback::FeedbackLog;
use crate::reader::{Reader, Reload};
use crate::spec::Spec;
use crate::writer::{IfRejected, Writer};

const LOCAL_POLL_INTERVAL: Duration = Duration::from_millis(200);
const SHARED_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Catches what events miss: network file systems, replaced folders, and writes that another
/// replica never built.
const RESCAN_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A build starts once the sources have been quiet for this long.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// A build starts after this long even if they are never quiet.
const MAX_DEBOUNCE: Duration = Duration::from_secs(1);

/// The handle of the threads, which end once it and the reader are dropped.
pub(crate) struct Watcher {
    registration: Registration,
    wake: SyncSender<()>,
}

impl Watcher {
    pub fn spawn(reader: &Arc<Reader>, writer: &Arc<Writer>, feedback: &Arc<FeedbackLog>) -> Self {
        let spec = &reader.catalog().spec;
        let follower = Follower {
            reader: Arc::downgrade(reader),
            feedback: feedback.clone(),
            poll_interval: if spec.has_shared_storage() {
                SHARED_POLL_INTERVAL
            } else {
                LOCAL_POLL_INTERVAL
            },
        };
        thread::spawn(move || follower.run());

        let registration = Registration::activate(reader);
        let (wake, woken) = mpsc::sync_channel(1);
        if !spec.is_follower() {
            let builder = Builder {
                spec: spec.clone(),
                writer: writer.clone(),
                registration: registration.clone(),
                wake: wake.clone(),
                woken,
            };
            thread::spawn(move || builder.run());
        }
        Self { registration, wake }
    }

    pub fn request_build(&self) {
        // A full channel means that a build is requested already.
        let _ = self.wake.try_send(());
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.registration.deactivate();
        // The builder wakes, finds that it is not active, and ends.
        self.request_build();
    }
}

/// The thread that follows the head and does the housekeeping.
struct Follower {
    reader: Weak<Reader>,
    feedback: Arc<FeedbackLog>,
    poll_interval: Duration,
}

impl Follower {
    fn run(self) {
        let mut last_rescan = Instant::now();
        let mut was_failing = false;
        while let Some(reader) = self.reader.upgrade() {
            let result = if last_rescan.elapsed() > RESCAN_INTERVAL {
                let result = self.rescan(&reader);
                last_rescan = Instant::now();
                result
            } else {
                self.poll(&reader, Reload::IfHeadChanged)
            };
            if !was_failing && let Err(error) = &result {
                tracing::warn!("knowledge {}: {error}", reader.name());
            }
            was_failing = result.is_err();
            drop(reader);
            thread::sleep(self.poll_interval);
        }
    }

    fn poll(&self, reader: &Reader, when: Reload) -> Result<()> {
        reader.reload(when)?;
        self.feedback.flush_unanswered()
    }

    fn rescan(&self, reader: &Reader) -> Result<()> {
        self.poll(reader, Reload::Always)?;
        reader.catalog().remove_dropped_versions()?;
        self.feedback.remove_oldest()
    }
}

/// The thread that builds.
struct Builder {
    spec: Arc<Spec>,
    writer: Arc<Writer>,
    registration: Registration,
    wake: SyncSender<()>,
    woken: Receiver<()>,
}

impl Builder {
    fn run(self) {
        lower_priority();
        let mut subscription = sources::subscribe(&self.spec, self.wake.clone());
        while self.registration.is_active() {
            let result = self.build();
            if let Some(reader) = self.registration.reader() {
                reader.record_build(&result);
                // The follower reports a failure to reload, and tries again.
                let _ = reader.reload(Reload::IfHeadChanged);
            }
            let retry_soon =
                subscription.is_none() || result.is_err_and(|error| error.is_retryable());
            let pause = if retry_soon {
                RETRY_INTERVAL
            } else {
                RESCAN_INTERVAL
            };
            let timed_out = self.woken.recv_timeout(pause).is_err();
            if timed_out && subscription.is_none() {
                subscription = sources::subscribe(&self.spec, self.wake.clone());
            }
            self.debounce();
        }
    }

    /// A parser's panic on one odd file must not end the watching.
    fn build(&self) -> Result<()> {
        let sync = AssertUnwindSafe(|| self.writer.sync(IfRejected::Fail, RESCAN_INTERVAL));
        catch_unwind(sync).unwrap_or_else(|_| {
            Err(Error::Invalid(
                "the build crashed; the log says where".to_owned(),
            ))
        })
    }

    fn debounce(&self) {
        let start = Instant::now();
        while self.woken.recv_timeout(DEBOUNCE).is_ok() && start.elapsed() < MAX_DEBOUNCE {}
    }
}

/// On Linux this applies to the calling thread and those that it starts, so queries keep the
/// processor.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    {
        use std::ffi::c_int;

        const NICE_INCREMENT: c_int = 10;
        #[expect(
            unsafe_code,
            reason = "the standard library cannot set a thread's priority"
        )]
        unsafe extern "C" {
            safe fn nice(increment: c_int) -> c_int;
        }
        nice(NICE_INCREMENT);
    }
}
