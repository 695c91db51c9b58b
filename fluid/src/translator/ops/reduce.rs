//! Reductions and scans.

use phi::ops::{ArgExtreme, Binary, Compare, CumSum, Reduce, Reduction, Running, Scan, Unary};
use phi::{DType, Result};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const SLOTS: &[&str] = &["X", "AxisTensor|AxisTensorList"];

macro_rules! reduce {
    ($pir:literal, $legacy:literal, $reduction:ident) => {
        Import::new(|op| reduce(op, Reduction::$reduction))
            .pir(&[$pir])
            .legacy(&[$legacy], SLOTS)
            .ignoring(&["in_dtype"])
    };
}

pub(super) const IMPORTS: &[Import] = &[
    reduce!("sum", "reduce_sum", Sum),
    reduce!("mean", "reduce_mean", Mean),
    Import::new(|op| reduce(op, Reduction::Mean)).pir(&["mean_all"]).legacy(&["mean"], &["X"]),
    reduce!("amax", "reduce_amax", Max),
    reduce!("amin", "reduce_amin", Min),
    Import::new(|op| flags(op, Reduction::Product))
        .pir(&["all"])
        .legacy(&["reduce_all"], SLOTS)
        .ignoring(UNTYPED),
    Import::new(|op| flags(op, Reduction::Sum))
        .pir(&["any"])
        .legacy(&["reduce_any"], SLOTS)
        .ignoring(UNTYPED),
    Import::new(nansum).pir(&["nansum"]),
    Import::new(logsumexp).both(&["logsumexp"], &["X"]),
    Import::new(|op| variance(op).and_then(|y| op.give(y))).pir(&["var"]).ignoring(&["unbiased"]),
    Import::new(|op| variance(op).and_then(|y| op.emit(Unary::Sqrt, &[y])))
        .pir(&["std"])
        .ignoring(&["unbiased"]),
    Import::new(frobenius_norm).both(&["frobenius_norm"], &["X"]).ignoring(UNTYPED),
    Import::new(distance).both(&["dist"], &["X", "Y"]),
    Import::new(squared_norm).both(&["squared_l2_norm"], &["X"]),
    Import::new(clip_by_norm).both(&["clip_by_norm"], &["X"]),
    Import::new(normalise).both(&["norm"], &["X"]).outputs(&["Out", "Norm"]),
    Import::new(|op| scan(op, Running::Product)).both(&["cumprod"], &["X"]),
    Import::new(|op| scan(op, Running::LogSumExp)).both(&["logcumsumexp"], &["X"]),
    reduce!("prod", "reduce_prod", Product),
    reduce!("max", "reduce_max", Max),
    reduce!("min", "reduce_min", Min),
    Import::new(|op| arg_extreme(op, true)).pir(&["argmax"]).legacy(&["arg_max"], &["X"]),
    Import::new(|op| arg_extreme(op, false)).pir(&["argmin"]).legacy(&["arg_min"], &["X"]),
    Import::new(cumsum).pir(&["cumsum"]).legacy(&["cumsum"], &["X"]),
    // Only the gradient uses the epsilon.
    Import::new(p_norm).pir(&["p_norm"]).legacy(&["p_norm"], &["X"]).ignoring(&["epsilon"]),
];

const UNTYPED: &[&str] = &["in_dtype", "out_dtype"];
const AXES: &str = "axis|dim|dims";

/// The operators called `mean` and `mean_all` have no attributes, and take all axes.
fn takes_all(op: &mut SourceOp) -> Result<bool> {
    op.attr_or("reduce_all", op.operation.name.starts_with("mean") || op.operation.name.ends_with("mean_all"))
}

/// The axes that are reduced; none means all.
pub(super) fn axes(op: &mut SourceOp, position: usize) -> Result<Vec<i64>> {
    let axes = op.known(position, AXES)?.unwrap_or(vec![0]);
    Ok(if takes_all(op)? { Vec::new() } else { axes })
}

fn keeps_dims(op: &mut SourceOp) -> Result<bool> {
    op.attr_or("keepdim|keep_dim|keepdims", false)
}

