//! Four lanes on whatever the target always has, such as SSE2 on x86-64.

use wide::{f32x4, u32x4};

use super::{Routine, Vector};

/// The vector that needs no detection.
pub(crate) type Portable = f32x4;

impl Vector for f32x4 {
    const LANES: usize = 4;
    // SSE2 has no multiply-add, so a product needs a register of its own.
    const TILE_ROWS: &[usize] = &[8, 5];
    const REGISTERS: usize = 16;
    /// The number of selected lanes.
    type Mask = usize;

    #[inline(never)]
    unsafe fn enter(routine: &impl Routine) {
        // SAFETY: the caller upholds the routine's contract.
        unsafe { routine.run::<Self>() }
    }

    #[inline(always)]
    fn mask(count: usize) -> Self::Mask {
        count.min(4)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for four lanes.
        Self::from_array(unsafe { from.cast::<[f32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for four lanes.
        unsafe { to.cast::<[f32; 4]>().write(self.to_array()) }
    }

    #[inline(always)]
    unsafe fn load_masked(from: *const f32, mask: usize) -> Self {
        // SAFETY: the caller vouches for the first `mask` lanes.
        unsafe { if mask == 4 { Self::load(from) } else { load_few(from, mask) } }
    }

    #[inline(always)]
    unsafe fn store_masked(self, to: *mut f32, mask: usize) {
        // SAFETY: the caller vouches for the first `mask` lanes.
        unsafe { if mask == 4 { self.store(to) } else { store_few(self, to, mask) } }
    }

    #[inline(always)]
    fn masked_or(self, mask: usize, other: Self) -> Self {
        let lane_indices = Self::from_array([0.0, 1.0, 2.0, 3.0]);
        lane_indices.if_less(Self::splat(mask as f32), self, other)
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self::from_array([value; 4])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        f32x4::mul_add(self, factor, addend)
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.if_less(other, self, other)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        other.if_less(self, self, other)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        f32x4::abs(self)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        f32x4::sqrt(self)
    }

    #[inline(always)]
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
        self.simd_lt(limit).select(then, otherwise)
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        bytemuck::cast(bytemuck::cast::<_, u32x4>(self) << 23)
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        self.reduce_add()
    }

    #[inline(always)]
    fn max_lanes(self) -> f32 {
        self.to_array().into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(always)]
    fn nonzero_lanes(self) -> u64 {
        let zero_lanes = self.simd_eq(Self::splat(0.0)).to_bitmask();
        u64::from(zero_lanes ^ 0b1111)
    }
}

/// Loads fewer than four lanes, and zeroes the rest.
///
/// # Safety
/// `count` elements must be readable at `from`.
#[cold]
unsafe fn load_few(from: *const f32, count: usize) -> f32x4 {
    // SAFETY: the caller vouches for the first `count` lanes.
    f32x4::from_array(std::array::from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { 0.0 }))
}

/// Stores fewer than four lanes.
///
/// # Safety
/// `count` elements must be writable at `to`.
#[cold]
unsafe fn store_few(value: f32x4, to: *mut f32, count: usize) {
    // SAFETY: the caller vouches for the first `count` lanes.
    unsafe { to.copy_from_nonoverlapping(value.as_array().as_ptr(), count) }
}
