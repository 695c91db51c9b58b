//! Table lookup.

use smallvec::smallvec;

use super::{Op, PerResult, Shapes, one};
use crate::{DType, DenseTensor, Fact, Result, Scalar};

/// Operands: a table `[rows, width]`, and indices of any shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    /// The index whose row reads as zeros.
    pub padding: Option<i64>,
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
            if Some(index) == self.padding {
                out.fill(0);
            } else {
                enforce!(
                    (0..rows as i64).contains(&index),
                    OutOfRange,
                    "index {index} is outside a table of {rows} rows"
                );
                out.copy_from_slice(&table[index as usize * width..][..width]);
            }
        }
        Ok(())
    }
}
