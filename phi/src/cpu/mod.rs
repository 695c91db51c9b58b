//! The CPU backend: its context, its threads, its scratch memory and its tuned kernels.

mod context;
pub(crate) mod kernels;
mod occupancy;
mod pool;
mod scratch;
mod split;

pub use context::CpuContext;
pub use occupancy::measure_parallel_time;
pub(crate) use split::MOVE_COST;
pub use ukernel::{Isa, peak_flops};
