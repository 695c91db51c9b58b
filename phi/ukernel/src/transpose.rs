//! Matrix transposition.

use crate::simd::{CACHE_LINE, Routine, Vector, prefetch};
use crate::{Isa, Matrix, MatrixMut};

/// The side of the square blocks that are transposed in registers.
const BLOCK: usize = 4;

/// Writes the transpose of `source`. Bits are preserved, so it serves any 4-byte type.
pub fn transpose(isa: Isa, source: Matrix, target: MatrixMut) {
    assert_eq!([source.columns, source.rows], target.size());
    // SAFETY: both views checked their bounds, and their sizes agree.
    unsafe { isa.enter(&Transpose { source, target }) }
}

/// The checked arguments of [`transpose`].
struct Transpose<'a> {
    source: Matrix<'a>,
    target: MatrixMut<'a>,
}

impl Routine for Transpose<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { source, target } = self;
        // SAFETY: the caller vouches for the views, and the match establishes what `interleave` needs.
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
    /// Turns colour planes into pixels. With a constant count the compiler makes shuffles of this.
    ///
    /// # Safety
    /// The source must have `PLANES` rows, and the target must be its transpose in size, without gaps.
    #[inline(always)]
    unsafe fn interleave<const PLANES: usize>(&self) {
        let source = self.source.data.as_ptr();
        let stride = self.source.stride;
        for pixel in 0..self.source.columns {
            for plane in 0..PLANES {
                // SAFETY: the source has `PLANES` rows and the target's rows are dense.
                unsafe {
                    *self.target.start.add(pixel * PLANES + plane) = *source.add(plane * stride + pixel)
                };
            }
        }
    }

    /// Walks down strips that are one cache line wide, so that each cache line of the source is fetched once.
    ///
    /// # Safety
    /// The target must be the source's transpose in size.
    #[inline(always)]
    unsafe fn in_blocks(&self) {
        let addresses = Addresses {
            source: self.source.data.as_ptr(),
            source_stride: self.source.stride,
            target: self.target.start,
            target_stride: self.target.stride,
        };
        let Matrix { rows, columns, .. } = self.source;
        let blocked_rows = rows - rows % BLOCK;
        let blocked_columns = columns - columns % BLOCK;
        for strip in (0..blocked_columns).step_by(CACHE_LINE) {
            for row in (0..blocked_rows).step_by(BLOCK) {
                // There are more rows than the processor's own prefetcher follows.
                for i in 0..BLOCK {
                    prefetch(addresses.source_of(row + i, strip + 4 * CACHE_LINE));
                }
                // SAFETY: the blocks end within `blocked_rows` and `blocked_columns`.
                unsafe {
                    // A whole strip has a constant number of blocks, so that their loop is unrolled.
                    match blocked_columns - strip {
                        CACHE_LINE.. => addresses.transpose_blocks(row, strip, CACHE_LINE / BLOCK),
                        remaining => addresses.transpose_blocks(row, strip, remaining / BLOCK),
                    }
                }
            }
        }
        // The last rows and columns fill no block, and move one element at a time.
        for column in 0..columns {
            let first_row = if column < blocked_columns { blocked_rows } else { 0 };
            for row in first_row..rows {
                // SAFETY: the element is inside both views.
                unsafe { *addresses.target_of(row, column) = *addresses.source_of(row, column) };
            }
        }
    }
}

/// Where the elements of both matrices are. It is a local copy, which the compiler knows that no store can change.
#[derive(Clone, Copy)]
struct Addresses {
    source: *const f32,
    source_stride: usize,
    target: *mut f32,
    target_stride: usize,
}

impl Addresses {
    #[inline(always)]
    fn source_of(self, row: usize, column: usize) -> *const f32 {
        self.source.wrapping_add(row * self.source_stride + column)
    }

    /// Where the element at this row and column of the source belongs.
    #[inline(always)]
    fn target_of(self, row: usize, column: usize) -> *mut f32 {
        self.target.wrapping_add(column * self.target_stride + row)
    }

    /// Transposes `count` blocks that lie side by side in the source.
    ///
    /// # Safety
    /// The blocks must be inside both matrices.
    #[inline(always)]
    unsafe fn transpose_blocks(self, row: usize, first_column: usize, count: usize) {
        for block in 0..count {
            let column = first_column + BLOCK * block;
            // SAFETY: the caller vouches for the block.
            unsafe {
                let mut rows = [wide::f32x4::ZERO; BLOCK];
                for i in 0..BLOCK {
                    rows[i] = Vector::load(self.source_of(row + i, column));
                }
                let transposed = wide::f32x4::transpose(rows);
                for i in 0..BLOCK {
                    transposed[i].store(self.target_of(row, column + i));
                }
            }
        }
    }
}
