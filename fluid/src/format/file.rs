//! What the readers of programs and of weights share: opening a file, and allocating what it asks for.

use std::fmt::Display;
use std::fs::File;
use std::path::Path;

use phi::{Error, Result, enforce, error};

/// A regular file that is open for reading.
pub(super) struct OpenFile {
    pub file: File,
    pub len: u64,
}

/// Opens a regular file. Anything else is refused, as opening a pipe could wait for ever.
pub(super) fn open(path: &Path) -> Result<OpenFile> {
    let metadata = path.metadata()?;
    enforce!(metadata.is_file(), InvalidArgument, "this is not a regular file");
    Ok(OpenFile { file: File::open(path)?, len: metadata.len() })
}

/// The error for a file that ends at `position`, such as "inside the program".
pub(super) fn truncated(position: impl Display) -> Error {
    error!(InvalidArgument, "the file is truncated: it ends {position}")
}

/// An empty vector with room for `len` items. A lack of memory is an error that names the `purpose`.
pub(super) fn try_with_capacity<T>(len: u64, purpose: &str) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let is_reserved = usize::try_from(len).is_ok_and(|len| items.try_reserve_exact(len).is_ok());
    let bytes = len.saturating_mul(size_of::<T>() as u64);
    enforce!(is_reserved, ResourceExhausted, "cannot allocate {bytes} bytes for {purpose}");
    Ok(items)
}

/// Fails unless the process could allocate the `estimate` of the bytes that parsing a program takes.
///
/// The parsers abort if an allocation fails, and a few bytes of a file can stand for hundreds in memory. So
/// the memory is asked for in one piece first, and given back untouched.
pub(super) fn check_room_to_parse(estimate: u64) -> Result<()> {
    // Freeing a smaller piece would raise glibc's threshold for mapping, and with it the peak memory.
    const SMALLEST_CHECKED: u64 = 64 << 20;
    if estimate >= SMALLEST_CHECKED {
        // The compiler may otherwise remove an allocation that is never used.
        std::hint::black_box(try_with_capacity::<u8>(estimate, "the parsed program")?);
    }
    Ok(())
}
