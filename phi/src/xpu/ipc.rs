//! Sharing an XPU's memory, which XRE 5 offers under the names of CUDA's runtime.

use std::path::Path;
use std::ptr::{NonNull, null_mut};

use super::library::{cudart, open_path};
use crate::foreign::foreign_text;
use crate::{Result, Status};

const HANDLE: usize = size_of::<cudart::cudaIpcMemHandle_t>();

pub(super) struct Ipc(cudart::Functions);

#[derive(Clone, Copy)]
struct CudaError<'a>(cudart::cudaError_t, &'a Ipc);

impl Status for CudaError<'_> {
    fn code(self) -> i64 {
        self.0.into()
    }

    fn meaning(self) -> String {
        let describe = self.1.0.cudaGetErrorString.as_ref();
        // SAFETY: it takes any code, and returns a static string.
        unsafe { foreign_text(describe.map_or(std::ptr::null(), |describe| describe(self.0))) }
    }
}

macro_rules! ipc {
    ($ipc:expr, $($call:tt)*) => { call!($ipc.0, |status| CudaError(status, $ipc), $($call)*) };
}

impl Ipc {
    /// NVIDIA's library has the same name, so only the one in the runtime's own folder will do.
    pub fn beside(runtime: &Path) -> Result<Self> {
        let path = std::path::absolute(runtime)?.with_file_name("libcudart.so");
        enforce!(
            HANDLE > 1 && path.exists(),
            Unavailable,
            "sharing XPU memory needs XRE 5, both when oarlock is built and when it runs"
        );
        // SAFETY: the symbols have the types that the SDK gives them.
        unsafe { cudart::Functions::from_library(open_path(&path)?) }
            .map(Self)
            .map_err(|why| error!(Unavailable, "{why}"))
    }

    pub fn export(&self, block: NonNull<u8>) -> Result<Vec<u8>> {
        let mut handle = cudart::cudaIpcMemHandle_t::default();
        ipc!(self, cudaIpcGetMemHandle(&raw mut handle, block.as_ptr().cast()))?;
        Ok(bytemuck::cast_slice(&handle.reserved).to_vec())
    }

    pub fn import(&self, handle: &[u8]) -> Result<NonNull<u8>> {
        let reserved = bytemuck::cast_slice(handle)
            .try_into()
            .map_err(|_| error!(InvalidArgument, "an XPU handle has {HANDLE} bytes"))?;
        let (handle, mut block) = (cudart::cudaIpcMemHandle_t { reserved }, null_mut());
        ipc!(self, cudaIpcOpenMemHandle(&raw mut block, handle, cudart::cudaIpcMemLazyEnablePeerAccess))?;
        NonNull::new(block.cast()).ok_or_else(|| error!(External, "cudaIpcOpenMemHandle gave a null block"))
    }

    pub fn close(&self, block: NonNull<u8>) -> Result<()> {
        ipc!(self, cudaIpcCloseMemHandle(block.as_ptr().cast()))
    }
}
