//! Reading a `ProgramDesc`, the protobuf format of Paddle 1 and 2.
//!
//! Its operators refer to variables by name, and may write one many times. Inputs and outputs are operators
//! in the file, but become tables of the [`Program`].

mod blocks;
mod wire;

use phi::{Result, bail, enforce, error};
use prost::Message;

use super::codes::place_from_code;
use super::file::{check_room_to_parse, truncated};
use super::program::{Attribute, Format, Operation, Output, Program, Slot, Variable, VariableId};
use super::proto;
use blocks::BlockReader;

pub(super) fn parse(bytes: &[u8]) -> Result<Program> {
    if wire::is_cut_short(bytes) {
        return Err(truncated(format_args!("inside the program, after {} bytes", bytes.len())));
    }
    check_room_to_parse(wire::decoded_bytes(bytes))?;
    let file = proto::ProgramDesc::decode(bytes)
        .map_err(|why| error!(InvalidArgument, "the program is corrupt: {why}"))?;

    let mut reader = BlockReader::default();
    let mut blocks: Vec<_> = file.blocks.into_iter().map(|block| reader.read(block)).collect();
    let mut variables = reader.into_variables();
    let Some(main) = blocks.first_mut() else { bail!(InvalidArgument, "the program has no block") };
    let inputs = take_inputs(&mut main.operations, &mut variables)?;
    let outputs = take_outputs(&mut main.operations, &variables)?;
    Ok(Program { format: Format::Legacy, variables, blocks, inputs, outputs })
}

/// Removes the `feed` and `data` operators, and returns their variables in that order.
fn take_inputs(operations: &mut Vec<Operation>, variables: &mut [Variable]) -> Result<Vec<VariableId>> {
    let mut inputs = take_columns(operations, "feed", |op| &op.outputs)?;
    // The operator's own `shape` and `dtype` may be placeholders, so the variable's declaration stands.
    for op in operations.extract_if(.., |op| op.name == "data") {
        let id = only_variable(&op, &op.outputs)?;
        let index = op.attribute("place_device_id");
        let plugin = op.attribute("place_device_type");
        variables[id].place = op.attribute("place").and_then(|kind| place_from_code(kind, index, plugin));
        inputs.push(id);
    }
    Ok(inputs)
}

/// Removes the `fetch` and `shadow_output` operators, and returns their outputs in that order.
fn take_outputs(operations: &mut Vec<Operation>, variables: &[Variable]) -> Result<Vec<Output>> {
    let mut outputs = Vec::new();
    for variable in take_columns(operations, "fetch", |op| &op.inputs)? {
        outputs.push(Output { name: variables[variable].name.clone(), variable, is_shadow: false });
    }
    for op in operations.extract_if(.., |op| op.name == "shadow_output") {
        let variable = only_variable(&op, &op.inputs)?;
        let name = match op.attribute("name") {
            Some(Attribute::Text(name)) => name,
            _ => &variables[variable].name,
        };
        outputs.push(Output { name: name.clone(), variable, is_shadow: true });
    }
    Ok(outputs)
}

/// The variable of a feed or a fetch, and its position among the program's inputs or outputs.
struct Column {
    position: i64,
    variable: VariableId,
}

/// Removes the operators called `name`, and returns the variables in their `slots`, ordered by column.
fn take_columns(
    operations: &mut Vec<Operation>,
    name: &str,
    slots: fn(&Operation) -> &[Slot],
) -> Result<Vec<VariableId>> {
    let mut columns = Vec::new();
    for op in operations.extract_if(.., |op| op.name == name) {
        let Some(&Attribute::Int(position)) = op.attribute("col") else {
            bail!(InvalidArgument, "the {name} at op {} has no column", op.index)
        };
        columns.push(Column { position, variable: only_variable(&op, slots(&op))? });
    }
    columns.sort_unstable_by_key(|column| column.position);
    let are_distinct = columns.is_sorted_by(|earlier, later| earlier.position < later.position);
    enforce!(are_distinct, InvalidArgument, "two {name} operators have one column");
    Ok(columns.into_iter().map(|column| column.variable).collect())
}

/// The variable in the first of an operator's `slots`, which must have exactly one.
fn only_variable(op: &Operation, slots: &[Slot]) -> Result<VariableId> {
    match slots.first().map(|slot| &slot.variables[..]) {
        Some(&[variable]) => Ok(variable),
        _ => bail!(InvalidArgument, "the {} at op {} does not have one variable", op.name, op.index),
    }
}
