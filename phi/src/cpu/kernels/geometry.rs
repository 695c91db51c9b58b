//! How a convolution meets an image of a given size, and which rows of it each row of the result needs.

use std::ops::Range;

use super::division::Axis;
use crate::ops::{Conv2d, Conv2dTranspose, Layer, PlanarConv, WindowAxis};
use crate::{DenseTensor, Result};

/// The window of a channels-last convolution, and the extents of its result before the epilogue.
pub(super) struct Geometry {
    /// The window's vertical axis.
    pub down: WindowAxis,
    /// The window's horizontal axis.
    pub across: WindowAxis,
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    is_transposed: bool,
}

impl Geometry {
    pub fn of_layer(layer: &Layer, inputs: &[&DenseTensor]) -> Result<Self> {
        match layer {
            Layer::Conv(op) => Self::of_conv(op, inputs),
            Layer::Quantized(op) => Self::of_conv(&op.product, inputs),
            Layer::Transposed(op) => Self::of_transposed(op, inputs),
            Layer::Planar(op) => Self::of_planar(op, inputs),
        }
    }

    pub fn of_conv(op: &Conv2d, inputs: &[&DenseTensor]) -> Result<Self> {
        let ([down, across], [batch, height, width, channels]) = op.geometry(inputs)?;
        Ok(Self { down, across, batch, height, width, channels, is_transposed: false })
    }

    pub fn of_planar(PlanarConv(op): &PlanarConv, inputs: &[&DenseTensor]) -> Result<Self> {
        let dims = PlanarConv::transpose().permute(inputs[0].dims());
        Self::of_conv(op, &[&DenseTensor::shape_only(inputs[0].dtype(), &dims)?, inputs[1]])
    }

    pub fn of_transposed(op: &Conv2dTranspose, inputs: &[&DenseTensor]) -> Result<Self> {
        let ([down, across], [batch, height, width, channels]) = op.geometry(inputs)?;
        Ok(Self { down, across, batch, height, width, channels, is_transposed: true })
    }

    /// The extents of the result.
    pub fn dims(&self) -> [usize; 4] {
        [self.batch, self.height, self.width, self.channels]
    }

    /// The elements in an image row of the result.
    pub fn row_len(&self) -> usize {
        self.width * self.channels
    }

    /// The pixels of the result as matrix rows, which may be cut after every `image_rows` image rows.
    pub fn pixel_axis(&self, image_rows: usize) -> Axis {
        Axis {
            sections: self.batch,
            section_len: self.height * self.width,
            unit_len: image_rows * self.width,
        }
    }

    /// The image rows of the result that these pixels make up.
    pub fn rows_of(&self, pixels: &Range<usize>) -> Range<usize> {
        pixels.start / self.width..pixels.end / self.width
    }

    /// How many rows of the result come from one row of the input, if that is more than one.
    pub fn upscaling(&self) -> usize {
        if self.is_transposed { self.down.stride } else { 1 }
    }

    /// The rows of the input that these rows of the result depend on.
    pub fn source_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let WindowAxis { stride, before, input, .. } = self.down;
        let span = self.down.span();
        let last = rows.end - 1;
        let unclipped = if self.is_transposed {
            // Input row `y` reaches the `span` rows of the result from `y * stride - before` on.
            (rows.start + before + 1).saturating_sub(span).div_ceil(stride)..(last + before) / stride + 1
        } else {
            // Result row `y` reads the `span` rows of the input from `y * stride - before` on.
            (rows.start * stride).saturating_sub(before)..(last * stride + span).saturating_sub(before)
        };
        unclipped.start.min(input)..unclipped.end.min(input)
    }

    /// The most rows of the input that `count` consecutive rows of the result can depend on.
    pub fn max_source_rows(&self, count: usize) -> usize {
        let down = self.down;
        let unclipped = if self.is_transposed {
            (count + down.span() - 1).div_ceil(down.stride)
        } else {
            (count - 1) * down.stride + down.span()
        };
        unclipped.min(down.input)
    }
}

/// A window as the micro-kernels take it.
pub(super) fn window_of(down: WindowAxis, across: WindowAxis) -> ukernel::Window {
    ukernel::Window {
        size: [down.taps, across.taps],
        stride: [down.stride, across.stride],
        dilation: [down.dilation, across.dilation],
        padding: [down.before, across.before],
    }
}
