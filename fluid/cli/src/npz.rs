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

fn damaged(why: ZipError) -> Error {
    error!(InvalidArgument, "the file is not an .npz archive, or is truncated or corrupt ({why})")
}

/// Reads every array. `wanted` gives the element type of the input with a name.
pub(crate) fn read(path: &Path, wanted: impl Fn(&str) -> Option<DType>) -> Result<Vec<(String, Tensor)>> {
    let read = || {
        // Read whole, since an archive needs seeking and the path may be a pipe.
        let mut bytes = Vec::new();
        let mut file = File::open(path)?;
        file.by_ref().take(6).read_to_end(&mut bytes)?;
        enforce!(
            !bytes.ends_with(b"NUMPY"),
            InvalidArgument,
            "this is one array: pass it as --input NAME=FILE.npy"
        );
        enforce!(bytes.starts_with(b"PK"), InvalidArgument, "this is not an .npz archive");
        file.read_to_end(&mut bytes)?;
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let count = archive.len();
        let array = |index| {
            let entry = archive.by_index(index).map_err(damaged)?;
            let (name, size) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.size());
            let name = name.strip_suffix(".npy").unwrap_or(&name);
            let tensor = npy::read(entry, size, wanted(name)).context(|| format!("in the array {name:?}"))?;
            Ok((name.to_owned(), tensor))
        };
        (0..count).map(array).collect::<Result<_>>()
    };
    read().context(|| format!("in {}", path.display()))
}

pub(crate) fn read_one(path: &Path, wanted: Option<DType>) -> Result<Tensor> {
    let read = || {
        let file = File::open(path)?;
        let limit =
            Some(file.metadata()?).filter(|found| found.is_file()).map_or(u64::MAX, |found| found.len());
        npy::read(BufReader::new(file), limit, wanted)
    };
    read().context(|| format!("in {}", path.display()))
}

/// The bytes of an archive with these arrays, in this order.
pub(crate) fn encode<'a>(arrays: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Result<Vec<u8>> {
    let failed = |why: ZipError| error!(External, "cannot make the archive: {why}");
    let (mut archive, mut names) = (ZipWriter::new(Cursor::new(Vec::new())), HashSet::new());
    for (name, tensor) in arrays {
        enforce!(
            names.insert(name),
            InvalidArgument,
            "two outputs are named {name:?}, so an .npz cannot hold both"
        );
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive
            .start_file(format!("{name}.npy"), options.large_file(tensor.bytes()?.len() >> 31 > 0))
            .map_err(failed)?;
        npy::write(tensor, &mut archive)?;
    }
    Ok(archive.finish().map_err(failed)?.into_inner())
}
