//! Two-dimensional pooling.

use std::ops::Range;
use std::sync::Arc;

use crate::ops::nn::window::Pixels;
use crate::ops::rules::{floats, one};
use crate::ops::wide::widened;
use crate::ops::{Op, PerResult, Shapes, Window, WindowAxis};
use crate::shape::Dim;
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// What is taken from each region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// Starts from the lowest finite `f32`, as Paddle does.
    Max,
    /// The mean of the pixels.
    Average,
    /// The mean of the pixels and the padding.
    AverageWithPadding,
    #[allow(missing_docs)]
    Sum,
}

/// How an image is divided into regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum PoolRegion {
    /// With `ceil`, a last window that overhangs the padding counts too.
    Sliding { size: [u32; 2], window: Window, ceil: bool },
    /// This many regions, whatever the image's size. `[1, 1]` is global pooling.
    Adaptive([u32; 2]),
}

/// Pools each channel of an image.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Pool2d {
    pub pooling: Pooling,
    pub region: PoolRegion,
    pub layout: Layout,
}

/// The regions along one axis of a given image.
#[derive(Clone, Copy)]
pub(crate) enum Regions {
    Sliding(WindowAxis),
    Adaptive { input: usize, count: usize },
}

impl Regions {
    /// The pixels of a region, and how many it has when padding is counted.
    pub fn span(&self, index: usize) -> (Range<usize>, usize) {
        match *self {
            Self::Adaptive { input, count } => {
                let pixels = index * input / count..((index + 1) * input).div_ceil(count);
                (pixels.clone(), pixels.len())
            }
            Self::Sliding(WindowAxis { input, taps, stride, before, .. }) => {
                // Paddle takes the trailing padding to be as wide as the leading one.
                let (start, end) = (index * stride, (index * stride + taps).min(input + 2 * before));
                let pixel = |padded: usize| padded.saturating_sub(before).min(input);
                (pixel(start)..pixel(end), end.saturating_sub(start))
            }
        }
    }
}

impl Pool2d {
    fn extent(&self, axis: usize, input: Dim) -> Result<Dim> {
        match self.region {
            PoolRegion::Adaptive(counts) => {
                enforce!(input != Some(0), InvalidArgument, "an empty image cannot be pooled");
                Ok(Some(counts[axis] as usize))
            }
            PoolRegion::Sliding { size, window, ceil } => {
                window.extent(axis, input, Some(size[axis] as usize), |sweep| {
                    // Paddle divides towards zero, so an image a little smaller than the window has one region.
                    let slack = sweep.padded() as i64 - sweep.taps as i64
                        + if ceil { sweep.stride as i64 - 1 } else { 0 };
                    let count = slack / sweep.stride as i64 + 1;
                    enforce!(
                        count > 0,
                        InvalidArgument,
                        "an image {} pixels across is too small for a window of {}",
                        sweep.input,
                        sweep.taps
                    );
                    Ok(count as usize)
                })
            }
        }
    }

    pub(crate) fn regions(&self, image: &DenseTensor) -> Result<[Regions; 2]> {
        Ok(match self.region {
            PoolRegion::Sliding { size, window, .. } => {
                window.sweeps(self.layout, image, &size.map(|taps| taps as usize))?.map(Regions::Sliding)
            }
            PoolRegion::Adaptive(counts) => {
                let dims = self.layout.to_nchw(image.dims());
                [0, 1].map(|axis| Regions::Adaptive { input: dims[2 + axis], count: counts[axis] as usize })
            }
        })
    }

    /// What a region's sum or maximum is divided by.
    pub(crate) fn divisor(&self, rows: &(Range<usize>, usize), columns: &(Range<usize>, usize)) -> usize {
        match self.pooling {
            Pooling::Max | Pooling::Sum => 1,
            Pooling::Average => rows.0.len() * columns.0.len(),
            Pooling::AverageWithPadding => rows.1 * columns.1,
        }
    }
}

impl Op for Pool2d {
    fn name(&self) -> &'static str {
        "pool2d"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let [batch, channels, height, width] = self.layout.to_nchw(&inputs[0].with_rank(4, "the image")?);
        one(&self.layout.arrange([batch, channels, self.extent(0, height)?, self.extent(1, width)?])[..])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let regions = self.regions(inputs[0])?;
        let (image, result) =
            (Pixels::new(self.layout, inputs[0].dims()), Pixels::new(self.layout, outputs[0].dims()));
        widened::<f64>(inputs, &mut outputs[0], |data, out| {
            for index @ [n, c, y, x] in result.indices() {
                let (rows, columns) = (regions[0].span(y), regions[1].span(x));
                let pixels = rows
                    .0
                    .clone()
                    .flat_map(|y| columns.0.clone().map(move |x| data[0][image.at([n, c, y, x])]));
                let total = if self.pooling == Pooling::Max {
                    pixels.fold(f32::MIN.into(), f64::max)
                } else {
                    pixels.sum()
                };
                out[result.at(index)] = total / self.divisor(&rows, &columns) as f64;
            }
            Ok(())
        })
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { layout: Layout::Nhwc, ..self.clone() }))
    }
}

/// For each region of a channels-first image, the offset in its plane of its first maximum, as `int32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolPeaks(pub Pool2d);

impl Op for PoolPeaks {
    fn name(&self) -> &'static str {
        "max_pool2d_with_index"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs).map(|_| [DType::I32].into())
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        self.0.shapes(inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (regions, [image, result]) = (
            self.0.regions(inputs[0])?,
            [inputs[0], &outputs[0]].map(|tensor| Pixels::new(self.0.layout, tensor.dims())),
        );
        widened::<f64>(inputs, &mut outputs[0], |data, out| {
            for index @ [n, c, y, x] in result.indices() {
                let (value, columns) = (|(y, x)| data[0][image.at([n, c, y, x])], regions[1].span(x).0);
                let pixels = regions[0].span(y).0.flat_map(|y| columns.clone().map(move |x| (y, x)));
                let peak = pixels.reduce(|best, next| if value(next) > value(best) { next } else { best });
                out[result.at(index)] = peak.map_or(-1.0, |(y, x)| (y * image.dims[3] + x) as f64);
            }
            Ok(())
        })
    }
}
