//! Short forms for imports that rearrange tensors, whose extents are known only in a call.

use phi::ops::{
    Binary, Border, Concat, Expand, Flatten, Pad, Range, Reshape, ShapeOf, Slice, Transpose, Unsqueeze,
};
use phi::{DType, Layout, Result, Scalar, enforce_ge, shape};

use super::SourceOp;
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

impl SourceOp<'_, '_> {
    pub fn shape_of(&mut self, x: ValueId) -> Result<ValueId> {
        self.push(ShapeOf(DType::I64), &[x])
    }

    /// The extent of an axis, as `int64[1]`.
    pub fn extent(&mut self, x: ValueId, axis: i64) -> Result<ValueId> {
        let known =
            self.fact(x).shape.as_ref().map(|shape| shape::axis(axis, shape.len()).map(|axis| shape[axis]));
        match known.transpose()?.flatten() {
            Some(extent) => self.integers(&[extent as i64]),
            None => self
                .shape_of(x)
                .and_then(|shape| self.item(shape, 0, axis))
                .and_then(|item| self.unsqueeze(item, &[0])),
        }
    }

    /// The extents as one vector. A computed one may be a vector itself.
    pub fn join(&mut self, extents: &[Extent]) -> Result<ValueId> {
        let part = |&extent: &Extent| match extent {
            Extent::Known(value) => self.integers(&[value]),
            Extent::Computed(value) => Ok(value),
        };
        match extents.iter().map(part).collect::<Result<Vec<_>>>()?[..] {
            [] => self.integers(&[]),
            [whole] => Ok(whole),
            ref parts => self.push(Concat { axis: 0 }, parts),
        }
    }

    pub fn reshape(&mut self, x: ValueId, shape: &[i64]) -> Result<ValueId> {
        self.integers(shape).and_then(|shape| self.push(Reshape, &[x, shape]))
    }

    pub fn reshape_to(&mut self, x: ValueId, shape: &[Extent]) -> Result<ValueId> {
        self.join(shape).and_then(|shape| self.push(Reshape, &[x, shape]))
    }

    pub fn reshape_like(&mut self, x: ValueId, model: ValueId) -> Result<ValueId> {
        self.shape_of(model).and_then(|shape| self.push(Reshape, &[x, shape]))
    }

    pub fn expand_like(&mut self, x: ValueId, model: ValueId) -> Result<ValueId> {
        self.shape_of(model).and_then(|shape| self.push(Expand, &[x, shape]))
    }

    pub fn full(&mut self, dtype: DType, shape: &[Extent], value: f64) -> Result<ValueId> {
        let operands = [self.constant(dtype, &[], vec![Scalar::Float(value)])?, self.join(shape)?];
        self.push(Expand, &operands)
    }

    pub fn flatten(&mut self, x: ValueId, first: i64, last: i64) -> Result<ValueId> {
        self.push(Flatten { first, last }, &[x])
    }

    pub fn flat(&mut self, x: ValueId) -> Result<ValueId> {
        self.flatten(x, 0, -1)
    }

    pub fn unsqueeze(&mut self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        if axes.is_empty() { Ok(x) } else { self.push(Unsqueeze(axes.into()), &[x]) }
    }

    /// A vector as a tensor that broadcasts along one axis of `rank`.
    pub fn along(&mut self, vector: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
        self.flat(vector).and_then(|vector| self.unsqueeze(vector, &vec![-1; rank.saturating_sub(axis + 1)]))
    }

    pub fn transpose(&mut self, x: ValueId, order: &[usize]) -> Result<ValueId> {
        self.push(Transpose(order.into()), &[x])
    }

    /// Brings axes next to each other, so that the first of them becomes axis `to`.
    pub fn move_axes(&mut self, x: ValueId, axes: &[i64], to: usize) -> Result<ValueId> {
        let rank = self.rank(x)?;
        let moved = axes.iter().map(|&axis| shape::axis(axis, rank)).collect::<Result<Vec<_>>>()?;
        let mut order: Vec<_> = (0..rank).filter(|axis| !moved.contains(axis)).collect();
        let to = to.min(order.len());
        order.splice(to..to, moved);
        self.transpose(x, &order)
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
        let result = self.move_axes(x, &[-1], 1).and_then(|x| work(self, x))?;
        self.move_axes(result, &[1], usize::MAX)
    }

