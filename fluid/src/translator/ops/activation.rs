//! Functions of one tensor.

use phi::ops::Function::*;
use phi::ops::Unary::{Other, Sigmoid, Swish, Tanh};
use phi::ops::{Binary, Reshape, Scale, Sections, Softmax, Split, Unary};
use phi::{DType, Layout, Result, bail};

use super::maths::real;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

/// An activation without attributes that has one name in both formats.
macro_rules! plain {
    ($name:literal, $function:expr) => {
        Import::new(|op| real(op, $function)).both(&[$name], &["X"])
    };
}

/// One that is a function of its attributes.
macro_rules! with {
    ($pir:expr, $legacy:expr, |$op:ident| $function:expr) => {
        Import::new(|$op| {
            let function = $function;
            $op.emit_unary(Other(function))
        })
        .pir(&$pir)
        .legacy(&$legacy, &["X"])
    };
}

pub(super) const IMPORTS: &[Import] = &[
    Import::new(relu).both(&["relu"], &["X"]),
    plain!("softsign", Other(Softsign)),
    plain!("logsigmoid", Other(LogSigmoid)),
    plain!("tanh_shrink", Other(TanhShrink)),
    with!(["softplus"], ["softplus"], |op| Softplus {
        beta: op.attr_or("beta", 1.0)?,
        threshold: op.attr_or("threshold", 20.0)?
    }),
    with!(["mish"], ["mish"], |op| Mish { threshold: op.attr_or("lambda|threshold", 20.0)? }),
    with!(["elu"], ["elu"], |op| Elu { scale: 1.0, alpha: op.attr_or("alpha", 1.0)?, width: 1.0 }),
    with!(["selu"], ["selu"], |op| Elu {
        scale: op.attr_or("scale", 1.050_701)?,
        alpha: op.attr_or("alpha", 1.673_263_2)?,
        width: 1.0
    }),
    with!(["celu"], ["celu"], |op| op.attr_or("alpha", 1.0).map(|alpha| Elu {
        scale: 1.0,
        alpha,
        width: alpha
    })?),
    with!(["hardshrink"], ["hard_shrink"], |op| HardShrink { threshold: op.attr_or("threshold", 0.5)? }),
    with!(["softshrink"], ["softshrink"], |op| SoftShrink {
        threshold: op.attr_or("threshold|lambda", 0.5)?
    }),
    with!(["thresholded_relu"], ["thresholded_relu"], |op| Thresholded {
        threshold: op.attr_or("threshold", 1.0)?,
        value: op.attr_or("value", 0.0)?
    }),
    Import::new(hard_tanh).pir(&["hardtanh"]).legacy(&["brelu"], &["X"]),
    Import::new(soft_relu).both(&["soft_relu"], &["X"]),
    Import::new(stanh).both(&["stanh"], &["X"]),
    Import::new(rrelu).both(&["rrelu"], &["X"]),
    Import::new(swiglu).pir(&["swiglu"]),
    plain!("sigmoid", Sigmoid),
    plain!("silu", Swish),
    plain!("tanh", Tanh),
    Import::new(|op| relu6(op).and_then(|function| op.emit_unary(function)))
        .pir(&["relu6"])
        .legacy(&["relu6"], &["X"]),
    Import::new(|op| leaky_relu(op).and_then(|function| op.emit_unary(function)))
        .pir(&["leaky_relu"])
        .legacy(&["leaky_relu"], &["X"]),
    Import::new(prelu).pir(&["prelu"]).legacy(&["prelu"], &["X", "Alpha"]),
    Import::new(|op| hard_sigmoid(op).and_then(|function| op.emit_unary(function)))
        .pir(&["hardsigmoid"])
        .legacy(&["hard_sigmoid"], &["X"]),
    Import::new(any_hard_swish).pir(&["hardswish"]).legacy(&["hard_swish"], &["X"]),
    Import::new(swish).pir(&["swish"]).legacy(&["swish"], &["X"]),
    Import::new(|op| gelu(op).and_then(|function| op.emit_unary(function)))
        .pir(&["gelu"])
        .legacy(&["gelu"], &["X"]),
    Import::new(clip).pir(&["clip"]).legacy(&["clip"], &["X", "Min", "Max"]),
    Import::new(|op| softmax(op, false))
        .pir(&["softmax"])
        .legacy(&["softmax"], &["X"])
        .ignoring(&["data_format"]),
    Import::new(|op| softmax(op, true)).pir(&["log_softmax"]).legacy(&["log_softmax"], &["X"]),
];

