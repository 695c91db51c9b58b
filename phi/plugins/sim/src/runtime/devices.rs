//! The entries for devices and their memory. The parent module has their safety contract.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use plugin_abi::runtime::Device;
use plugin_abi::{Status, status};

use crate::fault::status_of;
use crate::memory::{self, ALIGNMENT, DEVICE_COUNT};
use crate::stream::Stream;

thread_local! {
    /// The index of this thread's current device.
    static CURRENT: Cell<c_int> = const { Cell::new(0) };
}

pub unsafe extern "C" fn get_count(count: *mut usize) -> Status {
    // SAFETY: the host passes a place for the count.
    unsafe { count.write(DEVICE_COUNT) };
    status::SUCCESS
}

pub unsafe extern "C" fn get_list(indices: *mut usize) -> Status {
    for index in 0..DEVICE_COUNT {
        // SAFETY: the host passes room for as many indices as `get_count` gave.
        unsafe { indices.add(index).write(index) };
    }
    status::SUCCESS
}

pub unsafe extern "C" fn set_current(device: Device) -> Status {
    // SAFETY: the host passes a valid device.
    CURRENT.set(unsafe { *device });
    status::SUCCESS
}

pub unsafe extern "C" fn get_current(device: Device) -> Status {
    // SAFETY: the host passes a place for the index.
    unsafe { device.write(CURRENT.get()) };
    status::SUCCESS
}

/// Waits for every stream of the device, even after one has failed.
pub unsafe extern "C" fn synchronize(device: Device) -> Status {
    // SAFETY: the host passes a valid device.
    let device = unsafe { *device };
    let mut outcome = status::SUCCESS;
    for stream in Stream::all_of(device as usize) {
        if stream.end().wait().is_err() {
            outcome = status::FAILED;
        }
    }
    outcome
}

pub unsafe extern "C" fn allocate(device: Device, block: *mut *mut c_void, size: usize) -> Status {
    // SAFETY: the host passes a valid device.
    let device = unsafe { *device };
    // Asking for one device's memory while another is current is a host's mistake.
    if device != CURRENT.get() {
        return status::FAILED;
    }
    let Ok(address) = memory::allocate(device as usize, size) else { return status::FAILED };
    // SAFETY: the host passes a place for the address.
    unsafe { block.write(address as *mut c_void) };
    status::SUCCESS
}

pub unsafe extern "C" fn deallocate(device: Device, block: *mut c_void, _size: usize) -> Status {
    // SAFETY: the host passes a valid device.
    let device = unsafe { *device };
    status_of(memory::free(device as usize, block as usize))
}

pub unsafe extern "C" fn memory_stats(device: Device, total: *mut usize, free: *mut usize) -> Status {
    // SAFETY: the host passes a valid device.
    let device = unsafe { *device };
    let Ok(stats) = memory::stats(device as usize) else { return status::FAILED };
    // SAFETY: the host passes a place for each figure.
    unsafe {
        total.write(stats.total);
        free.write(stats.free);
    }
    status::SUCCESS
}

pub unsafe extern "C" fn min_chunk_size(_device: Device, size: *mut usize) -> Status {
    // SAFETY: the host passes a place for the size.
    unsafe { size.write(ALIGNMENT) };
    status::SUCCESS
}
