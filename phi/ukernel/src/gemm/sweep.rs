//! Cutting some rows and a panel into tiles.

use std::ops::Range;

use super::Gemm;
use super::tile::{MAX_ROWS, Tile};
use crate::EpilogueArgs;
use crate::simd::{CACHE_LINE, Vector};

/// The part of a panel that every tile of a sweep reads before the next part is touched.
const SLAB: usize = 32 << 10;

/// Some rows, on their way through the panels.
pub(super) struct Sweep<'a> {
    gemm: &'a Gemm<'a>,
    rows: Range<usize>,
    /// The first row's line, and its place there.
    start: (usize, usize),
    cut: Cut,
    /// What the tiles fetch for later, unless it is the next slab of weights, and how much of it in each step.
    ahead: Option<*const f32>,
    ahead_step: usize,
}

/// Tiles of even height: 49 rows are seven tiles of 7, not six of 8 and a slow one of 1.
#[derive(Clone, Copy)]
struct Cut {
    vectors: usize,
    tiles: usize,
    height: usize,
    /// How many have one more row.
    taller: usize,
}

impl Cut {
    fn new<V: Vector>(rows: usize, vectors: usize) -> Self {
        let tiles = rows.div_ceil(V::TILE_ROWS[vectors - 1]);
        Self { vectors, tiles, height: rows / tiles, taller: rows % tiles }
    }
}

impl<'a> Sweep<'a> {
    pub fn new<V: Vector>(
        gemm: &'a Gemm,
        rows: Range<usize>,
        ahead: Option<*const f32>,
        per_panel: usize,
        vectors: usize,
    ) -> Self {
        let (cut, per_line) = (Cut::new::<V>(rows.len(), vectors), gemm.rows.per_line);
        let ahead_step = per_panel.div_ceil(cut.tiles * gemm.weights.packing.depth).min(CACHE_LINE / 4);
        Self { gemm, start: (rows.start / per_line, rows.start % per_line), rows, cut, ahead, ahead_step }
    }

    #[inline(always)]
    pub unsafe fn panel<V: Vector>(&mut self, first_column: usize) {
        let Gemm { weights, tail, out, segment_len, rows } = self.gemm;
        let depth = weights.packing.depth;
        let columns = weights.packing.panel_width.min(out.columns - first_column);
        let vectors = columns.div_ceil(V::LANES);
        if vectors != self.cut.vectors {
            self.cut = Cut::new::<V>(self.rows.len(), vectors);
        }
        let width = vectors * V::LANES;
        let slab_depth =
            if depth * width <= SLAB { depth } else { depth.div_ceil((depth * width).div_ceil(SLAB)) };

        let (unfinished, mut first_k) = (EpilogueArgs { bias: tail.bias, ..EpilogueArgs::default() }, 0);
        while first_k < depth {
            let steps = slab_depth.min(depth - first_k);
            let slab = weights.data.as_ptr().wrapping_add(first_column * depth + first_k * width);
            let (prefetch, prefetch_step) = match self.ahead {
                Some(ahead) => (ahead, self.ahead_step),
                None => (slab.wrapping_add(steps * width), width.div_ceil(self.cut.tiles).min(CACHE_LINE)),
            };
            let (segment, skipped) =
                if first_k == 0 { (0, 0) } else { (first_k / segment_len, first_k % segment_len) };
            let mut tile = Tile {
                rows: [std::ptr::null(); MAX_ROWS],
                repeats: 1,
                advance: 0,
                segments: &rows.segments[segment..],
                segment_len: *segment_len,
                skipped,
                steps,
                weights: slab,
                prefetch,
                prefetch_step,
                resumes: first_k > 0,
                tail: if first_k + steps == depth { tail } else { &unfinished },
                first_row: self.rows.start,
                first_column,
                columns,
                out: out.start,
                out_stride: out.stride,
            };
            // SAFETY: the tile describes weights and results that `gemm` checked.
            unsafe { self.tiles::<V>(&mut tile) };
            (first_k, self.ahead) = (first_k + steps, self.ahead.and(Some(tile.prefetch)));
        }
        let block = out.start.wrapping_add(self.rows.start * out.stride + first_column);
        // SAFETY: the block is the one that the tiles stored.
        unsafe { tail.after_store::<V>(block, [self.rows.len(), columns], out.stride) }
    }

    /// Moves the tile down all the rows.
    #[inline(always)]
    unsafe fn tiles<V: Vector>(&self, tile: &mut Tile) {
        let (rows, Cut { vectors, tiles, height, taller }) = (&self.gemm.rows, self.cut);
        let ((mut line, mut position), mut index) = (self.start, 0);
        while index < tiles {
            let (height, alike) =
                if index < taller { (height + 1, taller - index) } else { (height, tiles - index) };
            // Within a line one call takes many tiles, since a shallow one costs little more than its call.
            let left = rows.per_line - position;
            tile.repeats = if alike * height <= left { alike } else { (left / height).max(1) };
            tile.advance = height * rows.stride;
            for start in &mut tile.rows[..height] {
                *start = rows.data.as_ptr().wrapping_add(line * rows.line_stride + position * rows.stride);
                position += 1;
                if position == rows.per_line {
                    (line, position) = (line + 1, 0);
                }
            }
            // SAFETY: these are rows that `gemm` checked.
            unsafe { tile.run::<V>(height, vectors) };
            position += (tile.repeats - 1) * height;
            if position == rows.per_line {
                (line, position) = (line + 1, 0);
            }
            (index, tile.first_row) = (index + tile.repeats, tile.first_row + tile.repeats * height);
            tile.prefetch = tile.prefetch.wrapping_add(tile.repeats * tile.steps * tile.prefetch_step);
        }
    }
}
