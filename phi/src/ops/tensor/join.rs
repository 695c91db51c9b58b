//! Concatenation and its inverse.

use std::sync::Arc;

use crate::ops::buffer::small_list;
use crate::ops::lines::along;
use crate::ops::rules::{common_dtype, one};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{self, Dim, NoShape, Shape, channels_last_axis, unify};
use crate::{DType, DenseTensor, Error, Fact, Result};

/// The most lengths of sections that an error message lists.
const MAX_LISTED_SECTIONS: usize = 256;

/// Joins its operands along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Concat {
    /// The axis, which may count from the end.
    pub axis: i64,
}

impl Op for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let rank = inputs.iter().find_map(|input| input.rank()).ok_or(NoShape::Unranked)?;
        let axis = shape::axis(self.axis, rank)?;
        let mut joined = Shape::from_elem(None, rank);
        joined[axis] = Some(0);
        for input in inputs {
            for (i, dim) in input.with_rank(rank, "a concatenated tensor")?.into_iter().enumerate() {
                joined[i] = if i == axis {
                    joined[i].zip(dim).map(|(sum, extent)| sum.saturating_add(extent))
                } else {
                    unify(dim, joined[i], "concatenated tensors differ on another axis")?
                };
            }
        }
        one(joined)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        // Seen as matrices whose rows start at the axis, the operands lie side by side in the result.
        let [rows, ..] = along(&outputs[0], self.axis)?;
        let joined = outputs[0].bytes_mut()?;
        let row_len = joined.len() / rows;
        let mut start = 0;
        for input in inputs.iter().filter(|input| input.numel() > 0) {
            let len = input.byte_len() / rows;
            for (row, part) in joined.chunks_exact_mut(row_len).zip(input.bytes()?.chunks_exact(len)) {
                row[start..][..len].copy_from_slice(part);
            }
            start += len;
        }
        Ok(())
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { axis: channels_last_axis(self.axis)? }))
    }
}

/// How an axis is divided.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sections {
    /// Into this many equal parts.
    Equal(usize),
    /// Into parts of these lengths. One may be open, and takes the rest.
    Sized(Vec<Dim>),
}

/// Divides its operand along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    /// The axis, which may count from the end.
    pub axis: i64,
    /// How the axis is divided.
    pub sections: Sections,
}

impl Sections {
    /// The number of parts.
    fn count(&self) -> usize {
        match self {
            Self::Equal(parts) => *parts,
            Self::Sized(lengths) => lengths.len(),
        }
    }

    /// The length of a part, unless it depends on the extent of the axis.
    fn given_length(&self, part: usize) -> Dim {
        match self {
            Self::Equal(_) => None,
            Self::Sized(lengths) => lengths[part],
        }
    }

    /// Checks that the parts make up an axis, and returns the length of those that have none given.
    fn open_length(&self, extent: usize) -> Result<usize> {
        match self {
            Self::Equal(parts) if *parts > 0 && extent.is_multiple_of(*parts) => Ok(extent / parts),
            Self::Equal(_) => Err(self.misfit(extent)),
            Self::Sized(lengths) => {
                let rest = lengths.iter().flatten().try_fold(extent, |rest, &len| rest.checked_sub(len));
                let open_parts = lengths.iter().filter(|len| len.is_none()).count();
                match rest {
                    Some(0) if open_parts == 0 => Ok(0),
                    Some(rest) if open_parts == 1 => Ok(rest),
                    _ => Err(self.misfit(extent)),
                }
            }
        }
    }

    fn misfit(&self, extent: usize) -> Error {
        match self {
            Self::Sized(lengths) if lengths.len() > MAX_LISTED_SECTIONS => {
                error!(
                    InvalidArgument,
                    "an axis of {extent} cannot be split into these {} sections",
                    lengths.len()
                )
            }
            _ => error!(InvalidArgument, "an axis of {extent} cannot be split as {self:?}"),
        }
    }
}

impl Op for Split {
    fn name(&self) -> &'static str {
        "split"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        let dtype = common_dtype(self, inputs)?;
        small_list((0..self.sections.count()).map(|_| Ok(dtype)))
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let whole = inputs[0].ranked()?;
        let axis = shape::axis(self.axis, whole.len())?;
        let open_length = whole[axis].map(|extent| self.sections.open_length(extent)).transpose()?;
        let part_shape = |part: usize| {
            let mut shape = Shape::from_slice(whole);
            shape[axis] = self.sections.given_length(part).or(open_length);
            Ok(shape)
        };
        Ok(small_list((0..self.sections.count()).map(part_shape))?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        // Seen as matrices whose rows start at the axis, the results lie side by side in the operand.
        let [rows, ..] = along(inputs[0], self.axis)?;
        let whole = inputs[0].bytes()?;
        let mut start = 0;
        for output in outputs.iter_mut().filter(|output| output.numel() > 0) {
            let len = output.byte_len() / rows;
            for (part, row) in
                output.bytes_mut()?.chunks_exact_mut(len).zip(whole.chunks_exact(whole.len() / rows))
            {
                part.copy_from_slice(&row[start..][..len]);
            }
            start += len;
        }
        Ok(())
    }
}
