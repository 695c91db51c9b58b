//! Finding elements: those that are not zero, those that are equal, and places in sorted rows.

use std::cmp::Ordering;

use smallvec::smallvec;

use crate::ops::buffer::Buffer;
use crate::ops::rules::{one, reals};
use crate::ops::wide::{Number, Wide, index_tensor, with_number};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{self, Shape, unify_all};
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
        let flags = inputs[0].cast(DType::Bool)?;
        let flags = flags.data::<Bool>()?;
        let found = (0..flags.len()).filter(|&offset| flags[offset].into());
        let dims = inputs[0].dims();
        let strides = &strided::dense(dims);
        let index_of = |offset: usize| {
            dims.iter().zip(strides).map(move |(extent, &stride)| offset / stride as usize % extent)
        };
        outputs[0] =
            index_tensor(DType::I64, &[found.clone().count(), dims.len()], found.flat_map(index_of))?;
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}

/// Groups equal rows, where a row is all that has one index on the first axis. It gives the first row of each
/// group, the group of each row, and the size of each group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unique {
    /// The groups are in the order of their rows' values.
    Sorted,
    /// The groups are in the order of their first rows.
    AsFound,
    /// Only neighbours are grouped.
    Consecutive,
}

impl Unique {
    fn compute<N: Number>(&self, input: &DenseTensor, outputs: &mut [DenseTensor]) -> Result<()> {
        let count = input.dims()[0];
        let row_len = input.numel() / count.max(1);
        let x: &[N] = &Wide::of(input)?;
        let row = |index: usize| &x[index * row_len..][..row_len];

        // The indices of the rows are arranged so that each group is a run, in which they rise.
        let mut indices = Buffer::collect(0..count)?;
        if *self != Self::Consecutive {
            indices.sort_unstable_by(|&a, &b| compare_rows(row(a), row(b)).then(a.cmp(&b)));
        }
        let mut groups = Buffer::collect(indices.chunk_by(|&a, &b| row(a) == row(b)))?;
        if *self == Self::AsFound {
            groups.sort_unstable_by_key(|members| members[0]);
        }

        outputs[0] = index_tensor(DType::I64, &[groups.len()], groups.iter().map(|members| members[0]))?;
        outputs[1] = DenseTensor::zeros(DType::I64, &[count])?;
        let group_of_row = outputs[1].data_mut::<i64>()?;
        for (group, &members) in groups.iter().enumerate() {
            for &member in members {
                group_of_row[member] = group as i64;
            }
        }
        outputs[2] = index_tensor(DType::I64, &[groups.len()], groups.iter().map(|members| members.len()))?;
        Ok(())
    }
}

/// Orders two rows by their first elements that differ.
fn compare_rows<N: Number>(a: &[N], b: &[N]) -> Ordering {
    a.iter().zip(b).map(|(&a, &b)| a.order(b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl Op for Unique {
    fn name(&self) -> &'static str {
        "unique"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)?;
        Ok(smallvec![DType::I64; 3])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        if let Some(rank) = inputs[0].rank() {
            shape::axis(0, rank)?;
        }
        Ok(smallvec![Shape::from_elem(None, 1); 3])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        shape::axis(0, inputs[0].dims().len())?;
        with_number!(inputs[0].dtype(), N => self.compute::<N>(inputs[0], outputs))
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
    fn compute<N: Number>(&self, rows: &DenseTensor, values: &DenseTensor, out: &mut [i64]) -> Result<()> {
        let row_len = rows.dims().last().copied().unwrap_or(1);
        let values_per_row =
            if rows.dims().len() > 1 { values.dims().last().copied().unwrap_or(1) } else { values.numel() };
        let rows = Wide::<N>::of(rows)?;
        let values = Wide::<N>::of(values)?;
        for (index, &value) in values.iter().enumerate() {
            let row = &rows[index / values_per_row * row_len..][..row_len];
            let comes_before =
                |item: &N| if self.right { item.order(value).is_le() } else { item.order(value).is_lt() };
            out[index] = row.partition_point(comes_before) as i64;
        }
        Ok(())
    }
}

impl Op for SearchSorted {
    fn name(&self) -> &'static str {
        "searchsorted"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)?;
        Ok(smallvec![DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        if let [batch @ .., _] = inputs[0].ranked()?
            && !batch.is_empty()
        {
            let values = inputs[1].with_rank(batch.len() + 1, "the tensor of values")?;
            unify_all(&values, batch, "the values do not fit the rows")?;
        }
        one(inputs[1].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        with_number!(inputs[0].dtype(), N => self.compute::<N>(inputs[0], inputs[1], outputs[0].data_mut()?))
    }
}
