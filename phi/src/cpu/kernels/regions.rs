//! RoIAlign on channels-last feature maps.
//!
//! A bin's samples lie on a grid, so a pixel's share in their mean is the product of its row's and its column's. Each
//! pixel is then read once for a bin, however many samples it is near.

use std::ops::Range;
use std::sync::Arc;

use ukernel::Share;

use super::neighbours::neighbours;
use super::{F32, dims4, reference_launch, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Buffer, RegionPool, RegionPooling};
use crate::scope::checkpoint;
use crate::{DType, DenseTensor, DeviceContext, Layout, Result};

register!(Align, "pixels", F32, layout(Layout::Nhwc), operand_dtypes(&[(2, DType::ALL)]));

struct Align(RegionPool);

impl Prepare for Align {
    type Op = RegionPool;

    fn supports(op: &RegionPool, _: &PrepareContext) -> Result<(), Decline> {
        require(matches!(op.pooling, RegionPooling::Align { .. }), "it takes no samples")
    }

    fn prepare(op: &RegionPool, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Align {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        if context.inputs[0].numel() == 0 {
            return reference_launch(self.0.clone(), context);
        }
        Ok(self)
    }
}

/// The shares of the map's rows, or of its columns, in the bins of one region. The buffers serve region after region.
struct AxisShares {
    /// The samples of one bin.
    positions: Buffer<Option<f64>>,
    shares: Buffer<Share>,
    /// Which of the shares belong to each bin.
    bins: Buffer<Range<usize>>,
}

impl AxisShares {
    fn new() -> Self {
        Self { positions: Buffer::new(), shares: Buffer::new(), bins: Buffer::new() }
    }

    /// Finds the shares along the vertical axis, which is 0, or the horizontal one.
    fn find(&mut self, op: &RegionPool, region: [f32; 4], axis: usize, extent: usize) -> Result<()> {
        self.shares.clear();
        self.bins.clear();
        for bin in 0..op.bins[axis] {
            self.positions.clear();
            op.positions(region.map(f64::from), axis, bin, extent, &mut self.positions)?;
            let first = self.shares.len();
            let sample_weight = (self.positions.len() as f32).recip();
            for &position in self.positions.iter().flatten() {
                for Share { offset, weight } in neighbours(position, extent) {
                    // The samples are in order, so a pixel that they have met is among the last two.
                    let mut recent = self.shares[first..].iter_mut().rev().take(2);
                    if let Some(known) = recent.find(|share| share.offset == offset) {
                        known.weight += weight * sample_weight;
                    } else if weight != 0.0 {
                        self.shares.push(Share { offset, weight: weight * sample_weight })?;
                    }
                }
            }
            self.bins.push(first..self.shares.len())?;
        }
        Ok(())
    }

    fn of_bin(&self, bin: usize) -> &[Share] {
        &self.shares[self.bins[bin].clone()]
    }
}

impl Launch for Align {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let op = &self.0;
        let maps = inputs[0].data::<f32>()?;
        let [batch, height, width, channels] = dims4(inputs[0].dims());
        let (regions, _) = inputs[1].data::<f32>()?.as_chunks::<4>();
        let images = inputs[2].cast(DType::I64)?;
        let images = images.data::<i64>()?;
        let [bins_down, bins_across] = op.bins;
        let region_len = bins_down * bins_across * channels;

        cpu.split(outputs[0].data_mut()?, region_len, 4 * MOVE_COST, |own, out| {
            let mut rows = AxisShares::new();
            let mut columns = AxisShares::new();
            let mut pixels = Buffer::new();
            for (region, out) in own.zip(out.chunks_exact_mut(region_len)) {
                checkpoint()?;
                let image = RegionPool::checked_image(images[region], batch)?;
                let map = units(maps, image..image + 1, height * width * channels);
                rows.find(op, regions[region], 0, height)?;
                columns.find(op, regions[region], 1, width)?;
                for (bin, out) in out.chunks_exact_mut(channels).enumerate() {
                    pixels.clear();
                    for row in rows.of_bin(bin / bins_across) {
                        pixels.extend(columns.of_bin(bin % bins_across).iter().map(|column| Share {
                            offset: (row.offset * width + column.offset) * channels,
                            weight: row.weight * column.weight,
                        }))?;
                    }
                    ukernel::blend(cpu.isa(), map, &pixels, 1.0, out);
                }
            }
            Ok(())
        })
    }
}
