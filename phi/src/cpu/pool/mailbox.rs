//! How a job gets to one worker, and how its poster learns that the worker is done.
//!
//! | From | To | By | When |
//! | --- | --- | --- | --- |
//! | `IDLE` | `PARKED` | the worker | It has spun for long enough. |
//! | `IDLE`, `PARKED` | `POSTED` | the poster | It has a job for the worker. |
//! | `POSTED` | `RUNNING` | the worker | It accepts the job. |
//! | `POSTED` | `IDLE` | the poster | The tasks ran out before the worker came. |
//! | `RUNNING` | `IDLE` | the worker | It will not touch the job again. |

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const IDLE: u8 = 0;
const PARKED: u8 = 1;
const POSTED: u8 = 2;
const RUNNING: u8 = 3;

/// How long a worker spins before it parks. That bridges the serial steps between two kernels, which is worth it
/// because waking takes tens of microseconds.
const SPIN_BEFORE_PARKING: Duration = Duration::from_micros(300);
/// How long a waiting thread keeps its core before it offers it to others, such as the thread that it waits for.
const SPIN_BEFORE_YIELDING: Duration = Duration::from_micros(20);

/// What a worker is asked to do.
#[derive(Clone, Copy)]
pub(super) struct Assignment {
    /// The address of the team, which the mailbox only passes on.
    pub team: *const (),
    /// The worker's index in that team.
    pub member: usize,
}

/// The state that a worker shares with one poster at a time. Its cache lines hold nothing else.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Mailbox {
    state: AtomicU8,
    team: AtomicPtr<()>,
    member: AtomicUsize,
}

impl Mailbox {
    /// Offers an assignment to the mailbox's worker, and wakes its thread if that is parked.
    pub fn post(&self, assignment: Assignment, worker: &Thread) {
        self.team.store(assignment.team.cast_mut(), Relaxed);
        self.member.store(assignment.member, Relaxed);
        if self.state.swap(POSTED, AcqRel) == PARKED {
            worker.unpark();
        }
    }

    /// Takes the offer back, unless the worker has accepted it.
    pub fn withdraw(&self) {
        // Reading first leaves the cache line with a worker that has.
        if self.state.load(Relaxed) == POSTED {
            let _ = self.state.compare_exchange(POSTED, IDLE, Relaxed, Relaxed);
        }
    }

    /// Whether the worker is at work on an assignment. If not, all that it wrote for the last one is visible.
    pub fn is_running(&self) -> bool {
        self.state.load(Acquire) == RUNNING
    }

    /// Waits for an assignment, and accepts it. Only the worker calls this.
    pub fn accept(&self) -> Assignment {
        let mut spinner = Spinner::new();
        loop {
            if self.state.load(Relaxed) == POSTED
                && self.state.compare_exchange(POSTED, RUNNING, Acquire, Relaxed).is_ok()
            {
                return Assignment { team: self.team.load(Relaxed), member: self.member.load(Relaxed) };
            }
            if spinner.pause() > SPIN_BEFORE_PARKING {
                self.park();
                // Even if the job that woke the worker is over by now, the next is likely to come soon.
                spinner = Spinner::new();
            }
        }
    }

    /// Sleeps until something has been posted.
    fn park(&self) {
        if self.state.compare_exchange(IDLE, PARKED, Release, Relaxed).is_ok() {
            while self.state.load(Relaxed) == PARKED {
                thread::park();
            }
        }
    }

    /// Tells the poster that the accepted assignment is over. Only the worker calls this.
    pub fn finish(&self) {
        self.state.store(IDLE, Release);
    }
}

/// Busy waiting that soon starts to give way to other threads.
pub(super) struct Spinner {
    since: Instant,
}

impl Spinner {
    pub fn new() -> Self {
        Self { since: Instant::now() }
    }

    /// Waits a moment, and tells how long the whole wait has been.
    pub fn pause(&mut self) -> Duration {
        let waited = self.since.elapsed();
        if waited < SPIN_BEFORE_YIELDING {
            std::hint::spin_loop();
        } else {
            thread::yield_now();
        }
        waited
    }
}
