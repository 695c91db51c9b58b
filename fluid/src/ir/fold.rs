//! Computing at load what does not depend on a call.

use phi::ops::{PerResult, Role};
use phi::{DenseTensor, Fact, Op};

/// Reference kernels are slow, so a larger product is left to the tuned ones.
const MAX_MULTIPLY_ADDS: f64 = 1e7;

/// The results of an operator whose operands are known, unless they hold over `max_elements`.
///
/// An operator that fails is left alone: it may be dead, and otherwise its call reports the failure.
pub(crate) fn fold(op: &dyn Op, inputs: &[&Fact], max_elements: usize) -> Option<PerResult<DenseTensor>> {
    if op.has_effects() {
        return None;
    }
    let known = |(operand, fact): (usize, &&Fact)| match op.role(operand) {
        Role::Shape => DenseTensor::shape_only(fact.dtype, &fact.dims()?).ok(),
        Role::Data | Role::Attribute => fact.value.clone(),
    };
    let operands = inputs.iter().enumerate().map(known).collect::<Option<Vec<_>>>()?;
    let operands: Vec<_> = operands.iter().collect();
    let results = op.infer(inputs).ok()?;
    if op.is_view() {
        return Some([operands[0].reshaped(&results[0].dims()?).ok()?].into());
    }
    let size = |fact: &Fact| Some(fact.dims()?.iter().map(|&extent| extent as f64).product::<f64>());
    let elements = results.iter().map(size).sum::<Option<f64>>()?;
    let is_cheap =
        elements <= max_elements as f64 && elements * op.multiply_adds(&operands) <= MAX_MULTIPLY_ADDS;
    if is_cheap { op.evaluate(&operands).ok() } else { None }
}
