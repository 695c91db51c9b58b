//! Loops and branches.

use std::collections::BTreeSet;

use phi::{Result, bail, enforce, enforce_eq};

use super::{Import, SourceOp};
use crate::ir::{Control, ValueId};
use crate::translator::scope::Frame;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(branch).pir(&["if"]),
    Import::new(pir_loop).pir(&["while"]),
    Import::new(legacy_loop).legacy(&["while"], &["Condition", "X"]),
    Import::new(yield_values).pir(&["cf.yield"]),
];

fn blocks<const N: usize>(op: &SourceOp) -> Result<[usize; N]> {
    let Ok(blocks) = op.operation.blocks[..].try_into() else {
        bail!(InvalidArgument, "the operator needs {N} blocks")
    };
    Ok(blocks)
}

fn push(op: &mut SourceOp, condition: ValueId, frames: Vec<Frame>) -> Result<Vec<ValueId>> {
    let arguments = frames.iter().flat_map(|frame| &frame.arguments).copied();
    let operands: Vec<_> = [condition].into_iter().chain(arguments).collect();
    Ok(op
        .push_many(Control { blocks: frames.into_iter().map(|frame| frame.graph).collect() }, &operands)?
        .to_vec())
}

fn bind_each(op: &mut SourceOp, results: Vec<ValueId>) -> Result<()> {
    results.into_iter().enumerate().try_for_each(|(position, result)| op.bind(position, &[result]))
}

fn branch(op: &mut SourceOp) -> Result<()> {
    let condition = op.input(0)?;
    let frames =
        blocks::<2>(op)?.into_iter().map(|block| op.scope.nested(block, &[], &[])).collect::<Result<_>>()?;
    push(op, condition, frames).and_then(|results| bind_each(op, results))
}

fn pir_loop(op: &mut SourceOp) -> Result<()> {
    let ([block], condition, program) = (blocks(op)?, op.input(0)?, op.scope.program);
    let variables = &program.blocks[block].arguments;
    enforce_eq!(
        op.operand_count(),
        variables.len() + 1,
        InvalidArgument,
        "the loop has the wrong number of operands"
    );
    let arguments = (1..).zip(variables).map(|(position, &variable)| Ok((variable, op.input(position)?)));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let body = op.scope.nested(block, &arguments, &[])?;
    enforce_eq!(
        body.graph.outputs.len(),
        variables.len() + 1,
        InvalidArgument,
        "the loop yields the wrong number of values"
    );
    push(op, condition, vec![body]).and_then(|results| bind_each(op, results))
}

/// Its body rewrites the condition and the loop's variables by name.
fn legacy_loop(op: &mut SourceOp) -> Result<()> {
    let ([block], condition, program) = (blocks(op)?, op.input(0)?, op.scope.program);
    op.skip_operand(1);
    let operations = program.blocks.get(block).into_iter().flat_map(|block| &block.operations);
    let written =
        operations.flat_map(|operation| &operation.outputs).flat_map(|slot| &slot.variables).copied();
    // A batch norm names its statistics as outputs, and leaves them as they are.
    let carried: BTreeSet<_> =
        written.filter(|&id| op.scope.is_bound(id) && !program.variables[id].stored).collect();
    let arguments =
        carried.iter().map(|&id| Ok((id, op.scope.read_tensor(id)?))).collect::<Result<Vec<_>>>()?;
    let flags =
        op.operation.inputs.iter().filter(|slot| slot.name == "Condition").flat_map(|slot| &slot.variables);
    let yielded: Vec<_> = flags.take(1).chain(&carried).copied().collect();
    let body = op.scope.nested(block, &arguments, &yielded)?;
    let results = push(op, condition, vec![body])?;
    carried.into_iter().zip(results).try_for_each(|(variable, result)| op.scope.write(variable, &[result]))
}

fn yield_values(op: &mut SourceOp) -> Result<()> {
    enforce!(op.scope.is_nested(), InvalidArgument, "the main block cannot yield");
    for position in 0..op.operand_count() {
        let output = (op.operand_name(position).unwrap_or_default(), op.input(position)?);
        op.scope.graph_mut().outputs.push(output);
    }
    Ok(())
}
