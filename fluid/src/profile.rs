//! Where the time of a call went.

use std::time::{Duration, Instant};

use phi::DenseTensor;
use serde_json::json;

use crate::lower::Step;

/// The timeline of one call, from [`Model::profile`](crate::Model::profile).
#[derive(Clone, Debug)]
pub struct Profile {
    pub(crate) start: Instant,
    pub(crate) duration: Duration,
    pub(crate) events: Vec<Event>,
}

/// One run of one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The operator's index in [`Inspection::ops`](crate::Inspection::ops).
    pub index: usize,
    /// The operator, such as `conv2d`.
    pub name: String,
    /// The kernel that computed it. Kernels' names may change between releases.
    pub kernel: String,
    /// The operator in the model's file that it comes from.
    pub origin: String,
    /// The shapes of its operands, in the layout that the kernel used.
    pub input_shapes: Vec<Vec<usize>>,
    /// The shapes of its results, likewise.
    pub output_shapes: Vec<Vec<usize>>,
    /// The time from the start of the call.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Twice the multiply-adds of a convolution or matrix product by its definition; otherwise 0.
    pub flops: f64,
}

impl Event {
    pub(crate) fn ending_now(
        index: usize,
        step: &Step,
        inputs: &[&DenseTensor],
        outputs: &[DenseTensor],
        call_start: Instant,
        start: Instant,
    ) -> Self {
        Self {
            duration: start.elapsed(),
            start: start - call_start,
            index,
            name: step.op.name().to_owned(),
            kernel: step.choice.name.to_owned(),
            origin: step.origin.to_string(),
            input_shapes: inputs.iter().map(|input| input.dims().to_vec()).collect(),
            output_shapes: outputs.iter().map(|output| output.dims().to_vec()).collect(),
            flops: 2.0 * step.op.multiply_adds(inputs) * outputs.first().map_or(0, DenseTensor::numel) as f64,
        }
    }
}

impl Profile {
    /// The time of the whole call.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// The kernels that ran, by starting time.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The timeline as JSON that `chrome://tracing` and Perfetto open.
    pub fn to_chrome_trace(&self) -> String {
        let span = |name: &str, start: Duration, duration: Duration, args| {
            let [start, duration] = [start, duration].map(|time| time.as_nanos() as f64 / 1e3);
            json!({"name": name, "ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": duration, "args": args})
        };
        let kernels = self.events.iter().map(|event| {
            let Event { kernel, origin, input_shapes: inputs, output_shapes: outputs, .. } = event;
            let args = json!({"kernel": kernel, "origin": origin, "inputs": inputs, "outputs": outputs});
            span(&event.name, event.start, event.duration, args)
        });
        let track = json!({"name": "thread_name", "ph": "M", "pid": 0, "tid": 0, "args": {"name": "cpu"}});
        let events: Vec<_> = [track, span("run", Duration::ZERO, self.duration, json!({}))]
            .into_iter()
            .chain(kernels)
            .collect();
        json!({"traceEvents": events, "displayTimeUnit": "ms"}).to_string()
    }
}
