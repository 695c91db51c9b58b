//! The register tile: a few rows times a few vectors of columns.

use crate::Tail;
use crate::simd::{Lanes, Routine, Vector, prefetch};

pub(super) const MAX_ROWS: usize = 8;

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
    /// Whether this is the last slab.
    pub finishes: bool,
    pub tail: &'a Tail<'a>,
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
                            return unsafe { V::enter(&Sized::<$rows, $width>(self)) };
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

struct Sized<'a, const ROWS: usize, const WIDTH: usize>(&'a Tile<'a>);

impl<const ROWS: usize, const WIDTH: usize> Routine for Sized<'_, ROWS, WIDTH> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // A copy, which the compiler knows that no store can change.
        let tail = *self.0.tail;
        for repeat in 0..self.0.repeats {
            // SAFETY: the caller vouches for each of the tiles.
            unsafe { self.once::<V>(repeat, &tail) }
        }
    }
}

impl<const ROWS: usize, const WIDTH: usize> Sized<'_, ROWS, WIDTH> {
    #[inline(always)]
    unsafe fn once<V: Vector>(&self, repeat: usize, tail: &Tail) {
        let tile = self.0;
        let (first_row, out_stride) = (tile.first_row + repeat * ROWS, tile.out_stride);
        let out = tile.out.wrapping_add(first_row * out_stride + tile.first_column);
        let last = Lanes::<V>::First(V::mask(tile.columns - (WIDTH - 1) * V::LANES));
        let mut sums = [[V::splat(0.0); WIDTH]; ROWS];
        // Visits each register with the lanes that it covers and its offset in a matrix.
        macro_rules! each {
            ($stride:expr, |$sum:ident, $lanes:ident, $at:ident| $body:expr) => {
                for row in 0..ROWS {
                    for column in 0..WIDTH {
                        let $lanes = if column + 1 == WIDTH { last } else { Lanes::All };
                        let ($sum, $at) = (&mut sums[row][column], row * $stride + column * V::LANES);
                        $body;
                    }
                }
            };
        }

        // SAFETY: the tile lies inside every operand, and its last vector is masked to the columns.
        unsafe {
            if tile.resumes {
                each!(out_stride, |sum, lanes, at| *sum = lanes.load(out.add(at)));
            } else if let Some(bias) = tail.bias {
                each!(0, |sum, lanes, at| *sum = lanes.load(bias.as_ptr().add(tile.first_column + at)));
            }

            let (mut weights, mut ahead) =
                (tile.weights, tile.prefetch.wrapping_add(repeat * tile.steps * tile.prefetch_step));
            let (mut segment, mut skipped, mut left) = (tile.segments.as_ptr(), tile.skipped, tile.steps);
            while left > 0 {
                let steps = left.min(tile.segment_len - skipped);
                let first = *segment + skipped + repeat * tile.advance;
                macro_rules! step {
                    ($k:expr) => {
                        let mut panel_row = [V::splat(0.0); WIDTH];
                        for column in 0..WIDTH {
                            panel_row[column] = V::load(weights.add(column * V::LANES));
                        }
                        for row in 0..ROWS {
                            let element = V::splat(*tile.rows[row].add($k));
                            for column in 0..WIDTH {
                                sums[row][column] = element.mul_add(panel_row[column], sums[row][column]);
                            }
                        }
                        weights = weights.add(WIDTH * V::LANES);
                    };
                }
                let (mut k, end) = (first, first + steps);
                // Where one request for a cache line serves four steps, they share the loop's overhead too.
                while V::UNROLLS && tile.prefetch_step <= 4 && k + 4 <= end {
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
                (segment, skipped, left) = (segment.add(1), 0, left - steps);
            }

            if tile.finishes {
                if let Some(residual) = tail.residual {
                    let start = residual.data.as_ptr().add(first_row * residual.stride + tile.first_column);
                    each!(residual.stride, |sum, lanes, at| *sum = *sum + lanes.load(start.add(at)));
                }
                tail.before_store(&mut sums);
            }
            each!(out_stride, |sum, lanes, at| lanes.store(out.add(at), *sum));
        }
    }
}
