//! What a product does to its sums before they leave the registers.

use std::ops::Range;

use crate::map::{Map, NO_AFFINE};
use crate::simd::Vector;
use crate::{Activation, Matrix, math};

/// `scale * activation(sum + bias + residual) + shift`. It is data, branched on once per tile, so that
/// it does not multiply the number of tile instances.
#[derive(Clone, Copy, Default)]
pub struct EpilogueArgs<'a> {
    /// One value per column.
    pub bias: Option<&'a [f32]>,
    /// As large as the result.
    pub residual: Option<Matrix<'a>>,
    #[allow(missing_docs)]
    pub activation: Activation,
    /// `[scale, shift]`.
    pub affine: Option<[f32; 2]>,
    /// What the caller will read next. A product fetches it while it waits for nothing else.
    pub upcoming: &'a [f32],
}

impl EpilogueArgs<'_> {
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
        matches!(
            (self.activation, self.affine),
            (Activation::Identity, _)
                | (Activation::Clamp { .. } | Activation::HardSwish, None)
                | (Activation::HardSwish, Some([1e-30..1e30, _]))
        )
    }

    /// Has `store` write each register of a tile, by row and column. First it applies the activation and the
    /// affine, unless they are left to [`Self::after_store`]. Storing at once frees registers for their constants.
    #[inline(always)]
    pub(crate) fn store<V: Vector, const ROWS: usize, const WIDTH: usize>(
        &self,
        tile: &[[V; WIDTH]; ROWS],
        store: impl Fn(usize, usize, V),
    ) {
        macro_rules! each {
            ($x:ident => $result:expr) => {
                for row in 0..ROWS {
                    for column in 0..WIDTH {
                        let $x = tile[row][column];
                        store(row, column, $result);
                    }
                }
            };
        }
        match (self.activation, self.affine) {
            _ if !self.fits_in_registers() => each!(x => x),
            (Activation::HardSwish, affine) => {
                let [scale, shift] = affine.unwrap_or(NO_AFFINE);
                each!(x => math::scaled_hard_swish(x, scale, shift))
            }
            (Activation::Clamp { min, max: f32::INFINITY }, _) => each!(x => V::splat(min).max(x)),
            (Activation::Clamp { min, max }, _) => each!(x => x.clamp(min, max)),
            (_, Some([scale, shift])) => each!(x => x.mul_add(V::splat(scale), V::splat(shift))),
            (_, None) => each!(x => x),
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
