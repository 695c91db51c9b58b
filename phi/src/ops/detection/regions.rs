//! Pooling regions of a feature map to one size.

use smallvec::smallvec;

use super::{Corners, box_counts, shape};
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::nn::resample::{neighbours, weigh};
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Ints, Wide};
use crate::ops::{Op, PerResult, Shapes};
use crate::scope::checkpoint;
use crate::shape::unify;
use crate::{DType, DenseTensor, Fact, Result};

/// The most samples along one side of a bin. More would mean a box far larger than any image.
const MAX_SAMPLES: f64 = 4096.0;

/// What is taken from each bin of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum RegionPooling {
    /// The mean of bilinear samples: this many along each side, or about one for each pixel.
    Align {
        samples: Option<usize>,
        is_aligned: bool,
    },
    Max,
    /// The mean, from a channel of the bin's own.
    PositionSensitive,
}

/// Operands: the feature maps, the regions, and the image of each. It gives `[regions, channels, rows, columns]`.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct RegionPool {
    pub pooling: RegionPooling,
    pub bins: [usize; 2],
    /// Of the feature map, relative to the regions.
    pub scale: f32,
}

compare_attributes!(RegionPool: Self { pooling, bins, scale as bits });

impl RegionPool {
    /// The positions that a bin reads along an axis. They are `f32`, so as to round where Paddle does.
    fn positions(&self, region: Corners, axis: usize, bin: usize, extent: usize) -> Result<Vec<Option<f64>>> {
        let ([low, high], bins, bin) =
            ([region[1 - axis] as f32, region[3 - axis] as f32], self.bins[axis] as f32, bin as f32);
        let (start, end) = match self.pooling {
            RegionPooling::Max => {
                let [low, high] = [low, high].map(|edge| (edge * self.scale).round());
                let step = (high - low + 1.0).max(1.0) / bins;
                ((bin * step).floor() + low, ((bin + 1.0) * step).ceil() + low)
            }
            RegionPooling::PositionSensitive => {
                let [low, high] = [low.round(), high.round() + 1.0].map(|edge| edge * self.scale);
                let step = (high - low).max(0.1) / bins;
                ((bin * step + low).floor(), ((bin + 1.0) * step + low).ceil())
            }
            RegionPooling::Align { samples, is_aligned } => {
                let [low, high] =
                    [low, high].map(|edge| edge * self.scale - if is_aligned { 0.5 } else { 0.0 });
                let step = f64::from(if is_aligned { high - low } else { (high - low).max(1.0) } / bins);
                let count = samples.map_or(step.ceil(), |samples| samples as f64);
                enforce!(
                    count <= MAX_SAMPLES,
                    InvalidArgument,
                    "the region {region:?} needs {count} samples across a bin"
                );
                let at = (0..count as usize)
                    .map(|sample| f64::from(low) + step * (f64::from(bin) + (sample as f64 + 0.5) / count));
                return Ok(at
                    .map(|at| {
                        (-1.0..=extent as f64).contains(&at).then(|| at.min(extent as f64 - 1.0).max(0.0))
                    })
                    .collect());
            }
        };
        Ok((start as usize..extent.min(end as usize)).map(|pixel| Some(pixel as f64)).collect())
    }
}

impl Op for RegionPool {
    fn name(&self) -> &'static str {
        match self.pooling {
            RegionPooling::Align { .. } => "roi_align",
            RegionPooling::Max => "roi_pool",
            RegionPooling::PositionSensitive => "psroi_pool",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[..1]).and(floats(self, &inputs[1..2])).map(|_| smallvec![inputs[0]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (mut channels, bins) =
            (inputs[0].with_rank(4, "the feature map")?[1], self.bins[0].saturating_mul(self.bins[1]));
        let regions = unify(
            inputs[2].with_rank(1, "the list of images")?[0],
            box_counts(inputs[1], 2)?[0],
            "the images do not fit the regions",
        )?;
        if self.pooling == RegionPooling::PositionSensitive {
            let divides = bins > 0 && channels.is_none_or(|channels| channels.is_multiple_of(bins));
            enforce!(divides, InvalidArgument, "the channels do not divide between {bins} bins");
            channels = channels.map(|channels| channels / bins);
        }
        one(shape([regions, channels, Some(self.bins[0]), Some(self.bins[1])]))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (x, regions, images) =
            (Wide::<f64>::of(inputs[0])?, Wide::<f64>::of(inputs[1])?, Ints::of(inputs[2])?);
        let (dims, bins, channels) = (inputs[0].dims(), self.bins[0] * self.bins[1], outputs[0].dims()[1]);
        let mut result = DenseTensor::zeros(DType::F64, outputs[0].dims())?;
        for ((out, &region), &image) in result
            .data_mut::<f64>()?
            .chunks_mut(channels * bins)
            .zip(regions.as_chunks().0)
            .zip(images.iter())
        {
            checkpoint()?;
            enforce!(
                (0..dims[0] as i64).contains(&image),
                OutOfRange,
                "a region belongs to image {image} of {}",
                dims[0]
            );
            for bin in 0..bins {
                let rows = self.positions(region, 0, bin / self.bins[1], dims[2])?;
                let columns = self.positions(region, 1, bin % self.bins[1], dims[3])?;
                let points =
                    rows.iter().flatten().flat_map(|&y| columns.iter().flatten().map(move |&x| [y, x]));
                let samples: Vec<_> = points.map(|point| neighbours(point, &dims[2..])).collect();
                for channel in (0..channels).filter(|_| !samples.is_empty()) {
                    let source = if self.pooling == RegionPooling::PositionSensitive {
                        channel * bins + bin
                    } else {
                        channel
                    };
                    let values = samples.iter().map(|taps| {
                        weigh(taps, &x[(image as usize * dims[1] + source) * dims[2] * dims[3]..])
                    });
                    out[channel * bins + bin] = match self.pooling {
                        RegionPooling::Max => values.fold(f32::MIN.into(), f64::max),
                        _ => values.sum::<f64>() / (rows.len() * columns.len()) as f64,
                    };
                }
            }
        }
        result.cast_into(&mut outputs[0])
    }
}
