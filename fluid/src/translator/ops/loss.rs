//! Losses, and the gradient of softmax cross-entropy.

use phi::ops::{Binary, Compare, Function, Reduction, Select, Softmax, Targets, Unary};
use phi::{Result, bail};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(forward)
        .pir(&["cross_entropy_with_softmax"])
        .legacy(&["softmax_with_cross_entropy"], &["Logits", "Label"])
        .outputs(&["Softmax", "Loss"])
        .ignoring(&["numeric_stable_mode"]),
    Import::new(of_probabilities)
        .legacy(&["cross_entropy", "cross_entropy2"], &["X", "Label"])
        .outputs(&["Y"]),
    Import::new(likelihood).both(&["nll_loss"], &["X", "Label", "Weight"]).outputs(&["Out", "Total_weight"]),
    Import::new(|op| binary(op, 0.0, -100.0)).both(&["bce_loss"], &["X", "Label"]),
    Import::new(|op| op.attr("epsilon").and_then(|epsilon| binary(op, epsilon, f64::MIN)))
        .both(&["log_loss"], &["Predicted", "Labels"])
        .outputs(&["Loss"]),
    Import::new(binary_of_logits).both(&["sigmoid_cross_entropy_with_logits"], &["X", "Label", "pos_weight"]),
    Import::new(huber).both(&["huber_loss"], &["X", "Y"]).outputs(&["Out", "Residual"]),
    Import::new(divergence).both(&["kldiv_loss"], &["X", "Target"]).outputs(&["Loss"]),
    Import::new(smooth_labels).both(&["label_smooth"], &["X", "PriorDist"]),
    Import::new(backward)
        .legacy(&["softmax_with_cross_entropy_grad"], &["Softmax", "Label", "Loss@GRAD"])
        .outputs(&["Logits@GRAD"])
        .ignoring(&["numeric_stable_mode"]),
];

/// The labels as distributions, which soft labels are already.
pub(super) fn targets(op: &mut SourceOp, scores: ValueId, labels: ValueId, axis: i64) -> Result<ValueId> {
    let ignored = op.attr_or("ignore_index", -100)?;
    if op.attr_or("soft_label", false)? {
        Ok(labels)
    } else {
        op.push(Targets { axis, ignored }, &[scores, labels])
    }
}

/// The softmax and the loss.
pub(super) fn cross_entropy(
    op: &mut SourceOp,
    scores: ValueId,
    targets: ValueId,
    axis: i64,
) -> Result<[ValueId; 2]> {
    let logarithms = match op.attr_or("use_softmax", true)? {
        true => op.push(Softmax { axis, log: true }, &[scores])?,
        false => logarithm(op, scores, -1e20)?,
    };
    let likelihood = op.mul(logarithms, targets).and_then(|terms| op.sum(terms, &[axis]))?;
    Ok([op.push(Unary::Exp, &[logarithms])?, op.affine(likelihood, -1.0, 0.0)?])
}

fn forward(op: &mut SourceOp) -> Result<()> {
    let (scores, labels, axis) = (op.input(0)?, op.input(1)?, op.attr_or("axis", -1)?);
    let [softmax, loss] =
        targets(op, scores, labels, axis).and_then(|targets| cross_entropy(op, scores, targets, axis))?;
    op.bind(0, &[softmax]).and(op.bind(1, &[loss]))
}

fn backward(op: &mut SourceOp) -> Result<()> {
    let ([mut softmax, labels, gradient], axis) = (op.inputs()?, op.attr_or("axis", -1)?);
    phi::enforce!(
        op.attr_or("use_softmax", true)?,
        Unimplemented,
        "cross-entropy without its softmax has no gradient"
    );
    let targets = targets(op, softmax, labels, axis)?;
    if targets != labels {
        // An ignored label has no weight.
        softmax = op.sum(targets, &[axis]).and_then(|weight| op.mul(softmax, weight))?;
    }
    let result = op.sub(softmax, targets).and_then(|error| op.mul(error, gradient))?;
    op.bind(0, &[result])
}

fn logarithm(op: &mut SourceOp, x: ValueId, lowest: f64) -> Result<ValueId> {
    op.push(Unary::Log, &[x]).and_then(|y| op.with_number(Binary::Maximum, y, lowest.max(f32::MIN.into())))
}

fn of_probabilities(op: &mut SourceOp) -> Result<()> {
    let [x, labels] = op.inputs()?;
    let (targets, logarithms) = (targets(op, x, labels, -1)?, logarithm(op, x, -1e20)?);
    op.mul(logarithms, targets)
        .and_then(|terms| op.sum(terms, &[-1]))
        .and_then(|total| op.affine(total, -1.0, 0.0))
        .and_then(|y| op.give(y))
}

/// Applies the `reduction` attribute. `count` is what a mean divides by, if not the number of losses.
fn reduced(op: &mut SourceOp, losses: ValueId, count: Option<ValueId>) -> Result<ValueId> {
    let total = op.reduce(Reduction::Sum, losses, &[], false)?;
    match (&*op.attr_or("reduction", "mean".to_owned())?, count) {
        ("none", _) => Ok(losses),
        ("sum", _) => Ok(total),
        ("mean", None) => op.reduce(Reduction::Mean, losses, &[], false),
        ("mean", Some(count)) => op
            .is_zero(count)
            .and_then(|is_zero| op.replace(count, is_zero, 1.0))
            .and_then(|count| op.div(total, count)),
        ("batchmean", _) => {
            let batch = op
                .extent(losses, 0)
                .and_then(|batch| op.cast(batch, op.dtype(total)))
                .and_then(|batch| op.reshape(batch, &[]))?;
            op.div(total, batch)
        }
        (other, _) => bail!(InvalidArgument, "{other:?} is not a reduction"),
    }
}

