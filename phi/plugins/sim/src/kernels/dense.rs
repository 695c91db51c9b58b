//! Kernels on tensors of any rank, written plainly and sharing nothing with any host's.

use super::{Job, Tensor, Values};
use crate::Fault;

/// The step in a row-major tensor along each axis of `target`, with 0 where it is broadcast.
fn strides(dims: &[usize], target: &[usize]) -> Vec<usize> {
    let stride = |axis: usize| if dims[axis] == 1 { 0 } else { dims[axis + 1..].iter().product() };
    (0..target.len()).map(|axis| (axis + dims.len()).checked_sub(target.len()).map_or(0, stride)).collect()
}

/// The offset of each element of `dims`, in row-major order.
fn offsets(dims: &[usize], strides: &[usize]) -> Vec<usize> {
    dims.iter().zip(strides).fold(vec![0], |outer, (&extent, &stride)| {
        outer.into_iter().flat_map(|start| (0..extent).map(move |index| start + index * stride)).collect()
    })
}

fn broadcast(dims: &[usize], target: &[usize]) -> Vec<usize> {
    offsets(target, &strides(dims, target))
}

fn resolve(axis: i64, dims: &[usize]) -> usize {
    axis.rem_euclid(dims.len().max(1) as i64) as usize
}

pub fn map(job: &Job, x: &Tensor, function: impl Fn(f32) -> f32) -> Values {
    Ok(x.floats(job.device)?.into_iter().map(function).collect())
}

