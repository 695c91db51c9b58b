//! Reading PIR's JSON.

use std::collections::HashMap;

use phi::{DType, Result, bail, enforce, error};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::sniff::without_bom;
use super::{
    Attribute, Declared, Format, Operation, Output, Program, Slot, Variable, VariableId, place_from_code,
    truncated,
};

const NEWEST_VERSION: u64 = 4;
const MAX_NESTING: usize = 256;
const DIALECTS: [&str; 5] = ["builtin", "pd_op", "cf", "custom_op", "pd_dist"];

#[derive(Deserialize)]
struct Header {
    base_code: Option<BaseCode>,
}

#[derive(Deserialize)]
struct BaseCode {
    magic: String,
    version: u64,
}

#[derive(Deserialize)]
struct File {
    program: Module,
}

#[derive(Deserialize)]
struct Module {
    regions: [Region; 1],
}

#[derive(Deserialize)]
struct Region {
    blocks: Vec<Block>,
}

#[derive(Deserialize)]
struct Block {
    #[serde(default)]
    args: Vec<Value>,
    ops: Vec<Op>,
}

/// A parameter's results and attributes have another form than other operators', so they stay untyped.
#[derive(Deserialize)]
struct Op {
    #[serde(rename = "#")]
    name: String,
    #[serde(rename = "I", default)]
    operands: Vec<Operand>,
    #[serde(rename = "O", default)]
    results: Value,
    #[serde(rename = "A", default)]
    attributes: Vec<Value>,
    #[serde(rename = "OA", default)]
    flags: Value,
    #[serde(default)]
    regions: Vec<Region>,
}

#[derive(Deserialize)]
struct Operand {
    #[serde(rename = "%")]
    id: i64,
}

pub(super) fn parse(bytes: &[u8]) -> Result<Program> {
    let text = without_bom(bytes);
    check_nesting(text)?;
    // The version is read alone, as a later one may change anything else.
    let Some(BaseCode { version, .. }) = decode::<Header>(text)?.base_code.filter(|code| code.magic == "pir")
    else {
        bail!(InvalidArgument, "the file is JSON, but not a Paddle program")
    };
    enforce!(
        version <= NEWEST_VERSION,
        Unimplemented,
        "the program has PIR version {version}, newer than the {NEWEST_VERSION} that this oarlock reads"
    );
    let [region] = decode::<File>(text)?.program.regions;
    enforce!(
        region.blocks.len() == 1,
        InvalidArgument,
        "the program has {} main blocks",
        region.blocks.len()
    );
    let mut reader = Reader::default();
    reader.region(region)?;
    let Reader { variables, blocks, inputs, mut fetches, .. } = reader;
    fetches.sort_by_key(|&(column, _)| column);
    let outputs = fetches.into_iter().map(|(_, output)| output).collect();
    Ok(Program { format: Format::Pir, variables, blocks, inputs, outputs })
}

fn decode<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    let mut json = serde_json::Deserializer::from_slice(text);
    json.disable_recursion_limit();
    T::deserialize(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|why| match why.is_eof() {
        true => truncated(format_args!("inside the program, after {} bytes", text.len())),
        false => error!(InvalidArgument, "the program is corrupt: {why}"),
    })
}

/// Bounds the recursion of everything that follows.
fn check_nesting(text: &[u8]) -> Result<()> {
    let (mut depth, mut in_string, mut bytes) = (0_usize, false, text.iter());
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => _ = bytes.next(),
            (b'"', _) => in_string = !in_string,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        enforce!(
            depth <= MAX_NESTING,
            ResourceExhausted,
            "the program nests deeper than the limit of {MAX_NESTING}"
        );
    }
    Ok(())
}

#[derive(Default)]
struct Reader {
    ids: HashMap<i64, VariableId>,
    variables: Vec<Variable>,
    blocks: Vec<super::Block>,
    inputs: Vec<VariableId>,
    fetches: Vec<(i64, Output)>,
}

impl Reader {
    /// Returns the indices of its blocks.
    fn region(&mut self, region: Region) -> Result<Vec<usize>> {
        region.blocks.into_iter().map(|block| self.block(block)).collect()
    }

    fn block(&mut self, block: Block) -> Result<usize> {
        let own = self.blocks.len();
        let corrupt = |part: String| {
            error!(InvalidArgument, "the program is corrupt: {part} of block {own} is malformed")
        };
        let arguments = block.args.iter().map(|argument| self.result(argument)?.variables.first().copied());
        let arguments = arguments.collect::<Option<_>>().ok_or_else(|| corrupt("an argument".into()))?;
        self.blocks.push(super::Block { arguments, operations: Vec::new() });
        for (index, op) in block.ops.into_iter().enumerate() {
            if let Some(mut operation) =
                self.operation(index, &op).ok_or_else(|| corrupt(format!("op {index}")))?
            {
                for region in op.regions {
                    operation.blocks.extend(self.region(region)?);
                }
                self.blocks[own].operations.push(operation);
            }
        }
        Ok(own)
    }

