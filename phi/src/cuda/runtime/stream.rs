//! What the kernels on one stream share: a place to report bad data, and the libraries' scratch memory.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use crate::Result;
use crate::cuda::sys::cudnn;
use crate::cuda::sys::driver::MappedWords;
use crate::device::Stream;
use crate::memory::{Allocation, Allocator};
use crate::sync::{Lock, LockGuard};

/// The first bad datum that a kernel met: its kind, its value and the limit that it broke. Must match `common.cuh`.
pub type Fault = [AtomicI64; 3];

const NO_FAULT: i64 = 0;
const BAD_INDEX: i64 = 1;

/// The state of one stream. Each part is made at first use, and all are dropped just before the stream.
#[derive(Default)]
pub(super) struct StreamState {
    fault: OnceLock<Result<MappedWords<3>>>,
    libraries: Lock<LibraryState>,
}

impl StreamState {
    /// Where kernels report bad data.
    pub fn fault(&self) -> Result<&Fault> {
        match self.fault.get_or_init(MappedWords::zeroed) {
            Ok(fault) => Ok(fault.words()),
            Err(error) => Err(error.clone()),
        }
    }

    /// Turns a kernel's report into an error, and clears it. It is called after each wait for the stream.
    pub fn take_fault(&self) -> Result<()> {
        let Some(Ok(fault)) = self.fault.get() else { return Ok(()) };
        let [kind, value, limit] = fault.words();
        let value = value.load(SeqCst);
        let limit = limit.load(SeqCst);
        match kind.swap(NO_FAULT, SeqCst) {
            NO_FAULT => Ok(()),
            BAD_INDEX => bail!(OutOfRange, "index {value} is outside a table of {limit} rows"),
            _ => bail!(InvalidArgument, "integer division of {value} by zero"),
        }
    }

    pub fn libraries(&self) -> Result<LockGuard<'_, LibraryState>> {
        self.libraries.lock()
    }
}

/// What calls of cuBLASLt and cuDNN need on one stream.
#[derive(Default)]
pub(super) struct LibraryState {
    workspace: Option<Allocation>,
    cudnn: Option<cudnn::Handle>,
}

impl LibraryState {
    /// Scratch memory for the next work on the stream, whose order keeps one user from disturbing another.
    pub fn workspace(&mut self, stream: &Stream, bytes: usize) -> Result<*mut u8> {
        if self.workspace.as_ref().map_or(0, Allocation::size) < bytes {
            if let Some(outgrown) = self.workspace.take() {
                outgrown.record_stream(stream);
            }
            self.workspace = Some(stream.device().allocator().allocate(bytes)?);
        }
        Ok(self.workspace.as_ref().map_or(null_mut(), |block| block.start().as_ptr()))
    }

    /// cuDNN's handle, which is made at first use.
    ///
    /// # Safety
    /// `stream` must be the stream that this state belongs to.
    pub unsafe fn cudnn(&mut self, stream: &Stream) -> Result<&mut cudnn::Handle> {
        let handle = match self.cudnn.take() {
            Some(handle) => handle,
            // SAFETY: the handle is dropped with this state, before the stream is destroyed.
            None => unsafe { cudnn::Handle::new(stream.handle().0.cast()) }?,
        };
        Ok(self.cudnn.insert(handle))
    }
}
