//! Loops and branches.
//!
//! A block may give new values to variables from outside: by name in a legacy program, and with in-place
//! operators in PIR. Those variables become further results.

use std::collections::BTreeSet;

use phi::ops::{Assert, Compare, Pick, Reduction};
use phi::{DType, Result, bail, enforce, enforce_eq};

use crate::format::VariableId;
use crate::ir::{Control, ValueId};
use crate::translator::import::Import;
use crate::translator::scope::{Argument, Frame};
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(branch).pir(&["if"]),
    Import::new(conditional_block)
        .legacy(&["conditional_block", "conditional_block_infer"], &["Cond", "Input"])
        .ignoring(&["skip_eager_deletion_vars"]),
    Import::new(pir_loop).pir(&["while"]),
    Import::new(legacy_loop).legacy(&["while"], &["Condition", "X"]).ignoring(&["skip_eager_deletion_vars"]),
    Import::new(yield_values).pir(&["cf.yield"]),
    Import::new(select_input).legacy(&["select_input"], &["X", "Mask"]),
    Import::new(select_output).legacy(&["select_output"], &["X", "Mask"]),
    Import::new(assert).both(&["assert"], &["Cond", "Data"]).ignoring(&["summarize"]),
];

fn blocks<const N: usize>(op: &SourceOp) -> Result<[usize; N]> {
    let Ok(blocks) = op.operation.blocks[..].try_into() else {
        bail!(InvalidArgument, "the operator needs {N} blocks")
    };
    Ok(blocks)
}

/// The variables from outside that the operator's blocks write. One that has no value yet gets an empty one.
fn carried(op: &mut SourceOp) -> Result<Vec<VariableId>> {
    let program = op.scope.program;
    let (mut pending, mut seen, mut written) =
        (op.operation.blocks.clone(), BTreeSet::new(), BTreeSet::new());
    while let Some(block) = pending.pop() {
        for operation in program
            .blocks
            .get(block)
            .filter(|_| seen.insert(block))
            .into_iter()
            .flat_map(|block| &block.operations)
        {
            written.extend(operation.outputs.iter().flat_map(|slot| &slot.variables).copied());
            pending.extend(&operation.blocks);
        }
    }
    for &id in op.output_variables(0).iter().filter(|id| written.contains(id)) {
        let (variable, is_bound) = (&program.variables[id], op.scope.is_bound(id));
        let declared = variable.declared.as_ref().map(|declared| (declared.dtype, declared.shape.len()));
        if let Some((dtype, rank)) = declared.or(variable.array.map(|dtype| (dtype, 1))).filter(|_| !is_bound)
        {
            let placeholder =
                op.scope.graph_mut().add_constant(phi::DenseTensor::zeros(dtype, &vec![0; rank])?);
            op.scope.define(id, placeholder);
        }
    }
    // A batch norm names its statistics as outputs, and leaves them as they are.
    Ok(written.into_iter().filter(|&id| op.scope.is_bound(id) && !program.variables[id].stored).collect())
}

/// Appends the operator, binds its own results, and gives the carried variables theirs, which come last.
fn finish(op: &mut SourceOp, condition: ValueId, frames: Vec<Frame>, carried: &[VariableId]) -> Result<()> {
    let arguments = frames.iter().flat_map(|frame| &frame.arguments).copied();
    let operands: Vec<_> = [condition].into_iter().chain(arguments).collect();
    let results =
        op.push_many(Control { blocks: frames.into_iter().map(|frame| frame.graph).collect() }, &operands)?;
    let (own, updated) = results.split_at(results.len().saturating_sub(carried.len()));
    op.bind_each(own)?;
    carried.iter().zip(updated).try_for_each(|(&variable, &result)| op.scope.write(variable, &[result]))
}

/// Where only one side sets a variable, Paddle fills the other with a placeholder of any type.
fn two_ways(op: &mut SourceOp, condition: ValueId, [then, otherwise]: [Option<usize>; 2]) -> Result<()> {
    let carried = carried(op)?;
    let mut frames = vec![op.scope.nested(then, &[], &carried)?, op.scope.nested(otherwise, &[], &carried)?];
    for index in 0..frames[0].graph.outputs.len() {
        let declared = op.declared_dtype(index).filter(|_| !op.is_legacy());
        let dtype = declared.unwrap_or(frames[0].output(index).dtype);
        frames.iter_mut().try_for_each(|frame| frame.cast_output(index, dtype))?;
    }
    finish(op, condition, frames, &carried)
}

fn branch(op: &mut SourceOp) -> Result<()> {
    let (condition, blocks) = (op.input(0)?, blocks(op)?);
    two_ways(op, condition, blocks.map(Some))
}

