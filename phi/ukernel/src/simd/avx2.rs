//! AVX2 with FMA: 16 registers of 8 lanes.

// Each unsafe block here has the same reason: it calls intrinsics that were detected, as `Vector` explains, on
// addresses that the caller vouches for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;

use super::{Routine, Vector};

/// A vector of AVX2. Only `Isa` may name it, after [`Self::is_detected`].
#[derive(Clone, Copy)]
pub(crate) struct Avx2(pub(super) __m256);

impl Avx2 {
    /// Whether this processor has every feature that [`Vector::enter`] enables.
    pub(crate) fn is_detected() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
    }
}

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Vector for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const TILE_ROWS: &[usize] = &[8, 6, 4];
    const PANEL_VECTORS: usize = 2;
    const UNROLLS: bool = true;
    type Mask = __m256i;

    #[inline(always)]
    unsafe fn enter(routine: &impl Routine) {
        #[target_feature(enable = "avx2,fma,bmi1,popcnt")]
        #[inline(never)]
        unsafe fn enabled(routine: &impl Routine) {
            unsafe { routine.run::<Avx2>() }
        }
        unsafe { enabled(routine) }
    }

    #[inline(always)]
    fn mask(count: usize) -> Self::Mask {
        unsafe {
            let lane_indices = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count.min(8) as i32), lane_indices)
        }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        unsafe { Self(_mm256_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self {
        unsafe { Self(_mm256_maskload_ps(from, mask)) }
    }

    #[inline(always)]
    unsafe fn store_masked(self, mut to: *mut f32, mask: Self::Mask) {
        unsafe {
            // A masked store is many times slower on AMD processors than plain stores of 4, 2 and 1 lanes.
            let count = _mm256_movemask_ps(_mm256_castsi256_ps(mask)).trailing_ones();
            if count == 8 {
                return self.store(to);
            }
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                rest = _mm256_extractf128_ps::<1>(self.0);
                to = to.add(4);
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                rest = _mm_movehl_ps(rest, rest);
                to = to.add(2);
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }

    #[inline(always)]
    fn masked_or(self, mask: Self::Mask, other: Self) -> Self {
        unsafe { Self(_mm256_blendv_ps(other.0, self.0, _mm256_castsi256_ps(mask))) }
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        unsafe { Self(_mm256_set1_ps(value)) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        unsafe { Self(_mm256_min_ps(self.0, other.0)) }
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        unsafe { Self(_mm256_max_ps(self.0, other.0)) }
    }

    #[inline(always)]
    fn abs(self) -> Self {
        unsafe { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        unsafe { Self(_mm256_sqrt_ps(self.0)) }
    }

    #[inline(always)]
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
        unsafe {
            let less = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, limit.0);
            Self(_mm256_blendv_ps(otherwise.0, then.0, less))
        }
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        unsafe { Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0)))) }
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn max_lanes(self) -> f32 {
        unsafe {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn nonzero_lanes(self) -> u64 {
        unsafe {
            let nonzero = _mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, _mm256_setzero_ps());
            u64::from(_mm256_movemask_ps(nonzero) as u32)
        }
    }

    #[inline(always)]
    fn saturate(self, max: f32) -> Self {
        // Positive floats are ordered like their bits, and integer comparisons leave the multipliers free.
        unsafe {
            let positive = _mm256_max_epi32(_mm256_castps_si256(self.0), _mm256_setzero_si256());
            Self(_mm256_castsi256_ps(_mm256_min_epi32(positive, _mm256_set1_epi32(max.to_bits() as i32))))
        }
    }
}
