//! Appends rearrangements of tensors, whose extents may be known only in a call.

use phi::ops::{
    Binary, Border, Concat, Expand, Flatten, Index, Pad, Range, Reduction, Reshape, Scatter, ShapeOf, Slice,
    Transpose, Unsqueeze,
};
use phi::{DType, Layout, Result, Scalar, enforce_ge, shape};

use super::source_op::SourceOp;
use crate::ir::ValueId;

/// An integer that is known at load, or the `int64[1]` that will hold it.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    Known(i64),
    Computed(ValueId),
}

impl From<i64> for Extent {
    fn from(value: i64) -> Self {
        Self::Known(value)
    }
}

impl From<ValueId> for Extent {
    fn from(value: ValueId) -> Self {
        Self::Computed(value)
    }
}

/// A list of [`Extent`]s of either kind.
macro_rules! extents {
    ($($extent:expr),* $(,)?) => {
        &[$($crate::translator::geometry::Extent::from($extent)),*]
    };
}

pub(super) use extents;

/// The numbers of elements to add at the two ends of an axis. A negative number removes elements.
#[derive(Clone, Copy)]
pub(super) struct Margins {
    pub before: Extent,
    pub after: Extent,
}

impl Margins {
    pub fn new(before: impl Into<Extent>, after: impl Into<Extent>) -> Self {
        Self { before: before.into(), after: after.into() }
    }
}

/// Shapes and extents, as `int64` tensors.
impl SourceOp<'_, '_> {
    pub fn shape_of(&mut self, x: ValueId) -> Result<ValueId> {
        self.push(ShapeOf(DType::I64), &[x])
    }

    /// Python's `x.shape[start:end]`.
    pub fn shape_part(&mut self, x: ValueId, start: i64, end: i64) -> Result<ValueId> {
        let shape = self.shape_of(x)?;
        self.part(shape, 0, start, end)
    }

    /// The extent of an axis, as `int64[1]`.
    pub fn extent(&mut self, x: ValueId, axis: i64) -> Result<ValueId> {
        if let Some(known) = &self.fact(x).shape
            && let Some(extent) = known[shape::axis(axis, known.len())?]
        {
            return self.integers(&[extent as i64]);
        }
        let shape = self.shape_of(x)?;
        let extent = self.item(shape, 0, axis)?;
        self.unsqueeze(extent, &[0])
    }

    /// The number of elements, as a 0-D tensor.
    pub fn element_count(&mut self, x: ValueId) -> Result<ValueId> {
        let shape = self.shape_of(x)?;
        self.reduce(Reduction::Product, shape, &[], false)
    }

    /// An extent as a tensor.
    pub fn extent_value(&mut self, extent: Extent) -> Result<ValueId> {
        match extent {
            Extent::Known(number) => self.integers(&[number]),
            Extent::Computed(value) => Ok(value),
        }
    }

    /// The extents as one vector. A computed one may be a vector itself.
    pub fn join(&mut self, extents: &[Extent]) -> Result<ValueId> {
        let mut parts = Vec::new();
        for &extent in extents {
            parts.push(self.extent_value(extent)?);
        }
        match parts[..] {
            [] => self.integers(&[]),
            [whole] => Ok(whole),
            _ => self.push(Concat { axis: 0 }, &parts),
        }
    }

    /// `0, step, 2 * step, ...` up to before `end`.
    pub fn range(&mut self, end: impl Into<Extent>, step: i64) -> Result<ValueId> {
        let start = self.integers(&[0])?;
        let end = self.extent_value(end.into())?;
        let step = self.integers(&[step])?;
        self.push(Range, &[start, end, step])
    }

    /// The indices of an axis.
    pub fn positions(&mut self, x: ValueId, axis: i64) -> Result<ValueId> {
        let extent = self.extent(x, axis)?;
        self.range(extent, 1)
    }

    /// For windows that start at these positions, the position of each tap: `[taps, windows]`.
    pub fn taps(&mut self, starts: ValueId, taps: i64, dilation: i64) -> Result<ValueId> {
        let offsets = self.range(taps.saturating_mul(dilation), dilation)?;
        let offsets = self.unsqueeze(offsets, &[1])?;
        self.add(offsets, starts)
    }
}

