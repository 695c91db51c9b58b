//! Adding an image whose pixels are repeated, without making it.

use crate::simd::{Routine, Vector, for_each_vector};
use crate::{Isa, Matrix};

/// Computes one image row of `x * gate + enlarged(y)`. Without `x` it works in place.
///
/// `y` has a matrix row for each pixel, which is repeated as often as it takes to fill `out`. The gate has one
/// factor for each channel.
pub fn add_enlarged(isa: Isa, x: Option<&[f32]>, gate: Option<&[f32]>, y: Matrix, out: &mut [f32]) {
    assert!(x.is_none_or(|x| x.len() == out.len()));
    assert!(gate.is_none_or(|gate| gate.len() == y.columns));
    let scale = out.len() / (y.rows * y.columns);
    let out = out.as_mut_ptr();
    let x = x.map_or(out.cast_const(), <[f32]>::as_ptr);
    // SAFETY: `x` and `out` have `scale` pixels for each pixel of `y`, and the gate is as long as a pixel.
    unsafe { isa.enter(&UpsampleAdd { x, gate, y, scale, out }) }
}

/// The checked arguments of [`add_enlarged`].
struct UpsampleAdd<'a> {
    /// It may be `out` itself, since each vector is read before it is written.
    x: *const f32,
    gate: Option<&'a [f32]>,
    y: Matrix<'a>,
    /// How often each pixel of `y` is repeated.
    scale: usize,
    out: *mut f32,
}

impl Routine for UpsampleAdd<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { x, gate, y, scale, out } = *self;
        let channels = y.columns;
        for pixel in 0..y.rows * scale {
            let addends = y.data.as_ptr().wrapping_add(pixel / scale * y.stride);
            for_each_vector::<V>(
                channels,
                #[inline(always)]
                // SAFETY: `lanes` are inside a pixel.
                |channel, lanes| unsafe {
                    let factor = match gate {
                        Some(gate) => lanes.load(gate.as_ptr().add(channel)),
                        None => V::splat(1.0),
                    };
                    let at = pixel * channels + channel;
                    let sum = lanes.load(x.add(at)).mul_add(factor, lanes.load(addends.add(channel)));
                    lanes.store(out.add(at), sum);
                },
            );
        }
    }
}
