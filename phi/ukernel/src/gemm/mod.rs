//! Matrix products with packed weights: one family for matmul and for every dense convolution.

mod sparse;
mod sweep;
mod tile;

use crate::simd::{Routine, Vector};
use crate::{EpilogueArgs, Matrix, MatrixMut, Packed, Packing};
use sweep::Sweep;

/// Weights up to this size stay in the second-level cache while rows pass by.
const RESIDENT_WEIGHTS: usize = 128 << 10;
/// Rows per sweep over resident weights: few enough for their inputs and outputs to stay close.
const ROWS_PER_SWEEP: usize = 48;
/// Short rows come in multiples of that, with up to this many elements of inputs and outputs.
const SWEEP: usize = 4 << 10;

/// The left operand, read where it lies.
///
/// Rows come in lines, like the pixels of an image. Each is made of equal segments at fixed offsets from
/// its start, like the taps of a filter. So a convolution needs no unfolded copy of its input.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    #[allow(missing_docs)]
    pub data: &'a [f32],
    /// The number of rows in a line.
    pub per_line: usize,
    /// The distance between the rows of a line.
    pub stride: usize,
    /// The distance between lines.
    pub line_stride: usize,
    /// Where each segment starts. Together the segments are as long as the weights are deep.
    pub segments: &'a [usize],
}

impl Rows<'_> {
    fn start(&self, row: usize) -> *const f32 {
        self.data
            .as_ptr()
            .wrapping_add(row / self.per_line * self.line_stride + row % self.per_line * self.stride)
    }
}

impl<'a> From<Matrix<'a>> for Rows<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        Self {
            data: matrix.data,
            per_line: matrix.rows,
            stride: matrix.stride,
            line_stride: 0,
            segments: &[0],
        }
    }
}

/// `out = tail(rows * weights)`. It takes as many rows as `out` has, which must be whole lines.
pub fn gemm(rows: Rows, weights: Packed, tail: &EpilogueArgs, out: MatrixMut) {
    let [depth, columns] = weights.packing.size();
    assert_eq!(columns, out.columns);
    tail.assert_fits(out.size());
    if out.rows == 0 {
        return;
    }
    assert!(out.rows.is_multiple_of(rows.per_line) && depth.is_multiple_of(rows.segments.len()));
    let segment_len = depth / rows.segments.len();
    let end = (out.rows / rows.per_line - 1) as u128 * rows.line_stride as u128
        + (rows.per_line - 1) as u128 * rows.stride as u128
        + *rows.segments.iter().max().unwrap_or(&0) as u128
        + segment_len as u128;
    assert!(end <= rows.data.len() as u128);
    // Lines without gaps are one long line, whose tiles need not be cut.
    let is_even = rows.stride.checked_mul(rows.per_line) == Some(rows.line_stride);
    let rows = if is_even { Rows { per_line: out.rows, ..rows } } else { rows };
    // SAFETY: the last segment of the last row is inside `data`, and the other operands fit `out`.
    unsafe { weights.packing.isa.enter(&Gemm { rows, segment_len, weights, tail, out }) }
}

struct Gemm<'a> {
    rows: Rows<'a>,
    segment_len: usize,
    weights: Packed<'a>,
    tail: &'a EpilogueArgs<'a>,
    out: MatrixMut<'a>,
}

impl Routine for Gemm<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: `gemm` checked the operands.
        let done = unsafe { self.skip_zeros::<V>() };
        let Self { rows, weights, out, .. } = self;
        let Packing { depth, panel_width, .. } = weights.packing;
        let fitting = SWEEP / (depth + out.columns / 4) / ROWS_PER_SWEEP;
        let is_streamed = weights.data.len() > RESIDENT_WEIGHTS;
        let sweep = if is_streamed || out.rows < 2 * ROWS_PER_SWEEP {
            out.rows
        } else {
            fitting.max(1) * ROWS_PER_SWEEP
        };
        let (sweeps, panels) = (out.rows.div_ceil(sweep), (out.columns - done).div_ceil(panel_width));
        for index in 0..if panels > 0 { sweeps } else { 0 } {
            let own = index * sweep..out.rows.min((index + 1) * sweep);
            let (ahead, len) = match self.tail.upcoming {
                // Weights are cold in the first sweep. After that, it is the rows of the next sweep that are.
                [] if index == 0 => (None, 0),
                [] => (Some(rows.start(own.end)), own.len().min(out.rows - own.end) * rows.stride),
                hint => (Some(hint[hint.len() / sweeps * index..].as_ptr()), hint.len() / sweeps),
            };
            let mut sweep = Sweep::new::<V>(self, own, ahead, len / panels, panel_width / V::LANES);
            for first_column in (done..out.columns).step_by(panel_width) {
                // SAFETY: the rows and the panel exist.
                unsafe { sweep.panel::<V>(first_column) }
            }
        }
    }
}
