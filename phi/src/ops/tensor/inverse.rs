//! The inverse of a matrix.

use crate::ops::rules::{floats, one};
use crate::ops::wide::widened;
use crate::ops::{Op, PerResult, Shapes};
use crate::scope::checkpoint;
use crate::shape::unify;
use crate::{DType, DenseTensor, Fact, Result};

/// Inverts the last two axes, by Gauss-Jordan elimination with partial pivoting.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inverse;

impl Op for Inverse {
    fn name(&self) -> &'static str {
        "inverse"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let shape @ [.., rows, columns] = inputs[0].ranked()? else {
            bail!(InvalidArgument, "{} is not a matrix", inputs[0])
        };
        unify(*columns, *rows, "the matrix is not square")?;
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let size = inputs[0].dims().last().copied().unwrap_or(1);
        widened::<f64>(inputs, &mut outputs[0], |data, out| {
            for (matrix, out) in data[0].chunks(size * size).zip(out.chunks_mut(size * size)) {
                let extended = |(i, row): (usize, &[f64])| {
                    row.iter().copied().chain((0..size).map(|j| f64::from(i == j))).collect()
                };
                let mut rows: Vec<Vec<f64>> = matrix.chunks(size).enumerate().map(extended).collect();
                for column in 0..size {
                    checkpoint()?;
                    let pivot = (column..size)
                        .max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
                    rows.swap(column, pivot.unwrap_or(column));
                    enforce!(rows[column][column] != 0.0, InvalidArgument, "the matrix has no inverse");
                    let unit: Vec<_> =
                        rows[column].iter().map(|value| value / rows[column][column]).collect();
                    for row in &mut rows {
                        let factor = row[column];
                        row.iter_mut().zip(&unit).for_each(|(value, unit)| *value -= factor * unit);
                    }
                    rows[column] = unit;
                }
                out.chunks_mut(size).zip(&rows).for_each(|(out, row)| out.copy_from_slice(&row[size..]));
            }
            Ok(())
        })
    }
}
