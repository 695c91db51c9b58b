//! Walking over a run of elements whose length need not be a multiple of the vector's.

use super::Vector;

/// Calls `body(offset, lanes)` for each vector of a run of `len` elements.
///
/// `lanes` is a constant in the main loop, so that full vectors compile to plain loads and stores.
#[inline(always)]
pub(crate) fn for_each_vector<V: Vector>(len: usize, mut body: impl FnMut(usize, Lanes<V>)) {
    let mut offset = 0;
    while offset + V::LANES <= len {
        body(offset, Lanes::All);
        offset += V::LANES;
    }
    if offset < len {
        body(offset, Lanes::First(V::mask(len - offset)));
    }
}

/// The lanes of a vector that lie inside a run.
#[derive(Clone, Copy)]
pub(crate) enum Lanes<V: Vector> {
    All,
    First(V::Mask),
}

impl<V: Vector> Lanes<V> {
    /// Loads these lanes, and zeroes the others.
    ///
    /// # Safety
    /// These lanes must be readable at `from`.
    #[inline(always)]
    pub(crate) unsafe fn load(self, from: *const f32) -> V {
        // SAFETY: the caller vouches for these lanes.
        unsafe {
            match self {
                Self::All => V::load(from),
                Self::First(mask) => V::load_masked(from, mask),
            }
        }
    }

    /// Stores these lanes of `value`.
    ///
    /// # Safety
    /// These lanes must be writable at `to`.
    #[inline(always)]
    pub(crate) unsafe fn store(self, to: *mut f32, value: V) {
        // SAFETY: the caller vouches for these lanes.
        unsafe {
            match self {
                Self::All => value.store(to),
                Self::First(mask) => value.store_masked(to, mask),
            }
        }
    }

    /// Replaces the lanes outside the run by `padding`.
    #[inline(always)]
    pub(crate) fn pad(self, value: V, padding: f32) -> V {
        match self {
            Self::All => value,
            Self::First(mask) => value.masked_or(mask, V::splat(padding)),
        }
    }
}
