//! Imports of linear algebra beyond the plain matrix product: dot, cross, Kronecker and bilinear products, chains
//! of products, and the inverse.

use phi::ops::{Binary, Compare, Inverse, MatMul, Reduction};
use phi::{Result, bail};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(addmm).both(&["addmm", "baddbmm"], &["Input", "X", "Y"]),
    Import::new(dot).both(&["dot"], &["X", "Y"]),
    Import::new(multi_dot).both(&["multi_dot"], &["X"]),
    Import::new(kron).both(&["kron"], &["X", "Y"]),
    Import::new(cross).both(&["cross"], &["X", "Y"]),
    Import::new(bilinear)
        .pir(&["bilinear"])
        .legacy(&["bilinear_tensor_product"], &["X", "Y", "Weight", "Bias"]),
    Import::new(|op| op.emit_unary(Inverse)).both(&["inverse"], &["Input"]).outputs(&["Output"]),
];

/// `alpha * matmul(x, y) + beta * input`.
fn addmm(op: &mut SourceOp) -> Result<()> {
    let [input, x, y] = op.inputs()?;
    let beta = op.attr_or("beta|Beta", 1.0)?;
    let alpha = op.attr_or("alpha|Alpha", 1.0)?;
    let product = op.push(MatMul::default(), &[x, y])?;
    let sum = op.weighted_sum(alpha, product, beta, input)?;
    op.give(sum)
}

/// `sum(x * y)` over the last axis.
fn dot(op: &mut SourceOp) -> Result<()> {
    let [x, y] = op.inputs()?;
    let terms = op.mul(x, y)?;
    // Before Paddle had 0-D tensors, the axis was kept.
    let keeps_axis = op.declared_rank(0) == Some(op.rank(terms)?);
    let sums = op.reduce(Reduction::Sum, terms, &[-1], keeps_axis)?;
    op.give(sums)
}

/// Multiplies a list of matrices from left to right.
fn multi_dot(op: &mut SourceOp) -> Result<()> {
    let factors = op.list(0)?;
    let Some((&first, rest)) = factors.split_first() else {
        bail!(InvalidArgument, "there is nothing to multiply")
    };
    let mut product = first;
    for &factor in rest {
        product = op.push(MatMul::default(), &[product, factor])?;
    }
    op.give(product)
}

/// The Kronecker product. Along each axis, element `i` is `x[i / n] * y[i % n]`, where `n` is the extent of `y`.
fn kron(op: &mut SourceOp) -> Result<()> {
    let [x, y] = op.inputs()?;
    let x_rank = op.rank(x)?;
    let y_rank = op.rank(y)?;
    let rank = x_rank.max(y_rank);
    let mut x = op.unsqueeze(x, &vec![0; rank - x_rank])?;
    let mut y = op.unsqueeze(y, &vec![0; rank - y_rank])?;
    for axis in 0..rank as i64 {
        let x_extent = op.extent(x, axis)?;
        let y_extent = op.extent(y, axis)?;
        let extent = op.mul(x_extent, y_extent)?;
        let indices = op.range(extent, 1)?;
        let x_indices = op.div(indices, y_extent)?;
        x = op.index(x, axis, &[x_indices])?;
        let y_indices = op.push(Binary::Remainder, &[indices, y_extent])?;
        y = op.index(y, axis, &[y_indices])?;
    }
    op.emit(Binary::Multiply, &[x, y])
}

/// Along one axis, element `i` is `x[i + 1] * y[i + 2] - x[i + 2] * y[i + 1]`, with indices modulo 3.
fn cross(op: &mut SourceOp) -> Result<()> {
    let [x, y] = op.inputs()?;
    let axis = read_cross_axis(op)?;
    for operand in [x, y] {
        let extent = op.extent(operand, axis)?;
        let is_three = op.with_number(Compare::Equal, extent, 3.0)?;
        op.assert(is_three, "the axis of a cross product does not have 3 elements")?;
    }
    let plus_one = op.integers(&[1, 2, 0])?;
    let plus_two = op.integers(&[2, 0, 1])?;
    let mut term = |x_indices, y_indices| -> Result<ValueId> {
        let rotated_x = op.index(x, axis, &[x_indices])?;
        let rotated_y = op.index(y, axis, &[y_indices])?;
        op.mul(rotated_x, rotated_y)
    };
    let positive = term(plus_one, plus_two)?;
    let negative = term(plus_two, plus_one)?;
    op.emit(Binary::Subtract, &[positive, negative])
}

/// The axis of a cross product, which by default is the first that is declared to have 3 elements.
fn read_cross_axis(op: &mut SourceOp) -> Result<i64> {
    /// Paddle writes this number when no axis is given.
    const UNSET: i64 = 9;
    let axis = op.attr_or("axis|dim", UNSET)?;
    if axis != UNSET {
        return Ok(axis);
    }
    if let Some(declared) = op.declared_operand(0)
        && let Some(axis) = declared.shape.iter().position(|&extent| extent == Some(3))
    {
        return Ok(axis as i64);
    }
    bail!(Unimplemented, "no axis is declared to have 3 elements")
}

/// `out[b, k] = x[b] * weights[k] * y[b]^T + bias[k]`, for rows `x[b]` and `y[b]`.
fn bilinear(op: &mut SourceOp) -> Result<()> {
    let [x, y, weights] = op.inputs()?;
    let bias = op.optional_input(3)?;
    let projected = op.push(MatMul::default(), &[x, weights])?;
    let terms = op.mul(projected, y)?;
    let sums = op.reduce(Reduction::Sum, terms, &[-1], false)?;
    let mut out = op.transpose(sums, &[1, 0])?;
    if let Some(bias) = bias {
        out = op.add(out, bias)?;
    }
    op.give(out)
}
