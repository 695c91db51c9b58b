//! Timing the kernels of one call.

use std::time::{Duration, Instant};

use phi::device::Timestamp;
use phi::kernel::Launch;
use phi::{DenseTensor, DeviceContext, Result};

use crate::lower::{HOST, LoweredProgram};
use crate::profile::Span;

/// The kernels that a call has launched so far.
#[derive(Default)]
pub(super) struct Profiler {
    launches: Vec<TimedLaunch>,
}

/// A span whose times a stream fills in when it gets there.
struct TimedLaunch {
    span: Span,
    start: Timestamp,
    end: Timestamp,
    /// The time in which it had work for all threads. It is absent on an accelerator, which uses none.
    parallel_time: Option<Duration>,
}

impl Profiler {
    /// Runs the launch of the step with this index between two timestamps.
    pub fn time(
        &mut self,
        program: &LoweredProgram,
        index: usize,
        launch: &dyn Launch,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let start = now(context)?;
        let (outcome, parallel_time) =
            phi::cpu::measure_parallel_time(|| launch.run(context, inputs, outputs));
        outcome?;
        let end = now(context)?;

        let step = &program.steps[index];
        let result_len = outputs.first().map_or(0, DenseTensor::numel);
        let span = Span {
            index,
            name: step.op.name().to_owned(),
            kernel: step.selected.info.name.to_owned(),
            origin: step.origin.to_string(),
            place: context.place().clone(),
            stream: program.stream_name(step).map(str::to_owned),
            input_shapes: inputs.iter().map(|input| input.dims().to_vec()).collect(),
            output_shapes: outputs.iter().map(|output| output.dims().to_vec()).collect(),
            start: Duration::ZERO,
            duration: Duration::ZERO,
            serial_duration: Duration::ZERO,
            flops: 2.0 * step.op.multiply_adds(inputs) * result_len as f64,
        };
        let parallel_time = if step.queue == HOST { Some(parallel_time) } else { None };
        self.launches.push(TimedLaunch { span, start, end, parallel_time });
        Ok(())
    }

    /// The spans, with times from `call_start` on. All streams must have finished.
    pub fn into_spans(self, call_start: Instant) -> Vec<Span> {
        let since_start = |moment: &Timestamp| moment.get().unwrap_or(call_start) - call_start;
        let mut spans = Vec::new();
        for TimedLaunch { mut span, start, end, parallel_time } in self.launches {
            span.start = since_start(&start);
            span.duration = since_start(&end).saturating_sub(span.start);
            if let Some(parallel_time) = parallel_time {
                span.serial_duration = span.duration.saturating_sub(parallel_time);
            }
            spans.push(span);
        }
        spans
    }
}

fn now(context: &DeviceContext) -> Result<Timestamp> {
    match context.stream() {
        Some(stream) => stream.timestamp(),
        None => Ok(Timestamp::now()),
    }
}
