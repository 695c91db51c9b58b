//! Reading and writing by index, and choosing by a condition.

use smallvec::smallvec;

use crate::ops::rules::{common_dtype, one};
use crate::ops::wide::{Ints, Number, as_numbers};
use crate::ops::{Binary, Op, PerResult, Role, Shapes, Slice, evaluate};
use crate::shape::{self, Dims, NoShape, Shape, Show};
use crate::strided::{self, Gather, Walk};
use crate::{Bool, DType, DenseTensor, Fact, Result};

/// NumPy's `x[:, :, i, j]`. Operands: the tensor, and indices for consecutive axes from `axis` on, which
/// broadcast together. A negative index counts from the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Index {
    pub axis: i64,
}

/// Where the indexed runs are: each of `outer` blocks of `stride` elements has a run of `inner` at every start.
struct Runs {
    outer: usize,
    stride: usize,
    inner: usize,
    starts: Ints,
    /// Of all the runs together.
    dims: Dims,
}

impl Runs {
    fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.outer)
            .flat_map(move |block| self.starts.iter().map(move |&start| block * self.stride + start as usize))
    }
}

impl Index {
    fn shape(&self, x: &Fact, indices: &[&Fact]) -> Result<Shape, NoShape> {
        let (x, mut common) = (x.ranked()?, Shape::new());
        let axis = shape::axis(self.axis, x.len())?;
        enforce_le!(axis + indices.len(), x.len(), InvalidArgument, "there are more indices than axes");
        for index in indices {
            common = shape::broadcast(&common, index.ranked()?)?;
        }
        Ok([&x[..axis], &common, &x[axis + indices.len()..]].concat().into())
    }

    fn runs(&self, x: &DenseTensor, indices: &[&DenseTensor]) -> Result<Runs> {
        let (dims, axis) = (x.dims(), shape::axis(self.axis, x.dims().len())?);
        let (strides, mut starts) = (strided::dense(dims), DenseTensor::zeros(DType::I64, &[])?);
        for (axis, index) in (axis..).zip(indices) {
            let (mut offsets, extent) = (index.cast(DType::I64)?.deep_copy()?, dims[axis] as i64);
            for index in offsets.data_mut::<i64>()? {
                enforce!(
                    (-extent..extent).contains(index),
                    OutOfRange,
                    "index {index} is outside an axis of {extent}"
                );
                *index = index.rem_euclid(extent) * strides[axis] as i64;
            }
            starts = if indices.len() == 1 { offsets } else { evaluate(&Binary::Add, &[&starts, &offsets])? };
        }
        let (before, after) = (&dims[..axis], &dims[axis + indices.len()..]);
        Ok(Runs {
            outer: before.iter().product(),
            stride: dims[axis..].iter().product(),
            inner: after.iter().product(),
            dims: [before, starts.dims(), after].concat().into(),
            starts: Ints::of(&starts)?,
        })
    }
}

fn check_indices(dtypes: &[DType]) -> Result<()> {
    let wrong = dtypes.iter().find(|dtype| !dtype.is_integer());
    wrong.map_or(Ok(()), |dtype| Err(error!(InvalidArgument, "the indices are {dtype}, not integers")))
}

