//! The vector trait. An instruction set is one implementation of it and one variant of [`crate::Isa`].
//!
//! The arithmetic is safe to call because a vector type is named only by `Isa`, after detection.
//! Everything generic over [`Vector`] must be `#[inline(always)]`, closures too: only code inlined into
//! [`Vector::enter`] is compiled with the instruction set enabled.

use std::ops::{Add, Div, Mul, Sub};

/// Implements arithmetic operators for a newtype over an x86 register.
#[cfg(target_arch = "x86_64")]
macro_rules! operators {
    ($vector:ty: $($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$trait for $vector {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the instructions were detected; see the module's documentation.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bundle;
mod portable;

pub(crate) use bundle::Bundle;
pub(crate) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

/// In elements.
pub(crate) const CACHE_LINE: usize = 16;

/// What fits 32 registers of 16 lanes.
const AVX512_TILE_ROWS: &[usize] = &[8, 8, 8, 6];

/// A computation that is generic over instruction set, with its arguments.
pub(crate) trait Routine {
    /// # Safety
    /// Every address that the routine's fields describe must be valid for its use.
    unsafe fn run<V: Vector>(&self);
}

pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    const REGISTERS: usize = 32;
    /// The height of the GEMM tile that is 1, 2, ... vectors wide: what fits the registers.
    const TILE_ROWS: &[usize];
    /// The vectors across the fastest of those tiles.
    const PANEL: usize = Self::TILE_ROWS.len();
    /// Whether a GEMM step is short enough for the overhead of its loop to show.
    const UNROLLS: bool = false;
    /// Selects the first lanes of a vector.
    type Mask: Copy;

    /// Runs the routine in a function of its own, compiled for this instruction set.
    unsafe fn enter(routine: &impl Routine);

    /// The first `count` lanes, or all of them if there are fewer.
    fn mask(count: usize) -> Self::Mask;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Other lanes are zero, and their memory is not touched.
    unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self;
    unsafe fn store_masked(self, to: *mut f32, mask: Self::Mask);
    /// Keeps the masked lanes and takes the rest from `other`.
    fn masked_or(self, mask: Self::Mask, other: Self) -> Self;

    fn splat(value: f32) -> Self;
    /// `self * factor + addend`, fused where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Gives `other` if either is NaN.
    fn min(self, other: Self) -> Self;
    /// Gives `other` if either is NaN.
    fn max(self, other: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// `if self < limit { then } else { otherwise }` in each lane.
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self;
    /// Shifts the lowest bits of each lane into the exponent field.
    fn low_bits_as_exponent(self) -> Self;
    fn sum_lanes(self) -> f32;
    fn max_lanes(self) -> f32;
    /// A bit for each lane that is not zero. NaN is not.
    fn nonzero_lanes(self) -> u64;

    /// Limits to the range from zero to a positive `max`. NaN may become either.
    #[inline(always)]
    fn saturate(self, max: f32) -> Self {
        self.clamp(0.0, max)
    }

    /// Limits to a range; NaN stays NaN.
    #[inline(always)]
    fn clamp(self, min: f32, max: f32) -> Self {
        Self::splat(max).min(Self::splat(min).max(self))
    }
}

/// Asks for a cache line in the second-level cache. Any address is allowed.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Calls `body(offset, mask)` for each vector of a run of `len` elements. The mask is a constant in the
/// main loop, so that full vectors compile to plain loads and stores.
#[inline(always)]
pub(crate) fn for_each_vector<V: Vector>(len: usize, mut body: impl FnMut(usize, Lanes<V>)) {
    let mut offset = 0;
    while offset + V::LANES <= len {
        body(offset, Lanes::All);
        offset += V::LANES;
    }
    if offset < len {
        body(offset, Lanes::First(V::mask(len - offset)));
    }
}

/// The lanes of a vector that lie inside a run.
#[derive(Clone, Copy)]
pub(crate) enum Lanes<V: Vector> {
    All,
    First(V::Mask),
}

impl<V: Vector> Lanes<V> {
    #[inline(always)]
    pub(crate) unsafe fn load(self, from: *const f32) -> V {
        // SAFETY: the caller vouches for these lanes.
        unsafe {
            match self {
                Self::All => V::load(from),
                Self::First(mask) => V::load_masked(from, mask),
            }
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn store(self, to: *mut f32, value: V) {
        // SAFETY: the caller vouches for these lanes.
        unsafe {
            match self {
                Self::All => value.store(to),
                Self::First(mask) => value.store_masked(to, mask),
            }
        }
    }

    /// Replaces the lanes outside the run.
    #[inline(always)]
    pub(crate) fn pad(self, value: V, padding: f32) -> V {
        match self {
            Self::All => value,
            Self::First(mask) => value.masked_or(mask, V::splat(padding)),
        }
    }
}
