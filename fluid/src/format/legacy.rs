//! Reading a `ProgramDesc`.

use std::collections::HashMap;

use phi::{DType, Result, bail, enforce, error};
use prost::Message;

use super::{
    Attribute, Block, Declared, Format, Operation, Output, Program, Slot, Variable, VariableId,
    dtype_from_code, place_from_code, proto, truncated,
};

/// Feed and fetch lists, readers and raw variables: persistable, but never saved.
const UNSAVED_KINDS: [i32; 4] = [9, 10, 15, 17];

const ARRAY_KIND: i32 = 13;
const BLOCK_ATTRIBUTE: i32 = 8;

pub(super) fn parse(bytes: &[u8]) -> Result<Program> {
    if is_cut_short(bytes) {
        return Err(truncated(format_args!("inside the program, after {} bytes", bytes.len())));
    }
    let file = proto::ProgramDesc::decode(bytes)
        .map_err(|why| error!(InvalidArgument, "the program is corrupt: {why}"))?;
    let (mut names, mut blocks) = (Names::default(), Vec::new());
    for block in file.blocks {
        names.enter(block.parent);
        block.vars.into_iter().for_each(|desc| names.declare(desc));
        let operations = block.ops.into_iter().enumerate().map(|(index, op)| names.operation(index, op));
        blocks.push(Block { arguments: Vec::new(), operations: operations.collect() });
    }
    let Some(Block { operations: main, .. }) = blocks.first_mut() else {
        bail!(InvalidArgument, "the program has no block")
    };
    let mut variables = names.variables;
    let mut inputs = take_columns(main, "feed", |op| &op.outputs)?;
    // Its own `shape` and `dtype` may be placeholders, so the variable's declaration stands.
    for op in main.extract_if(.., |op| op.name == "data") {
        let (id, [index, kind]) = (
            only_variable(&op, &op.outputs)?,
            ["place_device_id", "place_device_type"].map(|name| op.attribute(name)),
        );
        variables[id].place = op.attribute("place").and_then(|code| place_from_code(code, index, kind));
        inputs.push(id);
    }
    let fetches = take_columns(main, "fetch", |op| &op.inputs)?.into_iter();
    let mut outputs: Vec<_> = fetches
        .map(|variable| Output { name: variables[variable].name.clone(), variable, is_shadow: false })
        .collect();
    for op in main.extract_if(.., |op| op.name == "shadow_output") {
        let variable = only_variable(&op, &op.inputs)?;
        let name = if let Some(Attribute::Text(name)) = op.attribute("name") {
            name
        } else {
            &variables[variable].name
        };
        outputs.push(Output { name: name.clone(), variable, is_shadow: true });
    }
    Ok(Program { format: Format::Legacy, variables, blocks, inputs, outputs })
}

fn only_variable(op: &Operation, slots: &[Slot]) -> Result<VariableId> {
    match slots.first().map(|slot| &slot.variables[..]) {
        Some(&[variable]) => Ok(variable),
        _ => bail!(InvalidArgument, "the {} at op {} does not have one variable", op.name, op.index),
    }
}

/// Whether an outermost field runs past the end. All of them are messages, with one-byte keys.
fn is_cut_short(mut bytes: &[u8]) -> bool {
    while let [0x0a | 0x22 | 0x2a, rest @ ..] = bytes {
        bytes = rest;
        match prost::decode_length_delimiter(&mut bytes).ok().and_then(|len| bytes.get(len..)) {
            Some(next) => bytes = next,
            None => return true,
        }
    }
    false
}

/// Removes the feeds or the fetches, and returns their variables by column.
fn take_columns(
    block: &mut Vec<Operation>,
    name: &str,
    side: fn(&Operation) -> &[Slot],
) -> Result<Vec<VariableId>> {
    let mut columns = Vec::new();
    for op in block.extract_if(.., |op| op.name == name) {
        let Some(&Attribute::Int(column)) = op.attribute("col") else {
            bail!(InvalidArgument, "the {name} at op {} has no column", op.index)
        };
        columns.push((column, only_variable(&op, side(&op))?));
    }
    columns.sort_unstable();
    enforce!(columns.is_sorted_by(|a, b| a.0 < b.0), InvalidArgument, "two {name} operators have one column");
    Ok(columns.into_iter().map(|(_, variable)| variable).collect())
}

#[derive(Default)]
struct Names {
    /// For each block so far, its own names and its parent. The last is the one being read.
    scopes: Vec<(HashMap<String, VariableId>, Option<usize>)>,
    variables: Vec<Variable>,
}

