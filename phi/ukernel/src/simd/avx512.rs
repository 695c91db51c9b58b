//! AVX-512: 32 registers of 16 lanes, with mask registers.

// Each unsafe block here has the same reason: it calls intrinsics that were detected, as `Vector` explains, on
// addresses that the caller vouches for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;

use super::Avx2;
use super::vector::{AVX512_TILE_ROWS, Routine, Vector};

/// A vector of AVX-512. Only `Isa` may name it, after [`Self::is_detected`].
#[derive(Clone, Copy)]
pub(crate) struct Avx512(pub(super) __m512);

impl Avx512 {
    /// Whether this processor has every feature that [`Vector::enter`] enables.
    pub(crate) fn is_detected() -> bool {
        Avx2::is_detected()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw")
    }
}

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Vector for Avx512 {
    const LANES: usize = 16;
    const TILE_ROWS: &[usize] = AVX512_TILE_ROWS;
    const MASKS_ARE_FREE: bool = true;
    type Mask = __mmask16;

    #[inline(always)]
    unsafe fn enter(routine: &impl Routine) {
        #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw,bmi1,popcnt")]
        #[inline(never)]
        unsafe fn enabled(routine: &impl Routine) {
            unsafe { routine.run::<Avx512>() }
        }
        unsafe { enabled(routine) }
    }

    #[inline(always)]
    fn mask(count: usize) -> Self::Mask {
        ((1_u32 << count.min(16)) - 1) as u16
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        unsafe { Self(_mm512_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self {
        unsafe { Self(_mm512_maskz_loadu_ps(mask, from)) }
    }

    #[inline(always)]
    unsafe fn store_masked(self, to: *mut f32, mask: Self::Mask) {
        unsafe { _mm512_mask_storeu_ps(to, mask, self.0) }
    }

    #[inline(always)]
    fn masked_or(self, mask: Self::Mask, other: Self) -> Self {
        unsafe { Self(_mm512_mask_blend_ps(mask, other.0, self.0)) }
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        unsafe { Self(_mm512_set1_ps(value)) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        unsafe { Self(_mm512_min_ps(self.0, other.0)) }
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        unsafe { Self(_mm512_max_ps(self.0, other.0)) }
    }

    #[inline(always)]
    fn abs(self) -> Self {
        unsafe { Self(_mm512_abs_ps(self.0)) }
    }

    #[inline(always)]
    fn larger_magnitude(self, other: Self) -> Self {
        const ABSOLUTE_MAXIMUM_WITHOUT_SIGN: i32 = 0b1011;
        unsafe { Self(_mm512_range_ps::<ABSOLUTE_MAXIMUM_WITHOUT_SIGN>(self.0, other.0)) }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        unsafe { Self(_mm512_sqrt_ps(self.0)) }
    }

    #[inline(always)]
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
        unsafe {
            let less = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, limit.0);
            Self(_mm512_mask_blend_ps(less, otherwise.0, then.0))
        }
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        unsafe { Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0)))) }
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        unsafe { _mm512_reduce_add_ps(self.0) }
    }

    #[inline(always)]
    fn max_lanes(self) -> f32 {
        unsafe { _mm512_reduce_max_ps(self.0) }
    }

    #[inline(always)]
    fn nonzero_lanes(self) -> u64 {
        unsafe { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self.0, _mm512_setzero_ps()).into() }
    }
}
