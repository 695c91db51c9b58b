//! Normalisation, with the batch's own statistics in training, and the gradients of the batch and layer norms.

use phi::ops::{BatchNorm, Binary, Border, LayerNorm, SumTo, Unary};
use phi::{Layout, Result, enforce_ge, shape};

use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

/// The gradients compute the statistics again, so a forward pass need not keep them.
const SAVED: &str = "SavedMean|SavedVariance|ReserveSpace|MeanOut|VarianceOut|Mean|Variance";
const GRADIENTS: &[&str] = &["X@GRAD", "Scale@GRAD", "Bias@GRAD"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(batch_norm)
        .pir(&["batch_norm", "sync_batch_norm"])
        .legacy(&["batch_norm", "sync_batch_norm"], &["X", "Mean", "Variance", "Scale", "Bias"])
        .outputs(&["Y", "MeanOut", "VarianceOut"])
        .ignoring(&["momentum"]),
    Import::new(layer_norm)
        .pir(&["layer_norm"])
        .legacy(&["layer_norm"], &["X", "Scale", "Bias"])
        .outputs(&["Y"]),
    Import::new(|op| op.attr("groups").and_then(|groups| group_norm(op, Some(groups))))
        .both(&["group_norm"], &["X", "Scale", "Bias"])
        .outputs(&["Y"]),
    Import::new(|op| group_norm(op, None)).both(&["instance_norm"], &["X", "Scale", "Bias"]).outputs(&["Y"]),
    Import::new(affine_channel).both(&["affine_channel"], &["X", "Scale", "Bias"]),
    Import::new(rms_norm).pir(&["rms_norm"]),
    Import::new(local_response).both(&["lrn"], &["X"]),
    Import::new(batch_norm_grad)
        .legacy(&["batch_norm_grad"], &["X", "Y@GRAD", "Scale", "Mean", "Variance", "Bias", SAVED])
        .outputs(GRADIENTS)
        .ignoring(&["momentum"]),
    Import::new(layer_norm_grad)
        .legacy(&["layer_norm_grad"], &["X", "Y@GRAD", "Scale", "Bias", SAVED])
        .outputs(GRADIENTS),
];

/// A tensor with its mean and variance removed.
struct Standardised {
    values: ValueId,
    mean: ValueId,
    variance: ValueId,
    inverse_deviation: ValueId,
}

/// By its own statistics over `axes`, unless a mean and a variance are given.
fn standardise(
    op: &mut SourceOp,
    x: ValueId,
    axes: &[i64],
    given: Option<[ValueId; 2]>,
) -> Result<Standardised> {
    let mean = given.map_or_else(|| op.mean(x, axes), |[mean, _]| Ok(mean))?;
    let centred = op.sub(x, mean)?;
    let variance = match given {
        Some([_, variance]) => variance,
        None => op.mul(centred, centred).and_then(|squares| op.mean(squares, axes))?,
    };
    let epsilon = op.attr_or("epsilon", 1e-5)?;
    let inverse_deviation =
        op.affine(variance, 1.0, epsilon).and_then(|padded| op.push(Unary::Rsqrt, &[padded]))?;
    Ok(Standardised { values: op.mul(centred, inverse_deviation)?, mean, variance, inverse_deviation })
}

/// A batch norm's layout, and whether it uses stored statistics.
fn mode(op: &mut SourceOp) -> Result<(Layout, bool)> {
    let is_test = op.attr_or("is_test", false)? & !op.attr_or("trainable_statistics", false)?;
    Ok((
        op.attr_or("data_format|data_layout", Layout::Nchw)?,
        is_test | op.attr_or("use_global_stats", false)?,
    ))
}

/// The axes other than the channels', and the shape in which a value per channel broadcasts.
fn around_channels(op: &SourceOp, x: ValueId, layout: Layout) -> Result<(Vec<i64>, Vec<i64>)> {
    let rank = op.rank(x)?;
    enforce_ge!(rank, 2, InvalidArgument, "the input's rank is too low");
    let is_channel = |&axis: &i64| axis as usize == layout.channel_axis(rank);
    let axes = 0..rank as i64;
    Ok((
        axes.clone().filter(|axis| !is_channel(axis)).collect(),
        axes.map(|axis| if is_channel(&axis) { -1 } else { 1 }).collect(),
    ))
}

