//! Simulated quantisation. The statistics that these operators gather in training are left as they are.

use phi::ops::{Binary, Quantize, Reduction};
use phi::{DType, Result, bail, enforce, shape};

use super::{Import, SourceOp};
use crate::ir::ValueId;

const SLOTS: &[&str] = &["X", "InScale|Scale", "InAccum|Iter|ZeroPoint", "InState|InAccum", "InState"];
const RESULTS: &[&str] = &["Out|Y", "OutScale"];
const TRAINING: &[&str] = &["moving_rate", "window_size", "qmin"];

/// Where the scale comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Stored,
    Tensor,
    Channels,
}

macro_rules! fake {
    ([$($name:literal),*], $source:ident, $restores:literal) => {
        Import::new(|op| fake(op, Source::$source, $restores)).both(&[$($name),*], SLOTS).outputs(RESULTS).ignoring(TRAINING)
    };
}

pub(super) const IMPORTS: &[Import] = &[
    fake!(["fake_quantize_abs_max"], Tensor, false),
    fake!(["fake_quantize_dequantize_abs_max"], Tensor, true),
    fake!(["fake_quantize_moving_average_abs_max", "fake_quantize_range_abs_max"], Stored, false),
    fake!(["fake_quantize_dequantize_moving_average_abs_max"], Stored, true),
    fake!(["fake_channel_wise_quantize_abs_max"], Channels, false),
    fake!(["fake_channel_wise_quantize_dequantize_abs_max"], Channels, true),
    Import::new(dequantize).both(&["fake_dequantize_max_abs", "dequantize_abs_max"], &["X", "Scale"]),
    Import::new(dequantize_channels).both(&["fake_channel_wise_dequantize_max_abs"], &["X", "Scales"]),
    Import::new(observe)
        .both(&["moving_average_abs_max_scale"], &["X", "InAccum", "InState"])
        .ignoring(TRAINING),
    Import::new(|op| linear(op, true)).both(&["quantize_linear"], SLOTS).outputs(RESULTS).ignoring(TRAINING),
    Import::new(|op| linear(op, false))
        .both(&["dequantize_linear"], SLOTS)
        .outputs(RESULTS)
        .ignoring(TRAINING),
];

fn levels(bits: f64) -> f64 {
    (bits - 1.0).exp2() - 1.0
}

fn fake(op: &mut SourceOp, source: Source, restores: bool) -> Result<()> {
    let (x, bits) = (op.input(0)?, op.attr_or("bit_length", 8.0)?);
    let scale = if source == Source::Stored {
        enforce!(op.attr_or("is_test", false)?, Unimplemented, "the quantiser is in training mode");
        op.input(1).and_then(|scale| op.reshape(scale, &[]))?
    } else {
        let kept = (source == Source::Channels).then(|| op.attr_or("quant_axis", 0)).transpose()?;
        let others: Vec<_> = (0..op.rank(x)? as i64).filter(|&axis| Some(axis) != kept).collect();
        let magnitudes = op.abs(x)?;
        if others.is_empty() { magnitudes } else { op.reduce(Reduction::Max, magnitudes, &others, true)? }
    };
    op.skip_operand(4);
    let ties_to_even = op.attr_or("round_type", 1_i64)? == 0;
    op.emit(Quantize { levels: levels(bits) as f32, ties_to_even, restores }, &[x, scale])?;
    if source == Source::Stored && op.output_variables(1).iter().all(|&variable| op.scope.is_bound(variable))
    {
        return Ok(());
    }
    op.flat(scale).map(|scale| op.bind_transient(1, scale))
}

fn observe(op: &mut SourceOp) -> Result<()> {
    op.skip_operand(2);
    op.input(0).and_then(|x| op.bind_wanted(0, |_| Ok(x)))
}

fn restore(op: &mut SourceOp, steps: ValueId, scale: ValueId, levels: f64) -> Result<()> {
    let scaled = op.cast(steps, op.dtype(scale)).and_then(|steps| op.mul(steps, scale))?;
    op.with_number(Binary::Divide, scaled, levels).and_then(|y| op.give(y))
}

fn dequantize(op: &mut SourceOp) -> Result<()> {
    let ([x, scale], levels) = (op.inputs()?, op.attr("max_range")?);
    op.reshape(scale, &[]).and_then(|scale| restore(op, x, scale, levels))
}

/// With one scale `x` is a weight. With two it is a product, and the second is that of its input.
fn dequantize_channels(op: &mut SourceOp) -> Result<()> {
    let (x, scales, bits) = (op.input(0)?, op.list(1)?, op.attr_or("quant_bits", vec![8.0])?);
    let (rank, axis, columns) =
        (op.rank(x)?, op.attr_or("quant_axis", 0_usize)?, op.attr_or("x_num_col_dims", 1_usize)?);
    let scale = match scales[..] {
        [own] => op.along(own, axis, rank)?,
        [own, input] => op.along(own, columns, rank).and_then(|own| op.mul(own, input))?,
        _ => bail!(InvalidArgument, "there are {} scales, not 1 or 2", scales.len()),
    };
    restore(op, x, scale, bits.into_iter().take(scales.len()).map(levels).product())
}

/// Paddle's kernels do not read the zero point.
fn linear(op: &mut SourceOp, quantizes: bool) -> Result<()> {
    let ([x, scale], bits, axis) =
        (op.inputs()?, op.attr_or("bit_length", 8.0)?, op.attr_or("quant_axis", 0)?);
    let (levels, ties_to_even) = (op.attr_or("qmax", levels(bits))?, op.attr_or("round_type", 0_i64)? == 0);
    op.skip_operand(4);
    if op.attr_or("only_observer", false)? {
        return op.give(x);
    }
    let scale = op.cast(scale, DType::F32)?;
    let scale = match axis {
        ..0 => op.flat(scale).and_then(|scale| op.item(scale, 0, 0))?,
        _ => op.rank(x).and_then(|rank| op.along(scale, shape::axis(axis, rank)?, rank))?,
    };
    if !quantizes {
        return restore(op, x, scale, levels);
    }
    enforce!(op.attr_or("is_test", true)?, Unimplemented, "the quantiser is in training mode");
    op.emit(Quantize { levels: levels as f32, ties_to_even, restores: false }, &[x, scale])
}
