//! Two threads for each knowledge base: one follows the head, and one builds when an input changes.
//!
//! They are separate so that a rollback takes effect during a long build, and so that only building
//! runs at low priority.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use crate::{Error, KnowledgeBase, Library, metrics};

const LOCAL_POLL: Duration = Duration::from_millis(200);
const SHARED_POLL: Duration = Duration::from_secs(1);
/// Catches what events miss: network file systems, replaced folders, and writes that another
/// replica never built.
const RESCAN: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
/// A build starts once the sources have been quiet for this long, or at the latest after
/// `LONGEST_SETTLING`.
const QUIET: Duration = Duration::from_millis(50);
const LONGEST_SETTLING: Duration = Duration::from_secs(1);

/// Wakes the builder.
pub(crate) struct Watch(SyncSender<()>);

/// The base that was last watched in each folder. After a config reload, the replaced one lives on
/// for requests in flight, and must neither publish its old settings again nor show in the metrics.
static IN_CHARGE: Mutex<BTreeMap<PathBuf, Weak<KnowledgeBase>>> = Mutex::new(BTreeMap::new());

pub(crate) fn bases_in_charge() -> Vec<Arc<KnowledgeBase>> {
    IN_CHARGE
        .lock()
        .values()
        .filter_map(Weak::upgrade)
        .collect()
}

impl KnowledgeBase {
    /// Starts following the head and rebuilding when sources change, until the base is dropped.
    pub fn watch(self: &Arc<Self>) {
        let mut watch = self.watch.lock();
        if watch.is_some() {
            return;
        }
        let (wake, woken) = mpsc::sync_channel(1);
        let (base, poll) = (
            Arc::downgrade(self),
            if self.library.is_shared() {
                SHARED_POLL
            } else {
                LOCAL_POLL
            },
        );
        std::thread::spawn(move || follow(&base, poll));
        IN_CHARGE
            .lock()
            .insert(self.library.home.clone(), Arc::downgrade(self));
        LazyLock::force(&metrics::SERVING);
        if !self.library.config.only_follows() {
            let (base, library, wake) = (Arc::downgrade(self), self.library.clone(), wake.clone());
            std::thread::spawn(move || build(&base, &library, &wake, &woken));
        }
        *watch = Some(Watch(wake));
    }

    /// Asks the watcher for a build soon, as after a write.
    pub fn nudge(&self) {
        // A full channel means that it has been asked already.
        let _ = self.watch.lock().as_ref().map(|watch| watch.0.try_send(()));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.0.try_send(());
    }
}

fn follow(base: &Weak<KnowledgeBase>, poll: Duration) {
    let (mut last_rescan, mut failing) = (Instant::now(), false);
    while let Some(base) = base.upgrade() {
        let rescan = last_rescan.elapsed() > RESCAN;
        let mut outcome = base
            .follow_head(rescan)
            .and_then(|()| base.library.save_unanswered());
        if rescan {
            last_rescan = Instant::now();
            outcome = outcome
                .and_then(|()| base.library.tidy())
                .and_then(|()| base.library.forget_old_feedback());
        }
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!("knowledge {}: {error}", base.library.name());
        }
        failing = outcome.is_err();
        drop(base);
        std::thread::sleep(poll);
    }
}

fn build(
    base: &Weak<KnowledgeBase>,
    library: &Library,
    wake: &SyncSender<()>,
    woken: &Receiver<()>,
) {
    lower_priority();
    let mut events = subscribe(library, wake.clone());
    while base.strong_count() > 0
        && IN_CHARGE
            .lock()
            .get(&library.home)
            .is_some_and(|chief| chief.ptr_eq(base))
    {
        // A parser's panic on one odd file must not end the watching.
        let built =
            catch_unwind(AssertUnwindSafe(|| library.sync(false, RESCAN))).unwrap_or_else(|_| {
                Err(Error::Invalid(
                    "the build crashed; the log says where".to_owned(),
                ))
            });
        let pause = if events.is_none() || built.as_ref().is_err_and(Error::is_retryable) {
            RETRY
        } else {
            RESCAN
        };
        if let Some(base) = base.upgrade() {
            base.note_build(built.err().map(|error| error.to_string()));
            // The other thread reports a failure to follow, and tries again.
            let _ = base.follow_head(false);
        }
        if woken.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) && events.is_none() {
            events = subscribe(library, wake.clone());
        }
        let start = Instant::now();
        while woken.recv_timeout(QUIET).is_ok() && start.elapsed() < LONGEST_SETTLING {}
    }
}

/// Subscribes to the sources, and to the folders above them, where a file or a whole source is
/// replaced by renaming.
fn subscribe(library: &Library, wake: SyncSender<()>) -> Option<RecommendedWatcher> {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let sources: Vec<_> = library
        .config
        .sources
        .iter()
        .map(|source| absolute(&library.site.base_dir.join(&source.0.path)))
        .collect();
    let (roots, state) = (sources.clone(), absolute(&library.site.state_dir));
    let matters = move |path: &Path| {
        // Kubernetes updates a mounted volume by swapping its `..data` link.
        !path.starts_with(&state)
            && (path.ends_with("..data") || roots.iter().any(|root| path.starts_with(root)))
    };
    let on_event = move |event: notify::Result<notify::Event>| {
        if event.map_or(true, |event| {
            event.need_rescan()
                || (!event.kind.is_access() && event.paths.iter().any(|path| matters(path)))
        }) {
            let _ = wake.try_send(());
        }
    };
    let subscribed = notify::recommended_watcher(on_event).and_then(|mut watcher| {
        for above in sources.iter().filter_map(|source| source.parent()) {
            watcher.watch(above, RecursiveMode::NonRecursive)?;
        }
        for folder in sources.iter().filter(|source| source.is_dir()) {
            watcher.watch(folder, RecursiveMode::Recursive)?;
        }
        Ok(watcher)
    });
    subscribed
        .inspect_err(|error| {
            tracing::debug!("knowledge {}: polling the sources: {error}", library.name())
        })
        .ok()
}

/// On Linux this applies to the calling thread and those that it starts, so queries keep the
/// processor.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    {
        #[expect(
            unsafe_code,
            reason = "the standard library cannot set a thread's priority"
        )]
        unsafe extern "C" {
            safe fn nice(increment: std::ffi::c_int) -> std::ffi::c_int;
        }
        nice(10);
    }
}
