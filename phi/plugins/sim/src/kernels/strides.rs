//! Index arithmetic on row-major tensors. It lists every offset, which is slow but plain.

/// The step through a tensor of `dims` along each axis of `target`, with 0 where the tensor is broadcast.
/// The two shapes are aligned at their last axes.
fn strides(dims: &[usize], target: &[usize]) -> Vec<usize> {
    let mut strides = vec![0; target.len()];
    let mut step = 1;
    for (stride, &extent) in strides.iter_mut().rev().zip(dims.iter().rev()) {
        if extent != 1 {
            *stride = step;
        }
        step *= extent;
    }
    strides
}

/// The offset of each element of `dims`, in row-major order, given the step along each axis.
fn offsets(dims: &[usize], strides: &[usize]) -> Vec<usize> {
    let mut offsets = vec![0];
    for (&extent, &stride) in dims.iter().zip(strides) {
        let along_axis = |start: usize| (0..extent).map(move |index| start + index * stride);
        offsets = offsets.into_iter().flat_map(along_axis).collect();
    }
    offsets
}

/// For each element of `target`, the offset of the element of `dims` that is broadcast to it.
pub fn broadcast_offsets(dims: &[usize], target: &[usize]) -> Vec<usize> {
    offsets(target, &strides(dims, target))
}

/// The elements of a tensor with its axes in another order: new axis `i` is old axis `order[i]`.
pub fn permute(values: &[f32], dims: &[usize], order: &[usize]) -> Vec<f32> {
    let reorder = |per_axis: &[usize]| order.iter().map(|&axis| per_axis[axis]).collect::<Vec<_>>();
    let offsets = offsets(&reorder(dims), &reorder(&strides(dims, dims)));
    offsets.into_iter().map(|offset| values[offset]).collect()
}

/// The index of an axis that may count from the end.
pub fn resolve_axis(axis: i64, dims: &[usize]) -> usize {
    axis.rem_euclid(dims.len().max(1) as i64) as usize
}
