//! Single-threaded micro-kernels on `f32` data, written once over a vector trait and instantiated per
//! instruction set.
//!
//! This crate is an implementation detail of `oarlock-fluid` and has no stable interface.
//!
//! Entry points take slices, check their bounds and never read past them. None is generic, so every
//! instantiation is compiled here, where the optimiser is on in all profiles. Each result element is
//! computed in one fixed order, however the caller divides the work.
//!
//! Most modules have the same two parts. A safe function checks its arguments and puts them in a struct, with raw
//! pointers for whatever is written. The struct's unsafe `Routine::run` then does the arithmetic. The pointers are
//! raw because a result may be written over an operand, which two references could not express.

// Kernels index small arrays of registers with constant bounds; iterators would hide the tile's shape.
#![allow(clippy::needless_range_loop)]

mod binary;
mod blend;
mod channels;
mod columns;
mod crossing;
mod depthwise;
mod encoding;
mod enlarge;
mod epilogue;
mod extreme;
mod flush;
mod fourier;
mod gemm;
mod image;
mod isa;
mod map;
mod math;
mod matrix;
mod matvec;
mod normalize;
mod overlap;
mod pack;
mod peak;
mod planar;
mod pool;
mod reduce;
mod simd;
mod taps;
mod transpose;
pub mod winograd;

pub use binary::{Arithmetic, Source, binary};
pub use blend::{Share, blend};
pub use channels::{ChannelMap, map_channels};
pub use columns::{ColumnScales, column_moments, scale_columns};
pub use depthwise::{Window, depthwise};
pub use encoding::Quantiser;
pub use enlarge::add_enlarged;
pub use epilogue::EpilogueArgs;
pub use extreme::{Extreme, MAX_CANDIDATES, locate_in_columns, locate_in_rows};
pub use flush::flush_negligible;
pub use fourier::{FourierPlan, fourier};
pub use gemm::{Rows, gemm, gemm_accumulate, gemm_integer, integer_scratch_len};
pub use image::Image;
pub use isa::Isa;
pub use map::{Activation, map};
pub use matrix::{Matrix, MatrixMut};
pub use matvec::{dot_rows, mix_rows};
pub use normalize::{layer_norm, log_softmax, softmax};
pub use overlap::overlaps;
pub use pack::{Packed, Packing};
pub use peak::peak_flops;
pub use planar::{Planes, convolve_planes};
pub use pool::{PoolFold, PoolSpan, pool_spans};
pub use reduce::{Fold, fold_each_row, fold_rows};
pub use taps::add_taps;
pub use transpose::transpose;
