//! The extents of tensors, and arithmetic on them that allows for unknown ones.

use std::fmt;

use smallvec::SmallVec;

use crate::{DType, Result};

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

/// Displays a shape as `[?, 3, 48]`.
pub struct Show<'a>(pub &'a [Dim]);

impl fmt::Display for Show<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[")?;
        for (axis, dim) in self.0.iter().enumerate() {
            if axis > 0 {
                f.write_str(", ")?;
            }
            match dim {
                Some(extent) => write!(f, "{extent}")?,
                None => f.write_str("?")?,
            }
        }
        f.write_str("]")
    }
}

/// The bytes of a tensor, after checking the limits on rank and size.
///
/// An extent of zero does not excuse the others, so no stride of an accepted shape can overflow.
pub fn byte_size(dtype: DType, dims: &[usize]) -> Result<usize> {
    enforce_le!(dims.len(), MAX_RANK, InvalidArgument, "a tensor exceeds the rank limit");
    let bytes = dims.iter().fold(dtype.size(), |bytes, &extent| bytes.saturating_mul(extent.max(1)));
    enforce!(
        isize::try_from(bytes).is_ok(),
        ResourceExhausted,
        "a {dtype} tensor of shape {dims:?} is too large to address"
    );
    Ok(if dims.contains(&0) { 0 } else { bytes })
}

/// The product of extents, if all are known. The known ones must not overflow in any case.
pub fn product(shape: &[Dim]) -> Result<Dim> {
    let known = shape.iter().flatten().try_fold(1_usize, |product, &extent| product.checked_mul(extent));
    enforce!(known.is_some(), ResourceExhausted, "the shape {} is too large to address", Show(shape));
    Ok(if shape.contains(&None) { None } else { known })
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

/// Combines two extents that must be equal. `what` is the message if they are not.
pub fn unify(got: Dim, expected: Dim, what: &str) -> Result<Dim> {
    if let Some(got) = got
        && let Some(expected) = expected
    {
        enforce_eq!(got, expected, InvalidArgument, "{what}");
    }
    Ok(got.or(expected))
}

/// Applies [`unify`] to each axis that both shapes have.
pub(crate) fn unify_all(got: &[Dim], expected: &[Dim], what: &str) -> Result<Shape> {
    got.iter().zip(expected).map(|(&got, &expected)| unify(got, expected, what)).collect()
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Shape> {
    let rank = a.len().max(b.len());
    // The shapes are aligned at their last axes, and the shorter one has leading extents of 1.
    let extent = |shape: &[Dim], axis: usize| match axis.checked_sub(rank - shape.len()) {
        Some(own_axis) => shape[own_axis],
        None => Some(1),
    };
    let mut result = Shape::new();
    for axis in 0..rank {
        result.push(match (extent(a, axis), extent(b, axis)) {
            (Some(1), other) | (other, Some(1)) => other,
            (Some(x), Some(y)) if x != y => {
                bail!(InvalidArgument, "the shapes {} and {} do not broadcast", Show(a), Show(b))
            }
            (x, y) => x.or(y),
        });
    }
    Ok(result)
}

/// The extents of a tensor seen as three axes: all that come before `axis`, that axis, and all after it.
pub fn around(dims: &[usize], axis: usize) -> [usize; 3] {
    [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
}
