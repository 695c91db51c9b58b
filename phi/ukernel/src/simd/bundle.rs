//! Several vectors that act as one.
//!
//! A long formula on a bundle has its chains of dependent steps interleaved, so it does not wait on their
//! latency. A bundle of portable vectors also has the width of an instruction set that the processor may lack.

use std::ops::{Add, Div, Mul, Sub};

use super::vector::{AVX512_TILE_ROWS, Routine, Vector};

/// `N` vectors of type `V`, which are called its parts.
#[derive(Clone, Copy)]
pub(crate) struct Bundle<V, const N: usize>([V; N]);

impl<V, const N: usize> Bundle<V, N> {
    #[inline(always)]
    pub(crate) fn parts(self) -> [V; N] {
        self.0
    }
}

/// Builds the bundle whose part `$i` is `$part`. It is a macro because a closure would not be compiled for the instruction set.
macro_rules! parts {
    (|$i:ident| $part:expr) => {{
        let mut parts = [V::splat(0.0); N];
        for $i in 0..N {
            parts[$i] = $part;
        }
        Bundle(parts)
    }};
}

/// Implements methods that apply to each part on its own.
macro_rules! by_part {
    ($($method:ident($($other:ident),*)),*) => {$(
        #[inline(always)]
        fn $method(self $(, $other: Self)*) -> Self {
            parts!(|i| self.0[i].$method($($other.0[i]),*))
        }
    )*};
}

/// Implements arithmetic operators for bundles.
macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<V: Vector, const N: usize> $trait for Bundle<V, N> {
            type Output = Self;
            by_part!($method(other));
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector, const N: usize> Vector for Bundle<V, N> {
    const LANES: usize = V::LANES * N;
    // Only the stand-in for AVX-512 in tests runs a product on bundles.
    const TILE_ROWS: &[usize] = AVX512_TILE_ROWS;
    const MASKS_ARE_FREE: bool = true;
    /// The number of selected lanes.
    type Mask = usize;

    #[inline(never)]
    unsafe fn enter(routine: &impl Routine) {
        // SAFETY: the caller upholds the routine's contract.
        unsafe { routine.run::<Self>() }
    }

    #[inline(always)]
    fn mask(count: usize) -> usize {
        count
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for every lane.
        unsafe { parts!(|i| V::load(from.add(i * V::LANES))) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        for i in 0..N {
            // SAFETY: the caller vouches for every lane.
            unsafe { self.0[i].store(to.add(i * V::LANES)) }
        }
    }

    #[inline(always)]
    unsafe fn load_masked(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for the first `count` lanes.
        unsafe { parts!(|i| V::load_masked(from.wrapping_add(i * V::LANES), part_mask::<V>(count, i))) }
    }

    #[inline(always)]
    unsafe fn store_masked(self, to: *mut f32, count: usize) {
        for i in 0..N {
            // SAFETY: the caller vouches for the first `count` lanes.
            unsafe { self.0[i].store_masked(to.wrapping_add(i * V::LANES), part_mask::<V>(count, i)) }
        }
    }

    #[inline(always)]
    fn masked_or(self, count: usize, other: Self) -> Self {
        parts!(|i| self.0[i].masked_or(part_mask::<V>(count, i), other.0[i]))
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([V::splat(value); N])
    }

    by_part!(mul_add(factor, addend), min(other), max(other), abs(), sqrt());
    by_part!(if_less(limit, then, otherwise), low_bits_as_exponent());

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        let mut sum = self.0[0];
        for i in 1..N {
            sum = sum + self.0[i];
        }
        sum.sum_lanes()
    }

    #[inline(always)]
    fn max_lanes(self) -> f32 {
        let mut peak = self.0[0];
        for i in 1..N {
            peak = peak.max(self.0[i]);
        }
        peak.max_lanes()
    }

    #[inline(always)]
    fn nonzero_lanes(self) -> u64 {
        let mut bits = 0;
        for i in 0..N {
            bits |= self.0[i].nonzero_lanes() << (i * V::LANES);
        }
        bits
    }
}

/// The mask of one part, if the first `count` lanes of the bundle are selected.
#[inline(always)]
fn part_mask<V: Vector>(count: usize, part: usize) -> V::Mask {
    V::mask(count.saturating_sub(part * V::LANES))
}
