//! Where the time of a call went.

use std::time::{Duration, Instant};

use phi::Place;
use serde_json::{Value, json};

/// The timeline of one call, from [`Model::profile`](crate::Model::profile).
#[derive(Clone, Debug)]
pub struct Profile {
    pub(crate) start: Instant,
    pub(crate) duration: Duration,
    pub(crate) spans: Vec<Span>,
}

/// One run of one kernel. A loop or a branch counts as one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// Tells the operator from the model's others, and is the same in every call.
    pub index: usize,
    /// The operator, such as `conv2d`.
    pub name: String,
    /// The kernel that computed it. Kernels' names may change between releases.
    pub kernel: String,
    /// The operator in the model's file that it comes from.
    pub origin: String,
    /// Where it ran.
    pub place: Place,
    /// The stream that it ran on, unless that was the host.
    pub stream: Option<String>,
    /// The shapes of its operands, in the layout that the kernel used.
    pub input_shapes: Vec<Vec<usize>>,
    /// The shapes of its results, likewise.
    pub output_shapes: Vec<Vec<usize>>,
    /// The time from the start of the call.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// The part of that time in which it had no work for some of the call's threads. It is 0 on an accelerator.
    pub serial_duration: Duration,
    /// Twice the multiply-adds of a convolution or matrix product by its definition; otherwise 0.
    pub flops: f64,
}

impl Profile {
    /// An empty timeline that starts now.
    pub(crate) fn begin() -> Self {
        Self { start: Instant::now(), duration: Duration::ZERO, spans: Vec::new() }
    }

    /// The time of the whole call.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// The kernels that ran, in the order that they were launched.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The timeline as JSON that `chrome://tracing` and Perfetto open, with a track for each stream.
    pub fn to_chrome_trace(&self) -> String {
        let mut tracks = vec!["cpu".to_owned()];
        let mut events = vec![trace_event("run", 0, Duration::ZERO, self.duration, json!({}))];
        for span in &self.spans {
            let title = match &span.stream {
                Some(stream) => format!("{} {stream}", span.place),
                None => span.place.to_string(),
            };
            if !tracks.contains(&title) {
                tracks.push(title.clone());
            }
            let track = tracks.iter().take_while(|&known| *known != title).count();
            let args = json!({
                "kernel": span.kernel,
                "origin": span.origin,
                "inputs": span.input_shapes,
                "outputs": span.output_shapes,
            });
            events.push(trace_event(&span.name, track, span.start, span.duration, args));
        }
        for (track, title) in tracks.iter().enumerate() {
            events.push(
                json!({"name": "thread_name", "ph": "M", "pid": 0, "tid": track, "args": {"name": title}}),
            );
        }
        json!({"traceEvents": events, "displayTimeUnit": "ms"}).to_string()
    }
}

/// A "complete event" of Chrome's trace format, whose times are in microseconds.
fn trace_event(name: &str, track: usize, start: Duration, duration: Duration, args: Value) -> Value {
    let start = start.as_nanos() as f64 / 1e3;
    let duration = duration.as_nanos() as f64 / 1e3;
    json!({"name": name, "ph": "X", "pid": 0, "tid": track, "ts": start, "dur": duration, "args": args})
}