fn batch_norm(op: &mut SourceOp) -> Result<()> {
    let ((layout, is_frozen), [x, mean, variance]) = (mode(op)?, op.inputs()?);
    let mut given_or =
        |position, value| op.optional_input(position)?.map_or_else(|| op.affine(mean, 0.0, value), Ok);
    let operands @ [.., scale, shift] = [x, mean, variance, given_or(3, 1.0)?, given_or(4, 0.0)?];
    if is_frozen {
        let epsilon = op.attr_or("epsilon", 1e-5)?;
        return op.emit(BatchNorm { epsilon, layout }, &operands);
    }
    let ((axes, shape), momentum) = (around_channels(op, x, layout)?, op.attr_or("momentum", 0.9)?);
    let batch = standardise(op, x, &axes, None)?;
    let (scale, shift) = (op.reshape(scale, &shape)?, op.reshape(shift, &shape)?);
    let y = op.mul(batch.values, scale).and_then(|scaled| op.add(scaled, shift))?;
    for (position, running, current) in [(1, mean, batch.mean), (2, variance, batch.variance)] {
        let current = op.reshape(current, &[-1])?;
        let updated = op.weighted_sum(momentum, running, 1.0 - momentum, current)?;
        if op.is_legacy() { op.bind(position, &[updated])? } else { op.overwrite(position, updated)? }
    }
    op.bind(0, &[y])
}

fn layer_norm(op: &mut SourceOp) -> Result<()> {
    let (x, scale, shift) = (op.input(0)?, op.optional_input(1)?, op.optional_input(2)?);
    let (axis, epsilon) = (op.attr_or("begin_norm_axis", 1)?, op.attr_or("epsilon", 1e-5)?);
    // Half-precision models keep these in float32.
    let operands = [Some(x), scale, shift]
        .into_iter()
        .flatten()
        .map(|operand| op.cast(operand, op.dtype(x)))
        .collect::<Result<Vec<_>>>()?;
    op.emit(LayerNorm { axis, epsilon, scale: scale.is_some(), shift: shift.is_some() }, &operands)
}

/// Applies the scale and the shift for each channel that operands 1 and 2 may have.
fn per_channel(op: &mut SourceOp, mut x: ValueId, layout: Layout) -> Result<ValueId> {
    let rank = op.rank(x)?;
    for (position, step) in [(1, Binary::Multiply), (2, Binary::Add)] {
        if let Some(values) = op.optional_input(position)? {
            let values = op
                .cast(values, op.dtype(x))
                .and_then(|values| op.along(values, layout.channel_axis(rank), rank))?;
            x = op.push(step, &[x, values])?;
        }
    }
    Ok(x)
}

fn affine_channel(op: &mut SourceOp) -> Result<()> {
    let (x, layout) = (op.input(0)?, op.attr_or("data_layout", Layout::Nchw)?);
    per_channel(op, x, layout).and_then(|y| op.give(y))
}

/// Without groups, each channel is one.
fn group_norm(op: &mut SourceOp, groups: Option<i64>) -> Result<()> {
    let (x, epsilon, layout) =
        (op.input(0)?, op.attr_or("epsilon", 1e-5)?, op.attr_or("data_format|data_layout", Layout::Nchw)?);
    let standardised = op.channels_first(x, layout, |op, x| {
        let groups = match groups {
            Some(groups) => op.integers(&[groups])?,
            None => op.extent(x, 1)?,
        };
        let per_group = op.extent(x, 1).and_then(|channels| op.div(channels, groups))?;
        let pixels = op.shape_of(x).and_then(|shape| op.part(shape, 0, 2, i64::MAX))?;
        let grouped = op.reshape_to(x, extents![0, groups, per_group, pixels])?;
        op.push(LayerNorm { axis: 2, epsilon, scale: false, shift: false }, &[grouped])
            .and_then(|y| op.flatten(y, 1, 2))
    })?;
    per_channel(op, standardised, layout).and_then(|y| op.give(y))
}

