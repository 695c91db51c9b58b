//! Pooling regions of a feature map to one size.

use std::sync::Arc;

use super::boxes::{Corners, as_boxes, box_counts, shape};
use crate::ops::buffer::Buffer;
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::nn::bilinear::{Taps, neighbours, weighted_sum};
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Ints, Reals, store};
use crate::ops::{Op, PerResult, Shapes, Transpose, evaluate};
use crate::scope::checkpoint;
use crate::shape::unify;
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// The most samples along one side of a bin. More would mean a box far larger than any image.
const MAX_SAMPLES: f64 = 4096.0;

/// What is taken from each bin of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegionPooling {
    /// The mean of bilinear samples.
    Align {
        /// The number of samples along each side of a bin. By default there is about one for each pixel.
        samples: Option<usize>,
        /// Whether coordinates refer to the corners of pixels, and so are moved back by half a pixel.
        is_aligned: bool,
    },
    /// The largest pixel.
    Max,
    /// The mean of the pixels, from a channel of the bin's own.
    PositionSensitive,
}

/// Divides each region into bins, and pools them.
///
/// Operands: the feature maps, the regions, and the image of each. It gives an image for each region.
#[derive(Clone, Debug)]
pub struct RegionPool {
    /// What is taken from each bin.
    pub pooling: RegionPooling,
    /// The number of rows and of columns of bins.
    pub bins: [usize; 2],
    /// The factor that takes the coordinates of regions to those of the feature map.
    pub scale: f32,
    /// The layout of the feature maps and of the result.
    pub layout: Layout,
}

compare_attributes!(RegionPool: Self { pooling, bins, scale as bits, layout });

/// The points at which one bin reads a feature map. Its buffers are used again for each bin.
struct BinSamples {
    /// The positions along the vertical and the horizontal axis. Those outside the map are `None`, and count as zeros.
    positions: [Buffer<Option<f64>>; 2],
    /// The pixels around each point that is inside the map.
    taps: Buffer<Taps>,
}

impl RegionPool {
    /// Checks the index of a region's image.
    pub(crate) fn checked_image(image: i64, batch: usize) -> Result<usize> {
        enforce!(
            (0..batch as i64).contains(&image),
            OutOfRange,
            "a region belongs to image {image} of {batch}"
        );
        Ok(image as usize)
    }

    /// Appends the positions that a bin reads along the vertical axis, which is 0, or the horizontal one.
    ///
    /// The edges are computed in `f32`, so as to round where Paddle does.
    pub(crate) fn positions(
        &self,
        region: Corners,
        axis: usize,
        bin: usize,
        extent: usize,
        positions: &mut Buffer<Option<f64>>,
    ) -> Result<()> {
        let low = region[1 - axis] as f32;
        let high = region[3 - axis] as f32;
        let bins = self.bins[axis] as f32;
        let bin = bin as f32;
        let pixels =
            |start: f32, end: f32| (start as usize..extent.min(end as usize)).map(|pixel| Some(pixel as f64));
        match self.pooling {
            RegionPooling::Max => {
                let low = (low * self.scale).round();
                let high = (high * self.scale).round();
                let step = (high - low + 1.0).max(1.0) / bins;
                positions.extend(pixels((bin * step).floor() + low, ((bin + 1.0) * step).ceil() + low))
            }
            RegionPooling::PositionSensitive => {
                let low = low.round() * self.scale;
                let high = (high.round() + 1.0) * self.scale;
                let step = (high - low).max(0.1) / bins;
                positions.extend(pixels((bin * step + low).floor(), ((bin + 1.0) * step + low).ceil()))
            }
            RegionPooling::Align { samples, is_aligned } => {
                let shift = if is_aligned { 0.5 } else { 0.0 };
                let low = low * self.scale - shift;
                let high = high * self.scale - shift;
                let side = if is_aligned { high - low } else { (high - low).max(1.0) };
                let step = f64::from(side / bins);
                let count = samples.map_or(step.ceil(), |samples| samples as f64);
                enforce!(
                    count <= MAX_SAMPLES,
                    InvalidArgument,
                    "the region {region:?} needs {count} samples across a bin"
                );
                let position =
                    |sample: usize| f64::from(low) + step * (f64::from(bin) + (sample as f64 + 0.5) / count);
                positions.extend((0..count as usize).map(|sample| snap_to_map(position(sample), extent)))
            }
        }
    }

