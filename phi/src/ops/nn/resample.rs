//! Resizing channels-first images of any rank, one axis at a time.

use smallvec::smallvec;

use super::bilinear::{Tap, Taps};
use crate::ops::lines::lines;
use crate::ops::rules::{attributes_after_first, one, reals};
use crate::ops::wide::Reals;
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::shape::{Dims, product, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// How a value is taken from its neighbours along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// It is a copy of one pixel.
    Nearest,
    /// It is interpolated between two pixels, whose positions are those of their corners.
    Linear,
    /// It is interpolated between two pixels, whose positions are those of their centres.
    LinearHalfPixel,
    /// It is interpolated between four pixels, by cubic convolution.
    Cubic,
}

/// Resizes any number of axes after the first two. [`Interpolate`](crate::ops::Interpolate) is its common, tuned case.
///
/// Operands: the image, a size for each axis, and a `float64` scale for each. Either may be 0. A scale gives
/// the size that is missing, and in any case the distance between samples.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resample {
    /// How a value is taken from its neighbours.
    pub filter: Filter,
    /// Whether the result's first and last pixels lie on the image's.
    pub align_corners: bool,
}

impl Resample {
    /// The distance in the image between neighbours in the result, along an axis that goes `from` one extent `to` another.
    fn step(&self, from: usize, to: usize, scale: f32) -> f32 {
        if to == 1 {
            0.0
        } else if self.align_corners {
            (from - 1) as f32 / (to - 1) as f32
        } else if scale > 0.0 {
            1.0 / scale
        } else {
            from as f32 / to as f32
        }
    }

    /// The pixels along one axis that give pixel `index` of the result. Positions are `f32`, so as to round where
    /// Paddle does.
    fn taps(&self, index: usize, step: f32, extent: usize) -> Taps {
        let is_centred =
            matches!(self.filter, Filter::LinearHalfPixel | Filter::Cubic) && !self.align_corners;
        let position = if is_centred {
            (f64::from(step) * (index as f64 + 0.5) - 0.5) as f32
        } else {
            step * index as f32
        };
        // The conversion and the minimum repeat the edge pixels beyond the image.
        let tap = |position: f32, weight: f64| Tap { offset: (position as usize).min(extent - 1), weight };
        match self.filter {
            Filter::Nearest if self.align_corners => smallvec![tap(position.round(), 1.0)],
            Filter::Nearest => smallvec![tap(position, 1.0)],
            Filter::Linear | Filter::LinearHalfPixel => {
                let position = position.max(0.0);
                let share = f64::from(position.fract());
                let sides = [tap(position, 1.0 - share), tap(position.floor() + 1.0, share)];
                sides.into_iter().filter(|side| side.weight != 0.0).collect()
            }
            Filter::Cubic => {
                let neighbours = (-1..3).map(|offset| position.floor() + offset as f32);
                neighbours
                    .map(|neighbour| tap(neighbour, cubic_weight((neighbour - position).abs().into())))
                    .collect()
            }
        }
    }

    /// A `float64` image with one axis resized to `extent`.
    fn resize_axis(
        &self,
        image: &DenseTensor,
        axis: usize,
        extent: usize,
        scale: f32,
    ) -> Result<DenseTensor> {
        let step = self.step(image.dims()[axis], extent, scale);
        let mut dims = Dims::from_slice(image.dims());
        dims[axis] = extent;
        let mut resized = DenseTensor::zeros(DType::F64, &dims)?;
        let line_pairs = lines(image, axis as i64)?.zip(lines(&resized, axis as i64)?);
        let x = image.data::<f64>()?;
        let out = resized.data_mut::<f64>()?;
        for (source, target) in line_pairs {
            for index in 0..extent {
                let taps = self.taps(index, step, source.len);
                out[target.offset(index)] =
                    taps.iter().map(|tap| x[source.offset(tap.offset)] * tap.weight).sum();
            }
        }
        Ok(resized)
    }
}

/// The weight of a pixel at a distance of up to 2, in cubic convolution with Paddle's coefficient.
fn cubic_weight(distance: f64) -> f64 {
    const A: f64 = -0.75;
    if distance <= 1.0 {
        ((A + 2.0) * distance - A - 3.0) * distance * distance + 1.0
    } else {
        A * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
    }
}

impl Op for Resample {
    fn name(&self) -> &'static str {
        "interpolate"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, &inputs[..2])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let sizes = inputs[1].integers()?;
        let mut shape = inputs[0].with_rank(sizes.len() + 2, "the image")?;
        let scale_count = product(inputs[2].ranked()?)?;
        unify(scale_count, Some(sizes.len()), "the scale has the wrong number of elements")?;
        let scales = inputs[2].value.as_ref().map(Reals::of).transpose()?;
        for (axis, (dim, size)) in shape[2..].iter_mut().zip(sizes).enumerate() {
            enforce!(*dim != Some(0), InvalidArgument, "an empty image cannot be resized");
            *dim = match (size, *dim, &scales) {
                (Some(size @ 1..), _, _) => Some(size as usize),
                (Some(_), Some(extent), Some(scales)) => Some((extent as f32 * scales[axis] as f32) as usize),
                _ => None,
            };
            enforce!(*dim != Some(0), InvalidArgument, "the resized image is too small");
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut image = inputs[0].cast(DType::F64)?;
        if inputs[0].dims() != outputs[0].dims() {
            let scales = Reals::of(inputs[2])?;
            for (axis, &extent) in outputs[0].dims().iter().enumerate().skip(2) {
                image = self.resize_axis(&image, axis, extent, scales[axis - 2] as f32)?;
            }
        }
        image.cast_into(&mut outputs[0])
    }

    fn role(&self, operand: usize) -> Role {
        attributes_after_first(operand)
    }
}
