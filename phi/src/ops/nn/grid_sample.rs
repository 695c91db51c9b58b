//! Reading a channels-first image at computed points.

use super::bilinear::{neighbours, weighted_sum};
use crate::ops::buffer::Buffer;
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Reals, store};
use crate::ops::{Border, Op, PerResult, Shapes};
use crate::shape::{around, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// Reads an image at given points. Operands: the image, and a grid whose last axis has x, y and perhaps z, each
/// from -1 to 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GridSample {
    /// Whether a point reads its nearest pixel, instead of interpolating.
    pub is_nearest: bool,
    /// What lies beyond the image. A constant border is zero.
    pub border: Border,
    /// Whether -1 and 1 are the centres of the outermost pixels, instead of their outer edges.
    pub align_corners: bool,
}

impl GridSample {
    /// The position in pixels of a coordinate of the grid, along an axis of this extent.
    pub(crate) fn position(&self, coordinate: f64, extent: usize) -> f64 {
        let last = extent as f64 - 1.0;
        // The coordinates from -1 to 1 cover `span` pixels, starting at `low`.
        let low = if self.align_corners { 0.0 } else { -0.5 };
        let span = if self.align_corners { last } else { extent as f64 };
        let distance = (coordinate + 1.0) / 2.0 * span;
        let position = match self.border {
            Border::Constant => low + distance,
            Border::Reflect if span > 0.0 => {
                let to_far_edge = (span - distance.abs() % (2.0 * span)).abs();
                (low + span - to_far_edge).clamp(0.0, last)
            }
            _ => (low + distance).clamp(0.0, last),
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
        let image = Reals::of(inputs[0])?;
        let grid = Reals::of(inputs[1])?;
        let extents = &inputs[0].dims()[2..];
        let plane_len: usize = extents.iter().product();
        let [_, channels, points] = around(outputs[0].dims(), 1);
        let mut samples = Buffer::zeros(outputs[0].numel())?;
        for (index, coordinates) in grid.chunks_exact(extents.len()).enumerate() {
            // The grid lists the innermost coordinate first.
            let point = coordinates.iter().rev().zip(extents).map(|(&at, &extent)| self.position(at, extent));
            let taps = neighbours(point, extents);
            let first_plane = index / points * channels;
            for plane in first_plane..first_plane + channels {
                samples[plane * points + index % points] = weighted_sum(&taps, &image[plane * plane_len..]);
            }
        }
        store(&mut outputs[0], &samples)
    }
}
