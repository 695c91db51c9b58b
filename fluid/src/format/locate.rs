//! Finding the program and the weights that a path stands for.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use phi::{Context, Result, bail};

/// The program that is the file at `path`, or is in that folder, or was exported with that prefix.
pub(crate) fn find_program(path: &Path) -> Result<PathBuf> {
    if path.exists() && !path.is_dir() {
        return Ok(path.to_owned());
    }
    let mut programs = Vec::new();
    if path.is_dir() {
        programs = programs_among(files_in(path).context(|| format!("in {}", path.display()))?);
    }
    if programs.is_empty() {
        programs =
            programs_among(siblings(path).filter(|file| file.file_stem() == path.file_name()).collect());
    }
    let shown = path.display();
    match &programs[..] {
        [program] => Ok(program.clone()),
        [] if path.is_dir() => {
            bail!(NotFound, "the folder {shown} has no program (.json, .pdmodel or __model__)")
        }
        [] => bail!(NotFound, "{shown} does not exist, as a file, a folder or an export prefix"),
        several => {
            let names: Vec<_> = several.iter().take(8).flat_map(|file| file.file_name()).collect();
            bail!(InvalidArgument, "{shown} has several programs, so name one of {names:?}")
        }
    }
}

/// The combined weight file beside a program.
pub(super) fn find_weights(program: &Path) -> Option<PathBuf> {
    let stem = program.file_stem()?;
    let old_names: &[&str] =
        if stem == "__model__" || stem == "model" { &["__params__", "params"] } else { &[] };
    let named = || old_names.iter().map(|name| program.with_file_name(name));
    // The exact name is tried first, as it needs no permission to list the folder.
    (Some(program.with_extension("pdiparams")).filter(|file| file.is_file()))
        .or_else(|| {
            siblings(program).find(|file| file.file_stem() == Some(stem) && has_extension(file, "pdiparams"))
        })
        .or_else(|| named().find(|file| file.is_file()))
}

/// The files of the best kind that occurs.
fn programs_among(files: Vec<PathBuf>) -> Vec<PathBuf> {
    let kinds: [fn(&Path) -> bool; 3] = [
        |file| has_extension(file, "json") && mentions_pir(file),
        |file| has_extension(file, "pdmodel") || file.file_name() == Some(OsStr::new("__model__")),
        // A damaged program, taken so that reading it can say what is wrong.
        |file| has_extension(file, "json") && find_weights(file).is_some(),
    ];
    let of_kind =
        |kind: fn(&Path) -> bool| files.iter().filter(|file| kind(file)).cloned().collect::<Vec<_>>();
    kinds.into_iter().map(of_kind).find(|found| !found.is_empty()).unwrap_or_default()
}

fn mentions_pir(file: &Path) -> bool {
    let mut head = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(4096).read_to_end(&mut head));
    let head = String::from_utf8_lossy(&head);
    read.is_ok() && (head.contains("\"base_code\"") || head.contains("\"region_0\""))
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn siblings(path: &Path) -> impl Iterator<Item = PathBuf> {
    files_in(folder_of(path)).unwrap_or_default().into_iter()
}

/// The files of a folder, without the `._` companions that macOS leaves.
fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir()?.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"._"));
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(|file| file.is_file()).collect();
    files.sort();
    Ok(files)
}
