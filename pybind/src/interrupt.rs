//! Long work that Ctrl-C can stop.
//!
//! Python runs signal handlers only when it is asked to, so the work asks at its checkpoints. A handler therefore
//! runs in the middle of a call, on the same thread, and may call anything. Two rules keep that from hanging:
//!
//! - A lock that is held across a checkpoint is a [`phi::sync::Lock`], which refuses a wait that cannot end.
//! - No thread waits for a lock while it holds the GIL, because the lock's owner takes the GIL at its checkpoints.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use phi::scope::Budget;
use pyo3::prelude::*;

use crate::error::raise;

/// The time between two looks for signals. A look takes the GIL, which a busy thread gives up only after some
/// milliseconds.
const INTERVAL: Duration = Duration::from_millis(100);

/// Does `work` while other Python threads run. If a signal's handler raises meanwhile, the work stops and the
/// exception comes out.
pub(crate) fn interruptibly<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> fluid::Result<T> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| {
        let watch = SignalWatch::new();
        let outcome = fluid::interruptible(&|| watch.should_stop(), work);
        match watch.raised.into_inner() {
            Some(exception) => Err(exception),
            None => Ok(outcome),
        }
    })?;
    outcome.map_err(raise)
}

/// Runs Python's signal handlers now and then during one piece of work.
struct SignalWatch {
    /// When to look next. It is absent while handlers run, and once looking has become pointless.
    next_look: Cell<Option<Instant>>,
    /// The exception that a handler raised.
    raised: OnceCell<PyErr>,
}

impl SignalWatch {
    fn new() -> Self {
        Self { next_look: Cell::new(Some(Instant::now() + INTERVAL)), raised: OnceCell::new() }
    }

    fn should_stop(&self) -> bool {
        if self.next_look.get().is_some_and(|due| Instant::now() >= due) {
            self.look();
        }
        self.raised.get().is_some()
    }

    fn look(&self) {
        self.next_look.set(None);
        // What a handler allocates does not count against the memory limit of the model that it interrupts.
        let Some(outcome) = Budget::apply(None, || Python::try_attach(run_handlers)) else {
            // The interpreter is shutting down.
            return;
        };
        match outcome {
            Ok(Thread::Main) => self.next_look.set(Some(Instant::now() + INTERVAL)),
            Ok(Thread::Other) => {}
            Err(exception) => _ = self.raised.set(exception),
        }
    }
}

/// The kind of a Python thread. Handlers run only on the main one, so the others look just once.
enum Thread {
    Main,
    Other,
}

/// Runs the handlers of the signals that have arrived, and tells which kind of thread this is.
fn run_handlers(py: Python<'_>) -> PyResult<Thread> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    let is_main = main.eq(threading.call_method0("get_ident")?)?;
    Ok(if is_main { Thread::Main } else { Thread::Other })
}
