//! Computing at load what does not depend on a call.

use phi::ops::{PerResult, Role};
use phi::{DenseTensor, Fact, Op};

/// Reference kernels are slow, so a product with more multiply-adds than this is left to the tuned ones.
const MAX_MULTIPLY_ADDS: f64 = 1e7;

/// The results of an operator whose operands are known, unless they hold over `max_elements`.
///
/// An operator that fails is left alone: it may be dead, and otherwise its call reports the failure.
pub(crate) fn fold(op: &dyn Op, inputs: &[&Fact], max_elements: usize) -> Option<PerResult<DenseTensor>> {
    if op.has_effects() || op.survives_folding() {
        return None;
    }
    let operands = known_operands(op, inputs)?;
    let operands: Vec<_> = operands.iter().collect();
    let results = op.infer(inputs).ok()?;
    if op.is_view() {
        let view = operands[0].reshaped(&results[0].dims()?).ok()?;
        return Some([view].into());
    }
    let elements = results.iter().map(element_count).sum::<Option<f64>>()?;
    if elements > max_elements as f64 || elements * op.multiply_adds(&operands) > MAX_MULTIPLY_ADDS {
        return None;
    }
    op.evaluate(&operands).ok()
}

/// The operands as tensors, if all that the operator needs of each is known.
fn known_operands(op: &dyn Op, inputs: &[&Fact]) -> Option<Vec<DenseTensor>> {
    let mut operands = Vec::new();
    for (operand, fact) in inputs.iter().enumerate() {
        operands.push(match op.role(operand) {
            Role::Shape => DenseTensor::shape_only(fact.dtype, &fact.dims()?).ok()?,
            Role::Data | Role::Attribute => fact.value.clone()?,
        });
    }
    Some(operands)
}

/// The count is a float because the extents of a damaged file may overflow an integer.
fn element_count(fact: &Fact) -> Option<f64> {
    Some(fact.dims()?.iter().map(|&extent| extent as f64).product())
}
