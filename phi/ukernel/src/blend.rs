//! Reading a channels-last image between its pixels.

use crate::Isa;
use crate::simd::{Routine, Vector, for_each_vector};

/// A pixel's share in a sample.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// Where the pixel starts.
    pub offset: usize,
    /// What it is multiplied by.
    pub weight: f32,
}

/// Fills `out` with `factor` times the weighted sum of some pixels, of which it takes as many channels as it has.
pub fn blend(isa: Isa, image: &[f32], shares: &[Share], factor: f32, out: &mut [f32]) {
    assert!(shares.iter().all(|share| image[share.offset..].len() >= out.len()));
    // SAFETY: every pixel has as many channels as `out`.
    unsafe { isa.enter(&Blend { image, shares, factor, out }) }
}

/// The checked arguments of [`blend`].
struct Blend<'a> {
    image: &'a [f32],
    shares: &'a [Share],
    factor: f32,
    out: *mut [f32],
}

impl Routine for Blend<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller vouches for the pixels.
        unsafe {
            // Most samples have four pixels. They get a copy of the loop that keeps them in registers.
            match *self.shares {
                [a, b, c, d] => self.sum::<V>(&[a, b, c, d]),
                _ => self.sum::<V>(self.shares),
            }
        }
    }
}

impl Blend<'_> {
    /// # Safety
    /// The contract is that of [`Routine::run`], and `shares` must be the routine's own.
    #[inline(always)]
    unsafe fn sum<V: Vector>(&self, shares: &[Share]) {
        let Self { image, factor, out, .. } = *self;
        for_each_vector::<V>(
            out.len(),
            #[inline(always)]
            // SAFETY: `lanes` stay inside the channels.
            |at, lanes| unsafe {
                let mut sum = V::splat(0.0);
                for share in shares {
                    sum = lanes
                        .load(image.as_ptr().add(share.offset + at))
                        .mul_add(V::splat(share.weight), sum);
                }
                lanes.store(out.cast::<f32>().add(at), sum * V::splat(factor));
            },
        );
    }
}
