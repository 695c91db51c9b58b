//! The extents and addresses of a stage's tensors, for inputs of given shapes.

use std::collections::HashMap;

use phi::ops::Role;
use phi::shape::{Dims, byte_size};
use phi::{Context, DenseTensor, Fact, Result, error};
use smallvec::SmallVec;

use super::offsets::Offsets;
use super::schedule::{Action, Schedule, Stage};
use crate::lower::{Lowered, Operand, Slot, Step};

/// All that a stage's plan depends on.
#[derive(Default, PartialEq)]
pub(super) struct Key {
    extents: SmallVec<[usize; 16]>,
    contents: Vec<u8>,
}

impl Key {
    pub fn new(stage: &Stage, slots: &[DenseTensor]) -> Result<Self> {
        let mut key = Self::default();
        for &(slot, needs_contents) in &stage.imports {
            key.extents.push(slots[slot].dims().len());
            key.extents.extend_from_slice(slots[slot].dims());
            if needs_contents {
                key.contents.extend_from_slice(slots[slot].bytes()?);
            }
        }
        Ok(key)
    }
}

pub(super) enum Placement {
    /// Computed while planning, or hollow because only its shape is read.
    Known(DenseTensor),
    View(Dims),
    /// In a block of its own, since it outlives the stage.
    Owned(Dims),
    /// At this offset.
    Arena(usize, Dims),
}

pub(super) struct Plan {
    /// One for each result of each step.
    pub placements: Vec<Placement>,
    pub arena_bytes: usize,
}

impl Plan {
    /// `earlier` has the slots before the stage.
    pub fn new(
        program: &Lowered,
        schedule: &Schedule,
        stage: &Stage,
        earlier: &[DenseTensor],
    ) -> Result<Self> {
        let (results, blocks, offsets) = Default::default();
        let mut planner = Planner { schedule, stage, earlier, results, blocks, offsets };
        let mut placements = Vec::new();
        for index in stage.steps.clone() {
            let step = &program.steps[index];
            planner.step(index, step, &mut placements).context(|| format!("in {}", step.origin))?;
        }
        Ok(Self { placements, arena_bytes: planner.offsets.high_water() })
    }
}

struct Planner<'a> {
    schedule: &'a Schedule,
    stage: &'a Stage,
    earlier: &'a [DenseTensor],
    /// The stage's slots so far. Only those computed while planning have contents.
    results: Vec<DenseTensor>,
    /// The offset and size of each live owner in the arena.
    blocks: HashMap<Slot, (usize, usize)>,
    offsets: Offsets,
}

impl Planner<'_> {
    fn tensor<'a>(&'a self, operand: &'a Operand) -> &'a DenseTensor {
        match operand.slot().and_then(|slot| slot.checked_sub(self.earlier.len())) {
            Some(own) => &self.results[own],
            None => operand.tensor(self.earlier),
        }
    }

    fn step(&mut self, index: usize, step: &Step, placements: &mut Vec<Placement>) -> Result<()> {
        let action = self.schedule.actions[index];
        let results = self.results_of(step, action)?;
        for (slot, result) in step.outputs.clone().zip(&results) {
            let dims = Dims::from_slice(result.dims());
            placements.push(match action {
                Action::Plan | Action::Skip => Placement::Known(result.clone()),
                Action::View => Placement::View(dims),
                Action::Run if self.schedule.last_use[slot] >= self.stage.steps.end => Placement::Owned(dims),
                Action::Run => Placement::Arena(self.place(index, step, slot, result)?, dims),
            });
        }
        for slot in step.reads().map(|(slot, _)| slot).chain(step.outputs.clone()) {
            let owner = self.schedule.owners[slot];
            if self.schedule.last_use[owner] == index
                && let Some((offset, bytes)) = self.blocks.remove(&owner)
            {
                self.offsets.release(offset, bytes);
            }
        }
        self.results.extend(results);
        Ok(())
    }

    fn results_of(&self, step: &Step, action: Action) -> Result<phi::ops::PerResult<DenseTensor>> {
        let inputs: SmallVec<[_; 8]> = step.inputs.iter().map(|input| self.tensor(input)).collect();
        if action == Action::Plan {
            return step.op.evaluate(&inputs);
        }
        let fact = |(operand, input): (usize, &&DenseTensor)| match step.op.role(operand) {
            Role::Attribute => Fact::from((*input).clone()),
            Role::Data | Role::Shape => Fact::sized(input.dtype(), input.dims()),
        };
        let facts: SmallVec<[_; 4]> = inputs.iter().enumerate().map(fact).collect();
        let hollow = |fact: Fact| {
            let dims = fact.dims().ok_or_else(|| error!(Fatal, "the shape rule left {fact} open"))?;
            DenseTensor::shape_only(fact.dtype, &dims)
        };
        step.op.infer(&facts.iter().collect::<SmallVec<[_; 4]>>())?.into_iter().map(hollow).collect()
    }

    /// Finds a result its offset: over an operand that dies here if the kernel allows, or else a free one.
    fn place(&mut self, index: usize, step: &Step, slot: Slot, result: &DenseTensor) -> Result<usize> {
        let owners = &self.schedule.owners;
        let may_overwrite = |owner: &Slot| {
            let mut readers = step
                .inputs
                .iter()
                .enumerate()
                .filter(|(_, input)| input.slot().map(|s| owners[s]) == Some(*owner));
            self.schedule.last_use[*owner] == index
                && self.blocks.contains_key(owner)
                && readers.all(|(operand, input)| {
                    let input = self.tensor(input);
                    step.choice.kernel.may_overwrite(operand)
                        && (input.dtype(), input.dims()) == (result.dtype(), result.dims())
                })
        };
        let overwritten = step.reads().map(|(slot, _)| owners[slot]).find(may_overwrite);
        let block = match overwritten.and_then(|owner| self.blocks.remove(&owner)) {
            Some(block) => block,
            None => self.offsets.reserve(byte_size(result.dtype(), result.dims())?)?,
        };
        self.blocks.insert(slot, block);
        Ok(block.0)
    }
}
