//! Reading channels-first images between their pixels.

use smallvec::{SmallVec, smallvec};

use crate::ops::rules::{attributes_after_first, floats, one, reals};
use crate::ops::wide::{Wide, fill, lines};
use crate::ops::{Border, Op, PerResult, Role, Shapes, Window};
use crate::scope::checkpoint;
use crate::shape::{Shape, around, product, unify};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// Positions along an axis, each with its weight.
type Taps = SmallVec<[(usize, f64); 8]>;

/// How a value is taken from its neighbours along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Filter {
    Nearest,
    Linear,
    /// Between the centres of pixels instead of their corners.
    LinearHalfPixel,
    Cubic,
}

/// Resizes any number of axes after the first two. [`Interpolate`](crate::ops::Interpolate) is its common, tuned case.
///
/// Operands: the image, a size for each axis, and a `float64` scale for each. Either may be 0. A scale gives
/// the size that is missing, and in any case the distance between samples.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Resample {
    pub filter: Filter,
    pub align_corners: bool,
}

impl Resample {
    /// Positions are `f32`, so as to round where Paddle does.
    fn taps(&self, index: usize, step: f32, extent: usize) -> Taps {
        let is_centred =
            matches!(self.filter, Filter::LinearHalfPixel | Filter::Cubic) && !self.align_corners;
        let position = if is_centred {
            (f64::from(step) * (index as f64 + 0.5) - 0.5) as f32
        } else {
            step * index as f32
        };
        let pixel = |position: f32| (position as usize).min(extent - 1);
        match self.filter {
            Filter::Nearest => {
                smallvec![(pixel(if self.align_corners { position.round() } else { position }), 1.0)]
            }
            Filter::Linear | Filter::LinearHalfPixel => {
                let (position, share) = (position.max(0.0), position.max(0.0).fract().into());
                [(pixel(position), 1.0 - share), (pixel(position.floor() + 1.0), share)]
                    .into_iter()
                    .filter(|tap| tap.1 != 0.0)
                    .collect()
            }
            Filter::Cubic => {
                const A: f64 = -0.75;
                let weight = |d: f64| {
                    if d <= 1.0 {
                        ((A + 2.0) * d - A - 3.0) * d * d + 1.0
                    } else {
                        A * (((d - 5.0) * d + 8.0) * d - 4.0)
                    }
                };
                let neighbours = (-1..3).map(|offset| position.floor() + offset as f32);
                neighbours
                    .map(|neighbour| (pixel(neighbour), weight((neighbour - position).abs().into())))
                    .collect()
            }
        }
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
        unify(
            product(inputs[2].ranked()?)?,
            Some(sizes.len()),
            "the scale has the wrong number of elements",
        )?;
        let scales = inputs[2].value.as_ref().map(Wide::<f64>::of).transpose()?;
        for (axis, (dim, size)) in shape[2..].iter_mut().zip(sizes).enumerate() {
            enforce!(*dim != Some(0), InvalidArgument, "an empty image cannot be resized");
            *dim = match size {
                Some(..=0) => dim
                    .zip(scales.as_ref())
                    .map(|(extent, scales)| (extent as f32 * scales[axis] as f32) as usize),
                size => size.map(|size| size as usize),
            };
            enforce!(*dim != Some(0), InvalidArgument, "the resized image is too small");
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (mut image, scales) = (inputs[0].cast(DType::F64)?, Wide::<f64>::of(inputs[2])?);
        for axis in (2..image.dims().len()).filter(|_| inputs[0].dims() != outputs[0].dims()) {
            let (from, to, mut dims) = (image.dims()[axis], outputs[0].dims()[axis], image.dims().to_vec());
            let step = match scales[axis - 2] as f32 {
                _ if to == 1 => 0.0,
                _ if self.align_corners => (from - 1) as f32 / (to - 1) as f32,
                scale if scale > 0.0 => 1.0 / scale,
                _ => from as f32 / to as f32,
            };
            dims[axis] = to;
            let (mut resized, [_, _, inner]) = (DenseTensor::zeros(DType::F64, &dims)?, around(&dims, axis));
            let (x, out) = (image.data::<f64>()?, resized.data_mut::<f64>()?);
            for (mut source, target) in lines(around(image.dims(), axis)).zip(lines(around(&dims, axis))) {
                let line = &x[source.next().unwrap_or(0)..];
                for (index, offset) in target.enumerate() {
                    out[offset] = self
                        .taps(index, step, from)
                        .into_iter()
                        .map(|(pixel, weight)| line[pixel * inner] * weight)
                        .sum();
                }
            }
            image = resized;
        }
        image.cast_into(&mut outputs[0])
    }

    fn role(&self, operand: usize) -> Role {
        attributes_after_first(operand)
    }
}

/// The offsets and weights of the pixels around a point, outermost axis first. Those outside count as zero.
pub(in crate::ops) fn neighbours(point: impl IntoIterator<Item = f64>, extents: &[usize]) -> Taps {
    point.into_iter().zip(extents).fold(smallvec![(0, 1.0)], |taps: Taps, (position, &extent)| {
        let (low, share) = (position.floor(), position - position.floor());
        let sides = [(low, 1.0 - share), (low + 1.0, share)].into_iter();
        let inside = sides.filter(|&(pixel, weight)| weight != 0.0 && (0.0..extent as f64).contains(&pixel));
        inside
            .flat_map(|(pixel, own)| {
                taps.iter().map(move |&(offset, weight)| (offset * extent + pixel as usize, weight * own))
            })
            .collect()
    })
}

pub(in crate::ops) fn weigh(taps: &Taps, plane: &[f64]) -> f64 {
    taps.iter().map(|&(offset, weight)| plane[offset] * weight).sum()
}

/// Reads an image at given points. Operands: the image, and a grid whose last axis has x, y and perhaps z, each
/// from -1 to 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct GridSample {
    pub is_nearest: bool,
    /// A constant one is zero.
    pub border: Border,
    pub align_corners: bool,
}

