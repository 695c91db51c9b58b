//! The tuned CPU kernels. They divide work between threads, and call `ukernel` for the arithmetic.
//!
//! No division changes the order in which an element is summed, so results do not depend on the number of
//! threads.

/// Registers a tuned CPU kernel for operands of the given types, with any further calls on its `KernelDef`.
macro_rules! register {
    ($kernel:ty, $name:literal, $dtypes:expr $(, $option:ident($value:expr))*) => {
        inventory::submit! {
            $crate::registry::KernelDef::new::<$kernel>($name, $crate::Backend::Cpu, $dtypes)
                $(.$option($value))*
        }
    };
}

mod attention;
mod batched_matmul;
mod conv;
mod conv_transpose;
mod depthwise;
mod division;
mod elementwise;
mod epilogue;
mod geometry;
mod grid_sample;
mod interpolate;
mod matmul;
mod movement;
mod normalize;
mod pool;
mod product;
mod pyramid;
mod recurrent;
mod rows;
mod stack;
mod strip;
mod tiling;
mod upsampled;
mod weights;
mod winograd;

use std::ops::Range;

pub(crate) use elementwise::vector_form;

use crate::{DType, DenseTensor, Result};

const F32: &[DType] = &[DType::F32];

/// The elements of an operand, or nothing if the result is being written over it.
fn unless_overwritten(input: &DenseTensor) -> Result<Option<&[f32]>> {
    if input.has_data() { input.data().map(Some) } else { Ok(None) }
}

/// The elements of a range of units.
fn units(data: &[f32], range: Range<usize>, unit_len: usize) -> &[f32] {
    &data[range.start * unit_len..range.end * unit_len]
}

/// The extents of a tensor whose rank the shape rule has checked.
fn dims4(dims: &[usize]) -> [usize; 4] {
    [dims[0], dims[1], dims[2], dims[3]]
}
