//! Reading weights: records that follow each other without names, a count or a checksum.
//!
//! The only possible check is that each record has the type and shape that the program declares, and that
//! the file ends with the last one.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Component, Path};

use phi::{Context, DenseTensor, Error, Result, Scalar, bail, enforce, error, shape};
use prost::Message;

use super::locate::{find_weights, folder_of};
use super::sniff::{Content, HEAD};
use super::{Declared, Program, Variable, VariableId, dtype_from_code, open, proto, truncated};

pub(crate) type Weights = Vec<(VariableId, DenseTensor)>;

/// No description of a tensor within the rank limit is longer.
const MAX_DESCRIPTION: u64 = 128;
/// Without a file, nothing else bounds the memory that a declaration can ask for.
const MAX_PLACEHOLDERS: u64 = 4 << 30;

/// Reads the weights at `given`, or else those beside the program's file.
pub(crate) fn read(program: &Program, program_file: &Path, given: Option<&Path>) -> Result<Weights> {
    let parameters = program.parameters();
    let Some(&first) = parameters.first() else { return Ok(Weights::new()) };
    let beside = folder_of(program_file);
    let path = match given.map(Path::to_owned).or_else(|| find_weights(program_file)) {
        Some(path) => path,
        None if beside.join(&program.variables[first].name).is_file() => beside.to_owned(),
        None => {
            let expected = program_file.with_extension("pdiparams");
            bail!(NotFound, "the weights are missing: there is no {}", expected.display())
        }
    };
    if !path.is_dir() {
        return read_file(program, &parameters, &path);
    }
    let mut weights = Weights::new();
    for id in parameters {
        let name = Path::new(&program.variables[id].name);
        let is_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
        enforce!(is_inside, InvalidArgument, "the parameter name {name:?} leads outside the model's folder");
        weights.extend(read_file(program, &[id], &path.join(name))?);
    }
    Ok(weights)
}

/// Weights of the right types and shapes, for looking at a program whose own are absent.
pub(crate) fn placeholders(program: &Program) -> Result<Weights> {
    let mut total = 0_usize;
    let placeholder = |id: VariableId| {
        let Declared { dtype, shape } = program.variables[id].tensor()?;
        let dims: Vec<_> = shape.iter().map(|dim| dim.unwrap_or(1)).collect();
        total = total.saturating_add(shape::byte_size(*dtype, &dims)?);
        enforce!(
            total as u64 <= MAX_PLACEHOLDERS,
            ResourceExhausted,
            "a program with over 4 GiB of weights needs them to be inspected"
        );
        // Neither 0 nor 1, which would let passes remove operators that real weights keep.
        let value = Scalar::Float(if dtype.is_float() { 0.5 } else { 2.0 });
        Ok((id, DenseTensor::from_scalars(*dtype, &dims, std::iter::repeat(value))?))
    };
    program.parameters().into_iter().map(placeholder).collect()
}

fn read_file(program: &Program, parameters: &[VariableId], path: &Path) -> Result<Weights> {
    let read = || {
        let mut stream = Stream::open(path)?;
        let weights = parameters.iter().map(|&id| Ok((id, stream.record(&program.variables[id])?)));
        let weights = weights.collect::<Result<Weights>>()?;
        match stream.left {
            0 => Ok(weights),
            left => Err(mismatch(format!("{left} bytes follow the last of its {} tensors", weights.len()))),
        }
    };
    read().context(|| format!("in {}", path.display()))
}

fn mismatch(detail: String) -> Error {
    error!(InvalidArgument, "the weights do not match the program: {detail}")
}

struct Stream {
    file: BufReader<File>,
    left: u64,
}

impl Stream {
    fn open(path: &Path) -> Result<Self> {
        let (mut file, left) = open(path)?;
        let mut head = Vec::new();
        file.by_ref().take(HEAD).read_to_end(&mut head)?;
        file.rewind()?;
        match Content::of(&head) {
            Content::Weights => Ok(Self { file: BufReader::new(file), left }),
            other => Err(other.instead_of("weights")),
        }
    }

    /// Counts `len` bytes as read. It comes before any allocation that the file asks for.
    fn claim(&mut self, len: u64, name: &str) -> Result<()> {
        self.left = self
            .left
            .checked_sub(len)
            .ok_or_else(|| truncated(format_args!("before the end of {name:?}")))?;
        Ok(())
    }

    /// A little-endian number of `len` bytes.
    fn number(&mut self, len: usize, name: &str) -> Result<u64> {
        let mut bytes = [0; 8];
        self.claim(len as u64, name)?;
        self.file.read_exact(&mut bytes[..len])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn record(&mut self, variable: &Variable) -> Result<DenseTensor> {
        let (declared, name) = (variable.tensor()?, &variable.name);
        let corrupt = || error!(InvalidArgument, "the weights are corrupt at the header of {name:?}");
        let (version, levels) = (self.number(4, name)?, self.number(8, name)?);
        if version != 0 || levels > shape::MAX_RANK as u64 {
            return Err(corrupt());
        }
        let mut lod = phi::Lod::new();
        for _ in 0..levels {
            let offsets = self.number(8, name)? / 8;
            lod.push((0..offsets).map(|_| Ok(self.number(8, name)? as usize)).collect::<Result<_>>()?);
        }
        let (version, len) = (self.number(4, name)?, self.number(4, name)?);
        if version != 0 || len > MAX_DESCRIPTION {
            return Err(corrupt());
        }
        let mut description = vec![0; len as usize];
        self.claim(len, name)?;
        self.file.read_exact(&mut description)?;
        let description = proto::TensorDesc::decode(&description[..]).map_err(|_| corrupt())?;
        let found =
            Declared::new(dtype_from_code(description.dtype.into()).ok_or_else(corrupt)?, &description.dims);
        let dims = found.shape.iter().copied().collect::<Option<shape::Dims>>().ok_or_else(corrupt)?;

        let same_extents =
            declared.shape.iter().zip(&dims).all(|(dim, &extent)| dim.is_none_or(|n| n == extent));
        if found.dtype != declared.dtype || dims.len() != declared.shape.len() || !same_extents {
            return Err(mismatch(format!("{name:?} should be {declared}, but the file has {found}")));
        }
        self.claim(shape::byte_size(found.dtype, &dims)? as u64, name)?;
        let mut tensor = DenseTensor::zeros(found.dtype, &dims)?;
        self.file.read_exact(tensor.bytes_mut()?)?;
        tensor.with_lod(lod)
    }
}
