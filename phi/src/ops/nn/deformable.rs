//! The sampling step of a deformable convolution. A matrix product does the rest.

use super::bilinear::{neighbours, weighted_sum};
use crate::ops::buffer::Buffer;
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Reals, store};
use crate::ops::{Op, PerResult, Shapes, Window, WindowAxis};
use crate::scope::checkpoint;
use crate::shape::{Shape, product, unify_all};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// The patches of a deformable convolution, as `[batch, channels * taps, rows, columns]`. Operands: the image,
/// the offsets `[batch, groups * taps * 2, rows, columns]`, and perhaps a mask with half as many channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeformedPatches {
    /// How the filter moves over the image.
    pub window: Window,
    /// The height and width of the filter.
    pub size: [usize; 2],
    /// The number of equal groups of channels, each of which has its own offsets.
    pub groups: usize,
}

impl Op for DeformedPatches {
    fn name(&self) -> &'static str {
        "deformed_patches"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let image = inputs[0].with_rank(4, "the image")?;
        let groups = self.groups;
        let divides = groups > 0 && image[1].is_none_or(|channels| channels.is_multiple_of(groups));
        enforce!(divides, InvalidArgument, "the channels do not divide into {groups} deformable groups");
        let [height, width] = self.size.map(Some);
        let channels = product(&[image[1], height, width])?;
        let rows = self.window.extent(0, image[2], height, |window| window.positions())?;
        let columns = self.window.extent(1, image[3], width, |window| window.positions())?;
        // For each tap, the offsets have two numbers and the mask has one.
        for (operand, per_tap) in inputs[1..].iter().zip([2, 1]) {
            let expected = [image[0], product(&[Some(groups), height, width, Some(per_tap)])?, rows, columns];
            let shape = operand.with_rank(4, "the offset or mask")?;
            unify_all(&shape, &expected, "the offset or mask does not fit the result")?;
        }
        one(Shape::from_slice(&[image[0], channels, rows, columns]))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let image = Reals::of(inputs[0])?;
        let offsets = Reals::of(inputs[1])?;
        let mask = Reals::of_optional(inputs.get(2))?;
        let [down, across] = self.window.axes(Layout::Nchw, inputs[0], &self.size)?;
        let extents = [down.input, across.input];
        let taps = down.taps * across.taps;
        let channels_per_group = inputs[0].dims()[1] / self.groups;
        let width = outputs[0].dims()[3];
        let points = outputs[0].dims()[2] * width;

        // Each plane of the result is one tap of one plane of the image, at every position of the window.
        let mut patches = Buffer::zeros(outputs[0].numel())?;
        for (index, samples) in patches.chunks_exact_mut(points).enumerate() {
            checkpoint()?;
            let plane = index / taps;
            let tap = index % taps;
            let pixels = &image[plane * down.input * across.input..];
            // The mask has one plane for each tap of each group. The offsets have two, for y and for x.
            let group_tap = plane / channels_per_group * taps + tap;
            for (point, sample) in samples.iter_mut().enumerate() {
                let y = undeformed(down, point / width, tap / across.taps)
                    + offsets[2 * group_tap * points + point];
                let x = undeformed(across, point % width, tap % across.taps)
                    + offsets[(2 * group_tap + 1) * points + point];
                let weight = mask.as_ref().map_or(1.0, |mask| mask[group_tap * points + point]);
                *sample = weighted_sum(&neighbours([y, x], &extents), pixels) * weight;
            }
        }
        store(&mut outputs[0], &patches)
    }
}

/// The pixel under a tap before its offset is added. It is negative in the leading padding.
fn undeformed(window: WindowAxis, position: usize, tap: usize) -> f64 {
    (position * window.stride + tap * window.dilation) as f64 - window.before as f64
}
