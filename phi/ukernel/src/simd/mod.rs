//! Vectors. An instruction set is one implementation of [`Vector`] and one variant of [`crate::Isa`].
//!
//! Everything generic over [`Vector`] must be `#[inline(always)]`, closures too: only code inlined into
//! [`Vector::enter`] is compiled with the instruction set enabled.

/// Implements arithmetic operators for a newtype over a register.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ty: $($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$trait for $vector {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the instructions were detected, as `Vector` explains.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bundle;
mod cache;
mod dot;
mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod vector;

pub(crate) use bundle::Bundle;
pub(crate) use cache::{CACHE_LINE, prefetch, prefetch_near};
pub(crate) use dot::*;
pub(crate) use lanes::{Lanes, for_each_vector};
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use portable::Portable;
pub(crate) use vector::{Routine, Vector};
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};
