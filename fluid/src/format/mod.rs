//! Paddle's files. Both program formats are read into one [`Program`], which keeps the file's own names.

mod legacy;
mod locate;
mod pir;
mod proto;
mod sniff;
pub(crate) mod weights;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub(crate) use locate::find_program;
use phi::{Context, DType, Place, Result, bail, enforce, enforce_le, error, shape};
use sniff::Content;

const MAX_PROGRAM_BYTES: u64 = 512 << 20;
/// Blocks are translated and run by recursion.
pub(crate) const MAX_BLOCK_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    /// `ProgramDesc`, the protobuf of Paddle 1 and 2.
    Legacy,
    /// The JSON of Paddle 3.
    Pir,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Pir { "PIR" } else { "legacy" })
    }
}

/// An index into [`Program::variables`].
pub(crate) type VariableId = usize;

pub(crate) struct Program {
    pub format: Format,
    pub variables: Vec<Variable>,
    /// The main block comes first. Feeds, fetches and parameters are not among the operations.
    pub blocks: Vec<Block>,
    pub inputs: Vec<VariableId>,
    pub outputs: Vec<Output>,
}

#[derive(Default)]
pub(crate) struct Block {
    pub arguments: Vec<VariableId>,
    pub operations: Vec<Operation>,
}

pub(crate) struct Output {
    pub name: String,
    pub variable: VariableId,
    /// Whether it comes from a `shadow_output`, which leaves it on the accelerator, and not from a fetch.
    pub is_shadow: bool,
}

#[derive(Default)]
pub(crate) struct Variable {
    pub name: String,
    /// Absent for anything but a dense tensor of a supported element type.
    pub declared: Option<Declared>,
    /// The type of its elements, if it is a tensor array.
    pub array: Option<DType>,
    /// The number of its tensors, if it is one of PIR's lists.
    pub items: Option<usize>,
    /// Whether its value is among the weights.
    pub stored: bool,
    /// Where an input is said to be.
    pub place: Option<Place>,
}

#[derive(Clone)]
pub(crate) struct Declared {
    pub dtype: DType,
    pub shape: shape::Shape,
}

impl Declared {
    fn new(dtype: DType, dims: &[i64]) -> Self {
        Self { dtype, shape: dims.iter().map(|&extent| usize::try_from(extent).ok()).collect() }
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, shape::Show(&self.shape))
    }
}

impl Variable {
    /// The type of a variable that has to be a tensor.
    pub fn tensor(&self) -> Result<&Declared> {
        let name = &self.name;
        let Some(declared) = &self.declared else {
            bail!(Unimplemented, "{name:?} is not a dense tensor of a supported element type")
        };
        enforce_le!(
            declared.shape.len(),
            shape::MAX_RANK,
            InvalidArgument,
            "{name:?} exceeds the rank limit"
        );
        Ok(declared)
    }
}

pub(crate) struct Operation {
    pub name: String,
    /// Its position in its block, as the file counts.
    pub index: usize,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub attributes: Vec<(String, Attribute)>,
    /// Indices into [`Program::blocks`].
    pub blocks: Vec<usize>,
}

impl Operation {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(found, _)| found == name).map(|(_, value)| value)
    }
}

/// An operand or a result. Legacy slots have names; PIR's go by position. An empty one is absent.
pub(crate) struct Slot {
    pub name: String,
    pub variables: Vec<VariableId>,
}

/// Every width of integer and float is widened, which spans the differences between format versions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Attribute {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Attribute>),
    /// Legacy variables that hold the value.
    Variables(Vec<VariableId>),
    /// A kind that no supported operator takes.
    Other,
}

impl Program {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || {
            let (file, len) = open(path)?;
            enforce!(
                len <= MAX_PROGRAM_BYTES,
                ResourceExhausted,
                "the file exceeds the 512 MiB limit of a program"
            );
            let mut bytes = Vec::new();
            file.take(len).read_to_end(&mut bytes)?;
            Self::parse(&bytes)
        };
        parse().context(|| format!("in {}", path.display()))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        enforce!(
            bytes.len() as u64 <= MAX_PROGRAM_BYTES,
            ResourceExhausted,
            "it exceeds the 512 MiB limit of a program"
        );
        match Content::of(bytes) {
            Content::Json => pir::parse(bytes),
            Content::Protobuf => legacy::parse(bytes),
            other => Err(other.instead_of("a program")),
        }
    }

    /// The variables among the weights, in the order of a combined file.
    pub fn parameters(&self) -> Vec<VariableId> {
        let mut stored: Vec<_> = (0..self.variables.len()).filter(|&id| self.variables[id].stored).collect();
        stored.sort_by_key(|&id| &self.variables[id].name);
        stored
    }
}

/// Opens a regular file and tells its length. Opening a pipe could wait for ever.
fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = path.metadata()?;
    enforce!(metadata.is_file(), InvalidArgument, "this is not a regular file");
    Ok((File::open(path)?, metadata.len()))
}

fn truncated(place: impl fmt::Display) -> phi::Error {
    error!(InvalidArgument, "the file is truncated: it ends {place}")
}

/// The place with Paddle's code for its kind. An undefined one, or a kind unknown here, is nothing.
fn place_from_code(kind: &Attribute, index: Option<&Attribute>, name: Option<&Attribute>) -> Option<Place> {
    let index = if let Some(&Attribute::Int(index)) = index { u32::try_from(index).ok()? } else { 0 };
    Some(match (kind, name) {
        (Attribute::Int(1), _) => Place::Cpu,
        (Attribute::Int(2), _) => Place::Gpu(index),
        (Attribute::Int(3), _) => Place::GpuPinned,
        (Attribute::Int(4), _) => Place::Xpu(index),
        (Attribute::Int(7), _) => Place::Ipu(index),
        (Attribute::Int(9), Some(Attribute::Text(name))) => format!("{name}:{index}").parse().ok()?,
        _ => return None,
    })
}

/// The code of each element type in a legacy program or a weight file.
const DTYPE_CODES: [(i32, DType); 12] = [
    (0, DType::Bool),
    (1, DType::I16),
    (2, DType::I32),
    (3, DType::I64),
    (4, DType::F16),
    (5, DType::F32),
    (6, DType::F64),
    (20, DType::U8),
    (21, DType::I8),
    (22, DType::BF16),
    (23, DType::C64),
    (24, DType::C128),
];

pub(crate) fn dtype_from_code(code: i64) -> Option<DType> {
    DTYPE_CODES.iter().find(|pair| i64::from(pair.0) == code).map(|pair| pair.1)
}
