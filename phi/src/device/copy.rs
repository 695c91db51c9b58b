//! Copies between any two places.

use super::{Device, Direction, Stream, discovery};
use crate::{DenseTensor, Place, Result};

/// Copies the elements of one tensor into another of the same type and size.
///
/// With a stream, the copy comes after that stream's earlier work and before its later work, and both
/// tensors' memory outlives it. It is queued if the stream's device can make it, and otherwise made at once.
pub fn copy(target: &mut DenseTensor, source: &DenseTensor, stream: Option<&Stream>) -> Result<()> {
    enforce_eq!(source.dtype(), target.dtype(), InvalidArgument, "a copy cannot change the element type");
    enforce_eq!(
        source.numel(),
        target.numel(),
        InvalidArgument,
        "a copy cannot change the number of elements"
    );
    enforce!(target.is_writable(), PreconditionNotMet, "the target of a copy is shared or read-only");
    let target_device = device_of(target)?;
    let source_device = device_of(source)?;
    if source.byte_len() == 0 {
        return Ok(());
    }
    let queue = match stream {
        Some(stream) if [target.place(), source.place()].contains(&stream.device().place()) => Some(stream),
        Some(unrelated) => {
            unrelated.synchronize()?;
            None
        }
        None => None,
    };
    let request = CopyRequest { target, source, queue };
    match (target_device, source_device) {
        (None, None) => request.on_host(),
        (Some(to), None) => request.on_device(to, Direction::ToDevice),
        (None, Some(from)) => request.on_device(from, Direction::ToHost),
        (Some(to), Some(from)) if to.place() == from.place() => request.on_device(to, Direction::Within),
        (Some(to), Some(from)) => request.between_devices(to, from),
    }
}

/// The accelerator that a tensor is on, unless it is on the host.
fn device_of(tensor: &DenseTensor) -> Result<Option<&'static Device>> {
    if tensor.place().is_accelerator() { discovery::device(tensor.place()).map(Some) } else { Ok(None) }
}

/// A copy that has been checked: the tensors have the same size, and the target is writable.
struct CopyRequest<'a> {
    target: &'a mut DenseTensor,
    source: &'a DenseTensor,
    /// A stream of one of the two places. Without it, the copy is made at once.
    queue: Option<&'a Stream>,
}

impl CopyRequest<'_> {
    /// Copies between two host tensors.
    fn on_host(self) -> Result<()> {
        let to = self.target.address()?;
        let from = self.source.address()?;
        // SAFETY: both hold this many bytes on the host, and the target is writable. Views of shared memory may
        // overlap, so no references are made, and the copy allows for that.
        unsafe { std::ptr::copy(from, to, self.source.byte_len()) };
        Ok(())
    }

    /// Has the one device that is involved make the copy.
    fn on_device(self, device: &Device, direction: Direction) -> Result<()> {
        let to = self.target.address()?;
        let from = self.source.address()?;
        let stream = self.queue.map(Stream::handle);
        let bytes = self.source.byte_len();
        // SAFETY: the tensors are where `direction` says, hold `bytes`, and are kept for a queued copy below.
        device.call(|driver, index| unsafe { driver.copy(index, stream, direction, (to, from), bytes) })?;
        self.keep_tensors();
        Ok(())
    }

    /// Copies directly if one driver has both devices and can, and otherwise through the host.
    fn between_devices(self, to: &'static Device, from: &'static Device) -> Result<()> {
        if std::ptr::addr_eq(to.driver(), from.driver()) && self.try_directly(to, from)? {
            self.keep_tensors();
            return Ok(());
        }
        let mut staged = DenseTensor::zeros(self.source.dtype(), self.source.dims())?;
        copy(&mut staged, self.source, self.queue)?;
        copy(self.target, &staged, self.queue)
    }

    /// Asks the driver of both devices to copy between them, and tells whether it could.
    fn try_directly(&self, to: &'static Device, from: &'static Device) -> Result<bool> {
        let target = self.target.address()?;
        let source = self.source.address()?;
        let stream = self.queue.map(Stream::handle);
        let bytes = self.source.byte_len();
        let current = self.queue.map_or(to, Stream::device);
        // SAFETY: each tensor is on its device, and holds `bytes`. The caller keeps both for a queued copy.
        current.call(|driver, _| unsafe {
            driver.copy_between(stream, (to.index(), target), (from.index(), source), bytes)
        })
    }

    /// Makes both tensors' memory outlive the copy, if it was queued.
    fn keep_tensors(&self) {
        if let Some(stream) = self.queue {
            self.target.record_stream(stream);
            self.source.record_stream(stream);
        }
    }
}

impl DenseTensor {
    /// A tensor at a place with this one's type, shape and LoD, and arbitrary contents.
    pub fn allocate_like(&self, place: &Place) -> Result<Self> {
        let tensor = Self::allocate(discovery::allocator(place)?, self.dtype(), self.dims())?;
        Ok(tensor.with_lod_of(self))
    }

    /// A new tensor at a place, filled by [`copy`].
    pub fn copy_to(&self, place: &Place, stream: Option<&Stream>) -> Result<Self> {
        let mut target = self.allocate_like(place)?;
        copy(&mut target, self, stream)?;
        Ok(target)
    }

    /// This tensor if it is at a place, and otherwise [a copy](Self::copy_to) there.
    pub fn at(&self, place: &Place, stream: Option<&Stream>) -> Result<Self> {
        if self.place() == place { Ok(self.clone()) } else { self.copy_to(place, stream) }
    }
}
