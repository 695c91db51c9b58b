//! The entries for copies. The parent module has their safety contract. A range of the host's memory must
//! also stay valid until its copy has run, as it is touched only then.

use std::ffi::{c_int, c_void};

use plugin_abi::Status;
use plugin_abi::runtime::{Device, Stream as StreamHandle};

use super::streams::{perform, stream_of};
use crate::control::count_and_should_fail;
use crate::fault::Fault;
use crate::memory;

/// The stream of a copy that is done at once.
const AT_ONCE: StreamHandle = std::ptr::null_mut();

/// One end of a copy.
#[derive(Clone, Copy)]
enum Location {
    Host { address: usize },
    Device { index: usize, address: usize },
}

impl Location {
    fn host(address: *const c_void) -> Self {
        Self::Host { address: address as usize }
    }

    fn device(index: c_int, address: *const c_void) -> Self {
        Self::Device { index: index as usize, address: address as usize }
    }

    /// # Safety
    /// A location on the host must have `len` readable bytes.
    unsafe fn read(self, len: usize) -> Result<Vec<u8>, Fault> {
        match self {
            Self::Host { address } => {
                // SAFETY: the caller vouches for the range.
                Ok(unsafe { std::slice::from_raw_parts(address as *const u8, len) }.to_vec())
            }
            Self::Device { index, address } => memory::access(index, address, len, |range| range.to_vec()),
        }
    }

    /// # Safety
    /// A location on the host must have room for the bytes.
    unsafe fn write(self, bytes: &[u8]) -> Result<(), Fault> {
        match self {
            Self::Host { address } => {
                // SAFETY: the caller vouches for the range.
                unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
                Ok(())
            }
            Self::Device { index, address } => {
                memory::access(index, address, bytes.len(), |range| range.copy_from_slice(bytes))
            }
        }
    }
}

/// Copies `len` bytes. The `kind` is the name by which counters and settings know the copy.
///
/// # Safety
/// The stream must be live or null, and a range on the host must be valid until the copy has run.
unsafe fn copy(kind: &'static str, stream: StreamHandle, to: Location, from: Location, len: usize) -> Status {
    let should_fail = count_and_should_fail(kind);
    // SAFETY: the caller vouches for the stream.
    let stream = unsafe { stream_of(stream) };
    perform(stream, move || {
        if should_fail {
            return Err(Fault);
        }
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the host's ranges until now.
        unsafe { to.write(&from.read(len)?) }
    })
}

pub unsafe extern "C" fn to_device_on(
    device: Device,
    stream: StreamHandle,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the host passes a valid device, a live stream or null, and a range that outlasts the copy.
    unsafe { copy("h2d", stream, Location::device(*device, to), Location::host(from), len) }
}

pub unsafe extern "C" fn to_device(
    device: Device,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: both entries have the same contract.
    unsafe { to_device_on(device, AT_ONCE, to, from, len) }
}

pub unsafe extern "C" fn to_host_on(
    device: Device,
    stream: StreamHandle,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the host passes a valid device, a live stream or null, and a range that outlasts the copy.
    unsafe { copy("d2h", stream, Location::host(to), Location::device(*device, from), len) }
}

pub unsafe extern "C" fn to_host(device: Device, to: *mut c_void, from: *const c_void, len: usize) -> Status {
    // SAFETY: both entries have the same contract.
    unsafe { to_host_on(device, AT_ONCE, to, from, len) }
}

pub unsafe extern "C" fn within_device_on(
    device: Device,
    stream: StreamHandle,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the host passes a valid device, and a live stream or null.
    unsafe { copy("d2d", stream, Location::device(*device, to), Location::device(*device, from), len) }
}

pub unsafe extern "C" fn within_device(
    device: Device,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: both entries have the same contract.
    unsafe { within_device_on(device, AT_ONCE, to, from, len) }
}

pub unsafe extern "C" fn between_devices_on(
    target: Device,
    source: Device,
    stream: StreamHandle,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the host passes valid devices, and a live stream or null.
    unsafe { copy("p2p", stream, Location::device(*target, to), Location::device(*source, from), len) }
}

pub unsafe extern "C" fn between_devices(
    target: Device,
    source: Device,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: both entries have the same contract.
    unsafe { between_devices_on(target, source, AT_ONCE, to, from, len) }
}
