//! Matrix products with packed weights: one family for matmul and for every dense convolution.

mod tile;

use crate::simd::{Routine, Vector};
use crate::{Matrix, MatrixMut, Packed, Tail};
use tile::{MAX_ROWS, Tile};

/// Weights up to this size stay in the second-level cache while rows pass by.
const RESIDENT_WEIGHTS: usize = 128 << 10;
/// Rows per sweep over resident weights: few enough for their inputs and outputs to stay close.
const ROWS_PER_SWEEP: usize = 24;
/// Short rows come in multiples of that, with up to this many elements of inputs and outputs.
const SWEEP: usize = 4 << 10;
/// The part of a panel that every tile of a sweep reads before the next part is touched.
const SLAB: usize = 32 << 10;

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
pub fn gemm(rows: Rows, weights: Packed, tail: &Tail, out: MatrixMut) {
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
    // SAFETY: the last segment of the last row is inside `data`, and the other operands fit `out`.
    unsafe { weights.packing.isa.enter(&Gemm { rows, segment_len, weights, tail, out }) }
}

struct Gemm<'a> {
    rows: Rows<'a>,
    segment_len: usize,
    weights: Packed<'a>,
    tail: &'a Tail<'a>,
    out: MatrixMut<'a>,
}

impl Routine for Gemm<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let streamed = self.weights.data.len() > RESIDENT_WEIGHTS;
        let fitting = SWEEP / (self.weights.packing.depth + self.out.columns) / ROWS_PER_SWEEP;
        let sweep = if streamed || self.out.rows < 4 * ROWS_PER_SWEEP {
            self.out.rows
        } else {
            fitting.max(1) * ROWS_PER_SWEEP
        };
        for first_row in (0..self.out.rows).step_by(sweep) {
            for first_column in (0..self.out.columns).step_by(self.weights.packing.panel_width) {
                // SAFETY: the rows and the panel exist.
                unsafe { self.panel::<V>(first_row, sweep.min(self.out.rows - first_row), first_column) }
            }
        }
    }
}

impl Gemm<'_> {
    /// Multiplies `count` rows by one panel.
    #[inline(always)]
    unsafe fn panel<V: Vector>(&self, first_row: usize, count: usize, first_column: usize) {
        let Self { rows, weights, tail, out, segment_len } = self;
        let depth = weights.packing.depth;
        let columns = weights.packing.panel_width.min(out.columns - first_column);
        let vectors = columns.div_ceil(V::LANES);
        let width = vectors * V::LANES;
        // Tiles of even height: 49 rows are seven tiles of 7, not six of 8 and a slow one of 1.
        let tiles = count.div_ceil(V::TILE_ROWS[vectors - 1]);
        let (height, taller) = (count / tiles, count % tiles);
        let slab_depth =
            if depth * width <= SLAB { depth } else { depth.div_ceil((depth * width).div_ceil(SLAB)) };

        let mut first_k = 0;
        while first_k < depth {
            let steps = slab_depth.min(depth - first_k);
            let slab = weights.data.as_ptr().wrapping_add(first_column * depth + first_k * width);
            // Cold weights come from memory, so the tiles share the job of fetching the next slab.
            let prefetch_step = if first_row == 0 { width.div_ceil(tiles).min(16) } else { 0 };
            let mut tile = Tile {
                rows: [std::ptr::null(); MAX_ROWS],
                repeats: 1,
                advance: 0,
                segments: &rows.segments[first_k / segment_len..],
                segment_len: *segment_len,
                skipped: first_k % segment_len,
                steps,
                weights: slab,
                prefetch: slab.wrapping_add(steps * width),
                prefetch_step,
                resumes: first_k > 0,
                finishes: first_k + steps == depth,
                tail,
                first_row,
                first_column,
                columns,
                out: out.start,
                out_stride: out.stride,
            };
            let (mut line, mut position) = (first_row / rows.per_line, first_row % rows.per_line);
            let mut index = 0;
            while index < tiles {
                let (height, alike) =
                    if index < taller { (height + 1, taller - index) } else { (height, tiles - index) };
                // Within a line one call takes many tiles, since a shallow one costs little more than its call.
                (tile.repeats, tile.advance) =
                    (alike.min((rows.per_line - position) / height).max(1), height * rows.stride);
                for start in &mut tile.rows[..height] {
                    *start =
                        rows.data.as_ptr().wrapping_add(line * rows.line_stride + position * rows.stride);
                    position += 1;
                    if position == rows.per_line {
                        (line, position) = (line + 1, 0);
                    }
                }
                // SAFETY: the tile describes rows, weights and results that `gemm` checked.
                unsafe { tile.run::<V>(height, vectors) };
                position += (tile.repeats - 1) * height;
                if position == rows.per_line {
                    (line, position) = (line + 1, 0);
                }
                (index, tile.first_row) = (index + tile.repeats, tile.first_row + tile.repeats * height);
                tile.prefetch = tile.prefetch.wrapping_add(tile.repeats * steps * prefetch_step);
            }
            first_k += steps;
        }
        let block = out.start.wrapping_add(first_row * out.stride + first_column);
        // SAFETY: the block is the one that the tiles stored.
        unsafe { tail.after_store::<V>(block, [count, columns], out.stride) }
    }
}
