//! The boxes that a detector starts from.

use smallvec::smallvec;

use super::shape;
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::one;
use crate::ops::wide::fill;
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::{DType, DenseTensor, Fact, Result};

/// One of the boxes at each position. Pairs are horizontal, vertical, and in the image's pixels.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct PriorShape {
    pub size: [f64; 2],
    /// Its cell in a grid of this many cells a side, which covers one step.
    pub cell: Option<([usize; 2], usize)>,
}

compare_attributes!(PriorShape: Self { size as bits, cell });

/// Boxes `[rows, columns, shapes, 4]`. Operands: the feature map, and perhaps the image, of whose size the
/// coordinates are then fractions.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Priors {
    pub shapes: Vec<PriorShape>,
    /// By default, the image's size over the feature map's.
    pub step: Option<[f64; 2]>,
    /// Of the first centre, in steps.
    pub offset: [f64; 2],
    pub clips: bool,
}

compare_attributes!(Priors: Self { shapes, step as bits, offset as bits, clips });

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
        let sides = |tensor: &DenseTensor| [3, 2].map(|axis| tensor.dims()[axis]);
        let (map, image) =
            (sides(inputs[0]), inputs.get(1).map_or([1; 2], |image| sides(image)).map(|side| side as f64));
        let step = self.step.unwrap_or([0, 1].map(|axis| image[axis] / map[axis] as f64));
        let whole_step = ((step[0] + step[1]) / 2.0).floor();
        let corner = |position: [usize; 2], shape: &PriorShape, corner: usize| {
            let axis = corner % 2;
            let shift = shape.cell.map_or(0.0, |(cell, cells)| {
                (whole_step / cells as f64).floor() * (cell[axis] as f64 + 0.5) - whole_step / 2.0
            });
            let centre = (position[axis] as f64 + self.offset[axis]) * step[axis] + shift;
            let value = (centre + shape.size[axis] * if corner < 2 { -0.5 } else { 0.5 }) / image[axis];
            let value = if self.clips { value.clamp(0.0, 1.0) } else { value };
            if shape.cell.is_none() {
                value
            } else if corner < 2 {
                value.max(0.0)
            } else {
                value.min(1.0)
            }
        };
        let positions = (0..map[0] * map[1]).map(|index| [index % map[0], index / map[0]]);
        let boxes = positions.flat_map(|position| self.shapes.iter().map(move |shape| (position, shape)));
        fill(
            &mut outputs[0],
            boxes.flat_map(|(position, shape)| [0, 1, 2, 3].map(|index| corner(position, shape, index))),
        )
    }

    fn role(&self, _: usize) -> Role {
        Role::Shape
    }
}
