//! Resizing channels-last images, a pixel's channels at a time.

use std::sync::Arc;

use super::{F32, dims4, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Interpolate, Sample, Sampling};
use crate::scope::{Budget, Charge};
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
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let image_dims = context.inputs[0].dims();
        let result_dims = context.outputs[0].dims();
        let [_, height, width, channels] = dims4(result_dims);
        Ok(Arc::new(ResizeRows {
            is_nearest: self.0.sampling == Sampling::Nearest,
            down: SampleTable::new(height, self.0.sampler(0, image_dims, result_dims))?,
            across: SampleTable::new(width, self.0.sampler(1, image_dims, result_dims))?,
            channels,
        }))
    }
}

/// Where each position along an axis of the result lies in the image.
struct SampleTable {
    samples: Vec<Sample>,
    /// The table grows with the result, so it counts against the memory limit.
    _charge: Option<Charge>,
}

impl SampleTable {
    fn new(len: usize, sample_at: impl Fn(usize) -> Sample) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<Sample>());
        let _charge = Budget::charge(bytes)?;
        let mut samples = Vec::new();
        enforce!(
            samples.try_reserve_exact(len).is_ok(),
            ResourceExhausted,
            "cannot allocate {bytes} bytes on cpu"
        );
        samples.extend((0..len).map(sample_at));
        Ok(Self { samples, _charge })
    }
}

/// A resizing between given extents.
struct ResizeRows {
    is_nearest: bool,
    down: SampleTable,
    across: SampleTable,
    channels: usize,
}

impl ResizeRows {
    fn pixel<'a>(&self, row: &'a [f32], column: usize) -> &'a [f32] {
        units(row, column..column + 1, self.channels)
    }

    /// Fills a row of the result with the nearest pixels of a row of the image.
    fn pick(&self, row: &[f32], out: &mut [f32]) {
        for (out, sample) in out.chunks_exact_mut(self.channels).zip(&self.across.samples) {
            out.copy_from_slice(self.pixel(row, sample.pixels[0]));
        }
    }

    /// Fills a row of the result that lies between two rows of the image.
    fn blend(&self, upper: &[f32], lower: &[f32], lower_share: f32, out: &mut [f32]) {
        for (out, sample) in out.chunks_exact_mut(self.channels).zip(&self.across.samples) {
            let Sample { pixels: [left, right], fraction: right_share } = *sample;
            let above = self.pixel(upper, left).iter().zip(self.pixel(upper, right));
            let below = self.pixel(lower, left).iter().zip(self.pixel(lower, right));
            let above = above.map(|(&left, &right)| mix(left, right, right_share));
            let below = below.map(|(&left, &right)| mix(left, right, right_share));
            for (out, (above, below)) in out.iter_mut().zip(above.zip(below)) {
                *out = mix(above, below, lower_share);
            }
        }
    }
}

fn mix(first: f32, second: f32, second_share: f32) -> f32 {
    first * (1.0 - second_share) + second * second_share
}

impl Launch for ResizeRows {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let x = inputs[0].data::<f32>()?;
        let [_, image_height, image_width, channels] = dims4(inputs[0].dims());
        let [_, height, width, _] = dims4(outputs[0].dims());
        let image_row_len = image_width * channels;
        let row_len = width * channels;
        context.cpu().split_planes(
            outputs[0].data_mut()?,
            [height, row_len],
            MOVE_COST,
            |image, rows, out| {
                let image_row =
                    |row: usize| &x[(image * image_height + row) * image_row_len..][..image_row_len];
                let samples = &self.down.samples[rows];
                for (index, sample) in samples.iter().enumerate() {
                    let start = index * row_len;
                    let [upper, lower] = sample.pixels;
                    if index > 0 && samples[index - 1] == *sample {
                        // An enlargement repeats rows, and a copy of the last one is quicker than gathering it again.
                        out.copy_within(start - row_len..start, start);
                    } else if self.is_nearest {
                        self.pick(image_row(upper), &mut out[start..][..row_len]);
                    } else {
                        self.blend(
                            image_row(upper),
                            image_row(lower),
                            sample.fraction,
                            &mut out[start..][..row_len],
                        );
                    }
                }
                Ok(())
            },
        )
    }
}
