//! Long work that Ctrl-C can stop.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::raise;

/// Looking takes the GIL, which a busy thread gives up only after some milliseconds.
const INTERVAL: Duration = Duration::from_millis(100);

/// Does `work` while other Python threads run. If a signal's handler raises meanwhile, the work stops and the
/// exception comes out.
pub(crate) fn interruptibly<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> fluid::Result<T> + Send,
) -> PyResult<T> {
    let (outcome, raised) = py.detach(|| {
        let (due, raised) = (Cell::new(Some(Instant::now() + INTERVAL)), OnceCell::new());
        let should_stop = || {
            if due.get().is_some_and(|due| Instant::now() >= due) {
                due.set(None);
                match Python::try_attach(|py| py.check_signals().and_then(|()| is_main_thread(py))) {
                    Some(Ok(true)) => due.set(Some(Instant::now() + INTERVAL)),
                    Some(Err(exception)) => drop(raised.set(exception)),
                    _ => (),
                }
            }
            raised.get().is_some()
        };
        (fluid::interruptible(&should_stop, work), raised.into_inner())
    });
    raised.map_or_else(|| outcome.map_err(raise), Err)
}

/// Handlers run on no other.
fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import("threading")?;
    threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)
}
