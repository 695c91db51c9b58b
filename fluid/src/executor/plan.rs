//! The plan phase: the extents and the storage of a stage's tensors, for inputs of given shapes.

use std::collections::HashMap;
use std::ops::Range;

use phi::ops::{PerResult, Role};
use phi::{Context, DenseTensor, Fact, Result, bail};
use smallvec::SmallVec;

use super::offsets::Offsets;
use super::schedule::{Action, Schedule, Stage};
use crate::lower::{LoweredProgram, Operand, Queue, Slot, Step};

/// All that a stage's plan depends on.
#[derive(Default, PartialEq)]
pub(super) struct PlanKey {
    /// The rank and then the extents of each import.
    extents: SmallVec<[usize; 16]>,
    /// The elements of the imports that decide shapes.
    contents: Vec<u8>,
}

impl PlanKey {
    pub fn new(stage: &Stage, slots: &[DenseTensor]) -> Result<Self> {
        let mut key = Self::default();
        for import in &stage.imports {
            let tensor = &slots[import.slot];
            key.extents.push(tensor.dims().len());
            key.extents.extend_from_slice(tensor.dims());
            if import.needs_contents {
                let bytes = tensor.bytes()?;
                if key.contents.try_reserve(bytes.len()).is_err() {
                    bail!(ResourceExhausted, "cannot allocate {} bytes on cpu", bytes.len());
                }
                key.contents.extend_from_slice(bytes);
            }
        }
        Ok(key)
    }
}

/// Where a result's elements are.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    /// In the plan, which has computed them. Or nowhere yet, if they are never read or the kernel allocates them.
    Planned,
    /// In the step's first operand.
    View,
    /// In a block of their own, since they outlive the stage or pass between queues.
    Owned,
    /// In the block of the step's first operand if that has room to grow, or else in a new one that has.
    Extended,
    /// In the arena of the step's queue.
    Arena {
        offset: usize,
        /// The owner whose elements are at that offset until the step overwrites them.
        overwrites: Option<Slot>,
    },
}

/// How large one queue's arena has to be.
#[derive(Clone, Copy, Default)]
pub(super) struct ArenaSize {
    pub bytes: usize,
    /// The step at which it is fullest, which an error names.
    pub fullest_step: usize,
}

pub(super) struct Plan {
    first_slot: Slot,
    /// The stage's results. Only those that were computed while planning have data.
    tensors: Vec<DenseTensor>,
    storage: Vec<Storage>,
    /// One for each queue.
    pub arenas: Vec<ArenaSize>,
}

impl Plan {
    /// Plans a stage. `earlier` has the slots before it.
    pub fn new(
        program: &LoweredProgram,
        schedule: &Schedule,
        stage: &Stage,
        earlier: &[DenseTensor],
    ) -> Result<Self> {
        let arenas = vec![ArenaSize::default(); program.queue_count()];
        let mut planner = Planner {
            program,
            schedule,
            earlier,
            plan: Self { first_slot: stage.first_slot, tensors: Vec::new(), storage: Vec::new(), arenas },
            blocks: HashMap::new(),
            offsets: vec![Offsets::default(); program.queue_count()],
        };
        for index in stage.steps.clone() {
            let step = &program.steps[index];
            planner.plan_step(index, step).context(|| format!("in {}", step.origin))?;
        }
        Ok(planner.plan)
    }

    /// The types and extents of a step's results.
    pub fn results(&self, step: &Step) -> &[DenseTensor] {
        &self.tensors[self.indices_of(step)]
    }

    /// The storage of a step's results.
    pub fn storage(&self, step: &Step) -> &[Storage] {
        &self.storage[self.indices_of(step)]
    }

    fn indices_of(&self, step: &Step) -> Range<usize> {
        step.outputs.start - self.first_slot..step.outputs.end - self.first_slot
    }

    /// An operand of one of the stage's steps, as far as it is known before the stage runs.
    pub fn operand<'a>(&'a self, operand: &'a Operand, earlier: &'a [DenseTensor]) -> &'a DenseTensor {
        match operand.slot() {
            Some(slot) if slot >= self.first_slot => &self.tensors[slot - self.first_slot],
            _ => operand.tensor(earlier),
        }
    }
}

/// The bytes that a live tensor has in an arena.
struct ArenaBlock {
    queue: Queue,
    bytes: Range<usize>,
}

struct Planner<'a> {
    program: &'a LoweredProgram,
    schedule: &'a Schedule,
    earlier: &'a [DenseTensor],
    /// The plan of the steps so far.
    plan: Plan,
    /// The block of each live owner that is in an arena.
    blocks: HashMap<Slot, ArenaBlock>,
    /// The free space in each queue's arena.
    offsets: Vec<Offsets>,
}

