//! Files of arrays: `.npz` archives and single `.npy` files.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use fluid::{DType, Error, Result, Tensor};
use phi::{Context, enforce, error};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::npy;

/// A bound on the bytes that an archive adds to one array, besides two copies of its name. The array's own
/// header takes up to 320, and ZIP's records under 300.
const MAX_OVERHEAD: usize = 1024;
/// An array of this many bytes needs ZIP's 64-bit sizes.
const LARGE_ARRAY: usize = 1 << 31;

/// Reads every array of an archive. `wanted` gives the element type of the input with a name.
pub(crate) fn read(path: &Path, wanted: impl Fn(&str) -> Option<DType>) -> Result<Vec<(String, Tensor)>> {
    read_arrays(path, wanted).context(|| format!("in {}", path.display()))
}

fn read_arrays(path: &Path, wanted: impl Fn(&str) -> Option<DType>) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(read_whole_archive(path)?)).map_err(damaged)?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged)?;
        let file_name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let name = file_name.strip_suffix(".npy").unwrap_or(&file_name);
        let size = entry.size();
        let tensor = npy::read(entry, size, wanted(name)).context(|| format!("in the array {name:?}"))?;
        arrays.push((name.to_owned(), tensor));
    }
    Ok(arrays)
}

/// Reads a file into memory if it starts as an archive does. An archive needs seeking, and the path may be a pipe.
fn read_whole_archive(path: &Path) -> Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.by_ref().take(6).read_to_end(&mut bytes)?;
    let is_one_array = bytes.ends_with(b"NUMPY");
    enforce!(!is_one_array, InvalidArgument, "this is one array: pass it as --input NAME=FILE.npy");
    enforce!(bytes.starts_with(b"PK"), InvalidArgument, "this is not an .npz archive");
    // `read_to_end` reports a failed allocation as an error.
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn damaged(why: ZipError) -> Error {
    error!(InvalidArgument, "the file is not an .npz archive, or is truncated or corrupt ({why})")
}

/// Reads an `.npy` file, for an input of type `wanted`.
pub(crate) fn read_one(path: &Path, wanted: Option<DType>) -> Result<Tensor> {
    read_array(path, wanted).context(|| format!("in {}", path.display()))
}

fn read_array(path: &Path, wanted: Option<DType>) -> Result<Tensor> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    // The length of a pipe is not known.
    let limit = if metadata.is_file() { metadata.len() } else { u64::MAX };
    npy::read(BufReader::new(file), limit, wanted)
}

/// The bytes of an archive with these arrays, in this order.
pub(crate) fn encode(arrays: &[(&str, &Tensor)]) -> Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(buffer_for(arrays)?));
    let mut names = HashSet::new();
    for &(name, tensor) in arrays {
        let is_new = names.insert(name);
        enforce!(is_new, InvalidArgument, "two outputs are named {name:?}, so an .npz cannot hold both");
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.as_dense().byte_len() >= LARGE_ARRAY);
        archive.start_file(format!("{name}.npy"), options).map_err(not_encoded)?;
        npy::write(tensor, &mut archive)?;
    }
    Ok(archive.finish().map_err(not_encoded)?.into_inner())
}

/// An empty buffer with room for the whole archive. Growing it later would abort if memory ran out.
fn buffer_for(arrays: &[(&str, &Tensor)]) -> Result<Vec<u8>> {
    let mut size = 0_usize;
    for (name, tensor) in arrays {
        size = size.saturating_add(tensor.as_dense().byte_len() + 2 * name.len() + MAX_OVERHEAD);
    }
    let mut buffer = Vec::new();
    let is_reserved = buffer.try_reserve_exact(size).is_ok();
    enforce!(is_reserved, ResourceExhausted, "cannot allocate {size} bytes for the archive of the outputs");
    Ok(buffer)
}

fn not_encoded(why: ZipError) -> Error {
    error!(External, "cannot make the archive: {why}")
}
