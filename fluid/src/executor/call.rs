//! One call: launching each step on its lane.

use std::collections::hash_map::Entry;

use phi::device::{Event, Stream, Timestamp};
use phi::scope::checkpoint;
use phi::{Context, DenseTensor, Error, Result, error};

use super::plan::Placement;
use super::schedule::Action;
use super::workspace::Workspace;
use super::{Executor, Request};
use crate::lower::{HOST, Lane, Step};
use crate::profile::Span;

pub(super) enum Failure {
    /// Its cause is known. It has the index of the step, if one was running.
    Direct(Error, Option<usize>),
    /// A wait reported it, for some step that was queued before.
    Queued(Error),
}

pub(super) struct Call<'a> {
    executor: &'a Executor,
    workspace: &'a mut Workspace,
    slots: Vec<DenseTensor>,
    keeps_outputs: bool,
    /// Whether the host waits after each step.
    is_lockstep: bool,
    /// Each span with its start and end, which a stream fills in when it gets there.
    spans: Option<Vec<(Span, [Timestamp; 2])>>,
}

impl<'a> Call<'a> {
    pub fn run(
        executor: &'a Executor,
        workspace: &'a mut Workspace,
        mut slots: Vec<DenseTensor>,
        request: &mut Request,
        is_lockstep: bool,
    ) -> Result<Vec<DenseTensor>, Failure> {
        slots.reserve(executor.program.dtypes.len());
        let (keeps_outputs, spans) = (request.keeps_outputs, request.profile.is_some().then(Vec::new));
        let mut call = Self { executor, workspace, slots, keeps_outputs, is_lockstep, spans };
        let launched = (0..executor.schedule.stages.len()).try_for_each(|stage| call.stage(stage));
        let finished = call.workspace.synchronize().map_err(Failure::Queued);
        // A launch may fail only because something that was queued before it has.
        if is_lockstep { launched.and(finished) } else { finished.and(launched) }?;

        if let Some(profile) = &mut request.profile {
            for (span, moments) in call.spans.into_iter().flatten() {
                let [start, end] =
                    moments.map(|moment| moment.get().unwrap_or(profile.start) - profile.start);
                profile.spans.push(Span {
                    start,
                    duration: end.saturating_sub(start),
                    serial_duration: end.saturating_sub(start).saturating_sub(span.serial_duration),
                    ..span
                });
            }
        }
        let outputs = executor
            .program
            .outputs
            .iter()
            .map(|output| if keeps_outputs { &output.resident } else { &output.fetched });
        Ok(outputs.map(|output| output.tensor(&call.slots).clone()).collect())
    }

    fn stream(&self, lane: Lane) -> Option<&Stream> {
        self.workspace.lanes[lane].context.stream()
    }

    fn stage(&mut self, stage: usize) -> Result<(), Failure> {
        let Executor { program, schedule, waits, .. } = self.executor;
        self.wait(HOST, &waits.before_stage[stage])?;
        let plan = self
            .workspace
            .prepare(self.executor, stage, &self.slots)
            .map_err(|error| Failure::Direct(error, None))?;
        let mut placements = &plan.placements[..];
        for index in schedule.stages[stage].steps.clone() {
            let step = &program.steps[index];
            let own;
            (own, placements) = placements.split_at(step.outputs.len());
            self.wait(step.lane, &waits.before_step[index])?;
            checkpoint().map_err(|error| Failure::Direct(error, None))?;
            let outcome = self.bind(step, own).and_then(|()| self.launch(index, step));
            outcome
                .context(|| format!("in {}", step.origin))
                .map_err(|error| Failure::Direct(error, Some(index)))?;
            schedule.spent[index].iter().for_each(|&slot| self.slots[slot] = self.slots[slot].without_data());
        }
        Ok(())
    }

    fn wait(&self, lane: Lane, steps: &[usize]) -> Result<(), Failure> {
        let wait = |event: &Event| {
            self.stream(lane).map_or_else(|| event.synchronize(), |stream| stream.wait_event(event))
        };
        steps.iter().try_for_each(|step| wait(&self.workspace.events[step])).map_err(Failure::Queued)
    }

