//! Measures how much of a kernel's time is spent in jobs that have work for all its threads.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// The time in such jobs so far, while this thread is measuring.
    static PARALLEL_TIME: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Runs `work`, and returns the time that it spent in jobs with a task for each thread of their context.
pub fn measure_parallel_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let outer = PARALLEL_TIME.replace(Some(Duration::ZERO));
    let result = work();
    let measured = PARALLEL_TIME.get().unwrap_or_default();
    PARALLEL_TIME.set(outer.map(|before| before + measured));
    (result, measured)
}

/// Runs a job, and counts its time if it can use all threads and this thread is measuring.
pub(super) fn record_job<T>(uses_all_threads: bool, job: impl FnOnce() -> T) -> T {
    let Some(before) = PARALLEL_TIME.get().filter(|_| uses_all_threads) else { return job() };
    let start = Instant::now();
    let result = job();
    PARALLEL_TIME.set(Some(before + start.elapsed()));
    result
}
