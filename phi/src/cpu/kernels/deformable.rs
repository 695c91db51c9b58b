//! The patches of a deformable convolution, from a channels-last image. A sample's pixels serve many channels.

use std::sync::Arc;

use ukernel::{Isa, Share};

use super::neighbours::neighbours;
use super::{F32, dims4, reference_launch, units};
use crate::cpu::MOVE_COST;
use crate::cpu::split::{Segment, segments};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{DeformedPatches, WindowAxis};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Sampler, "pixels", F32, layout(Layout::Nhwc));

struct Sampler(DeformedPatches);

impl Prepare for Sampler {
    type Op = DeformedPatches;

    fn prepare(op: &DeformedPatches, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Sampler {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let op = self.0.clone();
        let image = context.inputs[0];
        if image.numel() == 0 {
            return reference_launch(op, context);
        }
        let [down, across] = op.window.axes(Layout::Nhwc, image, &op.size)?;
        let [_, height, width, _] = dims4(context.outputs[0].dims());
        Ok(Arc::new(SamplerLaunch {
            op,
            down,
            across,
            channels: image.dims()[3],
            width,
            points: height * width,
        }))
    }
}

/// A [`Sampler`] for images of one size.
struct SamplerLaunch {
    op: DeformedPatches,
    down: WindowAxis,
    across: WindowAxis,
    channels: usize,
    /// The width of the result.
    width: usize,
    /// The pixels in one image of the result.
    points: usize,
}

/// The operands for one image.
struct Operands<'a> {
    image: &'a [f32],
    /// Two planes for each tap of each group: how far it moves down, and how far to the right.
    offsets: &'a [f32],
    /// A plane for each tap of each group.
    mask: Option<&'a [f32]>,
}

impl Launch for SamplerLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let x = inputs[0].data::<f32>()?;
        let offsets = inputs[1].data::<f32>()?;
        let mask = inputs.get(2).map(|mask| mask.data::<f32>()).transpose()?;
        let [batch, _, _, patch_len] = dims4(outputs[0].dims());
        cpu.split_planes(
            outputs[0].data_mut()?,
            [self.points, patch_len],
            2 * MOVE_COST,
            |image, points, out| {
                let own = |all| units(all, image..image + 1, all.len() / batch);
                let operands = Operands { image: own(x), offsets: own(offsets), mask: mask.map(own) };
                for (point, patch) in points.zip(out.chunks_exact_mut(patch_len)) {
                    self.sample_patch(cpu.isa(), &operands, point, patch);
                }
                Ok(())
            },
        )
    }
}

impl SamplerLaunch {
    fn sample_patch(&self, isa: Isa, operands: &Operands, point: usize, patch: &mut [f32]) {
        let Self { down, across, channels, points, .. } = *self;
        let taps = down.taps * across.taps;
        let moved_together = channels / self.op.groups;
        let filtered_together = channels / self.op.filter_groups;
        let row = point / self.width;
        let column = point % self.width;
        for group in 0..self.op.groups {
            let own_channels = group * moved_together..(group + 1) * moved_together;
            for Segment { index: filter_group, within } in segments(own_channels, filtered_together) {
                let image = &operands.image[filter_group * filtered_together + within.start..];
                for tap_y in 0..down.taps {
                    for tap_x in 0..across.taps {
                        let tap = tap_y * across.taps + tap_x;
                        let plane = group * taps + tap;
                        let y_offset = operands.offsets[2 * plane * points + point];
                        let x_offset = operands.offsets[(2 * plane + 1) * points + point];
                        let rows = neighbours(down.undeformed(row, tap_y) + f64::from(y_offset), down.input);
                        let columns =
                            neighbours(across.undeformed(column, tap_x) + f64::from(x_offset), across.input);
                        let factor = operands.mask.map_or(1.0, |mask| mask[plane * points + point]);
                        let out =
                            &mut patch[(filter_group * taps + tap) * filtered_together..][within.clone()];
                        self.sample(isa, image, [rows, columns], factor, out);
                    }
                }
            }
        }
    }

    /// Blends the pixels where these rows and columns cross. One without weight must not show, even if it is NaN.
    fn sample(
        &self,
        isa: Isa,
        image: &[f32],
        [rows, columns]: [[Share; 2]; 2],
        factor: f32,
        out: &mut [f32],
    ) {
        let mut shares = [Share::default(); 4];
        let mut count = 0;
        for row in rows {
            for column in columns {
                let offset = (row.offset * self.across.input + column.offset) * self.channels;
                shares[count] = Share { offset, weight: row.weight * column.weight };
                count += usize::from(shares[count].weight != 0.0);
            }
        }
        ukernel::blend(isa, image, &shares[..count], factor, out);
    }
}
