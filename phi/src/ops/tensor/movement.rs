//! Operators that rearrange or convert the elements of one tensor.

use smallvec::smallvec;

use crate::ops::rules::{attributes_after_first, one};
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::shape::{self, Dims, PerAxis, Shape, Show};
use crate::strided::{self, Gather, Strides};
use crate::{DType, DenseTensor, Fact, Result, Scalar};

/// Axis `i` of the result is axis `self.0[i]` of the operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transpose(pub Vec<usize>);

impl Transpose {
    /// Reorders one item per axis.
    pub fn permute<T: Copy>(&self, items: &[T]) -> PerAxis<T> {
        self.0.iter().map(|&axis| items[axis]).collect()
    }
}

impl Op for Transpose {
    fn name(&self) -> &'static str {
        "transpose"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let is_permutation = (0..self.0.len()).all(|axis| self.0.contains(&axis));
        enforce!(is_permutation, InvalidArgument, "{:?} is not a permutation of axes", self.0);
        one(self.permute(&inputs[0].with_rank(self.0.len(), "the transposed tensor")?))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.gather(inputs, &mut outputs[0])
    }
}

impl Gather for Transpose {
    fn source(&self, inputs: &[&DenseTensor], result: &[usize]) -> Result<(usize, Dims, Strides)> {
        Ok((0, result.into(), self.permute(&strided::dense(inputs[0].dims()))))
    }
}

/// Operands: the tensor, then the starts, ends and steps along `axes`, with Python's meaning.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    #[allow(missing_docs)]
    pub axes: Vec<i64>,
    /// Axes that are cut to one element and then dropped.
    pub dropped: Vec<i64>,
}

/// The first index and the number of elements of `start:end:step`.
fn cut(extent: usize, start: i64, end: i64, step: i64) -> Result<(usize, usize)> {
    enforce!(step != 0, InvalidArgument, "a slice has step 0");
    let (extent, forward) = (extent as i64, step > 0);
    let resolve = |index: i64| {
        let index = if index < 0 { index + extent } else { index };
        if forward { index.clamp(0, extent) } else { index.clamp(-1, extent - 1) }
    };
    let (start, end) = (resolve(start), resolve(end));
    let distance = if forward { end - start } else { start - end };
    Ok((start.max(0) as usize, (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize))
}

impl Op for Slice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut shape = Shape::from_slice(inputs[0].ranked()?);
        let rank = shape.len();
        let [starts, ends, steps] = [inputs[1].integers()?, inputs[2].integers()?, inputs[3].integers()?];
        for list in [&starts, &ends, &steps] {
            enforce_eq!(
                list.len(),
                self.axes.len(),
                InvalidArgument,
                "a slice has the wrong number of bounds"
            );
        }
        for (i, &axis) in self.axes.iter().enumerate() {
            let dim = &mut shape[shape::axis(axis, rank)?];
            *dim = match (*dim, starts[i], ends[i], steps[i]) {
                (Some(extent), Some(start), Some(end), Some(step)) => Some(cut(extent, start, end, step)?.1),
                _ => None,
            };
        }
        let dropped = self.dropped.iter().map(|&axis| shape::axis(axis, rank)).collect::<Result<Dims>>()?;
        for &axis in &dropped {
            enforce!(
                shape[axis].is_none_or(|len| len == 1),
                OutOfRange,
                "an index is outside axis {axis} of {}",
                inputs[0]
            );
        }
        one((0..rank).filter(|axis| !dropped.contains(axis)).map(|axis| shape[axis]).collect::<Shape>())
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.gather(inputs, &mut outputs[0])
    }

    fn role(&self, operand: usize) -> Role {
        attributes_after_first(operand)
    }
}

impl Gather for Slice {
    fn source(&self, inputs: &[&DenseTensor], _: &[usize]) -> Result<(usize, Dims, Strides)> {
        let [starts, ends, steps] = [inputs[1].integers()?, inputs[2].integers()?, inputs[3].integers()?];
        let mut dims = Dims::from_slice(inputs[0].dims());
        let (mut strides, mut first) = (strided::dense(&dims), 0_usize);
        for (i, &axis) in self.axes.iter().enumerate() {
            let axis = shape::axis(axis, dims.len())?;
            let (start, len) = cut(dims[axis], starts[i], ends[i], steps[i])?;
            first = first.wrapping_add_signed(start as isize * strides[axis]);
            dims[axis] = len;
            strides[axis] *= if len > 1 { steps[i] as isize } else { 0 };
        }
        Ok((first, dims, strides))
    }
}

/// Operands: the tensor and the shape to broadcast it to, where -1 keeps an extent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expand;

impl Op for Expand {
    fn name(&self) -> &'static str {
        "expand"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (old, wanted) = (inputs[0].ranked()?, inputs[1].integers()?);
        let misfit = || {
            error!(
                InvalidArgument,
                "cannot expand {} to {:?}",
                Show(old),
                wanted.iter().flatten().collect::<Vec<_>>()
            )
        };
        let added = wanted.len().checked_sub(old.len()).ok_or_else(misfit)?;
        let extent = |(axis, &extent): (usize, &Option<i64>)| match (
            extent,
            axis.checked_sub(added).map(|axis| old[axis]),
        ) {
            (None, _) => Ok(None),
            (Some(-1), Some(old)) => Ok(old),
            (Some(new @ 0..), None | Some(None | Some(1))) => Ok(Some(new as usize)),
            (Some(new), Some(Some(old))) if new == old as i64 => Ok(Some(old)),
            _ => Err(misfit()),
        };
        one(wanted.iter().enumerate().map(extent).collect::<Result<Shape>>()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.gather(inputs, &mut outputs[0])
    }

    fn role(&self, operand: usize) -> Role {
        attributes_after_first(operand)
    }
}

impl Gather for Expand {
    fn source(&self, inputs: &[&DenseTensor], result: &[usize]) -> Result<(usize, Dims, Strides)> {
        Ok((0, result.into(), strided::broadcast(inputs[0].dims(), result.len())))
    }
}

/// Converts to another element type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cast(pub DType);

impl Op for Cast {
    fn name(&self) -> &'static str {
        "cast"
    }

    fn dtypes(&self, _: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![self.0])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        inputs[0].cast_into(&mut outputs[0])
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// The extents of its operand, as a list of this type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShapeOf(pub DType);

impl Op for ShapeOf {
    fn name(&self) -> &'static str {
        "shape"
    }

    fn dtypes(&self, _: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![self.0])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(&[inputs[0].rank()][..])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let dims = inputs[0].dims();
        let fits = self.0 == DType::I64 || dims.iter().all(|&extent| i32::try_from(extent).is_ok());
        enforce!(fits, OutOfRange, "the shape {dims:?} does not fit {}", self.0);
        let extents = dims.iter().map(|&extent| Scalar::Int(extent as i64));
        DenseTensor::from_scalars(self.0, &[dims.len()], extents)?.cast_into(&mut outputs[0])
    }

    fn role(&self, _: usize) -> Role {
        Role::Shape
    }
}
