//! The entries for events. The parent module has their safety contract.
//!
//! An event's handle is a boxed [`Event`].

use std::sync::Mutex;

use plugin_abi::runtime::{Device, Event as EventHandle, Stream as StreamHandle};
use plugin_abi::{Status, status};

use super::streams::{perform, stream_of};
use crate::control::count;
use crate::fault::{Fault, lock, status_of};
use crate::stream::{Point, Stream};

/// The point that an event last recorded. An event without one counts as complete.
type Event = Mutex<Option<Point>>;

/// A copy of the point that an event holds now, which recording the event again does not change.
///
/// # Safety
/// The handle must be that of a live event.
unsafe fn recorded_point(handle: EventHandle) -> Option<Point> {
    // SAFETY: `create` made the handle from a box of this type.
    lock(unsafe { &*handle.cast::<Event>() }).clone()
}

fn wait_for(point: Option<Point>) -> Result<(), Fault> {
    point.map_or(Ok(()), |point| point.wait())
}

pub unsafe extern "C" fn create(_device: Device, handle: *mut EventHandle) -> Status {
    // SAFETY: the host passes a place for the handle.
    unsafe { handle.write(Box::into_raw(Box::<Event>::default()).cast()) };
    count("events", 1);
    status::SUCCESS
}

pub unsafe extern "C" fn destroy(_device: Device, handle: EventHandle) -> Status {
    // SAFETY: `create` made the handle from a box of this type, and the host gives it up.
    drop(unsafe { Box::from_raw(handle.cast::<Event>()) });
    count("events", -1);
    status::SUCCESS
}

pub unsafe extern "C" fn record(_device: Device, stream: StreamHandle, event: EventHandle) -> Status {
    // SAFETY: the host passes a live stream or null.
    let point = unsafe { stream_of(stream) }.map(Stream::end);
    // SAFETY: the host passes a live event, which `create` made from a box of this type.
    let event = unsafe { &*event.cast::<Event>() };
    *lock(event) = point;
    count("record", 1);
    status::SUCCESS
}

pub unsafe extern "C" fn synchronize(_device: Device, event: EventHandle) -> Status {
    // SAFETY: the host passes a live event.
    let point = unsafe { recorded_point(event) };
    status_of(wait_for(point))
}

/// Succeeds if the event is complete.
pub unsafe extern "C" fn query(_device: Device, event: EventHandle) -> Status {
    // SAFETY: the host passes a live event.
    let point = unsafe { recorded_point(event) };
    if point.is_none_or(|point| point.is_reached()) { status::SUCCESS } else { status::FAILED }
}

pub unsafe extern "C" fn make_stream_wait(
    _device: Device,
    stream: StreamHandle,
    event: EventHandle,
) -> Status {
    // SAFETY: the host passes a live event.
    let point = unsafe { recorded_point(event) };
    // SAFETY: the host passes a live stream or null.
    let stream = unsafe { stream_of(stream) };
    perform(stream, move || wait_for(point))
}
