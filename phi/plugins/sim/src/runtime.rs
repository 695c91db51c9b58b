//! The table of functions that a host calls.
//!
//! Every entry trusts the host to pass valid pointers, and handles that this plugin made and has not
//! destroyed. A stream's handle is a boxed `Arc<Stream>`, and an event's is a boxed `Event`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use plugin_abi::runtime::{Callback, Device, Interface};
use plugin_abi::{Status, status};

use crate::control::{count, is_doomed};
use crate::stream::{Point, Stream};
use crate::{DEVICES, Fault, lock, memory};

type Handle = *mut c_void;
type Event = Mutex<Option<Point>>;

thread_local! {
    static CURRENT: Cell<c_int> = const { Cell::new(0) };
}

/// An entry whose body may use `?`.
macro_rules! entry {
    (|$($name:ident: $type:ty),*| $body:expr) => {{
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        unsafe extern "C" fn entry($($name: $type),*) -> Status {
            // SAFETY: see the top of the module.
            let outcome: Result<(), Fault> = (|| unsafe {
                $body;
                Ok(())
            })();
            if outcome.is_ok() { status::SUCCESS } else { status::FAILED }
        }
        Some(entry)
    }};
}

pub(crate) use entry;

/// # Safety
/// The handle must be null, or one of a live stream.
pub unsafe fn stream_of<'a>(handle: Handle) -> Option<&'a Arc<Stream>> {
    // SAFETY: the caller vouches for it.
    unsafe { handle.cast::<Arc<Stream>>().as_ref() }
}

/// Queues work on a stream, or does it at once without one.
fn perform(
    stream: Option<&Arc<Stream>>,
    work: impl FnOnce() -> Result<(), Fault> + Send + 'static,
) -> Result<(), Fault> {
    let Some(stream) = stream else { return work() };
    stream.submit(work);
    Ok(())
}

/// Each end is an address, on a device or on the host. The host's memory is touched only when the copy runs.
///
/// # Safety
/// The stream must be as for [`stream_of`], and a range on the host must be valid until the copy is done.
unsafe fn copy(
    kind: &'static str,
    stream: Handle,
    to: (Option<c_int>, Handle),
    from: (Option<c_int>, *const c_void),
    len: usize,
) -> Result<(), Fault> {
    let ((target, to), (source, from), fails) =
        ((to.0, to.1 as usize), (from.0, from.1 as usize), is_doomed(kind));
    // SAFETY: the caller vouches for the stream and the host's ranges.
    unsafe {
        perform(stream_of(stream), move || {
            let bytes = match source {
                _ if fails => return Err(Fault),
                _ if len == 0 => return Ok(()),
                Some(device) => memory::access(device as usize, from, len, |bytes| bytes.to_vec())?,
                None => std::slice::from_raw_parts(from as *const u8, len).to_vec(),
            };
            match target {
                Some(device) => {
                    memory::access(device as usize, to, len, |range| range.copy_from_slice(&bytes))?
                }
                None => (to as *mut u8).copy_from(bytes.as_ptr(), len),
            }
            Ok(())
        })
    }
}

const AT_ONCE: Handle = std::ptr::null_mut();

