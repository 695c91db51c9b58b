//! A job's transport, which all of its groups share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Transport;
use crate::sync::Lock;
use crate::{Context, Error, Result};

/// What the groups of a job share. They take turns on it.
pub(super) struct Link {
    state: Lock<State>,
    /// The transport's name.
    pub name: &'static str,
    /// The process that is the rank.
    process: u32,
    timeout_nanoseconds: AtomicU64,
}

struct State {
    transport: Box<dyn Transport>,
    /// The error that ended the job's groups, if one has.
    failure: Option<Error>,
}

impl Link {
    pub fn new(transport: Box<dyn Transport>, timeout: Duration) -> Self {
        let link = Self {
            name: transport.name(),
            state: Lock::new(State { transport, failure: None }),
            process: std::process::id(),
            timeout_nanoseconds: 0.into(),
        };
        link.set_timeout(timeout);
        link
    }

    /// Sets how long a wait for a rank may last.
    pub fn set_timeout(&self, timeout: Duration) {
        self.timeout_nanoseconds.store(timeout.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    /// Gives one collective the transport and the timeout.
    ///
    /// If the collective fails, the channels are out of step, so every later one fails too. One that is refused
    /// its turn, as in a signal handler, has sent nothing and so does no harm.
    pub fn take_turn(&self, work: impl FnOnce(&mut dyn Transport, Duration) -> Result<()>) -> Result<()> {
        enforce!(
            self.process == std::process::id(),
            PreconditionNotMet,
            "a forked child is not a rank of its parent's group"
        );
        let mut state = self.state.lock().context(|| "while taking a turn on the process group".into())?;
        if let Some(earlier) = &state.failure {
            return Err(earlier.clone().context("in an earlier collective, which ended the process group"));
        }
        let timeout = Duration::from_nanos(self.timeout_nanoseconds.load(Relaxed));
        let outcome = work(&mut *state.transport, timeout);
        if let Err(error) = &outcome {
            state.transport.abandon();
            state.failure = Some(error.clone());
        }
        outcome
    }
}
