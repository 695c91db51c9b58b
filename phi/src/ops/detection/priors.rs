//! The boxes that a detector starts from.

use smallvec::smallvec;

use super::boxes::shape;
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::one;
use crate::ops::wide::fill;
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::{DType, DenseTensor, Fact, Result};

/// One of the boxes at each position. Pairs are horizontal, vertical, and in the image's pixels.
#[derive(Clone, Copy, Debug)]
pub struct PriorShape {
    /// The width and height.
    pub size: [f64; 2],
    /// For a density prior, its cell in a grid that covers one step, and the number of cells along a side of that grid.
    pub cell: Option<([usize; 2], usize)>,
}

compare_attributes!(PriorShape: Self { size as bits, cell });

/// Boxes `[rows, columns, shapes, 4]`. Operands: the feature map, and perhaps the image, of whose size the
/// coordinates are then fractions.
#[derive(Clone, Debug)]
pub struct Priors {
    /// The boxes at each position.
    pub shapes: Vec<PriorShape>,
    /// The distance between positions. By default, it is the image's size over the feature map's.
    pub step: Option<[f64; 2]>,
    /// The centre of the first position, in steps.
    pub offset: [f64; 2],
    /// Whether coordinates are cut to the range from 0 to 1.
    pub clips: bool,
}

compare_attributes!(Priors: Self { shapes, step as bits, offset as bits, clips });

/// The positions at which boxes are centred. Pairs are horizontal, vertical.
struct Grid {
    step: [f64; 2],
    /// The size of the image, by which coordinates are divided.
    image: [f64; 2],
}

impl Priors {
    /// One coordinate of a box at a position of the feature map. `corner` counts left, top, right and bottom.
    fn coordinate(&self, grid: &Grid, position: [usize; 2], prior: &PriorShape, corner: usize) -> f64 {
        let axis = corner % 2;
        let is_low = corner < 2;
        let shift = match prior.cell {
            Some((cell, cells)) => {
                // Paddle rounds the mean step, and then the side of a cell, down to whole pixels.
                let whole_step = ((grid.step[0] + grid.step[1]) / 2.0).floor();
                (whole_step / cells as f64).floor() * (cell[axis] as f64 + 0.5) - whole_step / 2.0
            }
            None => 0.0,
        };
        let centre = (position[axis] as f64 + self.offset[axis]) * grid.step[axis] + shift;
        let half = if is_low { -0.5 } else { 0.5 };
        let mut value = (centre + prior.size[axis] * half) / grid.image[axis];
        if self.clips {
            value = value.clamp(0.0, 1.0);
        }
        // A density prior never reaches outward beyond the image, whether or not it is clipped.
        if prior.cell.is_some() {
            value = if is_low { value.max(0.0) } else { value.min(1.0) };
        }
        value
    }
}

impl Op for Priors {
    fn name(&self) -> &'static str {
        "prior_box"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![if inputs[0] == DType::F64 { DType::F64 } else { DType::F32 }])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let map = inputs[0].with_rank(4, "the feature map")?;
        inputs[inputs.len() - 1].with_rank(4, "the image")?;
        one(shape([map[2], map[3], Some(self.shapes.len()), Some(4)]))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let rows = inputs[0].dims()[2];
        let columns = inputs[0].dims()[3];
        let image = match inputs.get(1) {
            Some(image) => [image.dims()[3] as f64, image.dims()[2] as f64],
            None => [1.0, 1.0],
        };
        let step = self.step.unwrap_or([image[0] / columns as f64, image[1] / rows as f64]);
        let grid = Grid { step, image };
        // The coordinates are in the order of row, column, shape and corner.
        let coordinate = |index: usize| {
            let prior = &self.shapes[index / 4 % self.shapes.len()];
            let position = index / 4 / self.shapes.len();
            self.coordinate(&grid, [position % columns, position / columns], prior, index % 4)
        };
        fill(&mut outputs[0], (0..).map(coordinate))
    }

    fn role(&self, _: usize) -> Role {
        Role::Shape
    }
}
