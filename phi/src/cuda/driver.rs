//! CUDA's driver interface, as a [`Driver`].

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::{self, CUcontext, CUdevice_attribute, CUresult};

use super::launch::{Modules, StreamState};
use super::library::{CUBLASLT, CUDNN, Code, DRIVER, NCCL, NVRTC};
use super::{blas, nccl};
use crate::comm::Communicator;
use crate::device::{Device, Direction, Driver, Handle, Memory, Priority, Timestamp};
use crate::foreign::foreign_text;
use crate::{ErrorKind, Place, Result, Status, lock};

const OLDEST_DRIVER: c_int = 12_000;
/// `CU_STREAM_PER_THREAD`, which waits for no other stream of ours.
const THREADS_OWN_STREAM: Handle = Handle(2 as _);

pub(super) struct Cuda {
    version: c_int,
    pub gpus: Vec<Gpu>,
    streams: Mutex<HashMap<usize, Arc<StreamState>>>,
}

pub(super) struct Gpu {
    device: sys::CUdevice,
    name: String,
    /// As in `sm_90`.
    pub architecture: c_int,
    /// The primary one, which other libraries in the process share. Retaining it is what starts the device.
    context: OnceLock<Result<Handle>>,
    pub modules: Modules,
    pub blas: OnceLock<Result<blas::Library>>,
}

fn show_version(version: c_int) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub(crate) fn discover() -> Result<Vec<Device>> {
    DRIVER.load()?;
    let version = fetch!(driver::cuDriverGetVersion())?;
    let [found, oldest] = [version, OLDEST_DRIVER].map(show_version);
    enforce!(
        version >= OLDEST_DRIVER,
        Unavailable,
        "the NVIDIA driver is for CUDA {found}, and {oldest} is needed"
    );
    call!(driver::cuInit(0))?;
    let count = fetch!(driver::cuDeviceGetCount())?;
    enforce!(count > 0, Unavailable, "the NVIDIA driver has no device");
    let gpus = (0..count).map(Gpu::new).collect::<Result<_>>()?;
    let cuda: &'static Cuda = Box::leak(Box::new(Cuda { version, gpus, streams: Mutex::default() }));
    Ok((0..count as u32).map(|index| Device::new(Place::Gpu(index), cuda)).collect())
}

impl Gpu {
    fn new(ordinal: c_int) -> Result<Self> {
        let (device, mut name) = (fetch!(driver::cuDeviceGet(ordinal))?, [0; 256]);
        call!(driver::cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, device))?;
        let attribute = |attribute| fetch!(driver::cuDeviceGetAttribute(attribute, device));
        let major: c_int = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let architecture =
            10 * major + attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let (context, modules, blas) = Default::default();
        // SAFETY: the buffer ends in a zero.
        let name = unsafe { foreign_text(name.as_ptr()) };
        Ok(Self { device, name, architecture, context, modules, blas })
    }
}

impl Cuda {
    fn context(&self, device: u32) -> Result<CUcontext> {
        let gpu = &self.gpus[device as usize];
        let retain = || {
            fetch!(driver::cuDevicePrimaryCtxRetain(gpu.device))
                .map(|context: CUcontext| Handle(context.cast()))
        };
        gpu.context.get_or_init(retain).clone().map(|context| context.0.cast())
    }

    pub fn state(&self, stream: Handle) -> Arc<StreamState> {
        lock(&self.streams).entry(stream.0.addr()).or_default().clone()
    }

    /// The driver's own blocking copies may return before the device has the data, so ours are a copy and a wait.
    fn on_stream(stream: Option<Handle>, copy: impl FnOnce(sys::CUstream) -> Result<()>) -> Result<()> {
        let queue = stream.unwrap_or(THREADS_OWN_STREAM).0.cast();
        copy(queue)?;
        if stream.is_none() { call!(driver::cuStreamSynchronize(queue)) } else { Ok(()) }
    }
}

fn is_done(call: &str, status: Code<CUresult>) -> Result<bool> {
    if status.0 == CUresult::CUDA_ERROR_NOT_READY as u32 {
        Ok(false)
    } else {
        status.check(call).map(|()| true)
    }
}

