//! Tensor arrays, and the other operators that legacy control flow needs.
//!
//! An array travels as an empty tensor of its elements' type, whose block owns the elements. So blocks and
//! plans need no second kind of value. Any other empty tensor is an empty array.

use std::ptr::NonNull;

use smallvec::smallvec;

use crate::memory::Allocation;
use crate::ops::rules::{common_dtype, one};
use crate::ops::wide::integers;
use crate::ops::{Concat, Op, PerResult, Shapes, Unsqueeze, evaluate};
use crate::shape::{self, NoShape, Shape};
use crate::{DType, DenseTensor, Fact, Place, Result};

/// Writing past the end leaves a gap, and this bounds what one index can allocate.
const MAX_GAP: usize = 1 << 20;

struct Elements(Vec<Option<DenseTensor>>);

fn elements(array: &DenseTensor) -> Result<&[Option<DenseTensor>]> {
    enforce!(array.numel() == 0, InvalidArgument, "{array:?} is not a tensor array");
    Ok(array.holder()?.owner::<Elements>().map_or(&[], |elements| &elements.0))
}

fn array(dtype: DType, elements: Vec<Option<DenseTensor>>) -> Result<DenseTensor> {
    // SAFETY: the block has no bytes.
    let block = unsafe {
        Allocation::new(NonNull::<u128>::dangling().cast(), 0, Place::Cpu, false, Elements(elements))
    };
    DenseTensor::over(block, dtype, &[0])
}

fn index(tensor: &DenseTensor) -> Result<i64> {
    Ok(Fact::from(tensor.clone()).integer()?.unwrap_or(0))
}

/// The first operand of each is the array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ArrayOp {
    /// Takes an index and a tensor, and gives the new array.
    Write,
    /// Takes an index, which may count from the end.
    Read,
    /// Takes a start and an end, and gives an array.
    Slice,
    /// Takes an index, and gives the array without that element.
    Remove,
    Length,
    /// Also gives each element's extent along the axis.
    Join {
        axis: i64,
        stacks: bool,
    },
}

impl Op for ArrayOp {
    fn name(&self) -> &'static str {
        match self {
            Self::Write => "array_write",
            Self::Read => "array_read",
            Self::Slice => "slice_array",
            Self::Remove => "array_pop",
            Self::Length => "array_length",
            Self::Join { .. } => "array_to_tensor",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(match self {
            Self::Write => smallvec![inputs[2]],
            Self::Length => smallvec![DType::I64],
            Self::Join { .. } => smallvec![inputs[0], DType::I32],
            _ => smallvec![inputs[0]],
        })
    }

    fn shapes(&self, _: &[&Fact]) -> Shapes {
        match self {
            Self::Read | Self::Join { .. } => Err(NoShape::Unranked),
            Self::Length => one(&[Some(1)][..]),
            _ => one(&[None][..]),
        }
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (all, dtype) = (elements(inputs[0])?, outputs[0].dtype());
        let (len, missing) =
            (all.len() as i64, |at| error!(OutOfRange, "an array of {} has no element {at}", all.len()));
        let wrapped = |operand: usize| index(inputs[operand]).map(|at| if at < 0 { at + len } else { at });
        let element = |at: i64| all.get(at as usize).and_then(Option::as_ref).ok_or_else(|| missing(at));
        outputs[0] = match *self {
            Self::Length => integers(DType::I64, &[1], [all.len()])?,
            Self::Read => element(wrapped(1)?)?.cast(dtype)?,
            Self::Write => {
                let (at, mut all) = (index(inputs[1])?, all.to_vec());
                let at = usize::try_from(at)
                    .ok()
                    .filter(|&at| at <= all.len() + MAX_GAP)
                    .ok_or_else(|| missing(at))?;
                all.resize(all.len().max(at + 1), None);
                all[at] = Some(inputs[2].clone());
                array(dtype, all)?
            }
            Self::Slice => {
                let [start, end] = [wrapped(1)?, wrapped(2)?].map(|at| at.clamp(0, len) as usize);
                array(dtype, all[start..end.max(start)].to_vec())?
            }
            Self::Remove => {
                let at = wrapped(1).and_then(|at| element(at).map(|_| at as usize))?;
                array(dtype, [&all[..at], &all[at + 1..]].concat())?
            }
            Self::Join { axis, stacks } => {
                let parts = (0..len.max(1)).map(|at| element(at)?.cast(dtype)).collect::<Result<Vec<_>>>()?;
                let extent = |part: &DenseTensor| {
                    shape::axis(axis, part.dims().len()).map_or(1, |axis| part.dims()[axis])
                };
                outputs[1] = integers(DType::I32, &[parts.len()], parts.iter().map(extent))?;
                let part = |part: DenseTensor| {
                    if stacks { evaluate(&Unsqueeze(vec![axis]), &[&part]) } else { Ok(part) }
                };
                let parts = parts.into_iter().map(part).collect::<Result<Vec<_>>>()?;
                evaluate(&Concat { axis }, &parts.iter().collect::<Vec<_>>())?
            }
        };
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}

/// One of several tensors, which may differ in shape. The last operand says which.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pick;

impl Op for Pick {
    fn name(&self) -> &'static str {
        "select_input"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![common_dtype(self, &inputs[..inputs.len() - 1])?])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let rank = inputs[0]
            .rank()
            .filter(|&rank| inputs[..inputs.len() - 1].iter().all(|input| input.rank() == Some(rank)));
        one(Shape::from_elem(None, rank.ok_or(NoShape::Unranked)?))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (choices, at) = (&inputs[..inputs.len() - 1], index(inputs[inputs.len() - 1])?);
        let chosen = choices.get(at as usize).ok_or_else(|| error!(OutOfRange, "there is no branch {at}"))?;
        outputs[0] = (*chosen).clone();
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}

/// Fails with this message unless every element of its operand is true. Its result is its operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Assert(pub &'static str);

impl Op for Assert {
    fn name(&self) -> &'static str {
        "assert"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        enforce!(inputs[0].scalars()?.all(|flag| flag.to_f64() != 0.0), InvalidArgument, "{}", self.0);
        outputs[0] = inputs[0].clone();
        Ok(())
    }

    fn is_view(&self) -> bool {
        true
    }

    fn has_effects(&self) -> bool {
        true
    }
}
