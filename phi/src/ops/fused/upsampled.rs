//! Operators that use an upsampled image without making it.

use crate::ops::buffer::Buffer;
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Reals, fill};
use crate::ops::{Binary, Interpolate, Op, PerResult, Sampling, Shapes, evaluate};
use crate::shape::{Shape, broadcast, product, unify, unify_all};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// The sum of 3x3 convolutions of channels-last images, each first upsampled by its scale and padded by one pixel.
///
/// The first operand only takes part in the result's batch, height and width. Pairs of an image and its filter
/// follow. A filter is `[batch, 1, inputs, 9 * channels]`, with its last axis by filter row, column and channel, and
/// may have a batch of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pyramid {
    /// How often the pixels of each image are repeated along a side.
    pub scales: Vec<usize>,
    /// The number of channels of the result.
    pub channels: usize,
    /// Whether the upsampled images were terms of a sum, rather than parts of a concatenation.
    pub broadcasts: bool,
}

/// One image of a [`Pyramid`], with its filter.
struct Level<'a> {
    image: Reals<'a>,
    /// The batch, height, width and channels of the image.
    dims: &'a [usize],
    filter: Reals<'a>,
    filter_batch: usize,
    scale: usize,
}

impl Level<'_> {
    /// The channels of a pixel of the upsampled image. The remainders matter only along an axis that broadcasts.
    fn pixel(&self, image: usize, y: usize, x: usize) -> &[f64] {
        let dims = self.dims;
        let row = image % dims[0] * dims[1] + y / self.scale % dims[1];
        let pixel = row * dims[2] + x / self.scale % dims[2];
        &self.image[pixel * dims[3]..][..dims[3]]
    }
}

impl Pyramid {
    /// Computes element `index` of a result with this height and width.
    fn element(&self, levels: &[Level], height: usize, width: usize, index: usize) -> f64 {
        let pixel = index / self.channels;
        let channel = index % self.channels;
        let image = pixel / (width * height);
        let mut sum = 0.0;
        for tap in 0..9 {
            // A position in the padding before the image wraps around, and so is beyond the image too.
            let y = (pixel / width % height + tap / 3).wrapping_sub(1);
            let x = (pixel % width + tap % 3).wrapping_sub(1);
            if y >= height || x >= width {
                continue;
            }
            for level in levels {
                let values = level.pixel(image, y, x);
                let first_row = image % level.filter_batch * values.len();
                for (input, value) in values.iter().enumerate() {
                    sum += value * level.filter[((first_row + input) * 9 + tap) * self.channels + channel];
                }
            }
        }
        sum
    }
}

impl Op for Pyramid {
    fn name(&self) -> &'static str {
        "conv2d_pyramid"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut size = Shape::from_slice(&inputs[0].with_rank(4, "the image")?[..3]);
        for (level, &scale) in inputs[1..].chunks(2).zip(&self.scales) {
            let image = level[0].with_rank(4, "the image")?;
            let filter = level[1].with_rank(4, "the filter")?;
            unify(image[3], filter[2], "input channels do not fit the filter")?;
            unify(filter[3], Some(9 * self.channels), "a filter does not have nine taps")?;
            let upsampled =
                [image[0], product(&[image[1], Some(scale)])?, product(&[image[2], Some(scale)])?];
            size = if self.broadcasts {
                broadcast(&broadcast(&size, &upsampled)?, &[filter[0], Some(1), Some(1)])?
            } else {
                unify_all(&upsampled, &size, "the images to join differ in size")?
            };
        }
        size.push(Some(self.channels));
        one(size)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut levels = Buffer::new();
        for (level, &scale) in inputs[1..].chunks(2).zip(&self.scales) {
            levels.push(Level {
                image: Reals::of(level[0])?,
                dims: level[0].dims(),
                filter: Reals::of(level[1])?,
                filter_batch: level[1].dims()[0],
                scale,
            })?;
        }
        let height = outputs[0].dims()[1];
        let width = outputs[0].dims()[2];
        fill(&mut outputs[0], (0..).map(|index| self.element(&levels, height, width, index)))
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        let levels = inputs[1..].chunks(2).zip(&self.scales);
        levels.map(|(level, &scale)| 9.0 * level[0].dims()[3] as f64 / (scale * scale) as f64).sum()
    }
}

/// `x * gate + upsampled(y)` in one pass, for channels-last images. Operands: `x`, `y`, and perhaps the gate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UpsampleAdd {
    /// How often each pixel of `y` is repeated along a side: a power of two.
    pub scale: usize,
}

impl UpsampleAdd {
    /// The resizing that repeats pixels.
    pub fn resizing(&self) -> Interpolate {
        Interpolate {
            sampling: Sampling::Nearest,
            align_corners: false,
            scale: Some([self.scale as f32; 2]),
            layout: Layout::Nhwc,
        }
    }
}

impl Op for UpsampleAdd {
    fn name(&self) -> &'static str {
        "add_enlarged"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut gated = Shape::from_slice(inputs[0].ranked()?);
        if let Some(gate) = inputs.get(2) {
            gated = broadcast(&gated, gate.ranked()?)?;
        }
        let upsampled = self.resizing().shapes(&inputs[1..2])?;
        one(broadcast(&gated, &upsampled[0])?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let gated = match inputs.get(2) {
            Some(gate) => evaluate(&Binary::Multiply, &[inputs[0], gate])?,
            None => inputs[0].clone(),
        };
        let upsampled = evaluate(&self.resizing(), &inputs[1..2])?;
        evaluate(&Binary::Add, &[&gated, &upsampled])?.cast_into(&mut outputs[0])
    }
}