fn reduced(op: &mut SourceOp, reduction: Reduction, x: ValueId) -> Result<ValueId> {
    let (keep_dims, takes_all) = (keeps_dims(op)?, takes_all(op)?);
    let build = move |axes: &[i64]| {
        Ok(Reduce { reduction, axes: if takes_all { &[] } else { axes }.into(), keep_dims })
    };
    Ok(op.with_numbers(1, AXES, &[0], &[x], build)?[0])
}

fn reduce_as_typed(op: &mut SourceOp, reduction: Reduction, x: ValueId) -> Result<()> {
    let dtype = match (op.attr_or("dtype|out_dtype", None)?, op.dtype(x)) {
        (Some(dtype), _) => dtype,
        (None, DType::Bool | DType::I32) if reduction == Reduction::Sum => DType::I64,
        (None, own) => op.declared_dtype(0).filter(|_| !op.is_legacy()).unwrap_or(own),
    };
    op.cast(x, dtype).and_then(|x| reduced(op, reduction, x)).and_then(|y| op.give(y))
}

fn reduce(op: &mut SourceOp, reduction: Reduction) -> Result<()> {
    op.input(0).and_then(|x| reduce_as_typed(op, reduction, x))
}

fn flags(op: &mut SourceOp, reduction: Reduction) -> Result<()> {
    op.input(0)
        .and_then(|x| op.cast(x, DType::Bool))
        .and_then(|x| reduced(op, reduction, x))
        .and_then(|y| op.give(y))
}

fn nansum(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    op.is_nan(x)
        .and_then(|is_nan| op.replace(x, is_nan, 0.0))
        .and_then(|x| reduce_as_typed(op, Reduction::Sum, x))
}

fn logsumexp(op: &mut SourceOp) -> Result<()> {
    let (x, axes, keep_dims) = (op.input(0)?, axes(op, 1)?, keeps_dims(op)?);
    let peak = op.reduce(Reduction::Max, x, &axes, true)?;
    let is_infinite = op.abs(peak).and_then(|size| op.with_number(Compare::Equal, size, f64::INFINITY))?;
    let peak = op.replace(peak, is_infinite, 0.0)?;
    let terms = op.sub(x, peak).and_then(|shifted| op.push(Unary::Exp, &[shifted]))?;
    let logarithm =
        op.reduce(Reduction::Sum, terms, &axes, keep_dims).and_then(|total| op.push(Unary::Log, &[total]))?;
    op.reshape_like(peak, logarithm).and_then(|peak| op.emit(Binary::Add, &[logarithm, peak]))
}

fn variance(op: &mut SourceOp) -> Result<ValueId> {
    let (x, axes, keep_dims, correction) =
        (op.input(0)?, axes(op, 1)?, keeps_dims(op)?, op.attr_or("correction", 1.0_f64)?);
    let (deviations, ones) = (
        op.mean(x, &axes).and_then(|mean| op.sub(x, mean))?,
        op.number_like(x, 1.0).and_then(|one| op.expand_like(one, x))?,
    );
    let total = op
        .mul(deviations, deviations)
        .and_then(|squares| op.reduce(Reduction::Sum, squares, &axes, keep_dims))?;
    let count = op
        .reduce(Reduction::Sum, ones, &axes, keep_dims)
        .and_then(|count| op.affine(count, 1.0, -correction))?;
    op.with_number(Binary::Maximum, count, 0.0).and_then(|count| op.div(total, count))
}

fn arg_extreme(op: &mut SourceOp, largest: bool) -> Result<()> {
    let (x, keep_dims, is_flat) = (op.input(0)?, keeps_dims(op)?, op.attr_or("flatten", false)?);
    let source = if is_flat { op.flat(x)? } else { x };
    let build = move |axis| ArgExtreme { largest, axis: if is_flat { 0 } else { axis }, keep_dims };
    let mut positions = op.with_axis(1, "axis", 0, &[source], build)?[0];
    if is_flat && keep_dims {
        positions = op.reshape(positions, &vec![1; op.rank(x)?])?;
    }
    let dtype = op.attr_or("dtype", None)?.unwrap_or(DType::I64);
    op.cast(positions, dtype).and_then(|y| op.give(y))
}

