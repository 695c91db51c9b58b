//! Whose memory each slot is, how long that lives, and whether it may be in an arena.

use std::collections::HashSet;

use phi::ops::Role;

use super::actions::Action;
use super::stages::Stage;
use crate::lower::{LoweredProgram, Queue, Slot};

/// The last use of an output, which outlives every step.
const FOREVER: usize = usize::MAX;

pub(crate) struct Lifetimes {
    /// For each slot, the one that owns its memory: itself, unless it is a view.
    pub owners: Vec<Slot>,
    /// For each owner, the last step that touches its memory.
    pub last_use: Vec<usize>,
    /// For each owner, whether one queue of one stage is all that touches it. Only then can it be in an arena,
    /// where the order of a queue's steps is what makes reuse safe.
    pub is_private: Vec<bool>,
    /// For each step, the slots whose memory nothing needs after it.
    pub dead_after: Vec<Vec<Slot>>,
    /// For each step, whether all that it does is to bring an output to the host.
    pub only_fetches: Vec<bool>,
}

impl Lifetimes {
    pub(super) fn new(program: &LoweredProgram, actions: &[Action], stages: &[Stage]) -> Self {
        let owners = find_owners(program, actions);
        let mut last_use = find_last_uses(program, &owners);
        let only_fetches = find_fetches(program, &last_use);
        for output in &program.outputs {
            for slot in [output.fetched.slot(), output.resident.slot()].into_iter().flatten() {
                last_use[owners[slot]] = FOREVER;
            }
        }

        let sole_queues = find_sole_queues(program, actions, &owners);
        let mut is_private = vec![false; program.slot_count()];
        for stage in stages {
            for slot in program.steps[stage.steps.clone()].iter().flat_map(|step| step.outputs.clone()) {
                is_private[slot] = sole_queues[slot].is_some() && last_use[slot] < stage.steps.end;
            }
        }

        let mut dead_after = vec![Vec::new(); program.steps.len()];
        for (slot, &owner) in owners.iter().enumerate() {
            if let Some(dead) = dead_after.get_mut(last_use[owner]) {
                dead.push(slot);
            }
        }
        Self { owners, last_use, is_private, dead_after, only_fetches }
    }
}

fn find_owners(program: &LoweredProgram, actions: &[Action]) -> Vec<Slot> {
    let mut owners: Vec<_> = (0..program.slot_count()).collect();
    for (step, action) in program.steps.iter().zip(actions) {
        if step.op.is_view()
            && matches!(action, Action::View | Action::Run)
            && let Some(viewed) = step.inputs[0].slot()
        {
            owners[step.outputs.start] = owners[viewed];
        }
    }
    owners
}

/// For each owner, the last step that writes or reads its elements.
fn find_last_uses(program: &LoweredProgram, owners: &[Slot]) -> Vec<usize> {
    let mut last_use = vec![0; program.slot_count()];
    for (index, step) in program.steps.iter().enumerate() {
        last_use[step.outputs.clone()].fill(index);
        for read in step.reads().filter(|read| read.role != Role::Shape) {
            last_use[owners[read.slot]] = index;
        }
    }
    last_use
}

/// For each owner, the queue that touches it, if there is just one.
fn find_sole_queues(program: &LoweredProgram, actions: &[Action], owners: &[Slot]) -> Vec<Option<Queue>> {
    let mut sole_queues = vec![None; program.slot_count()];
    for (step, &action) in program.steps.iter().zip(actions) {
        // A kernel that allocates its results may share its operands with them, so neither can be in an arena.
        let queue = if step.selected.kernel.allocates_results() { None } else { Some(step.queue) };
        sole_queues[step.outputs.clone()].fill(queue);
        for read in step.reads().filter(|read| read.role != Role::Shape) {
            let owner = owners[read.slot];
            if action == Action::Run && sole_queues[owner] != queue {
                sole_queues[owner] = None;
            }
        }
    }
    sole_queues
}

/// For each step, whether it copies an output to the host, and no later step reads the copy.
fn find_fetches(program: &LoweredProgram, last_use: &[usize]) -> Vec<bool> {
    let copied_outputs =
        program.outputs.iter().filter(|output| output.fetched.slot() != output.resident.slot());
    let copies: HashSet<_> = copied_outputs.filter_map(|output| output.fetched.slot()).collect();
    let mut only_fetches = Vec::new();
    for (index, step) in program.steps.iter().enumerate() {
        let slot = step.outputs.start;
        only_fetches.push(step.outputs.len() == 1 && copies.contains(&slot) && last_use[slot] == index);
    }
    only_fetches
}