    /// Fails if `op` is malformed, and gives nothing for a parameter, an input or an output.
    fn operation(&mut self, index: usize, op: &Op) -> Option<Option<Operation>> {
        if op.name == "p" {
            let id = *self.result(&op.results)?.variables.first()?;
            self.variables[id].name = op.attributes.get(3)?.as_str()?.to_owned();
            // A file that is not marked trainable has no flags.
            self.variables[id].stored = op.flags[0] != 0;
            return Some(None);
        }
        let name =
            match op.name.split_once('.').and_then(|(id, rest)| Some((id.parse::<usize>().ok()?, rest))) {
                Some((dialect, rest)) if dialect < DIALECTS.len() => format!("{}.{rest}", DIALECTS[dialect]),
                _ => op.name.clone(),
            };
        let inputs: Vec<_> = op.operands.iter().map(|operand| self.slot(operand.id)).collect();
        // The result of an in-place operator is its operand again, which blocks and later operators may name.
        let changed = inputs
            .get(usize::from(name == "pd_op.assign_out_"))
            .filter(|_| name.ends_with('_') && !name.ends_with("batch_norm_"));
        if let Some((&variable, id)) =
            changed.and_then(|slot| slot.variables.first()).zip(op.results[0]["%"].as_i64())
        {
            self.ids.insert(id, variable);
        }
        let results = op.results.as_array().into_iter().flatten();
        let outputs = results.map(|result| self.result(result)).collect::<Option<Vec<_>>>()?;
        let named = |entry: &Value| Some((entry["N"].as_str()?.to_owned(), attribute(&entry["AT"])));
        let attributes = op.attributes.iter().map(named).collect::<Option<Vec<_>>>()?;
        let field =
            |name: &str| op.attributes.iter().find(|entry| entry["N"] == name).map(|entry| &entry["AT"]["D"]);
        match &*name {
            "pd_op.data" => {
                let id = *outputs.first()?.variables.first()?;
                self.variables[id].name = field("name")?.as_str()?.to_owned();
                if let Some(Attribute::List(parts)) = field("place").map(plain) {
                    self.variables[id].place = place_from_code(parts.first()?, parts.get(1), parts.get(2));
                }
                self.inputs.push(id);
            }
            "pd_op.fetch" | "builtin.shadow_output" => {
                let (variable, is_shadow) = (*inputs.first()?.variables.first()?, name != "pd_op.fetch");
                let (column, name) =
                    if is_shadow { (i64::MAX, "output_name") } else { (field("col")?.as_i64()?, "name") };
                self.fetches
                    .push((column, Output { name: field(name)?.as_str()?.to_owned(), variable, is_shadow }));
            }
            _ => {
                return Some(Some(Operation {
                    name,
                    index,
                    inputs,
                    outputs,
                    attributes,
                    blocks: Vec::new(),
                }));
            }
        }
        Some(None)
    }

    fn slot(&mut self, id: i64) -> Slot {
        let variable = (id != 0).then(|| {
            *self.ids.entry(id).or_insert_with(|| {
                self.variables.push(Variable { name: format!("%{id}"), ..Variable::default() });
                self.variables.len() - 1
            })
        });
        Slot { name: String::new(), variables: variable.into_iter().collect() }
    }

    fn result(&mut self, result: &Value) -> Option<Slot> {
        // A block's argument has its id under another key.
        let slot = self.slot(result["%"].as_i64().or(result["#"].as_i64())?);
        if let Some(variable) = slot
            .variables
            .first()
            .map(|&id| &mut self.variables[id])
            .filter(|variable| variable.declared.is_none())
        {
            variable.declared = tensor_type(&result["TT"], "0.t_dtensor");
            variable.items =
                result["TT"]["D"].as_array().filter(|_| result["TT"]["#"] == "0.t_vec").map(Vec::len);
            variable.array = tensor_type(&result["TT"], "1.t_dense_tensor_array").map(|array| array.dtype);
        }
        Some(slot)
    }
}

fn tensor_type(value: &Value, kind: &str) -> Option<Declared> {
    let parts = (value["#"] == kind).then_some(&value["D"])?;
    let dtype = match parts[0]["#"].as_str()?.strip_prefix("0.t_")? {
        "bool" => DType::Bool,
        "ui8" => DType::U8,
        "i8" => DType::I8,
        "i16" => DType::I16,
        "i32" => DType::I32,
        "i64" => DType::I64,
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        "f32" => DType::F32,
        "f64" => DType::F64,
        "c64" => DType::C64,
        "c128" => DType::C128,
        _ => return None,
    };
    Some(Declared::new(dtype, &Vec::deserialize(&parts[1]).ok()?))
}

fn attribute(value: &Value) -> Attribute {
    match (value["#"].as_str(), value["VD"].as_str()) {
        (_, Some(special)) => special.parse().map_or(Attribute::Other, Attribute::Float),
        (Some("1.a_scalar"), _) => plain(&value["D"][1]),
        (Some("0.a_c64" | "0.a_c128"), _) => Attribute::Other,
        _ => plain(&value["D"]),
    }
}

fn plain(value: &Value) -> Attribute {
    match value {
        Value::Bool(flag) => Attribute::Bool(*flag),
        Value::Number(number) => number
            .as_i64()
            .map(Attribute::Int)
            .or(number.as_f64().map(Attribute::Float))
            .unwrap_or(Attribute::Other),
        Value::String(text) => Attribute::Text(text.clone()),
        Value::Array(items) => Attribute::List(items.iter().map(plain).collect()),
        Value::Object(_) => attribute(value),
        Value::Null => Attribute::Other,
    }
}
