//! Imports of the optimisers, which update the parameters in a training step.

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

/// Gives `parameter - learning_rate * direction` as the first result.
fn descend(op: &mut SourceOp, direction: ValueId) -> Result<()> {
    enforce!(!op.attr_or("multi_precision", false)?, Unimplemented, "master weights are unsupported");
    let [parameter, _, learning_rate] = op.inputs()?;
    let learning_rate = op.cast(learning_rate, op.dtype(parameter))?;
    let step = op.mul(direction, learning_rate)?;
    let step = op.reshape_like(step, parameter)?;
    let updated = op.sub(parameter, step)?;
    op.give(updated)
}

fn sgd(op: &mut SourceOp) -> Result<()> {
    let gradient = op.input(1)?;
    descend(op, gradient)
}

/// The velocity becomes `mu * velocity + gradient`. The step follows it, or `gradient + mu * velocity` in
/// Nesterov's variant.
fn momentum(op: &mut SourceOp) -> Result<()> {
    let [parameter, mut gradient, _, velocity] = op.inputs()?;
    let mu = op.attr("mu")?;
    let weight_decay = read_weight_decay(op)?;
    enforce!(op.attr_or("rescale_grad", 1.0)? == 1.0, Unimplemented, "rescale_grad is unsupported");

    if weight_decay != 0.0 {
        gradient = op.weighted_sum(1.0, gradient, weight_decay, parameter)?;
    }
    let velocity = op.weighted_sum(mu, velocity, 1.0, gradient)?;
    let is_nesterov = op.attr_or("use_nesterov", false)?;
    let direction = if is_nesterov { op.weighted_sum(1.0, gradient, mu, velocity)? } else { velocity };
    descend(op, direction)?;
    op.bind(1, &[velocity])
}

/// The coefficient of L2 regularisation, or 0 if there is none.
fn read_weight_decay(op: &mut SourceOp) -> Result<f64> {
    let method = op.text_or("regularization_method", "")?;
    let coefficient = op.attr_or("regularization_coeff", 0.0)?;
    match method.as_str() {
        "" => Ok(0.0),
        "l2_decay" => Ok(coefficient),
        other => bail!(Unimplemented, "the regularisation {other:?} is unsupported"),
    }
}

/// The two moments are moving averages of the gradient and of its square. The step follows
/// `moment1 / (sqrt(moment2) + epsilon)`, after both are corrected for their bias.
fn adam(op: &mut SourceOp) -> Result<()> {
    let [_, gradient, _, moment1, moment2, beta1_power, beta2_power] = op.inputs()?;
    let beta1 = op.attr_or("beta1", 0.9)?;
    let beta2 = op.attr_or("beta2", 0.999)?;
    let epsilon = op.attr_or("epsilon", 1e-8)?;

    let square = op.mul(gradient, gradient)?;
    let moment1 = op.weighted_sum(beta1, moment1, 1.0 - beta1, gradient)?;
    let moment2 = op.weighted_sum(beta2, moment2, 1.0 - beta2, square)?;
    let mean = correct_bias(op, moment1, beta1_power)?;
    let mean_square = correct_bias(op, moment2, beta2_power)?;
    let root = op.push(Unary::Sqrt, &[mean_square])?;
    let denominator = op.plus(root, epsilon)?;
    let direction = op.div(mean, denominator)?;

    descend(op, direction)?;
    op.bind(1, &[moment1])?;
    op.bind(2, &[moment2])?;
    // Powers that all parameters share are advanced by another operator.
    if !op.attr_or("use_global_beta_pow", false)? {
        op.bind_wanted(3, |op| op.times(beta1_power, beta1))?;
        op.bind_wanted(4, |op| op.times(beta2_power, beta2))?;
    }
    Ok(())
}

/// `moment / (1 - beta^step)`, which makes up for a moving average having started at zero.
fn correct_bias(op: &mut SourceOp, moment: ValueId, beta_power: ValueId) -> Result<ValueId> {
    let total_weight = op.affine(beta_power, -1.0, 1.0)?;
    op.div(moment, total_weight)
}
