//! What is kept for each GPU: its context, the kernels that it has loaded, and cuBLASLt's handle.

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::sync::OnceLock;

use super::compile::Compiler;
use super::source::KernelSource;
use crate::Result;
use crate::cuda::sys::cublaslt;
use crate::cuda::sys::driver::{self, CUdevice, LoadedFunction, PrimaryContext};
use crate::sync::Lock;

/// One GPU. It lives as long as the process.
pub struct Gpu {
    pub(super) device: CUdevice,
    pub(super) name: String,
    /// The compute capability, as in `sm_90`.
    pub(super) architecture: c_int,
    context: OnceLock<Result<PrimaryContext>>,
    /// Models have most of their kernels in common, so these are never unloaded.
    functions: Lock<HashMap<KernelSource, LoadedFunction>>,
    cublaslt: OnceLock<Result<cublaslt::Handle>>,
}

impl Gpu {
    /// Describes a GPU without starting it.
    pub(super) fn new(ordinal: c_int) -> Result<Self> {
        let device = driver::device(ordinal)?;
        Ok(Self {
            device,
            name: driver::device_name(device)?,
            architecture: driver::architecture(device)?,
            context: OnceLock::new(),
            functions: Lock::default(),
            cublaslt: OnceLock::new(),
        })
    }

    /// Its context. The first call starts the GPU.
    pub(super) fn context(&self) -> Result<PrimaryContext> {
        self.context.get_or_init(|| PrimaryContext::retain(self.device)).clone()
    }

    /// A kernel, which is compiled and loaded unless it has been before. This GPU must be current.
    pub(super) fn function(&self, source: &KernelSource) -> Result<LoadedFunction> {
        let mut functions = self.functions.lock()?;
        if let Some(&function) = functions.get(source) {
            return Ok(function);
        }
        let image = Compiler::new(self.architecture)?.compile_cached(&source.text())?;
        let name = CString::new(source.name()).unwrap_or_default();
        // SAFETY: the image is NVRTC's whole output. If it came from the cache, its digest has been checked.
        let function = unsafe { LoadedFunction::load(&image, &name) }?;
        functions.insert(source.clone(), function);
        Ok(function)
    }

    /// cuBLASLt's handle, which is made at first use. This GPU must be current.
    pub fn cublaslt(&self) -> Result<&cublaslt::Handle> {
        self.cublaslt.get_or_init(cublaslt::Handle::new).as_ref().map_err(Clone::clone)
    }
}
