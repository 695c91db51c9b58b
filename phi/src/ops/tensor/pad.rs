//! Extending a tensor beyond its edges.

use crate::ops::rules::one;
use crate::ops::{Op, Role, Shapes};
use crate::shape::{Dim, Shape};
use crate::{DenseTensor, Fact, Result};

/// What lies beyond an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Border {
    Constant,
    /// Mirrored about the last element.
    Reflect,
    Replicate,
    Circular,
}

/// Operands: the tensor, the elements to add before and after each axis, and one element for a constant border.
/// A negative number removes elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad(pub Border);

impl Pad {
    fn source(&self, index: i64, extent: i64) -> Option<usize> {
        let found = match self.0 {
            _ if (0..extent).contains(&index) => index,
            Border::Constant => return None,
            Border::Reflect => (extent - 1) - (extent - 1 - index.abs()).abs(),
            Border::Replicate => index.clamp(0, extent - 1),
            Border::Circular => index.rem_euclid(extent),
        };
        Some(found as usize)
    }

    /// Each axis is its extent, the elements before it, and its extent in the result.
    fn copy(&self, axes: &[(usize, i64, usize)], from: &[u8], to: &mut [u8], constant: &[u8]) {
        let Some((&(extent, before, padded), inner)) = axes.split_first() else {
            return to.copy_from_slice(from);
        };
        let (len, mut index) = (from.len() / extent.max(1), 0);
        while index < padded {
            let (position, step) = (index as i64 - before, to.len() / padded);
            // On the last axis, what is inside the edges moves as one run.
            let is_inside = inner.is_empty() && (0..extent as i64).contains(&position);
            let run = if is_inside { (extent - position as usize).min(padded - index) } else { 1 };
            let target = &mut to[index * step..][..run * step];
            match self.source(position, extent as i64) {
                Some(source) => self.copy(inner, &from[source * len..][..run * len], target, constant),
                None => target
                    .chunks_exact_mut(constant.len())
                    .for_each(|element| element.copy_from_slice(constant)),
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
        let (before, after) = (inputs[1].integers()?, inputs[2].integers()?);
        enforce_eq!(after.len(), before.len(), InvalidArgument, "the padding has the wrong number of sides");
        inputs[3].scalar()?;
        let extent = |(dim, (before, after)): (Dim, (Option<i64>, Option<i64>))| {
            let (Some(extent), Some(before), Some(after)) = (dim, before, after) else { return Ok(None) };
            let widest = before.max(after);
            let has_source = match self.0 {
                Border::Constant => true,
                Border::Reflect => widest <= 0 || widest < extent as i64,
                Border::Replicate | Border::Circular => widest <= 0 || extent > 0,
            };
            let is_bounded = [before, after].iter().all(|side| side.unsigned_abs() < 1 << 60);
            let padded = extent
                .checked_add_signed(before.saturating_add(after) as isize)
                .filter(|_| has_source && is_bounded);
            padded.map(Some).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "an axis of {extent} cannot have a {:?} border of {before} and {after}", self.0
                )
            })
        };
        let shape = inputs[0].with_rank(before.len(), "the padded tensor")?;
        one(shape.into_iter().zip(before.into_iter().zip(after)).map(extent).collect::<Result<Shape>>()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let extents = inputs[0].dims().iter().zip(outputs[0].dims());
        let mut axes: Vec<_> =
            extents.zip(inputs[1].integers()?).map(|((&from, &to), before)| (from, before, to)).collect();
        while axes.pop_if(|&mut (from, before, to)| from == to && before == 0).is_some() {}
        self.copy(&axes, inputs[0].bytes()?, outputs[0].bytes_mut()?, inputs[3].bytes()?);
        Ok(())
    }

    fn role(&self, operand: usize) -> Role {
        if let 1 | 2 = operand { Role::Attribute } else { Role::Data }
    }
}
