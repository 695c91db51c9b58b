//! The tasks of one job, and how the members of its team claim them.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::scope::Budget;
use crate::{Error, Result};

/// Runs the task that has the given index.
pub(in crate::cpu) type Task<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

thread_local! {
    static CURRENT_MEMBER: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The calling thread's index in its team, while it runs the tasks of a job.
pub(super) fn current_member() -> Option<usize> {
    CURRENT_MEMBER.get()
}

/// Part `index` of `0..len`, when that is cut into `parts` ranges whose lengths differ by at most one.
pub(in crate::cpu) fn even_part(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

/// The tasks that a team has to run. It lives on the caller's stack.
pub(super) struct Job<'a> {
    task: Task<'a>,
    /// One for each member. Each starts on its own share, so the same rows stay in one cache from layer to layer.
    shares: SmallVec<[Share; 8]>,
    /// The caller's memory budget, to which the workers charge what they allocate.
    pub budget: Option<Arc<Budget>>,
    /// Elects the one thread that sets `failure`, so that none waits for another to do so.
    has_failed: AtomicBool,
    failure: OnceLock<Error>,
}

/// A range of tasks. It has a cache line to itself, so that its owner claims them without disturbing anyone.
#[repr(align(64))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Share {
    /// Takes the next task, if any is left.
    fn claim(&self) -> Option<usize> {
        // Every member looks at every share before it stops. Reading first keeps those looks from being writes.
        if self.next.load(Relaxed) >= self.end {
            return None;
        }
        let index = self.next.fetch_add(1, Relaxed);
        (index < self.end).then_some(index)
    }
}

impl<'a> Job<'a> {
    /// Divides `count` tasks between the members of a team.
    pub fn new(members: usize, count: usize, task: Task<'a>) -> Self {
        let share_of = |member| {
            let tasks = even_part(count, members, member);
            Share { next: AtomicUsize::new(tasks.start), end: tasks.end }
        };
        Self {
            task,
            shares: (0..members).map(share_of).collect(),
            budget: Budget::current(),
            has_failed: AtomicBool::new(false),
            failure: OnceLock::new(),
        }
    }

    /// Runs tasks until none is left to claim, or one fails. It never unwinds: a panic becomes the job's failure.
    pub fn work(&self, member: usize) {
        let outer = CURRENT_MEMBER.replace(Some(member));
        let outcome = catch_unwind(AssertUnwindSafe(|| self.claim_and_run(member)));
        CURRENT_MEMBER.set(outer);
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(error),
            Err(panic) => self.fail(Error::from_panic(&*panic)),
        }
    }

    fn claim_and_run(&self, member: usize) -> Result<()> {
        let (earlier, own_and_later) = self.shares.split_at(member);
        for share in own_and_later.iter().chain(earlier) {
            while let Some(index) = share.claim() {
                (self.task)(index)?;
            }
        }
        Ok(())
    }

    /// Records a failure, unless there already is one.
    pub fn fail(&self, error: Error) {
        if !self.has_failed.swap(true, Relaxed) {
            self.failure.get_or_init(|| error);
        }
    }

    /// The outcome, once all the members have stopped.
    pub fn into_result(self) -> Result<()> {
        if !self.has_failed.into_inner() {
            return Ok(());
        }
        // The error is missing only in a child that was forked while a worker was recording it.
        Err(self.failure.into_inner().unwrap_or_else(|| error!(Fatal, "a kernel's thread has failed")))
    }
}
