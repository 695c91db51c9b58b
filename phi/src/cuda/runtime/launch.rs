//! Queues kernels, and calls of cuBLASLt and cuDNN, on a GPU's stream.

use std::any::Any;
use std::ffi::c_void;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::driver::Cuda;
use super::gpu::Gpu;
use super::source::KernelSource;
use super::stream::{Fault, LibraryState};
use crate::cuda::sys::cudnn;
use crate::cuda::sys::driver::{CUstream, LoadedFunction};
use crate::cuda::sys::library::NVRTC;
use crate::device::{DeviceGuard, Stream};
use crate::sync::LockGuard;
use crate::{Context, DeviceContext, Result};

/// Threads per CUDA block. Must match `common.cuh`.
pub const THREADS: usize = 256;

/// Converts a count to the 32 bits that kernels count in, since a GPU divides wider numbers many times slower.
pub fn to_i32(count: usize) -> Result<i32> {
    i32::try_from(count)
        .map_err(|_| error!(ResourceExhausted, "{count} exceeds a GPU kernel's limit of 2^31 elements"))
}

/// A kernel that is compiled at its first launch, so that inspecting a model costs nothing.
///
/// It serves one GPU, as the prepared kernel that holds it does.
pub struct Function {
    source: KernelSource,
    loaded: OnceLock<LoadedFunction>,
}

impl Function {
    /// Fails without NVRTC. That is an error and not a reason to decline, or a model would quietly run on the CPU.
    pub fn new(source: KernelSource) -> Result<Self> {
        NVRTC.load()?;
        Ok(Self { source, loaded: OnceLock::new() })
    }

    fn loaded(&self, gpu: &Gpu) -> Result<LoadedFunction> {
        if let Some(&loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let loaded = gpu.function(&self.source)?;
        Ok(*self.loaded.get_or_init(|| loaded))
    }
}

/// The number of blocks of a launch.
#[derive(Clone, Copy)]
pub struct Grid {
    blocks: u32,
}

impl Grid {
    pub fn of_blocks(blocks: usize) -> Result<Self> {
        Ok(Self { blocks: to_i32(blocks)? as u32 })
    }

    /// Enough whole blocks for this many threads.
    pub fn of_threads(threads: usize) -> Result<Self> {
        Self::of_blocks(threads.div_ceil(THREADS))
    }
}

/// A type that is laid out as in C, so that a kernel can take it as an argument.
pub trait Argument {}

impl Argument for i32 {}
impl Argument for i64 {}
impl Argument for f32 {}
impl<T> Argument for *const T {}
impl<T> Argument for *mut T {}

/// A stream whose GPU is current.
pub struct Launcher<'a> {
    cuda: &'static Cuda,
    pub gpu: &'static Gpu,
    pub stream: &'a Stream,
    _guard: DeviceGuard<'static>,
}

impl<'a> Launcher<'a> {
    /// Runs `work` with a context's GPU current, and names the place in any error.
    pub fn on<T>(context: &'a DeviceContext, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let misplaced = || error!(Fatal, "a CUDA kernel was run without a GPU's stream");
        let on_place = || format!("on {}", context.place());
        let stream = context.stream().ok_or_else(misplaced)?;
        let device = stream.device();
        let driver: &'static dyn Any = device.driver();
        let cuda = driver.downcast_ref::<Cuda>().ok_or_else(misplaced)?;
        let gpu = cuda.gpu(device.place().index().unwrap_or(0));
        let launcher = Self { cuda, gpu, stream, _guard: device.guard().context(on_place)? };
        work(&launcher).context(on_place)
    }

    pub fn raw_stream(&self) -> CUstream {
        self.stream.handle().0.cast()
    }

    /// Queues one of our kernels. An empty grid queues nothing.
    ///
    /// # Safety
    /// The arguments must match the kernel's parameters in number, order and layout. Every address that the kernel
    /// computes from them must lie in memory that this GPU can reach, which stays valid until the kernel has run.
    pub unsafe fn launch(&self, function: &Function, grid: Grid, arguments: &[&dyn Argument]) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        let name = function.source.name();
        let loaded = function.loaded(self.gpu).context(|| format!("while loading the kernel {name}"))?;
        let mut addresses: SmallVec<[*mut c_void; 16]> =
            arguments.iter().map(|&argument| std::ptr::from_ref(argument).cast_mut().cast()).collect();
        // SAFETY: the stream is borrowed, the driver only reads the arguments, and the caller promises the rest.
        unsafe { loaded.launch(grid.blocks, THREADS as u32, self.raw_stream(), &mut addresses) }
            .context(|| format!("while launching the kernel {name}"))
    }

    /// Where a kernel on this stream reports bad data. The address is valid for as long as the stream is.
    pub fn fault(&self) -> Result<*const Fault> {
        let state = self.cuda.stream_state(self.stream.handle());
        Ok(std::ptr::from_ref(state.fault()?))
    }

    /// Runs `work` with sole use of what the libraries keep for this stream.
    pub fn with_libraries<T>(&self, work: impl FnOnce(&mut Libraries) -> Result<T>) -> Result<T> {
        let state = self.cuda.stream_state(self.stream.handle());
        let mut libraries = Libraries { state: state.libraries()?, stream: self.stream };
        work(&mut libraries)
    }
}

/// Sole use of one stream's scratch memory and cuDNN handle.
pub struct Libraries<'a> {
    state: LockGuard<'a, LibraryState>,
    stream: &'a Stream,
}

impl Libraries<'_> {
    /// Scratch memory. It stays valid for the work that is queued on the stream before this is called again.
    pub fn workspace(&mut self, bytes: usize) -> Result<*mut u8> {
        self.state.workspace(self.stream, bytes)
    }

    pub fn cudnn(&mut self) -> Result<&mut cudnn::Handle> {
        // SAFETY: `with_libraries` looked the state up by this stream.
        unsafe { self.state.cudnn(self.stream) }
    }
}
