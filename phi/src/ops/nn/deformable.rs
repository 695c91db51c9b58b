//! The sampling step of a deformable convolution. A matrix product does the rest.

use std::sync::Arc;

use super::bilinear::{Tap, neighbours};
use super::pixels::Pixels;
use crate::ops::buffer::Buffer;
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Reals, store};
use crate::ops::{Op, PerResult, Shapes, Window};
use crate::scope::checkpoint;
use crate::shape::{Shape, product, unify_all};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// The patches of a deformable convolution, as an image whose channels are `[filter groups, taps, channels of one]`.
///
/// Operands: the image, the offsets `[batch, groups * taps * 2, rows, columns]`, and perhaps a mask with half as many
/// channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeformedPatches {
    /// How the filter moves over the image.
    pub window: Window,
    /// The height and width of the filter.
    pub size: [usize; 2],
    /// The number of equal groups of channels, each of which has its own offsets.
    pub groups: usize,
    /// The number of equal groups of channels that the filter does not mix.
    pub filter_groups: usize,
    /// The layout of the image and of the result. The offsets and the mask are channels-first in both.
    pub layout: Layout,
}

impl Op for DeformedPatches {
    fn name(&self) -> &'static str {
        "deformed_patches"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let image = self.layout.to_nchw(&inputs[0].with_rank(4, "the image")?);
        let Self { groups, filter_groups, .. } = *self;
        let divides = |count| count > 0 && image[1].is_none_or(|channels| channels.is_multiple_of(count));
        enforce!(
            divides(groups),
            InvalidArgument,
            "the channels do not divide into {groups} deformable groups"
        );
        enforce!(
            divides(filter_groups),
            InvalidArgument,
            "the channels do not divide into {filter_groups} groups"
        );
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
        one(Shape::from_slice(&self.layout.arrange([image[0], channels, rows, columns])))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let image = Reals::of(inputs[0])?;
        let offsets = Reals::of(inputs[1])?;
        let mask = Reals::of_optional(inputs.get(2))?;
        let [down, across] = self.window.axes(self.layout, inputs[0], &self.size)?;
        let pixels = Pixels::new(self.layout, inputs[0].dims());
        let result = Pixels::new(self.layout, outputs[0].dims());
        let taps = down.taps * across.taps;
        let [_, channels, _, _] = pixels.dims;
        let filtered_together = channels / self.filter_groups;
        let points = result.height() * result.width();

        let mut patches = Buffer::zeros(outputs[0].numel())?;
        for index @ [batch, plane, row, column] in result.indices() {
            if column == 0 {
                checkpoint()?;
            }
            let tap = plane / filtered_together % taps;
            let channel = plane / (filtered_together * taps) * filtered_together + plane % filtered_together;
            // The mask has one plane for each tap of each group. The offsets have two, for y and for x.
            let group_tap = (batch * self.groups + channel / (channels / self.groups)) * taps + tap;
            let point = row * result.width() + column;
            let y = down.undeformed(row, tap / across.taps) + offsets[2 * group_tap * points + point];
            let x =
                across.undeformed(column, tap % across.taps) + offsets[(2 * group_tap + 1) * points + point];
            let mut sample = 0.0;
            for Tap { offset, weight } in neighbours([y, x], &[down.input, across.input]) {
                sample +=
                    weight * image[pixels.at([batch, channel, offset / across.input, offset % across.input])];
            }
            patches[result.at(index)] =
                sample * mask.as_ref().map_or(1.0, |mask| mask[group_tap * points + point]);
        }
        store(&mut outputs[0], &patches)
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { layout: Layout::Nhwc, ..self.clone() }))
    }
}
