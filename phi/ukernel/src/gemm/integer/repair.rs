//! The terms that rounding loses: NaN and the infinities, for which no integer can stand.
//!
//! A sum with such a term is itself NaN or infinite, whatever its finite terms are. So those few terms are multiplied
//! in `f32` and added to the result, and the tiles then go on from there as if from an earlier group.

use std::ops::Range;

use crate::encoding::{Encoding, Group, Rounding};
use crate::gemm::operands::Operands;

/// Adds the lost terms of a group to some rows of the result. For the first group it starts their sums, too.
///
/// # Safety
/// The rows must exist. It writes the result through a shared reference, so nothing else may be using that.
#[cold]
pub(super) unsafe fn add_lost_terms(
    operands: &Operands,
    encoding: Encoding,
    rows: Range<usize>,
    group: &Group,
) {
    let Operands { out, weights, .. } = operands;
    for row in rows {
        // SAFETY: the caller vouches for the row, and no other block of the result is alive.
        let sums = unsafe { out.block_unchecked(row..row + 1, 0..out.columns) }.into_slice();
        if group.terms.start == 0 {
            start_sums(operands, row, sums);
        }
        for term in group.terms.clone() {
            let x = element(operands, row, term);
            if x.is_nan() {
                sums.fill(x);
                break;
            }
            // A quantiser limits an infinity, as it does any large value.
            if x.is_infinite() && matches!(encoding.rounding, Rounding::Dynamic) {
                weights.add_decoded_row(group, term, x, sums);
            }
        }
    }
}

/// Sets a row's sums to its bias plus its residual, exactly as a tile would.
fn start_sums(operands: &Operands, row: usize, sums: &mut [f32]) {
    let epilogue = operands.epilogue;
    for (column, sum) in sums.iter_mut().enumerate() {
        let bias = epilogue.bias.map_or(0.0, |bias| bias[column]);
        *sum = match epilogue.residual {
            Some(residual) => bias + residual.data[row * residual.stride + column],
            None if epilogue.overwrites_residual => bias + *sum,
            None => bias,
        };
    }
}

/// An element of the left operand.
fn element(operands: &Operands, row: usize, term: usize) -> f32 {
    let Operands { rows, segment_len, .. } = *operands;
    let start = row / rows.width * rows.image_row_stride + row % rows.width * rows.stride;
    rows.data[start + rows.segments[term / segment_len] + term % segment_len]
}
