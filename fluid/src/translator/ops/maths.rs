//! Functions of one element, other than activations.

use phi::ops::{Binary, Compare, Function, Unary};
use phi::{DType, Result};

use super::complex;
use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

/// A function with one name in both formats.
macro_rules! function {
    ($name:literal, $import:ident($function:ident)) => {
        Import::new(|op| $import(op, Unary::Other(Function::$function))).both(&[$name], &["X"])
    };
}

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| real(op, Unary::Exp)).both(&["exp"], &["X"]),
    Import::new(|op| real(op, Unary::Log)).both(&["log"], &["X"]),
    Import::new(|op| real(op, Unary::Sqrt)).both(&["sqrt"], &["X"]),
    Import::new(|op| real(op, Unary::Rsqrt)).both(&["rsqrt"], &["X"]),
    function!("sin", real(Sin)),
    function!("cos", real(Cos)),
    function!("tan", real(Tan)),
    function!("asin", real(Asin)),
    function!("acos", real(Acos)),
    function!("atan", real(Atan)),
    function!("sinh", real(Sinh)),
    function!("cosh", real(Cosh)),
    function!("asinh", real(Asinh)),
    function!("acosh", real(Acosh)),
    function!("atanh", real(Atanh)),
    function!("expm1", real(Expm1)),
    function!("log1p", real(Log1p)),
    function!("log2", real(Log2)),
    function!("log10", real(Log10)),
    function!("erf", real(Erf)),
    function!("erfinv", real(Erfinv)),
    function!("i0", real(I0)).legacy(&["i0"], &["x"]).outputs(&["out"]),
    function!("i0e", real(I0e)).legacy(&["i0e"], &["x"]).outputs(&["out"]),
    function!("i1", real(I1)).legacy(&["i1"], &["x"]).outputs(&["out"]),
    function!("i1e", real(I1e)).legacy(&["i1e"], &["x"]).outputs(&["out"]),
    function!("lgamma", real(Lgamma)),
    function!("gammaln", real(Lgamma)),
    function!("digamma", real(Digamma)),
    function!("reciprocal", real(Reciprocal)),
    function!("floor", whole(Floor)),
    function!("ceil", whole(Ceil)),
    function!("trunc", whole(Trunc)),
    function!("rint", whole(Rint)),
    Import::new(round).both(&["round"], &["X"]),
    Import::new(logit).both(&["logit"], &["X"]),
    Import::new(abs).both(&["abs"], &["X"]),
    Import::new(sign).both(&["sign"], &["X"]),
    Import::new(|op| test(op, SourceOp::is_nan)).pir(&["isnan"]).legacy(&["isnan_v2"], &["X"]),
    Import::new(|op| test(op, |op, x| magnitude_is(op, x, Compare::Equal)))
        .pir(&["isinf"])
        .legacy(&["isinf_v2"], &["X"]),
    Import::new(|op| test(op, |op, x| magnitude_is(op, x, Compare::Less)))
        .pir(&["isfinite"])
        .legacy(&["isfinite_v2"], &["X"]),
    Import::new(|op| op.input(0).and_then(|x| op.is_zero(x)).and_then(|y| op.give(y)))
        .both(&["logical_not"], &["X"]),
    Import::new(bitwise_not).both(&["bitwise_not"], &["X"]),
];

/// Integers become floats first.
pub(super) fn real(op: &mut SourceOp, function: Unary) -> Result<()> {
    let x = op.input(0).and_then(|x| as_float(op, x))?;
    op.emit(function, &[x])
}

pub(super) fn as_float(op: &mut SourceOp, x: ValueId) -> Result<ValueId> {
    let dtype = op.declared_dtype(0).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
    if op.dtype(x).is_float() || op.dtype(x).is_complex() { Ok(x) } else { op.cast(x, dtype) }
}

/// Integers stay as they are.
fn whole(op: &mut SourceOp, function: Unary) -> Result<()> {
    let x = op.input(0)?;
    if op.dtype(x).is_integer() { op.give(x) } else { op.emit(function, &[x]) }
}

/// Ties go away from zero in Paddle 2, and to the even number in Paddle 3.
fn round(op: &mut SourceOp) -> Result<()> {
    let (x, decimals) = (op.input(0)?, op.attr_or("decimals", 0.0_f64)?);
    let function = if op.is_legacy() { Function::Round } else { Function::Rint };
    if decimals == 0.0 || op.dtype(x).is_integer() {
        return whole(op, Unary::Other(function));
    }
    let mut steps = [Binary::Multiply, Binary::Divide];
    steps.rotate_left(usize::from(decimals < 0.0));
    let factor = 10_f64.powf(decimals.abs());
    let rounded = op.with_number(steps[0], x, factor).and_then(|scaled| op.function(function, scaled))?;
    op.with_number(steps[1], rounded, factor).and_then(|y| op.give(y))
}

fn logit(op: &mut SourceOp) -> Result<()> {
    let epsilon = op.attr_or("eps", 1e-6)?;
    real(op, Unary::Other(Function::Logit { epsilon }))
}

fn abs(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    if op.dtype(x).is_complex() { complex::magnitude(op, x) } else { op.abs(x) }.and_then(|y| op.give(y))
}

fn sign(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let [above, below] = [Compare::Greater, Compare::Less]
        .map(|side| op.with_number(side, x, 0.0).and_then(|is| op.cast(is, op.dtype(x))));
    op.emit(Binary::Subtract, &[above?, below?])
}

fn test<'a, 'p>(
    op: &mut SourceOp<'a, 'p>,
    holds: fn(&mut SourceOp<'a, 'p>, ValueId) -> Result<ValueId>,
) -> Result<()> {
    let x = op.input(0).and_then(|x| as_float(op, x))?;
    holds(op, x).and_then(|flags| op.give(flags))
}

fn magnitude_is(op: &mut SourceOp, x: ValueId, relation: Compare) -> Result<ValueId> {
    op.abs(x).and_then(|magnitude| op.with_number(relation, magnitude, f64::INFINITY))
}

fn bitwise_not(op: &mut SourceOp) -> Result<()> {
    op.input(0).and_then(|x| op.with_number(Binary::Xor, x, -1.0)).and_then(|y| op.give(y))
}
