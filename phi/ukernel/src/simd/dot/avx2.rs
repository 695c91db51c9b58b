//! Dot products in registers of 256 bits: made of plain AVX2 instructions, or one instruction of AVX-VNNI.

// Each unsafe block here has the same reason: it calls intrinsics that were detected, as `Vector` explains, on
// addresses that the caller vouches for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::traits::{Dot, DotRoutine, IntVector, Word, enter_with};
use crate::simd::avx2::Avx2;

impl IntVector for __m256i {
    type Float = Avx2;
    const HAS_FAST_MASKS: bool = false;

    #[inline(always)]
    unsafe fn load(from: *const i32) -> Self {
        unsafe { _mm256_loadu_si256(from.cast()) }
    }

    #[inline(always)]
    unsafe fn store_as_i16([first, second]: [Self; 2], to: *mut u8) {
        // Packing works on each half of a register on its own, so its result has to be put in order.
        unsafe {
            let packed = _mm256_packs_epi32(first, second);
            _mm256_storeu_si256(to.cast(), _mm256_permute4x64_epi64::<0b11_01_10_00>(packed));
        }
    }

    #[inline(always)]
    unsafe fn store_as_i8([first, second, third, fourth]: [Self; 4], offset: bool, to: *mut u8) {
        unsafe {
            let mut packed =
                _mm256_packs_epi16(_mm256_packs_epi32(first, second), _mm256_packs_epi32(third, fourth));
            if offset {
                packed = _mm256_xor_si256(packed, _mm256_set1_epi8(i8::MIN));
            }
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_storeu_si256(to.cast(), _mm256_permutevar8x32_epi32(packed, order));
        }
    }

    #[inline(always)]
    fn splat(word: i32) -> Self {
        unsafe { _mm256_set1_epi32(word) }
    }

    #[inline(always)]
    fn round(values: Avx2) -> Self {
        unsafe { _mm256_cvtps_epi32(values.0) }
    }

    #[inline(always)]
    fn truncate(values: Avx2) -> Self {
        unsafe { _mm256_cvttps_epi32(values.0) }
    }

    #[inline(always)]
    fn to_float(self) -> Avx2 {
        unsafe { Avx2(_mm256_cvtepi32_ps(self)) }
    }
}

/// `vpmaddwd` and an addition. The products need a register of their own.
pub(crate) struct Avx2Pairs;

impl Dot for Avx2Pairs {
    type Int = __m256i;
    const WORD: Word = Word::Pair;
    const TILE_ROWS: &[usize] = &[8, 6, 3];

    enter_with!("avx2,fma,bmi1,popcnt");

    #[inline(always)]
    fn add_products(sums: __m256i, left: __m256i, weights: __m256i) -> __m256i {
        unsafe { add_pairs(sums, left, weights) }
    }
}

/// `vpmaddubsw`, `vpmaddwd` and an addition.
///
/// The first of those limits each sum of two products to 16 bits. So this is exact only for a left operand from 0 to
/// 127, such as one that follows a ReLU.
pub(crate) struct Avx2Quads;

impl Dot for Avx2Quads {
    type Int = __m256i;
    const WORD: Word = Word::Quad;
    const TILE_ROWS: &[usize] = &[8, 5, 3];

    enter_with!("avx2,fma,bmi1,popcnt");

    #[inline(always)]
    fn add_products(sums: __m256i, left: __m256i, weights: __m256i) -> __m256i {
        unsafe { add_pairs(sums, _mm256_maddubs_epi16(left, weights), _mm256_set1_epi16(1)) }
    }
}

/// `vpdpwssd`.
pub(crate) struct AvxVnniPairs;

impl Dot for AvxVnniPairs {
    type Int = __m256i;
    const WORD: Word = Word::Pair;
    const TILE_ROWS: &[usize] = &[8, 6, 4];

    enter_with!("avx2,fma,bmi1,popcnt,avxvnni");

    #[inline(always)]
    fn add_products(sums: __m256i, left: __m256i, weights: __m256i) -> __m256i {
        unsafe { vpdpwssd(sums, left, weights) }
    }
}

/// `vpdpbusd`.
pub(crate) struct AvxVnniQuads;

impl Dot for AvxVnniQuads {
    type Int = __m256i;
    const WORD: Word = Word::OffsetQuad;
    const TILE_ROWS: &[usize] = &[8, 6, 4];

    enter_with!("avx2,fma,bmi1,popcnt,avxvnni");

    #[inline(always)]
    fn add_products(sums: __m256i, left: __m256i, weights: __m256i) -> __m256i {
        unsafe { _mm256_dpbusd_avx_epi32(sums, left, weights) }
    }
}

/// Adds the dot products of pairs to the sums.
///
/// It is assembly because integer additions may be reordered. Given intrinsics, the compiler adds the products of
/// several steps to each other first, and runs out of registers.
#[target_feature(enable = "avx2")]
#[inline]
fn add_pairs(mut sums: __m256i, left: __m256i, right: __m256i) -> __m256i {
    unsafe {
        asm!(
            "vpmaddwd {products}, {left}, {right}",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums,
            left = in(ymm_reg) left,
            right = in(ymm_reg) right,
            products = lateout(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// The instruction itself. The compiler would split its intrinsic in two, to shorten a chain that a tile hides anyway.
#[target_feature(enable = "avx2,avxvnni")]
#[inline]
fn vpdpwssd(mut sums: __m256i, left: __m256i, right: __m256i) -> __m256i {
    unsafe {
        asm!(
            "{{vex}} vpdpwssd {sums}, {left}, {right}",
            sums = inout(ymm_reg) sums,
            left = in(ymm_reg) left,
            right = in(ymm_reg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
