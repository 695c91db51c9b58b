//! Compiling kernels with NVRTC, and keeping the results on disk.

use std::ffi::{CString, c_int};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::null;

use sha2::{Digest, Sha256};

use super::library::NVRTC;
use crate::Result;
use crate::foreign::{file_of, foreign_text};

/// NVRTC, set up for one architecture.
pub struct Compiler {
    option: CString,
    /// Whether it can make the GPU's own code. If the GPU is newer, the driver finishes the job from PTX.
    is_native: bool,
    /// Tells this compiler from any other that may have written to the cache.
    identity: String,
}

impl Compiler {
    /// For a GPU with this architecture, such as 90. It needs no driver.
    pub fn new(architecture: c_int) -> Result<Self> {
        let (mut major, mut minor) = (0, 0);
        call!(nvrtc::nvrtcVersion(&raw mut major, &raw mut minor))?;
        let count: c_int = fetch!(nvrtc::nvrtcGetNumSupportedArchs())?;
        let mut known = vec![0; count.max(0) as usize];
        call!(nvrtc::nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
        let Some(nearest) = known.into_iter().filter(|&known| known <= architecture).max() else {
            bail!(
                Unavailable,
                "NVRTC {major}.{minor} is too new for an sm_{architecture} GPU: install that of CUDA 12"
            )
        };
        let is_native = nearest == architecture;
        let option = format!("--gpu-architecture={}_{nearest}", if is_native { "sm" } else { "compute" });
        // SAFETY: the symbol is only located.
        let file =
            file_of(unsafe { NVRTC.load()?.get("nvrtcVersion") }?).and_then(|file| file.metadata().ok());
        let identity =
            format!("{major}.{minor} {option} {:?}", file.map(|file| (file.len(), file.modified().ok())));
        Ok(Self { option: c_string(&option)?, is_native, identity })
    }

    /// An image that the driver can load.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let (text, options) = (c_string(source)?, [self.option.as_ptr(), c"--std=c++17".as_ptr()]);
        let mut program = std::ptr::null_mut();
        call!(nvrtc::nvrtcCreateProgram(
            &raw mut program,
            text.as_ptr(),
            c"oarlock.cu".as_ptr(),
            0,
            null(),
            null()
        ))?;
        let (compiled, mut size) = (call!(nvrtc::nvrtcCompileProgram(program, 2, options.as_ptr())), 0);
        let image =
            compiled.map_err(|error| error.context(log(program).unwrap_or_default())).and_then(|()| {
                match self.is_native {
                    true => call!(nvrtc::nvrtcGetCUBINSize(program, &raw mut size)),
                    false => call!(nvrtc::nvrtcGetPTXSize(program, &raw mut size)),
                }?;
                let mut image = vec![0_u8; size];
                match self.is_native {
                    true => call!(nvrtc::nvrtcGetCUBIN(program, image.as_mut_ptr().cast())),
                    false => call!(nvrtc::nvrtcGetPTX(program, image.as_mut_ptr().cast())),
                }
                .map(|()| image)
            });
        call!(nvrtc::nvrtcDestroyProgram(&raw mut program)).and(image)
    }

    /// Like [`Self::compile`], through the cache. A file there that is damaged or cannot be written is no error.
    pub(super) fn cached(&self, source: &str) -> Result<Vec<u8>> {
        let name =
            format!("{:x}", Sha256::new().chain_update(&self.identity).chain_update(source).finalize());
        let path = cache_folder().map(|folder| folder.join("cuda").join(name));
        if let Some(image) = path.as_deref().and_then(read) {
            return Ok(image);
        }
        let image = self.compile(source)?;
        path.and_then(|path| write(&path, &image));
        Ok(image)
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(Fatal, "a kernel's source holds a zero"))
}

fn log(program: cudarc::nvrtc::sys::nvrtcProgram) -> Result<String> {
    let mut size = 0;
    call!(nvrtc::nvrtcGetProgramLogSize(program, &raw mut size))?;
    let mut log = vec![0; size + 1];
    call!(nvrtc::nvrtcGetProgramLog(program, log.as_mut_ptr()))?;
    // SAFETY: the buffer ends in a zero.
    Ok(unsafe { foreign_text(log.as_ptr()) }.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("OARLOCK_CACHE_DIR").or_else(|| Some(usual()?.join("oarlock")))
}

/// A file is an image's digest, and then the image.
fn read(path: &Path) -> Option<Vec<u8>> {
    let bytes = std::fs::read(path).ok()?;
    let (digest, image) = bytes.split_first_chunk::<32>()?;
    (Sha256::digest(image)[..] == *digest).then(|| image.to_vec())
}

fn write(path: &Path, image: &[u8]) -> Option<()> {
    let folder = path.parent()?;
    let mut file =
        std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder)).ok()?;
    file.write_all(&[&Sha256::digest(image), image].concat()).ok()?;
    file.persist(path).ok().map(drop)
}
