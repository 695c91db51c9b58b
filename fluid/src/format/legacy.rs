//! Reading a `ProgramDesc`.

use std::collections::HashMap;

use phi::{Result, bail, enforce, error};
use prost::Message;

use super::{
    Attribute, Declared, Format, Operation, Program, Slot, Variable, VariableId, dtype_from_code, proto,
    truncated,
};

/// Feed and fetch lists, readers and raw variables: persistable, but never saved.
const UNSAVED_KINDS: [i32; 4] = [9, 10, 15, 17];

pub(super) fn parse(bytes: &[u8]) -> Result<Program> {
    if is_cut_short(bytes) {
        return Err(truncated(format_args!("inside the program, after {} bytes", bytes.len())));
    }
    let mut file = proto::ProgramDesc::decode(bytes)
        .map_err(|why| error!(InvalidArgument, "the program is corrupt: {why}"))?;
    let mut names = Names::default();
    // The main block comes first, so its declarations are the ones that stand.
    file.blocks.iter_mut().flat_map(|block| block.vars.drain(..)).for_each(|desc| names.declare(desc));
    let mut blocks: Vec<Vec<_>> = (file.blocks.into_iter())
        .map(|block| {
            block.ops.into_iter().enumerate().map(|(index, op)| names.operation(index, op)).collect()
        })
        .collect();
    let Some(main) = blocks.first_mut() else { bail!(InvalidArgument, "the program has no block") };
    let inputs = take_columns(main, "feed", |op| &op.outputs)?;
    let outputs = take_columns(main, "fetch", |op| &op.inputs)?;
    let outputs = outputs.into_iter().map(|id| (names.variables[id].name.clone(), id)).collect();
    Ok(Program { format: Format::Legacy, variables: names.variables, blocks, inputs, outputs })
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
        let column = op.attributes.iter().find(|(name, _)| name == "col").map(|(_, value)| value);
        match (column, side(&op).first().map(|slot| &slot.variables[..])) {
            (Some(&Attribute::Int(column)), Some(&[variable])) => columns.push((column, variable)),
            _ => bail!(InvalidArgument, "the {name} at op {} lacks its column or its variable", op.index),
        }
    }
    columns.sort_unstable();
    enforce!(columns.is_sorted_by(|a, b| a.0 < b.0), InvalidArgument, "two {name} operators have one column");
    Ok(columns.into_iter().map(|(_, variable)| variable).collect())
}

#[derive(Default)]
struct Names {
    ids: HashMap<String, VariableId>,
    variables: Vec<Variable>,
}

impl Names {
    fn id(&mut self, name: String) -> VariableId {
        *self.ids.entry(name).or_insert_with_key(|name| {
            self.variables.push(Variable { name: name.clone(), ..Variable::default() });
            self.variables.len() - 1
        })
    }

    fn declare(&mut self, desc: proto::VarDesc) {
        if !self.ids.contains_key(&desc.name) {
            let id = self.id(desc.name);
            let tensor = desc.var_type.dense.map(|dense| dense.tensor);
            let variable = &mut self.variables[id];
            variable.declared =
                tensor.and_then(|t| Some(Declared::new(dtype_from_code(t.dtype.into())?, &t.dims)));
            variable.stored = desc.persistable && !UNSAVED_KINDS.contains(&desc.var_type.kind);
        }
    }

    fn ids(&mut self, names: Vec<String>) -> Vec<VariableId> {
        names.into_iter().map(|name| self.id(name)).collect()
    }

    fn operation(&mut self, index: usize, op: proto::OpDesc) -> Operation {
        let [inputs, outputs] = [op.inputs, op.outputs].map(|slots| {
            slots
                .into_iter()
                .map(|slot| Slot { name: slot.slot, variables: self.ids(slot.variables) })
                .collect()
        });
        let attributes = op.attrs.into_iter().filter(|attr| attr.name != "op_callstack");
        let attributes = attributes.map(|attr| self.attribute(attr)).collect();
        Operation { name: op.name, index, inputs, outputs, attributes }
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