impl Names {
    fn enter(&mut self, parent: i32) {
        let parent = usize::try_from(parent).ok().filter(|&parent| parent < self.scopes.len());
        self.scopes.push((HashMap::new(), parent));
    }

    fn add(&mut self, variable: Variable) -> VariableId {
        let id = self.variables.len();
        self.scopes.last_mut().map(|(names, _)| names.insert(variable.name.clone(), id));
        self.variables.push(variable);
        id
    }

    /// The nearest declaration. A name without one is left for the translator to refuse.
    fn id(&mut self, name: String) -> VariableId {
        let chain = std::iter::successors(self.scopes.last(), |(_, parent)| {
            parent.map(|parent| &self.scopes[parent])
        });
        let found = chain.take(super::MAX_BLOCK_DEPTH + 1).find_map(|(names, _)| names.get(&name).copied());
        found.unwrap_or_else(|| self.add(Variable { name, ..Variable::default() }))
    }

    fn declare(&mut self, desc: proto::VarDesc) {
        let is_main = self.scopes.len() == 1;
        // A nested block repeats the declarations of the parameters that it reads.
        if desc.persistable && !is_main && self.scopes[0].0.contains_key(&desc.name) {
            return;
        }
        let tensor = desc.var_type.dense.map(|dense| dense.tensor);
        let declared = tensor.and_then(|t| Some(Declared::new(dtype_from_code(t.dtype.into())?, &t.dims)));
        let array = (desc.var_type.kind == ARRAY_KIND).then(|| {
            desc.var_type
                .array
                .and_then(|array| dtype_from_code(array.tensor.dtype.into()))
                .unwrap_or(DType::F32)
        });
        let stored = desc.persistable && !UNSAVED_KINDS.contains(&desc.var_type.kind);
        self.add(Variable { name: desc.name, declared, array, stored, ..Variable::default() });
    }

    fn ids(&mut self, names: Vec<String>) -> Vec<VariableId> {
        // A backward pass names a gradient that nothing needs like this.
        names.into_iter().filter(|name| name != "@EMPTY@").map(|name| self.id(name)).collect()
    }

    fn operation(&mut self, index: usize, op: proto::OpDesc) -> Operation {
        let [inputs, outputs] = [op.inputs, op.outputs].map(|slots| {
            slots
                .into_iter()
                .map(|slot| Slot { name: slot.slot, variables: self.ids(slot.variables) })
                .collect()
        });
        let blocks = op
            .attrs
            .iter()
            .filter(|attr| attr.kind == BLOCK_ATTRIBUTE)
            .map(|attr| attr.block as usize)
            .collect();
        let attributes =
            op.attrs.into_iter().filter(|attr| attr.name != "op_callstack" && attr.kind != BLOCK_ATTRIBUTE);
        let attributes = attributes.map(|attr| self.attribute(attr)).collect();
        Operation { name: op.name, index, inputs, outputs, attributes, blocks }
    }

    fn attribute(&mut self, attr: proto::OpAttr) -> (String, Attribute) {
        fn list<T>(items: Vec<T>, item: impl Fn(T) -> Attribute) -> Attribute {
            Attribute::List(items.into_iter().map(item).collect())
        }
        let text = |bytes: Vec<u8>| Attribute::Text(String::from_utf8_lossy(&bytes).into_owned());
        let value = match attr.kind {
            0 => Attribute::Int(attr.int.into()),
            1 => Attribute::Float(attr.float.into()),
            2 => text(attr.text),
            3 => list(attr.ints, |int| Attribute::Int(int.into())),
            4 => list(attr.floats, |float| Attribute::Float(float.into())),
            5 => list(attr.texts, text),
            6 => Attribute::Bool(attr.flag),
            7 => list(attr.flags, Attribute::Bool),
            9 => Attribute::Int(attr.long),
            11 => list(attr.longs, Attribute::Int),
            12 => list(attr.doubles, Attribute::Float),
            13 => Attribute::Variables(vec![self.id(attr.variable)]),
            14 => Attribute::Variables(self.ids(attr.variables)),
            15 => Attribute::Float(attr.double),
            16 => attr.scalar.map_or(Attribute::Other, |value| scalar(*value)),
            17 => list(attr.scalars, scalar),
            _ => Attribute::Other,
        };
        (attr.name, value)
    }
}

fn scalar(value: proto::Scalar) -> Attribute {
    match value.kind {
        1 => Attribute::Bool(value.flag),
        2 => Attribute::Int(value.long),
        3 => Attribute::Float(value.double),
        _ => Attribute::Other,
    }
}
