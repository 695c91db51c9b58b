//! The operators' GPU kernels.
//!
//! A file with a `.cu` file of the same name prepares and launches the kernels in that one. Its `repr(C)` structs
//! mirror the structs there.

mod arguments;
mod chain;
mod chain_source;
mod checked;
mod convolution;
mod cublaslt;
mod cudnn;
mod dtypes;
mod functions;
mod gemm;
mod image;
mod lines;
mod movement;
mod product;
mod search_cache;
mod single;

use super::runtime::source::KernelSource;

/// The source of every kernel, for every type and function that it is specialised to. Tests compile them all.
pub fn sources() -> Vec<KernelSource> {
    [chain_source::sources(), image::sources(), lines::sources(), movement::sources(), product::sources()]
        .concat()
}
