//! Group and instance normalisation of channels-last images.
//!
//! One pass over the images finds each channel's moments, in parts of some pixels. Those are merged into each group's,
//! and a second pass scales the channels.

use std::sync::Arc;

use ukernel::{Activation, ColumnScales, Matrix};

use super::division::pieces;
use super::{F32, dims4, units, unless_overwritten, vector_form};
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::GroupNorm;
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Groups, "channels", F32, layout(Layout::Nhwc));

/// The elements that are read twice in a row, so that they should stay in the first-level cache.
const PIECE_LEN: usize = 4 << 10;
/// The pixels that have moments of their own. It is fixed, so that no sum depends on the threads.
const PART_PIXELS: usize = 128;

struct Groups {
    op: GroupNorm,
    activation: Option<Activation>,
}

impl Prepare for Groups {
    type Op = GroupNorm;

    fn supports(op: &GroupNorm, context: &PrepareContext) -> Result<(), Decline> {
        Self::prepare(op, context)?;
        Ok(())
    }

    fn prepare(op: &GroupNorm, _: &PrepareContext) -> Result<Self, Decline> {
        let activation = match op.activation {
            Some(function) => Some(vector_form(function).ok_or("the activation has no vector form")?),
            None => None,
        };
        Ok(Self { op: op.clone(), activation })
    }
}

impl Kernel for Groups {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let [batch, height, width, channels] = dims4(context.inputs[0].dims());
        Ok(Arc::new(GroupsLaunch { kernel: self, batch, pixels: height * width, channels }))
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }
}

/// A [`Groups`] for images of one size.
struct GroupsLaunch {
    kernel: Arc<Groups>,
    batch: usize,
    pixels: usize,
    channels: usize,
}

impl Launch for GroupsLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let x = unless_overwritten(inputs[0])?;
        let out = outputs[0].data_mut::<f32>()?;
        // Each image has a row of centres, one of factors and one of addends.
        let coefficients_len = 3 * self.channels;
        cpu.with_scratch(self.batch * (self.moments_len() + coefficients_len), |scratch| {
            let (moments, coefficients) = scratch.split_at_mut(self.batch * self.moments_len());
            self.find_moments(cpu, x.unwrap_or(out), moments)?;
            cpu.split(coefficients, coefficients_len, self.parts() * MOVE_COST, |images, coefficients| {
                for (image, coefficients) in images.zip(coefficients.chunks_exact_mut(coefficients_len)) {
                    let moments = units(moments, image..image + 1, self.moments_len());
                    self.find_coefficients(moments, inputs, coefficients)?;
                }
                Ok(())
            })?;
            self.scale(cpu, x, coefficients, out)
        })
    }
}

impl GroupsLaunch {
    /// The number of parts in an image.
    fn parts(&self) -> usize {
        self.pixels.div_ceil(PART_PIXELS)
    }

    /// The moments of an image. Each part has a row of means, and one of sums of squared distances from them.
    fn moments_len(&self) -> usize {
        self.parts() * 2 * self.channels
    }

    fn find_moments(&self, cpu: &CpuContext, x: &[f32], moments: &mut [f32]) -> Result<()> {
        let Self { pixels, channels, .. } = *self;
        let work = pixels.min(PART_PIXELS) * MOVE_COST / 2;
        cpu.split_planes(moments, [self.parts(), 2 * channels], work, |image, parts, moments| {
            let image = units(x, image..image + 1, pixels * channels);
            let parts = image[parts.start * PART_PIXELS * channels..].chunks(PART_PIXELS * channels);
            for (part, moments) in parts.zip(moments.chunks_exact_mut(2 * channels)) {
                let (means, squares) = moments.split_at_mut(channels);
                ukernel::column_moments(cpu.isa(), Matrix::new(part, channels), means, squares);
            }
            Ok(())
        })
    }

    /// Works out the coefficients of one image from its moments.
    fn find_coefficients(&self, moments: &[f32], inputs: &[&DenseTensor], out: &mut [f32]) -> Result<()> {
        let op = &self.kernel.op;
        let channels = self.channels;
        let (centres, rest) = out.split_at_mut(channels);
        let (factors, addends) = rest.split_at_mut(channels);
        for group in pieces(0..channels, op.channels_per_group(channels)) {
            // Distances from one of the means are summed, so that a large mean does not cancel.
            let origin = f64::from(moments[group.start]);
            let mut total = 0.0;
            let mut total_of_squares = 0.0;
            for (part, moments) in pieces(0..self.pixels, PART_PIXELS).zip(moments.chunks_exact(2 * channels))
            {
                let weight = part.len() as f64;
                for channel in group.clone() {
                    let distance = f64::from(moments[channel]) - origin;
                    total += weight * distance;
                    total_of_squares += weight * distance * distance + f64::from(moments[channels + channel]);
                }
            }
            let count = (self.pixels * group.len()) as f64;
            let variance = total_of_squares / count - (total / count).powi(2);
            centres[group.clone()].fill((origin + total / count) as f32);
            factors[group].fill((variance + f64::from(op.epsilon)).sqrt().recip() as f32);
        }
        if let Some(scale) = op.scale_in(inputs) {
            for (factor, scale) in factors.iter_mut().zip(scale.data::<f32>()?) {
                *factor *= scale;
            }
        }
        match op.shift_in(inputs) {
            Some(shift) => addends.copy_from_slice(shift.data()?),
            None => addends.fill(0.0),
        }
        Ok(())
    }

    /// Applies the coefficients and the activation. Without `x` it works in place.
    fn scale(
        &self,
        cpu: &CpuContext,
        x: Option<&[f32]>,
        coefficients: &[f32],
        out: &mut [f32],
    ) -> Result<()> {
        let Self { pixels, channels, .. } = *self;
        let piece_pixels = PIECE_LEN.div_ceil(channels);
        cpu.split_planes(out, [pixels, channels], 2 * MOVE_COST, |image, own, out| {
            let row = |index: usize| &coefficients[(3 * image + index) * channels..][..channels];
            let scales = ColumnScales { centres: row(0), factors: row(1), addends: row(2) };
            for (piece, out) in pieces(own, piece_pixels).zip(out.chunks_mut(piece_pixels * channels)) {
                let source = x.map(|x| units(&x[image * pixels * channels..], piece, channels));
                ukernel::scale_columns(cpu.isa(), source, scales, out);
                if let Some(activation) = self.kernel.activation {
                    ukernel::map(cpu.isa(), activation, None, None, out);
                }
            }
            Ok(())
        })
    }
}
