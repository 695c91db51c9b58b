//! NEON on AArch64: 32 registers of 4 lanes, with multiply-adds that take one factor from any lane.

// Each unsafe block here has the same reason: it calls intrinsics that all of AArch64 has, on addresses that the
// caller vouches for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;

use super::vector::{NEON_TILE_ROWS, Routine, Vector};

/// A vector of NEON.
#[derive(Clone, Copy)]
pub(crate) struct Neon(pub(super) float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Vector for Neon {
    const LANES: usize = 4;
    const TILE_ROWS: &[usize] = NEON_TILE_ROWS;
    const MULTIPLIES_BY_LANE: bool = true;
    /// The number of selected lanes.
    type Mask = usize;

    #[inline(never)]
    unsafe fn enter(routine: &impl Routine) {
        unsafe { routine.run::<Self>() }
    }

    #[inline(always)]
    fn mask(count: usize) -> usize {
        count.min(4)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        unsafe { Self(vld1q_f32(from)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        unsafe { vst1q_f32(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_masked(from: *const f32, count: usize) -> Self {
        unsafe {
            let zeros = vdup_n_f32(0.0);
            Self(match count {
                0 => vcombine_f32(zeros, zeros),
                1 => vcombine_f32(vld1_lane_f32::<0>(from, zeros), zeros),
                2 => vcombine_f32(vld1_f32(from), zeros),
                3 => vcombine_f32(vld1_f32(from), vld1_lane_f32::<0>(from.add(2), zeros)),
                _ => vld1q_f32(from),
            })
        }
    }

    #[inline(always)]
    unsafe fn store_masked(self, to: *mut f32, count: usize) {
        unsafe {
            if count == 4 {
                return self.store(to);
            }
            if count >= 2 {
                vst1_f32(to, vget_low_f32(self.0));
            }
            if count == 1 {
                vst1q_lane_f32::<0>(to, self.0);
            } else if count == 3 {
                vst1q_lane_f32::<2>(to.add(2), self.0);
            }
        }
    }

    #[inline(always)]
    fn masked_or(self, count: usize, other: Self) -> Self {
        unsafe {
            let lane_indices = vld1q_u32([0, 1, 2, 3].as_ptr());
            Self(vbslq_f32(vcltq_u32(lane_indices, vdupq_n_u32(count as u32)), self.0, other.0))
        }
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        unsafe { Self(vdupq_n_f32(value)) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
    }

    #[inline(always)]
    fn mul_add_lane<const LANE: i32>(self, factors: Self, addend: Self) -> Self {
        unsafe { Self(vfmaq_laneq_f32::<LANE>(addend.0, self.0, factors.0)) }
    }

    // NEON's own minimum and maximum give NaN if either operand is, which is not what the trait asks for.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.if_less(other, self, other)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        other.if_less(self, self, other)
    }

    #[inline(always)]
    fn clamp(self, min: f32, max: f32) -> Self {
        unsafe { Self(vminq_f32(vmaxq_f32(self.0, vdupq_n_f32(min)), vdupq_n_f32(max))) }
    }

    #[inline(always)]
    fn abs(self) -> Self {
        unsafe { Self(vabsq_f32(self.0)) }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        unsafe { Self(vsqrtq_f32(self.0)) }
    }

    #[inline(always)]
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
        unsafe { Self(vbslq_f32(vcltq_f32(self.0, limit.0), then.0, otherwise.0)) }
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        unsafe { Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0)))) }
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        unsafe { vaddvq_f32(self.0) }
    }

    #[inline(always)]
    fn max_lanes(self) -> f32 {
        unsafe { vmaxnmvq_f32(self.0) }
    }

    #[inline(always)]
    fn nonzero_lanes(self) -> u64 {
        unsafe {
            let lane_bits = vld1q_u32([1, 2, 4, 8].as_ptr());
            vaddvq_u32(vbicq_u32(lane_bits, vceqzq_f32(self.0))).into()
        }
    }
}
