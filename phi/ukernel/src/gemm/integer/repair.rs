//! The results of rows that hold NaN or an infinity, for which no integer can stand.
//!
//! Any sum with such a term is itself NaN or infinite, whatever its finite terms are. So only those few terms are
//! multiplied again, in `f32`.

use std::ops::Range;

use crate::encoding::{Encoding, Rounding};
use crate::gemm::operands::Operands;

/// Computes again each of these rows that has an element which its rounding lost.
///
/// # Safety
/// The rows must exist. It writes the result through a shared reference, so nothing else may be using that.
#[cold]
pub(super) unsafe fn repair_rows(operands: &Operands, encoding: Encoding, rows: Range<usize>) {
    let Operands { epilogue, out, weights, .. } = operands;
    for row in rows {
        let mut lost = elements(operands, row).enumerate().filter(|&(_, x)| is_lost(encoding, x)).peekable();
        if lost.peek().is_none() {
            continue;
        }
        // SAFETY: the caller vouches for the row, and no other block of the result is alive.
        let sums = unsafe { out.block_unchecked(row..row + 1, 0..out.columns) }.into_slice();
        match epilogue.bias {
            Some(bias) => sums.copy_from_slice(bias),
            None => sums.fill(0.0),
        }
        for (term, x) in lost {
            if x.is_nan() {
                sums.fill(x);
                break;
            }
            weights.add_decoded_row(term, x, sums);
        }
        if let Some(residual) = epilogue.residual {
            for (sum, addend) in sums.iter_mut().zip(&residual.data[row * residual.stride..]) {
                *sum += addend;
            }
        }
        crate::map(weights.packing.isa, epilogue.activation, epilogue.affine, None, sums);
    }
}

/// Whether rounding loses an element. A quantiser limits infinities, as it does all large values.
fn is_lost(encoding: Encoding, x: f32) -> bool {
    match encoding.rounding {
        Rounding::Dynamic => !x.is_finite(),
        Rounding::Fixed(_) => x.is_nan(),
    }
}

/// The elements of a row of the left operand, in the order of the weights' rows.
fn elements(operands: &Operands, row: usize) -> impl Iterator<Item = f32> {
    let Operands { rows, segment_len, .. } = *operands;
    let start = row / rows.width * rows.image_row_stride + row % rows.width * rows.stride;
    rows.segments.iter().flat_map(move |offset| &rows.data[start + offset..][..segment_len]).copied()
}