fn block_at(address: *mut c_void) -> Result<NonNull<u8>> {
    NonNull::new(address.cast()).ok_or_else(|| error!(External, "the NVIDIA driver gave a null block"))
}

impl Driver for Cuda {
    fn description(&self, device: u32) -> String {
        let libraries = [("NVRTC", &NVRTC), ("cuBLASLt", &CUBLASLT), ("cuDNN", &CUDNN), ("NCCL", &NCCL)];
        let states = libraries
            .map(|(name, library)| format!("{}{name}", if library.load().is_ok() { "" } else { "no " }));
        let Gpu { name, architecture, .. } = &self.gpus[device as usize];
        format!("{name}, sm_{architecture}, CUDA {}; {}", show_version(self.version), states.join(", "))
    }

    fn start(&self, device: u32) -> Result<()> {
        self.context(device).map(drop)
    }

    fn current(&self) -> Result<u32> {
        let context: CUcontext = fetch!(driver::cuCtxGetCurrent())?;
        let device = if context.is_null() { 0 } else { fetch!(driver::cuCtxGetDevice())? };
        Ok(self.gpus.iter().position(|gpu| gpu.device == device).unwrap_or(0) as u32)
    }

    fn set_current(&self, device: u32) -> Result<()> {
        self.enter(device).map(drop)
    }

    /// What was current may be nothing, or another library's context.
    fn enter(&self, device: u32) -> Result<Option<usize>> {
        let (previous, own): (CUcontext, _) = (fetch!(driver::cuCtxGetCurrent())?, self.context(device)?);
        (previous != own).then(|| call!(driver::cuCtxSetCurrent(own)).map(|()| previous as usize)).transpose()
    }

    fn leave(&self, previous: usize) -> Result<()> {
        call!(driver::cuCtxSetCurrent(previous as CUcontext))
    }

    fn synchronize_device(&self, _: u32) -> Result<()> {
        call!(driver::cuCtxSynchronize())
    }

    fn allocate(&self, _: u32, memory: Memory, bytes: usize) -> Result<NonNull<u8>> {
        let block = match memory {
            Memory::Device => fetch!(driver::cuMemAlloc_v2(bytes)).map(|address: u64| address as *mut c_void),
            Memory::Pinned => fetch!(driver::cuMemHostAlloc(bytes, sys::CU_MEMHOSTALLOC_PORTABLE)),
        };
        block.and_then(block_at).map_err(|error| {
            let (mut free, mut total) = (0, 0);
            let is_full = memory == Memory::Device && error.kind() == ErrorKind::ResourceExhausted;
            match is_full && call!(driver::cuMemGetInfo_v2(&raw mut free, &raw mut total)).is_ok() {
                true => error.context(format!("while allocating {bytes} bytes, with {free} of {total} free")),
                false => error.context(format!("while allocating {bytes} bytes")),
            }
        })
    }

    unsafe fn free(&self, _: u32, memory: Memory, block: NonNull<u8>, _: usize) -> Result<()> {
        match memory {
            Memory::Device => call!(driver::cuMemFree_v2(block.as_ptr() as u64)),
            Memory::Pinned => call!(driver::cuMemFreeHost(block.as_ptr().cast())),
        }
    }

    fn create_stream(&self, _: u32, priority: Priority) -> Result<Handle> {
        let (mut lowest, mut highest) = (0, 0);
        call!(driver::cuCtxGetStreamPriorityRange(&raw mut lowest, &raw mut highest))?;
        let priority = if priority == Priority::High { highest } else { lowest };
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        fetch!(driver::cuStreamCreateWithPriority(flags, priority))
            .map(|stream: sys::CUstream| Handle(stream.cast()))
    }

    fn destroy_stream(&self, _: u32, stream: Handle) -> Result<()> {
        let state = lock(&self.streams).remove(&stream.0.addr());
        drop(state);
        call!(driver::cuStreamDestroy_v2(stream.0.cast()))
    }

    fn synchronize_stream(&self, _: u32, stream: Handle) -> Result<()> {
        call!(driver::cuStreamSynchronize(stream.0.cast()))?;
        self.state(stream).take_fault()
    }

