//! What a caller can ask of one call, and what it gets back.

use crate::profile::Profile;
use crate::tensor::Tensor;

/// Settings for one [`Model::run_with`](crate::Model::run_with).
///
/// ```
/// let options = fluid::RunOptions::new().threads(1).profile(true);
/// ```
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub(super) threads: Option<usize>,
    pub(super) keep_on_device: bool,
    pub(super) profile: bool,
}

impl RunOptions {
    /// The defaults, with which a call does what [`Model::run`](crate::Model::run) does.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses at most this many threads, instead of the number that the model was loaded with.
    ///
    /// Results do not depend on it. A call takes a little longer if the one before it had another number.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// With `true`, leaves the outputs at the model's place, where another call can take them.
    #[must_use]
    pub fn keep_on_device(self, keep_on_device: bool) -> Self {
        Self { keep_on_device, ..self }
    }

    /// With `true`, times each kernel.
    #[must_use]
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }
}

/// What [`Model::run_with`](crate::Model::run_with) gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunResult {
    /// The outputs, in the order of [`Model::outputs`](crate::Model::outputs).
    pub outputs: Vec<Tensor>,
    /// The timeline of the call, if [`RunOptions::profile`] asked for it.
    pub profile: Option<Profile>,
}
