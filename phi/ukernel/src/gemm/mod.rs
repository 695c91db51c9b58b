//! Matrix products with packed weights: one family for matmul and for every dense convolution.
//!
//! The work is cut up at four levels, from the largest to the smallest:
//!
//! | Piece | What it is | Why |
//! | --- | --- | --- |
//! | Sweep | Some rows, which pass through all panels | Its rows stay in the cache |
//! | Panel | A few vectors' worth of the weights' columns | It is read as one stream |
//! | Slab | Some rows of a panel | It stays in the cache while the sweep's tiles pass by |
//! | Tile | A few rows times a slab | Its sums stay in registers |

mod integer;
mod lookahead;
mod operands;
mod sparse;
mod sweep;
mod tile;

pub use integer::{gemm_integer, integer_scratch_len};
use lookahead::lookahead;
use operands::Operands;
pub use operands::Rows;
use sweep::Sweep;

use crate::simd::{Routine, Vector};
use crate::{EpilogueArgs, MatrixMut, Packed};

/// Weights of up to this many elements stay in the second-level cache while rows pass by.
const RESIDENT_WEIGHTS: usize = 128 << 10;
/// The rows in a sweep over resident weights: few enough for their inputs and outputs to stay close.
const ROWS_PER_SWEEP: usize = 48;
/// Short rows come in multiples of [`ROWS_PER_SWEEP`], with up to this many elements of inputs and outputs.
const SWEEP_LEN: usize = 4 << 10;

/// Computes `out = epilogue(rows * weights)`. It takes as many rows as `out` has, which must be whole image rows.
pub fn gemm(rows: Rows, weights: Packed, epilogue: &EpilogueArgs, out: MatrixMut) {
    assert!(!weights.packing.is_integer() && !epilogue.overwrites_residual);
    if let Some(operands) = Operands::check(rows, weights, epilogue, out) {
        // SAFETY: the operands were checked.
        unsafe { weights.packing.isa.enter(&Gemm(operands)) }
    }
}

/// Computes `out += rows * weights`, by adding each term in turn to what `out` holds.
///
/// So a product that is cut along its depth gives the same bits as one call of [`gemm`] does.
pub fn gemm_accumulate(rows: Rows, weights: Packed, out: MatrixMut) {
    assert!(!weights.packing.is_integer());
    let epilogue = EpilogueArgs::default();
    if let Some(operands) = Operands::check(rows, weights, &epilogue, out) {
        // SAFETY: the operands were checked.
        unsafe { weights.packing.isa.enter(&Gemm(Operands { accumulates: true, ..operands })) }
    }
}

/// A whole product.
struct Gemm<'a>(Operands<'a>);

impl Routine for Gemm<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self(operands) = self;
        let Operands { weights, out, .. } = operands;
        // SAFETY: the caller vouches for the operands.
        let done_columns = unsafe { sparse::multiply_if_sparse::<V>(operands) };
        let panel_width = weights.packing.panel_width;
        let panels = (out.columns - done_columns).div_ceil(panel_width);
        if panels == 0 {
            return;
        }
        let sweep_rows = rows_per_sweep(operands);
        let sweeps = out.rows.div_ceil(sweep_rows);
        for index in 0..sweeps {
            let rows = index * sweep_rows..out.rows.min((index + 1) * sweep_rows);
            let lookahead = lookahead(operands, &rows, index, sweeps);
            let mut sweep = Sweep::new::<V>(operands, rows, lookahead, panels);
            for first_column in (done_columns..out.columns).step_by(panel_width) {
                // SAFETY: the rows and the panel exist.
                unsafe { sweep.multiply_panel::<V>(first_column) }
            }
        }
    }
}

/// Chooses the rows in a sweep. Weights that do not stay in the cache are read once, by one sweep of all rows.
#[inline(always)]
fn rows_per_sweep(operands: &Operands) -> usize {
    let Operands { weights, out, .. } = operands;
    if weights.data.len() > RESIDENT_WEIGHTS || out.rows < 2 * ROWS_PER_SWEEP {
        return out.rows;
    }
    let row_len = weights.packing.depth + out.columns / 4;
    (SWEEP_LEN / row_len / ROWS_PER_SWEEP).max(1) * ROWS_PER_SWEEP
}
