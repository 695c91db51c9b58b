//! A model of AVX-512 VNNI in plain Rust, so that tests reach its layouts on any processor.
//!
//! Its sums are checked: where the real instructions would wrap around and spoil a result, it panics.

use super::traits::{Dot, DotRoutine, IntVector, Word};
use crate::crossing::{self, TRIPLE};
use crate::simd::bundle::Bundle;
use crate::simd::portable::Portable;
use crate::simd::vector::Vector;

const LANES: usize = 16;
/// Tiles have all the widths of AVX-512. They are low, since each further height only adds code to compile.
const TILE_ROWS: &[usize] = &[2, 2, 2, 2];

type Lanes = [i32; LANES];
type Floats = Bundle<Portable, 4>;

fn to_array(values: Floats) -> [f32; LANES] {
    let mut array = [0.0; LANES];
    // SAFETY: the array is as long as the vector.
    unsafe { values.store(array.as_mut_ptr()) };
    array
}

impl IntVector for Lanes {
    type Float = Floats;
    const HAS_FAST_MASKS: bool = true;

    unsafe fn load(from: *const i32) -> Self {
        // SAFETY: the caller vouches for a whole vector.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    unsafe fn store_as_i16(vectors: [Self; 2], to: *mut u8) {
        for (index, &lane) in vectors.as_flattened().iter().enumerate() {
            let limited = lane.clamp(i16::MIN.into(), i16::MAX.into()) as i16;
            // SAFETY: the caller vouches for one vector's bytes.
            unsafe { to.cast::<i16>().add(index).write_unaligned(limited) }
        }
    }

    unsafe fn store_as_i8(vectors: [Self; 4], offset: bool, to: *mut u8) {
        for (index, &lane) in vectors.as_flattened().iter().enumerate() {
            let limited = lane.clamp(i8::MIN.into(), i8::MAX.into());
            let stored = if offset { limited + 128 } else { limited };
            // SAFETY: the caller vouches for one vector's bytes.
            unsafe { to.add(index).write(stored as u8) }
        }
    }

    fn splat(word: i32) -> Self {
        [word; LANES]
    }

    fn round(values: Floats) -> Self {
        to_array(values).map(|value| value.round_ties_even() as i32)
    }

    fn truncate(values: Floats) -> Self {
        to_array(values).map(|value| value as i32)
    }

    fn to_float(self) -> Floats {
        let values = self.map(|lane| lane as f32);
        // SAFETY: the array is as long as the vector.
        unsafe { Floats::load(values.as_ptr()) }
    }
}

/// Adds the dot products of words whose integers have the types `L` and `W`.
#[inline(never)]
fn add_products<L, W>(mut sums: Lanes, left: Lanes, weights: Lanes) -> Lanes
where
    L: bytemuck::Pod + Into<i32>,
    W: bytemuck::Pod + Into<i32>,
{
    let left: &[L] = bytemuck::cast_slice(&left);
    let weights: &[W] = bytemuck::cast_slice(&weights);
    let word_len = left.len() / LANES;
    for index in 0..left.len() {
        let sum = &mut sums[index / word_len];
        *sum = sum.checked_add(left[index].into() * weights[index].into()).expect("a sum overflows");
    }
    sums
}

/// The model of `vpdpwssd`.
pub(crate) struct ModelPairs;

impl Dot for ModelPairs {
    type Int = Lanes;
    const WORD: Word = Word::Pair;
    const TILE_ROWS: &[usize] = TILE_ROWS;

    #[inline(never)]
    unsafe fn enter(routine: &impl DotRoutine) {
        // SAFETY: the caller upholds the routine's contract.
        unsafe { routine.run::<Self>() }
    }

    fn add_products(sums: Lanes, left: Lanes, weights: Lanes) -> Lanes {
        add_products::<i16, i16>(sums, left, weights)
    }
}

/// The model of `vpdpwssd` with `vpaddw`. Its 32-bit sums wrap around, since the excess cancels only in the end.
pub(crate) struct ModelCrossed;

impl Dot for ModelCrossed {
    type Int = Lanes;
    const WORD: Word = Word::CrossedPair;
    const TILE_ROWS: &[usize] = TILE_ROWS;

    #[inline(never)]
    unsafe fn enter(routine: &impl DotRoutine) {
        // SAFETY: the caller upholds the routine's contract.
        unsafe { routine.run::<Self>() }
    }

    fn add_products(sums: Lanes, left: Lanes, weights: Lanes) -> Lanes {
        Self::add_sums(sums, add_products::<i16, i16>([0; LANES], left, weights))
    }

    #[inline(never)]
    fn add_words(mut first: Lanes, second: Lanes) -> Lanes {
        let addends: &[i16] = bytemuck::cast_slice(&second);
        for (sum, &addend) in bytemuck::cast_slice_mut::<_, i16>(&mut first).iter_mut().zip(addends) {
            *sum = sum.checked_add(addend).expect("a sum of two operands overflows");
        }
        first
    }

    fn add_sums(first: Lanes, second: Lanes) -> Lanes {
        std::array::from_fn(|lane| first[lane].wrapping_add(second[lane]))
    }

    unsafe fn excess(words: *const i32, triples: usize) -> i32 {
        // SAFETY: the caller vouches for the triples.
        let words = unsafe { std::slice::from_raw_parts(words, TRIPLE * triples) };
        words
            .chunks_exact(TRIPLE)
            .map(|triple| crossing::dot(triple[0], triple[1]))
            .fold(0, i32::wrapping_add)
    }
}

/// The model of `vpdpbusd`.
pub(crate) struct ModelQuads;

impl Dot for ModelQuads {
    type Int = Lanes;
    const WORD: Word = Word::OffsetQuad;
    const TILE_ROWS: &[usize] = TILE_ROWS;

    #[inline(never)]
    unsafe fn enter(routine: &impl DotRoutine) {
        // SAFETY: the caller upholds the routine's contract.
        unsafe { routine.run::<Self>() }
    }

    fn add_products(sums: Lanes, left: Lanes, weights: Lanes) -> Lanes {
        add_products::<u8, i8>(sums, left, weights)
    }
}
