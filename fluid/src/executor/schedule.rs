//! What every call of a program has in common: when each step runs, and how long each tensor lives.

use std::collections::HashSet;
use std::ops::Range;

use phi::ops::Role;

use crate::lower::{HOST, Lowered, Output, Slot, Step};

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
}

pub(super) struct Schedule {
    pub actions: Vec<Action>,
    pub stages: Vec<Stage>,
    /// For each slot, the one that owns its memory: itself, unless it is a view.
    pub owners: Vec<Slot>,
    /// For each owner, the last step that touches its memory. An output's is past the last step.
    pub last_use: Vec<usize>,
    /// For each owner, whether one lane of one stage is all that touches it. Only then can it be in an
    /// arena, where the order of a lane's steps is what makes reuse safe.
    pub is_private: Vec<bool>,
    /// For each step, the slots outside the arenas that nothing needs after it.
    pub spent: Vec<Vec<Slot>>,
    /// For each step, whether all it does is bring an output to the host.
    pub only_fetches: Vec<bool>,
}

impl Schedule {
    pub fn new(program: &Lowered) -> Self {
        let actions = actions(program);
        let stages = stages(program, &actions);
        let mut owners: Vec<_> = (0..program.dtypes.len()).collect();
        let mut last_use = vec![0; owners.len()];
        // The one lane that has touched each owner so far.
        let mut lanes = vec![None; owners.len()];
        for (index, (step, &action)) in program.steps.iter().zip(&actions).enumerate() {
            // A kernel that allocates its results may share its operands with them.
            let lane = (!step.choice.kernel.allocates_results()).then_some(step.lane);
            last_use[step.outputs.clone()].fill(index);
            lanes[step.outputs.clone()].fill(lane);
            let source = step.inputs.first().and_then(|input| input.slot());
            if let Some(source) =
                source.filter(|_| step.op.is_view() && matches!(action, Action::View | Action::Run))
            {
                owners[step.outputs.start] = owners[source];
            }
            for (slot, _) in step.reads().filter(|&(_, role)| role != Role::Shape) {
                last_use[owners[slot]] = index;
                lanes[owners[slot]].take_if(|&mut own| action == Action::Run && lane != Some(own));
            }
        }
        let is_copy = |output: &&Output| output.fetched.slot() != output.resident.slot();
        let fetched: HashSet<_> =
            program.outputs.iter().filter(is_copy).filter_map(|output| output.fetched.slot()).collect();
        let only_fetches = |(index, step): (usize, &Step)| {
            step.outputs.len() == 1
                && fetched.contains(&step.outputs.start)
                && last_use[step.outputs.start] == index
        };
        let only_fetches = program.steps.iter().enumerate().map(only_fetches).collect();
        let outputs = program.outputs.iter().flat_map(|output| [&output.fetched, &output.resident]);
        outputs.filter_map(|output| output.slot()).for_each(|slot| last_use[owners[slot]] = usize::MAX);

        let mut is_private = vec![false; owners.len()];
        for stage in &stages {
            for slot in program.steps[stage.steps.clone()].iter().flat_map(|step| step.outputs.clone()) {
                is_private[slot] = lanes[slot].is_some() && last_use[slot] < stage.steps.end;
            }
        }
        let mut spent = vec![Vec::new(); program.steps.len()];
        for (slot, &owner) in owners.iter().enumerate().filter(|&(_, &owner)| !is_private[owner]) {
            spent.get_mut(last_use[owner]).into_iter().for_each(|spent| spent.push(slot));
        }
        Self { actions, stages, owners, last_use, is_private, spent, only_fetches }
    }
}

fn actions(program: &Lowered) -> Vec<Action> {
    // Backwards: whose contents are read at all, and whose decide a shape.
    let [mut is_read, mut decides_shape, mut is_planned] =
        [(); 3].map(|()| vec![false; program.dtypes.len()]);
    program.outputs.iter().filter_map(|output| output.fetched.slot()).for_each(|slot| is_read[slot] = true);
    let always_runs = |step: &Step| step.op.has_effects() || step.op.decides_shapes();
    let any = |flags: &[bool], slots: &Range<Slot>| flags[slots.clone()].contains(&true);
    for step in program.steps.iter().rev() {
        let (runs, decides) =
            (always_runs(step) || any(&is_read, &step.outputs), any(&decides_shape, &step.outputs));
        for (slot, role) in step.reads() {
            is_read[slot] |= role == Role::Attribute || (role == Role::Data && runs);
            decides_shape[slot] |= role == Role::Attribute || (role == Role::Data && decides);
        }
    }
    let action = |step: &Step| {
        let is_early = step.reads().all(|(slot, role)| role == Role::Shape || is_planned[slot]);
        if always_runs(step) {
            Action::Run
        } else if is_early && step.lane == HOST && any(&decides_shape, &step.outputs) {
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
        if must_wait || program.steps[..index].last().is_none_or(|previous| previous.op.decides_shapes()) {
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
