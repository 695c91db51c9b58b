//! Adding an image whose pixels are repeated, without making it.

use crate::simd::{Routine, Vector, for_each_vector};
use crate::{Isa, Matrix};

/// One line of `x * gate + y`, where each row of `y` serves as many pixels as fill `out`. Without `x` it works in
/// place.
pub fn add_enlarged(isa: Isa, x: Option<&[f32]>, gate: Option<&[f32]>, y: Matrix, out: &mut [f32]) {
    assert!(x.is_none_or(|x| x.len() == out.len()) && gate.is_none_or(|gate| gate.len() == y.columns));
    let (scale, out) = (out.len() / (y.rows * y.columns), out.as_mut_ptr());
    // SAFETY: `x` and `out` have `scale` pixels for each row of `y`, and the gate has one.
    unsafe { isa.enter(&UpsampleAdd { x: x.map_or(out.cast_const(), <[f32]>::as_ptr), gate, y, scale, out }) }
}

struct UpsampleAdd<'a> {
    x: *const f32,
    gate: Option<&'a [f32]>,
    y: Matrix<'a>,
    scale: usize,
    out: *mut f32,
}

impl Routine for UpsampleAdd<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { x, gate, y, scale, out } = *self;
        for pixel in 0..y.rows * scale {
            let addends = y.data.as_ptr().wrapping_add(pixel / scale * y.stride);
            for_each_vector::<V>(
                y.columns,
                #[inline(always)]
                // SAFETY: `lanes` are inside a pixel.
                |channel, lanes| unsafe {
                    let factor = match gate {
                        Some(gate) => lanes.load(gate.as_ptr().add(channel)),
                        None => V::splat(1.0),
                    };
                    let at = pixel * y.columns + channel;
                    lanes.store(
                        out.add(at),
                        lanes.load(x.add(at)).mul_add(factor, lanes.load(addends.add(channel))),
                    );
                },
            );
        }
    }
}
