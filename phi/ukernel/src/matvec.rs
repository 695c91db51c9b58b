//! Products of a vector with a matrix that is read where it lies, since packing it would cost more than they do.

use crate::simd::{Bundle, CACHE_LINE, Routine, Vector, for_each_vector, prefetch};
use crate::{Isa, Matrix};

/// How many rows ahead the matrix is prefetched. Its rows may be further apart than the processor follows.
const LOOKAHEAD_ROWS: usize = 16;

/// Computes `out = scale * matrix * vector`.
pub fn dot_rows(isa: Isa, matrix: Matrix, vector: &[f32], scale: f32, out: &mut [f32]) {
    assert_eq!([matrix.rows, matrix.columns], [out.len(), vector.len()]);
    // SAFETY: the view checked its bounds, and the sizes agree.
    unsafe { isa.enter(&DotRows { matrix, vector, scale, out: out.as_mut_ptr() }) }
}

/// Sets `out` to the sum of the matrix's rows, each times its share.
pub fn mix_rows(isa: Isa, matrix: Matrix, shares: &[f32], out: &mut [f32]) {
    assert_eq!([matrix.rows, matrix.columns], [shares.len(), out.len()]);
    // SAFETY: the view checked its bounds, and the sizes agree.
    unsafe { isa.enter(&MixRows { matrix, shares, out: out.as_mut_ptr() }) }
}

/// The checked arguments of [`dot_rows`].
struct DotRows<'a> {
    matrix: Matrix<'a>,
    vector: &'a [f32],
    scale: f32,
    out: *mut f32,
}

impl Routine for DotRows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { matrix: Matrix { data, rows, columns, stride }, vector, scale, out } = *self;
        for row in 0..rows {
            let start = data.as_ptr().wrapping_add(row * stride);
            let mut sums = V::splat(0.0);
            for_each_vector::<V>(
                columns,
                #[inline(always)]
                // SAFETY: `lanes` stay inside the row, and the vector is as long as a row.
                |at, lanes| unsafe {
                    prefetch(start.wrapping_add(LOOKAHEAD_ROWS * stride + at));
                    sums = lanes.load(start.add(at)).mul_add(lanes.load(vector.as_ptr().add(at)), sums);
                },
            );
            // SAFETY: `out` has an element for each row.
            unsafe { *out.add(row) = scale * sums.sum_lanes() };
        }
    }
}

/// The checked arguments of [`mix_rows`].
struct MixRows<'a> {
    matrix: Matrix<'a>,
    shares: &'a [f32],
    out: *mut f32,
}

impl Routine for MixRows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller vouches for the operands.
        unsafe {
            // Wider steps pass down the rows less often.
            if self.matrix.columns > 2 * V::LANES {
                self.in_steps::<Bundle<V, 4>>()
            } else {
                self.in_steps::<Bundle<V, 2>>()
            }
        }
    }
}

impl MixRows<'_> {
    /// # Safety
    /// The contract is that of [`Routine::run`].
    #[inline(always)]
    unsafe fn in_steps<V: Vector>(&self) {
        let Self { matrix: Matrix { data, columns, stride, .. }, shares, out } = *self;
        for_each_vector::<V>(
            columns,
            #[inline(always)]
            // SAFETY: `lanes` stay inside a row, and there is a row for each share.
            |at, lanes| unsafe {
                let mut sums = V::splat(0.0);
                for (row, &share) in shares.iter().enumerate() {
                    let start = data.as_ptr().add(row * stride + at);
                    for line in 0..V::LANES.div_ceil(CACHE_LINE) {
                        prefetch(start.wrapping_add(LOOKAHEAD_ROWS * stride + line * CACHE_LINE));
                    }
                    sums = lanes.load(start).mul_add(V::splat(share), sums);
                }
                lanes.store(out.add(at), sums);
            },
        );
    }
}
