//! The register tile: a few rows times a few vectors of columns.

use std::sync::atomic::{Ordering, compiler_fence};

use crate::EpilogueArgs;
use crate::simd::{CACHE_LINE, Lanes, Routine, Vector, prefetch};

/// The height of the tallest tile.
pub(super) const MAX_ROWS: usize = 8;

/// The arguments of a tile, or of several of one size that follow each other down the result.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    /// Where each row of the left operand starts, for the first tile.
    pub rows: [*const f32; MAX_ROWS],
    /// The number of tiles.
    pub repeats: usize,
    /// The distance in the left operand between the rows of one tile and those of the next.
    pub advance: usize,
    /// The offsets of a row's segments, from the one in which this slab starts.
    pub segments: &'a [usize],
    pub segment_len: usize,
    /// The elements of the first of those segments that earlier slabs have used.
    pub skipped: usize,
    /// The depth of this slab. Each step adds one term to every sum.
    pub steps: usize,
    /// The slab's first weight.
    pub weights: *const f32,
    /// The next address to prefetch.
    pub prefetch: *const f32,
    /// How far that address moves with each step.
    pub prefetch_step: usize,
    /// Whether `out` holds sums to go on from, such as those of earlier slabs.
    pub resumes: bool,
    /// The epilogue. Only that of the last slab has more than a bias.
    pub epilogue: &'a EpilogueArgs<'a>,
    /// The first tile's first row in the result.
    pub first_row: usize,
    pub first_column: usize,
    pub columns: usize,
    /// The first element of the whole result.
    pub out: *mut f32,
    pub out_stride: usize,
}

impl Tile<'_> {
    /// Calls the instance of this size.
    ///
    /// # Safety
    /// With this size, each of the tiles must lie inside every operand.
    #[inline(always)]
    #[allow(clippy::collapsible_match)] // A guard would not keep an instance from being compiled.
    pub(super) unsafe fn run<V: Vector>(&self, height: usize, vectors: usize) {
        // Each entry is a width in vectors, and then the heights that some instruction set uses with it.
        macro_rules! instances {
            ($($width:literal: $($rows:literal)*;)*) => {
                match (vectors, height) {
                    $($(($width, $rows) => {
                        // A constant condition keeps sizes that do not fit from being compiled.
                        if const { $width <= V::TILE_ROWS.len() && $rows <= V::TILE_ROWS[$width - 1] } {
                            if self.columns == $width * V::LANES {
                                return V::enter(&Instance::<$rows, $width, true>(self));
                            }
                            return V::enter(&Instance::<$rows, $width, false>(self));
                        }
                    })*)*
                    _ => {}
                }
            };
        }
        // SAFETY: the caller vouches for tiles of this size.
        unsafe {
            instances! {
                1: 1 2 3 4 5 6 7 8;
                2: 1 2 3 4 5 6 7 8;
                3: 1 2 3 4 5 6 7 8;
                4: 1 2 3 4 5 6;
            }
        }
        unreachable!("no tile of {height} rows and {vectors} vectors")
    }

    /// Whether one request for a cache line is enough for four steps.
    #[inline(always)]
    fn prefetches_slowly(&self) -> bool {
        self.prefetch_step <= CACHE_LINE / 4
    }

    /// The offset of the first tile's first element in a matrix that is as large as the result.
    #[inline(always)]
    fn corner(&self, stride: usize) -> usize {
        self.first_row * stride + self.first_column
    }
}

/// A tile's part of the residual.
#[derive(Clone, Copy)]
struct Residual {
    start: *const f32,
    stride: usize,
}

/// The code for tiles of `ROWS` rows and `WIDTH` vectors. Unless `WHOLE`, the last vector reaches past the columns.
struct Instance<'a, const ROWS: usize, const WIDTH: usize, const WHOLE: bool>(&'a Tile<'a>);

