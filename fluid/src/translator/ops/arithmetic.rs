//! Elementwise arithmetic and conversions.

use phi::ops::{Binary, Cast, Compare, Function, Reshape, Scale, Select, Unsqueeze};
use phi::{DType, Op, Result, bail, enforce};

use super::complex;
use super::maths;
use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

macro_rules! binary {
    ($pir:literal, $legacy:literal, $function:expr) => {
        Import::new(|op| binary(op, $function)).pir(&[$pir]).legacy(&[$legacy], &["X", "Y"])
    };
}

const CLOSE_SLOTS: &[&str] = &["Input", "Other", "Rtol", "Atol"];

pub(super) const IMPORTS: &[Import] = &[
    binary!("add", "elementwise_add", Binary::Add),
    binary!("subtract", "elementwise_sub", Binary::Subtract),
    binary!("multiply", "elementwise_mul", Binary::Multiply),
    binary!("divide", "elementwise_div", Binary::Divide),
    binary!("maximum", "elementwise_max", Binary::Maximum),
    binary!("minimum", "elementwise_min", Binary::Minimum),
    binary!("elementwise_pow", "elementwise_pow", Binary::Power),
    binary!("floor_divide", "elementwise_floordiv", Binary::FloorDivide),
    binary!("remainder", "elementwise_mod", Binary::Remainder),
    binary!("fmax", "elementwise_fmax", Binary::Fmax),
    binary!("fmin", "elementwise_fmin", Binary::Fmin),
    binary!("bitwise_and", "bitwise_and", Binary::And),
    binary!("bitwise_or", "bitwise_or", Binary::Or),
    binary!("bitwise_xor", "bitwise_xor", Binary::Xor),
    Import::new(|op| binary(op, Binary::Subtract)).legacy(&["minus"], &["X", "Y"]),
    Import::new(|op| binary(op, Binary::ShiftLeft)).pir(&["bitwise_left_shift"]).ignoring(&["is_arithmetic"]),
    Import::new(shift_right).pir(&["bitwise_right_shift"]),
    Import::new(|op| on_floats(op, Binary::Atan2)).both(&["atan2"], &["X1", "X2"]),
    Import::new(copy_sign).pir(&["copysign"]),
    Import::new(|op| logical(op, Binary::And)).both(&["logical_and"], &["X", "Y"]),
    Import::new(|op| logical(op, Binary::Or)).both(&["logical_or"], &["X", "Y"]),
    Import::new(|op| logical(op, Binary::Xor)).both(&["logical_xor"], &["X", "Y"]),
    Import::new(truncated_quotient).pir(&["trunc_divide"]),
    Import::new(heaviside).pir(&["heaviside"]).legacy(&["elementwise_heaviside"], &["X", "Y"]),
    Import::new(lerp).both(&["lerp"], &["X", "Y", "Weight"]),
    Import::new(|op| is_close(op).and_then(|flags| op.give(flags))).both(&["isclose"], CLOSE_SLOTS),
    Import::new(|op| is_close(op).and_then(|flags| op.all(flags)).and_then(|y| op.give(y)))
        .both(&["allclose"], CLOSE_SLOTS),
    Import::new(equal_all).both(&["equal_all"], &["X", "Y"]),
    Import::new(increment).both(&["increment"], &["X"]),
    Import::new(|op| op.inputs().and_then(|[x, _]| op.give(x))).pir(&["assign_out"]),
    binary!("less_than", "less_than", Compare::Less),
    binary!("less_equal", "less_equal", Compare::LessEqual),
    binary!("greater_than", "greater_than", Compare::Greater),
    binary!("greater_equal", "greater_equal", Compare::GreaterEqual),
    binary!("equal", "equal", Compare::Equal),
    binary!("not_equal", "not_equal", Compare::NotEqual),
    Import::new(add_n).pir(&["add_n"]).legacy(&["sum"], &["X"]),
    Import::new(square).pir(&["square"]).legacy(&["square"], &["X"]),
    Import::new(pow).pir(&["pow"]).legacy(&["pow"], &["X", "FactorTensor"]),
    Import::new(scale).pir(&["scale"]).legacy(&["scale"], &["X", "ScaleTensor"]),
    Import::new(cast).pir(&["cast"]).legacy(&["cast"], &["X"]).ignoring(&["in_dtype"]),
    Import::new(assign)
        .pir(&["assign", "assign_array", "share_data", "depend"])
        .legacy(&["assign", "share_data", "lod_reset"], &["X", "Y"])
        .ignoring(&["target_lod", "append"]),
    Import::new(dropout)
        .pir(&["dropout"])
        .legacy(&["dropout", "dropout_nd"], &["X", "Seed"])
        .ignoring(&["seed", "fix_seed", "axis"]),
];

