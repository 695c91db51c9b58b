//! Elementwise arithmetic and conversions.

use phi::ops::{Binary, Cast, Compare, Reshape, Scale, Unsqueeze};
use phi::{DType, Op, Result, Scalar, bail, enforce};

use super::{Import, SourceOp, apply};
use crate::ir::ValueId;

macro_rules! binary {
    ($pir:literal, $legacy:literal, $function:expr) => {
        Import::new(|op| binary(op, $function)).pir(&[$pir]).legacy(&[$legacy], &["X", "Y"])
    };
}

pub(super) const IMPORTS: &[Import] = &[
    binary!("add", "elementwise_add", Binary::Add),
    binary!("subtract", "elementwise_sub", Binary::Subtract),
    binary!("multiply", "elementwise_mul", Binary::Multiply),
    binary!("divide", "elementwise_div", Binary::Divide),
    binary!("maximum", "elementwise_max", Binary::Maximum),
    binary!("minimum", "elementwise_min", Binary::Minimum),
    binary!("elementwise_pow", "elementwise_pow", Binary::Power),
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
    Import::new(assign).pir(&["assign"]).legacy(&["assign"], &["X"]),
    Import::new(dropout)
        .pir(&["dropout"])
        .legacy(&["dropout"], &["X", "Seed"])
        .ignoring(&["seed", "fix_seed"]),
];

fn binary(op: &mut SourceOp, function: impl Op) -> Result<()> {
    let operands = aligned_operands(op)?;
    op.emit(function, &operands)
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
    let (x, exponent) = (op.input(0)?, op.known_or(1, "y|factor", 1.0)?);
    if exponent == 2.0 {
        return square(op);
    }
    let exponent = op.constant(op.fact(x).dtype, &[], vec![Scalar::Float(exponent)])?;
    op.emit(Binary::Power, &[x, exponent])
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
    // Legacy exports end every output with the identity, whatever its type.
    if (Scale { scale, bias }) == Scale::IDENTITY {
        op.bind(0, &[x])
    } else {
        op.emit(Scale { scale, bias }, &[x])
    }
}

fn cast(op: &mut SourceOp) -> Result<()> {
    let dtype = op.attr("dtype|out_dtype")?;
    apply(op, Cast(dtype))
}

fn assign(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    op.bind(0, &[x])
}

fn dropout(op: &mut SourceOp) -> Result<()> {
    let (x, probability) = (op.input(0)?, op.known_or(2, "p|dropout_prob", 0.5_f32)?);
    enforce!(
        op.attr_or("is_test", false)? || probability == 0.0,
        Unimplemented,
        "the dropout is in training mode"
    );
    match &*op.attr_or("mode|dropout_implementation", "downgrade_in_infer".to_owned())? {
        "upscale_in_train" => op.bind(0, &[x]),
        "downgrade_in_infer" => op.emit(Scale { scale: (1.0 - probability).into(), bias: 0.0 }, &[x]),
        other => bail!(InvalidArgument, "{other:?} is not a mode of dropout"),
    }
}
