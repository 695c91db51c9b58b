//! The updates of a training step.

use phi::ops::Unary;
use phi::{Result, bail, enforce};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(sgd).legacy(&["sgd"], &["Param", "Grad", "LearningRate"]).outputs(&["ParamOut"]),
    Import::new(momentum)
        .legacy(&["momentum"], &["Param", "Grad", "LearningRate", "Velocity"])
        .outputs(&["ParamOut", "VelocityOut"]),
    // The ignored attributes concern only sparse gradients.
    Import::new(adam)
        .legacy(&["adam"], &["Param", "Grad", "LearningRate", "Moment1", "Moment2", "Beta1Pow", "Beta2Pow"])
        .outputs(&["ParamOut", "Moment1Out", "Moment2Out", "Beta1PowOut", "Beta2PowOut"])
        .ignoring(&["lazy_mode", "min_row_size_to_use_multithread"]),
];

/// Moves the parameter against a direction, by the learning rate.
fn descend(op: &mut SourceOp, direction: ValueId) -> Result<()> {
    enforce!(!op.attr_or("multi_precision", false)?, Unimplemented, "master weights are unsupported");
    let [parameter, _, rate] = op.inputs()?;
    let step = op.cast(rate, op.fact(parameter).dtype).and_then(|rate| op.mul(direction, rate))?;
    let updated = op.reshape_like(step, parameter).and_then(|step| op.sub(parameter, step))?;
    op.bind(0, &[updated])
}

fn sgd(op: &mut SourceOp) -> Result<()> {
    op.input(1).and_then(|gradient| descend(op, gradient))
}

fn momentum(op: &mut SourceOp) -> Result<()> {
    let ([parameter, gradient, _, velocity], mu) = (op.inputs()?, op.attr("mu")?);
    let decay = match (
        &*op.attr_or("regularization_method", String::new())?,
        op.attr_or("regularization_coeff", 0.0)?,
    ) {
        ("", _) => 0.0,
        ("l2_decay", coefficient) => coefficient,
        (other, _) => bail!(Unimplemented, "the regularisation {other:?} is unsupported"),
    };

    enforce!(op.attr_or("rescale_grad", 1.0)? == 1.0, Unimplemented, "rescale_grad is unsupported");
    let gradient = if decay == 0.0 { gradient } else { op.weighted_sum(1.0, gradient, decay, parameter)? };
    let velocity = op.weighted_sum(mu, velocity, 1.0, gradient)?;
    let direction = if op.attr_or("use_nesterov", false)? {
        op.weighted_sum(1.0, gradient, mu, velocity)?
    } else {
        velocity
    };
    descend(op, direction).and(op.bind(1, &[velocity]))
}

fn adam(op: &mut SourceOp) -> Result<()> {
    let [_, gradient, _, first, second, first_power, second_power] = op.inputs()?;
    let (beta1, beta2, epsilon) =
        (op.attr_or("beta1", 0.9)?, op.attr_or("beta2", 0.999)?, op.attr_or("epsilon", 1e-8)?);
    let square = op.mul(gradient, gradient)?;
    let (first, second) = (
        op.weighted_sum(beta1, first, 1.0 - beta1, gradient)?,
        op.weighted_sum(beta2, second, 1.0 - beta2, square)?,
    );
    let mut unbiased = |moment, power| op.affine(power, -1.0, 1.0).and_then(|seen| op.div(moment, seen));
    let (mean, variance) = (unbiased(first, first_power)?, unbiased(second, second_power)?);
    let deviation = op.push(Unary::Sqrt, &[variance]).and_then(|root| op.affine(root, 1.0, epsilon))?;
    op.div(mean, deviation).and_then(|direction| descend(op, direction))?;
    op.bind(1, &[first]).and(op.bind(2, &[second]))?;
    if !op.attr_or("use_global_beta_pow", false)? {
        op.bind_wanted(3, |op| op.affine(first_power, beta1, 0.0))?;
        op.bind_wanted(4, |op| op.affine(second_power, beta2, 0.0))?;
    }
    Ok(())
}
