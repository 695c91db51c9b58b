//! The threads that help with a kernel.
//!
//! One pool serves the process, so models do not fight over cores. It takes one job at a time; a caller
//! that finds it busy works alone. The caller always works too, and never waits for a helper to wake: a
//! job ends when its tasks are done. Helpers spin briefly between jobs and then park.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::{Error, Result};

pub(super) const MAX_THREADS: usize = 256;
/// Long enough to bridge the serial steps between two kernels, as waking takes tens of microseconds.
const SPIN: Duration = Duration::from_micros(300);

type Task<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// Calls `task` once for each index below `count`, on at most `threads` threads.
pub(super) fn run(threads: usize, count: usize, task: Task) -> Result<()> {
    let threads = threads.min(count);
    if threads > 1 {
        let pool = Pool::current();
        if let Ok(mut helpers) = pool.helpers.try_lock() {
            pool.hire(&mut helpers, threads - 1);
            return pool.share(&Job::new(threads, count, task), &helpers);
        }
    }
    (0..count).try_for_each(task)
}

struct Job<'a> {
    task: Task<'a>,
    /// Each thread starts on its own share, so the same rows stay in the same cache from layer to layer.
    shares: SmallVec<[Share; 8]>,
    failure: OnceLock<Error>,
}

#[repr(align(64))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl<'a> Job<'a> {
    fn new(threads: usize, count: usize, task: Task<'a>) -> Self {
        let start = |thread: usize| count * thread / threads;
        let shares = (0..threads).map(|thread| Share { next: start(thread).into(), end: start(thread + 1) });
        Self { task, shares: shares.collect(), failure: OnceLock::new() }
    }

    /// Takes tasks until none is left to claim. Never unwinds.
    fn work(&self, seat: usize) {
        let (before, own) = self.shares.split_at(seat);
        let mut claims = own.iter().chain(before).flat_map(|share| {
            std::iter::repeat_with(|| share.next.fetch_add(1, Relaxed)).take_while(|&index| index < share.end)
        });
        let outcome = catch_unwind(AssertUnwindSafe(|| claims.try_for_each(self.task)));
        if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) {
            let _ = self.failure.set(error);
        }
    }
}

struct Pool {
    process: u32,
    /// Held by the caller whose job is posted.
    helpers: Mutex<Vec<Thread>>,
    job: AtomicPtr<Job<'static>>,
    /// Counts jobs in its high bits, and holds the number of threads that the latest wants in its low ones.
    announcement: AtomicUsize,
    /// The helpers that may be looking at `job`.
    visitors: AtomicUsize,
}

impl Pool {
    /// A forked child has none of its parent's threads, so it gets a new pool.
    fn current() -> &'static Self {
        static CURRENT: AtomicPtr<Pool> = AtomicPtr::new(null_mut());
        let process = std::process::id();
        loop {
            let seen = CURRENT.load(Acquire);
            // SAFETY: pools are leaked, so a pointer that is not null stays valid.
            if let Some(pool) = unsafe { seen.as_ref() }.filter(|pool| pool.process == process) {
                return pool;
            }
            let (helpers, job, announcement, visitors) = Default::default();
            let fresh = Box::leak(Box::new(Self { process, helpers, job, announcement, visitors }));
            let _ = CURRENT.compare_exchange(seen, fresh, Release, Relaxed);
        }
    }

    /// Starts helpers. If the system refuses one, the others take its share.
    fn hire(&'static self, helpers: &mut Vec<Thread>, wanted: usize) {
        while helpers.len() < wanted {
            let seat = helpers.len() + 1;
            match thread::Builder::new().name(format!("oarlock-{seat}")).spawn(move || self.help(seat)) {
                Ok(helper) => helpers.push(helper.thread().clone()),
                Err(_) => return,
            }
        }
    }

    fn share(&self, job: &Job, helpers: &[Thread]) -> Result<()> {
        let threads = job.shares.len();
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), SeqCst);
        let serial = self.announcement.load(Relaxed) / MAX_THREADS + 1;
        self.announcement.store(serial.wrapping_mul(MAX_THREADS) + (threads - 1), Release);
        helpers.iter().take(threads - 1).for_each(Thread::unpark);
        job.work(0);
        // A helper counts itself in before it reads the pointer, so after this wait none can reach the job.
        self.job.store(null_mut(), SeqCst);
        let mut waiting = Spinner::new();
        while self.visitors.load(SeqCst) != 0 {
            waiting.pause();
        }
        job.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn help(&self, seat: usize) {
        let (mut seen, mut idle) = (0, Spinner::new());
        loop {
            let announcement = self.announcement.load(Acquire);
            if announcement != seen && seat <= announcement % MAX_THREADS {
                seen = announcement;
                self.visitors.fetch_add(1, SeqCst);
                // SAFETY: `share` does not return while a visitor may hold the pointer.
                let job = unsafe { self.job.load(SeqCst).as_ref() };
                if let Some(job) = job.filter(|job| seat < job.shares.len()) {
                    job.work(seat);
                }
                self.visitors.fetch_sub(1, SeqCst);
                idle = Spinner::new();
            } else if idle.pause() > SPIN {
                thread::park();
            }
        }
    }
}

/// Busy waiting that gives way, in case the awaited thread needs this core.
struct Spinner {
    since: Instant,
}

impl Spinner {
    fn new() -> Self {
        Self { since: Instant::now() }
    }

    /// Waits a moment, and tells how long the whole wait has been.
    fn pause(&mut self) -> Duration {
        let waited = self.since.elapsed();
        if waited < Duration::from_micros(20) {
            std::hint::spin_loop();
        } else {
            thread::yield_now();
        }
        waited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_for_concurrent_callers() {
        thread::scope(|scope| {
            for threads in [1, 2, 3, 7] {
                scope.spawn(move || {
                    for count in (0..400).map(|round| round % 40) {
                        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                        let task = |index: usize| {
                            runs[index].fetch_add(1, Relaxed);
                            Ok(())
                        };
                        run(threads, count, &task).unwrap();
                        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
                    }
                });
            }
        });
    }

    #[test]
    fn a_failure_reaches_the_caller_and_the_pool_lives_on() {
        let failing = |index| if index == 13 { Err(error!(OutOfRange, "thirteen")) } else { Ok(()) };
        assert_eq!(run(4, 16, &failing).unwrap_err().message(), "thirteen");
        assert!(run(4, 13, &failing).is_ok());
    }
}