/// The operand, and whether the scan is exclusive and reversed.
fn scanned(op: &mut SourceOp) -> Result<(ValueId, bool, bool)> {
    let x = op.input(0)?;
    Ok((
        if op.attr_or("flatten", false)? { op.flat(x)? } else { x },
        op.attr_or("exclusive", false)?,
        op.attr_or("reverse", false)?,
    ))
}

fn cumsum(op: &mut SourceOp) -> Result<()> {
    let (x, exclusive, reverse) = scanned(op)?;
    op.with_axis(1, "axis", -1, &[x], move |axis| CumSum { axis, exclusive, reverse })
        .and_then(|results| op.give(results[0]))
}

fn scan(op: &mut SourceOp, running: Running) -> Result<()> {
    let ((x, exclusive, reverse), axis) = (scanned(op)?, op.attr_or("axis|dim", -1)?);
    op.push(Scan { running, axis, exclusive, reverse }, &[x]).and_then(|y| op.give(y))
}

fn norm(op: &mut SourceOp, x: ValueId, order: f64, axes: &[i64], keep_dims: bool) -> Result<ValueId> {
    let (terms, reduction) = match order {
        2.0 => (op.mul(x, x)?, Reduction::Sum),
        0.0 => (op.cast(x, DType::Bool).and_then(|is_set| op.cast(is_set, op.dtype(x)))?, Reduction::Sum),
        1.0 => (op.abs(x)?, Reduction::Sum),
        f64::INFINITY => (op.abs(x)?, Reduction::Max),
        f64::NEG_INFINITY => (op.abs(x)?, Reduction::Min),
        _ => (op.abs(x).and_then(|size| op.with_number(Binary::Power, size, order))?, Reduction::Sum),
    };
    let total = op.reduce(reduction, terms, axes, keep_dims)?;
    match order {
        2.0 => op.push(Unary::Sqrt, &[total]),
        0.0 | 1.0 | f64::INFINITY | f64::NEG_INFINITY => Ok(total),
        _ => op.with_number(Binary::Power, total, order.recip()),
    }
}

fn p_norm(op: &mut SourceOp) -> Result<()> {
    let (x, axis, keep_dims, order) =
        (op.input(0)?, op.attr_or("axis", -1)?, keeps_dims(op)?, op.attr_or("porder", 2.0)?);
    let axes = if op.attr_or("asvector", false)? { Vec::new() } else { vec![axis] };
    norm(op, x, order, &axes, keep_dims).and_then(|y| op.give(y))
}

fn frobenius_norm(op: &mut SourceOp) -> Result<()> {
    let (x, axes, keep_dims) = (op.input(0)?, axes(op, 1)?, keeps_dims(op)?);
    norm(op, x, 2.0, &axes, keep_dims).and_then(|y| op.give(y))
}

fn distance(op: &mut SourceOp) -> Result<()> {
    let (gaps, order) = (op.inputs().and_then(|[x, y]| op.sub(x, y))?, op.attr_or("p", 2.0)?);
    norm(op, gaps, order, &[], false).and_then(|y| op.give(y))
}

fn squared_norm(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0).and_then(|x| op.flat(x))?;
    op.mul(x, x).and_then(|squares| op.sum(squares, &[0])).and_then(|y| op.give(y))
}

fn clip_by_norm(op: &mut SourceOp) -> Result<()> {
    let (x, limit) = (op.input(0)?, op.attr("max_norm")?);
    let size = norm(op, x, 2.0, &[], false).and_then(|size| op.with_number(Binary::Maximum, size, limit))?;
    op.affine(x, limit, 0.0).and_then(|scaled| op.emit(Binary::Divide, &[scaled, size]))
}

fn normalise(op: &mut SourceOp) -> Result<()> {
    let (x, axis, epsilon) = (op.input(0)?, op.attr("axis")?, op.attr_or("epsilon", 1e-10)?);
    let total = op
        .mul(x, x)
        .and_then(|squares| op.sum(squares, &[axis]))
        .and_then(|total| op.affine(total, 1.0, epsilon))?;
    let size = op.push(Unary::Sqrt, &[total])?;
    op.div(x, size).and_then(|y| op.bind_each(&[y, size]))
}