impl GridSample {
    pub(crate) fn position(&self, coordinate: f64, extent: usize) -> f64 {
        let (low, span) = if self.align_corners { (0.0, extent as f64 - 1.0) } else { (-0.5, extent as f64) };
        let distance = (coordinate + 1.0) / 2.0 * span;
        let position = match self.border {
            Border::Constant => low + distance,
            Border::Reflect if span > 0.0 => {
                (low + span - (span - distance.abs() % (2.0 * span)).abs()).clamp(0.0, extent as f64 - 1.0)
            }
            _ => (low + distance).clamp(0.0, extent as f64 - 1.0),
        };
        if self.is_nearest { position.round_ties_even() } else { position }
    }
}

impl Op for GridSample {
    fn name(&self) -> &'static str {
        "grid_sample"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let image = inputs[0].ranked()?;
        enforce!(
            matches!(image.len(), 4 | 5),
            InvalidArgument,
            "the image has rank {}, not 4 or 5",
            image.len()
        );
        enforce!(!image[2..].contains(&Some(0)), InvalidArgument, "an empty image cannot be sampled");
        let mut grid = inputs[1].with_rank(image.len(), "the grid")?;
        unify(grid.pop().flatten(), Some(image.len() - 2), "the grid has the wrong number of coordinates")?;
        grid[0] = unify(grid[0], image[0], "the grid does not fit the batch")?;
        grid.insert(1, image[1]);
        one(grid)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (x, grid, extents) =
            (Wide::<f64>::of(inputs[0])?, Wide::<f64>::of(inputs[1])?, &inputs[0].dims()[2..]);
        let (mut result, [_, channels, points]) =
            (DenseTensor::zeros(DType::F64, outputs[0].dims())?, around(outputs[0].dims(), 1));
        let (out, area) = (result.data_mut::<f64>()?, extents.iter().product::<usize>());
        for (index, point) in grid.chunks_exact(extents.len()).enumerate() {
            let taps = neighbours(
                point.iter().rev().zip(extents).map(|(&at, &extent)| self.position(at, extent)),
                extents,
            );
            for plane in (0..channels).map(|channel| index / points * channels + channel) {
                out[plane * points + index % points] = weigh(&taps, &x[plane * area..]);
            }
        }
        result.cast_into(&mut outputs[0])
    }
}

/// The patches of a deformable convolution, as `[batch, channels * taps, rows, columns]`. Operands: the image,
/// the offsets `[batch, groups * taps * 2, rows, columns]`, and perhaps a mask with half as many channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct DeformedPatches {
    pub window: Window,
    pub size: [usize; 2],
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
        let (image, [height, width]) = (inputs[0].with_rank(4, "the image")?, self.size.map(Some));
        let divides = self.groups > 0 && image[1].is_none_or(|channels| channels.is_multiple_of(self.groups));
        enforce!(
            divides,
            InvalidArgument,
            "the channels do not divide into {} deformable groups",
            self.groups
        );
        let extent = |axis: usize| {
            self.window.extent(axis, image[2 + axis], Some(self.size[axis]), |sweep| sweep.positions())
        };
        let shape = [image[0], product(&[image[1], height, width])?, extent(0)?, extent(1)?];
        for (operand, numbers) in inputs[1..].iter().zip([2, 1]) {
            let expected =
                [shape[0], product(&[Some(self.groups), height, width, Some(numbers)])?, shape[2], shape[3]];
            let mut extents = operand.with_rank(4, "the offset or mask")?.into_iter().zip(expected);
            extents.try_for_each(|(got, expected)| {
                unify(got, expected, "the offset or mask does not fit the result").map(drop)
            })?;
        }
        one(Shape::from_slice(&shape))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (x, offsets) = (Wide::<f64>::of(inputs[0])?, Wide::<f64>::of(inputs[1])?);
        let (mask, sweeps) = (
            inputs.get(2).copied().map(Wide::<f64>::of).transpose()?,
            self.window.sweeps(Layout::Nchw, inputs[0], &self.size)?,
        );
        let (dims, width, taps) = (inputs[0].dims(), outputs[0].dims()[3], self.size[0] * self.size[1]);
        let (points, per_group) = (outputs[0].dims()[2] * width, dims[1] / self.groups);
        let value = |index: usize| {
            let (plane, tap, point) = (index / points / taps, index / points % taps, index % points);
            let row = plane / per_group * taps + tap;
            let at = [(point / width, tap / self.size[1]), (point % width, tap % self.size[1])];
            let position = |axis: usize| {
                let (sweep, (position, tap)) = (sweeps[axis], at[axis]);
                (position * sweep.stride + tap * sweep.dilation) as f64 - sweep.before as f64
                    + offsets[(2 * row + axis) * points + point]
            };
            let sample =
                weigh(&neighbours([position(0), position(1)], &dims[2..]), &x[plane * dims[2] * dims[3]..]);
            sample * mask.as_ref().map_or(1.0, |mask| mask[row * points + point])
        };
        let indices = (0..outputs[0].numel()).take_while(|index| index % points > 0 || checkpoint().is_ok());
        fill(&mut outputs[0], indices.map(value)).and_then(|()| checkpoint())
    }
}
