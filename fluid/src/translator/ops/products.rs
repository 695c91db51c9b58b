//! Other products of matrices and vectors.

use phi::ops::{Binary, Index, Inverse, MatMul, Reduction};
use phi::{Result, bail};

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(add_product).both(&["addmm", "baddbmm"], &["Input", "X", "Y"]),
    Import::new(dot).both(&["dot"], &["X", "Y"]),
    Import::new(multi_dot).both(&["multi_dot"], &["X"]),
    Import::new(kron).both(&["kron"], &["X", "Y"]),
    Import::new(cross).both(&["cross"], &["X", "Y"]),
    Import::new(bilinear)
        .pir(&["bilinear"])
        .legacy(&["bilinear_tensor_product"], &["X", "Y", "Weight", "Bias"]),
    Import::new(|op| op.emit_unary(Inverse)).both(&["inverse"], &["Input"]).outputs(&["Output"]),
];

fn add_product(op: &mut SourceOp) -> Result<()> {
    let ([addend, x, y], beta, alpha) =
        (op.inputs()?, op.attr_or("beta|Beta", 1.0)?, op.attr_or("alpha|Alpha", 1.0)?);
    let product = op.push(MatMul::default(), &[x, y])?;
    op.weighted_sum(alpha, product, beta, addend).and_then(|y| op.give(y))
}

fn dot(op: &mut SourceOp) -> Result<()> {
    let terms = op.inputs().and_then(|[x, y]| op.mul(x, y))?;
    // Before Paddle had 0-D tensors, the axis was kept.
    let keeps_axis = op.declared_rank(0) == Some(op.rank(terms)?);
    op.reduce(Reduction::Sum, terms, &[-1], keeps_axis).and_then(|y| op.give(y))
}

fn multi_dot(op: &mut SourceOp) -> Result<()> {
    let factors = op.list(0)?;
    let Some((&first, rest)) = factors.split_first() else {
        bail!(InvalidArgument, "there is nothing to multiply")
    };
    rest.iter()
        .try_fold(first, |product, &factor| op.push(MatMul::default(), &[product, factor]))
        .and_then(|y| op.give(y))
}

/// Along each axis, the first factor repeats its elements and the second repeats itself.
fn kron(op: &mut SourceOp) -> Result<()> {
    let mut factors = op.inputs::<2>()?;
    let ranks = [op.rank(factors[0])?, op.rank(factors[1])?];
    let rank = ranks[0].max(ranks[1]);
    for (factor, own) in factors.iter_mut().zip(ranks) {
        *factor = op.unsqueeze(*factor, &vec![0; rank - own])?;
    }
    for axis in 0..rank as i64 {
        let (outer, inner) = (op.extent(factors[0], axis)?, op.extent(factors[1], axis)?);
        let positions = op.mul(outer, inner).and_then(|len| op.range(len, 1))?;
        for (factor, part) in factors.iter_mut().zip([Binary::Divide, Binary::Remainder]) {
            *factor = op
                .push(part, &[positions, inner])
                .and_then(|index| op.push(Index { axis }, &[*factor, index]))?;
        }
    }
    op.emit(Binary::Multiply, &factors)
}

fn cross(op: &mut SourceOp) -> Result<()> {
    /// Stands for the first axis of extent 3.
    const UNSET: i64 = 9;
    let ([x, y], mut axis) = (op.inputs()?, op.attr_or("axis|dim", UNSET)?);
    if axis == UNSET {
        let found =
            op.declared_operand(0).and_then(|declared| declared.shape.iter().position(|&dim| dim == Some(3)));
        let Some(found) = found else { bail!(Unimplemented, "no axis is declared to have 3 elements") };
        axis = found as i64;
    }
    for operand in [x, y] {
        let is_vector =
            op.extent(operand, axis).and_then(|len| op.with_number(phi::ops::Compare::Equal, len, 3.0))?;
        op.push(phi::ops::Assert("the axis of a cross product does not have 3 elements"), &[is_vector])?;
    }
    let (next, after) = (op.integers(&[1, 2, 0])?, op.integers(&[2, 0, 1])?);
    let mut term = |of_x, of_y| {
        let factors = [op.push(Index { axis }, &[x, of_x])?, op.push(Index { axis }, &[y, of_y])?];
        op.push(Binary::Multiply, &factors)
    };
    let terms = [term(next, after)?, term(after, next)?];
    op.emit(Binary::Subtract, &terms)
}

fn bilinear(op: &mut SourceOp) -> Result<()> {
    let ([x, y, weights], bias) = (op.inputs()?, op.optional_input(3)?);
    let terms = op.push(MatMul::default(), &[x, weights]).and_then(|left| op.mul(left, y))?;
    let sums = op.reduce(Reduction::Sum, terms, &[-1], false).and_then(|sums| op.transpose(sums, &[1, 0]))?;
    bias.map_or(Ok(sums), |bias| op.add(sums, bias)).and_then(|y| op.give(y))
}
