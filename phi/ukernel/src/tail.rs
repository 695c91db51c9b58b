//! What a product does to its sums before they leave the registers.

use std::ops::Range;

use crate::map::Map;
use crate::simd::Vector;
use crate::{Activation, Matrix, math};

/// `scale * activation(sum + bias + residual) + shift`. It is data, branched on once per tile, so that
/// it does not multiply the number of tile instances.
#[derive(Clone, Copy, Default)]
pub struct Tail<'a> {
    /// One value per column.
    pub bias: Option<&'a [f32]>,
    /// As large as the result.
    pub residual: Option<Matrix<'a>>,
    #[allow(missing_docs)]
    pub activation: Activation,
    /// `[scale, shift]`.
    pub affine: Option<[f32; 2]>,
}

impl Tail<'_> {
    /// The tail of a block of the result.
    pub fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            bias: self.bias.map(|bias| &bias[columns.clone()]),
            residual: self.residual.map(|residual| residual.block(rows, columns)),
            ..*self
        }
    }

    pub(crate) fn assert_fits(&self, size: [usize; 2]) {
        assert!(self.bias.is_none_or(|bias| bias.len() == size[1]));
        assert!(self.residual.is_none_or(|residual| [residual.rows, residual.columns] == size));
    }

    /// Only short activations are worth a copy for every register of every tile.
    #[inline(always)]
    fn fits_in_registers(&self) -> bool {
        matches!(self.activation, Activation::Identity | Activation::Clamp { .. } | Activation::HardSwish)
    }

    /// Applies the activation and the affine, unless they are left to [`Self::after_store`].
    #[inline(always)]
    pub(crate) fn before_store<V: Vector, const ROWS: usize, const WIDTH: usize>(
        &self,
        tile: &mut [[V; WIDTH]; ROWS],
    ) {
        macro_rules! each {
            ($x:ident => $result:expr) => {
                for row in 0..ROWS {
                    for column in 0..WIDTH {
                        let $x = tile[row][column];
                        tile[row][column] = $result;
                    }
                }
            };
        }
        match self.activation {
            Activation::Identity => {}
            Activation::Clamp { min, max: f32::INFINITY } => each!(x => V::splat(min).max(x)),
            Activation::Clamp { min, max } => each!(x => x.clamp(min, max)),
            Activation::HardSwish => each!(x => math::hard_swish(x)),
            _ => return,
        }
        if let Some([scale, shift]) = self.affine {
            each!(x => x.mul_add(V::splat(scale), V::splat(shift)));
        }
    }

    /// Finishes a stored block, while it is still in the cache.
    ///
    /// # Safety
    /// The block must be valid for reading and writing.
    #[inline(always)]
    pub(crate) unsafe fn after_store<V: Vector>(
        &self,
        block: *mut f32,
        [rows, columns]: [usize; 2],
        stride: usize,
    ) {
        if !self.fits_in_registers() {
            let Self { activation, affine, .. } = *self;
            // SAFETY: the caller vouches for the block.
            unsafe {
                V::enter(&Map { activation, affine, source: block, target: block, rows, columns, stride })
            }
        }
    }
}
