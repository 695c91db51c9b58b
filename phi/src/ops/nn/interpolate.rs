//! Resizing images.

use std::sync::Arc;

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::nn::window::Pixels;
use crate::ops::rules::{attributes_after_first, floats, one};
use crate::ops::wide::widened;
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::shape::Dim;
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// How a result's pixel is taken from the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Sampling {
    Nearest,
    Bilinear,
    /// Bilinear between the centres of pixels instead of their corners.
    BilinearHalfPixel,
}

/// Operands: the image, and optionally the result's height and width.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Interpolate {
    pub sampling: Sampling,
    pub align_corners: bool,
    /// Gives the size when no operand does, and in any case the distance between samples.
    pub scale: Option<[f32; 2]>,
    pub layout: Layout,
}

compare_attributes!(Interpolate: Self { sampling, align_corners, scale as bits, layout });

/// A position between two pixels.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Sample {
    pub pixels: [usize; 2],
    /// The share of the second.
    pub fraction: f32,
}

impl Interpolate {
    /// The distance in the image between neighbours in the result.
    pub(crate) fn step(&self, axis: usize, input: &[usize], output: &[usize]) -> f32 {
        let (from, to) = (self.layout.to_nchw(input)[2 + axis], self.layout.to_nchw(output)[2 + axis]);
        match self.scale {
            _ if input == output => 1.0,
            _ if to == 1 => 0.0,
            _ if self.align_corners => (from - 1) as f32 / (to - 1) as f32,
            Some(scale) => 1.0 / scale[axis],
            None => from as f32 / to as f32,
        }
    }

    /// Maps positions in the result to the image. It computes in `f32`, so as to round where Paddle does.
    pub(crate) fn sampler(
        &self,
        axis: usize,
        input: &[usize],
        output: &[usize],
    ) -> impl Fn(usize) -> Sample + Sync + use<> {
        let (from, step) = (self.layout.to_nchw(input)[2 + axis], self.step(axis, input, output));
        let Self { sampling, align_corners, .. } = *self;
        move |index| {
            let position = match sampling {
                Sampling::Nearest if align_corners => (step * index as f32).round(),
                Sampling::Nearest => (step * index as f32).floor(),
                Sampling::Bilinear => step * index as f32,
                Sampling::BilinearHalfPixel => (f64::from(step) * (index as f64 + 0.5) - 0.5).max(0.0) as f32,
            };
            let first = (position as usize).min(from - 1);
            Sample { pixels: [first, (first + 1).min(from - 1)], fraction: position.fract() }
        }
    }
}

impl Op for Interpolate {
    fn name(&self) -> &'static str {
        if self.sampling == Sampling::Nearest { "nearest_interp" } else { "bilinear_interp" }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let [batch, channels, height, width] = self.layout.to_nchw(&inputs[0].with_rank(4, "the image")?);
        enforce!(height != Some(0) && width != Some(0), InvalidArgument, "an empty image cannot be resized");
        let size = match (inputs.get(1), self.scale) {
            (Some(size), _) if size.value.is_none() => [None; 2],
            (Some(size), _) => match size.integers()?[..] {
                [height, width] => [height, width],
                ref other => {
                    bail!(InvalidArgument, "the size of an image has {} numbers, not 2", other.len())
                }
            },
            (None, Some(scale)) => {
                [0, 1].map(|axis| [height, width][axis].map(|n| (n as f32 * scale[axis]) as i64))
            }
            (None, None) => bail!(InvalidArgument, "neither a size nor a scale is given"),
        };
        let extent = |size: Option<i64>| -> Result<Dim> {
            enforce_ge!(size.unwrap_or(1), 1, InvalidArgument, "the resized image is too small");
            Ok(size.map(|size| size as usize))
        };
        one(&self.layout.arrange([batch, channels, extent(size[0])?, extent(size[1])?])[..])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [down, across] = [0, 1].map(|axis| self.sampler(axis, inputs[0].dims(), outputs[0].dims()));
        let (image, result) =
            (Pixels::new(self.layout, inputs[0].dims()), Pixels::new(self.layout, outputs[0].dims()));
        widened::<f64>(&inputs[..1], &mut outputs[0], |data, out| {
            for index @ [n, c, y, x] in result.indices() {
                out[result.at(index)] =
                    blend(down(y), |y| blend(across(x), |x| data[0][image.at([n, c, y, x])]));
            }
            Ok(())
        })
    }

    fn role(&self, operand: usize) -> Role {
        attributes_after_first(operand)
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { layout: Layout::Nhwc, ..self.clone() }))
    }
}

fn blend(Sample { pixels, fraction }: Sample, value: impl Fn(usize) -> f64) -> f64 {
    match f64::from(fraction) {
        0.0 => value(pixels[0]),
        share => value(pixels[0]) * (1.0 - share) + value(pixels[1]) * share,
    }
}
