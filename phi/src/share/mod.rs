//! Tensors that several processes have as the same memory.
//!
//! The sender makes a [`Message`], which names a block and a [`View`] of it. The receiver presents that to the
//! sender's [broker], which has kept the block for it. A host block is a file, whose descriptor travels. A
//! device's block is opened through its driver, and the sender keeps it until the receiver hangs up.

mod broker;
mod lease;
pub mod named;
mod segment;

use std::ptr::NonNull;
use std::sync::Arc;

use broker::Broker;
use lease::{Lease, Request};
use segment::Segment;

use crate::device::Device;
use crate::memory::{Allocation, Loan};
use crate::shape::byte_size;
use crate::{ContextPool, DType, DenseTensor, Lod, Place, Result};

/// How a tensor lies in its block.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct View {
    /// In bytes, as is `size`.
    pub offset: usize,
    pub size: usize,
    pub dtype: DType,
    pub dims: Vec<usize>,
    pub lod: Lod,
}

/// All that another process needs to open a tensor.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Message {
    pub place: Place,
    /// For a device, its driver's handle of the block.
    pub handle: Vec<u8>,
    pub view: View,
}

/// The mark on a block that other processes may have.
pub(crate) struct Share {
    backing: Backing,
    is_imported: bool,
}

enum Backing {
    Segment(Arc<Segment>),
    Device { handle: Vec<u8> },
}

impl Drop for Share {
    fn drop(&mut self) {
        Broker::wake_if_running();
    }
}

impl View {
    fn of(tensor: &DenseTensor) -> Result<Self> {
        let offset = tensor.address()?.addr() - tensor.holder()?.start().addr().get();
        let (dims, lod) = (tensor.dims().to_vec(), tensor.lod().to_vec());
        Ok(Self { offset, size: tensor.byte_len(), dtype: tensor.dtype(), dims, lod })
    }

    fn over(&self, block: Arc<Allocation>) -> Result<DenseTensor> {
        let Self { offset, size, dtype, ref dims, .. } = *self;
        let (needed, available) = (byte_size(dtype, dims)?, block.size());
        enforce!(needed > 0, InvalidArgument, "an empty tensor cannot be shared");
        enforce_ge!(size, needed, InvalidArgument, "the size is too small for {dtype}{dims:?}");
        enforce!(
            offset.checked_add(size).is_some_and(|end| end <= available),
            OutOfRange,
            "{size} bytes at offset {offset} are outside the shared block of {available} bytes"
        );
        DenseTensor::within(block, offset, dtype, dims)?.with_lod(self.lod.clone())
    }
}

/// Finishes the work on a tensor, and makes a message that keeps its memory until it is opened.
///
/// The first time, a host tensor moves to shared memory, and a device's is copied if it has clones.
///
/// # Safety
/// From then on every clone, in any process, may write the elements. They must take turns.
pub unsafe fn export(tensor: &mut DenseTensor) -> Result<Message> {
    let place = tensor.place().clone();
    if place == Place::Cpu {
        segment::adopt(tensor, Segment::anonymous)?;
    } else {
        publish(tensor, sharing_device(&place)?)?;
    }
    let block = tensor.holder()?;
    let handle = match block.share.get() {
        Some(Share { backing: Backing::Segment(segment), .. }) => {
            let broker = Broker::get()?;
            let handle = broker.host_handle(segment.identity());
            broker.hold(&place, &handle, block).map(|()| handle)?
        }
        Some(Share { backing: Backing::Device { handle }, is_imported: false }) => {
            Broker::get()?.hold(&place, handle, block).map(|()| handle.clone())?
        }
        // The next receiver deals with the block's owner, and so does not depend on this process.
        Some(Share { backing: Backing::Device { handle }, .. }) => {
            Lease::take(Request::Hold, &place, handle).map(|_| handle.clone())?
        }
        None => bail!(Fatal, "an exported block is not marked"),
    };
    Ok(Message { place, handle, view: View::of(tensor)? })
}

fn sharing_device(place: &Place) -> Result<&'static Device> {
    let is_supported = matches!(place, Place::Gpu(_) | Place::Xpu(_));
    enforce!(
        is_supported,
        InvalidArgument,
        "a tensor on {place} cannot be shared: only cpu, gpu and xpu can"
    );
    ContextPool::global().device(place)
}

fn settle(tensor: &DenseTensor) -> Result<()> {
    enforce!(tensor.numel() > 0, InvalidArgument, "an empty tensor cannot be shared");
    tensor.wait(None)
}

fn publish(tensor: &mut DenseTensor, device: &'static Device) -> Result<()> {
    // A handle orders no work.
    settle(tensor).and_then(|()| device.stream()?.synchronize())?;
    if tensor.is_shared() {
        return Ok(());
    }
    if !tensor.is_writable() || tensor.holder()?.owner::<Loan>().is_none() {
        *tensor = tensor.copy_to(device.place(), None)?;
    }
    let block = tensor.holder()?;
    // SAFETY: a loan starts where the driver's block does.
    let handle = device.call(|driver, index| unsafe { driver.export(index, block.start()) })?;
    block.owner::<Loan>().into_iter().for_each(Loan::retire);
    block.share.get_or_init(|| Share { backing: Backing::Device { handle }, is_imported: false });
    Ok(())
}

/// Opens a message. A block that this process has open already is not opened again.
///
/// # Safety
/// As for [`export`].
pub unsafe fn import(Message { place, handle, view }: &Message) -> Result<DenseTensor> {
    let device = (*place != Place::Cpu).then(|| sharing_device(place)).transpose()?;
    let (mut lease, broker) = (Lease::take(Request::Open, place, handle)?, Broker::get()?);
    let block = broker.import_once(handle, || {
        let Some(device) = device else {
            let file =
                lease.file.take().ok_or_else(|| error!(ResourceExhausted, "too many files are open"))?;
            return Ok(Segment::map(file, None)?.into_block(true));
        };
        let size = lease.size;
        // A driver cannot open its own process's handles.
        let block = if let Some(own) = broker.exported(handle) {
            // SAFETY: the exported block is the owner, and the caller vouches for the accesses.
            unsafe { Allocation::new(own.start(), size, place.clone(), true, own) }
        } else {
            let start = device.call(|driver, index| driver.import(index, handle))?;
            // SAFETY: the lease keeps the block, whose size its owner has told.
            unsafe {
                Allocation::new(start, size, place.clone(), true, Mapping { device, start, _lease: lease })
            }
        };
        block
            .share
            .get_or_init(|| Share { backing: Backing::Device { handle: handle.clone() }, is_imported: true });
        Ok(block)
    })?;
    view.over(block)
}

/// Another view of an imported tensor's memory. Its offset counts from that tensor's first element.
pub fn view_of_imported(tensor: &DenseTensor, view: &View) -> Result<DenseTensor> {
    let block = tensor.holder()?;
    let is_imported = block.share.get().is_some_and(|share| share.is_imported);
    enforce!(is_imported, PreconditionNotMet, "the tensor was not imported from another process");
    View { offset: View::of(tensor)?.offset.saturating_add(view.offset), ..view.clone() }.over(block.clone())
}

/// Another process's block, open on a device here.
struct Mapping {
    device: &'static Device,
    start: NonNull<u8>,
    /// Ends after the block is closed, since freeing an open block is undefined.
    _lease: Lease,
}

// SAFETY: the address is only passed back to its driver, which any thread may call.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `import` opened it, and its last user has finished.
        let _ = self.device.call(|driver, index| unsafe { driver.close(index, self.start) });
    }
}
