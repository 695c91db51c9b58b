//! What a shape rule knows about its operands.

use std::fmt;

use super::extents::{Dim, Dims, MAX_RANK, PerAxis, Shape, Show, product};
use crate::{DType, DenseTensor, Error, Result, Scalar};

/// What is known about a tensor.
#[derive(Clone, Debug)]
pub struct Fact {
    /// The element type, which is always known.
    pub dtype: DType,
    /// The extents. They are absent if not even the rank is known, as after squeezing an axis of unknown extent.
    pub shape: Option<Shape>,
    /// The tensor itself, for constants and for operands that stand for attributes.
    pub value: Option<DenseTensor>,
}

/// Why a shape rule gave no shape.
#[derive(Debug)]
pub enum NoShape {
    /// The rank depends on something that is known only in a call.
    Unranked,
    /// The operands do not fit the operator.
    Invalid(Error),
}

impl From<Error> for NoShape {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl Fact {
    /// A tensor whose contents are unknown.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = Dim>) -> Self {
        Self { dtype, shape: Some(shape.into_iter().collect()), value: None }
    }

    /// A tensor whose contents are unknown and whose extents are all known.
    pub fn sized(dtype: DType, dims: &[usize]) -> Self {
        Self::new(dtype, dims.iter().copied().map(Some))
    }

    /// The number of axes, if known.
    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Shape::len)
    }

    /// The extents, if all are known.
    pub fn dims(&self) -> Option<Dims> {
        self.shape.as_ref()?.iter().copied().collect()
    }

    /// The shape, for a rule that cannot go on without the rank.
    pub fn ranked(&self) -> Result<&[Dim], NoShape> {
        self.shape.as_deref().ok_or(NoShape::Unranked)
    }

    /// The shape of an operand that must have this rank. `what` names the operand in an error.
    pub fn with_rank(&self, rank: usize, what: &str) -> Result<Shape> {
        let Some(shape) = &self.shape else {
            enforce_le!(rank, MAX_RANK, InvalidArgument, "{what} exceeds the rank limit");
            return Ok(Shape::from_elem(None, rank));
        };
        enforce_eq!(shape.len(), rank, InvalidArgument, "{what} has the wrong rank");
        Ok(shape.clone())
    }

    /// The element of an operand that must have just one, if it is known.
    pub fn scalar(&self) -> Result<Option<Scalar>> {
        if let Some(shape) = &self.shape {
            let len = product(shape)?;
            enforce!(len.is_none_or(|len| len == 1), InvalidArgument, "{self} is not a single number");
        }
        match &self.value {
            Some(value) => Ok(value.scalars()?.next()),
            None => Ok(None),
        }
    }

    /// Like [`Self::scalar`], for an integer.
    pub fn integer(&self) -> Result<Option<i64>> {
        Ok(self.scalar()?.map(Scalar::to_i64))
    }

    /// The elements of a short list of integers, each if it is known.
    pub fn integers(&self) -> Result<PerAxis<Option<i64>>, NoShape> {
        let len = product(self.ranked()?)?.ok_or(NoShape::Unranked)?;
        enforce_le!(len, MAX_RANK, InvalidArgument, "a list with one item per axis exceeds the rank limit");
        Ok(match &self.value {
            Some(value) => value.integers()?.into_iter().map(Some).collect(),
            None => PerAxis::from_elem(None, len),
        })
    }
}

impl From<DenseTensor> for Fact {
    fn from(value: DenseTensor) -> Self {
        let unknown = Self::sized(value.dtype(), value.dims());
        Self { value: Some(value), ..unknown }
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            Some(shape) => write!(f, "{}{}", self.dtype, Show(shape)),
            None => write!(f, "{}[..]", self.dtype),
        }
    }
}
