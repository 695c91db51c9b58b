//! Cutting some rows and a panel into tiles.

use std::ops::Range;

use super::lookahead::Lookahead;
use super::operands::Operands;
use super::tile::{MAX_ROWS, Tile};
use crate::EpilogueArgs;
use crate::simd::{CACHE_LINE, Vector};

/// The most elements in a slab, which every tile of a sweep reads before the next slab is touched.
const SLAB_LEN: usize = 32 << 10;

/// Some rows, on their way through the panels.
pub(super) struct Sweep<'a> {
    operands: &'a Operands<'a>,
    rows: Range<usize>,
    /// Where the first of the rows lies.
    first: Position,
    heights: TileHeights,
    /// The next address of the [`Lookahead`]. Without one, tiles prefetch the next slab of weights.
    ahead: Option<*const f32>,
    /// How far `ahead` moves with each step of a tile.
    ahead_step: usize,
}

/// The place of a matrix row in the left operand's image.
#[derive(Clone, Copy)]
struct Position {
    y: usize,
    x: usize,
}

impl Position {
    /// Moves on by `count` matrix rows, which must not go beyond the end of the image row.
    #[inline(always)]
    fn advance(&mut self, count: usize, width: usize) {
        self.x += count;
        if self.x == width {
            self.y += 1;
            self.x = 0;
        }
    }
}

/// How rows are cut into tiles of even height: 49 rows are seven tiles of 7, not six of 8 and a slow one of 1.
#[derive(Clone, Copy)]
struct TileHeights {
    /// The width of the tiles, which limits their height.
    vectors: usize,
    tiles: usize,
    height: usize,
    /// How many of the first tiles have one row more than `height`.
    taller: usize,
}

impl TileHeights {
    fn new<V: Vector>(rows: usize, vectors: usize) -> Self {
        let tiles = rows.div_ceil(V::TILE_ROWS[vectors - 1]);
        Self { vectors, tiles, height: rows / tiles, taller: rows % tiles }
    }
}

impl<'a> Sweep<'a> {
    /// Plans a sweep of `rows` through `panels` panels, whose steps share out the prefetching of `lookahead`.
    pub fn new<V: Vector>(
        operands: &'a Operands,
        rows: Range<usize>,
        lookahead: Option<Lookahead>,
        panels: usize,
    ) -> Self {
        let packing = operands.weights.packing;
        let heights = TileHeights::new::<V>(rows.len(), packing.panel_width / V::LANES);
        let len_per_panel = lookahead.map_or(0, |lookahead| lookahead.len) / panels;
        let ahead_step = len_per_panel.div_ceil(heights.tiles * packing.depth).min(CACHE_LINE / 4);
        let ahead = lookahead.map(|lookahead| lookahead.start);
        let width = operands.rows.width;
        let first = Position { y: rows.start / width, x: rows.start % width };
        Self { operands, rows, first, heights, ahead, ahead_step }
    }

    /// Multiplies the rows by one panel, a slab at a time.
    ///
    /// # Safety
    /// The sweep's rows must exist, and a panel must start at `first_column`.
    #[inline(always)]
    pub unsafe fn multiply_panel<V: Vector>(&mut self, first_column: usize) {
        let Operands { rows, segment_len, weights, epilogue, out, accumulates } = self.operands;
        let depth = weights.packing.depth;
        let columns = weights.packing.panel_width.min(out.columns - first_column);
        let vectors = columns.div_ceil(V::LANES);
        if vectors != self.heights.vectors {
            self.heights = TileHeights::new::<V>(self.rows.len(), vectors);
        }
        let width = vectors * V::LANES;
        let slab_depth = if depth * width <= SLAB_LEN {
            depth
        } else {
            depth.div_ceil((depth * width).div_ceil(SLAB_LEN))
        };
        let bias_only = EpilogueArgs { bias: epilogue.bias, ..EpilogueArgs::default() };

        let mut first_k = 0;
        while first_k < depth {
            let steps = slab_depth.min(depth - first_k);
            let slab = weights.data.as_ptr().wrapping_add(first_column * depth + first_k * width);
            let prefetch = self.ahead.unwrap_or(slab.wrapping_add(steps * width));
            let prefetch_step = match self.ahead {
                Some(_) => self.ahead_step,
                None => width.div_ceil(self.heights.tiles).min(CACHE_LINE),
            };
            // Most panels are one slab, which is spared the division.
            let first_segment = if first_k == 0 { 0 } else { first_k / segment_len };
            let mut tile = Tile {
                rows: [std::ptr::null(); MAX_ROWS],
                repeats: 1,
                advance: 0,
                segments: &rows.segments[first_segment..],
                segment_len: *segment_len,
                skipped: first_k - first_segment * segment_len,
                steps,
                weights: slab,
                prefetch,
                prefetch_step,
                resumes: first_k > 0 || *accumulates,
                epilogue: if first_k + steps == depth { epilogue } else { &bias_only },
                first_row: self.rows.start,
                first_column,
                columns,
                out: out.start,
                out_stride: out.stride,
            };
            // SAFETY: the tile describes weights and results of the checked operands.
            unsafe { self.multiply_slab::<V>(&mut tile) };
            first_k += steps;
            if self.ahead.is_some() {
                self.ahead = Some(tile.prefetch);
            }
        }
        let stored = out.start.wrapping_add(self.rows.start * out.stride + first_column);
        // SAFETY: the block is the one that the tiles stored.
        unsafe { epilogue.after_store::<V>(stored, self.rows.len(), columns, out.stride) }
    }

    /// Moves the tile down all the rows.
    ///
    /// # Safety
    /// The tile must describe a slab of the weights, and the results for it from the sweep's first row on.
    #[inline(always)]
    unsafe fn multiply_slab<V: Vector>(&self, tile: &mut Tile) {
        let rows = &self.operands.rows;
        let TileHeights { vectors, tiles, height, taller } = self.heights;
        let mut position = self.first;
        let mut index = 0;
        while index < tiles {
            let is_taller = index < taller;
            let height = height + usize::from(is_taller);
            let tiles_of_this_height = if is_taller { taller - index } else { tiles - index };
            // Within an image row one call takes many tiles, since a shallow one costs little more than its call.
            let room = rows.width - position.x;
            tile.repeats = if tiles_of_this_height * height <= room {
                tiles_of_this_height
            } else {
                (room / height).max(1)
            };
            tile.advance = height * rows.stride;
            for start in &mut tile.rows[..height] {
                *start = rows.start_at(position.y, position.x);
                position.advance(1, rows.width);
            }
            // SAFETY: these are rows of the checked operands.
            unsafe { tile.run::<V>(height, vectors) };
            position.advance((tile.repeats - 1) * height, rows.width);
            index += tile.repeats;
            tile.first_row += tile.repeats * height;
            tile.prefetch = tile.prefetch.wrapping_add(tile.repeats * tile.steps * tile.prefetch_step);
        }
    }
}