fn conditional_block(op: &mut SourceOp) -> Result<()> {
    let ([block], mut condition) = (blocks(op)?, op.input(0)?);
    op.skip_operand(1);
    if !op.attr_or("is_scalar_condition", false)? {
        let count =
            op.shape_of(condition).and_then(|shape| op.reduce(Reduction::Product, shape, &[], false))?;
        condition = op.with_number(Compare::Greater, count, 0.0)?;
    }
    two_ways(op, condition, [Some(block), None])
}

/// A body is built for the types and ranks of its arguments. If it changes one, it is built again: for any
/// rank, or for the new type if the first value is only a constant placeholder.
fn repeat(
    op: &mut SourceOp,
    block: usize,
    mut arguments: Vec<Argument>,
    yielded: &[VariableId],
    carried: &[VariableId],
) -> Result<()> {
    let (condition, mark) = (op.input(0)?, op.scope.mark());
    loop {
        let (body, mut is_stable) = (op.scope.nested(Some(block), &arguments, yielded)?, true);
        enforce_eq!(
            body.graph.outputs.len(),
            arguments.len() + 1,
            InvalidArgument,
            "the loop yields the wrong number of values"
        );
        for (argument, index) in arguments.iter_mut().zip(1..) {
            let (first, next) = (op.fact(argument.value), body.output(index));
            let changes_type =
                first.dtype != next.dtype && (first.value.is_some() || !body.arguments_read()[index - 1]);
            let changes_rank = argument.keeps_rank && first.rank().is_some() && first.rank() != next.rank();
            is_stable &= !changes_type && !changes_rank;
            argument.keeps_rank &= !changes_rank;
            argument.value = if changes_type { op.cast(argument.value, next.dtype)? } else { argument.value };
        }
        if is_stable {
            return finish(op, condition, vec![body], carried);
        }
        op.scope.rewind(mark)?;
    }
}

fn arguments_for(op: &mut SourceOp, variables: &[VariableId]) -> Result<Vec<Argument>> {
    variables
        .iter()
        .map(|&variable| Ok(Argument { variable, value: op.scope.read_tensor(variable)?, keeps_rank: true }))
        .collect()
}

fn pir_loop(op: &mut SourceOp) -> Result<()> {
    let ([block], carried) = (blocks(op)?, carried(op)?);
    let variables = &op.scope.program.blocks[block].arguments;
    enforce_eq!(
        op.operand_count(),
        variables.len() + 1,
        InvalidArgument,
        "the loop has the wrong number of operands"
    );
    let own = (1..)
        .zip(variables)
        .map(|(position, &variable)| Ok(Argument { variable, value: op.input(position)?, keeps_rank: true }));
    let mut arguments = own.collect::<Result<Vec<_>>>()?;
    arguments.extend(arguments_for(op, &carried)?);
    repeat(op, block, arguments, &carried, &carried)
}

fn legacy_loop(op: &mut SourceOp) -> Result<()> {
    let ([block], carried) = (blocks(op)?, carried(op)?);
    op.skip_operand(1);
    let flags =
        op.operation.inputs.iter().filter(|slot| slot.name == "Condition").flat_map(|slot| &slot.variables);
    let (yielded, arguments) =
        (flags.take(1).chain(&carried).copied().collect::<Vec<_>>(), arguments_for(op, &carried)?);
    repeat(op, block, arguments, &yielded, &carried)
}

fn yield_values(op: &mut SourceOp) -> Result<()> {
    enforce!(op.scope.is_nested(), InvalidArgument, "the main block cannot yield");
    for position in 0..op.operand_count() {
        let name = op.operand_name(position).unwrap_or_default();
        let value = op.input(position)?;
        op.scope.graph_mut().add_output(&name, value);
    }
    Ok(())
}

fn select_input(op: &mut SourceOp) -> Result<()> {
    let (mut operands, mask) = (op.list(0)?, op.input(1)?);
    let dtype = op.declared_dtype(0).or(operands.first().map(|&first| op.dtype(first))).unwrap_or(DType::F32);
    let is_mixed = operands.iter().any(|&operand| op.dtype(operand) != op.dtype(operands[0]));
    for operand in operands.iter_mut().filter(|_| is_mixed) {
        *operand = op.cast(*operand, dtype)?;
    }
    operands.push(mask);
    op.emit(Pick, &operands)
}

/// Only the chosen result will be read, so all can have the value.
fn select_output(op: &mut SourceOp) -> Result<()> {
    let [x, _] = op.inputs()?;
    op.bind(0, &vec![x; op.output_variables(0).len()])
}

fn assert(op: &mut SourceOp) -> Result<()> {
    op.skip_operand(1);
    let condition = op.input(0)?;
    op.push(Assert("an assertion of the program does not hold"), &[condition]).map(drop)
}
