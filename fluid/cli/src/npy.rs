//! NumPy's format for one array.

use std::io::{ErrorKind, Read, Write};

use fluid::{DType, Result, Tensor};
use phi::ops::{Transpose, evaluate};
use phi::{bail, enforce, error, shape};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses a longer header.
const MAX_HEADER: usize = 10_000;
const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };

struct Header<'a> {
    descr: &'a str,
    is_fortran: bool,
    shape: Vec<usize>,
}

impl<'a> Header<'a> {
    /// The text is a Python dictionary with these three keys.
    fn parse(text: &'a str) -> Option<Self> {
        let value = |key: &str| Some(text.split_once(key)?.1.split_once(':')?.1.trim_start());
        let extents = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
        Some(Self {
            descr: value("descr")?
                .strip_prefix(['\'', '"'])
                .map_or(Some("structured"), |rest| rest.split(['\'', '"']).next())?,
            is_fortran: ["False", "True"]
                .iter()
                .position(|word| value("fortran_order").is_some_and(|v| v.starts_with(word)))?
                == 1,
            shape: extents
                .filter(|extent| !extent.is_empty())
                .map(|extent| extent.parse().ok())
                .collect::<Option<_>>()?,
        })
    }

    /// The element type, and whether its bytes are in the other order.
    fn dtype(&self, wanted: Option<DType>) -> Option<(DType, bool)> {
        let mut letters = self.descr.chars();
        let (order, kind) = (letters.next().filter(|order| "<>|=".contains(*order))?, letters.next()?);
        Some((
            DType::from_numpy(kind, letters.as_str().parse().ok()?, wanted)?,
            "<>".contains(order) && order != NATIVE,
        ))
    }
}

/// Reads an array from a source of at most `limit` bytes, for an input of type `wanted`.
pub(crate) fn read(mut source: impl Read, limit: u64, wanted: Option<DType>) -> Result<Tensor> {
    let truncated = || error!(InvalidArgument, "the array is truncated");
    let mut fill = |bytes: &mut [u8]| {
        source
            .read_exact(bytes)
            .map_err(|why| if why.kind() == ErrorKind::UnexpectedEof { truncated() } else { why.into() })
    };
    let (mut start, mut len) = ([0; 8], [0; 4]);
    fill(&mut start)?;
    enforce!(!start.starts_with(b"PK"), InvalidArgument, "this is an .npz archive, which --inputs takes");
    enforce!(
        start.starts_with(MAGIC) && (1..=3).contains(&start[6]),
        InvalidArgument,
        "this is not a NumPy array"
    );
    fill(&mut len[..if start[6] == 1 { 2 } else { 4 }])?;
    let corrupt = || error!(InvalidArgument, "the array's header is corrupt");
    let mut text =
        vec![0; Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= MAX_HEADER).ok_or_else(corrupt)?];
    fill(&mut text)?;
    let text = String::from_utf8_lossy(&text);
    let mut header = Header::parse(&text).ok_or_else(corrupt)?;
    let Some((dtype, is_swapped)) = header.dtype(wanted) else {
        bail!(InvalidArgument, "the array's element type, {:?}, is not one that tensors have", header.descr)
    };
    if shape::byte_size(dtype, &header.shape)? as u64 > limit {
        return Err(truncated());
    }
    if header.is_fortran {
        header.shape.reverse();
    }
    let mut tensor = Tensor::zeros(dtype, &header.shape)?;
    fill(tensor.bytes_mut()?)?;
    // Reading on to the end is also what makes an archive check its checksum.
    enforce!(source.read(&mut [0])? == 0, InvalidArgument, "the array has more data than its header says");
    if is_swapped {
        let word = dtype.size() / if dtype.is_complex() { 2 } else { 1 };
        tensor.bytes_mut()?.chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
    if header.is_fortran {
        let reversed = Transpose((0..header.shape.len()).rev().collect());
        tensor = Tensor::from_dense(evaluate(&reversed, &[tensor.as_dense()])?);
    }
    Ok(tensor)
}

pub(crate) fn write(tensor: &Tensor, target: &mut impl Write) -> Result<()> {
    let (kind, size) = (tensor.dtype().numpy_kind(), tensor.dtype().size());
    let shape: String = tensor.shape().iter().map(|extent| format!("{extent}, ")).collect();
    let header = format!("{{'descr': '{NATIVE}{kind}{size}', 'fortran_order': False, 'shape': ({shape}), }}");
    // With the 10 bytes before it, the header is padded so that the data is aligned.
    let len = (header.len() + 11).next_multiple_of(64) - 10;
    target.write_all(&[MAGIC, &[1, 0], &(len as u16).to_le_bytes()].concat())?;
    writeln!(target, "{header:0$}", len - 1)?;
    Ok(target.write_all(tensor.bytes()?)?)
}