impl Planner<'_> {
    fn plan_step(&mut self, index: usize, step: &Step) -> Result<()> {
        let results = self.results_of(index, step)?;
        for (slot, result) in step.outputs.clone().zip(results) {
            let storage = self.choose_storage(index, step, slot, &result)?;
            self.plan.storage.push(storage);
            self.plan.tensors.push(result);
        }
        for dead in &self.schedule.lifetimes.dead_after[index] {
            if let Some(block) = self.blocks.remove(dead) {
                self.offsets[block.queue].release(block.bytes);
            }
        }

        let bytes = self.offsets[step.queue].high_water();
        if bytes > self.plan.arenas[step.queue].bytes {
            self.plan.arenas[step.queue] = ArenaSize { bytes, fullest_step: index };
        }
        Ok(())
    }

    fn results_of(&self, index: usize, step: &Step) -> Result<PerResult<DenseTensor>> {
        let inputs: SmallVec<[_; 8]> =
            step.inputs.iter().map(|input| self.plan.operand(input, self.earlier)).collect();
        if self.schedule.actions[index] == Action::Plan {
            return step.op.evaluate(&inputs);
        }
        if step.op.decides_shapes() {
            // The kernel replaces these placeholders, and the next stage is planned from what it gives.
            let dtypes = &self.program.dtypes[step.outputs.clone()];
            return dtypes.iter().map(|&dtype| DenseTensor::shape_only(dtype, &[])).collect();
        }

        let mut facts = SmallVec::<[Fact; 4]>::new();
        for (operand, &input) in inputs.iter().enumerate() {
            facts.push(match step.op.role(operand) {
                Role::Attribute => Fact::from(input.clone()),
                Role::Data | Role::Shape => Fact::sized(input.dtype(), input.dims()),
            });
        }
        let facts: SmallVec<[_; 4]> = facts.iter().collect();
        step.op.infer(&facts)?.iter().map(tensor_without_data).collect()
    }

    fn choose_storage(
        &mut self,
        index: usize,
        step: &Step,
        slot: Slot,
        result: &DenseTensor,
    ) -> Result<Storage> {
        let is_settled = matches!(self.schedule.actions[index], Action::Plan | Action::Skip);
        if is_settled || step.selected.kernel.allocates_results() {
            return Ok(Storage::Planned);
        }
        if step.op.is_view() {
            return Ok(Storage::View);
        }
        if !self.schedule.lifetimes.is_private[slot] {
            return Ok(if self.may_extend(index, step, result) { Storage::Extended } else { Storage::Owned });
        }

        let overwrites = self.overwritable_owner(index, step, result);
        let block = match overwrites.and_then(|owner| self.blocks.remove(&owner)) {
            Some(block) => block,
            None => {
                ArenaBlock { queue: step.queue, bytes: self.offsets[step.queue].reserve(result.byte_len())? }
            }
        };
        let offset = block.bytes.start;
        self.blocks.insert(slot, block);
        Ok(Storage::Arena { offset, overwrites })
    }

    /// Whether a step appends to an argument of a block, which nothing reads afterwards.
    fn may_extend(&self, index: usize, step: &Step, result: &DenseTensor) -> bool {
        if !self.program.is_block || !step.selected.kernel.may_extend() {
            return false;
        }
        let Some(slot) = step.inputs[0].slot().filter(|&slot| slot < self.program.input_count) else {
            return false;
        };
        let lifetimes = &self.schedule.lifetimes;
        let readers = step.reads().filter(|read| lifetimes.owners[read.slot] == slot).count();
        let mut extents = self.earlier[slot].dims().iter().zip(result.dims());
        let outermost = extents.find(|&(&old, &new)| old != 1 || new != 1);
        lifetimes.last_use[slot] == index && readers == 1 && outermost.is_some_and(|(old, new)| old < new)
    }

    /// An owner in the arena that dies at this step, and whose memory the kernel lets the result take over.
    fn overwritable_owner(&self, index: usize, step: &Step, result: &DenseTensor) -> Option<Slot> {
        let lifetimes = &self.schedule.lifetimes;
        let allows = |operand: usize| {
            let input = self.plan.operand(&step.inputs[operand], self.earlier);
            step.selected.kernel.may_overwrite(operand)
                && input.dtype() == result.dtype()
                && input.dims() == result.dims()
        };
        for candidate in step.reads().filter(|read| allows(read.operand)) {
            let owner = lifetimes.owners[candidate.slot];
            let dies_here = lifetimes.last_use[owner] == index && self.blocks.contains_key(&owner);
            // The same memory may be several operands, and each of them has to allow it.
            let mut readers = step.reads().filter(|read| lifetimes.owners[read.slot] == owner);
            if dies_here && readers.all(|read| allows(read.operand)) {
                return Some(owner);
            }
        }
        None
    }
}

fn tensor_without_data(fact: &Fact) -> Result<DenseTensor> {
    let Some(dims) = fact.dims() else { bail!(Fatal, "the shape rule left {fact} open") };
    DenseTensor::shape_only(fact.dtype, &dims)
}
