//! Streams and events. Each stream is a thread with a queue.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::control::settings;
use crate::{Fault, lock};

type Work = Box<dyn FnOnce() -> Result<(), Fault> + Send>;

static ALL: Mutex<Vec<Arc<Stream>>> = Mutex::new(Vec::new());

pub struct Stream {
    pub device: usize,
    state: Mutex<State>,
    changed: Condvar,
}

/// Positions count the pieces of work from the stream's start.
#[derive(Default)]
struct State {
    queue: VecDeque<Work>,
    submitted: u64,
    completed: u64,
    awaited: u64,
    /// The first piece that failed since the stream was last synchronised.
    failed: Option<u64>,
    is_closed: bool,
}

/// A position in a stream, as an event holds it.
#[derive(Clone)]
pub struct Point(Arc<Stream>, u64);

impl Stream {
    pub fn open(device: usize) -> Result<Arc<Self>, Fault> {
        let stream = Arc::new(Self { device, state: Mutex::default(), changed: Condvar::new() });
        let (worker, number) = (stream.clone(), lock(&ALL).len() as u64);
        std::thread::Builder::new()
            .name("sim-stream".into())
            .spawn(move || worker.serve(number))
            .map_err(|_| Fault)?;
        lock(&ALL).push(stream.clone());
        Ok(stream)
    }

    /// Work that is queued still runs.
    pub fn close(&self) {
        lock(&ALL).retain(|stream| !std::ptr::eq(&**stream, self));
        self.update(|state| state.is_closed = true);
    }

    pub fn all_of(device: usize) -> Vec<Arc<Self>> {
        lock(&ALL).iter().filter(|stream| stream.device == device).cloned().collect()
    }

    pub fn submit(&self, work: impl FnOnce() -> Result<(), Fault> + Send + 'static) {
        self.update(|state| {
            state.queue.push_back(Box::new(work));
            state.submitted += 1;
        });
    }

    pub fn end(self: &Arc<Self>) -> Point {
        Point(self.clone(), lock(&self.state).submitted)
    }

    /// Waits, and reports a failure once.
    pub fn synchronize(self: &Arc<Self>) -> Result<(), Fault> {
        self.end().wait().inspect_err(|_| lock(&self.state).failed = None)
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

    fn serve(&self, number: u64) {
        let is_due =
            |state: &State| !state.queue.is_empty() && (state.awaited > state.completed || !settings().lazy);
        for position in 0_u64.. {
            let Some(work) = self.wait_until(|state| state.is_closed || is_due(state)).queue.pop_front()
            else {
                return;
            };
            let settings = settings();
            if settings.delay > 0 {
                std::thread::sleep(Duration::from_micros(
                    scramble(settings.seed ^ number << 32 ^ position) % settings.delay,
                ));
            }
            let has_failed = !matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(())));
            self.update(|state| {
                state.failed = state.failed.or(has_failed.then_some(position));
                state.completed += 1;
            });
        }
    }
}

impl Point {
    pub fn is_reached(&self) -> bool {
        lock(&self.0.state).completed >= self.1
    }

    /// Fails if work before this point did.
    pub fn wait(&self) -> Result<(), Fault> {
        self.0.update(|state| state.awaited = state.awaited.max(self.1));
        let failed = self.0.wait_until(|state| state.completed >= self.1).failed;
        if failed.is_some_and(|position| position < self.1) { Err(Fault) } else { Ok(()) }
    }
}

fn scramble(value: u64) -> u64 {
    (0..3).fold(value, |value, _| (value ^ value >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
        >> 16
}
