//! Copies between any two places.

use super::{Device, Direction, Stream};
use crate::{ContextPool, DenseTensor, Place, Result};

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
    let (to, from, bytes) = (device_of(target)?, device_of(source)?, source.byte_len());
    if bytes == 0 {
        return Ok(());
    }
    let is_involved = |stream: &&Stream| [target.place(), source.place()].contains(&stream.device().place());
    let queue = stream.filter(is_involved);
    if queue.is_none() {
        stream.map_or(Ok(()), Stream::synchronize)?;
    }
    let (handle, ends) = (queue.map(Stream::handle), (target.address()?, source.address()?.cast_const()));
    let on = |device: &Device, direction| {
        // SAFETY: the tensors are where `direction` says, hold `bytes`, and are kept for a queued copy below.
        device.call(|driver, index| unsafe { driver.copy(index, handle, direction, ends, bytes) })
    };
    match (to, from) {
        (None, None) => target.bytes_mut()?.copy_from_slice(source.bytes()?),
        (Some(to), None) => on(to, Direction::ToDevice)?,
        (None, Some(from)) => on(from, Direction::ToHost)?,
        (Some(to), Some(from)) if to.place() == from.place() => on(to, Direction::Within)?,
        (Some(to), Some(from)) => {
            let direct = |driver: &dyn super::Driver, _| {
                // SAFETY: as above, and both devices are this driver's.
                unsafe { driver.copy_between(handle, (to.index, ends.0), (from.index, ends.1), bytes) }
            };
            if !(std::ptr::addr_eq(to.driver, from.driver)
                && queue.map_or(to, Stream::device).call(direct)?)
            {
                let mut staged = DenseTensor::zeros(source.dtype(), source.dims())?;
                copy(&mut staged, source, stream)?;
                return copy(target, &staged, stream);
            }
        }
    }
    if let Some(stream) = queue {
        target.record_stream(stream);
        source.record_stream(stream);
    }
    Ok(())
}

fn device_of(tensor: &DenseTensor) -> Result<Option<&'static Device>> {
    tensor.place().is_accelerator().then(|| ContextPool::global().device(tensor.place())).transpose()
}

impl DenseTensor {
    /// A tensor at a place with this one's type, shape and LoD, and arbitrary contents.
    pub fn allocate_like(&self, place: &Place) -> Result<Self> {
        Self::allocate(ContextPool::global().allocator(place)?, self.dtype(), self.dims())?
            .with_lod(self.lod().to_vec())
    }

    /// A new tensor at a place, filled by [`copy`].
    pub fn copy_to(&self, place: &Place, stream: Option<&Stream>) -> Result<Self> {
        let mut target = self.allocate_like(place)?;
        copy(&mut target, self, stream).map(|()| target)
    }

    /// This tensor if it is at a place, and otherwise [a copy](Self::copy_to) there.
    pub fn at(&self, place: &Place, stream: Option<&Stream>) -> Result<Self> {
        if self.place() == place { Ok(self.clone()) } else { self.copy_to(place, stream) }
    }
}
