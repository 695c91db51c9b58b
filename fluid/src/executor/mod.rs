//! Running a lowered program.
//!
//! What holds for every call is worked out once, as a [`Schedule`]. What depends on the inputs' shapes is
//! a [`Plan`]: every extent, and an offset in one arena for every intermediate tensor. Each running call
//! has a workspace with an arena and the recent plans, so the program itself is immutable and shared.

mod offsets;
mod plan;
mod schedule;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use phi::memory::{Allocation, Recycler};
use phi::{Context, DenseTensor, DeviceContext, Result};
use plan::{Key, Placement, Plan};
use schedule::{Action, Schedule, Stage};

use crate::lower::{Lowered, Step};
use crate::profile::{Event, Profile};

/// Planning is quick, so this only spares small models its cost at shapes that recur.
const CACHED_PLANS: usize = 8;

pub(crate) struct Executor {
    program: Lowered,
    schedule: Schedule,
    context: DeviceContext,
    /// For tensors that outlive their stage, such as the outputs.
    recycler: Arc<Recycler>,
    idle: Mutex<Vec<Workspace>>,
}

#[derive(Default)]
struct Workspace {
    /// It only grows, and is never cleared: touching fresh pages costs more than most kernels.
    arena: Option<Arc<Allocation>>,
    /// For each stage, the most recently made first.
    plans: Vec<VecDeque<(Key, Plan)>>,
}

impl Executor {
    pub fn new(program: Lowered, context: DeviceContext) -> Self {
        let schedule = Schedule::new(&program);
        let recycler = Arc::new(Recycler::new(context.allocator(), 2 * program.outputs.len() + 2));
        Self { program, schedule, context, recycler, idle: Mutex::default() }
    }

    pub fn context(&self) -> &DeviceContext {
        &self.context
    }

    pub fn steps(&self) -> &[Step] {
        &self.program.steps
    }

    /// Takes the inputs in order, with the right types and ranks. The outputs share memory with nothing.
    pub fn run(
        &self,
        mut slots: Vec<DenseTensor>,
        mut profile: Option<&mut Profile>,
    ) -> Result<Vec<DenseTensor>> {
        let mut workspace = self.idle().and_then(|mut idle| idle.pop()).unwrap_or_default();
        workspace.plans.resize_with(self.schedule.stages.len(), VecDeque::new);
        slots.reserve(self.program.dtypes.len());
        let outcome = self.schedule.stages.iter().zip(&mut workspace.plans).try_for_each(|(stage, plans)| {
            let plan = self.plan(stage, plans, &slots)?;
            let arena = self.reserve(&mut workspace.arena, plan.arena_bytes)?;
            self.run_stage(stage, plan, arena, &mut slots, profile.as_deref_mut())
        });
        let outputs =
            outcome.map(|()| self.program.outputs.iter().map(|output| output.tensor(&slots).clone()));
        let outputs = outputs.map(Iterator::collect::<Vec<_>>);
        // No tensor may point into the arena once another call can take it.
        drop(slots);
        if let Some(mut idle) = self.idle() {
            idle.push(workspace);
        }
        let unshared =
            |mut output: DenseTensor| if output.is_writable() { Ok(output) } else { output.deep_copy() };
        outputs?.into_iter().map(unshared).collect()
    }

    /// It gives up instead of blocking, as a forked child may have inherited the lock held.
    fn idle(&self) -> Option<MutexGuard<'_, Vec<Workspace>>> {
        (0..100).find_map(|_| self.idle.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
    }

    fn plan<'a>(
        &self,
        stage: &Stage,
        plans: &'a mut VecDeque<(Key, Plan)>,
        slots: &[DenseTensor],
    ) -> Result<&'a Plan> {
        let key = Key::new(stage, slots)?;
        if let Some(index) = plans.iter().position(|(known, _)| *known == key) {
            return Ok(&plans[index].1);
        }
        let plan = Plan::new(&self.program, &self.schedule, stage, slots)?;
        plans.truncate(CACHED_PLANS - 1);
        plans.push_front((key, plan));
        Ok(&plans[0].1)
    }

    fn reserve<'a>(
        &self,
        arena: &'a mut Option<Arc<Allocation>>,
        bytes: usize,
    ) -> Result<&'a Arc<Allocation>> {
        let block = match arena.take().filter(|block| block.size() >= bytes) {
            Some(block) => block,
            None => Arc::new(self.context.allocator().allocate(bytes)?),
        };
        Ok(arena.insert(block))
    }

    fn run_stage(
        &self,
        stage: &Stage,
        plan: &Plan,
        arena: &Arc<Allocation>,
        slots: &mut Vec<DenseTensor>,
        mut profile: Option<&mut Profile>,
    ) -> Result<()> {
        let mut placements = plan.placements.iter();
        for index in stage.steps.clone() {
            let step = &self.program.steps[index];
            for (slot, placement) in step.outputs.clone().zip(&mut placements) {
                let dtype = self.program.dtypes[slot];
                let tensor = match placement {
                    Placement::Known(tensor) => Ok(tensor.clone()),
                    Placement::View(dims) => step.inputs[0].tensor(slots).reshaped(dims),
                    Placement::Owned(dims) => DenseTensor::allocate(self.recycler.clone(), dtype, dims),
                    // SAFETY: this call alone has the arena. The plan lets two tensors overlap only if one
                    // is dead, or if the kernel has declared that it handles the overlap.
                    Placement::Arena(offset, dims) => unsafe {
                        DenseTensor::planned(arena.clone(), *offset, dtype, dims)
                    },
                };
                slots.push(tensor.context(|| format!("in {}", step.origin))?);
            }
            if self.schedule.actions[index] == Action::Run {
                self.run_step(index, slots, profile.as_deref_mut())
                    .context(|| format!("in {}", step.origin))?;
            }
        }
        if stage.steps.end < self.program.steps.len() {
            stage.spent.iter().for_each(|&slot| slots[slot] = slots[slot].hollow());
        }
        Ok(())
    }

    fn run_step(&self, index: usize, slots: &mut [DenseTensor], profile: Option<&mut Profile>) -> Result<()> {
        let step = &self.program.steps[index];
        let (earlier, outputs) = slots.split_at_mut(step.outputs.start);
        if outputs.iter().all(|output| output.numel() == 0) && !step.op.has_effects() {
            return Ok(());
        }
        let inputs = step.operands(earlier);
        let Some(profile) = profile else { return step.choice.kernel.run(&self.context, &inputs, outputs) };
        let start = Instant::now();
        step.choice.kernel.run(&self.context, &inputs, outputs)?;
        profile.events.push(Event::ending_now(index, step, &inputs, outputs, profile.start, start));
        Ok(())
    }
}
