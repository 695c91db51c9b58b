//! Instructions that multiply small integers, and add the products to 32-bit sums.
//!
//! Each lane holds a *word* of two or four integers. One instruction multiplies two words element by element, and
//! adds all the products to the lane's sum. So it does two or four times the work of a `f32` multiply-add.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(feature = "wide-portable")]
mod model;
#[cfg(target_arch = "aarch64")]
mod neon;
mod traits;

#[cfg(feature = "wide-portable")]
pub(crate) use model::{ModelCrossed, ModelPairs, ModelQuads};
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::NeonQuads;
pub(crate) use traits::{Dot, DotRoutine, Float, IntVector, Word};
#[cfg(target_arch = "x86_64")]
pub(crate) use {
    avx2::{Avx2Pairs, Avx2Quads, AvxVnniPairs, AvxVnniQuads},
    avx512::{Avx512Crossed, Avx512Pairs, Avx512Quads},
};
