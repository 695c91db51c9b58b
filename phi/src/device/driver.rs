//! The interface that a vendor's runtime is put behind.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::NonNull;

use super::{Priority, Timestamp};
use crate::Result;
use crate::comm::Communicator;

/// A driver's stream or event. It may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub *mut c_void);

// SAFETY: a handle is only passed back to its driver, which any thread may call.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// The two ends of a copy that involves one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Direction {
    ToDevice,
    ToHost,
    Within,
}

/// The memories that a driver allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The device's own.
    Device,
    /// The host's, where the device can reach it. Only a GPU's driver is asked for this.
    Pinned,
}

/// Memory, streams, events and copies on the devices of one kind.
///
/// `device` is the index of the calling thread's current device, and handles are that device's own, alive
/// and made by this driver. [`Device`](super::Device), [`Stream`](super::Stream) and
/// [`Event`](super::Event) see to that; nothing else calls these.
#[allow(missing_docs)]
pub trait Driver: Any + Send + Sync {
    /// A line for people, such as where the driver came from.
    fn description(&self, device: u32) -> String;

    /// Comes once, before a device's first use.
    fn start(&self, device: u32) -> Result<()>;
    fn current(&self) -> Result<u32>;
    fn set_current(&self, device: u32) -> Result<()>;

    /// Makes a device current, and tells what [`Self::leave`] has to put back, if anything.
    fn enter(&self, device: u32) -> Result<Option<usize>> {
        let previous = Some(self.current()?).filter(|&current| current != device);
        previous.map(|previous| self.set_current(device).map(|()| previous as usize)).transpose()
    }

    fn leave(&self, previous: usize) -> Result<()> {
        self.set_current(previous as u32)
    }

    fn synchronize_device(&self, device: u32) -> Result<()>;

    fn allocate(&self, device: u32, memory: Memory, bytes: usize) -> Result<NonNull<u8>>;
    /// # Safety
    /// The block must be one that `allocate` gave for `bytes`, and nothing may use it any more.
    unsafe fn free(&self, device: u32, memory: Memory, block: NonNull<u8>, bytes: usize) -> Result<()>;

    /// A driver without priorities ignores it.
    fn create_stream(&self, device: u32, priority: Priority) -> Result<Handle>;
    fn destroy_stream(&self, device: u32, stream: Handle) -> Result<()>;
    fn synchronize_stream(&self, device: u32, stream: Handle) -> Result<()>;
    fn query_stream(&self, device: u32, stream: Handle) -> Result<bool>;
    fn wait_event(&self, device: u32, stream: Handle, event: Handle) -> Result<()>;
    /// Has `timestamp` set when the stream gets to this point.
    fn mark_time(&self, device: u32, stream: Handle, timestamp: Timestamp) -> Result<()>;

    fn create_event(&self, device: u32) -> Result<Handle>;
    fn destroy_event(&self, device: u32, event: Handle) -> Result<()>;
    fn record_event(&self, device: u32, stream: Handle, event: Handle) -> Result<()>;
    fn synchronize_event(&self, device: u32, event: Handle) -> Result<()>;
    fn query_event(&self, device: u32, event: Handle) -> Result<bool>;

    /// Queues a copy on a stream, or without one makes it at once.
    ///
    /// # Safety
    /// Both ranges must be where `direction` says, and stay valid until the copy is done.
    unsafe fn copy(
        &self,
        device: u32,
        stream: Option<Handle>,
        direction: Direction,
        ends: (*mut u8, *const u8),
        bytes: usize,
    ) -> Result<()>;

    /// Copies from `source` to `target`, on a stream of either, and tells whether it could.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    unsafe fn copy_between(
        &self,
        stream: Option<Handle>,
        target: (u32, *mut u8),
        source: (u32, *const u8),
        bytes: usize,
    ) -> Result<bool>;

    /// A handle by which other processes can open a block.
    ///
    /// # Safety
    /// The block must be one that `allocate` gave.
    unsafe fn export(&self, _device: u32, _block: NonNull<u8>) -> Result<Vec<u8>> {
        bail!(Unimplemented, "the device cannot share memory")
    }

    /// Opens another process's block.
    fn import(&self, _device: u32, _handle: &[u8]) -> Result<NonNull<u8>> {
        bail!(Unimplemented, "the device cannot share memory")
    }

    /// # Safety
    /// The block must be one that `import` gave, and nothing may use it any more.
    unsafe fn close(&self, _device: u32, _block: NonNull<u8>) -> Result<()> {
        Ok(())
    }

    /// Whether it has collectives. The next two fail if not.
    fn has_communicator(&self) -> bool;
    /// What the ranks of a new communicator share. One rank makes it; the others get room for it.
    fn communicator_id(&self, is_new: bool) -> Result<Vec<u8>>;
    /// Joins a communicator on the current device. Every rank calls it at once.
    fn communicator(&'static self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>>;
}
