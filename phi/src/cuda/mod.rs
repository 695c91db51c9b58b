//! NVIDIA GPUs. Every library is loaded at run time, so one build serves machines with and without one.
//!
//! Only cudarc's raw bindings are used. Its safe layer allocates from pools, which IPC cannot export, and
//! orders work with events of its own.

#[macro_use]
mod library;

mod blas;
mod compile;
mod dnn;
mod driver;
mod kernels;
mod launch;
mod loaded;
mod nccl;

pub use compile::Compiler;
pub use kernels::sources;
pub use launch::KernelSource;

use crate::device::discovery::Vendor;

inventory::submit! { Vendor { kind: "gpu", discover: |found| found.add("gpu", driver::discover()) } }
