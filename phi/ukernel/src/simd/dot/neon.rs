//! The dot product of AArch64, `sdot`.

// Each unsafe block here has the same reason: it calls instructions that were detected, as `Vector` explains, on
// addresses that the caller vouches for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::traits::{Dot, DotRoutine, IntVector, Word, enter_with};
use crate::simd::neon::Neon;
use crate::simd::vector::NEON_TILE_ROWS;

/// The lanes of two vectors in order, each limited to 16 bits.
#[inline(always)]
fn narrow(first: int32x4_t, second: int32x4_t) -> int16x8_t {
    unsafe { vqmovn_high_s32(vqmovn_s32(first), second) }
}

impl IntVector for int32x4_t {
    type Float = Neon;
    const HAS_FAST_MASKS: bool = false;

    #[inline(always)]
    unsafe fn load(from: *const i32) -> Self {
        unsafe { vld1q_s32(from) }
    }

    #[inline(always)]
    unsafe fn store_as_i16([first, second]: [Self; 2], to: *mut u8) {
        unsafe { vst1q_u8(to, vreinterpretq_u8_s16(narrow(first, second))) }
    }

    #[inline(always)]
    unsafe fn store_as_i8([first, second, third, fourth]: [Self; 4], offset: bool, to: *mut u8) {
        unsafe {
            let packed = vqmovn_high_s16(vqmovn_s16(narrow(first, second)), narrow(third, fourth));
            vst1q_u8(to, veorq_u8(vreinterpretq_u8_s8(packed), vdupq_n_u8(if offset { 128 } else { 0 })));
        }
    }

    #[inline(always)]
    fn splat(word: i32) -> Self {
        unsafe { vdupq_n_s32(word) }
    }

    #[inline(always)]
    fn round(values: Neon) -> Self {
        unsafe { vcvtnq_s32_f32(values.0) }
    }

    #[inline(always)]
    fn truncate(values: Neon) -> Self {
        unsafe { vcvtq_s32_f32(values.0) }
    }

    #[inline(always)]
    fn to_float(self) -> Neon {
        unsafe { Neon(vcvtq_f32_s32(self)) }
    }
}

/// `sdot`, both of whose operands are signed.
pub(crate) struct NeonQuads;

impl Dot for NeonQuads {
    type Int = int32x4_t;
    const WORD: Word = Word::Quad;
    const TILE_ROWS: &[usize] = NEON_TILE_ROWS;

    enter_with!("dotprod");

    #[inline(always)]
    fn add_products(sums: int32x4_t, left: int32x4_t, weights: int32x4_t) -> int32x4_t {
        unsafe { sdot::<0>(sums, left, weights) }
    }

    #[inline(always)]
    fn add_lane_products<const LANE: i32>(sums: int32x4_t, left: int32x4_t, weights: int32x4_t) -> int32x4_t {
        unsafe { sdot::<LANE>(sums, left, weights) }
    }
}

/// The by-lane form of the instruction, whose intrinsic is not yet stable.
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot<const LANE: i32>(mut sums: int32x4_t, left: int32x4_t, weights: int32x4_t) -> int32x4_t {
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {weights:v}.16b, {left:v}.4b[{lane}]",
            sums = inout(vreg) sums,
            weights = in(vreg) weights,
            left = in(vreg) left,
            lane = const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