fn binary(op: &mut SourceOp, function: impl Op) -> Result<()> {
    let mut operands = aligned_operands(op).and_then(|[a, b]| op.promote(a, b))?;
    let arithmetic = (&function as &dyn Op).downcast::<Binary>().copied();
    if let Some(function) = arithmetic.filter(|_| op.dtype(operands[0]).is_complex()) {
        return complex::arithmetic(op, function, operands).and_then(|z| op.give(z));
    }
    // The declaration tells where Paddle has promoted otherwise, as when it divides integers exactly.
    if let Some(dtype) =
        arithmetic.and(op.declared_dtype(0)).filter(|dtype| dtype.is_float() && !op.is_legacy())
    {
        operands = [op.cast(operands[0], dtype)?, op.cast(operands[1], dtype)?];
    }
    op.emit(function, &operands)
}

fn on_floats(op: &mut SourceOp, function: Binary) -> Result<()> {
    let [x, y] = op.inputs()?;
    let operands = [maths::as_float(op, x)?, maths::as_float(op, y)?];
    op.promote(operands[0], operands[1]).and_then(|operands| op.emit(function, &operands))
}

fn copy_sign(op: &mut SourceOp) -> Result<()> {
    let [x, y] = op.inputs()?;
    let operands = [op.cast(x, DType::F64)?, op.cast(y, DType::F64)?];
    op.push(Binary::CopySign, &operands)
        .and_then(|signed| op.cast(signed, op.dtype(x)))
        .and_then(|y| op.give(y))
}

fn logical(op: &mut SourceOp, function: Binary) -> Result<()> {
    let [x, y] = op.inputs()?.map(|operand| op.cast(operand, DType::Bool));
    op.emit(function, &[x?, y?])
}

/// A logical shift brings in zeros, so it keeps only the bits that were there.
fn shift_right(op: &mut SourceOp) -> Result<()> {
    let [x, by] = op.inputs().and_then(|[a, b]| op.promote(a, b))?;
    let shifted = op.push(Binary::ShiftRight, &[x, by])?;
    if op.attr_or("is_arithmetic", true)? {
        return op.give(shifted);
    }
    let (ones, kept) = (op.number_like(x, -1.0)?, op.affine(by, -1.0, 8.0 * op.dtype(x).size() as f64)?);
    let mask =
        op.push(Binary::ShiftLeft, &[ones, kept]).and_then(|lost| op.push(Binary::Xor, &[lost, ones]))?;
    op.emit(Binary::And, &[shifted, mask])
}

fn truncated_quotient(op: &mut SourceOp) -> Result<()> {
    let quotient = op.inputs().and_then(|[a, b]| op.promote(a, b)).and_then(|[x, y]| op.div(x, y))?;
    if op.dtype(quotient).is_float() { op.function(Function::Trunc, quotient) } else { Ok(quotient) }
        .and_then(|y| op.give(y))
}

fn heaviside(op: &mut SourceOp) -> Result<()> {
    let [x, y] = aligned_operands(op)?;
    let (is_zero, step) =
        (op.is_zero(x)?, op.with_number(Compare::Greater, x, 0.0).and_then(|is| op.cast(is, op.dtype(y)))?);
    op.emit(Select, &[is_zero, y, step])
}

fn lerp(op: &mut SourceOp) -> Result<()> {
    let [x, y, weight] = op.inputs()?;
    op.sub(y, x).and_then(|span| op.mul(span, weight)).and_then(|part| op.emit(Binary::Add, &[x, part]))
}

fn is_close(op: &mut SourceOp) -> Result<ValueId> {
    let [x, y] = op.inputs()?.map(|operand| op.cast(operand, DType::F64));
    let (x, y) = (x?, y?);
    // A legacy program has them as text.
    let mut tolerance =
        |position, name, default| match op.attr::<String>(name).ok().and_then(|text| text.parse().ok()) {
            Some(value) if op.optional_input(position)?.is_none() => op.number_like(x, value),
            _ => op.number(position, name, x, default),
        };
    let (relative, absolute) = (tolerance(2, "rtol", 1e-5)?, tolerance(3, "atol", 1e-8)?);
    let bound = op.abs(y).and_then(|size| op.mul(size, relative)).and_then(|part| op.add(part, absolute))?;
    let bound = op.with_number(Binary::Minimum, bound, f64::MAX)?;
    let gap = op.sub(x, y).and_then(|gap| op.abs(gap))?;
    let cases = [op.push(Compare::LessEqual, &[gap, bound])?, op.push(Compare::Equal, &[x, y])?];
    let (is_close, are_nan) = (op.push(Binary::Or, &cases)?, [op.is_nan(x)?, op.is_nan(y)?]);
    if op.attr_or("equal_nan", false)? {
        op.push(Binary::And, &are_nan).and_then(|both| op.push(Binary::Or, &[is_close, both]))
    } else {
        Ok(is_close)
    }
}

/// Tensors of different shapes are unequal, so only as many elements are compared as both have.
fn equal_all(op: &mut SourceOp) -> Result<()> {
    let [x, y] = op.inputs().and_then(|[a, b]| op.promote(a, b))?;
    if op.rank(x)? != op.rank(y)? {
        return op.full(DType::Bool, &[], 0.0).and_then(|no| op.give(no));
    }
    let (shapes, [x, y]) = ([op.shape_of(x)?, op.shape_of(y)?], [op.flat(x)?, op.flat(y)?]);
    let lens = [op.extent(x, 0)?, op.extent(y, 0)?];
    let common = [op.part(x, 0, 0, lens[1])?, op.part(y, 0, 0, lens[0])?];
    let [same_shape, same_elements] =
        [shapes, common].map(|pair| op.push(Compare::Equal, &pair).and_then(|flags| op.all(flags)));
    op.emit(Binary::And, &[same_shape?, same_elements?])
}

