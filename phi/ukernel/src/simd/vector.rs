//! The vector trait, and the computations that are generic over it.

use std::ops::{Add, Div, Mul, Sub};

/// The [heights of GEMM tiles](Vector::TILE_ROWS) that fit 32 registers of 16 lanes.
pub(super) const AVX512_TILE_ROWS: &[usize] = &[8, 8, 8, 6];

/// The heights that fit 32 registers of 4 lanes, when each row also takes one for its next four elements.
#[cfg(target_arch = "aarch64")]
pub(super) const NEON_TILE_ROWS: &[usize] = &[8, 8, 7];

/// A computation that is generic over instruction set, with its arguments.
pub(crate) trait Routine {
    /// Does the computation with vectors of type `V`.
    ///
    /// # Safety
    /// Every address that the routine's fields describe must be valid for its use.
    unsafe fn run<V: Vector>(&self);
}

/// A register of `f32` lanes.
///
/// The arithmetic is safe to call although it uses instructions that a processor may lack. That is sound because
/// code gets hold of a vector type only through [`Self::enter`], whose caller vouches for those instructions.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    /// The number of vector registers.
    const REGISTERS: usize = 32;
    /// The height of the GEMM tile that is 1, 2, ... vectors wide: what fits the registers.
    const TILE_ROWS: &[usize];
    /// The vectors across the fastest of those tiles.
    const PANEL_VECTORS: usize = Self::TILE_ROWS.len();
    /// Whether a GEMM step is so short that its loop should be unrolled.
    const UNROLLS: bool = false;
    /// Whether it has four lanes and [`Self::mul_add_lane`], so that one load of a row serves four GEMM steps.
    const MULTIPLIES_BY_LANE: bool = false;
    /// Whether a masked load or store costs no more than a plain one, as long as its data is in the cache.
    const MASKS_ARE_FREE: bool = false;
    /// Selects the first lanes of a vector.
    type Mask: Copy;

    /// Runs the routine in a function of its own, compiled for this instruction set.
    ///
    /// # Safety
    /// The processor must have the instruction set, and the routine's own contract must hold.
    unsafe fn enter(routine: &impl Routine);

    /// Selects the first `count` lanes, or all of them if there are fewer.
    fn mask(count: usize) -> Self::Mask;

    /// Loads a vector, which need not be aligned.
    ///
    /// # Safety
    /// [`Self::LANES`] elements must be readable at `from`.
    unsafe fn load(from: *const f32) -> Self;

    /// Stores a vector, which need not be aligned.
    ///
    /// # Safety
    /// [`Self::LANES`] elements must be writable at `to`.
    unsafe fn store(self, to: *mut f32);

    /// Loads the selected lanes. The others are zero, and their memory is not touched.
    ///
    /// # Safety
    /// The selected lanes must be readable at `from`.
    unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self;

    /// Stores the selected lanes. The memory of the others is not touched.
    ///
    /// # Safety
    /// The selected lanes must be writable at `to`.
    unsafe fn store_masked(self, to: *mut f32, mask: Self::Mask);

    /// Keeps the selected lanes and takes the rest from `other`.
    fn masked_or(self, mask: Self::Mask, other: Self) -> Self;

    /// A vector with `value` in every lane.
    fn splat(value: f32) -> Self;
    /// Computes `self * factor + addend`, fused where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The smaller in each lane, or `other` if either is NaN.
    fn min(self, other: Self) -> Self;
    /// The larger in each lane, or `other` if either is NaN.
    fn max(self, other: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// Computes `if self < limit { then } else { otherwise }` in each lane.
    fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self;
    /// Shifts the lowest bits of each lane into the exponent field.
    fn low_bits_as_exponent(self) -> Self;
    fn sum_lanes(self) -> f32;
    fn max_lanes(self) -> f32;
    /// A bit for each lane that is not zero. NaN counts as not zero.
    fn nonzero_lanes(self) -> u64;

    /// Computes `self * factors[LANE] + addend`. It exists only with [`Self::MULTIPLIES_BY_LANE`].
    fn mul_add_lane<const LANE: i32>(self, _factors: Self, _addend: Self) -> Self {
        unreachable!("these instructions take no single lane")
    }

    /// The larger magnitude in each lane. NaN may be lost.
    #[inline(always)]
    fn larger_magnitude(self, other: Self) -> Self {
        self.abs().max(other.abs())
    }

    /// Limits each lane to the range from zero to a positive `max`. NaN may become either limit.
    #[inline(always)]
    fn saturate(self, max: f32) -> Self {
        self.clamp(0.0, max)
    }

    /// Limits each lane to a range. NaN stays NaN.
    #[inline(always)]
    fn clamp(self, min: f32, max: f32) -> Self {
        Self::splat(max).min(Self::splat(min).max(self))
    }
}
