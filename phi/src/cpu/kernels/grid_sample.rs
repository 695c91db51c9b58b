//! Sampling planes at the points of a grid. A point's four neighbours are found once for all channels.

use std::sync::Arc;

use ukernel::MatrixMut;

use super::F32;
use super::dims4;
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::GridSample;
use crate::{DenseTensor, DeviceContext, Result};

register!(Planar, "points", F32);

/// The points whose neighbours stay in the cache while the channels pass by.
const RUN: usize = 512;

struct Planar(GridSample);

impl Prepare for Planar {
    type Op = GridSample;

    fn prepare(op: &GridSample, context: &PrepareContext) -> Result<Self, Decline> {
        require(context.inputs[0].rank() == Some(4), "the image is not flat")?;
        Ok(Self(op.clone()))
    }
}

impl Planar {
    /// The two pixels around a coordinate, with their weights. One that is outside has none.
    fn neighbours(&self, coordinate: f32, extent: usize) -> [(usize, f32); 2] {
        let position = self.0.position(coordinate.into(), extent);
        if !(position > -1.0 && position < extent as f64) {
            return [(0, 0.0); 2];
        }
        let after = (position + 1.0) as usize;
        let share = (position + 1.0 - after as f64) as f32;
        [(after.wrapping_sub(1), 1.0 - share), (after, share)]
            .map(|tap| if tap.0 < extent { tap } else { (0, 0.0) })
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
        let (x, grid) = (inputs[0].data::<f32>()?, inputs[1].data::<f32>()?.as_chunks::<2>().0);
        let [batch, channels, height, width] = dims4(inputs[0].dims());
        let (points, area) = (grid.len() / batch, height * width);
        let cpu = context.cpu().for_work(outputs[0].numel().saturating_mul(8 * MOVE_COST));
        cpu.split_matrix(
            MatrixMut::new(outputs[0].data_mut()?, points),
            [channels, RUN],
            |planes, own, mut out| {
                let taps = |&[across, down]: &[f32; 2]| {
                    let (rows, columns) = (self.neighbours(down, height), self.neighbours(across, width));
                    [0, 1, 2, 3]
                        .map(|i| (rows[i / 2].0 * width + columns[i % 2].0, rows[i / 2].1 * columns[i % 2].1))
                };
                let taps: Vec<_> =
                    grid[planes.start / channels * points..][own.clone()].iter().map(taps).collect();
                for (channel, plane) in super::units(x, planes, area).chunks_exact(area).enumerate() {
                    for (out, taps) in
                        out.block(channel..channel + 1, 0..own.len()).into_slice().iter_mut().zip(&taps)
                    {
                        // A pixel without weight must not show, even if it is not finite.
                        *out = taps
                            .iter()
                            .map(|&(at, weight)| if weight == 0.0 { 0.0 } else { plane[at] * weight })
                            .sum();
                    }
                }
                Ok(())
            },
        )
    }
}