impl<const ROWS: usize, const WIDTH: usize, const WHOLE: bool> Routine for Instance<'_, ROWS, WIDTH, WHOLE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self(tile) = *self;
        // A shallow tile spends much of its time between its steps, so the common kind has a loop of its own.
        let is_plain = tile.steps == tile.segment_len && tile.segments.len() == 1 && tile.prefetches_slowly();
        // SAFETY: the caller vouches for each of the tiles.
        unsafe {
            if const { WIDTH <= V::TILE_ROWS.len() && ROWS == V::TILE_ROWS[WIDTH - 1] }
                && is_plain
                && !tile.resumes
            {
                Self::compute::<V, true>(*tile);
            } else {
                Self::compute::<V, false>(*tile);
            }
        }
    }
}

impl<const ROWS: usize, const WIDTH: usize, const WHOLE: bool> Instance<'_, ROWS, WIDTH, WHOLE> {
    /// Computes all the tiles. It takes a copy of their arguments, which the compiler knows that no store can change.
    ///
    /// # Safety
    /// Each tile must lie inside every operand. `PLAIN` tiles must have one whole segment, and must not resume.
    #[inline(always)]
    unsafe fn compute<V: Vector, const PLAIN: bool>(tile: Tile) {
        let epilogue = *tile.epilogue;
        let out_stride = tile.out_stride;
        let mut ahead = tile.prefetch;
        let last_lanes = if WHOLE {
            Lanes::All
        } else {
            Lanes::<V>::First(V::mask(tile.columns - (WIDTH - 1) * V::LANES))
        };
        let lanes = |column: usize| if column + 1 == WIDTH { last_lanes } else { Lanes::All };
        let mut out = tile.out.wrapping_add(tile.corner(out_stride));
        let mut residual = epilogue.residual.map(|matrix| Residual {
            start: matrix.data.as_ptr().wrapping_add(tile.corner(matrix.stride)),
            stride: matrix.stride,
        });
        // The distance from `tile.rows` to the rows of the current tile. A plain tile folds its segment into it.
        let mut offset = if PLAIN { tile.segments[0] } else { 0 };

        // SAFETY: each tile lies inside every operand, and its last vector is masked to the columns.
        unsafe {
            let mut bias = [V::splat(0.0); WIDTH];
            if let Some(values) = epilogue.bias {
                for column in 0..WIDTH {
                    bias[column] =
                        lanes(column).load(values.as_ptr().add(tile.first_column + column * V::LANES));
                }
            }
            for _ in 0..tile.repeats {
                let mut sums = [bias; ROWS];
                let mut weights = tile.weights;
                // Visits each sum together with its part of a matrix.
                macro_rules! each_sum {
                    ($start:expr, $stride:expr, |$sum:ident, $part:ident| $body:expr) => {
                        for row in 0..ROWS {
                            for column in 0..WIDTH {
                                let $part = lanes(column).load($start.add(row * $stride + column * V::LANES));
                                let $sum = &mut sums[row][column];
                                $body;
                            }
                        }
                    };
                }
                // Adds the term of element `$k` of each row, and moves on to the next row of the weights.
                macro_rules! step {
                    ($k:expr) => {
                        Self::step(&mut sums, &tile.rows, $k, weights);
                        weights = weights.add(WIDTH * V::LANES);
                    };
                }
                // Adds the terms of `$count` consecutive elements of each row, prefetching as it goes.
                macro_rules! steps {
                    ($first:expr, $count:expr) => {
                        let mut k = $first;
                        let end = k + $count;
                        while V::MULTIPLIES_BY_LANE && k + 4 <= end {
                            prefetch(ahead);
                            Self::four_steps(&mut sums, &tile.rows, k, weights);
                            weights = weights.add(4 * WIDTH * V::LANES);
                            k += 4;
                            ahead = ahead.wrapping_add(4 * tile.prefetch_step);
                        }
                        // Where one request for a cache line serves four steps, they share the loop's overhead too.
                        while (V::UNROLLS || WIDTH <= 2) && (PLAIN || tile.prefetches_slowly()) && k + 4 <= end {
                            prefetch(ahead);
                            step!(k);
                            step!(k + 1);
                            step!(k + 2);
                            step!(k + 3);
                            k += 4;
                            ahead = ahead.wrapping_add(4 * tile.prefetch_step);
                        }
                        for k in k..end {
                            prefetch(ahead);
                            step!(k);
                            ahead = ahead.wrapping_add(tile.prefetch_step);
                        }
                    };
                }

                if let Some(residual) = residual {
                    for row in 0..ROWS {
                        prefetch(residual.start.add(row * residual.stride));
                    }
                }
                if PLAIN {
                    steps!(offset, tile.steps);
                } else {
                    if tile.resumes {
                        each_sum!(out, out_stride, |sum, earlier| *sum = earlier);
                    }
                    let mut segment = tile.segments.as_ptr();
                    let mut skipped = tile.skipped;
                    let mut remaining = tile.steps;
                    while remaining > 0 {
                        let count = remaining.min(tile.segment_len - skipped);
                        steps!(*segment + skipped + offset, count);
                        segment = segment.add(1);
                        skipped = 0;
                        remaining -= count;
                    }
                }
                if let Some(residual) = &mut residual {
                    each_sum!(residual.start, residual.stride, |sum, addend| *sum = *sum + addend);
                    residual.start = residual.start.wrapping_add(ROWS * residual.stride);
                }
                epilogue.store(
                    &sums,
                    #[inline(always)]
                    |row, column, sum| {
                        lanes(column).store(out.add(row * out_stride + column * V::LANES), sum)
                    },
                );
                out = out.wrapping_add(ROWS * out_stride);
                offset += tile.advance;
            }
        }
    }

    /// Takes the steps from `k` to `k + 3`, with one load of each row. The sums are those of four single steps.
    ///
    /// # Safety
    /// The first `ROWS` rows must have those elements, and four rows of the panel must be readable at `weights`.
    #[inline(always)]
    unsafe fn four_steps<V: Vector>(
        sums: &mut [[V; WIDTH]; ROWS],
        rows: &[*const f32; MAX_ROWS],
        k: usize,
        weights: *const f32,
    ) {
        // SAFETY: the caller vouches for both operands.
        unsafe {
            let mut elements = [V::splat(0.0); ROWS];
            for row in 0..ROWS {
                elements[row] = V::load(rows[row].add(k));
            }
            macro_rules! steps {
                ($($lane:literal)*) => {$(
                    for column in 0..WIDTH {
                        let factors = V::load(weights.add(($lane * WIDTH + column) * V::LANES));
                        for row in 0..ROWS {
                            sums[row][column] = factors.mul_add_lane::<$lane>(elements[row], sums[row][column]);
                        }
                    }
                )*};
            }
            steps!(0 1 2 3);
        }
    }

    /// Adds element `k` of each row times one row of the panel.
    ///
    /// # Safety
    /// The first `ROWS` rows must have that element, and `WIDTH` vectors must be readable at `weights`.
    #[inline(always)]
    unsafe fn step<V: Vector>(
        sums: &mut [[V; WIDTH]; ROWS],
        rows: &[*const f32; MAX_ROWS],
        k: usize,
        weights: *const f32,
    ) {
        // SAFETY: the caller vouches for both operands.
        unsafe {
            let mut panel_row = [V::splat(0.0); WIDTH];
            for column in 0..WIDTH {
                panel_row[column] = V::load(weights.add(column * V::LANES));
            }
            for row in 0..ROWS {
                if const { ROWS * WIDTH + WIDTH + 1 == V::REGISTERS } {
                    // With no register to spare the compiler spills a sum. The fence has it take one vector of
                    // weights straight from memory instead.
                    compiler_fence(Ordering::SeqCst);
                    panel_row[0] = V::load(weights);
                }
                let element = V::splat(*rows[row].add(k));
                for column in 0..WIDTH {
                    sums[row][column] = element.mul_add(panel_row[column], sums[row][column]);
                }
            }
        }
    }
}
