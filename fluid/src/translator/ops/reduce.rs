//! Reductions and scans.

use phi::ops::{ArgExtreme, Binary, CumSum, Flatten, Reduce, Reduction, Reshape, Unary};
use phi::{DType, Result, bail};

use super::{Import, SourceOp};

macro_rules! reduce {
    ($pir:literal, $legacy:literal, $reduction:ident) => {
        Import::new(|op| reduce(op, Reduction::$reduction))
            .pir(&[$pir])
            .legacy(&[$legacy], &["X"])
            .ignoring(&["in_dtype"])
    };
}

pub(super) const IMPORTS: &[Import] = &[
    reduce!("sum", "reduce_sum", Sum),
    reduce!("mean", "reduce_mean", Mean),
    Import::new(|op| reduce(op, Reduction::Mean)).legacy(&["mean"], &["X"]),
    reduce!("prod", "reduce_prod", Product),
    reduce!("max", "reduce_max", Max),
    reduce!("min", "reduce_min", Min),
    Import::new(|op| arg_extreme(op, true)).pir(&["argmax"]).legacy(&["arg_max"], &["X"]),
    Import::new(|op| arg_extreme(op, false)).pir(&["argmin"]).legacy(&["arg_min"], &["X"]),
    Import::new(cumsum).pir(&["cumsum"]).legacy(&["cumsum"], &["X"]),
    // Only the gradient uses the epsilon.
    Import::new(p_norm).pir(&["p_norm"]).legacy(&["p_norm"], &["X"]).ignoring(&["epsilon"]),
];

const FLAT: Flatten = Flatten { first: 0, last: -1 };

/// The axes that are reduced; none means all. The legacy `mean` has no attributes, and takes all.
pub(super) fn axes(op: &mut SourceOp, position: usize) -> Result<Vec<i64>> {
    let axes = op.known(position, "axis|dim|dims")?.unwrap_or(vec![0]);
    Ok(if op.attr_or("reduce_all", op.is_legacy() && op.operation.name.starts_with("mean"))? {
        Vec::new()
    } else {
        axes
    })
}

fn reduce(op: &mut SourceOp, reduction: Reduction) -> Result<()> {
    let (x, keep_dims, axes) = (op.input(0)?, op.attr_or("keepdim|keep_dim", false)?, axes(op, 1)?);
    let dtype = match (op.attr_or("dtype|out_dtype", None)?, op.fact(x).dtype) {
        (Some(dtype), _) => dtype,
        (None, DType::Bool | DType::I32) if reduction == Reduction::Sum => DType::I64,
        (None, own) => own,
    };
    let x = op.cast(x, dtype)?;
    op.emit(Reduce { reduction, axes, keep_dims }, &[x])
}

fn arg_extreme(op: &mut SourceOp, largest: bool) -> Result<()> {
    let (x, axis, keep_dims) = (op.input(0)?, op.known_or(1, "axis", 0)?, op.attr_or("keepdims", false)?);
    let positions = if op.attr_or("flatten", false)? {
        let flat = op.push(FLAT, &[x])?;
        let position = op.push(ArgExtreme { largest, axis: 0, keep_dims: false }, &[flat])?;
        let shape = op.integers(&vec![1; if keep_dims { op.rank(x)? } else { 0 }])?;
        op.push(Reshape, &[position, shape])?
    } else {
        op.push(ArgExtreme { largest, axis, keep_dims }, &[x])?
    };
    let dtype = op.attr_or("dtype", None)?.unwrap_or(DType::I64);
    let positions = op.cast(positions, dtype)?;
    op.bind(0, &[positions])
}

fn cumsum(op: &mut SourceOp) -> Result<()> {
    let (mut x, axis) = (op.input(0)?, op.known_or(1, "axis", -1)?);
    if op.attr_or("flatten", false)? {
        x = op.push(FLAT, &[x])?;
    }
    let (exclusive, reverse) = (op.attr_or("exclusive", false)?, op.attr_or("reverse", false)?);
    op.emit(CumSum { axis, exclusive, reverse }, &[x])
}

fn p_norm(op: &mut SourceOp) -> Result<()> {
    let (x, axis, keep_dims) = (op.input(0)?, op.attr_or("axis", -1)?, op.attr_or("keepdim", false)?);
    let axes = if op.attr_or("asvector", false)? { Vec::new() } else { vec![axis] };
    let over = |reduction| Reduce { reduction, axes, keep_dims };
    let reduction = match op.attr_or("porder", 2.0)? {
        2.0 => {
            let squares = op.push(Binary::Multiply, &[x, x])?;
            let sum = op.push(over(Reduction::Sum), &[squares])?;
            return op.emit(Unary::Sqrt, &[sum]);
        }
        1.0 => Reduction::Sum,
        f64::INFINITY => Reduction::Max,
        f64::NEG_INFINITY => Reduction::Min,
        order => bail!(Unimplemented, "a norm of order {order} is unsupported"),
    };
    let magnitudes = op.push(Unary::Abs, &[x])?;
    op.emit(over(reduction), &[magnitudes])
}