fn increment(op: &mut SourceOp) -> Result<()> {
    let bias = op.attr_or("value|step", 1.0)?;
    op.emit_unary(Scale { scale: 1.0, bias })
}

/// The two operands, such that they broadcast by NumPy's rule.
pub(super) fn aligned_operands(op: &mut SourceOp) -> Result<[ValueId; 2]> {
    let mut operands = [op.input(0)?, op.input(1)?];
    // With a legacy `axis`, the operand of lower rank starts there instead of ending with the other.
    let axis: i64 = op.attr_or("axis", -1)?;
    if axis != -1 {
        let ranks = [op.rank(operands[0])?, op.rank(operands[1])?];
        let (shorter, spare) = (usize::from(ranks[1] < ranks[0]), ranks[0].abs_diff(ranks[1]));
        let trailing = usize::try_from(axis).ok().and_then(|axis| spare.checked_sub(axis));
        // Trailing axes of 1 may overhang the longer operand.
        if let Some(overhang) = usize::try_from(axis)
            .ok()
            .and_then(|axis| axis.checked_sub(spare))
            .filter(|&overhang| spare > 0 && overhang > 0 && overhang <= ranks[shorter])
        {
            operands[shorter] = op.reshape(operands[shorter], &vec![0; ranks[shorter] - overhang])?;
            return Ok(operands);
        }
        let Some(trailing) = trailing.or((spare == 0).then_some(0)) else {
            bail!(InvalidArgument, "operands of ranks {ranks:?} cannot be aligned at axis {axis}")
        };
        if trailing > 0 {
            operands[shorter] = op.push(Unsqueeze(vec![-1; trailing]), &[operands[shorter]])?;
        }
    }
    Ok(operands)
}

fn add_n(op: &mut SourceOp) -> Result<()> {
    let terms = op.list(0)?;
    let Some((&first, rest)) = terms.split_first() else { bail!(InvalidArgument, "there is nothing to add") };
    let sum = rest.iter().try_fold(first, |sum, &term| op.push(Binary::Add, &[sum, term]))?;
    op.bind(0, &[sum])
}

fn square(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    op.emit(Binary::Multiply, &[x, x])
}

fn pow(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    if op.is_known(1, "y|factor")? && op.known_or(1, "y|factor", 1.0)? == 2.0 {
        return square(op);
    }
    op.number(1, "y|factor", x, 1.0).and_then(|exponent| op.emit(Binary::Power, &[x, exponent]))
}

fn scale(op: &mut SourceOp) -> Result<()> {
    let (mut x, mut bias) = (op.input(0)?, op.attr_or("bias", 0.0)?);
    if !op.attr_or("bias_after_scale", true)? {
        x = op.push(Scale { scale: 1.0, bias: std::mem::take(&mut bias) }, &[x])?;
    }
    let factor = op.vector(1, "scale", DType::F64)?;
    if let Some(factor) = factor.filter(|&factor| op.fact(factor).value.is_none()) {
        let operands = [op.cast(factor, op.fact(x).dtype)?, op.integers(&[])?];
        let factor = op.push(Reshape, &operands)?;
        let product = op.push(Binary::Multiply, &[x, factor])?;
        return op.emit(Scale { scale: 1.0, bias }, &[product]);
    }
    let scale = op.known_or(1, "scale", 1.0)?;
    let is_complex = op.dtype(x).is_complex() && (Scale { scale, bias }) != Scale::IDENTITY;
    if is_complex { complex::affine(op, x, scale, bias) } else { op.affine(x, scale, bias) }
        .and_then(|y| op.give(y))
}

fn cast(op: &mut SourceOp) -> Result<()> {
    let dtype = op.attr("dtype|out_dtype")?;
    op.emit_unary(Cast(dtype))
}

fn assign(op: &mut SourceOp) -> Result<()> {
    op.skip_operand(1);
    op.input(0).and_then(|x| op.give(x))
}

fn dropout(op: &mut SourceOp) -> Result<()> {
    const CHANCE: &str = "p|dropout_prob";
    let (x, is_idle) = (op.input(0)?, op.is_known(2, CHANCE)? && op.known_or(2, CHANCE, 0.5)? == 0.0);
    enforce!(op.attr_or("is_test", false)? || is_idle, Unimplemented, "the dropout is in training mode");
    match &*op.attr_or("mode|dropout_implementation", "downgrade_in_infer".to_owned())? {
        "upscale_in_train" => op.give(x),
        "downgrade_in_infer" => {
            let kept = op.number(2, CHANCE, x, 0.5).and_then(|chance| op.affine(chance, -1.0, 1.0))?;
            op.emit(Binary::Multiply, &[x, kept])
        }
        other => bail!(InvalidArgument, "{other:?} is not a mode of dropout"),
    }
}
