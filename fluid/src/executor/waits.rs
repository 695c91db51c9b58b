//! The events that a program needs between its lanes, and no more.
//!
//! Each lane has a clock: for every stream, how many of the program's steps are known to be done there.
//! A step waits for a producer only if its lane's clock does not show it done already, whether through an
//! earlier wait, a wait of that producer's own, or a wait of the host before the launch.

use phi::ops::Role;

use super::schedule::{Action, Schedule};
use crate::lower::{HOST, Lane, Lowered, Slot};

pub(super) struct Waits {
    /// The steps whose events each step's lane waits for.
    pub before_step: Vec<Vec<usize>>,
    /// The steps whose events the host waits for, before it reads their results to plan a stage.
    pub before_stage: Vec<Vec<usize>>,
    /// Whether an event is recorded after each step.
    pub is_awaited: Vec<bool>,
}

type Clock = Vec<usize>;

struct Clocks<'a> {
    program: &'a Lowered,
    lanes: Vec<Clock>,
    /// The queued step that writes each slot's memory, and its lane's clock after it.
    writers: Vec<Option<(usize, Clock)>>,
}

impl Waits {
    pub fn new(program: &Lowered, schedule: &Schedule) -> Self {
        let count = program.streams.len() + 1;
        let mut clocks =
            Clocks { program, lanes: vec![vec![0; count]; count], writers: vec![None; program.dtypes.len()] };
        let (mut before_step, mut before_stage) = (Vec::new(), Vec::new());
        for stage in &schedule.stages {
            let planned_from =
                stage.imports.iter().filter(|import| import.1).map(|import| schedule.owners[import.0]);
            before_stage.push(clocks.catch_up(HOST, planned_from));
            for index in stage.steps.clone() {
                let (step, runs) = (&program.steps[index], schedule.actions[index] == Action::Run);
                let read = step
                    .reads()
                    .filter(|&(_, role)| runs && role == Role::Data)
                    .map(|(slot, _)| schedule.owners[slot]);
                before_step.push(clocks.catch_up(step.lane, read));
                if runs && step.lane != HOST {
                    clocks.lanes[step.lane][step.lane] = index + 1;
                    clocks.writers[step.outputs.clone()].fill(Some((index, clocks.lanes[step.lane].clone())));
                }
            }
        }
        let mut is_awaited = vec![false; program.steps.len()];
        before_step.iter().chain(&before_stage).flatten().for_each(|&step| is_awaited[step] = true);
        Self { before_step, before_stage, is_awaited }
    }
}

impl Clocks<'_> {
    /// The steps that a lane has to wait for before it reads these slots.
    fn catch_up(&mut self, lane: Lane, slots: impl Iterator<Item = Slot>) -> Vec<usize> {
        let merge = |into: &mut Clock, from: &Clock| {
            into.iter_mut().zip(from).for_each(|(own, other)| *own = (*own).max(*other))
        };
        let host = self.lanes[HOST].clone();
        merge(&mut self.lanes[lane], &host);
        let mut writers: Vec<_> = slots.filter_map(|slot| self.writers[slot].as_ref()).collect();
        // The latest first, since waiting for it may cover the others.
        writers.sort_by_key(|&&(step, _)| std::cmp::Reverse(step));
        let mut waits = Vec::new();
        for (step, clock) in writers {
            if self.lanes[lane][self.program.steps[*step].lane] <= *step {
                merge(&mut self.lanes[lane], clock);
                waits.push(*step);
            }
        }
        waits
    }
}
