//! The one-dimensional slices of a tensor along an axis, which reductions, scans and sorts work on.

use crate::shape::{self, around};
use crate::{DenseTensor, Result};

/// The elements of a dense tensor whose indices differ only along one axis.
#[derive(Clone, Copy)]
pub(super) struct Line {
    start: usize,
    stride: usize,
    /// The number of elements.
    pub len: usize,
}

impl Line {
    /// The offset in the tensor of the element at `index`.
    #[inline]
    pub fn offset(self, index: usize) -> usize {
        self.start + index * self.stride
    }

    /// The offsets of all the elements.
    pub fn offsets(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.len).map(move |index| self.offset(index))
    }
}

/// The extents of a tensor seen as three axes, with `axis` in the middle. A 0-D tensor counts as a list of one.
pub(crate) fn along(tensor: &DenseTensor, axis: i64) -> Result<[usize; 3]> {
    let dims = if tensor.dims().is_empty() { &[1] } else { tensor.dims() };
    Ok(around(dims, shape::axis(axis, dims.len())?))
}

/// The lines of a tensor along an axis, in the row-major order of its other axes.
pub(super) fn lines(tensor: &DenseTensor, axis: i64) -> Result<impl Iterator<Item = Line> + use<>> {
    let [outer, len, inner] = along(tensor, axis)?;
    // Each block of `len * inner` elements holds `inner` interleaved lines.
    let line =
        move |index: usize| Line { start: index / inner * len * inner + index % inner, stride: inner, len };
    Ok((0..outer * inner).map(line))
}
