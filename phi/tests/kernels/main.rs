//! Tuned kernels against the reference ones, on seeded random cases.

mod cases;
mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
