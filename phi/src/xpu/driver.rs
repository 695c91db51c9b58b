//! Kunlun's runtime, as a [`Driver`].

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Mutex, OnceLock};

use super::ipc::Ipc;
use super::library::{XreStatus, bkcl, open, xre};
use crate::comm::Communicator;
use crate::device::{Device, Direction, Driver, Handle, Memory, Priority, Timestamp};
use crate::{Context, Place, Result, lock};

const VISIBLE_VARIABLE: &str = "XPU_VISIBLE_DEVICES";
/// The runtime numbers simulated devices from here.
const FIRST_SIMULATOR: c_int = 64;

type CopyAsync =
    unsafe extern "C" fn(*mut c_void, *const c_void, u64, xre::XPUMemcpyKind, xre::XPUStream) -> c_int;

pub(super) struct Xpu {
    xre: xre::Functions,
    /// Only some releases have it, and some of those do not declare it.
    copy_async: Option<CopyAsync>,
    bkcl: OnceLock<Result<bkcl::Functions>>,
    ipc: OnceLock<Result<Ipc>>,
    /// The runtime waits for one stream at a time, so waiting for a device needs a list of its streams.
    streams: Mutex<Vec<Arc<OwnedStream>>>,
    /// What it does with an event that was never recorded is not documented.
    recorded: Mutex<HashSet<usize>>,
}

/// It is destroyed when nobody waits for it any more.
struct OwnedStream {
    device: u32,
    handle: Handle,
    destroy: Option<unsafe extern "C" fn(xre::XPUStream) -> c_int>,
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: the runtime made it, and this is its last user.
        self.destroy.map(|destroy| unsafe { destroy(self.handle.0.cast()) });
    }
}

macro_rules! xre {
    ($xpu:expr, $($call:tt)*) => { call!($xpu.xre, XreStatus, $($call)*) };
}

