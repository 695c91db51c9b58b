//! The register tile: a few rows times a few vectors of columns.

use std::sync::atomic::{Ordering, compiler_fence};

use crate::EpilogueArgs;
use crate::simd::{Lanes, Routine, Vector, prefetch};

pub(super) const MAX_ROWS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub rows: [*const f32; MAX_ROWS],
    /// How many tiles of this size follow each other, and the distance between their first rows.
    pub repeats: usize,
    pub advance: usize,
    /// The segments that remain; earlier slabs have used `skipped` elements of the first.
    pub segments: &'a [usize],
    pub segment_len: usize,
    pub skipped: usize,
    /// The depth of this slab.
    pub steps: usize,
    pub weights: *const f32,
    pub prefetch: *const f32,
    pub prefetch_step: usize,
    /// Whether `out` holds the sums of earlier slabs.
    pub resumes: bool,
    /// Only the last slab has more than a bias.
    pub tail: &'a EpilogueArgs<'a>,
    pub first_row: usize,
    pub first_column: usize,
    pub columns: usize,
    pub out: *mut f32,
    pub out_stride: usize,
}

impl Tile<'_> {
    /// Calls the instance of this size.
    #[inline(always)]
    #[allow(clippy::collapsible_match)] // A guard would not keep an instance from being compiled.
    pub(super) unsafe fn run<V: Vector>(&self, height: usize, vectors: usize) {
        macro_rules! instances {
            ($($width:literal: $($rows:literal)*;)*) => {
                match (vectors, height) {
                    $($(($width, $rows) => {
                        // A constant condition keeps sizes that do not fit from being compiled.
                        if const { $width <= V::TILE_ROWS.len() && $rows <= V::TILE_ROWS[$width - 1] } {
                            // SAFETY: the caller vouches for a tile of this size.
                            return unsafe { match self.columns == $width * V::LANES {
                                true => V::enter(&Sized::<$rows, $width, true>(self)),
                                false => V::enter(&Sized::<$rows, $width, false>(self)),
                            } };
                        }
                    })*)*
                    _ => {}
                }
            };
        }
        instances! {
            1: 1 2 3 4 5 6 7 8;
            2: 1 2 3 4 5 6 7 8;
            3: 1 2 3 4 5 6 7 8;
            4: 1 2 3 4 5 6;
        }
        unreachable!("no tile of {height} rows and {vectors} vectors")
    }
}

/// Unless it is `WHOLE`, its last vector reaches past the columns.
struct Sized<'a, const ROWS: usize, const WIDTH: usize, const WHOLE: bool>(&'a Tile<'a>);

impl<const ROWS: usize, const WIDTH: usize, const WHOLE: bool> Routine for Sized<'_, ROWS, WIDTH, WHOLE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let tile = self.0;
        // A shallow tile spends much of its time between its steps, so the common kind has a loop of its own.
        let is_plain = tile.steps == tile.segment_len && tile.segments.len() == 1 && tile.prefetch_step <= 4;
        // SAFETY: the caller vouches for each of the tiles.
        unsafe {
            match const { WIDTH <= V::TILE_ROWS.len() && ROWS == V::TILE_ROWS[WIDTH - 1] }
                && is_plain
                && !tile.resumes
            {
                true => Self::repeat::<V, true>(*tile),
                false => Self::repeat::<V, false>(*tile),
            }
        }
    }
}

impl<const ROWS: usize, const WIDTH: usize, const WHOLE: bool> Sized<'_, ROWS, WIDTH, WHOLE> {
    /// It takes copies, which the compiler knows that no store can change.
    #[inline(always)]
    unsafe fn repeat<V: Vector, const PLAIN: bool>(tile: Tile) {
        let (tail, out_stride, mut ahead) = (*tile.tail, tile.out_stride, tile.prefetch);
        let last = if WHOLE {
            Lanes::All
        } else {
            Lanes::<V>::First(V::mask(tile.columns - (WIDTH - 1) * V::LANES))
        };
        let lanes = |column: usize| if column + 1 == WIDTH { last } else { Lanes::All };
        let corner = |stride: usize| tile.first_row * stride + tile.first_column;
        let mut out = tile.out.wrapping_add(corner(out_stride));
        let mut residual = tail
            .residual
            .map(|matrix| (matrix.data.as_ptr().wrapping_add(corner(matrix.stride)), matrix.stride));
        let mut offset = if PLAIN { tile.segments[0] } else { 0 };

        // SAFETY: each tile lies inside every operand, and its last vector is masked to the columns.
        unsafe {
            let mut bias = [V::splat(0.0); WIDTH];
            if let Some(values) = tail.bias {
                for column in 0..WIDTH {
                    bias[column] =
                        lanes(column).load(values.as_ptr().add(tile.first_column + column * V::LANES));
                }
            }
            for _ in 0..tile.repeats {
                let (mut sums, mut weights) = ([bias; ROWS], tile.weights);
                // Visits each register with its part of a matrix.
                macro_rules! each {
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
                macro_rules! step {
                    ($k:expr) => {
                        Self::step(&mut sums, &tile.rows, $k, weights);
                        weights = weights.add(WIDTH * V::LANES);
                    };
                }
                macro_rules! steps {
                    ($first:expr, $count:expr) => {
                        let (mut k, end) = ($first, $first + $count);
                        // Where one request for a cache line serves four steps, they share the loop's overhead too.
                        while V::UNROLLS && (PLAIN || tile.prefetch_step <= 4) && k + 4 <= end {
                            prefetch(ahead);
                            step!(k);
                            step!(k + 1);
                            step!(k + 2);
                            step!(k + 3);
                            (k, ahead) = (k + 4, ahead.wrapping_add(4 * tile.prefetch_step));
                        }
                        for k in k..end {
                            prefetch(ahead);
                            step!(k);
                            ahead = ahead.wrapping_add(tile.prefetch_step);
                        }
                    };
                }

                if let Some((start, stride)) = residual {
                    (0..ROWS).for_each(|row| prefetch(start.add(row * stride)));
                }
                if PLAIN {
                    steps!(offset, tile.steps);
                } else {
                    if tile.resumes {
                        each!(out, out_stride, |sum, earlier| *sum = earlier);
                    }
                    let (mut segment, mut skipped, mut left) =
                        (tile.segments.as_ptr(), tile.skipped, tile.steps);
                    while left > 0 {
                        let count = left.min(tile.segment_len - skipped);
                        steps!(*segment + skipped + offset, count);
                        (segment, skipped, left) = (segment.add(1), 0, left - count);
                    }
                }
                if let Some((start, stride)) = &mut residual {
                    each!(start, *stride, |sum, addend| *sum = *sum + addend);
                    *start = start.wrapping_add(ROWS * *stride);
                }
                tail.store(
                    &sums,
                    #[inline(always)]
                    |row, column, sum| {
                        lanes(column).store(out.add(row * out_stride + column * V::LANES), sum)
                    },
                );
                (out, offset) = (out.wrapping_add(ROWS * out_stride), offset + tile.advance);
            }
        }
    }

    /// Adds element `k` of each row times one row of the panel.
    #[inline(always)]
    unsafe fn step<V: Vector>(
        sums: &mut [[V; WIDTH]; ROWS],
        rows: &[*const f32; MAX_ROWS],
        k: usize,
        weights: *const f32,
    ) {
        // SAFETY: the caller vouches for both.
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
