//! Operators that use an upsampled image without making it. Only passes create them.

use crate::ops::rules::{floats, one};
use crate::ops::wide::widened;
use crate::ops::{Binary, Interpolate, Op, PerResult, Sampling, Shapes, evaluate};
use crate::shape::{Shape, broadcast, product, unify};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// The sum of 3x3 convolutions of channels-last images, each first upsampled by its scale and padded by one pixel.
///
/// The first operand only takes part in the result's batch, height and width. Pairs of an image and its filter
/// follow. A filter is `[batch, 1, inputs, 9 * channels]`, with its last axis by filter row, column and channel, and
/// may have a batch of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Pyramid {
    pub scales: Vec<usize>,
    pub channels: usize,
    /// Whether the upsampled images were terms of a sum, rather than parts of a concatenation.
    pub broadcasts: bool,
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
            let (image, filter) = (level[0].with_rank(4, "the image")?, level[1].with_rank(4, "the filter")?);
            unify(image[3], filter[2], "input channels do not fit the filter")?;
            unify(filter[3], Some(9 * self.channels), "a filter does not have nine taps")?;
            let upsampled =
                [image[0], product(&[image[1], Some(scale)])?, product(&[image[2], Some(scale)])?];
            if self.broadcasts {
                size = broadcast(&broadcast(&size, &upsampled)?, &[filter[0], Some(1), Some(1)])?;
                continue;
            }
            for (extent, own) in size.iter_mut().zip(upsampled) {
                *extent = unify(own, *extent, "the images to join differ in size")?;
            }
        }
        size.push(Some(self.channels));
        one(size)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [height, width] = [1, 2].map(|axis| outputs[0].dims()[axis]);
        widened::<f64>(&inputs[1..], &mut outputs[0], |data, out| {
            for (index, sum) in out.iter_mut().enumerate() {
                let (pixel, channel) = (index / self.channels, index % self.channels);
                let (image, y, x) = (pixel / (width * height), pixel / width % height, pixel % width);
                *sum = 0.0;
                for tap in 0..9 {
                    let (y, x) = ((y + tap / 3).wrapping_sub(1), (x + tap % 3).wrapping_sub(1));
                    for (level, &scale) in self.scales.iter().enumerate().filter(|_| y < height && x < width)
                    {
                        // The remainders matter only along an axis that broadcasts.
                        let (dims, filters) = (inputs[1 + 2 * level].dims(), inputs[2 + 2 * level].dims()[0]);
                        let pixel =
                            (image % dims[0] * dims[1] + y / scale % dims[1]) * dims[2] + x / scale % dims[2];
                        for input in 0..dims[3] {
                            let weight =
                                ((image % filters * dims[3] + input) * 9 + tap) * self.channels + channel;
                            *sum += data[2 * level][pixel * dims[3] + input] * data[2 * level + 1][weight];
                        }
                    }
                }
            }
            Ok(())
        })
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
        let x = inputs[0].ranked()?;
        let gated = broadcast(x, inputs.get(2).map_or(Ok(x), |gate| gate.ranked())?)?;
        one(broadcast(&gated, &self.resizing().shapes(&inputs[1..2])?[0])?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let gated = inputs
            .get(2)
            .map_or(Ok(inputs[0].clone()), |gate| evaluate(&Binary::Multiply, &[inputs[0], gate]))?;
        evaluate(&Binary::Add, &[&gated, &evaluate(&self.resizing(), &inputs[1..2])?])?
            .cast_into(&mut outputs[0])
    }
}
