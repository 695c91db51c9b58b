//! A plugin's table of functions, as a driver. Where an entry is optional, its absence means what it does
//! in Paddle.

use std::ffi::{CStr, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use plugin_abi::runtime::{self as abi, InitPlugin, Interface, Params, RELEASES, VERSION};
use plugin_abi::xccl::Xccl;
use plugin_abi::{Status, status};

use super::registration::{self, Registration};
use super::shim::{Shim, loader_error};
use super::{elf, xccl};
use crate::comm::Communicator;
use crate::device::{Direction, Driver, Handle, Memory, Priority, Timestamp};
use crate::{Place, Result};

/// A plugin may clear its own, larger idea of a struct, so each gets far more room than any release has.
const ROOM: usize = 1024;
const MAX_DEVICES: usize = 1024;

pub(super) struct Plugin {
    pub shim: &'static Shim,
    pub kernels: Vec<Registration>,
    kind: Arc<str>,
    path: PathBuf,
    interface: Interface,
    xccl: Option<xccl::Library>,
}

/// The status of a call to an entry, or nothing if the entry is null. A device is given by its index.
macro_rules! try_call {
    ($plugin:expr, $entry:ident($($argument:expr),*)) => {
        $plugin.interface.$entry.map(|entry| {
            // SAFETY: `Driver`'s contract makes the arguments valid. The first call only checks their types.
            #[allow(unused_unsafe)]
            unsafe {
                if false {
                    entry($($argument),*);
                }
                $plugin.shim.call(stringify!($entry), entry as _, &[$($argument as usize),*])
            }
        }).transpose()
    };
}

/// Like `try_call`, but a status of failure is an error, and it tells whether there was an entry.
macro_rules! call {
    ($plugin:expr, $entry:ident $arguments:tt) => {
        try_call!($plugin, $entry $arguments).and_then(|status| check(concat!("the plugin's ", stringify!($entry)), status))
    };
}

pub(super) use {call, try_call};

#[derive(Clone, Copy)]
struct PluginStatus(Status);

impl crate::Status for PluginStatus {
    fn code(self) -> i64 {
        self.0.into()
    }

    fn meaning(self) -> String {
        match self.0 {
            status::FAILED => "C_FAILED: the device could not do it",
            status::ERROR => "C_ERROR: the call was wrong",
            status::INTERNAL_ERROR => "C_INTERNAL_ERROR: a fault in the plugin",
            _ => "not a C_Status",
        }
        .into()
    }

    fn is_success(self) -> bool {
        matches!(self.0, status::SUCCESS | status::WARNING)
    }
}

pub(super) fn check(call: &str, status: Option<Status>) -> Result<bool> {
    status.map_or(Ok(false), |status| enforce_success!(call, PluginStatus(status)).map(|()| true))
}

/// The interface takes a device as a pointer, which a plugin may keep for a callback. So they never move.
fn id(index: u32) -> abi::Device {
    static INDICES: std::sync::LazyLock<Box<[std::sync::atomic::AtomicI32]>> =
        std::sync::LazyLock::new(|| (0..MAX_DEVICES as c_int).map(Into::into).collect());
    INDICES[index as usize % MAX_DEVICES].as_ptr()
}

impl Plugin {
    pub fn load(path: &Path) -> Result<Self> {
        let shim = Shim::get()?;
        let (handshake, kernels) = registration::collect(|| {
            // SAFETY: the interface fixes the type of this symbol.
            let init = unsafe { *elf::open(path)?.get::<InitPlugin>("InitPlugin").map_err(loader_error)? };
            handshake(shim, init)
        });
        let (kind, interface, collectives) = handshake?;
        let is_usable = matches!(format!("{kind}:0").parse(), Ok(Place::Custom(..)));
        enforce!(is_usable, Unavailable, "its device type, {kind:?}, is not a name that a place can have");
        macro_rules! require {
            ($($entry:ident)*) => {
                $(enforce!(interface.$entry.is_some(), Unavailable, "it lacks {}", stringify!($entry));)*
            };
        }
        require!(set_device get_device create_event record_event destroy_event synchronize_event get_device_count);
        require!(get_device_list device_memory_allocate device_memory_deallocate);
        // Paddle would silently skip a copy that has no entry.
        require!(memory_copy_h2d memory_copy_d2h memory_copy_d2d);
        let kernels = kernels.into_iter().filter(|kernel| kernel.backend == kind).collect();
        Ok(Self {
            shim,
            kernels,
            kind: kind.into(),
            path: path.to_owned(),
            interface,
            xccl: xccl::Library::new(shim, collectives),
        })
    }

    pub fn place(&self, index: u32) -> Place {
        Place::Custom(self.kind.clone(), index)
    }

    /// Starts the plugin, and returns the indices of its devices.
    pub fn initialize(&self) -> Result<Vec<u32>> {
        let (mut count, mut indices) = (0, vec![0; MAX_DEVICES]);
        call!(self, initialize())?;
        call!(self, get_device_count(&raw mut count))?;
        enforce!((1..=MAX_DEVICES).contains(&count), Unavailable, "it reports {count} devices");
        call!(self, get_device_list(indices.as_mut_ptr()))?;
        indices.truncate(count);
        enforce!(
            indices.iter().all(|&index| index < MAX_DEVICES),
            Unavailable,
            "it lists the devices {indices:?}"
        );
        Ok(indices.into_iter().map(|index| index as u32).collect())
    }

    fn collectives(&self) -> Result<xccl::Library> {
        self.xccl.ok_or_else(|| error!(Unimplemented, "the plugin has no collectives"))
    }

    fn padded(&self, device: u32, bytes: usize) -> Result<usize> {
        let mut padding = 0;
        call!(self, device_extra_padding_size(id(device), &raw mut padding))?;
        Ok(bytes.saturating_add(padding))
    }

    /// A query answers with success or any other status. Without the entry, waiting makes the answer yes.
    fn is_done(status: Option<Status>, wait: impl FnOnce() -> Result<()>) -> Result<bool> {
        status.map_or_else(|| wait().map(|()| true), |status| Ok(status == status::SUCCESS))
    }
}

/// A plugin accepts a host if either size is its own, so the size of the parameters is offered as 0, and
/// each release's interface in turn. If it accepts several, its layout is unknown beyond their common part.
fn handshake(shim: &Shim, init: InitPlugin) -> Result<(String, Interface, Xccl)> {
    let mut accepted = Vec::new();
    for release in RELEASES {
        // Never freed, since a plugin may keep pointers to them.
        let [params, interface, kind, sub_kind] =
            [(); 4].map(|()| Box::leak(Box::new([0_usize; ROOM])).as_mut_ptr());
        let (params, interface) = (params.cast::<Params>(), interface.cast::<Interface>());
        // SAFETY: the buffers are zeroed, aligned and large enough, and zeros are valid for both structs.
        unsafe {
            (*interface).size = release.interface_size;
            params.write(Params {
                size: 0,
                interface,
                version: [0; 3],
                device_type: kind.cast(),
                sub_device_type: sub_kind.cast(),
            });
            shim.call("InitPlugin", init as _, &[params as usize])?;
            let Params { version: version @ [major, minor, patch], device_type, .. } = params.read();
            if version != [0; 3] {
                let is_known = version >= VERSION && major == VERSION[0];
                enforce!(
                    is_known,
                    Unavailable,
                    "it is for version {major}.{minor}.{patch} of the interface, not 0.1.1"
                );
                enforce!(!device_type.is_null(), Unavailable, "it gives no device type");
                let collectives = interface.byte_add(release.xccl_offset).cast::<Xccl>().read();
                accepted.push((
                    CStr::from_ptr(device_type).to_string_lossy().into_owned(),
                    *interface,
                    collectives,
                ));
            }
        }
    }
    if let Some((kind, interface, collectives)) = accepted.pop() {
        return Ok((kind, interface, if accepted.is_empty() { collectives } else { Xccl::default() }));
    }
    let names = RELEASES.map(|release| release.name).join(" or ");
    bail!(Unavailable, "it refuses the interface of Paddle {names}: build it against one of those")
}

impl Driver for Plugin {
    fn description(&self, _: u32) -> String {
        let mut names: Vec<_> = self.kernels.iter().map(|kernel| &kernel.name).collect();
        names.sort();
        names.dedup();
        format!("plugin {}, with {} kernels", self.path.display(), names.len())
    }

    fn start(&self, device: u32) -> Result<()> {
        call!(self, init_device(id(device))).map(drop)
    }

    fn current(&self) -> Result<u32> {
        let mut index: c_int = 0;
        call!(self, get_device(&raw mut index)).map(|_| index as u32)
    }

    fn set_current(&self, device: u32) -> Result<()> {
        call!(self, set_device(id(device))).map(drop)
    }

    fn synchronize_device(&self, device: u32) -> Result<()> {
        call!(self, synchronize_device(id(device))).map(drop)
    }

    fn allocate(&self, device: u32, _: Memory, bytes: usize) -> Result<NonNull<u8>> {
        let (mut block, size) = (null_mut::<c_void>(), self.padded(device, bytes)?);
        let status = try_call!(self, device_memory_allocate(id(device), &raw mut block, size))?;
        NonNull::new(block.cast()).filter(|_| status == Some(status::SUCCESS)).ok_or_else(|| {
            let (mut total, mut free) = (0, 0);
            let is_known =
                call!(self, device_memory_stats(id(device), &raw mut total, &raw mut free)).unwrap_or(false);
            let left = if is_known { format!(", with {free} of {total} free") } else { String::new() };
            error!(ResourceExhausted, "out of device memory: cannot allocate {size} bytes{left}")
        })
    }

    unsafe fn free(&self, device: u32, _: Memory, block: NonNull<u8>, bytes: usize) -> Result<()> {
        let (block, size) = (block.as_ptr().cast::<c_void>(), self.padded(device, bytes)?);
        call!(self, device_memory_deallocate(id(device), block, size)).map(drop)
    }

    fn create_stream(&self, device: u32, _: Priority) -> Result<Handle> {
        let mut stream: abi::Stream = null_mut();
        call!(self, create_stream(id(device), &raw mut stream)).map(|_| Handle(stream))
    }

    fn destroy_stream(&self, device: u32, stream: Handle) -> Result<()> {
        call!(self, destroy_stream(id(device), stream.0)).map(drop)
    }

    fn synchronize_stream(&self, device: u32, stream: Handle) -> Result<()> {
        call!(self, synchronize_stream(id(device), stream.0)).map(drop)
    }

    fn query_stream(&self, device: u32, stream: Handle) -> Result<bool> {
        Self::is_done(try_call!(self, query_stream(id(device), stream.0))?, || {
            self.synchronize_stream(device, stream)
        })
    }

    fn wait_event(&self, device: u32, stream: Handle, event: Handle) -> Result<()> {
        // Paddle does nothing without the entry, which is right only if the streams are not really separate.
        let is_queued = call!(self, stream_wait_event(id(device), stream.0, event.0))?;
        if is_queued { Ok(()) } else { self.synchronize_event(device, event) }
    }

    fn mark_time(&self, device: u32, stream: Handle, timestamp: Timestamp) -> Result<()> {
        unsafe extern "C" fn set(_: abi::Device, _: abi::Stream, timestamp: *mut c_void, _: *mut Status) {
            // SAFETY: it is the box made below, and a callback comes once.
            unsafe { Box::from_raw(timestamp.cast::<Timestamp>()) }.set();
        }
        if self.interface.stream_add_callback.is_none() {
            return self.synchronize_stream(device, stream).map(|()| timestamp.set());
        }
        let boxed = Box::into_raw(Box::new(timestamp)).cast::<c_void>();
        call!(self, stream_add_callback(id(device), stream.0, set as abi::Callback, boxed)).map(drop)
    }

    fn create_event(&self, device: u32) -> Result<Handle> {
        let mut event: abi::Event = null_mut();
        call!(self, create_event(id(device), &raw mut event)).map(|_| Handle(event))
    }

    fn destroy_event(&self, device: u32, event: Handle) -> Result<()> {
        call!(self, destroy_event(id(device), event.0)).map(drop)
    }

    fn record_event(&self, device: u32, stream: Handle, event: Handle) -> Result<()> {
        call!(self, record_event(id(device), stream.0, event.0)).map(drop)
    }

    fn synchronize_event(&self, device: u32, event: Handle) -> Result<()> {
        call!(self, synchronize_event(id(device), event.0)).map(drop)
    }

    fn query_event(&self, device: u32, event: Handle) -> Result<bool> {
        Self::is_done(try_call!(self, query_event(id(device), event.0))?, || {
            self.synchronize_event(device, event)
        })
    }

    unsafe fn copy(
        &self,
        device: u32,
        stream: Option<Handle>,
        direction: Direction,
        ends: (*mut u8, *const u8),
        bytes: usize,
    ) -> Result<()> {
        let (to, from) = (ends.0.cast::<c_void>(), ends.1.cast::<c_void>());
        if let Some(stream) = stream {
            let is_queued = match direction {
                _ if stream.0.is_null() => false,
                Direction::ToDevice => {
                    call!(self, async_memory_copy_h2d(id(device), stream.0, to, from, bytes))?
                }
                Direction::ToHost => {
                    call!(self, async_memory_copy_d2h(id(device), stream.0, to, from, bytes))?
                }
                Direction::Within => {
                    call!(self, async_memory_copy_d2d(id(device), stream.0, to, from, bytes))?
                }
            };
            if is_queued {
                return Ok(());
            }
            self.synchronize_stream(device, stream)?;
        }
        match direction {
            Direction::ToDevice => call!(self, memory_copy_h2d(id(device), to, from, bytes)),
            Direction::ToHost => call!(self, memory_copy_d2h(id(device), to, from, bytes)),
            Direction::Within => call!(self, memory_copy_d2d(id(device), to, from, bytes)),
        }
        .map(drop)
    }

    unsafe fn copy_between(
        &self,
        stream: Option<Handle>,
        target: (u32, *mut u8),
        source: (u32, *const u8),
        bytes: usize,
    ) -> Result<bool> {
        let (to, from) = (target.1.cast::<c_void>(), source.1.cast::<c_void>());
        match stream {
            Some(stream) if stream.0.is_null() => Ok(false),
            Some(stream) => {
                call!(self, async_memory_copy_p2p(id(target.0), id(source.0), stream.0, to, from, bytes))
            }
            None => call!(self, memory_copy_p2p(id(target.0), id(source.0), to, from, bytes)),
        }
    }

    fn has_communicator(&self) -> bool {
        self.xccl.is_some()
    }

    fn communicator_id(&self, is_new: bool) -> Result<Vec<u8>> {
        self.collectives()?.id(is_new)
    }

    fn communicator(&'static self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        self.collectives()?.join(id, rank, size)
    }
}