    /// The ends of a slice, with Python's meaning. Going backwards, Paddle 2 writes -1 for "to the start".
    pub fn slice_ends(&mut self, position: usize, steps: ValueId) -> Result<ValueId> {
        let ends = self.indices(position, "ends")?;
        let goes_forwards =
            self.fact(steps).integers().is_ok_and(|steps| steps.iter().all(|&step| step > Some(0)));
        if goes_forwards || !self.is_legacy() {
            return Ok(ends);
        }
        let tests = [
            self.with_number(phi::ops::Compare::Equal, ends, -1.0)?,
            self.with_number(phi::ops::Compare::Less, steps, 0.0)?,
        ];
        self.push(phi::ops::Binary::And, &tests)
            .and_then(|is_open| self.replace(ends, is_open, i32::MIN.into()))
    }

    pub fn stack(&mut self, parts: &[ValueId], axis: i64) -> Result<ValueId> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, &[axis])).collect::<Result<Vec<_>>>()?;
        self.push(Concat { axis }, &parts)
    }

    fn cut(&mut self, x: ValueId, slice: Slice, [start, end, step]: [Extent; 3]) -> Result<ValueId> {
        let operands = [x, self.join(&[start])?, self.join(&[end])?, self.join(&[step])?];
        self.push(slice, &operands)
    }

    /// Python's `start:end` along an axis.
    pub fn part(
        &mut self,
        x: ValueId,
        axis: i64,
        start: impl Into<Extent>,
        end: impl Into<Extent>,
    ) -> Result<ValueId> {
        self.cut(x, Slice { axes: vec![axis], dropped: Vec::new() }, [start.into(), end.into(), 1.into()])
    }

    /// One index along an axis, which is dropped.
    pub fn item(&mut self, x: ValueId, axis: i64, index: i64) -> Result<ValueId> {
        let end = if index == -1 { i64::MAX } else { index.saturating_add(1) };
        self.cut(x, Slice { axes: vec![axis], dropped: vec![axis] }, *extents![index, end, 1])
    }

    pub fn flip(&mut self, x: ValueId, axis: i64) -> Result<ValueId> {
        self.cut(x, Slice { axes: vec![axis], dropped: Vec::new() }, *extents![-1, i64::MIN, -1])
    }

    /// `0, step, 2 * step, ...` up to before `end`, as `int64`.
    pub fn range(&mut self, end: impl Into<Extent>, step: i64) -> Result<ValueId> {
        let operands = [self.integers(&[0])?, self.join(&[end.into()])?, self.integers(&[step])?];
        self.push(Range, &operands)
    }

    /// The indices of an axis.
    pub fn positions(&mut self, x: ValueId, axis: i64) -> Result<ValueId> {
        self.extent(x, axis).and_then(|extent| self.range(extent, 1))
    }

    /// Adds elements before and after consecutive axes from `first` on, or removes them.
    pub fn pad(
        &mut self,
        x: ValueId,
        first: usize,
        sides: &[[Extent; 2]],
        border: Border,
        value: f64,
    ) -> Result<ValueId> {
        let rank = self.rank(x)?;
        enforce_ge!(rank, first + sides.len(), InvalidArgument, "the padded tensor's rank is too low");
        let mut side = |side: usize| {
            let own = |axis: usize| {
                axis.checked_sub(first).and_then(|axis| sides.get(axis)).map_or(0.into(), |pair| pair[side])
            };
            self.join(&(0..rank).map(own).collect::<Vec<_>>())
        };
        let operands = [x, side(0)?, side(1)?, self.number_like(x, value)?];
        self.push(Pad(border), &operands)
    }

    /// For windows that start at these positions, the position of each tap: `[taps, windows]`.
    pub fn taps(&mut self, starts: ValueId, taps: i64, dilation: i64) -> Result<ValueId> {
        let within = self
            .range(taps.saturating_mul(dilation), dilation)
            .and_then(|within| self.unsqueeze(within, &[1]))?;
        self.push(Binary::Add, &[within, starts])
    }
}
