//! Operators that use an enlarged image without making it. Only passes create them.

use super::wide::widened;
use super::{Binary, Interpolate, Op, PerResult, Sampling, Shapes, evaluate, floats, one};
use crate::shape::{Shape, broadcast, product, unify};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// Every pixel of the result sums one tap from each of its nine neighbours, in each enlarged operand.
///
/// The first operand only gives the result's batch, height and width. The others are channels-last, smaller by
/// their scales, and have the channels of all nine taps in each pixel, ordered by filter row and column.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SumTaps {
    pub scales: Vec<usize>,
    pub channels: usize,
}

impl Op for SumTaps {
    fn name(&self) -> &'static str {
        "sum_taps"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let like = inputs[0].with_rank(4, "the image")?;
        for (taps, &scale) in inputs[1..].iter().zip(&self.scales) {
            let taps = taps.with_rank(4, "the image")?;
            for (axis, scale) in [1, scale, scale].into_iter().enumerate() {
                unify(product(&[taps[axis], Some(scale)])?, like[axis], "the images to join differ in size")?;
            }
            unify(taps[3], Some(9 * self.channels), "a pixel does not have nine taps")?;
        }
        one(Shape::from_slice(&[like[0], like[1], like[2], Some(self.channels)]))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [height, width] = [1, 2].map(|axis| outputs[0].dims()[axis]);
        widened::<f64>(&inputs[1..], &mut outputs[0], |operands, out| {
            for (index, sum) in out.iter_mut().enumerate() {
                let (pixel, channel) = (index / self.channels, index % self.channels);
                *sum = 0.0;
                for tap in 0..9 {
                    let y = (pixel / width % height + tap / 3).wrapping_sub(1);
                    let x = (pixel % width + tap % 3).wrapping_sub(1);
                    for (taps, &scale) in
                        operands.iter().zip(&self.scales).filter(|_| y < height && x < width)
                    {
                        let source =
                            (pixel / (width * height) * height + y) / scale * (width / scale) + x / scale;
                        *sum += taps[(source * 9 + tap) * self.channels + channel];
                    }
                }
            }
            Ok(())
        })
    }
}

/// `x * gate + enlarged(y)` in one pass, for channels-last images. Operands: `x`, `y`, and perhaps the gate.
#[derive(Clone, Debug, PartialEq)]
pub struct AddEnlarged {
    /// How often each pixel of `y` is repeated along a side: a power of two.
    pub scale: usize,
}

impl AddEnlarged {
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

impl Op for AddEnlarged {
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
