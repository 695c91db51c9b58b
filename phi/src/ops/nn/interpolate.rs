//! Resizing two-dimensional images, in the ways that have tuned kernels.

use std::sync::Arc;

use super::pixels::Pixels;
use crate::ops::buffer::Buffer;
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::{attributes_after_first, floats, one};
use crate::ops::wide::{Reals, store};
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::shape::{Dim, NoShape};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// How a result's pixel is taken from the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sampling {
    /// It is a copy of one pixel.
    Nearest,
    /// It is interpolated between four pixels, whose positions are those of their corners.
    Bilinear,
    /// It is interpolated between four pixels, whose positions are those of their centres.
    BilinearHalfPixel,
}

/// Resizes an image. Operands: the image, and optionally the result's height and width.
#[derive(Clone, Debug)]
pub struct Interpolate {
    /// How a result's pixel is taken from the image.
    pub sampling: Sampling,
    /// Whether the result's first and last pixels lie on the image's.
    pub align_corners: bool,
    /// The vertical and horizontal factors. They give the size when no operand does, and in any case the distance
    /// between samples.
    pub scale: Option<[f32; 2]>,
    /// The layout of the image and of the result.
    pub layout: Layout,
}

compare_attributes!(Interpolate: Self { sampling, align_corners, scale as bits, layout });

/// A position between two pixels.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Sample {
    /// The pixels on either side.
    pub pixels: [usize; 2],
    /// The share of the second pixel.
    pub fraction: f32,
}

impl Interpolate {
    /// The distance in the image between neighbours in the result.
    pub(crate) fn step(&self, axis: usize, input: &[usize], output: &[usize]) -> f32 {
        let from = self.layout.to_nchw(input)[2 + axis];
        let to = self.layout.to_nchw(output)[2 + axis];
        if input == output {
            1.0
        } else if to == 1 {
            0.0
        } else if self.align_corners {
            (from - 1) as f32 / (to - 1) as f32
        } else if let Some(scale) = self.scale {
            1.0 / scale[axis]
        } else {
            from as f32 / to as f32
        }
    }

    /// The height and width that the second operand or the scale asks for, each if it is known.
    fn wanted_size(&self, size: Option<&Fact>, height: Dim, width: Dim) -> Result<[Option<i64>; 2], NoShape> {
        let Some(size) = size else {
            let Some([down, across]) = self.scale else {
                bail!(InvalidArgument, "neither a size nor a scale is given")
            };
            let scaled = |extent: Dim, scale: f32| extent.map(|extent| (extent as f32 * scale) as i64);
            return Ok([scaled(height, down), scaled(width, across)]);
        };
        if size.value.is_none() {
            return Ok([None, None]);
        }
        let numbers = size.integers()?;
        let [height, width] = numbers[..] else {
            bail!(InvalidArgument, "the size of an image has {} numbers, not 2", numbers.len())
        };
        Ok([height, width])
    }

    /// Maps positions in the result to the image. It computes in `f32`, so as to round where Paddle does.
    pub(crate) fn sampler(
        &self,
        axis: usize,
        input: &[usize],
        output: &[usize],
    ) -> impl Fn(usize) -> Sample + Sync + use<> {
        let last = self.layout.to_nchw(input)[2 + axis].saturating_sub(1);
        let step = self.step(axis, input, output);
        let Self { sampling, align_corners, .. } = *self;
        move |index| {
            let position = match sampling {
                Sampling::Nearest if align_corners => (step * index as f32).round(),
                Sampling::Nearest => (step * index as f32).floor(),
                Sampling::Bilinear => step * index as f32,
                Sampling::BilinearHalfPixel => (f64::from(step) * (index as f64 + 0.5) - 0.5).max(0.0) as f32,
            };
            let first = (position as usize).min(last);
            Sample { pixels: [first, (first + 1).min(last)], fraction: position.fract() }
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
        let size = self.wanted_size(inputs.get(1).copied(), height, width)?;
        let extent = |size: Option<i64>| -> Result<Dim> {
            enforce_ge!(size.unwrap_or(1), 1, InvalidArgument, "the resized image is too small");
            Ok(size.map(|size| size as usize))
        };
        one(&self.layout.arrange([batch, channels, extent(size[0])?, extent(size[1])?])[..])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let down = self.sampler(0, inputs[0].dims(), outputs[0].dims());
        let across = self.sampler(1, inputs[0].dims(), outputs[0].dims());
        let image = Pixels::new(self.layout, inputs[0].dims());
        let result = Pixels::new(self.layout, outputs[0].dims());
        let values = Reals::of(inputs[0])?;
        let mut resized = Buffer::zeros(outputs[0].numel())?;
        for index @ [n, c, y, x] in result.indices() {
            let in_row = |row| blend(across(x), |column| values[image.at([n, c, row, column])]);
            resized[result.at(index)] = blend(down(y), in_row);
        }
        store(&mut outputs[0], &resized)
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

/// Interpolates between two pixels. A second one that has no share is not read, since it may be infinite.
fn blend(Sample { pixels, fraction }: Sample, value: impl Fn(usize) -> f64) -> f64 {
    let share = f64::from(fraction);
    if share == 0.0 {
        return value(pixels[0]);
    }
    value(pixels[0]) * (1.0 - share) + value(pixels[1]) * share
}