/// Changes of shape. In a target shape, 0 keeps the axis's extent and -1 takes what is left, as in Paddle.
impl SourceOp<'_, '_> {
    pub fn reshape(&mut self, x: ValueId, shape: &[i64]) -> Result<ValueId> {
        let shape = self.integers(shape)?;
        self.push(Reshape, &[x, shape])
    }

    pub fn reshape_to(&mut self, x: ValueId, shape: &[Extent]) -> Result<ValueId> {
        let shape = self.join(shape)?;
        self.push(Reshape, &[x, shape])
    }

    pub fn reshape_like(&mut self, x: ValueId, like: ValueId) -> Result<ValueId> {
        let shape = self.shape_of(like)?;
        self.push(Reshape, &[x, shape])
    }

    /// Broadcasts `x` to the shape of `like`.
    pub fn expand_like(&mut self, x: ValueId, like: ValueId) -> Result<ValueId> {
        let shape = self.shape_of(like)?;
        self.push(Expand, &[x, shape])
    }

    /// A tensor whose elements all have one value.
    pub fn full(&mut self, dtype: DType, shape: &[Extent], value: f64) -> Result<ValueId> {
        let value = self.constant(dtype, &[], vec![Scalar::Float(value)])?;
        let shape = self.join(shape)?;
        self.push(Expand, &[value, shape])
    }

    /// Merges the axes from `first` to `last`, both included.
    pub fn flatten(&mut self, x: ValueId, first: i64, last: i64) -> Result<ValueId> {
        self.push(Flatten { first, last }, &[x])
    }

    /// All the elements, as a vector.
    pub fn flat(&mut self, x: ValueId) -> Result<ValueId> {
        self.flatten(x, 0, -1)
    }

    /// Inserts axes of extent 1, one after the other.
    pub fn unsqueeze(&mut self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        if axes.is_empty() { Ok(x) } else { self.push(Unsqueeze(axes.into()), &[x]) }
    }

    /// A vector as a tensor that broadcasts along one axis of a tensor of this rank.
    pub fn along(&mut self, vector: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
        let vector = self.flat(vector)?;
        let later_axes = rank.saturating_sub(axis + 1);
        self.unsqueeze(vector, &vec![-1; later_axes])
    }

    /// Joins tensors along a new axis.
    pub fn stack(&mut self, parts: &[ValueId], axis: i64) -> Result<ValueId> {
        let mut slices = Vec::new();
        for &part in parts {
            slices.push(self.unsqueeze(part, &[axis])?);
        }
        self.push(Concat { axis }, &slices)
    }
}

/// Changes of the order of axes.
impl SourceOp<'_, '_> {
    pub fn transpose(&mut self, x: ValueId, order: &[usize]) -> Result<ValueId> {
        self.push(Transpose(order.into()), &[x])
    }

    /// Brings axes next to each other, so that the first of them becomes axis `to`, or as late as it can be.
    pub fn move_axes(&mut self, x: ValueId, axes: &[i64], to: usize) -> Result<ValueId> {
        let rank = self.rank(x)?;
        let moved = axes.iter().map(|&axis| shape::axis(axis, rank)).collect::<Result<Vec<_>>>()?;
        let mut order: Vec<_> = (0..rank).filter(|axis| !moved.contains(axis)).collect();
        let to = to.min(order.len());
        order.splice(to..to, moved);
        self.transpose(x, &order)
    }

    /// Makes these axes the last ones, in this order.
    pub fn move_axes_last(&mut self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        self.move_axes(x, axes, usize::MAX)
    }

    /// Applies work that wants channels first to an image in any layout.
    pub fn channels_first(
        &mut self,
        x: ValueId,
        layout: Layout,
        work: impl FnOnce(&mut Self, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        if layout == Layout::Nchw {
            return work(self, x);
        }
        enforce_ge!(self.rank(x)?, 2, InvalidArgument, "the image's rank is too low");
        let x = self.move_axes(x, &[-1], 1)?;
        let result = work(self, x)?;
        self.move_axes_last(result, &[1])
    }
}

/// Slices, indexing and padding.
impl SourceOp<'_, '_> {
    /// Applies a slice of one axis.
    fn slice(&mut self, x: ValueId, slice: Slice, start: Extent, end: Extent, step: i64) -> Result<ValueId> {
        let start = self.extent_value(start)?;
        let end = self.extent_value(end)?;
        let step = self.integers(&[step])?;
        self.push(slice, &[x, start, end, step])
    }

