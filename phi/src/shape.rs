//! Shapes, whole or partly known, and the arithmetic that shape rules share.
//!
//! One rule per operator serves both loading, when most extents are unknown, and each call.

use std::fmt;

use smallvec::SmallVec;

use crate::{DType, DenseTensor, Error, Result, Scalar};

/// The most axes that a tensor may have, as in Paddle.
pub const MAX_RANK: usize = 9;

/// One item per axis.
pub type PerAxis<T> = SmallVec<[T; 5]>;
/// The extents of a tensor.
pub type Dims = PerAxis<usize>;
/// An extent, if it is known.
pub type Dim = Option<usize>;
/// Extents of which some may be unknown.
pub type Shape = PerAxis<Dim>;

/// The order of an image's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Channels first, as Paddle usually exports.
    Nchw,
    /// Channels last, as the tuned CPU kernels want.
    Nhwc,
}

impl Layout {
    /// Takes four items in this layout's order to batch, channels, height, width.
    pub fn to_nchw<T: Copy>(self, items: &[T]) -> [T; 4] {
        match self {
            Self::Nchw => [0, 1, 2, 3],
            Self::Nhwc => [0, 3, 1, 2],
        }
        .map(|axis| items[axis])
    }

    /// The inverse of [`Self::to_nchw`].
    pub fn arrange<T: Copy>(self, [n, c, h, w]: [T; 4]) -> [T; 4] {
        match self {
            Self::Nchw => [n, c, h, w],
            Self::Nhwc => [n, h, w, c],
        }
    }

    /// The channel axis of a tensor of this rank.
    pub fn channel_axis(self, rank: usize) -> usize {
        match self {
            Self::Nchw => 1,
            Self::Nhwc => rank.saturating_sub(1),
        }
    }
}

/// What is known about a tensor.
#[derive(Clone, Debug)]
pub struct Fact {
    /// Always known.
    pub dtype: DType,
    /// Absent if not even the rank is known, as after squeezing an axis of unknown extent.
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

    /// The shape of an operand that must have this rank.
    pub fn with_rank(&self, rank: usize, what: &str) -> Result<Shape> {
        let shape = self.shape.clone().unwrap_or_else(|| Shape::from_elem(None, rank));
        enforce_eq!(shape.len(), rank, InvalidArgument, "{what} has the wrong rank");
        Ok(shape)
    }

    /// The element of an operand that must have just one, if it is known.
    pub fn scalar(&self) -> Result<Option<Scalar>> {
        let len = self.shape.as_deref().map_or(Ok(None), product)?;
        enforce!(len.is_none_or(|len| len == 1), InvalidArgument, "{self} is not a single number");
        Ok(self.value.as_ref().map(DenseTensor::scalars).transpose()?.and_then(|mut all| all.next()))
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

/// Displays a shape as `[?, 3, 48]`.
pub struct Show<'a>(pub &'a [Dim]);

impl fmt::Display for Show<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<_> = self.0.iter().map(|dim| dim.map_or("?".into(), |n| n.to_string())).collect();
        write!(f, "[{}]", extents.join(", "))
    }
}

/// The bytes of a tensor, after checking the limits on rank and size.
///
/// Zero extents do not excuse the others, so no stride of an accepted shape can overflow.
pub fn byte_size(dtype: DType, dims: &[usize]) -> Result<usize> {
    enforce_le!(dims.len(), MAX_RANK, InvalidArgument, "a tensor exceeds the rank limit");
    let bytes = dims.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
    match bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) {
        Some(bytes) => Ok(if dims.contains(&0) { 0 } else { bytes }),
        None => bail!(ResourceExhausted, "a {dtype} tensor of shape {dims:?} is too large to address"),
    }
}

/// The product of extents, if all are known.
pub fn product(shape: &[Dim]) -> Result<Dim> {
    let known = shape.iter().flatten().try_fold(1_usize, |product, &extent| product.checked_mul(extent));
    let known = known
        .ok_or_else(|| error!(ResourceExhausted, "the shape {} is too large to address", Show(shape)))?;
    Ok((!shape.contains(&None)).then_some(known))
}

/// Resolves an axis that may count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    enforce!(
        (0..rank as i64).contains(&resolved),
        InvalidArgument,
        "axis {axis} is outside a tensor of rank {rank}"
    );
    Ok(resolved as usize)
}

/// Combines two extents that must be equal.
pub fn unify(got: Dim, expected: Dim, what: &str) -> Result<Dim> {
    if let (Some(got), Some(expected)) = (got, expected) {
        enforce_eq!(got, expected, InvalidArgument, "{what}");
    }
    Ok(got.or(expected))
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Shape> {
    let rank = a.len().max(b.len());
    let extent =
        |shape: &[Dim], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(Some(1), |i| shape[i]);
    (0..rank)
        .map(|axis| match (extent(a, axis), extent(b, axis)) {
            (Some(1), other) | (other, Some(1)) => Ok(other),
            (Some(x), Some(y)) if x != y => {
                Err(error!(InvalidArgument, "the shapes {} and {} do not broadcast", Show(a), Show(b)))
            }
            (x, y) => Ok(x.or(y)),
        })
        .collect()
}

/// The number of elements before, along and after an axis.
pub fn around(dims: &[usize], axis: usize) -> [usize; 3] {
    [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
}

/// Where an axis of a channels-first image is in its channels-last form. It is `None` if there is no such axis.
pub(crate) fn channels_last_axis(channels_first_axis: i64) -> Option<i64> {
    let index = axis(channels_first_axis, 4).ok()?;
    Some([0, 3, 1, 2][index])
}
