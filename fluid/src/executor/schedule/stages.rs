//! Dividing a program at the points where a shape depends on computed data.

use std::ops::Range;

use phi::ops::Role;

use super::actions::Action;
use crate::lower::{LoweredProgram, Slot};

/// Steps that can be planned together, once the steps before them have run. Most programs are one stage.
pub(crate) struct Stage {
    pub steps: Range<usize>,
    /// The slot of its first result.
    pub first_slot: Slot,
    /// The earlier slots that it reads. Its plan depends on nothing else.
    pub imports: Vec<Import>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Import {
    pub slot: Slot,
    /// Whether planning needs its elements, and not only its extents.
    pub needs_contents: bool,
}

pub(super) fn divide_into_stages(program: &LoweredProgram, actions: &[Action]) -> Vec<Stage> {
    let mut stages = Vec::new();
    let mut start = 0;
    while start < program.steps.len() {
        let steps = start..end_of_stage(program, actions, start);
        start = steps.end;
        stages.push(Stage::new(program, actions, steps));
    }
    stages
}

/// The first step after `start` whose shapes depend on data that the steps from `start` on compute.
fn end_of_stage(program: &LoweredProgram, actions: &[Action], start: usize) -> usize {
    let first_slot = program.steps[start].outputs.start;
    // For each of the stage's slots so far, whether its elements are unknown while the stage is planned.
    let mut is_computed = Vec::new();
    for (index, step) in program.steps.iter().enumerate().skip(start) {
        let mut own_attributes =
            step.reads().filter(|read| read.role == Role::Attribute && read.slot >= first_slot);
        if own_attributes.any(|read| is_computed[read.slot - first_slot]) {
            return index;
        }
        if step.op.decides_shapes() {
            return index + 1;
        }
        is_computed.resize(step.outputs.end - first_slot, actions[index] != Action::Plan);
    }
    program.steps.len()
}

impl Stage {
    fn new(program: &LoweredProgram, actions: &[Action], steps: Range<usize>) -> Self {
        let first_slot = program.steps[steps.start].outputs.start;
        let mut imports = Vec::new();
        for index in steps.clone() {
            for read in program.steps[index].reads().filter(|read| read.slot < first_slot) {
                let is_planned_from = read.role == Role::Data && actions[index] == Action::Plan;
                let needs_contents = read.role == Role::Attribute || is_planned_from;
                imports.push(Import { slot: read.slot, needs_contents });
            }
        }
        imports.sort_unstable();
        imports.dedup();
        Self { steps, first_slot, imports }
    }
}