#[rustfmt::skip]
pub fn interface(size: usize) -> Interface {
    Interface {
        size,
        get_device_count: entry!(|count: *mut usize| *count = DEVICES),
        get_device_list: entry!(|list: *mut usize| (0..DEVICES).for_each(|index| *list.add(index) = index)),
        set_device: entry!(|device: Device| CURRENT.set(*device)),
        get_device: entry!(|device: Device| *device = CURRENT.get()),
        synchronize_device: entry!(|device: Device|
            Stream::all_of(*device as usize).iter().map(|stream| stream.end().wait()).fold(Ok(()), Result::and)?),

        create_stream: entry!(|device: Device, stream: *mut Handle| {
            *stream = Box::into_raw(Box::new(Stream::open(*device as usize)?)).cast();
            count("streams", 1);
        }),
        destroy_stream: entry!(|_device: Device, stream: Handle| {
            Box::from_raw(stream.cast::<Arc<Stream>>()).close();
            count("streams", -1);
        }),
        synchronize_stream: entry!(|_device: Device, stream: Handle| stream_of(stream).map_or(Ok(()), Stream::synchronize)?),
        query_stream: entry!(|_device: Device, stream: Handle|
            stream_of(stream).is_none_or(|stream| stream.end().is_reached()).then_some(()).ok_or(Fault)?),
        stream_wait_event: entry!(|_device: Device, stream: Handle, event: Handle| {
            let point = lock(&*event.cast::<Event>()).clone();
            perform(stream_of(stream), move || point.map_or(Ok(()), |point| point.wait()))?;
        }),
        stream_add_callback: entry!(|device: Device, stream: Handle, callback: Callback, data: Handle| {
            let (mut index, handle, data) = (*device, stream as usize, data as usize);
            perform(stream_of(stream), move || {
                callback(&raw mut index, handle as Handle, data as Handle, &mut { status::SUCCESS });
                Ok(())
            })?;
        }),

        create_event: entry!(|_device: Device, event: *mut Handle| {
            *event = Box::into_raw(Box::<Event>::default()).cast();
            count("events", 1);
        }),
        destroy_event: entry!(|_device: Device, event: Handle| {
            drop(Box::from_raw(event.cast::<Event>()));
            count("events", -1);
        }),
        record_event: entry!(|_device: Device, stream: Handle, event: Handle| {
            *lock(&*event.cast::<Event>()) = stream_of(stream).map(Stream::end);
            count("record", 1);
        }),
        synchronize_event: entry!(|_device: Device, event: Handle| {
            let point = lock(&*event.cast::<Event>()).clone();
            point.map_or(Ok(()), |point| point.wait())?;
        }),
        query_event: entry!(|_device: Device, event: Handle|
            lock(&*event.cast::<Event>()).as_ref().is_none_or(Point::is_reached).then_some(()).ok_or(Fault)?),

        device_memory_allocate: entry!(|device: Device, block: *mut Handle, size: usize| {
            // Asking for one device's memory while another is current is a host's mistake.
            (*device == CURRENT.get()).then_some(()).ok_or(Fault)?;
            *block = memory::allocate(*device as usize, size)? as Handle;
        }),
        device_memory_deallocate: entry!(|device: Device, block: Handle, _size: usize| memory::free(*device as usize, block as usize)?),
        device_memory_stats: entry!(|device: Device, total: *mut usize, free: *mut usize| (*total, *free) = memory::stats(*device as usize)?),
        device_min_chunk_size: entry!(|_device: Device, size: *mut usize| *size = 256),

        memory_copy_h2d: entry!(|device: Device, to: Handle, from: *const c_void, len: usize|
            copy("h2d", AT_ONCE, (Some(*device), to), (None, from), len)?),
        memory_copy_d2h: entry!(|device: Device, to: Handle, from: *const c_void, len: usize|
            copy("d2h", AT_ONCE, (None, to), (Some(*device), from), len)?),
        memory_copy_d2d: entry!(|device: Device, to: Handle, from: *const c_void, len: usize|
            copy("d2d", AT_ONCE, (Some(*device), to), (Some(*device), from), len)?),
        memory_copy_p2p: entry!(|target: Device, source: Device, to: Handle, from: *const c_void, len: usize|
            copy("p2p", AT_ONCE, (Some(*target), to), (Some(*source), from), len)?),
        async_memory_copy_h2d: entry!(|device: Device, stream: Handle, to: Handle, from: *const c_void, len: usize|
            copy("h2d", stream, (Some(*device), to), (None, from), len)?),
        async_memory_copy_d2h: entry!(|device: Device, stream: Handle, to: Handle, from: *const c_void, len: usize|
            copy("d2h", stream, (None, to), (Some(*device), from), len)?),
        async_memory_copy_d2d: entry!(|device: Device, stream: Handle, to: Handle, from: *const c_void, len: usize|
            copy("d2d", stream, (Some(*device), to), (Some(*device), from), len)?),
        async_memory_copy_p2p: entry!(|target: Device, source: Device, stream: Handle, to: Handle, from: *const c_void, len: usize|
            copy("p2p", stream, (Some(*target), to), (Some(*source), from), len)?),
        ..Interface::default()
    }
}
