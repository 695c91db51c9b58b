//! Concatenation and its inverse.

use std::sync::Arc;

use crate::ops::rules::{common_dtype, one};
use crate::ops::{Op, PerResult, Shapes, along};
use crate::shape::{self, Dim, NoShape, Shape, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// Joins its operands along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Concat {
    pub axis: i64,
}

impl Op for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let rank = inputs.iter().find_map(|input| input.rank()).ok_or(NoShape::Unranked)?;
        let (axis, mut joined) = (shape::axis(self.axis, rank)?, Shape::from_elem(None, rank));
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
        let [rows, ..] = along(&outputs[0], self.axis)?;
        let (out, mut start) = (outputs[0].bytes_mut()?, 0);
        for input in inputs.iter().filter(|input| input.numel() > 0) {
            let len = input.byte_len() / rows;
            for (row, part) in out.chunks_exact_mut(out.len() / rows).zip(input.bytes()?.chunks_exact(len)) {
                row[start..][..len].copy_from_slice(part);
            }
            start += len;
        }
        Ok(())
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { axis: crate::shape::channels_last_axis(self.axis)? }))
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
#[allow(missing_docs)]
pub struct Split {
    pub axis: i64,
    pub sections: Sections,
}

impl Split {
    fn lengths(&self, extent: Dim) -> Result<Vec<Dim>> {
        let misfit =
            |extent| error!(InvalidArgument, "an axis of {extent} cannot be split as {:?}", self.sections);
        match (&self.sections, extent) {
            (&Sections::Equal(parts), None) => Ok(vec![None; parts]),
            (Sections::Sized(lengths), None) => Ok(lengths.clone()),
            (&Sections::Equal(parts), Some(extent)) if parts > 0 && extent.is_multiple_of(parts) => {
                Ok(vec![Some(extent / parts); parts])
            }
            (Sections::Equal(_), Some(extent)) => Err(misfit(extent)),
            (Sections::Sized(lengths), Some(extent)) => {
                let rest = lengths.iter().flatten().try_fold(extent, |rest, &len| rest.checked_sub(len));
                match (rest, lengths.iter().filter(|len| len.is_none()).count()) {
                    (Some(0), 0) | (Some(_), 1) => Ok(lengths.iter().map(|len| len.or(rest)).collect()),
                    _ => Err(misfit(extent)),
                }
            }
        }
    }
}

impl Op for Split {
    fn name(&self) -> &'static str {
        "split"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(PerResult::from_elem(common_dtype(self, inputs)?, self.lengths(None)?.len()))
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let shape = inputs[0].ranked()?;
        let axis = shape::axis(self.axis, shape.len())?;
        Ok(self
            .lengths(shape[axis])?
            .into_iter()
            .map(|len| [&shape[..axis], &[len], &shape[axis + 1..]].concat().into())
            .collect())
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [rows, ..] = along(inputs[0], self.axis)?;
        let (whole, mut start) = (inputs[0].bytes()?, 0);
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
