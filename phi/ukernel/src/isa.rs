//! The instruction sets, and the one place that chooses between them.

use std::fmt;

#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512};
use crate::simd::{Portable, Routine, Vector};

/// An instruction set that this processor has. It can only be made by detection, so holding one proves that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

/// The instruction sets of this platform, in the order of [`Isa::NAMES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(feature = "wide-portable")]
    WidePortable,
}

#[cfg(feature = "wide-portable")]
type WidePortable = crate::simd::Bundle<Portable, 4>;

/// The constants of a [`Vector`] that decide how weights are packed.
pub(crate) struct VectorShape {
    pub lanes: usize,
    /// The vectors across the fastest GEMM tile.
    pub fastest_tile: usize,
    /// The vectors across the widest GEMM tile.
    pub widest_tile: usize,
}

impl VectorShape {
    fn of<V: Vector>() -> Self {
        Self { lanes: V::LANES, fastest_tile: V::PANEL_VECTORS, widest_tile: V::TILE_ROWS.len() }
    }
}

impl Isa {
    /// The name of every instruction set on any platform, slowest first.
    pub const NAMES: [&str; 3] = ["portable", "avx2", "avx512"];

    /// The instruction sets of this processor, slowest first. Never empty.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        if Avx512::is_detected() {
            return vec![Self(Kind::Portable), Self(Kind::Avx2), Self(Kind::Avx512)];
        } else if Avx2::is_detected() {
            return vec![Self(Kind::Portable), Self(Kind::Avx2)];
        }
        vec![Self(Kind::Portable)]
    }

    /// A stand-in for tests, which has the lanes and tile shapes of AVX-512 but is made of portable vectors.
    #[cfg(feature = "wide-portable")]
    pub const WIDE_PORTABLE: Self = Self(Kind::WidePortable);

    /// Its name, which is one of [`Self::NAMES`].
    pub fn name(self) -> &'static str {
        #[cfg(feature = "wide-portable")]
        if self == Self::WIDE_PORTABLE {
            return "wide-portable";
        }
        Self::NAMES[self.0 as usize]
    }

    /// How many `f32` a vector holds.
    pub fn lanes(self) -> usize {
        self.shape().lanes
    }

    pub(crate) fn shape(self) -> VectorShape {
        match self.0 {
            Kind::Portable => VectorShape::of::<Portable>(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => VectorShape::of::<Avx2>(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => VectorShape::of::<Avx512>(),
            #[cfg(feature = "wide-portable")]
            Kind::WidePortable => VectorShape::of::<WidePortable>(),
        }
    }

    /// Runs the routine's instance for this instruction set.
    ///
    /// # Safety
    /// The routine's own contract must hold.
    pub(crate) unsafe fn enter(self, routine: &impl Routine) {
        // SAFETY: an `Isa` exists only for instructions that were detected.
        unsafe {
            match self.0 {
                Kind::Portable => Portable::enter(routine),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2 => Avx2::enter(routine),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => Avx512::enter(routine),
                #[cfg(feature = "wide-portable")]
                Kind::WidePortable => WidePortable::enter(routine),
            }
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
