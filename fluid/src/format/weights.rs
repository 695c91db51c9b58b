//! Reading weights: records that follow each other without names, a count or a checksum.
//!
//! The only possible check is that each record has the type and shape that the program declares, and that
//! the file ends with the last one.

use std::io::{BufReader, Read, Seek};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use phi::{Context, DenseTensor, Error, Result, Scalar, enforce, error, shape};
use prost::Message;

use super::locate::{find_weights, folder_of};
use super::sniff::{Content, HEAD};
use super::{DTYPE_CODES, Declared, Program, Variable, VariableId, dtype_from_code, open, proto, truncated};

pub(crate) type Weights = Vec<(VariableId, DenseTensor)>;

/// No description of a tensor within the rank limit is longer.
const MAX_DESCRIPTION: u64 = 128;
/// Without a file, nothing else bounds the memory that a declaration can ask for.
const MAX_PLACEHOLDERS: u64 = 4 << 30;

/// The sizes and times of some files, to tell whether they have changed.
pub(crate) type Stamp = Vec<Option<(u64, SystemTime)>>;

/// The combined file beside a program's file, or else its folder if that has a file for each variable.
pub(crate) fn locate(program: &Program, program_file: &Path) -> Result<PathBuf> {
    let beside = folder_of(program_file);
    let is_in_folder = program
        .parameters()
        .first()
        .is_none_or(|&first| beside.join(&program.variables[first].name).is_file());
    find_weights(program_file).or(is_in_folder.then(|| beside.to_owned())).ok_or_else(|| {
        error!(
            NotFound,
            "the weights are missing: there is no {}",
            program_file.with_extension("pdiparams").display()
        )
    })
}

pub(crate) fn stamp(program: &Program, path: &Path) -> Stamp {
    let own = program.parameters().into_iter().map(|id| path.join(&program.variables[id].name));
    let files = if path.is_dir() { own.collect() } else { vec![path.to_owned()] };
    files
        .iter()
        .map(|file| file.metadata().ok().and_then(|found| Some((found.len(), found.modified().ok()?))))
        .collect()
}

/// A combined file with these tensors, which are in the order of their names.
pub(crate) fn encode<'a>(tensors: impl Iterator<Item = &'a DenseTensor>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for tensor in tensors {
        bytes.extend([0; 4].into_iter().chain((tensor.lod().len() as u64).to_le_bytes()));
        for level in tensor.lod() {
            bytes.extend(
                [level.len() * 8].iter().chain(level).flat_map(|&number| (number as u64).to_le_bytes()),
            );
        }
        let code = DTYPE_CODES.iter().find(|pair| pair.1 == tensor.dtype()).map(|pair| pair.0);
        let dtype = code.ok_or_else(|| error!(Unimplemented, "Paddle's format has no {}", tensor.dtype()))?;
        let description =
            proto::TensorDesc { dtype, dims: tensor.dims().iter().map(|&extent| extent as i64).collect() }
                .encode_to_vec();
        bytes.extend([0; 4].into_iter().chain((description.len() as u32).to_le_bytes()).chain(description));
        bytes.extend_from_slice(tensor.bytes()?);
    }
    Ok(bytes)
}

/// Reads a combined file, or a folder with a file for each variable.
pub(crate) fn read(program: &Program, path: &Path) -> Result<Weights> {
    let parameters = program.parameters();
    if !path.is_dir() && !parameters.is_empty() {
        return read_file(program, &parameters, path);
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

/// Reads the contents of a combined file.
pub(crate) fn decode(program: &Program, bytes: &[u8]) -> Result<Weights> {
    match program.parameters() {
        none if none.is_empty() => Ok(Weights::new()),
        parameters => read_records(program, &parameters, std::io::Cursor::new(bytes), bytes.len() as u64),
    }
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
    open(path)
        .and_then(|(file, len)| read_records(program, parameters, BufReader::new(file), len))
        .context(|| format!("in {}", path.display()))
}

fn read_records(
    program: &Program,
    parameters: &[VariableId],
    file: impl Read + Seek,
    len: u64,
) -> Result<Weights> {
    let mut stream = Stream::new(file, len)?;
    let weights = parameters.iter().map(|&id| Ok((id, stream.record(&program.variables[id])?)));
    let weights = weights.collect::<Result<Weights>>()?;
    match stream.left {
        0 => Ok(weights),
        left => Err(mismatch(format!("{left} bytes follow the last of its {} tensors", weights.len()))),
    }
}

fn mismatch(detail: String) -> Error {
    error!(InvalidArgument, "the weights do not match the program: {detail}")
}

struct Stream<R> {
    file: R,
    left: u64,
}

impl<R: Read + Seek> Stream<R> {
    fn new(mut file: R, left: u64) -> Result<Self> {
        let mut head = Vec::new();
        file.by_ref().take(HEAD).read_to_end(&mut head)?;
        file.rewind()?;
        match Content::of(&head) {
            Content::Weights => Ok(Self { file, left }),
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
        let mut tensor = DenseTensor::for_weights(found.dtype, &dims)?;
        self.file.read_exact(tensor.bytes_mut()?)?;
        tensor.with_lod(lod)
    }
}
