//! Extending a tensor beyond its edges.

use crate::ops::rules::one;
use crate::ops::{Op, Role, Shapes};
use crate::shape::PerAxis;
use crate::{DenseTensor, Fact, Result};

/// What lies beyond an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Border {
    /// One value.
    Constant,
    /// The tensor, mirrored about its outermost element.
    Reflect,
    /// Copies of the outermost element.
    Replicate,
    /// The tensor again, from its other edge.
    Circular,
}

/// Adds a border. Operands: the tensor, the elements to add before and after each axis, and one element for a constant border.
/// A negative number removes elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad(pub Border);

/// One axis of a tensor that is being padded.
#[derive(Clone, Copy)]
struct PaddedAxis {
    extent: usize,
    /// The elements that are added before the first.
    before: i64,
    /// The extent in the result.
    padded: usize,
}

impl Pad {
    /// The extent of an axis with its border.
    fn padded_extent(&self, extent: usize, before: i64, after: i64) -> Result<usize> {
        let widest = before.max(after);
        let has_source = match self.0 {
            Border::Constant => true,
            Border::Reflect => widest <= 0 || widest < extent as i64,
            Border::Replicate | Border::Circular => widest <= 0 || extent > 0,
        };
        // Within this bound no position can overflow.
        let is_bounded = before.unsigned_abs().max(after.unsigned_abs()) < 1 << 60;
        match extent.checked_add_signed(before.saturating_add(after) as isize) {
            Some(padded) if has_source && is_bounded => Ok(padded),
            _ => bail!(
                InvalidArgument,
                "an axis of {extent} cannot have a {:?} border of {before} and {after}",
                self.0
            ),
        }
    }

    /// The index whose element appears at a position that may be beyond an edge. A constant border has none.
    fn source(&self, position: i64, extent: i64) -> Option<usize> {
        if (0..extent).contains(&position) {
            return Some(position as usize);
        }
        let last = extent - 1;
        let index = match self.0 {
            Border::Constant => return None,
            Border::Reflect => last - (last - position.abs()).abs(),
            Border::Replicate => position.clamp(0, last),
            Border::Circular => position.rem_euclid(extent),
        };
        Some(index as usize)
    }

    /// Pads the bytes `from` into `to` along the first of `axes`, and recurses for the others.
    fn copy(&self, axes: &[PaddedAxis], from: &[u8], to: &mut [u8], constant: &[u8]) {
        let Some((&PaddedAxis { extent, before, padded }, inner)) = axes.split_first() else {
            return to.copy_from_slice(from);
        };
        let from_stride = from.len() / extent.max(1);
        let to_stride = to.len() / padded.max(1);
        let mut index = 0;
        while index < padded {
            let position = index as i64 - before;
            // On the last axis, what is inside the edges moves as one run.
            let is_inside = inner.is_empty() && (0..extent as i64).contains(&position);
            let run = if is_inside { (extent - position as usize).min(padded - index) } else { 1 };
            let target = &mut to[index * to_stride..][..run * to_stride];
            if let Some(source) = self.source(position, extent as i64) {
                self.copy(inner, &from[source * from_stride..][..run * from_stride], target, constant);
            } else {
                for element in target.chunks_exact_mut(constant.len()) {
                    element.copy_from_slice(constant);
                }
            }
            index += run;
        }
    }
}

impl Op for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let before = inputs[1].integers()?;
        let after = inputs[2].integers()?;
        enforce_eq!(after.len(), before.len(), InvalidArgument, "the padding has the wrong number of sides");
        inputs[3].scalar()?;
        let mut shape = inputs[0].with_rank(before.len(), "the padded tensor")?;
        for (axis, dim) in shape.iter_mut().enumerate() {
            *dim = match (*dim, before[axis], after[axis]) {
                (Some(extent), Some(before), Some(after)) => Some(self.padded_extent(extent, before, after)?),
                _ => None,
            };
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut axes = PerAxis::new();
        for (axis, before) in inputs[1].integers()?.into_iter().enumerate() {
            axes.push(PaddedAxis { extent: inputs[0].dims()[axis], before, padded: outputs[0].dims()[axis] });
        }
        // Trailing axes that do not change are copied as part of the axis before them.
        while axes.last().is_some_and(|axis| axis.before == 0 && axis.extent == axis.padded) {
            axes.pop();
        }
        self.copy(&axes, inputs[0].bytes()?, outputs[0].bytes_mut()?, inputs[3].bytes()?);
        Ok(())
    }

    fn role(&self, operand: usize) -> Role {
        if matches!(operand, 1 | 2) { Role::Attribute } else { Role::Data }
    }
}