impl Op for Index {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        check_indices(&inputs[1..]).map(|()| smallvec![inputs[0]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(self.shape(inputs[0], &inputs[1..])?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (runs, x, size) =
            (self.runs(inputs[0], &inputs[1..])?, inputs[0].bytes()?, inputs[0].dtype().size());
        for (run, offset) in outputs[0].bytes_mut()?.chunks_exact_mut(runs.inner * size).zip(runs.offsets()) {
            run.copy_from_slice(&x[offset * size..][..run.len()]);
        }
        Ok(())
    }
}

/// A tensor with what an [`Index`] would read changed. Operands: the tensor, the updates, which broadcast to
/// that, and the indices. Repeated indices take effect in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Scatter {
    pub axis: i64,
    /// How an old element meets its update. Without it, it is replaced.
    pub combine: Option<Binary>,
}

/// Checks that a value broadcasts to a shape, apart from leading axes of 1.
fn check_fits(value: &Fact, target: &[shape::Dim]) -> Result<()> {
    let Some(value) = &value.shape else { return Ok(()) };
    let mut extents = value.iter().rev().zip(target.iter().rev().chain(std::iter::repeat(&Some(1))));
    let fits =
        extents.all(|(own, other)| own.zip(*other).is_none_or(|(own, other)| own == 1 || own == other));
    enforce!(fits, InvalidArgument, "a value of shape {} does not fit {}", Show(value), Show(target));
    Ok(())
}

fn broadcast_to(value: &DenseTensor, dims: &[usize]) -> Result<DenseTensor> {
    let (own, mut spread) = (
        &value.dims()[value.dims().len().saturating_sub(dims.len())..],
        DenseTensor::zeros(value.dtype(), dims)?,
    );
    if spread.numel() > 0 {
        strided::copy(value, 0, dims, &strided::broadcast(own, dims.len()), &mut spread)?;
    }
    Ok(spread)
}

impl Scatter {
    fn compute<N: Number>(combine: Binary, runs: &Runs, inputs: &[&[N]], out: &mut [N]) -> Result<()> {
        out.copy_from_slice(inputs[0]);
        for (updates, offset) in inputs[1].chunks_exact(runs.inner).zip(runs.offsets()) {
            for (old, &update) in out[offset..].iter_mut().zip(updates) {
                *old = combine.eval(*old, update)?;
            }
        }
        Ok(())
    }
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        check_indices(&inputs[2..])?;
        self.combine
            .map_or_else(|| Ok(smallvec![common_dtype(self, &inputs[..2])?]), |op| op.dtypes(&inputs[..2]))
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        match (Index { axis: self.axis }).shape(inputs[0], &inputs[2..]) {
            Err(NoShape::Unranked) => {}
            indexed => check_fits(inputs[1], &indexed?)?,
        }
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let runs = Index { axis: self.axis }.runs(inputs[0], &inputs[2..])?;
        let updates = broadcast_to(inputs[1], &runs.dims)?;
        if let Some(combine) = self.combine {
            return as_numbers!(&[inputs[0], &updates], &mut outputs[0], |data, out| Self::compute(
                combine, &runs, data, out
            ));
        }
        let (size, out) = (updates.dtype().size(), outputs[0].bytes_mut()?);
        out.copy_from_slice(inputs[0].bytes()?);
        for (run, offset) in updates.bytes()?.chunks_exact(runs.inner * size).zip(runs.offsets()) {
            out[offset * size..][..run.len()].copy_from_slice(run);
        }
        Ok(())
    }
}

/// A tensor with what a [`Slice`] would read replaced. Operands: the slice's, and then the value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SetSlice(pub Slice);

impl Op for SetSlice {
    fn name(&self) -> &'static str {
        "set_value"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        check_fits(inputs[4], &self.0.shapes(inputs)?[0])?;
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let facts: Vec<_> = inputs[..4].iter().map(|&input| Fact::from(input.clone())).collect();
        let cut =
            (&self.0 as &dyn Op).infer(&facts.iter().collect::<Vec<_>>())?[0].dims().unwrap_or_default();
        let ((first, dims, strides), value) = (self.0.source(inputs, &cut)?, broadcast_to(inputs[4], &cut)?);
        let (size, out, mut walk) =
            (value.dtype().size(), outputs[0].bytes_mut()?, Walk::new(&dims, [&strides]));
        out.copy_from_slice(inputs[0].bytes()?);
        let run = if strides.last() == Some(&1) && dims.last() > Some(&1) && value.numel() > 0 {
            walk.pop().0
        } else {
            1
        };
        for (elements, [offset]) in value.bytes()?.chunks_exact(run * size).zip(walk.offsets(0)) {
            out[first.wrapping_add_signed(offset) * size..][..elements.len()].copy_from_slice(elements);
        }
        Ok(())
    }

    fn role(&self, operand: usize) -> Role {
        if (1..4).contains(&operand) { Role::Attribute } else { Role::Data }
    }
}

/// NumPy's `where`. Operands: the condition and the two tensors, all broadcast together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Select;

impl Op for Select {
    fn name(&self) -> &'static str {
        "where"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        enforce_eq!(inputs[0], DType::Bool, InvalidArgument, "the condition has the wrong type");
        Ok(smallvec![common_dtype(self, &inputs[1..])?])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(shape::broadcast(
            &shape::broadcast(inputs[0].ranked()?, inputs[1].ranked()?)?,
            inputs[2].ranked()?,
        )?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let strides =
            [0, 1, 2].map(|operand| strided::broadcast(inputs[operand].dims(), outputs[0].dims().len()));
        let walk = Walk::new(outputs[0].dims(), strides.each_ref().map(|strides| &strides[..]));
        let (flags, yes, no) = (inputs[0].data::<Bool>()?, inputs[1].bytes()?, inputs[2].bytes()?);
        let size = inputs[1].dtype().size();
        for (element, [flag, i, j]) in outputs[0].bytes_mut()?.chunks_exact_mut(size).zip(walk.offsets(0)) {
            let (source, offset) = if flags[flag as usize].into() { (yes, i) } else { (no, j) };
            element.copy_from_slice(&source[offset as usize * size..][..size]);
        }
        Ok(())
    }
}
