//! What every call of a program has in common: when each step runs, and how long each tensor lives.

use std::ops::Range;

use phi::ops::Role;

use crate::lower::{Lowered, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Its kernel runs.
    Run,
    /// Its result is its operand under another shape.
    View,
    /// It is arithmetic on shapes, and is computed while planning.
    Plan,
    /// Nothing reads its results but for their shapes.
    Skip,
}

/// Steps that can be planned together. A new stage starts where a shape depends on computed data.
#[derive(Default)]
pub(super) struct Stage {
    pub steps: Range<usize>,
    /// The earlier slots that it reads, and whether planning needs their contents too.
    pub imports: Vec<(Slot, bool)>,
    /// The slots whose contents no later stage needs.
    pub spent: Vec<Slot>,
}

pub(super) struct Schedule {
    pub actions: Vec<Action>,
    pub stages: Vec<Stage>,
    /// For each slot, the one that owns its memory: itself, unless it is a view.
    pub owners: Vec<Slot>,
    /// For each owner, the last step that touches its memory. An output's is past the last step.
    pub last_use: Vec<usize>,
}

impl Schedule {
    pub fn new(program: &Lowered) -> Self {
        let actions = actions(program);
        let mut owners: Vec<_> = (0..program.dtypes.len()).collect();
        let mut last_use = vec![0; owners.len()];
        for (index, (step, &action)) in program.steps.iter().zip(&actions).enumerate() {
            last_use[step.outputs.clone()].fill(index);
            if let (Action::View, Some(source)) = (action, step.inputs.first().and_then(|input| input.slot()))
            {
                owners[step.outputs.start] = owners[source];
            }
            let touched = step.reads().filter(|&(_, role)| role != Role::Shape);
            touched.for_each(|(slot, _)| last_use[owners[slot]] = index);
        }
        program
            .outputs
            .iter()
            .filter_map(|output| output.slot())
            .for_each(|slot| last_use[owners[slot]] = usize::MAX);

        let mut stages = stages(program, &actions);
        for (slot, &owner) in owners.iter().enumerate() {
            let stage = stages.partition_point(|stage| stage.steps.end <= last_use[owner]);
            stages.get_mut(stage).into_iter().for_each(|stage| stage.spent.push(slot));
        }
        Self { actions, stages, owners, last_use }
    }
}

fn actions(program: &Lowered) -> Vec<Action> {
    // Backwards: whose contents are read at all, and whose decide a shape.
    let [mut is_read, mut decides_shape, mut is_planned] =
        [(); 3].map(|()| vec![false; program.dtypes.len()]);
    program.outputs.iter().filter_map(|output| output.slot()).for_each(|slot| is_read[slot] = true);
    let any = |flags: &[bool], slots: &Range<Slot>| flags[slots.clone()].contains(&true);
    for step in program.steps.iter().rev() {
        let (runs, decides) =
            (step.op.has_effects() || any(&is_read, &step.outputs), any(&decides_shape, &step.outputs));
        for (slot, role) in step.reads() {
            is_read[slot] |= role == Role::Attribute || (role == Role::Data && runs);
            decides_shape[slot] |= role == Role::Attribute || (role == Role::Data && decides);
        }
    }
    let action = |step: &crate::lower::Step| {
        let is_early = step.reads().all(|(slot, role)| role == Role::Shape || is_planned[slot]);
        if step.op.has_effects() {
            Action::Run
        } else if is_early && any(&decides_shape, &step.outputs) {
            is_planned[step.outputs.clone()].fill(true);
            Action::Plan
        } else if !any(&is_read, &step.outputs) {
            Action::Skip
        } else if step.op.is_view() {
            Action::View
        } else {
            Action::Run
        }
    };
    program.steps.iter().map(action).collect()
}

fn stages(program: &Lowered, actions: &[Action]) -> Vec<Stage> {
    let mut is_computed = vec![false; program.dtypes.len()];
    let (mut stages, mut first_slot) = (Vec::<Stage>::new(), 0);
    for (index, (step, &action)) in program.steps.iter().zip(actions).enumerate() {
        let must_wait = step
            .reads()
            .any(|(slot, role)| role == Role::Attribute && slot >= first_slot && is_computed[slot]);
        if stages.is_empty() || must_wait {
            stages.push(Stage { steps: index..index, ..Stage::default() });
            first_slot = step.outputs.start;
        }
        is_computed[step.outputs.clone()].fill(action != Action::Plan);
        if let Some(stage) = stages.last_mut() {
            stage.steps.end += 1;
            let needs_contents =
                |role| role == Role::Attribute || (role == Role::Data && action == Action::Plan);
            let imports = step.reads().filter(|&(slot, _)| slot < first_slot);
            stage.imports.extend(imports.map(|(slot, role)| (slot, needs_contents(role))));
        }
    }
    for stage in &mut stages {
        stage.imports.sort_unstable();
        stage.imports.dedup();
    }
    stages
}
