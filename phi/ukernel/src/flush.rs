//! Removing negligible weights.

use crate::Isa;
use crate::simd::{Bundle, Routine, Vector, for_each_vector};

/// Trained models hold weights so small that their products are denormal, which is many times slower on
/// Intel processors. Beside weights of ordinary size they cannot show in a sum, so there they become zero.
///
/// Tells whether all the weights are finite.
pub fn flush_negligible(isa: Isa, weights: &mut [f32]) -> bool {
    let mut is_finite = false;
    // SAFETY: both pointers come from exclusive borrows.
    unsafe { isa.enter(&Flush { weights, is_finite: &raw mut is_finite }) };
    is_finite
}

struct Flush {
    weights: *mut [f32],
    is_finite: *mut bool,
}

impl Routine for Flush {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        const ORDINARY: f32 = 1e-8;
        const NEGLIGIBLE: f32 = 1e-20;
        let (start, len, zero) = (self.weights.cast::<f32>(), self.weights.len(), Bundle::<V, 2>::splat(0.0));
        let (mut largest, mut largest_negligible, mut probe) = (zero, zero, zero);
        // SAFETY: `lanes` stay inside the weights.
        unsafe {
            for_each_vector(
                len,
                #[inline(always)]
                |at, lanes| {
                    let weights: Bundle<V, 2> = lanes.load(start.add(at));
                    // Zero times anything that is not finite is NaN.
                    probe = zero.mul_add(weights, probe);
                    let size = weights.abs();
                    largest = largest.max(size);
                    largest_negligible =
                        largest_negligible.max(size.if_less(Vector::splat(NEGLIGIBLE), size, zero));
                },
            );
            *self.is_finite = probe.sum_lanes() == 0.0;
            if largest.max_lanes() > ORDINARY && largest_negligible.max_lanes() > 0.0 {
                for_each_vector::<V>(
                    len,
                    #[inline(always)]
                    |at, lanes| {
                        let weights = lanes.load(start.add(at));
                        lanes.store(
                            start.add(at),
                            weights.abs().if_less(V::splat(NEGLIGIBLE), V::splat(0.0), weights),
                        );
                    },
                );
            }
        }
    }
}
