//! Finding elements.

use std::cmp::Ordering;

use smallvec::smallvec;

use crate::ops::rules::{one, reals};
use crate::ops::tensor::sort::order;
use crate::ops::wide::{Number, Wide, integers};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{self, Shape, unify};
use crate::{Bool, DType, DenseTensor, Fact, Result, strided};

/// The indices of the elements that are not zero, one in each row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NonZero;

impl Op for NonZero {
    fn name(&self) -> &'static str {
        "nonzero"
    }

    fn dtypes(&self, _: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(&[None, inputs[0].rank()][..])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (flags, dims) = (inputs[0].cast(DType::Bool)?, inputs[0].dims());
        let (flags, strides) = (flags.data::<Bool>()?, &strided::dense(dims));
        let found = || (0..flags.len()).filter(|&offset| flags[offset].into());
        let indices = found().flat_map(|offset| {
            dims.iter().zip(strides).map(move |(n, &stride)| offset / stride as usize % n)
        });
        outputs[0] = integers(DType::I64, &[found().count(), dims.len()], indices)?;
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}

/// Groups equal rows, where a row is all that has one index on the first axis. It gives the first row of each
/// group, the group of each row, and the size of each group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Unique {
    /// The groups are in the order of their rows' values.
    Sorted,
    /// The groups are in the order of their first rows.
    AsFound,
    /// Only neighbours are grouped.
    Consecutive,
}

impl Unique {
    fn groups<N: Number>(&self, x: &DenseTensor) -> Result<Vec<Vec<usize>>> {
        let (count, x) = (x.dims()[0], Wide::<N>::of(x)?);
        let row = |index: usize| &x[index * (x.len() / count)..][..x.len() / count];
        let compare = |a: &usize, b: &usize| {
            row(*a)
                .iter()
                .zip(row(*b))
                .map(|(&a, &b)| order(a, b))
                .find(|found| found.is_ne())
                .unwrap_or(Ordering::Equal)
        };
        let mut rows: Vec<_> = (0..count).collect();
        if *self != Self::Consecutive {
            rows.sort_by(compare);
        }
        let mut groups: Vec<_> = rows.chunk_by(|&a, &b| row(a) == row(b)).map(<[_]>::to_vec).collect();
        if *self == Self::AsFound {
            groups.sort();
        }
        Ok(groups)
    }
}

impl Op for Unique {
    fn name(&self) -> &'static str {
        "unique"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs).map(|_| smallvec![DType::I64; 3])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        inputs[0].rank().map(|rank| shape::axis(0, rank)).transpose()?;
        Ok(smallvec![Shape::from_elem(None, 1); 3])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let x = inputs[0];
        shape::axis(0, x.dims().len())?;
        outputs[1] = DenseTensor::zeros(DType::I64, &x.dims()[..1])?;
        let groups = if x.dtype().is_float() { self.groups::<f64>(x) } else { self.groups::<i64>(x) }?;
        let inverse = outputs[1].data_mut::<i64>()?;
        (0..).zip(&groups).for_each(|(group, rows)| rows.iter().for_each(|&row| inverse[row] = group));
        outputs[0] = integers(DType::I64, &[groups.len()], groups.iter().map(|rows| rows[0]))?;
        outputs[2] = integers(DType::I64, &[groups.len()], groups.iter().map(Vec::len))?;
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}

/// Where values would go in rows that are in order. Operands: one row for all values or one for each of their
/// rows, and the values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SearchSorted {
    /// Whether a value goes after its equals.
    pub right: bool,
}

impl SearchSorted {
    fn compute<N: Number>(&self, inputs: &[&DenseTensor], out: &mut [i64]) -> Result<()> {
        let (rows, values) = (Wide::<N>::of(inputs[0])?, Wide::<N>::of(inputs[1])?);
        let [len, per_row] = [0, 1].map(|operand| inputs[operand].dims().last().copied().unwrap_or(1));
        for (index, (position, &value)) in out.iter_mut().zip(values.iter()).enumerate() {
            let row = &rows[if inputs[0].dims().len() > 1 { index / per_row * len } else { 0 }..][..len];
            let is_before =
                |&item: &N| order(item, value).is_lt() || (self.right && order(item, value).is_eq());
            *position = row.partition_point(is_before) as i64;
        }
        Ok(())
    }
}

impl Op for SearchSorted {
    fn name(&self) -> &'static str {
        "searchsorted"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs).map(|_| smallvec![DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        if let [batch @ .., _] = inputs[0].ranked()?
            && !batch.is_empty()
        {
            let values = inputs[1].with_rank(batch.len() + 1, "the tensor of values")?;
            batch.iter().zip(values).try_for_each(|(&rows, values)| {
                unify(values, rows, "the values do not fit the rows").map(drop)
            })?;
        }
        one(inputs[1].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let compute = if inputs[0].dtype().is_float() { Self::compute::<f64> } else { Self::compute::<i64> };
        compute(self, inputs, outputs[0].data_mut()?)
    }
}
