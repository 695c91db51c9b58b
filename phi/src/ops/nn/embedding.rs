//! Table lookup.

use smallvec::smallvec;

use crate::ops::rules::one;
use crate::ops::{Op, PerResult, Shapes};
use crate::{DType, DenseTensor, Fact, Result, Scalar};

/// Operands: a table `[rows, width]`, and indices of any shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Embedding {
    /// The index whose row reads as zeros.
    pub padding: Option<i64>,
    /// If the table is a shard of a larger one, its first index and the rows of the whole if they are known.
    /// The other shards' rows read as zeros.
    pub shard: Option<(i64, Option<i64>)>,
}

impl Embedding {
    /// The row for an index, unless it reads as zeros.
    pub(in crate::ops) fn row(&self, index: i64, rows: usize) -> Result<Option<usize>> {
        let (first, all) = self.shard.unwrap_or((0, Some(rows as i64)));
        let is_valid = Some(index) == self.padding || all.is_none_or(|all| (0..all).contains(&index));
        enforce!(is_valid, OutOfRange, "index {index} is outside a table of {} rows", all.unwrap_or(0));
        Ok(usize::try_from(index.wrapping_sub(first))
            .ok()
            .filter(|&row| row < rows && Some(index) != self.padding))
    }
}

impl Op for Embedding {
    fn name(&self) -> &'static str {
        "embedding"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        enforce!(inputs[1].is_integer(), InvalidArgument, "the indices are {}, not integers", inputs[1]);
        Ok(smallvec![inputs[0]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let table = inputs[0].with_rank(2, "the table")?;
        one([inputs[1].ranked()?, &table[1..]].concat())
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (table, rows) = (inputs[0].bytes()?, inputs[0].dims()[0]);
        let width = inputs[0].dims()[1] * inputs[0].dtype().size();
        for (out, index) in
            outputs[0].bytes_mut()?.chunks_exact_mut(width).zip(inputs[1].scalars()?.map(Scalar::to_i64))
        {
            match self.row(index, rows)? {
                Some(row) => out.copy_from_slice(&table[row * width..][..width]),
                None => out.fill(0),
            }
        }
        Ok(())
    }
}
