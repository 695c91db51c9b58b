//! The instruction sets, and the one place that chooses between them.

use std::fmt;

#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512};
use crate::simd::{Portable, Routine, Vector};

/// An instruction set that this processor has. Holding one is the proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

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

impl Isa {
    /// The name of every instruction set on any platform, slowest first.
    pub const NAMES: [&str; 3] = ["portable", "avx2", "avx512"];

    /// The instruction sets of this processor, slowest first. Never empty.
    pub fn available() -> Vec<Self> {
        let candidates = [
            (Kind::Portable, true),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx2, Avx2::is_detected()),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx512, Avx512::is_detected()),
        ];
        candidates.into_iter().filter_map(|(kind, present)| present.then_some(Self(kind))).collect()
    }

    /// For tests: the lanes and tile shapes of AVX-512, made of portable vectors.
    #[cfg(feature = "wide-portable")]
    pub const WIDE_PORTABLE: Self = Self(Kind::WidePortable);

    /// One of [`Self::NAMES`].
    pub fn name(self) -> &'static str {
        #[cfg(feature = "wide-portable")]
        if self == Self::WIDE_PORTABLE {
            return "wide-portable";
        }
        Self::NAMES[self.0 as usize]
    }

    /// How many `f32` a vector holds.
    pub fn lanes(self) -> usize {
        self.geometry().0
    }

    /// The vectors across the fastest GEMM tile, and across the widest.
    pub(crate) fn tile_vectors(self) -> [usize; 2] {
        self.geometry().1
    }

    fn geometry(self) -> (usize, [usize; 2]) {
        fn of<V: Vector>() -> (usize, [usize; 2]) {
            (V::LANES, [V::PANEL, V::TILE_ROWS.len()])
        }
        match self.0 {
            Kind::Portable => of::<Portable>(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => of::<Avx2>(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => of::<Avx512>(),
            #[cfg(feature = "wide-portable")]
            Kind::WidePortable => of::<WidePortable>(),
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