fn rms_norm(op: &mut SourceOp) -> Result<()> {
    let (x, scale, epsilon) = (op.input(0)?, op.optional_input(1)?, op.attr_or("epsilon", 1e-5)?);
    let axes: Vec<_> = (-(op.attr::<Vec<i64>>("normalized_shape")?.len() as i64)..0).collect();
    let mean = op
        .mul(x, x)
        .and_then(|squares| op.mean(squares, &axes))
        .and_then(|mean| op.affine(mean, 1.0, epsilon))?;
    let y = op.push(Unary::Rsqrt, &[mean]).and_then(|factor| op.mul(x, factor))?;
    scale.map_or(Ok(y), |scale| op.mul(y, scale)).and_then(|y| op.give(y))
}

fn local_response(op: &mut SourceOp) -> Result<()> {
    let (x, size, layout) =
        (op.input(0)?, i64::from(op.attr_or("n", 5_u32)?), op.attr_or("data_format", Layout::Nchw)?);
    let (k, alpha, beta, axis) = (
        op.attr_or("k", 2.0)?,
        op.attr_or("alpha", 1e-4)?,
        op.attr_or("beta", 0.75_f64)?,
        layout.channel_axis(op.rank(x)?),
    );
    let padded = op.mul(x, x).and_then(|squares| {
        op.pad(
            squares,
            axis,
            &[crate::translator::geometry::Margins::new((size - 1) / 2, size / 2)],
            Border::Constant,
            0.0,
        )
    })?;
    let neighbours = op.positions(x, axis as i64).and_then(|starts| op.taps(starts, size, 1))?;
    let terms = op.push(phi::ops::Index { axis: axis as i64 }, &[padded, neighbours])?;
    let total = op
        .reduce(phi::ops::Reduction::Sum, terms, &[axis as i64], false)
        .and_then(|total| op.affine(total, alpha, k))?;
    op.with_number(Binary::Power, total, -beta).and_then(|factor| op.emit(Binary::Multiply, &[x, factor]))
}

/// Binds the three gradients. `scale` broadcasts with `x`, and `axes` are those of statistics that depend on it.
fn gradients(
    op: &mut SourceOp,
    x: Standardised,
    dy: ValueId,
    scale: ValueId,
    axes: Option<&[i64]>,
) -> Result<()> {
    op.bind_wanted(0, |op| {
        let mut g = op.mul(dy, scale)?;
        if let Some(axes) = axes {
            let (shift, stretch) =
                (op.mean(g, axes)?, op.mul(g, x.values).and_then(|terms| op.mean(terms, axes))?);
            let through_statistics =
                op.mul(x.values, stretch).and_then(|stretched| op.add(stretched, shift))?;
            g = op.sub(g, through_statistics)?;
        }
        op.mul(g, x.inverse_deviation)
    })?;
    let per_parameter =
        |op: &mut SourceOp, terms| op.push(SumTo, &[terms, scale]).and_then(|sums| op.reshape(sums, &[-1]));
    op.bind_wanted(1, |op| op.mul(dy, x.values).and_then(|terms| per_parameter(op, terms)))?;
    op.bind_wanted(2, |op| per_parameter(op, dy))
}

fn batch_norm_grad(op: &mut SourceOp) -> Result<()> {
    let ((layout, is_frozen), [x, dy, scale]) = (mode(op)?, op.inputs()?);
    let (axes, shape) = around_channels(op, x, layout)?;
    op.skip_operand(6);
    let mut stored = |position| op.input(position).and_then(|statistic| op.reshape(statistic, &shape));
    let given = if is_frozen { Some([stored(3)?, stored(4)?]) } else { None };
    let (x, scale) = (standardise(op, x, &axes, given)?, op.reshape(scale, &shape)?);
    gradients(op, x, dy, scale, (!is_frozen).then_some(&axes))
}

fn layer_norm_grad(op: &mut SourceOp) -> Result<()> {
    let ([x, dy], first) = (op.inputs()?, op.attr_or("begin_norm_axis", 1)?);
    op.skip_operand(4);
    let rank = op.rank(x)?;
    let axes: Vec<_> = (shape::axis(first, rank)? as i64..rank as i64).collect();
    // One line of the input, for its shape.
    let leading: Vec<_> = (0..axes[0]).collect();
    let line = if leading.is_empty() { x } else { op.sum(x, &leading)? };
    let scale = match op.optional_input(2)? {
        Some(scale) => op.reshape_like(scale, line)?,
        None => op.affine(line, 0.0, 1.0)?,
    };
    let x = standardise(op, x, &axes, None)?;
    gradients(op, x, dy, scale, Some(&axes))
}
