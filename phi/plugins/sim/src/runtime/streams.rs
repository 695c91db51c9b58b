//! The entries for streams. The parent module has their safety contract.
//!
//! A stream's handle is a boxed `Arc<Stream>`.

use std::ffi::c_void;
use std::sync::Arc;

use plugin_abi::runtime::{Callback, Device, Stream as StreamHandle};
use plugin_abi::{Status, status};

use crate::control::count;
use crate::fault::{Fault, status_of};
use crate::stream::Stream;

/// The stream that a handle stands for, unless it is null.
///
/// # Safety
/// The handle must be null, or that of a stream which is not destroyed during `'a`.
pub unsafe fn stream_of<'a>(handle: StreamHandle) -> Option<&'a Arc<Stream>> {
    // SAFETY: `create` made the handle from a box of this type.
    unsafe { handle.cast::<Arc<Stream>>().as_ref() }
}

/// Queues work on a stream, or does it at once if there is none.
pub fn perform(
    stream: Option<&Arc<Stream>>,
    work: impl FnOnce() -> Result<(), Fault> + Send + 'static,
) -> Status {
    let Some(stream) = stream else { return status_of(work()) };
    stream.submit(work);
    status::SUCCESS
}

pub unsafe extern "C" fn create(device: Device, handle: *mut StreamHandle) -> Status {
    // SAFETY: the host passes a valid device.
    let device = unsafe { *device };
    let Ok(stream) = Stream::open(device as usize) else { return status::FAILED };
    // SAFETY: the host passes a place for the handle.
    unsafe { handle.write(Box::into_raw(Box::new(stream)).cast()) };
    count("streams", 1);
    status::SUCCESS
}

pub unsafe extern "C" fn destroy(_device: Device, handle: StreamHandle) -> Status {
    // SAFETY: `create` made the handle from a box of this type, and the host gives it up.
    let stream = unsafe { Box::from_raw(handle.cast::<Arc<Stream>>()) };
    stream.close();
    count("streams", -1);
    status::SUCCESS
}

pub unsafe extern "C" fn synchronize(_device: Device, handle: StreamHandle) -> Status {
    // SAFETY: the host passes a live stream or null.
    let Some(stream) = (unsafe { stream_of(handle) }) else { return status::SUCCESS };
    status_of(stream.synchronize())
}

/// Succeeds if the stream has no work left.
pub unsafe extern "C" fn query(_device: Device, handle: StreamHandle) -> Status {
    // SAFETY: the host passes a live stream or null.
    let stream = unsafe { stream_of(handle) };
    if stream.is_none_or(|stream| stream.end().is_reached()) { status::SUCCESS } else { status::FAILED }
}

pub unsafe extern "C" fn add_callback(
    device: Device,
    handle: StreamHandle,
    callback: Callback,
    data: *mut c_void,
) -> Status {
    // SAFETY: the host passes a valid device.
    let mut device = unsafe { *device };
    // SAFETY: the host passes a live stream or null.
    let stream = unsafe { stream_of(handle) };
    // The pointers cross to the stream's thread as numbers.
    let handle = handle as usize;
    let data = data as usize;
    perform(stream, move || {
        let mut ignored = status::SUCCESS;
        // SAFETY: the host asked for this call with this data, and the other two pointers are to locals.
        unsafe { callback(&raw mut device, handle as StreamHandle, data as *mut c_void, &raw mut ignored) };
        Ok(())
    })
}
