//! How fast this core can multiply and add, for profiles to compare with.

use std::hint::black_box;
use std::time::Instant;

use crate::Isa;
use crate::simd::{Routine, Vector};

/// Enough independent sums to hide the latency of a multiply-add.
const SUMS: usize = 12;
const STEPS: usize = 100_000;

/// Floating-point operations a second: the best of a few short runs that touch no memory.
pub fn peak_flops(isa: Isa) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        // SAFETY: the routine has no addresses.
        unsafe { isa.enter(&Spin) };
        (2 * SUMS * STEPS * isa.lanes()) as f64 / start.elapsed().as_secs_f64()
    };
    (0..40).map(rate).fold(0.0, f64::max)
}

struct Spin;

impl Routine for Spin {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let (half, mut sums) = (V::splat(black_box(0.5)), [V::splat(0.0); SUMS]);
        for sum in &mut sums {
            *sum = V::splat(black_box(1.0));
        }
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = sum.mul_add(half, half);
            }
        }
        for sum in sums {
            black_box(sum.sum_lanes());
        }
    }
}
