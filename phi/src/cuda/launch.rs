//! Launching our own kernels.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::fmt::Display;
use std::ptr::null_mut;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::cudnn::sys::cudnnContext;
use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CUfunction, CUmodule};

use super::compile::Compiler;
use super::driver::{Cuda, Gpu};
use super::library::{NVRTC, Owned};
use crate::device::{DeviceGuard, Handle, Stream};
use crate::kernel::Decline;
use crate::memory::{Allocation, Allocator};
use crate::{Context, DeviceContext, Result, lock};

/// Of a block. `common.cuh` says the same.
pub(super) const THREADS: usize = 256;

/// A kernel, with the definitions that specialise it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelSource {
    name: &'static str,
    files: &'static [&'static str],
    definitions: String,
}

impl KernelSource {
    pub(super) fn new(name: &'static str, files: &'static [&'static str]) -> Self {
        Self { name, files, definitions: String::new() }
    }

    pub(super) fn define(mut self, name: &str, value: impl Display) -> Self {
        self.definitions += &format!("#define {name} {value}\n");
        self
    }

    /// The kernel's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// All that the compiler gets.
    pub fn text(&self) -> String {
        [&[&self.definitions, include_str!("kernels/common.cuh")], self.files].concat().join("\n")
    }
}

/// The kernels that one GPU has loaded. Models have most of them in common, so they are never unloaded.
#[derive(Default)]
pub(super) struct Modules(Mutex<HashMap<KernelSource, Handle>>);

/// A kernel that is compiled when it is first launched, so that looking at a model costs nothing.
pub(super) struct Function {
    source: KernelSource,
    loaded: OnceLock<Handle>,
}

impl Function {
    /// Without NVRTC a model would quietly run on the CPU, so that is an error and not a fallback.
    pub fn new(source: KernelSource) -> Result<Self, Decline> {
        NVRTC.load()?;
        Ok(Self { source, loaded: OnceLock::new() })
    }

    fn load(&self, gpu: &Gpu) -> Result<Handle> {
        let mut modules = lock(&gpu.modules.0);
        if let Some(&function) = modules.get(&self.source) {
            return Ok(function);
        }
        let image = Compiler::new(gpu.architecture)?.cached(&self.source.text())?;
        let module: CUmodule = fetch!(driver::cuModuleLoadData(image.as_ptr().cast()))
            .context(|| "the NVIDIA driver may be older than NVRTC".into())?;
        let name = CString::new(self.source.name).unwrap_or_default();
        let function: CUfunction = fetch!(driver::cuModuleGetFunction(module, name.as_ptr()))?;
        Ok(*modules.entry(self.source.clone()).or_insert(Handle(function.cast())))
    }
}

/// What a kernel writes when its data is wrong. It is in pinned memory, and is read after each wait.
#[repr(C)]
pub(super) struct Fault {
    kind: AtomicI64,
    value: AtomicI64,
    limit: AtomicI64,
}

/// What the kernels on one stream have in common. Each part is made at first use.
#[derive(Default)]
pub(super) struct StreamState {
    fault: OnceLock<Result<Owned<Fault>>>,
    workspace: Mutex<Option<Allocation>>,
    pub dnn: OnceLock<Result<Owned<cudnnContext>>>,
}

impl StreamState {
    pub fn take_fault(&self) -> Result<()> {
        let Some(Ok(fault)) = self.fault.get() else { return Ok(()) };
        // SAFETY: it is initialised host memory that lives as long as its owner.
        let Fault { kind, value, limit } = unsafe { &*fault.raw };
        let (value, limit) = (value.load(SeqCst), limit.load(SeqCst));
        match kind.swap(0, SeqCst) {
            0 => Ok(()),
            1 => bail!(OutOfRange, "index {value} is outside a table of {limit} rows"),
            _ => bail!(InvalidArgument, "integer division of {value} by zero"),
        }
    }
}

/// The argument of a kernel: a value that has the layout of its parameter.
pub(super) trait Argument {}

impl Argument for i32 {}
impl Argument for i64 {}
impl Argument for f32 {}
impl<T> Argument for *mut T {}

/// A stream whose GPU is current.
pub(super) struct Launcher<'a> {
    cuda: &'static Cuda,
    pub gpu: &'static Gpu,
    pub stream: &'a Stream,
    _current: DeviceGuard<'static>,
}

