//! The table of functions that a host calls for devices, streams, events and memory.
//!
//! Every entry is unsafe, with one contract: the host passes valid pointers, and handles that this plugin
//! made and has not destroyed. A stream's handle may also be null, which asks for the work to be done at once.

mod copies;
mod devices;
mod events;
mod streams;

use plugin_abi::runtime::Interface;

pub use streams::stream_of;

/// The table for a host whose own has `size` bytes.
pub fn interface(size: usize) -> Interface {
    Interface {
        size,
        get_device_count: Some(devices::get_count),
        get_device_list: Some(devices::get_list),
        set_device: Some(devices::set_current),
        get_device: Some(devices::get_current),
        synchronize_device: Some(devices::synchronize),
        device_memory_allocate: Some(devices::allocate),
        device_memory_deallocate: Some(devices::deallocate),
        device_memory_stats: Some(devices::memory_stats),
        device_min_chunk_size: Some(devices::min_chunk_size),

        create_stream: Some(streams::create),
        destroy_stream: Some(streams::destroy),
        synchronize_stream: Some(streams::synchronize),
        query_stream: Some(streams::query),
        stream_add_callback: Some(streams::add_callback),

        create_event: Some(events::create),
        destroy_event: Some(events::destroy),
        record_event: Some(events::record),
        synchronize_event: Some(events::synchronize),
        query_event: Some(events::query),
        stream_wait_event: Some(events::make_stream_wait),

        memory_copy_h2d: Some(copies::to_device),
        memory_copy_d2h: Some(copies::to_host),
        memory_copy_d2d: Some(copies::within_device),
        memory_copy_p2p: Some(copies::between_devices),
        async_memory_copy_h2d: Some(copies::to_device_on),
        async_memory_copy_d2h: Some(copies::to_host_on),
        async_memory_copy_d2d: Some(copies::within_device_on),
        async_memory_copy_p2p: Some(copies::between_devices_on),
        ..Interface::default()
    }
}
