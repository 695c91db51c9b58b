//! How the plugin fails: without a reason, and without letting one failure spoil later work.

use std::sync::{Mutex, MutexGuard, PoisonError};

use plugin_abi::{Status, status};

/// A piece of work went wrong. The interface has no room for the reason.
#[derive(Debug)]
pub struct Fault;

/// The status that reports an outcome to the host.
pub fn status_of(outcome: Result<(), Fault>) -> Status {
    match outcome {
        Ok(()) => status::SUCCESS,
        Err(Fault) => status::FAILED,
    }
}

/// Locks even after a panic elsewhere, which its stream has reported as a fault.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