    /// Gives a step's results their slots.
    fn bind(&mut self, step: &Step, placements: &[Placement]) -> Result<()> {
        let lane = &self.workspace.lanes[step.lane];
        for (slot, placement) in step.outputs.clone().zip(placements) {
            let dtype = self.executor.program.dtypes[slot];
            let tensor = match placement {
                Placement::Known(tensor) => tensor.clone(),
                Placement::View(dims) => step.inputs[0].tensor(&self.slots).reshaped(dims)?,
                Placement::Owned(dims) => DenseTensor::allocate(lane.allocator.clone(), dtype, dims)?,
                Placement::Arena(offset, dims) => {
                    let arena = lane.arena.clone().ok_or_else(|| error!(Fatal, "the lane has no arena"))?;
                    // SAFETY: only this lane of this call has the arena. The plan lets two tensors overlap
                    // only if one is dead, or if the kernel has declared that it handles the overlap.
                    let part = unsafe {
                        phi::memory::Allocation::part(arena, *offset, phi::shape::byte_size(dtype, dims)?)?
                    };
                    let result = DenseTensor::over(part, dtype, dims)?;
                    for (operand, role) in step.reads() {
                        if role == phi::ops::Role::Data
                            && self.slots[operand].address().ok() == result.address().ok()
                        {
                            self.slots[operand] = self.slots[operand].without_data();
                        }
                    }
                    result
                }
            };
            self.slots.push(tensor);
        }
        Ok(())
    }

    fn launch(&mut self, index: usize, step: &Step) -> Result<()> {
        let Executor { schedule, waits, .. } = self.executor;
        let has_work = step.op.has_effects()
            || step.choice.kernel.allocates_results()
            || self.slots[step.outputs.clone()].iter().any(|output| output.numel() > 0);
        let is_needless = self.keeps_outputs && schedule.only_fetches[index];
        if schedule.actions[index] == Action::Run && has_work && !is_needless {
            self.run_kernel(index, step)?;
        }
        let Some(stream) = self.workspace.lanes[step.lane].context.stream() else { return Ok(()) };
        if waits.is_awaited[index] {
            match self.workspace.events.entry(index) {
                Entry::Occupied(event) => event.get().record(stream)?,
                Entry::Vacant(absent) => _ = absent.insert(stream.record_event()?),
            }
        }
        if self.is_lockstep { stream.synchronize() } else { Ok(()) }
    }

    fn run_kernel(&mut self, index: usize, step: &Step) -> Result<()> {
        let (context, schedule) = (&self.workspace.lanes[step.lane].context, &self.executor.schedule);
        let now = || context.stream().map_or_else(|| Ok(Timestamp::now()), Stream::timestamp);
        let start = self.spans.is_some().then(now).transpose()?;
        let (earlier, outputs) = self.slots.split_at_mut(step.outputs.start);
        let inputs = step.operands(earlier);
        let mut run = || step.choice.run_once(context, &inputs, outputs);
        let (outcome, parallel) =
            if start.is_some() { phi::cpu::measure_parallel_time(run) } else { (run(), Default::default()) };
        if let Some((spans, start)) = self.spans.as_mut().zip(start) {
            let moments = [start, now()?];
            let serial_duration = if step.lane == HOST { parallel } else { std::time::Duration::MAX };
            spans.push((Span { serial_duration, ..span(self.executor, index, &inputs, outputs) }, moments));
        }
        drop(inputs);
        // A tensor outside the arenas is dropped after its last launch, when its work may not have begun.
        if let Some(stream) = context.stream() {
            let touched = step.reads().map(|(slot, _)| slot).chain(step.outputs.clone());
            touched
                .filter(|&slot| !schedule.is_private[schedule.owners[slot]])
                .for_each(|slot| self.slots[slot].record_stream(stream));
        }
        outcome
    }
}

fn span(executor: &Executor, index: usize, inputs: &[&DenseTensor], outputs: &[DenseTensor]) -> Span {
    let step = &executor.program.steps[index];
    let (place, stream) = executor.location(step);
    Span {
        index,
        name: step.op.name().to_owned(),
        kernel: step.choice.info.name.to_owned(),
        origin: step.origin.to_string(),
        place: place.clone(),
        stream: stream.map(str::to_owned),
        input_shapes: inputs.iter().map(|input| input.dims().to_vec()).collect(),
        output_shapes: outputs.iter().map(|output| output.dims().to_vec()).collect(),
        start: Default::default(),
        duration: Default::default(),
        serial_duration: Default::default(),
        flops: 2.0 * step.op.multiply_adds(inputs) * outputs.first().map_or(0, DenseTensor::numel) as f64,
    }
}
