//! The dot products of AVX-512 VNNI.

// Each unsafe block here has the same reason: it calls intrinsics that were detected, as `Vector` explains, on
// addresses that the caller vouches for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::traits::{Dot, DotRoutine, IntVector, Word, enter_with};
use crate::crossing::TRIPLE;
use crate::simd::avx512::Avx512;
use crate::simd::vector::AVX512_TILE_ROWS;

impl IntVector for __m512i {
    type Float = Avx512;
    const HAS_FAST_MASKS: bool = true;

    #[inline(always)]
    unsafe fn load(from: *const i32) -> Self {
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[inline(always)]
    unsafe fn store_as_i16([first, second]: [Self; 2], to: *mut u8) {
        // Packing works on each quarter of a register on its own, so its result has to be put in order.
        unsafe {
            let packed = _mm512_packs_epi32(first, second);
            let order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
            _mm512_storeu_si512(to.cast(), _mm512_permutexvar_epi64(order, packed));
        }
    }

    #[inline(always)]
    unsafe fn store_as_i8([first, second, third, fourth]: [Self; 4], offset: bool, to: *mut u8) {
        unsafe {
            let mut packed =
                _mm512_packs_epi16(_mm512_packs_epi32(first, second), _mm512_packs_epi32(third, fourth));
            if offset {
                packed = _mm512_xor_si512(packed, _mm512_set1_epi8(i8::MIN));
            }
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            _mm512_storeu_si512(to.cast(), _mm512_permutexvar_epi32(order, packed));
        }
    }

    #[inline(always)]
    fn splat(word: i32) -> Self {
        unsafe { _mm512_set1_epi32(word) }
    }

    #[inline(always)]
    fn round(values: Avx512) -> Self {
        unsafe { _mm512_cvtps_epi32(values.0) }
    }

    #[inline(always)]
    fn truncate(values: Avx512) -> Self {
        unsafe { _mm512_cvttps_epi32(values.0) }
    }

    #[inline(always)]
    fn to_float(self) -> Avx512 {
        unsafe { Avx512(_mm512_cvtepi32_ps(self)) }
    }
}

/// `vpdpwssd`.
pub(crate) struct Avx512Pairs;

impl Dot for Avx512Pairs {
    type Int = __m512i;
    const WORD: Word = Word::Pair;
    const TILE_ROWS: &[usize] = AVX512_TILE_ROWS;

    enter_with!("avx512f,avx512vl,avx512dq,avx512bw,avx512vnni,bmi1,popcnt");

    #[inline(always)]
    fn add_products(sums: __m512i, left: __m512i, weights: __m512i) -> __m512i {
        unsafe { vpdpwssd(sums, left, weights) }
    }
}

/// `vpdpwssd` with `vpaddw`.
pub(crate) struct Avx512Crossed;

impl Dot for Avx512Crossed {
    type Int = __m512i;
    const WORD: Word = Word::CrossedPair;
    /// A tile also holds two rows of weights, two words of the left operand, and their two sums.
    const TILE_ROWS: &[usize] = &[8, 8, 7, 5];

    enter_with!("avx512f,avx512vl,avx512dq,avx512bw,avx512vnni,bmi1,popcnt");

    #[inline(always)]
    fn add_products(sums: __m512i, left: __m512i, weights: __m512i) -> __m512i {
        unsafe { vpdpwssd(sums, left, weights) }
    }

    #[inline(always)]
    fn add_words(first: __m512i, second: __m512i) -> __m512i {
        unsafe { _mm512_add_epi16(first, second) }
    }

    #[inline(always)]
    fn add_sums(first: __m512i, second: __m512i) -> __m512i {
        unsafe { _mm512_add_epi32(first, second) }
    }

    #[inline(always)]
    unsafe fn excess(words: *const i32, triples: usize) -> i32 {
        /// The whole triples in a vector, and the lanes in which they start.
        const PER_VECTOR: usize = 5;
        const STARTS: __mmask16 = 0b0001_0010_0100_1001;
        unsafe {
            let mut sums = _mm512_setzero_si512();
            let mut done = 0;
            while done < triples {
                let count = PER_VECTOR.min(triples - done);
                let starts = STARTS >> (TRIPLE * (PER_VECTOR - count));
                let first = words.add(TRIPLE * done);
                sums = vpdpwssd(sums, _mm512_maskz_loadu_epi32(starts, first), Self::Int::load(first.add(1)));
                done += PER_VECTOR;
            }
            _mm512_reduce_add_epi32(sums)
        }
    }
}

/// `vpdpbusd`.
pub(crate) struct Avx512Quads;

impl Dot for Avx512Quads {
    type Int = __m512i;
    const WORD: Word = Word::OffsetQuad;
    const TILE_ROWS: &[usize] = AVX512_TILE_ROWS;

    enter_with!("avx512f,avx512vl,avx512dq,avx512bw,avx512vnni,bmi1,popcnt");

    #[inline(always)]
    fn add_products(sums: __m512i, left: __m512i, weights: __m512i) -> __m512i {
        unsafe { _mm512_dpbusd_epi32(sums, left, weights) }
    }
}

/// The instruction itself. The compiler would split its intrinsic in two, to shorten a chain that a tile hides anyway.
#[target_feature(enable = "avx512f,avx512vnni")]
#[inline]
fn vpdpwssd(mut sums: __m512i, left: __m512i, right: __m512i) -> __m512i {
    unsafe {
        asm!(
            "vpdpwssd {sums}, {left}, {right}",
            sums = inout(zmm_reg) sums,
            left = in(zmm_reg) left,
            right = in(zmm_reg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
