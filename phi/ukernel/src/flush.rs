//! Removing negligible weights.

use crate::Isa;
use crate::simd::{Bundle, Routine, Vector, for_each_vector};

/// A weight larger than this is of ordinary size.
const ORDINARY: f32 = 1e-8;
/// A weight smaller than this cannot show in a sum beside an ordinary one.
const NEGLIGIBLE: f32 = 1e-20;

/// Sets negligible weights to zero if there are ordinary ones too, and tells whether all the weights are finite.
///
/// Trained models hold weights so small that their products are denormal, which is many times slower on Intel
/// processors.
pub fn flush_negligible(isa: Isa, weights: &mut [f32]) -> bool {
    let mut is_finite = false;
    // SAFETY: both pointers come from exclusive borrows.
    unsafe { isa.enter(&Flush { weights, is_finite: &raw mut is_finite }) };
    is_finite
}

/// The argument and the result of [`flush_negligible`].
struct Flush {
    weights: *mut [f32],
    is_finite: *mut bool,
}

impl Routine for Flush {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let start = self.weights.cast::<f32>();
        let len = self.weights.len();
        let zero = Bundle::<V, 2>::splat(0.0);
        let mut largest = zero;
        let mut largest_negligible = zero;
        // This sum stays zero unless a weight is infinite or NaN, since zero times those is NaN.
        let mut probe = zero;
        for_each_vector(
            len,
            #[inline(always)]
            |at, lanes| {
                // SAFETY: `lanes` stay inside the weights.
                let weights: Bundle<V, 2> = unsafe { lanes.load(start.add(at)) };
                probe = zero.mul_add(weights, probe);
                let size = weights.abs();
                largest = largest.max(size);
                largest_negligible =
                    largest_negligible.max(size.if_less(Vector::splat(NEGLIGIBLE), size, zero));
            },
        );
        // SAFETY: the caller vouches for the pointer.
        unsafe { *self.is_finite = probe.sum_lanes() == 0.0 };

        if largest.max_lanes() > ORDINARY && largest_negligible.max_lanes() > 0.0 {
            for_each_vector::<V>(
                len,
                #[inline(always)]
                // SAFETY: `lanes` stay inside the weights.
                |at, lanes| unsafe {
                    let weights = lanes.load(start.add(at));
                    let flushed = weights.abs().if_less(V::splat(NEGLIGIBLE), V::splat(0.0), weights);
                    lanes.store(start.add(at), flushed);
                },
            );
        }
    }
}
