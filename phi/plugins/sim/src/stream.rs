//! Streams, and positions in them. Each stream is a thread with a queue of work.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::control::settings;
use crate::fault::{Fault, lock};

type Work = Box<dyn FnOnce() -> Result<(), Fault> + Send>;

/// The open streams of every device.
static OPEN_STREAMS: Mutex<Vec<Arc<Stream>>> = Mutex::new(Vec::new());

pub struct Stream {
    pub device: usize,
    state: Mutex<State>,
    /// Signalled after each change to `state`.
    changed: Condvar,
}

/// A stream's progress. Positions count the pieces of work from the stream's start.
#[derive(Default)]
struct State {
    queue: VecDeque<Work>,
    submitted: u64,
    completed: u64,
    /// The furthest position that anything has waited for. A lazy stream works only up to here.
    awaited: u64,
    /// The position of the first piece that failed since the stream was last synchronised.
    failed: Option<u64>,
    is_closed: bool,
}

impl State {
    fn has_work_due(&self) -> bool {
        !self.queue.is_empty() && (self.awaited > self.completed || !settings().lazy)
    }
}

impl Stream {
    /// Makes a stream, and starts its thread.
    pub fn open(device: usize) -> Result<Arc<Self>, Fault> {
        let stream = Arc::new(Self { device, state: Mutex::default(), changed: Condvar::new() });
        let number = lock(&OPEN_STREAMS).len() as u64;
        let served = Arc::clone(&stream);
        let thread = std::thread::Builder::new().name("sim-stream".into());
        thread.spawn(move || served.serve(number)).map_err(|_| Fault)?;
        lock(&OPEN_STREAMS).push(Arc::clone(&stream));
        Ok(stream)
    }

    /// Lets the stream's thread end, once it has run the work that is queued.
    pub fn close(&self) {
        lock(&OPEN_STREAMS).retain(|stream| !std::ptr::eq(&**stream, self));
        self.update(|state| state.is_closed = true);
    }

    /// The open streams of a device.
    pub fn all_of(device: usize) -> Vec<Arc<Self>> {
        lock(&OPEN_STREAMS).iter().filter(|stream| stream.device == device).cloned().collect()
    }

    pub fn submit(&self, work: impl FnOnce() -> Result<(), Fault> + Send + 'static) {
        self.update(|state| {
            state.queue.push_back(Box::new(work));
            state.submitted += 1;
        });
    }

    /// The point after all the work that has been submitted.
    pub fn end(self: &Arc<Self>) -> Point {
        Point { stream: Arc::clone(self), position: lock(&self.state).submitted }
    }

    /// Waits for all the work that has been submitted. A failure is reported once, and then forgotten.
    pub fn synchronize(self: &Arc<Self>) -> Result<(), Fault> {
        let outcome = self.end().wait();
        if outcome.is_err() {
            lock(&self.state).failed = None;
        }
        outcome
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait_until(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(lock(&self.state), |state| !holds(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the queue until the stream is closed. The stream's `number` gives it delays of its own.
    fn serve(&self, number: u64) {
        for position in 0_u64.. {
            let next = self.wait_until(|state| state.is_closed || state.has_work_due()).queue.pop_front();
            let Some(work) = next else { return };
            let settings = settings();
            if settings.delay > 0 {
                let random = scramble(settings.seed ^ number << 32 ^ position);
                std::thread::sleep(Duration::from_micros(random % settings.delay));
            }
            let has_succeeded = matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(())));
            self.update(|state| {
                if !has_succeeded && state.failed.is_none() {
                    state.failed = Some(position);
                }
                state.completed += 1;
            });
        }
    }
}

/// A position in a stream, as an event holds it.
#[derive(Clone)]
pub struct Point {
    stream: Arc<Stream>,
    position: u64,
}

impl Point {
    pub fn is_reached(&self) -> bool {
        lock(&self.stream.state).completed >= self.position
    }

    /// Waits for the work before this point, and fails if any of it did.
    pub fn wait(&self) -> Result<(), Fault> {
        self.stream.update(|state| state.awaited = state.awaited.max(self.position));
        let failed = self.stream.wait_until(|state| state.completed >= self.position).failed;
        if failed.is_some_and(|failed| failed < self.position) {
            return Err(Fault);
        }
        Ok(())
    }
}

/// A hash that turns neighbouring numbers into unrelated ones.
fn scramble(mut value: u64) -> u64 {
    for _ in 0..3 {
        value = (value ^ value >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    value >> 16
}