pub(crate) fn discover() -> Result<Vec<Device>> {
    // The runtime renumbers the devices in the list itself. As in Paddle, a blank list hides them all.
    if let Ok(list) = std::env::var(VISIBLE_VARIABLE) {
        enforce!(!list.trim_matches(['"', ' ']).is_empty(), Unavailable, "{VISIBLE_VARIABLE} is blank");
        let is_valid = list.split(',').all(|id| id.trim().parse::<u32>().is_ok());
        enforce!(is_valid, Unavailable, "{VISIBLE_VARIABLE} is {list:?}, not numbers separated by commas");
    }
    let library = open("libxpurt.so")?;
    // SAFETY: the symbols have the types that the SDK gives them.
    let (copy_async, xre) = unsafe {
        (library.get("xpu_memcpy_async").ok().map(|symbol| *symbol), xre::Functions::from_library(library))
    };
    let (xre, (bkcl, ipc, streams, recorded)) =
        (xre.map_err(|why| error!(Unavailable, "{why}"))?, Default::default());
    let (xpu, mut count): (&'static Xpu, _) =
        (Box::leak(Box::new(Xpu { xre, copy_async, bkcl, ipc, streams, recorded })), 0);
    xre!(xpu, xpu_device_count(&raw mut count))?;
    enforce!(count > 0, Unavailable, "the XPU runtime has no device");
    Ok((0..count as u32).map(|index| Device::new(Place::Xpu(index), xpu)).collect())
}

impl Xpu {
    fn bkcl(&self) -> Result<&bkcl::Functions> {
        let load = || {
            // SAFETY: the symbols have the types that the SDK gives them.
            unsafe { bkcl::Functions::from_library(open("libbkcl.so")?) }
                .map_err(|why| error!(Unavailable, "{why}"))
        };
        self.bkcl.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    fn ipc(&self) -> Result<&Ipc> {
        let runtime =
            self.xre.xpu_malloc.as_ref().ok().and_then(|&function| crate::foreign::file_of(function as _));
        self.ipc.get_or_init(|| Ipc::beside(&runtime.unwrap_or_default())).as_ref().map_err(Clone::clone)
    }

    fn is_recorded(&self, event: Handle) -> bool {
        lock(&self.recorded).contains(&event.0.addr())
    }
}

impl Driver for Xpu {
    fn description(&self, device: u32) -> String {
        let (mut major, mut minor, mut model) = (0, 0, 0);
        let _ = xre!(self, xpu_get_runtime_version(&raw mut major, &raw mut minor));
        let _ = xre!(self, xpu_device_get_attr(&raw mut model, xre::XPUATTR_MODEL, device as c_int));
        let has = |is_found: bool| if is_found { "" } else { "no " };
        let [bkcl, ipc] = [self.bkcl().is_ok(), self.ipc().is_ok()].map(has);
        format!(
            "Kunlun model {model}, XRE {major}.{minor}; {bkcl}BKCL, {ipc}IPC; operators compute on the CPU"
        )
    }

    fn start(&self, _: u32) -> Result<()> {
        Ok(())
    }

    fn current(&self) -> Result<u32> {
        let mut device = 0;
        xre!(self, xpu_current_device(&raw mut device)).map(|()| (device % FIRST_SIMULATOR) as u32)
    }

    fn set_current(&self, device: u32) -> Result<()> {
        xre!(self, xpu_set_device(device as c_int))
    }

    fn synchronize_device(&self, device: u32) -> Result<()> {
        let streams: Vec<_> =
            lock(&self.streams).iter().filter(|stream| stream.device == device).cloned().collect();
        let handles = streams.iter().map(|stream| stream.handle).chain([Handle(null_mut())]);
        handles.map(|stream| self.synchronize_stream(device, stream)).fold(Ok(()), Result::and)
    }

    fn allocate(&self, _: u32, _: Memory, bytes: usize) -> Result<NonNull<u8>> {
        let mut block = null_mut();
        xre!(self, xpu_malloc(&raw mut block, bytes as u64, xre::XPU_MEM_MAIN))
            .context(|| format!("while allocating {bytes} bytes"))?;
        NonNull::new(block.cast()).ok_or_else(|| error!(External, "xpu_malloc gave a null block"))
    }

    unsafe fn free(&self, _: u32, _: Memory, block: NonNull<u8>, _: usize) -> Result<()> {
        xre!(self, xpu_free(block.as_ptr().cast()))
    }

    fn create_stream(&self, device: u32, _: Priority) -> Result<Handle> {
        let mut stream = null_mut();
        xre!(self, xpu_stream_create(&raw mut stream))?;
        let (handle, destroy) = (Handle(stream.cast()), self.xre.xpu_stream_destroy.as_ref().ok().copied());
        lock(&self.streams).push(Arc::new(OwnedStream { device, handle, destroy }));
        Ok(handle)
    }

    fn destroy_stream(&self, _: u32, stream: Handle) -> Result<()> {
        lock(&self.streams).retain(|owned| owned.handle != stream);
        Ok(())
    }

    fn synchronize_stream(&self, _: u32, stream: Handle) -> Result<()> {
        xre!(self, xpu_wait(stream.0.cast()))
    }

    /// The runtime has no way to ask without waiting.
    fn query_stream(&self, device: u32, stream: Handle) -> Result<bool> {
        self.synchronize_stream(device, stream).map(|()| true)
    }

    fn wait_event(&self, _: u32, stream: Handle, event: Handle) -> Result<()> {
        if self.is_recorded(event) {
            xre!(self, xpu_stream_wait_event(stream.0.cast(), event.0.cast()))
        } else {
            Ok(())
        }
    }

    fn mark_time(&self, device: u32, stream: Handle, timestamp: Timestamp) -> Result<()> {
        self.synchronize_stream(device, stream).map(|()| timestamp.set())
    }

    fn create_event(&self, _: u32) -> Result<Handle> {
        let mut event = null_mut();
        xre!(self, xpu_event_create(&raw mut event)).map(|()| Handle(event.cast()))
    }

    fn destroy_event(&self, _: u32, event: Handle) -> Result<()> {
        lock(&self.recorded).remove(&event.0.addr());
        xre!(self, xpu_event_destroy(event.0.cast()))
    }

    fn record_event(&self, _: u32, stream: Handle, event: Handle) -> Result<()> {
        xre!(self, xpu_event_record(event.0.cast(), stream.0.cast()))?;
        lock(&self.recorded).insert(event.0.addr());
        Ok(())
    }

    fn synchronize_event(&self, _: u32, event: Handle) -> Result<()> {
        if self.is_recorded(event) { xre!(self, xpu_event_wait(event.0.cast())) } else { Ok(()) }
    }

    fn query_event(&self, device: u32, event: Handle) -> Result<bool> {
        self.synchronize_event(device, event).map(|()| true)
    }

    unsafe fn copy(
        &self,
        device: u32,
        stream: Option<Handle>,
        direction: Direction,
        (to, from): (*mut u8, *const u8),
        bytes: usize,
    ) -> Result<()> {
        let kind = match direction {
            Direction::ToDevice => xre::XPU_HOST_TO_DEVICE,
            Direction::ToHost => xre::XPU_DEVICE_TO_HOST,
            Direction::Within => xre::XPU_DEVICE_TO_DEVICE,
        };
        if let (Some(stream), Some(xpu_memcpy_async)) = (stream, self.copy_async) {
            // SAFETY: the caller vouches for both ranges.
            let status =
                unsafe { xpu_memcpy_async(to.cast(), from.cast(), bytes as u64, kind, stream.0.cast()) };
            return enforce_success!("xpu_memcpy_async", XreStatus(status));
        }
        // The plain copy waits for no stream.
        stream.map_or(Ok(()), |stream| self.synchronize_stream(device, stream))?;
        xre!(self, xpu_memcpy(to.cast(), from.cast(), bytes as u64, kind))
    }

    unsafe fn copy_between(
        &self,
        stream: Option<Handle>,
        target: (u32, *mut u8),
        source: (u32, *const u8),
        bytes: usize,
    ) -> Result<bool> {
        stream.map_or(Ok(()), |stream| self.synchronize_stream(0, stream))?;
        xre!(
            self,
            xpu_memcpy_peer(
                target.0 as c_int,
                target.1.cast(),
                source.0 as c_int,
                source.1.cast(),
                bytes as u64
            )
        )
        .map(|()| true)
    }

    unsafe fn export(&self, _: u32, block: NonNull<u8>) -> Result<Vec<u8>> {
        self.ipc()?.export(block)
    }

    fn import(&self, _: u32, handle: &[u8]) -> Result<NonNull<u8>> {
        self.ipc()?.import(handle)
    }

    unsafe fn close(&self, _: u32, block: NonNull<u8>) -> Result<()> {
        self.ipc()?.close(block)
    }

    fn has_communicator(&self) -> bool {
        self.bkcl().is_ok()
    }

    fn communicator_id(&self, is_new: bool) -> Result<Vec<u8>> {
        super::bkcl::id(self.bkcl()?, is_new)
    }

    fn communicator(&'static self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        super::bkcl::join(self.bkcl()?, id, rank, size)
    }
}
