//! Functions of one tensor.

use phi::ops::{Binary, Reshape, Scale, Softmax, Unary};
use phi::{DType, Layout, Result, Scalar, bail};

use super::{Import, SourceOp, apply};

/// An activation without attributes that has one name in both formats.
macro_rules! plain {
    ($name:literal, $function:ident) => {
        Import::new(|op| apply(op, Unary::$function)).pir(&[$name]).legacy(&[$name], &["X"])
    };
}

pub(super) const IMPORTS: &[Import] = &[
    plain!("relu", Relu),
    plain!("sigmoid", Sigmoid),
    plain!("silu", Swish),
    plain!("tanh", Tanh),
    plain!("exp", Exp),
    plain!("log", Log),
    plain!("abs", Abs),
    plain!("sqrt", Sqrt),
    plain!("rsqrt", Rsqrt),
    Import::new(|op| relu6(op).and_then(|function| apply(op, function)))
        .pir(&["relu6"])
        .legacy(&["relu6"], &["X"]),
    Import::new(|op| leaky_relu(op).and_then(|function| apply(op, function)))
        .pir(&["leaky_relu"])
        .legacy(&["leaky_relu"], &["X"]),
    Import::new(prelu).pir(&["prelu"]).legacy(&["prelu"], &["X", "Alpha"]),
    Import::new(|op| hard_sigmoid(op).and_then(|function| apply(op, function)))
        .pir(&["hardsigmoid"])
        .legacy(&["hard_sigmoid"], &["X"]),
    Import::new(|op| hard_swish(op).and_then(|function| apply(op, function)))
        .pir(&["hardswish"])
        .legacy(&["hard_swish"], &["X"]),
    Import::new(swish).pir(&["swish"]).legacy(&["swish"], &["X"]),
    Import::new(|op| gelu(op).and_then(|function| apply(op, function)))
        .pir(&["gelu"])
        .legacy(&["gelu"], &["X"]),
    Import::new(clip).pir(&["clip"]).legacy(&["clip"], &["X", "Min", "Max"]),
    Import::new(|op| softmax(op, false))
        .pir(&["softmax"])
        .legacy(&["softmax"], &["X"])
        .ignoring(&["data_format"]),
    Import::new(|op| softmax(op, true)).pir(&["log_softmax"]).legacy(&["log_softmax"], &["X"]),
];

pub(super) fn relu6(op: &mut SourceOp) -> Result<Unary> {
    let max = op.attr_or("threshold", 6.0)?;
    Ok(Unary::Clip { min: 0.0, max })
}

pub(super) fn leaky_relu(op: &mut SourceOp) -> Result<Unary> {
    let slope = op.attr_or("negative_slope|alpha", 0.02)?;
    Ok(Unary::LeakyRelu { slope })
}

/// `relu(x) + alpha * min(x, 0)`.
fn prelu(op: &mut SourceOp) -> Result<()> {
    let (x, alpha) = (op.input(0)?, op.input(1)?);
    let (layout, rank) = (op.attr_or("data_format", Layout::Nchw)?, op.rank(x)?);
    let shape: Option<Vec<i64>> = match &*op.attr_or("mode", "all".to_owned())? {
        "all" => Some(Vec::new()),
        "channel" => Some(
            (layout.channel_axis(rank)..rank).enumerate().map(|(i, _)| if i == 0 { -1 } else { 1 }).collect(),
        ),
        "element" => None,
        other => bail!(InvalidArgument, "{other:?} is not a mode of prelu"),
    };
    let alpha = match shape {
        Some(shape) => op.integers(&shape).and_then(|shape| op.push(Reshape, &[alpha, shape]))?,
        None => alpha,
    };
    let negative = op.push(Unary::Clip { min: f32::NEG_INFINITY, max: 0.0 }, &[x])?;
    let parts = [op.push(Unary::Relu, &[x])?, op.push(Binary::Multiply, &[negative, alpha])?];
    op.emit(Binary::Add, &parts)
}

pub(super) fn hard_sigmoid(op: &mut SourceOp) -> Result<Unary> {
    let (slope, offset) = (op.attr_or("slope", 0.2)?, op.attr_or("offset", 0.5)?);
    Ok(Unary::HardSigmoid { slope, offset })
}

pub(super) fn hard_swish(op: &mut SourceOp) -> Result<Unary> {
    let shape: [f64; 3] =
        [op.attr_or("offset", 3.0)?, op.attr_or("threshold", 6.0)?, op.attr_or("scale", 6.0)?];
    if shape != [3.0, 6.0, 6.0] {
        bail!(
            Unimplemented,
            "the offset, threshold and scale are {shape:?}, and only 3, 6 and 6 are supported"
        );
    }
    Ok(Unary::HardSwish)
}

fn swish(op: &mut SourceOp) -> Result<()> {
    let (x, beta) = (op.input(0)?, op.attr_or("beta", 1.0)?);
    if beta == 1.0 {
        return op.emit(Unary::Swish, &[x]);
    }
    let scaled = op.push(Scale { scale: beta, bias: 0.0 }, &[x])?;
    let gate = op.push(Unary::Sigmoid, &[scaled])?;
    op.emit(Binary::Multiply, &[x, gate])
}

pub(super) fn gelu(op: &mut SourceOp) -> Result<Unary> {
    let approximate = op.attr_or("approximate", false)?;
    Ok(if approximate { Unary::GeluTanh } else { Unary::Gelu })
}

fn clip(op: &mut SourceOp) -> Result<()> {
    let (mut x, min, max) =
        (op.input(0)?, op.known_or(1, "min", f64::MIN)?, op.known_or(2, "max", f64::MAX)?);
    phi::enforce_le!(min, max, InvalidArgument, "the lower bound exceeds the upper one");
    let dtype = op.fact(x).dtype;
    if dtype == DType::F32 {
        return op.emit(Unary::Clip { min: min as f32, max: max as f32 }, &[x]);
    }
    phi::enforce!(dtype.is_float() || dtype.size() >= 4, Unimplemented, "clip does not take {dtype}");
    // A bound that the type cannot hold was left open.
    let limit = if dtype.is_integer() { 2_f64.powi(8 * dtype.size() as i32 - 1) } else { f64::INFINITY };
    for (bound, keep) in [(min, Binary::Maximum), (max, Binary::Minimum)] {
        if bound.abs() < limit {
            let bound = op.constant(dtype, &[], vec![Scalar::Float(bound)])?;
            x = op.push(keep, &[x, bound])?;
        }
    }
    op.bind(0, &[x])
}

fn softmax(op: &mut SourceOp, log: bool) -> Result<()> {
    let axis = op.attr_or("axis", -1)?;
    apply(op, Softmax { axis, log })
}
