//! A shared library that is open.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::foreign::loader_detail;

/// It is never unloaded, since its threads may outlive any user.
pub(super) struct Loaded {
    library: &'static libloading::Library,
    path: PathBuf,
}

impl Loaded {
    /// The first of the paths that exists. A bare name is left to the system's loader.
    pub fn first_of(paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<Self>> {
        let is_bare = |path: &Path| path.parent() == Some(Path::new(""));
        for path in paths.into_iter().filter(|path| is_bare(path) || path.exists()) {
            // SAFETY: a vendor's library is trusted to initialise itself.
            match unsafe { libloading::Library::new(&path) } {
                Ok(library) => return Ok(Some(Self { library: Box::leak(Box::new(library)), path })),
                Err(_) if is_bare(&path) => {}
                Err(why) => {
                    bail!(Unavailable, "{} cannot be loaded: {}", path.display(), loader_detail(&why))
                }
            }
        }
        Ok(None)
    }

    /// # Safety
    /// The symbol must have type `T`, which is the size of a pointer.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.library.get::<T>(name) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|_| error!(Unavailable, "{} is too old: it lacks {name}", self.path.display()))
    }
}
