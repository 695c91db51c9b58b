//! The events that a program needs between its queues, and no more.
//!
//! Each queue has a vector clock: for every stream, how many of the program's steps are known to be done there. A
//! step waits for a producer only if its queue's clock does not show it done already, whether through an earlier
//! wait, a wait of that producer's own, or a wait of the host before the launch.

use std::cmp::Reverse;

use phi::ops::Role;

use super::actions::Action;
use super::lifetimes::Lifetimes;
use super::stages::Stage;
use crate::lower::{HOST, LoweredProgram, Queue, Slot, Step};

pub(crate) struct Waits {
    /// For each step, the steps whose events its queue waits for.
    pub before_step: Vec<Vec<usize>>,
    /// For each stage, the steps whose events the host waits for before it reads their results to plan.
    pub before_stage: Vec<Vec<usize>>,
    /// For each step, whether an event is recorded after it.
    pub is_awaited: Vec<bool>,
}

impl Waits {
    pub(super) fn new(
        program: &LoweredProgram,
        actions: &[Action],
        stages: &[Stage],
        lifetimes: &Lifetimes,
    ) -> Self {
        let mut clocks = Clocks::new(program);
        let mut before_step = vec![Vec::new(); program.steps.len()];
        let mut before_stage = Vec::new();
        for stage in stages {
            let planned_from = stage.imports.iter().filter(|import| import.needs_contents);
            before_stage
                .push(clocks.catch_up(HOST, planned_from.map(|import| lifetimes.owners[import.slot])));
            for index in stage.steps.clone() {
                if actions[index] != Action::Run {
                    continue;
                }
                let step = &program.steps[index];
                let data = step.reads().filter(|read| read.role == Role::Data);
                before_step[index] =
                    clocks.catch_up(step.queue, data.map(|read| lifetimes.owners[read.slot]));
                clocks.record_launch(index, step);
            }
        }

        let mut is_awaited = vec![false; program.steps.len()];
        for &step in before_step.iter().chain(&before_stage).flatten() {
            is_awaited[step] = true;
        }
        Self { before_step, before_stage, is_awaited }
    }
}

/// For each queue, the number of the program's steps up to the last one that is known to be done there.
type Clock = Vec<usize>;

/// The queued step that writes a slot's memory.
#[derive(Clone)]
struct Writer {
    step: usize,
    queue: Queue,
    /// What is known to be done once this step is.
    clock: Clock,
}

/// What each queue knows, as the steps are launched in order.
struct Clocks {
    of_queues: Vec<Clock>,
    /// For each slot, its writer unless that is the host.
    writers: Vec<Option<Writer>>,
}

impl Clocks {
    fn new(program: &LoweredProgram) -> Self {
        let count = program.queue_count();
        Self { of_queues: vec![vec![0; count]; count], writers: vec![None; program.slot_count()] }
    }

    fn record_launch(&mut self, index: usize, step: &Step) {
        if step.queue == HOST {
            return;
        }
        let clock = &mut self.of_queues[step.queue];
        clock[step.queue] = index + 1;
        self.writers[step.outputs.clone()].fill(Some(Writer {
            step: index,
            queue: step.queue,
            clock: clock.clone(),
        }));
    }

    /// The steps that a queue has to wait for before it reads these slots.
    fn catch_up(&mut self, queue: Queue, slots: impl Iterator<Item = Slot>) -> Vec<usize> {
        // The host launches every step, so whatever it has waited for is done.
        let host_clock = self.of_queues[HOST].clone();
        let clock = &mut self.of_queues[queue];
        merge(clock, &host_clock);

        let mut writers: Vec<_> = slots.filter_map(|slot| self.writers[slot].as_ref()).collect();
        // The latest writer goes first, since waiting for it may cover the others.
        writers.sort_by_key(|writer| Reverse(writer.step));
        let mut waits = Vec::new();
        for writer in writers {
            if clock[writer.queue] <= writer.step {
                merge(clock, &writer.clock);
                waits.push(writer.step);
            }
        }
        waits
    }
}

fn merge(clock: &mut Clock, other: &Clock) {
    for (own, &other) in clock.iter_mut().zip(other) {
        *own = other.max(*own);
    }
}
