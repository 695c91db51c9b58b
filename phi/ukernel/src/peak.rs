//! How fast this core can multiply and add, for profiles to compare with.

use std::hint::black_box;
use std::time::Instant;

use crate::Isa;
use crate::simd::{Routine, Vector};

/// The number of independent sums: enough to hide the latency of a multiply-add.
const SUMS: usize = 12;
/// The multiply-adds of each sum in one run.
const STEPS: usize = 100_000;
/// The number of runs, of which the fastest counts.
const RUNS: usize = 40;

/// Measures floating-point operations a second, in a few short runs that touch no memory.
pub fn peak_flops(isa: Isa) -> f64 {
    let operations = (2 * SUMS * STEPS * isa.lanes()) as f64;
    let mut best = 0.0_f64;
    for _ in 0..RUNS {
        let start = Instant::now();
        // SAFETY: the routine has no addresses.
        unsafe { isa.enter(&MultiplyAdds) };
        best = best.max(operations / start.elapsed().as_secs_f64());
    }
    best
}

/// A loop of multiply-adds that the compiler cannot remove.
struct MultiplyAdds;

impl Routine for MultiplyAdds {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let half = V::splat(black_box(0.5));
        let mut sums = [V::splat(0.0); SUMS];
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
