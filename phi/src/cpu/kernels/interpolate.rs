//! Resizing channels-last images, a pixel's channels at a time.

use std::sync::Arc;

use super::F32;
use super::strip::images;
use super::{dims4, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Interpolate, Sampling};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Resize, "pixels", F32, layout(Layout::Nhwc));

struct Resize(Interpolate);

impl Prepare for Resize {
    type Op = Interpolate;

    fn prepare(op: &Interpolate, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Resize {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Resize {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let [down, across] = [0, 1].map(|axis| self.0.sampler(axis, inputs[0].dims(), outputs[0].dims()));
        let [_, height, width, channels] = dims4(outputs[0].dims());
        let (image, line_len) = (images(inputs[0].data()?, inputs[0].dims()), width * channels);
        context.cpu().split(outputs[0].data_mut()?, line_len, MOVE_COST, |lines, out| {
            let mut previous = None;
            for (i, line) in lines.enumerate() {
                let (image, y) = (image(line / height), down(line % height));
                if previous.replace((line / height, y)) == Some((line / height, y)) {
                    out.copy_within((i - 1) * line_len..i * line_len, i * line_len);
                    continue;
                }
                let pixel = |row: usize, column: usize| {
                    units(image.data, row * image.width + column..row * image.width + column + 1, channels)
                };
                for (position, out) in out[i * line_len..][..line_len].chunks_exact_mut(channels).enumerate()
                {
                    let x = across(position);
                    if self.0.sampling == Sampling::Nearest {
                        out.copy_from_slice(pixel(y.pixels[0], x.pixels[0]));
                        continue;
                    }
                    let [[a, b], [c, d]] = y.pixels.map(|row| x.pixels.map(|column| pixel(row, column)));
                    let blend = |first: f32, second: f32, share: f32| first * (1.0 - share) + second * share;
                    for (out, ((&a, &b), (&c, &d))) in
                        out.iter_mut().zip(a.iter().zip(b).zip(c.iter().zip(d)))
                    {
                        *out = blend(blend(a, b, x.fraction), blend(c, d, x.fraction), y.fraction);
                    }
                }
            }
            Ok(())
        })
    }
}