fn likelihood(op: &mut SourceOp) -> Result<()> {
    let [x, labels] = op.inputs()?;
    let mut weights = targets(op, x, labels, 1)?;
    // Only the labelled class counts, even if another has a logarithm of minus infinity.
    let chosen = op.is_zero(weights).and_then(|is_other| op.replace(x, is_other, 0.0))?;
    if let Some(of_class) = op.optional_input(2)? {
        weights = op.along(of_class, 1, op.rank(x)?).and_then(|of_class| op.mul(weights, of_class))?;
    }
    let losses = op
        .mul(chosen, weights)
        .and_then(|terms| op.reduce(Reduction::Sum, terms, &[1], false))
        .and_then(|sums| op.affine(sums, -1.0, 0.0))?;
    let total = op.reduce(Reduction::Sum, weights, &[], false)?;
    reduced(op, losses, Some(total)).and_then(|loss| op.bind_each(&[loss, total]))
}

fn binary(op: &mut SourceOp, epsilon: f64, lowest: f64) -> Result<()> {
    let [x, labels] = op.inputs()?;
    let mut side = |sign: f64, offset: f64| {
        let (chance, share) = (op.affine(x, sign, offset + epsilon)?, op.affine(labels, -sign, -offset)?);
        logarithm(op, chance, lowest).and_then(|logarithm| op.mul(logarithm, share))
    };
    let terms = [side(1.0, 0.0)?, side(-1.0, 1.0)?];
    op.emit(Binary::Add, &terms)
}

fn binary_of_logits(op: &mut SourceOp) -> Result<()> {
    let ([x, labels], weights, ignored) =
        (op.inputs()?, op.optional_input(2)?, op.attr_or("ignore_index", -100.0)?);
    let (positive, rest) = (op.function(Function::LogSigmoid, x)?, op.affine(labels, -1.0, 1.0)?);
    // Paddle 3 weighs the logarithm, and Paddle 2 only the part of it that is not linear.
    let (inner, outer) = if op.is_legacy() { (None, weights) } else { (weights, None) };
    let positive = inner.map_or(Ok(positive), |weights| op.mul(positive, weights))?;
    let mut losses = op.mul(rest, x).and_then(|linear| op.sub(linear, positive))?;
    if let Some(weights) = outer {
        let (curved, extra) = (
            op.abs(x).and_then(|size| op.function(Function::LogSigmoid, size))?,
            op.affine(weights, 1.0, -1.0)?,
        );
        losses = op.mul(curved, extra).and_then(|extra| op.sub(losses, extra))?;
    }
    let is_ignored = op.with_number(Compare::Equal, labels, ignored)?;
    losses = op.replace(losses, is_ignored, 0.0)?;
    if op.attr_or("normalize", false)? {
        let counted = op.is_zero(is_ignored).and_then(|counts| op.cast(counts, op.dtype(x)))?;
        let count = op
            .reduce(Reduction::Sum, counted, &[], false)
            .and_then(|count| op.with_number(Binary::Maximum, count, 1e-5))?;
        losses = op.div(losses, count)?;
    }
    op.give(losses)
}

fn huber(op: &mut SourceOp) -> Result<()> {
    let (residual, delta) = (op.inputs().and_then(|[x, labels]| op.sub(labels, x))?, op.attr("delta")?);
    let size = op.abs(residual)?;
    let (is_small, square) = (
        op.with_number(Compare::LessEqual, size, delta)?,
        op.mul(size, size).and_then(|square| op.affine(square, 0.5, 0.0))?,
    );
    let line = op.affine(size, delta, -0.5 * delta * delta)?;
    op.push(Select, &[is_small, square, line]).and_then(|loss| op.bind_each(&[loss, residual]))
}

fn divergence(op: &mut SourceOp) -> Result<()> {
    let [x, target] = op.inputs()?;
    let (chance, logarithm) = match op.attr_or("log_target", false)? {
        true => (op.push(Unary::Exp, &[target])?, target),
        false => (target, op.push(Unary::Log, &[target])?),
    };
    let (terms, is_impossible) = (
        op.sub(logarithm, x).and_then(|gap| op.mul(chance, gap))?,
        op.with_number(Compare::LessEqual, chance, 0.0)?,
    );
    op.replace(terms, is_impossible, 0.0)
        .and_then(|losses| reduced(op, losses, None))
        .and_then(|loss| op.give(loss))
}

fn smooth_labels(op: &mut SourceOp) -> Result<()> {
    let (labels, epsilon) = (op.input(0)?, op.attr_or("epsilon", 0.0)?);
    let prior = match op.optional_input(1)? {
        Some(prior) => op.flat(prior)?,
        None => op
            .extent(labels, -1)
            .and_then(|classes| op.cast(classes, op.dtype(labels)))
            .and_then(|classes| op.function(Function::Reciprocal, classes))?,
    };
    op.weighted_sum(1.0 - epsilon, labels, epsilon, prior).and_then(|y| op.give(y))
}
