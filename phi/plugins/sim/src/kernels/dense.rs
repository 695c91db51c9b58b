//! Kernels on tensors of any rank, written plainly and sharing nothing with any host's.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::strides::{broadcast_offsets, permute, resolve_axis};
use super::tensor::{Job, Tensor, Values};
use crate::fault::Fault;

/// Applies a function to each element.
pub fn map(job: &Job, x: &Tensor, function: impl Fn(f32) -> f32) -> Values {
    Ok(x.floats(job.device)?.into_iter().map(function).collect())
}

pub fn gelu(x: f32, approximate: bool) -> f32 {
    let erf = if approximate {
        (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh()
    } else {
        libm::erff(x * FRAC_1_SQRT_2)
    };
    0.5 * x * (1.0 + erf)
}

/// Applies a function to each pair of elements, after broadcasting both tensors to the result's shape.
pub fn zip(job: &Job, x: &Tensor, y: &Tensor, function: impl Fn(f32, f32) -> f32) -> Values {
    let left = x.floats(job.device)?;
    let right = y.floats(job.device)?;
    let pairs = std::iter::zip(broadcast_offsets(&x.dims, &job.dims), broadcast_offsets(&y.dims, &job.dims));
    Ok(pairs.map(|(i, j)| function(left[i], right[j])).collect())
}

/// Adds the product of two row-major matrices to `out`. Both `right` and `out` have `columns` columns.
pub fn add_product(left: &[f32], right: &[f32], columns: usize, out: &mut [f32]) {
    // This many columns are done at a time, so that their part of `right` stays in the cache.
    const TILE_COLUMNS: usize = 512;
    let depth = right.len() / columns.max(1);
    if depth == 0 {
        return;
    }
    for first in (0..columns).step_by(TILE_COLUMNS) {
        for (left_row, out_row) in left.chunks(depth).zip(out.chunks_mut(columns)) {
            let sums = &mut out_row[first..columns.min(first + TILE_COLUMNS)];
            for (factor, right_row) in left_row.iter().zip(right.chunks(columns)) {
                for (sum, value) in sums.iter_mut().zip(&right_row[first..]) {
                    *sum += factor * value;
                }
            }
        }
    }
}

pub fn transpose(job: &Job, x: &Tensor, order: &[i32]) -> Values {
    let order: Vec<_> = order.iter().map(|&axis| resolve_axis(axis.into(), &x.dims)).collect();
    Ok(permute(&x.floats(job.device)?, &x.dims, &order))
}

/// An operand of a product, as row-major matrices.
struct Matrices {
    values: Vec<f32>,
    /// The extents of the axes before the rows and columns.
    batch: Vec<usize>,
    rows: usize,
    columns: usize,
}

impl Matrices {
    /// Reads an operand. A vector becomes one row, whether or not it is to be transposed.
    fn read(job: &Job, tensor: &Tensor, is_transposed: bool) -> Result<Self, Fault> {
        let values = tensor.floats(job.device)?;
        match tensor.dims[..] {
            [] => Err(Fault),
            [len] => Ok(Self { values, batch: Vec::new(), rows: 1, columns: len }),
            [ref batch @ .., rows, columns] if is_transposed => {
                let mut order: Vec<_> = (0..tensor.dims.len()).collect();
                order.swap(batch.len(), batch.len() + 1);
                let values = permute(&values, &tensor.dims, &order);
                Ok(Self { values, batch: batch.to_vec(), rows: columns, columns: rows })
            }
            [ref batch @ .., rows, columns] => Ok(Self { values, batch: batch.to_vec(), rows, columns }),
        }
    }

    fn matrix(&self, index: usize) -> &[f32] {
        let len = self.rows * self.columns;
        &self.values[index * len..][..len]
    }
}

pub fn matmul(job: &Job, x: &Tensor, y: &Tensor, transpose_x: bool, transpose_y: bool) -> Values {
    let left = Matrices::read(job, x, transpose_x)?;
    let mut right = Matrices::read(job, y, transpose_y)?;
    // A vector on the right is a column.
    if y.dims.len() == 1 {
        std::mem::swap(&mut right.rows, &mut right.columns);
    }
    let batch = &job.dims[..left.batch.len().max(right.batch.len())];
    let pairs = std::iter::zip(broadcast_offsets(&left.batch, batch), broadcast_offsets(&right.batch, batch));
    let mut out = job.zeros();
    for ((i, j), product) in pairs.zip(out.chunks_mut((left.rows * right.columns).max(1))) {
        add_product(left.matrix(i), right.matrix(j), right.columns, product);
    }
    Ok(out)
}

pub fn softmax(job: &Job, x: &Tensor, axis: i64) -> Values {
    let mut values = x.floats(job.device)?;
    let axis = resolve_axis(axis, &x.dims);
    let len = x.dims.get(axis).copied().unwrap_or(1);
    let step: usize = x.dims.iter().skip(axis + 1).product();
    // The tensor is viewed as [outer, len, step]. Each pair of an outer and an inner index is normalised alone.
    for pair in 0..values.len() / len.max(1) {
        let start = pair / step * len * step + pair % step;
        let offsets = (0..len).map(|index| start + index * step);
        let peak = offsets.clone().map(|at| values[at]).fold(f32::NEG_INFINITY, f32::max);
        let total: f64 = offsets.clone().map(|at| f64::from((values[at] - peak).exp())).sum();
        for at in offsets {
            values[at] = (values[at] - peak).exp() / total as f32;
        }
    }
    Ok(values)
}

/// Sums over `axes`, or over all axes if there are none. `from_sum` takes a sum and the number of its terms.
pub fn reduce(job: &Job, x: &Tensor, axes: &[i64], from_sum: impl Fn(f64, f64) -> f64) -> Values {
    let mut sum_dims = x.dims.clone();
    for (axis, extent) in sum_dims.iter_mut().enumerate() {
        if axes.is_empty() || axes.iter().any(|&named| resolve_axis(named, &x.dims) == axis) {
            *extent = 1;
        }
    }
    let mut sums = vec![0.0; sum_dims.iter().product()];
    for (value, at) in x.floats(job.device)?.into_iter().zip(broadcast_offsets(&sum_dims, &x.dims)) {
        sums[at] += f64::from(value);
    }
    let count = x.len() as f64 / sums.len() as f64;
    Ok(sums.into_iter().map(|sum| from_sum(sum, count) as f32).collect())
}

pub fn concat(job: &Job, parts: &[Tensor], axis: i64) -> Values {
    // Each part is viewed as a matrix whose rows are the indices before the axis.
    let rows: usize = job.dims[..resolve_axis(axis, &job.dims)].iter().product();
    let parts = parts.iter().map(|part| part.floats(job.device)).collect::<Result<Vec<_>, _>>()?;
    let mut out = Vec::new();
    for row in 0..rows {
        for part in &parts {
            let width = part.len() / rows;
            out.extend_from_slice(&part[row * width..][..width]);
        }
    }
    Ok(out)
}

/// Looks up rows of a table. The row of `padding_id` is zeros, unless that is -1, which means no padding.
pub fn embedding(job: &Job, ids: &Tensor, table: &Tensor, padding_id: i64) -> Values {
    let values = table.floats(job.device)?;
    let width = table.dims[1];
    let mut out = Vec::new();
    for id in ids.indices(job.device)? {
        if id == padding_id && padding_id != -1 {
            out.resize(out.len() + width, 0.0);
        } else {
            let row = usize::try_from(id).map_err(|_| Fault)?;
            out.extend_from_slice(values.chunks(width).nth(row).ok_or(Fault)?);
        }
    }
    Ok(out)
}
