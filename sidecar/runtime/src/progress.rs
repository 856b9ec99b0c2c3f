//! Shows how far slow work has come: as a bar on a terminal, and as log lines elsewhere.

use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use tracing::Level;

/// Work that ends sooner is not shown.
const DELAY: Duration = Duration::from_secs(2);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const DRAW_INTERVAL: Duration = Duration::from_millis(100);

/// The bars on standard error. It is hidden when that is not a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Debug, Clone, Copy)]
enum Unit {
    Items,
    Bytes,
}

/// One piece of work, which is shown from its third second until this is dropped.
///
/// A thread of its own reports it, so work that is stuck in one long step is still seen to be
/// running.
#[derive(Debug)]
pub struct Progress {
    bar: ProgressBar,
    finished: Sender<()>,
    reporter: Option<JoinHandle<()>>,
}

impl Progress {
    /// Work on `total` items.
    pub fn items(label: impl Into<String>, total: usize) -> Self {
        Self::start(label.into(), Unit::Items, Some(total as u64))
    }

    /// A transfer, whose size is given to [`set_total`](Self::set_total) once it is known.
    pub fn bytes(label: impl Into<String>) -> Self {
        Self::start(label.into(), Unit::Bytes, None)
    }

    /// Work that has no steps to count. Only its time is shown.
    pub fn spinner(label: impl Into<String>) -> Self {
        Self::start(label.into(), Unit::Items, None)
    }

    fn start(label: String, unit: Unit, total: Option<u64>) -> Self {
        let bar = ProgressBar::hidden().with_message(label);
        if let Some(total) = total {
            bar.set_length(total);
        }
        let (finished, on_finished) = mpsc::channel();
        let reporter = Reporter {
            bar: bar.clone(),
            unit,
            on_finished,
        };
        // The work matters more than its bar, so it goes on if no thread can be started.
        let reporter = std::thread::Builder::new()
            .name("progress".to_owned())
            .spawn(move || reporter.run())
            .ok();
        Self {
            bar,
            finished,
            reporter,
        }
    }

    /// Says how many items or bytes there are in all.
    pub fn set_total(&self, total: u64) {
        self.bar.set_length(total);
    }

    /// Counts `amount` more items or bytes as done.
    pub fn advance(&self, amount: usize) {
        self.bar.inc(amount as u64);
    }

    /// Counts the bytes that are read from `source`.
    pub fn wrap_read(&self, source: impl Read) -> impl Read {
        self.bar.wrap_read(source)
    }
}

impl Drop for Progress {
    /// Waits until the bar has left the screen, so that what is printed next starts on a clean
    /// line.
    fn drop(&mut self) {
        let _ = self.finished.send(());
        if let Some(reporter) = self.reporter.take() {
            let _ = reporter.join();
        }
    }
}

struct Reporter {
    bar: ProgressBar,
    unit: Unit,
    on_finished: Receiver<()>,
}

impl Reporter {
    fn run(&self) {
        if !self.is_running_after(DELAY) || !tracing::enabled!(Level::INFO) {
            return;
        }
        if BARS.is_hidden() {
            self.log()
        } else {
            self.draw()
        }
    }

    fn is_running_after(&self, wait: Duration) -> bool {
        self.on_finished.recv_timeout(wait) == Err(RecvTimeoutError::Timeout)
    }

    fn log(&self) {
        loop {
            tracing::info!("{}", self.log_line());
            if !self.is_running_after(LOG_INTERVAL) {
                break;
            }
        }
        tracing::info!(
            "{}: ended after {} s",
            self.bar.message(),
            self.bar.elapsed().as_secs()
        );
    }

    fn log_line(&self) -> String {
        let label = self.bar.message();
        let done = self.bar.position();
        match (self.unit, self.bar.length()) {
            (Unit::Items, Some(total)) => {
                format!("{label}: {} of {}", HumanCount(done), HumanCount(total))
            }
            (Unit::Items, None) => format!("{label}: {} s so far", self.bar.elapsed().as_secs()),
            (Unit::Bytes, Some(total)) => {
                format!("{label}: {} of {}", HumanBytes(done), HumanBytes(total))
            }
            (Unit::Bytes, None) => format!("{label}: {} so far", HumanBytes(done)),
        }
    }

    fn draw(&self) {
        self.bar.set_style(self.style());
        BARS.add(self.bar.clone());
        while self.is_running_after(DRAW_INTERVAL) {
            // The total may have become known.
            self.bar.set_style(self.style());
            self.bar.tick();
        }
        self.bar.finish_and_clear();
        BARS.remove(&self.bar);
    }

    fn style(&self) -> ProgressStyle {
        let template = match (self.unit, self.bar.length()) {
            (Unit::Items, Some(_)) => "[{bar:20}] {human_pos}/{human_len} {elapsed} {wide_msg}",
            (Unit::Items, None) => "{spinner} {elapsed} {wide_msg}",
            (Unit::Bytes, Some(_)) => "[{bar:20}] {bytes}/{total_bytes} {elapsed} {wide_msg}",
            (Unit::Bytes, None) => "{spinner} {bytes} {elapsed} {wide_msg}",
        };
        ProgressStyle::with_template(template)
            .expect("the templates are valid")
            .progress_chars("=> ")
    }
}

/// Standard error, for log lines. Each is written above the bars, which would otherwise draw over
/// it.
#[derive(Debug, Default)]
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
