//! Spreads a model's work over the machine's cores.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::thread;

/// Each thread that runs a model holds its own copy of the weights, so their number has a bound.
const MAX_THREADS: usize = 16;
/// Fewer items than this do not repay starting a thread and its session.
const MIN_ITEMS_PER_THREAD: usize = 16;

/// How many threads may run one model at once.
pub(crate) fn max_threads() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    MAX_THREADS.min(*CORES)
}

/// Maps `items` in order, and stops at the first error.
///
/// The threads are the caller's own and inherit its priority, so that a background build stays in
/// the background.
pub fn in_parallel<T: Sync, U: Send + Sync, E: Send + Sync>(
    items: &[T],
    map: impl Fn(&T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let results: Vec<OnceLock<Result<U, E>>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let threads = max_threads().min(items.len() / MIN_ITEMS_PER_THREAD);
    thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(|| map_remaining(items, &map, &next, &results));
        }
        map_remaining(items, &map, &next, &results);
    });
    results
        .into_iter()
        .filter_map(OnceLock::into_inner)
        .collect()
}

/// Claims one item after another through `next`, until none is left.
fn map_remaining<T, U, E>(
    items: &[T],
    map: impl Fn(&T) -> Result<U, E>,
    next: &AtomicUsize,
    results: &[OnceLock<Result<U, E>>],
) {
    loop {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let Some(item) = items.get(index) else { return };
        let result = results[index].get_or_init(|| map(item));
        if result.is_err() {
            // This leaves nothing for any thread to claim.
            next.store(items.len(), Ordering::Relaxed);
        }
    }
}
