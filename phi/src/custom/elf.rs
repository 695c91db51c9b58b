//! Opening a plugin only if that is safe to try.
//!
//! Plugins must be bound lazily, as Paddle's own wrapper leaves some symbols undefined for good. But a lazy
//! symbol that turns out to be missing ends the process, so the file is read first.

use std::mem::ManuallyDrop;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol};

use super::shim::loader_error;
use crate::Result;

/// How the mangled names of Paddle's C++ namespaces begin, after `_Z` and any qualifiers.
const NAMESPACES: [&str; 4] = ["3phi", "6paddle", "6common", "3pir"];
/// The conversions of scalars that the C interface's wrapper declares and nothing defines.
const NEVER_DEFINED: &str = "_ZNK3phi4capi6Scalar2to";

pub(super) fn open(path: &Path) -> Result<ManuallyDrop<Library>> {
    let bytes = std::fs::read(path)?;
    let damaged = || error!(Unavailable, "it is not a 64-bit shared library, or is truncated");
    let file = ElfFile64::<Endianness>::parse(&*bytes).map_err(|_| damaged())?;
    if file.elf_program_headers().iter().any(|segment| segment.data(file.endian(), &*bytes).is_err()) {
        return Err(damaged());
    }
    let has_entry =
        file.dynamic_symbols().any(|symbol| !symbol.is_undefined() && symbol.name() == Ok("InitPlugin"));
    enforce!(has_entry, Unavailable, "it has no InitPlugin, so it is not a device plugin");
    let imports = file.dynamic_symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
    let imports = imports.filter_map(|symbol| symbol.name().ok());
    let imports: Vec<_> =
        imports.filter(|name| !name.is_empty() && !name.starts_with(NEVER_DEFINED)).collect();
    if let Some(name) = imports.iter().find(|name| is_paddle_cpp(name)) {
        bail!(
            Unavailable,
            "it needs Paddle's C++ interface ({name:.60}), and only plugins on the C one can load"
        );
    }
    // SAFETY: this runs the plugin's constructors, which the user asked for by naming its folder.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) }.map_err(loader_error)?;
    let scopes = [&library, &Library::this()];
    // SAFETY: the addresses are not used.
    let is_found = |name: &str| scopes.iter().any(|scope| unsafe { scope.get::<*const ()>(name) }.is_ok());
    let missing = imports.into_iter().find(|name| !is_found(name));
    // Never unloaded, even if it is refused: its constructors may have started threads.
    let library = ManuallyDrop::new(library);
    enforce!(
        missing.is_none(),
        Unavailable,
        "it needs the symbol {}, which is missing",
        missing.unwrap_or_default()
    );
    Ok(library)
}

fn is_paddle_cpp(symbol: &str) -> bool {
    let name =
        symbol.strip_prefix("_Z").map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_uppercase()));
    name.is_some_and(|name| NAMESPACES.iter().any(|namespace| name.starts_with(namespace)))
}