impl<'a> Launcher<'a> {
    /// Runs `work` on a context's stream, and names the place in any error.
    pub fn on(context: &'a DeviceContext, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let misplaced = || error!(Fatal, "a CUDA kernel was run without a GPU's stream");
        let stream = context.stream().ok_or_else(misplaced)?;
        let cuda = (stream.device().driver() as &dyn Any).downcast_ref::<Cuda>().ok_or_else(misplaced)?;
        let gpu = &cuda.gpus[context.place().index().unwrap_or(0) as usize];
        let outcome =
            stream.device().guard().and_then(|_current| work(&Self { cuda, gpu, stream, _current }));
        outcome.context(|| format!("on {}", context.place()))
    }

    /// Queues at least `threads` threads, in whole blocks.
    pub fn launch(&self, function: &Function, threads: usize, arguments: &[&dyn Argument]) -> Result<()> {
        let (blocks, name) = (index(threads.div_ceil(THREADS))? as u32, function.source.name);
        if blocks == 0 {
            return Ok(());
        }
        let loaded = function.loaded.get().copied().map_or_else(|| function.load(self.gpu), Ok);
        let loaded = loaded.context(|| format!("while loading the kernel {name}"))?;
        let (function, stream) =
            (function.loaded.get_or_init(|| loaded).0.cast(), self.stream.handle().0.cast());
        let mut addresses: smallvec::SmallVec<[*mut c_void; 16]> =
            arguments.iter().map(|&argument| std::ptr::from_ref(argument).cast_mut().cast()).collect();
        let width = THREADS as u32;
        call!(driver::cuLaunchKernel(
            function,
            blocks,
            1,
            1,
            width,
            1,
            1,
            0,
            stream,
            addresses.as_mut_ptr(),
            null_mut()
        ))
        .context(|| format!("while launching the kernel {name}"))
    }

    pub fn state(&self) -> Arc<StreamState> {
        self.cuda.state(self.stream.handle())
    }

    /// Where a kernel reports bad data. With unified addressing, a GPU uses the host's address for it.
    pub fn fault(&self) -> Result<*mut Fault> {
        let make = || {
            let raw: *mut c_void =
                fetch!(driver::cuMemHostAlloc(size_of::<Fault>(), CU_MEMHOSTALLOC_DEVICEMAP))?;
            // SAFETY: the block is new, and has this size.
            unsafe { raw.write_bytes(0, size_of::<Fault>()) };
            Ok(Owned::new(raw.cast::<Fault>(), |raw| call!(driver::cuMemFreeHost(raw.cast()))))
        };
        self.state().fault.get_or_init(make).as_ref().map(|fault| fault.raw).map_err(Clone::clone)
    }

    /// Scratch memory for the next kernel on this stream.
    pub fn workspace(&self, bytes: usize) -> Result<*mut c_void> {
        let state = self.state();
        let mut workspace = lock(&state.workspace);
        if workspace.as_ref().map_or(0, Allocation::size) < bytes {
            workspace.take().into_iter().for_each(|old| old.record_stream(self.stream));
            *workspace = Some(self.stream.device().allocator().allocate(bytes)?);
        }
        Ok(workspace.as_ref().map_or(null_mut(), |block| block.start().as_ptr().cast()))
    }
}

/// The kernels count in 32 bits, since a GPU divides wider numbers many times slower.
pub(super) fn index(count: usize) -> Result<i32> {
    i32::try_from(count)
        .map_err(|_| error!(ResourceExhausted, "{count} exceeds a GPU kernel's limit of 2^31 elements"))
}

/// What a library has worked out for the shapes that a kernel has met.
pub(super) struct Plans<K, P>(Mutex<Vec<(K, Arc<P>)>>);

impl<K: PartialEq, P> Plans<K, P> {
    const CAPACITY: usize = 32;

    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, key: K, make: impl FnOnce(&K) -> Result<P>) -> Result<Arc<P>> {
        let mut plans = lock(&self.0);
        if let Some((_, plan)) = plans.iter().find(|(known, _)| *known == key) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(make(&key)?);
        plans.truncate(Self::CAPACITY - 1);
        plans.insert(0, (key, plan.clone()));
        Ok(plan)
    }
}
