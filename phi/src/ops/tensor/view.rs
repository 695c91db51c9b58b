//! Operators that change only the shape. The executor shares the buffer instead of running them.

use crate::ops::rules::{attributes_after_first, one};
use crate::ops::{Op, Role, Shapes};
use crate::shape::{self, NoShape, Shape, Show, product};
use crate::{DenseTensor, Fact, Result};

/// The part of [`Op`] that all views have in common.
macro_rules! view {
    ($name:literal) => {
        fn name(&self) -> &'static str {
            $name
        }

        fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
            outputs[0].bytes_mut()?.copy_from_slice(inputs[0].bytes()?);
            Ok(())
        }

        fn is_view(&self) -> bool {
            true
        }
    };
}

/// Operands: the tensor and its new shape, where 0 keeps an extent and one -1 takes what is left.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reshape;

impl Op for Reshape {
    view!("reshape");

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (old, wanted) = (inputs[0].shape.as_deref(), inputs[1].integers()?);
        let total = old.map_or(Ok(None), product)?;
        let misfit = || {
            let wanted: Vec<_> = wanted.iter().flatten().collect();
            error!(InvalidArgument, "cannot reshape {} to {wanted:?}", Show(old.unwrap_or_default()))
        };
        let (mut shape, mut open) = (Shape::new(), None);
        for (axis, &extent) in wanted.iter().enumerate() {
            shape.push(match (extent, old) {
                (Some(-1), _) if open.replace(axis).is_none() => Some(1),
                (Some(0), _) if total == Some(0) && !wanted.contains(&Some(-1)) => Some(0),
                (Some(0), Some(old)) => *old.get(axis).ok_or_else(misfit)?,
                (None | Some(0), _) => None,
                (Some(extent), _) => Some(usize::try_from(extent).map_err(|_| misfit())?),
            });
        }
        match (open, total.zip(product(&shape)?)) {
            (Some(axis), None) => shape[axis] = None,
            (Some(axis), Some((total, rest))) if rest > 0 && total.is_multiple_of(rest) => {
                shape[axis] = Some(total / rest)
            }
            (None, sizes) if sizes.is_none_or(|(total, new)| total == new) => {}
            _ => return Err(misfit().into()),
        }
        one(shape)
    }

    fn role(&self, operand: usize) -> Role {
        attributes_after_first(operand)
    }
}

/// Joins the axes from `first` to `last`, inclusive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Flatten {
    pub first: i64,
    pub last: i64,
}

impl Op for Flatten {
    view!("flatten");

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let old = match inputs[0].ranked()? {
            [] => &[Some(1)],
            old => old,
        };
        let (first, last) = (shape::axis(self.first, old.len())?, shape::axis(self.last, old.len())?);
        enforce_le!(first, last, InvalidArgument, "the first flattened axis comes after the last");
        one([&old[..first], &[product(&old[first..=last])?], &old[last + 1..]].concat())
    }
}

/// Drops those of the axes whose extent is 1, and leaves the others alone. An empty list means all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Squeeze(pub Vec<i64>);

impl Op for Squeeze {
    view!("squeeze");

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (old, mut shape) = (inputs[0].ranked()?, Shape::new());
        let axes = self
            .0
            .iter()
            .map(|&axis| shape::axis(axis, old.len().max(1)))
            .collect::<Result<shape::Dims>>()?;
        for (axis, &dim) in old.iter().enumerate() {
            let named = axes.is_empty() || axes.contains(&axis);
            if !named || dim.ok_or(NoShape::Unranked)? != 1 {
                shape.push(dim);
            }
        }
        one(shape)
    }
}

/// Inserts axes of extent 1, one after the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unsqueeze(pub Vec<i64>);

impl Op for Unsqueeze {
    view!("unsqueeze");

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut shape = Shape::from_slice(inputs[0].ranked()?);
        enforce_le!(
            shape.len() + self.0.len(),
            shape::MAX_RANK,
            InvalidArgument,
            "a result exceeds the rank limit"
        );
        for &axis in &self.0 {
            shape.insert(shape::axis(axis, shape.len() + 1)?, Some(1));
        }
        one(shape)
    }
}

/// Fails unless its operand has this rank, on which what follows was built.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WithRank(pub usize);

impl Op for WithRank {
    view!("with_rank");

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].with_rank(self.0, "a tensor, compared with its declaration,")?)
    }
}
