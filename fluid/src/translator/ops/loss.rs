//! Softmax cross-entropy, and its gradient.

use phi::ops::{Softmax, Targets, Unary};
use phi::{Result, enforce};

use super::{Import, SourceOp};
use crate::ir::ValueId;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(forward)
        .pir(&["cross_entropy_with_softmax"])
        .legacy(&["softmax_with_cross_entropy"], &["Logits", "Label"])
        .outputs(&["Softmax", "Loss"])
        .ignoring(&["numeric_stable_mode"]),
    Import::new(backward)
        .legacy(&["softmax_with_cross_entropy_grad"], &["Softmax", "Label", "Loss@GRAD"])
        .outputs(&["Logits@GRAD"])
        .ignoring(&["numeric_stable_mode"]),
];

/// The labels as distributions, which soft labels are already.
pub(super) fn targets(op: &mut SourceOp, scores: ValueId, labels: ValueId, axis: i64) -> Result<ValueId> {
    enforce!(
        op.attr_or("use_softmax", true)?,
        Unimplemented,
        "cross-entropy without its softmax is unsupported"
    );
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
    let logarithms = op.push(Softmax { axis, log: true }, &[scores])?;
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
    let targets = targets(op, softmax, labels, axis)?;
    if targets != labels {
        // An ignored label has no weight.
        softmax = op.sum(targets, &[axis]).and_then(|weight| op.mul(softmax, weight))?;
    }
    let result = op.sub(softmax, targets).and_then(|error| op.mul(error, gradient))?;
    op.bind(0, &[result])
}
