//! What a product does to its sums before they leave the registers.

use std::ops::Range;

use crate::map::{Map, NO_AFFINE};
use crate::simd::Vector;
use crate::{Activation, Matrix, math};

/// The arguments of `scale * activation(sum + bias + residual) + shift`.
///
/// They are data that is branched on once per tile, so that they do not multiply the number of tile instances.
#[derive(Clone, Copy, Default)]
pub struct EpilogueArgs<'a> {
    /// The bias, with one value per column.
    pub bias: Option<&'a [f32]>,
    /// The residual, which is as large as the result.
    pub residual: Option<Matrix<'a>>,
    /// Whether the residual is what the result's memory holds, instead. Only integer products can take that.
    pub overwrites_residual: bool,
    /// The function that follows both additions.
    pub activation: Activation,
    /// The last step, as `[scale, shift]`.
    pub affine: Option<[f32; 2]>,
    /// What the caller will read next. A product prefetches it instead of its own operands.
    pub upcoming: &'a [f32],
}

impl EpilogueArgs<'_> {
    /// The arguments for a block of the result.
    pub fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            bias: self.bias.map(|bias| &bias[columns.clone()]),
            residual: self.residual.map(|residual| residual.block(rows, columns)),
            ..*self
        }
    }

    /// Checks that the bias and the residual fit a result of this size.
    pub(crate) fn assert_fits(&self, rows: usize, columns: usize) {
        assert!(self.bias.is_none_or(|bias| bias.len() == columns));
        assert!(self.residual.is_none_or(|residual| residual.rows == rows && residual.columns == columns));
    }

    /// Whether [`Self::store`] applies the activation and the affine step.
    ///
    /// Only short formulas are worth a copy for every register of every tile.
    #[inline(always)]
    fn fits_in_registers(&self) -> bool {
        matches!(
            (self.activation, self.affine),
            (Activation::Identity, _)
                | (Activation::Clamp { .. } | Activation::HardSwish, None)
                // An ordinary positive scale can go into the gate.
                | (Activation::HardSwish, Some([1e-30..1e30, _]))
        )
    }

    /// Calls `store(row, column, value)` for each register of a tile.
    ///
    /// It applies the activation and the affine step, unless they are left to [`Self::after_store`]. Each register
    /// is stored as soon as it is finished, which frees registers for their constants.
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

    /// Applies to a stored block what [`Self::store`] left out, while the block is still in the cache.
    ///
    /// # Safety
    /// `rows` runs of `columns` elements, `stride` apart, must be readable and writable at `block`.
    #[inline(always)]
    pub(crate) unsafe fn after_store<V: Vector>(
        &self,
        block: *mut f32,
        rows: usize,
        columns: usize,
        stride: usize,
    ) {
        if !self.fits_in_registers() {
            let Self { activation, affine, .. } = *self;
            let in_place = Map { activation, affine, source: block, target: block, rows, columns, stride };
            // SAFETY: the caller vouches for the block.
            unsafe { V::enter(&in_place) }
        }
    }
}
