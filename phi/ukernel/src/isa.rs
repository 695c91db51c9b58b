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
}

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

    /// One of [`Self::NAMES`].
    pub fn name(self) -> &'static str {
        Self::NAMES[self.0 as usize]
    }

    /// How many `f32` a vector holds.
    pub fn lanes(self) -> usize {
        self.geometry().0
    }

    /// The number of vectors across the widest GEMM tile.
    pub(crate) fn tile_vectors(self) -> usize {
        self.geometry().1.len()
    }

    fn geometry(self) -> (usize, &'static [usize]) {
        match self.0 {
            Kind::Portable => (<Portable as Vector>::LANES, Portable::TILE_ROWS),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => (Avx2::LANES, Avx2::TILE_ROWS),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => (Avx512::LANES, Avx512::TILE_ROWS),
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
            }
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