    /// Replaces `samples` by those of one bin, in a map of this height and width. Bins are numbered row by row.
    fn sample(
        &self,
        region: Corners,
        bin: usize,
        extents: [usize; 2],
        samples: &mut BinSamples,
    ) -> Result<()> {
        let [rows, columns] = &mut samples.positions;
        rows.clear();
        columns.clear();
        self.positions(region, 0, bin / self.bins[1], extents[0], rows)?;
        self.positions(region, 1, bin % self.bins[1], extents[1], columns)?;
        samples.taps.clear();
        for &y in rows.iter().flatten() {
            for &x in columns.iter().flatten() {
                samples.taps.push(neighbours([y, x], &extents))?;
            }
        }
        Ok(())
    }

    /// The value of a bin in one channel of a feature map. It is zero if the bin lies outside the map.
    fn pool(&self, samples: &BinSamples, plane: &[f64]) -> f64 {
        if samples.taps.is_empty() {
            return 0.0;
        }
        let values = samples.taps.iter().map(|taps| weighted_sum(taps, plane));
        if self.pooling == RegionPooling::Max {
            return values.fold(f32::MIN.into(), f64::max);
        }
        let [rows, columns] = &samples.positions;
        values.sum::<f64>() / (rows.len() * columns.len()) as f64
    }
}

/// Moves a position that is within one pixel of the map onto it. One that is further away is `None`.
fn snap_to_map(position: f64, extent: usize) -> Option<f64> {
    if !(-1.0..=extent as f64).contains(&position) {
        return None;
    }
    Some(position.min(extent as f64 - 1.0).max(0.0))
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
        // The feature maps and the regions may differ in precision.
        let result = floats(self, &inputs[..1])?;
        floats(self, &inputs[1..2])?;
        Ok(result)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let [_, mut channels, _, _] = self.layout.to_nchw(&inputs[0].with_rank(4, "the feature map")?);
        let bins = self.bins[0].saturating_mul(self.bins[1]);
        let images = inputs[2].with_rank(1, "the list of images")?[0];
        let regions = unify(images, box_counts(inputs[1], 2)?[0], "the images do not fit the regions")?;
        if self.pooling == RegionPooling::PositionSensitive {
            let divides = bins > 0 && channels.is_none_or(|channels| channels.is_multiple_of(bins));
            enforce!(divides, InvalidArgument, "the channels do not divide between {bins} bins");
            channels = channels.map(|channels| channels / bins);
        }
        one(shape(self.layout.arrange([regions, channels, Some(self.bins[0]), Some(self.bins[1])])))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        if self.layout == Layout::Nhwc {
            let planes = evaluate(&Transpose(vec![0, 3, 1, 2]), &inputs[..1])?;
            let pooled = evaluate(&Self { layout: Layout::Nchw, ..*self }, &[&planes, inputs[1], inputs[2]])?;
            return Transpose(vec![0, 2, 3, 1]).reference(&[&pooled], outputs);
        }
        let maps = Reals::of(inputs[0])?;
        let regions = Reals::of(inputs[1])?;
        let images = Ints::of(inputs[2])?;
        let [batch, map_channels, height, width] = Layout::Nchw.to_nchw(inputs[0].dims());
        let channels = outputs[0].dims()[1];
        let bins = self.bins[0] * self.bins[1];
        let is_position_sensitive = self.pooling == RegionPooling::PositionSensitive;

        let mut pooled = Buffer::zeros(outputs[0].numel())?;
        let mut samples = BinSamples { positions: [Buffer::new(), Buffer::new()], taps: Buffer::new() };
        for (index, &region) in as_boxes(&regions).iter().enumerate() {
            checkpoint()?;
            let image = Self::checked_image(images[index], batch)?;
            for bin in 0..bins {
                self.sample(region, bin, [height, width], &mut samples)?;
                for channel in 0..channels {
                    let source = if is_position_sensitive { channel * bins + bin } else { channel };
                    let plane = &maps[(image * map_channels + source) * height * width..];
                    pooled[(index * channels + channel) * bins + bin] = self.pool(&samples, plane);
                }
            }
        }
        store(&mut outputs[0], &pooled)
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        // The other poolings have no kernel that would gain by it.
        let RegionPooling::Align { .. } = self.pooling else { return None };
        Some(Arc::new(Self { layout: Layout::Nhwc, ..*self }))
    }
}
