//! Sampling planes at the points of a grid. A point's four neighbours are found once for all channels.

use std::sync::Arc;

use ukernel::{MatrixMut, Share};

use super::neighbours::neighbours;
use super::{F32, dims4, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::GridSample;
use crate::{DenseTensor, DeviceContext, Result};

register!(Planar, "points", F32);

/// The points in a task. Their taps stay in the cache while the channels pass by.
const POINTS_PER_TASK: usize = 512;

/// Samples two-dimensional, channels-first images.
struct Planar(GridSample);

impl Prepare for Planar {
    type Op = GridSample;

    fn supports(_: &GridSample, context: &PrepareContext) -> Result<(), Decline> {
        require(context.inputs[0].rank() == Some(4), "the image is not flat")
    }

    fn prepare(op: &GridSample, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

/// A pixel's part of a sample. One without weight must not show, even if it is not finite.
fn read(share: &Share, plane: &[f32]) -> f32 {
    if share.weight == 0.0 { 0.0 } else { plane[share.offset] * share.weight }
}

impl Planar {
    /// The four pixels around a point of the grid.
    fn taps(&self, [x, y]: [f32; 2], height: usize, width: usize) -> [Share; 4] {
        let [above, below] = neighbours(self.0.position(y.into(), height), height);
        let [left, right] = neighbours(self.0.position(x.into(), width), width);
        let corner = |row: Share, column: Share| Share {
            offset: row.offset * width + column.offset,
            weight: row.weight * column.weight,
        };
        [corner(above, left), corner(above, right), corner(below, left), corner(below, right)]
    }
}

impl Kernel for Planar {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Planar {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let x = inputs[0].data::<f32>()?;
        let (grid, _) = inputs[1].data::<f32>()?.as_chunks::<2>();
        let [batch, channels, height, width] = dims4(inputs[0].dims());
        let points_per_image = grid.len() / batch;
        let area = height * width;
        let cpu = context.cpu().for_work(outputs[0].numel().saturating_mul(8 * MOVE_COST));
        // The result has a row for each plane, and a task takes some points in all the planes of one image.
        let out = MatrixMut::new(outputs[0].data_mut()?, points_per_image);
        cpu.split_matrix(out, [channels, POINTS_PER_TASK], |planes, points, mut out| {
            let image = planes.start / channels;
            let points = &grid[image * points_per_image..][points];
            let taps: Vec<_> = points.iter().map(|&point| self.taps(point, height, width)).collect();
            for (channel, plane) in units(x, planes, area).chunks_exact(area).enumerate() {
                let samples = out.block(channel..channel + 1, 0..points.len()).into_slice();
                for (sample, taps) in samples.iter_mut().zip(&taps) {
                    *sample = taps.iter().map(|tap| read(tap, plane)).sum();
                }
            }
            Ok(())
        })
    }
}
