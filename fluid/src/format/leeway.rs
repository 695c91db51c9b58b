//! Finding the weights of a quantised export that may differ from their declarations.
//!
//! Paddle never compares the two. Here a weight may differ only in a way that none of its readers can notice, so that
//! the weights of another model are still refused.

use super::program::{Leeway, Operation, Program, Slot};

/// Gives each variable the leeway that all of its readers allow.
pub(super) fn grant(program: &mut Program) {
    let mut agreed = vec![None; program.variables.len()];
    for operation in program.blocks.iter().flat_map(|block| &block.operations) {
        for (position, slot) in operation.inputs.iter().enumerate() {
            let leeway = allowed_by(operation, slot, position);
            for &variable in &slot.variables {
                let is_unanimous = agreed[variable].is_none_or(|earlier| earlier == leeway);
                agreed[variable] = Some(if is_unanimous { leeway } else { Leeway::None });
            }
        }
    }
    for output in &program.outputs {
        agreed[output.variable] = None;
    }
    for (variable, leeway) in program.variables.iter_mut().zip(agreed) {
        variable.leeway = leeway.unwrap_or_default();
    }
}

fn allowed_by(operation: &Operation, slot: &Slot, position: usize) -> Leeway {
    // Legacy slots have names, and PIR's go by position.
    let is_slot = |name, index| slot.name == name || (slot.name.is_empty() && position == index);
    match operation.name.trim_start_matches("pd_op.") {
        "dequantize_linear" if is_slot("X", 0) => Leeway::Steps,
        "quantize_linear" | "dequantize_linear" if is_slot("Scale", 1) || is_slot("ZeroPoint", 2) => {
            Leeway::UnitAxes
        }
        _ => Leeway::None,
    }
}