    fn query_stream(&self, _: u32, stream: Handle) -> Result<bool> {
        is_done("cuStreamQuery", try_call!(driver::cuStreamQuery(stream.0.cast()))?)
    }

    fn wait_event(&self, _: u32, stream: Handle, event: Handle) -> Result<()> {
        call!(driver::cuStreamWaitEvent(stream.0.cast(), event.0.cast(), 0))
    }

    fn mark_time(&self, _: u32, stream: Handle, timestamp: Timestamp) -> Result<()> {
        unsafe extern "C" fn set(timestamp: *mut c_void) {
            // SAFETY: it is the box made below, and a callback comes once.
            unsafe { Box::from_raw(timestamp.cast::<Timestamp>()) }.set();
        }
        call!(driver::cuLaunchHostFunc(stream.0.cast(), Some(set), Box::into_raw(Box::new(timestamp)).cast()))
    }

    fn create_event(&self, _: u32) -> Result<Handle> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        fetch!(driver::cuEventCreate(flags)).map(|event: sys::CUevent| Handle(event.cast()))
    }

    fn destroy_event(&self, _: u32, event: Handle) -> Result<()> {
        call!(driver::cuEventDestroy_v2(event.0.cast()))
    }

    fn record_event(&self, _: u32, stream: Handle, event: Handle) -> Result<()> {
        call!(driver::cuEventRecord(event.0.cast(), stream.0.cast()))
    }

    fn synchronize_event(&self, _: u32, event: Handle) -> Result<()> {
        call!(driver::cuEventSynchronize(event.0.cast()))
    }

    fn query_event(&self, _: u32, event: Handle) -> Result<bool> {
        is_done("cuEventQuery", try_call!(driver::cuEventQuery(event.0.cast()))?)
    }

    unsafe fn copy(
        &self,
        _: u32,
        stream: Option<Handle>,
        direction: Direction,
        (to, from): (*mut u8, *const u8),
        bytes: usize,
    ) -> Result<()> {
        Self::on_stream(stream, |stream| match direction {
            Direction::ToDevice => call!(driver::cuMemcpyHtoDAsync_v2(to as u64, from.cast(), bytes, stream)),
            Direction::ToHost => call!(driver::cuMemcpyDtoHAsync_v2(to.cast(), from as u64, bytes, stream)),
            Direction::Within => call!(driver::cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, stream)),
        })
    }

    unsafe fn copy_between(
        &self,
        stream: Option<Handle>,
        target: (u32, *mut u8),
        source: (u32, *const u8),
        bytes: usize,
    ) -> Result<bool> {
        let (to, from) = (self.context(target.0)?, self.context(source.0)?);
        let copy = |stream| {
            call!(driver::cuMemcpyPeerAsync(target.1 as u64, to, source.1 as u64, from, bytes, stream))
        };
        Self::on_stream(stream, copy).map(|()| true)
    }

    unsafe fn export(&self, _: u32, block: NonNull<u8>) -> Result<Vec<u8>> {
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        call!(driver::cuIpcGetMemHandle(&raw mut handle, block.as_ptr() as u64))?;
        Ok(bytemuck::cast_slice(&handle.reserved).to_vec())
    }

    fn import(&self, _: u32, handle: &[u8]) -> Result<NonNull<u8>> {
        let reserved = bytemuck::cast_slice(handle).try_into();
        let handle = sys::CUipcMemHandle {
            reserved: reserved.map_err(|_| error!(InvalidArgument, "a CUDA handle has 64 bytes"))?,
        };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        fetch!(driver::cuIpcOpenMemHandle_v2(handle, flags)).and_then(|address: u64| block_at(address as _))
    }

    unsafe fn close(&self, _: u32, block: NonNull<u8>) -> Result<()> {
        call!(driver::cuIpcCloseMemHandle(block.as_ptr() as u64))
    }

    fn has_communicator(&self) -> bool {
        NCCL.load().is_ok()
    }

    fn communicator_id(&self, is_new: bool) -> Result<Vec<u8>> {
        nccl::id(is_new)
    }

    fn communicator(&'static self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        nccl::join(id, rank, size)
    }
}
