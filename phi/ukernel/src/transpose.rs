//! Matrix transposition.

use crate::simd::{Routine, Vector, prefetch};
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
        // Copies, which the compiler knows that no store can change.
        let (source, start, stride) = (self.source, self.target.start, self.target.stride);
        let from =
            |row: usize, column: usize| source.data.as_ptr().wrapping_add(row * source.stride + column);
        let to = |row: usize, column: usize| start.wrapping_add(column * stride + row);
        // SAFETY: every block and element is inside both views.
        unsafe {
            let block = |row: usize, column: usize| {
                let lines = [0, 1, 2, 3].map(|i| Vector::load(from(row + i, column)));
                for (i, line) in wide::f32x4::transpose(lines).into_iter().enumerate() {
                    line.store(to(row, column + i));
                }
            };
            let [rows, columns] = [source.rows, source.columns].map(|extent| extent - extent % 4);
            for strip in (0..columns).step_by(STRIP) {
                for row in (0..rows).step_by(4) {
                    // There are more rows than the processor follows on its own.
                    (0..4).for_each(|i| prefetch(from(row + i, strip + 4 * STRIP)));
                    match columns - strip {
                        STRIP.. => (0..STRIP / 4).for_each(|i| block(row, strip + 4 * i)),
                        left => (0..left / 4).for_each(|i| block(row, strip + 4 * i)),
                    }
                }
            }
            for column in 0..source.columns {
                for row in if column < columns { rows } else { 0 }..source.rows {
                    *to(row, column) = *from(row, column);
                }
            }
        }
    }
}
