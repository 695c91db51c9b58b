//! The last line of defence: a bug becomes an error instead of taking a service down.

use std::panic::{AssertUnwindSafe, catch_unwind};

use phi::{Error, Result};

pub(crate) fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome,
        Err(panic) => Err(Error::from_panic(&*panic)),
    }
}
