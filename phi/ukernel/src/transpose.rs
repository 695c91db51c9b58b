//! Matrix transposition.

use crate::simd::{Routine, Vector};
use crate::{Isa, Matrix, MatrixMut};

/// Writes the transpose of `source`. Bits are preserved, so it serves any 4-byte type.
pub fn transpose(isa: Isa, source: Matrix, target: MatrixMut) {
    assert_eq!([source.columns, source.rows], target.size());
    // SAFETY: both views checked their bounds, and their sizes agree.
    unsafe { isa.enter(&Transpose { source, target }) }
}

struct Transpose<'a> {
    source: Matrix<'a>,
    target: MatrixMut<'a>,
}

impl Routine for Transpose<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { source, target } = self;
        // SAFETY: every index is inside the two views.
        unsafe {
            match (source.rows, target.stride) {
                (1, 1) => self.interleave::<1>(),
                (3, 3) => self.interleave::<3>(),
                _ => self.in_blocks(),
            }
        }
    }
}

impl Transpose<'_> {
    /// Colour planes into pixels. With a constant count the compiler turns this into shuffles.
    #[inline(always)]
    unsafe fn interleave<const PLANES: usize>(&self) {
        let (source, stride) = (self.source.data.as_ptr(), self.source.stride);
        for pixel in 0..self.source.columns {
            for plane in 0..PLANES {
                // SAFETY: the source has `PLANES` rows and the target's rows are dense.
                unsafe {
                    *self.target.start.add(pixel * PLANES + plane) = *source.add(plane * stride + pixel)
                };
            }
        }
    }

    /// Walks down strips one cache line wide, so that each line of the source is fetched once.
    #[inline(always)]
    unsafe fn in_blocks(&self) {
        const STRIP: usize = 16;
        let Self { source, target } = self;
        let from =
            |row: usize, column: usize| source.data.as_ptr().wrapping_add(row * source.stride + column);
        let to = |row: usize, column: usize| target.start.wrapping_add(column * target.stride + row);
        for strip in (0..source.columns).step_by(STRIP) {
            let strip_end = source.columns.min(strip + STRIP);
            for row in (0..source.rows).step_by(4) {
                for column in (strip..strip_end).step_by(4) {
                    let (height, width) = (4.min(source.rows - row), 4.min(strip_end - column));
                    // SAFETY: the `height` x `width` block is inside both views.
                    unsafe {
                        if height == 4 && width == 4 {
                            let block = [0, 1, 2, 3].map(|i| Vector::load(from(row + i, column)));
                            for (i, line) in wide::f32x4::transpose(block).into_iter().enumerate() {
                                line.store(to(row, column + i));
                            }
                        } else {
                            for r in row..row + height {
                                for c in column..column + width {
                                    *to(r, c) = *from(r, c);
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
