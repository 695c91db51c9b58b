//! Measures how much of a kernel's time is spent in jobs that have work for all the requested threads.
//!
//! The measure depends on how the work divides, not on how many cores happen to be free. So a small machine
//! can tell what would stay serial on a large one.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// The time in such jobs so far, while this thread is measuring.
    static PARALLEL_TIME: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Runs `work`, and returns the time that it spent in jobs with a task for each of the requested threads.
pub fn measure_parallel_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let outer = PARALLEL_TIME.replace(Some(Duration::ZERO));
    let result = work();
    let measured = PARALLEL_TIME.get().unwrap_or_default();
    PARALLEL_TIME.set(outer.map(|before| before + measured));
    (result, measured)
}

/// Runs a job that has a task for each of the requested threads, and counts its time if this thread is measuring.
pub(super) fn record_parallel<T>(job: impl FnOnce() -> T) -> T {
    let Some(before) = PARALLEL_TIME.get() else { return job() };
    let start = Instant::now();
    let result = job();
    PARALLEL_TIME.set(Some(before + start.elapsed()));
    result
}
