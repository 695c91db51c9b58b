//! Writing files so that a failure leaves the old ones as they were.

use std::io::Write;
use std::path::{Path, PathBuf};

use phi::{Context, Result, enforce};
use tempfile::NamedTempFile;

/// Writes all the files in full before any takes the place of an old one.
pub fn write_all(files: &[(&Path, Vec<u8>)]) -> Result<()> {
    let blame = |path: &Path| format!("while writing {}", path.display());
    let staged = files.iter().map(|(path, bytes)| stage(path, bytes).context(|| blame(path)));
    for (file, path) in staged.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        file.persist(&path).map_err(|failure| failure.error).context(|| blame(&path))?;
    }
    Ok(())
}

/// A temporary file with the bytes, and its final path. A device or a pipe is written at once instead.
fn stage(path: &Path, bytes: &[u8]) -> Result<Option<(NamedTempFile, PathBuf)>> {
    let old = path.metadata().ok();
    enforce!(!path.is_dir(), InvalidArgument, "the path is a folder");
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        std::fs::write(path, bytes)?;
        return Ok(None);
    }
    // A link stays, and its target is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().filter(|folder| folder.is_dir());
    let folder = folder.ok_or_else(|| phi::error!(NotFound, "the folder does not exist"))?;
    // Made with `create_new`, it has the usual permissions instead of a temporary file's private ones.
    let mut file = tempfile::Builder::new()
        .prefix(".oarlock")
        .make_in(folder, |path| std::fs::File::create_new(path))?;
    if let Some(old) = old {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_data()?;
    Ok(Some((file, path)))
}
