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
#[derive(Clone, Default, PartialEq)]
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
    /// Computed while planning. Or hollow, because only its shape is read or its kernel allocates it.
    Known(DenseTensor),
    View(Dims),
    /// In a block of its own, since it outlives the stage or passes between lanes.
    Owned(Dims),
    /// At this offset in the arena of its step's lane.
    Arena(usize, Dims),
}

pub(super) struct Plan {
    /// One for each result of each step.
    pub placements: Vec<Placement>,
    /// For each lane, the size of its arena and the step at which it is fullest.
    pub arenas: Vec<(usize, usize)>,
}

impl Plan {
    /// `earlier` has the slots before the stage.
    pub fn new(
        program: &Lowered,
        schedule: &Schedule,
        stage: &Stage,
        earlier: &[DenseTensor],
    ) -> Result<Self> {
        let ((results, blocks), offsets) =
            (Default::default(), vec![Offsets::default(); program.streams.len() + 1]);
        let mut planner = Planner { program, schedule, earlier, results, blocks, offsets };
        let (mut placements, mut arenas) = (Vec::new(), vec![(0, 0); program.streams.len() + 1]);
        for index in stage.steps.clone() {
            let step = &program.steps[index];
            planner.step(index, step, &mut placements).context(|| format!("in {}", step.origin))?;
            let bytes = planner.offsets[step.lane].high_water();
            if bytes > arenas[step.lane].0 {
                arenas[step.lane] = (bytes, index);
            }
        }
        Ok(Self { placements, arenas })
    }
}

struct Planner<'a> {
    program: &'a Lowered,
    schedule: &'a Schedule,
    earlier: &'a [DenseTensor],
    /// The stage's slots so far. Only those computed while planning have contents.
    results: Vec<DenseTensor>,
    /// The lane, offset and size of each live owner in an arena.
    blocks: HashMap<Slot, (usize, (usize, usize))>,
    offsets: Vec<Offsets>,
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
                _ if step.choice.kernel.allocates_results() => Placement::Known(result.clone()),
                _ if step.op.is_view() => Placement::View(dims),
                _ if !self.schedule.is_private[slot] => Placement::Owned(dims),
                _ => Placement::Arena(self.place(index, step, slot, result)?, dims),
            });
        }
        for slot in step.reads().map(|(slot, _)| slot).chain(step.outputs.clone()) {
            let owner = self.schedule.owners[slot];
            if self.schedule.last_use[owner] == index
                && let Some((lane, (offset, bytes))) = self.blocks.remove(&owner)
            {
                self.offsets[lane].release(offset, bytes);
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
        if step.op.decides_shapes() {
            return step
                .outputs
                .clone()
                .map(|slot| DenseTensor::shape_only(self.program.dtypes[slot], &[]))
                .collect();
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
            Some((_, block)) => block,
            None => self.offsets[step.lane].reserve(byte_size(result.dtype(), result.dims())?)?,
        };
        self.blocks.insert(slot, (step.lane, block));
        Ok(block.0)
    }
}
