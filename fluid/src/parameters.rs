//! A model's parameters: those that its program updates, and the rest.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use phi::{DenseTensor, Place, Result, enforce};

use crate::format::weights::{self, Stamp};
use crate::format::{Program, VariableId};

pub(crate) struct Parameters {
    /// Only its variables are kept.
    pub program: Program,
    pub source: Stored,
    /// The parameters that a call updates. They are the executor's last inputs and last outputs.
    pub updated: Vec<VariableId>,
    pub state: Mutex<Vec<DenseTensor>>,
}

/// Where the parameters that never change are.
pub(crate) enum Stored {
    /// Kernels keep only folded and packed copies, so the originals are read again when they are asked for.
    OnDisk(PathBuf, Stamp),
    /// A program that trains may well be saved over its own file.
    InMemory(weights::Weights),
}

impl Parameters {
    /// Held for a whole call, so a program that updates its parameters runs one call at a time.
    pub fn state(&self) -> MutexGuard<'_, Vec<DenseTensor>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Their current values, on the host.
    pub fn current(&self) -> Result<BTreeMap<String, DenseTensor>> {
        let constant = match &self.source {
            Stored::InMemory(weights) => weights.clone(),
            Stored::OnDisk(path, stamp) => {
                let is_same = weights::stamp(&self.program, path) == *stamp;
                enforce!(
                    is_same,
                    PreconditionNotMet,
                    "the weights at {} have changed since they were loaded",
                    path.display()
                );
                weights::read(&self.program, path)?
            }
        };
        let all = constant.into_iter().chain(self.updated.iter().copied().zip(self.state().clone()));
        all.map(|(id, tensor)| Ok((self.program.variables[id].name.clone(), tensor.at(&Place::Cpu, None)?)))
            .collect()
    }
}
