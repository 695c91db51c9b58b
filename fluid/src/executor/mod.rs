//! Running a lowered program.
//!
//! What holds for every call is worked out once: the [`Schedule`], and the [`Waits`] between lanes. What
//! depends on the inputs' shapes is a plan: every extent, and an offset in an arena for every intermediate
//! tensor. Each running call has a [`Workspace`] with its own arenas and streams, so the program itself is
//! immutable and shared, and one call's failure cannot reach another.

mod blocks;
mod call;
mod listing;
mod offsets;
mod plan;
mod schedule;
mod waits;
mod workspace;

use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use blocks::Blocks;
use call::{Call, Failure};
use phi::memory::{HostAllocator, Recycler};
use phi::ops::Transfer;
use phi::{DenseTensor, DeviceContext, Error, Place, Result};
use schedule::Schedule;
use waits::Waits;
use workspace::Workspace;

use crate::lower::{HOST, Lowered, Step, Target};
use crate::profile::Profile;

pub(crate) struct Executor {
    program: Lowered,
    schedule: Schedule,
    waits: Waits,
    context: DeviceContext,
    /// For host tensors outside the arena, such as the outputs.
    recycler: Arc<Recycler>,
    idle: Mutex<Vec<Workspace>>,
}

/// What a caller can ask of one call.
#[derive(Default)]
pub(crate) struct Request<'a> {
    /// Leaves out the copies that only bring outputs to the host.
    pub keeps_outputs: bool,
    pub profile: Option<&'a mut Profile>,
}

impl Executor {
    pub fn new(program: Lowered, target: &Target) -> Self {
        let schedule = Schedule::new(&program);
        let waits = Waits::new(&program, &schedule);
        let recycler = Arc::new(Recycler::new(HostAllocator::global(), 2 * program.outputs.len() + 2));
        Self { program, schedule, waits, context: target.context.clone(), recycler, idle: Mutex::default() }
    }

    pub fn context(&self) -> &DeviceContext {
        &self.context
    }

    pub fn steps(&self) -> &[Step] {
        &self.program.steps
    }

    /// The place of a step, and the name of its stream.
    pub fn location(&self, step: &Step) -> (&Place, Option<&str>) {
        match step.lane {
            HOST => (&Place::Cpu, None),
            lane => (self.context.place(), Some(&self.program.streams[lane - 1].name)),
        }
    }

    /// Takes the inputs in order, with the right types and ranks. When it returns no work is left queued,
    /// and no output is in an arena.
    pub fn run(&self, inputs: Vec<DenseTensor>, request: &mut Request) -> Result<Vec<DenseTensor>> {
        let kept = if self.program.streams.is_empty() { Vec::new() } else { inputs.clone() };
        self.attempt(inputs, request, false).map_err(|failure| match failure {
            Failure::Direct(error, _) => error,
            Failure::Queued(error) => self.find_culprit(error, kept),
        })
    }

    fn attempt(
        &self,
        inputs: Vec<DenseTensor>,
        request: &mut Request,
        is_lockstep: bool,
    ) -> Result<Vec<DenseTensor>, Failure> {
        let idle = self.idle().and_then(|mut idle| idle.pop());
        let mut workspace =
            idle.map_or_else(|| Workspace::new(self), Ok).map_err(|error| Failure::Direct(error, None))?;
        let outcome = Call::run(self, &mut workspace, inputs, request, is_lockstep);
        // After a failure streams may be unusable, and a device may need the memory back.
        if (outcome.is_ok() || self.program.streams.is_empty())
            && let Some(mut idle) = self.idle()
        {
            idle.push(workspace);
        }
        outcome
    }

    /// A stream tells of a failure only when it is waited for, and not whose it was. So the call is made
    /// again, waiting after each step, if that can do no harm.
    fn find_culprit(&self, error: Error, inputs: Vec<DenseTensor>) -> Error {
        let computes =
            |step: &Step| step.lane != HOST && !step.op.is_view() && step.op.downcast::<Transfer>().is_none();
        if !self.steps().iter().any(|step| step.op.has_effects())
            && let Err(Failure::Direct(again, Some(index))) =
                self.attempt(inputs, &mut Request::default(), true)
            && computes(&self.steps()[index])
        {
            return again;
        }
        let suspects = self.steps().iter().filter(|step| step.lane != HOST).map(|step| step.op.name());
        let suspects: Vec<_> = suspects.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        error.context(format!("in one of the operators queued there: {}", suspects.join(", ")))
    }

    pub fn release_memory(&self) {
        let workspaces = self.idle().map(|mut idle| std::mem::take(&mut *idle));
        drop(workspaces);
        self.recycler.clear();
        self.steps().iter().flat_map(|step| step.blocks.iter()).for_each(Self::release_memory);
    }

    /// It gives up instead of blocking, as a forked child may have inherited the lock held.
    fn idle(&self) -> Option<MutexGuard<'_, Vec<Workspace>>> {
        (0..100).find_map(|_| self.idle.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
    }
}