fn relu(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    if op.dtype(x).is_float() {
        op.emit(Unary::Relu, &[x])
    } else {
        op.with_number(Binary::Maximum, x, 0.0).and_then(|y| op.give(y))
    }
}

fn hard_tanh(op: &mut SourceOp) -> Result<()> {
    let (min, max) = (op.attr_or("t_min", 0.0)?, op.attr_or("t_max", 24.0)?);
    op.emit_unary(Unary::Clip { min, max })
}

fn soft_relu(op: &mut SourceOp) -> Result<()> {
    let (x, max): (_, f32) = (op.input(0)?, op.attr_or("threshold", 40.0)?);
    op.push(Unary::Clip { min: -max, max }, &[x])
        .and_then(|x| op.emit(Other(Softplus { beta: 1.0, threshold: f64::INFINITY }), &[x]))
}

fn stanh(op: &mut SourceOp) -> Result<()> {
    let (x, inner, outer) = (op.input(0)?, op.attr_or("scale_a", 0.67)?, op.attr_or("scale_b", 1.7159)?);
    let bent = op.affine(x, inner, 0.0).and_then(|x| op.push(Tanh, &[x]))?;
    op.affine(bent, outer, 0.0).and_then(|y| op.give(y))
}

fn rrelu(op: &mut SourceOp) -> Result<()> {
    phi::enforce!(op.attr_or("is_test", false)?, Unimplemented, "the random slope is in training mode");
    let (lower, upper): (f32, f32) = (op.attr_or("lower", 0.125)?, op.attr_or("upper", 1.0 / 3.0)?);
    op.emit_unary(Unary::LeakyRelu { slope: (lower + upper) / 2.0 })
}

/// Without a second operand, the two are the halves of the first.
fn swiglu(op: &mut SourceOp) -> Result<()> {
    let halves = match (op.input(0)?, op.optional_input(1)?) {
        (x, Some(y)) => [x, y][..].into(),
        (x, None) => op.push_many(Split { axis: -1, sections: Sections::Equal(2) }, &[x])?,
    };
    op.push(Swish, &[halves[0]]).and_then(|gate| op.emit(Binary::Multiply, &[gate, halves[1]]))
}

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

fn any_hard_swish(op: &mut SourceOp) -> Result<()> {
    if let Ok(usual) = hard_swish(op) {
        return op.emit_unary(usual);
    }
    let (x, offset, max, scale) = (
        op.input(0)?,
        op.attr_or("offset", 3.0)?,
        op.attr_or("threshold", 6.0)?,
        op.attr_or("scale", 6.0_f64)?,
    );
    let gate =
        op.affine(x, 1.0, offset).and_then(|shifted| op.push(Unary::Clip { min: 0.0, max }, &[shifted]))?;
    op.affine(gate, scale.recip(), 0.0).and_then(|gate| op.emit(Binary::Multiply, &[x, gate]))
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
    let mut x = op.input(0)?;
    let (dtype, is_known) = (op.dtype(x), op.is_known(1, "min")? && op.is_known(2, "max")?);
    if is_known {
        let (min, max) = (op.known_or(1, "min", f64::MIN)?, op.known_or(2, "max", f64::MAX)?);
        phi::enforce_le!(min, max, InvalidArgument, "the lower bound exceeds the upper one");
        if dtype == DType::F32 {
            return op.emit(Unary::Clip { min: min as f32, max: max as f32 }, &[x]);
        }
    }
    // A bound that the type cannot hold was left open.
    let limit =
        if dtype.is_integer() { 2_f64.powi(8 * dtype.size().max(4) as i32 - 1) } else { f64::INFINITY };
    for (position, name, keep) in [(1, "min", Binary::Maximum), (2, "max", Binary::Minimum)] {
        if !op.is_known(position, name)? || op.known_or(position, name, f64::INFINITY)?.abs() < limit {
            x = op.number(position, name, x, 0.0).and_then(|bound| op.push(keep, &[x, bound]))?;
        }
    }
    op.give(x)
}

fn softmax(op: &mut SourceOp, log: bool) -> Result<()> {
    let axis = op.attr_or("axis", -1)?;
    op.emit_unary(Softmax { axis, log })
}