    /// Python's `start:end` along an axis.
    pub fn part(
        &mut self,
        x: ValueId,
        axis: i64,
        start: impl Into<Extent>,
        end: impl Into<Extent>,
    ) -> Result<ValueId> {
        let slice = Slice { axes: vec![axis], dropped: Vec::new() };
        self.slice(x, slice, start.into(), end.into(), 1)
    }

    /// One index along an axis, which is dropped.
    pub fn item(&mut self, x: ValueId, axis: i64, index: i64) -> Result<ValueId> {
        let end = if index == -1 { i64::MAX } else { index.saturating_add(1) };
        let slice = Slice { axes: vec![axis], dropped: vec![axis] };
        self.slice(x, slice, index.into(), end.into(), 1)
    }

    /// Reverses an axis.
    pub fn flip(&mut self, x: ValueId, axis: i64) -> Result<ValueId> {
        let slice = Slice { axes: vec![axis], dropped: Vec::new() };
        self.slice(x, slice, Extent::Known(-1), Extent::Known(i64::MIN), -1)
    }

    /// NumPy's `x[:, :, i, j]`: indexes consecutive axes from `axis` on. The indices broadcast together.
    pub fn index(&mut self, x: ValueId, axis: i64, indices: &[ValueId]) -> Result<ValueId> {
        self.push(Index { axis }, &[&[x], indices].concat())
    }

    /// `x`, with the updates written to what [`Self::index`] would read, or combined with that.
    pub fn scatter(
        &mut self,
        x: ValueId,
        axis: i64,
        indices: &[ValueId],
        updates: ValueId,
        combine: Option<Binary>,
    ) -> Result<ValueId> {
        self.push(Scatter { axis, combine }, &[&[x, updates], indices].concat())
    }

    /// An index for every axis: `index` along one, and its own positions along the others. Indexing with these
    /// is NumPy's `take_along_axis`.
    pub fn indices_along(&mut self, index: ValueId, axis: i64) -> Result<Vec<ValueId>> {
        let rank = self.rank(index)?;
        let indexed_axis = shape::axis(axis, rank)?;
        let mut indices = Vec::new();
        for axis in 0..rank {
            if axis == indexed_axis {
                indices.push(index);
            } else {
                let positions = self.positions(index, axis as i64)?;
                indices.push(self.along(positions, axis, rank)?);
            }
        }
        Ok(indices)
    }

    /// NumPy's `take_along_axis`.
    pub fn take_along(&mut self, x: ValueId, index: ValueId, axis: i64) -> Result<ValueId> {
        let indices = self.indices_along(index, axis)?;
        self.index(x, 0, &indices)
    }

    /// Adds margins to consecutive axes from `first` on.
    pub fn pad(
        &mut self,
        x: ValueId,
        first: usize,
        margins: &[Margins],
        border: Border,
        value: f64,
    ) -> Result<ValueId> {
        let rank = self.rank(x)?;
        enforce_ge!(rank, first + margins.len(), InvalidArgument, "the padded tensor's rank is too low");
        let mut before = vec![Extent::Known(0); rank];
        let mut after = before.clone();
        for (axis, margin) in (first..).zip(margins) {
            before[axis] = margin.before;
            after[axis] = margin.after;
        }
        let before = self.join(&before)?;
        let after = self.join(&after)?;
        let value = self.number_like(x, value)?;
        self.push(Pad(border), &[x, before, after, value])
    }

    /// Like [`Self::pad`], with zeros.
    pub fn pad_zeros(&mut self, x: ValueId, first: usize, margins: &[Margins]) -> Result<ValueId> {
        self.pad(x, first, margins, Border::Constant, 0.0)
    }
}
