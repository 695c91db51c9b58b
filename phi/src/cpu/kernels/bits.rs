//! Elements as plain bits, for kernels that only move them. Types of the same size then share their code.

use bytemuck::Pod;

use crate::cpu::MOVE_COST;
use crate::{DenseTensor, Result};

/// An unsigned integer, or a pair of them, that stands for any element of its size.
pub(super) trait Bits: Pod + Send + Sync {
    /// The work that moving one is reckoned as. It goes with the size, and [`MOVE_COST`] is for four bytes.
    const MOVE_COST: usize = MOVE_COST * size_of::<Self>() / 4;

    /// The elements of a host tensor, which must be of this size.
    fn of(tensor: &DenseTensor) -> Result<&[Self]> {
        Ok(bytemuck::cast_slice(tensor.bytes()?))
    }

    /// The same, for writing.
    fn of_mut(tensor: &mut DenseTensor) -> Result<&mut [Self]> {
        Ok(bytemuck::cast_slice_mut(tensor.bytes_mut()?))
    }
}

impl Bits for u8 {}
impl Bits for u16 {}
impl Bits for u32 {}
impl Bits for u64 {}
impl Bits for [u64; 2] {}

/// Evaluates an expression with a type alias bound to the [`Bits`] of a [`DType`](crate::DType).
macro_rules! with_bits {
    ($dtype:expr, $alias:ident => $body:expr) => {
        match $dtype.size() {
            1 => {
                type $alias = u8;
                $body
            }
            2 => {
                type $alias = u16;
                $body
            }
            4 => {
                type $alias = u32;
                $body
            }
            8 => {
                type $alias = u64;
                $body
            }
            _ => {
                type $alias = [u64; 2];
                $body
            }
        }
    };
}
pub(super) use with_bits;