pub fn gelu(x: f32, approximate: bool) -> f32 {
    use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
    let bend = if approximate {
        (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh()
    } else {
        libm::erff(x * FRAC_1_SQRT_2)
    };
    0.5 * x * (1.0 + bend)
}

pub fn zip(job: &Job, x: &Tensor, y: &Tensor, function: impl Fn(f32, f32) -> f32) -> Values {
    let (left, right) = (x.floats(job.device)?, y.floats(job.device)?);
    let pairs = broadcast(&x.dims, &job.dims).into_iter().zip(broadcast(&y.dims, &job.dims));
    Ok(pairs.map(|(i, j)| function(left[i], right[j])).collect())
}

/// Adds the product of row-major matrices to `out`, which has `columns` columns.
pub fn add_product(left: &[f32], right: &[f32], columns: usize, out: &mut [f32]) {
    const STRIP: usize = 512;
    let depth = right.len() / columns.max(1);
    for first in (0..columns).step_by(STRIP).filter(|_| depth > 0) {
        for (factors, sums) in left.chunks(depth).zip(out.chunks_mut(columns)) {
            let sums = &mut sums[first..columns.min(first + STRIP)];
            for (factor, row) in factors.iter().zip(right.chunks(columns)) {
                sums.iter_mut().zip(&row[first..]).for_each(|(sum, value)| *sum += factor * value);
            }
        }
    }
}

/// The elements with their axes in another order, and their new extents.
pub fn permuted(values: &[f32], dims: &[usize], order: &[usize]) -> (Vec<f32>, Vec<usize>) {
    let [new_dims, steps]: [Vec<_>; 2] =
        [dims, &strides(dims, dims)].map(|items| order.iter().map(|&axis| items[axis]).collect());
    (offsets(&new_dims, &steps).into_iter().map(|offset| values[offset]).collect(), new_dims)
}

pub fn transpose(job: &Job, x: &Tensor, order: &[i32]) -> Values {
    let order: Vec<_> = order.iter().map(|&axis| resolve(axis.into(), &x.dims)).collect();
    Ok(permuted(&x.floats(job.device)?, &x.dims, &order).0)
}

pub fn matmul(job: &Job, operands: [&Tensor; 2], transposed: [bool; 2]) -> Values {
    let matrices = |side: usize| {
        let (values, dims) = (operands[side].floats(job.device)?, &operands[side].dims);
        let mut order: Vec<_> = (0..dims.len()).collect();
        match dims[..] {
            [len] => return Ok((values, if side == 0 { vec![1, len] } else { vec![len, 1] })),
            _ if transposed[side] => order.swap(dims.len() - 2, dims.len() - 1),
            _ => return Ok((values, dims.clone())),
        }
        Ok(permuted(&values, dims, &order))
    };
    let ((left, left_dims), (right, right_dims)) = (matrices(0)?, matrices(1)?);
    let ([left_batch @ .., rows, depth], [right_batch @ .., _, columns]) = (&left_dims[..], &right_dims[..])
    else {
        return Err(Fault);
    };
    let (batch, mut out) =
        (&job.dims[..left_batch.len().max(right_batch.len())], vec![0.0; job.dims.iter().product()]);
    let pairs = broadcast(left_batch, batch).into_iter().zip(broadcast(right_batch, batch));
    for ((i, j), out) in pairs.zip(out.chunks_mut((rows * columns).max(1))) {
        add_product(
            &left[i * rows * depth..][..rows * depth],
            &right[j * depth * columns..][..depth * columns],
            *columns,
            out,
        );
    }
    Ok(out)
}

pub fn softmax(job: &Job, x: &Tensor, axis: i64) -> Values {
    let (mut values, axis) = (x.floats(job.device)?, resolve(axis, &x.dims));
    let (len, step) =
        (x.dims.get(axis).copied().unwrap_or(1), x.dims.iter().skip(axis + 1).product::<usize>());
    for line in 0..values.len() / len.max(1) {
        let indices = (0..len).map(|index| (line / step * len + index) * step + line % step);
        let peak = indices.clone().map(|at| values[at]).fold(f32::NEG_INFINITY, f32::max);
        let total: f64 = indices.clone().map(|at| f64::from((values[at] - peak).exp())).sum();
        indices.for_each(|at| values[at] = (values[at] - peak).exp() / total as f32);
    }
    Ok(values)
}

/// `finish` takes a sum and the number of its terms.
pub fn reduce(job: &Job, x: &Tensor, axes: &[i64], finish: impl Fn(f64, f64) -> f64) -> Values {
    let is_kept = |axis| !axes.is_empty() && axes.iter().all(|&named| resolve(named, &x.dims) != axis);
    let kept: Vec<_> =
        x.dims.iter().enumerate().map(|(axis, &extent)| if is_kept(axis) { extent } else { 1 }).collect();
    let mut sums = vec![0.0; kept.iter().product()];
    x.floats(job.device)?
        .into_iter()
        .zip(broadcast(&kept, &x.dims))
        .for_each(|(value, at)| sums[at] += f64::from(value));
    let count = x.len() as f64 / sums.len() as f64;
    Ok(sums.into_iter().map(|sum| finish(sum, count) as f32).collect())
}

pub fn concat(job: &Job, parts: &[Tensor], axis: i64) -> Values {
    let rows: usize = job.dims[..resolve(axis, &job.dims)].iter().product();
    let parts = parts.iter().map(|part| part.floats(job.device)).collect::<Result<Vec<_>, _>>()?;
    let row =
        |row: usize| parts.iter().flat_map(move |part| &part[row * part.len() / rows..][..part.len() / rows]);
    Ok((0..rows).flat_map(row).copied().collect())
}

pub fn embedding(job: &Job, ids: &Tensor, table: &Tensor, padding: i64) -> Values {
    let (values, width) = (table.floats(job.device)?, table.dims[1]);
    let row = |id: i64| match usize::try_from(id).ok().and_then(|row| values.chunks(width).nth(row)) {
        _ if id == padding && padding != -1 => Ok(vec![0.0; width]),
        row => row.map(<[f32]>::to_vec).ok_or(Fault),
    };
    Ok(ids.indices(job.device)?.into_iter().map(row).collect::<Result<Vec<_>, _>>()?.concat())
}
