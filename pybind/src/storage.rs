//! The elements of a Python `Tensor`, and the rules that keep them the same memory as its DLPack exports.
//!
//! A [`fluid::Tensor`] is copy-on-write: when it is written while it has clones, it moves to new memory. An export
//! cannot follow it there, and can itself be written at any time. So while a tensor has exports:
//!
//! - It is written in place, and the write is finished before the call returns.
//! - Whatever keeps its elements beyond a call takes a copy instead of a clone.
//! - An operation that would have to move it fails.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use fluid::{Place, Result, Tensor};
use phi::memory::Allocation;
use phi::{DenseTensor, Lod, error};

/// A tensor that knows whether it has exports.
pub(crate) struct Storage {
    tensor: Tensor,
    /// Every live [`Export`] holds this.
    exports: Weak<()>,
}

/// A loan of a host tensor's memory to code outside oarlock, which may read and write it until this is dropped.
pub(crate) struct Export {
    tensor: Tensor,
    /// Tells the storage that the memory is lent. It is absent if no storage has the memory.
    _token: Option<Arc<()>>,
}

impl Export {
    /// Gives a host tensor's elements away. They are copied first if anything else has them.
    pub fn exclusive(mut tensor: Tensor) -> Result<Self> {
        if tensor.as_dense().is_shared() {
            tensor = copy_at(&tensor, &Place::Cpu)?;
        }
        tensor.bytes_mut()?;
        Ok(Self { tensor, _token: None })
    }

    /// The tensor whose memory is lent.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }
}

impl Storage {
    pub fn new(tensor: Tensor) -> Self {
        Self { tensor, exports: Weak::new() }
    }

    /// The tensor, for reading. If it is exported, no clone of it may outlive the current call.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn is_exported(&self) -> bool {
        self.exports.strong_count() > 0
    }

    /// Lends the memory of a host tensor. All exports that are alive together have the same memory.
    pub fn export(&mut self) -> Result<Export> {
        let token = match self.exports.upgrade() {
            Some(token) => token,
            None => {
                // This leaves clones behind, which must not see the export's writes, and finishes queued copies.
                self.tensor.bytes_mut()?;
                Arc::new(())
            }
        };
        self.exports = Arc::downgrade(&token);
        Ok(Export { tensor: self.tensor.clone(), _token: Some(token) })
    }

    /// Lets `work` write the elements. It must leave the type and the shape as they are.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Tensor) -> Result<T>) -> Result<T> {
        if !self.is_exported() {
            return work(&mut self.tensor);
        }
        // SAFETY: the clones of an exported tensor belong to exports, or to calls that are reading it on other
        // threads. As with any array that is read in place, Python callers are told not to write it meanwhile.
        let mut alias = unsafe { writable_alias(&self.tensor)? };
        let outcome = work(&mut alias);
        // An export has no way to wait for a queued copy.
        let finished = alias.as_dense().wait(None);
        let value = outcome?;
        finished?;
        Ok(value)
    }

    pub fn set_lod(&mut self, lod: Lod) -> Result<()> {
        self.tensor = self.tensor.clone().with_lod(lod)?;
        Ok(())
    }

    /// The tensor, for an operation that moves it to shared memory unless it is there already.
    #[cfg(target_os = "linux")]
    pub fn for_sharing(&mut self) -> Result<&mut Tensor> {
        phi::enforce!(
            self.tensor.is_shared() || !self.is_exported(),
            PreconditionNotMet,
            "sharing would move the tensor away from its DLPack exports: drop them first, or share it before \
             exporting it"
        );
        Ok(&mut self.tensor)
    }

    /// Takes another tensor's memory in place of its own.
    #[cfg(target_os = "linux")]
    pub fn replace(&mut self, tensor: Tensor) -> Result<()> {
        phi::enforce!(
            !self.is_exported(),
            PreconditionNotMet,
            "the tensor cannot take other memory while it has DLPack exports: drop them first"
        );
        self.tensor = tensor;
        Ok(())
    }
}

/// A tensor over the same host memory that counts as its sole holder, so that writing it copies nothing.
///
/// # Safety
/// The memory must be writable, and nothing else may use it while the alias is written.
unsafe fn writable_alias(tensor: &Tensor) -> Result<Tensor> {
    let dense = tensor.as_dense();
    let start = NonNull::new(dense.address()?).ok_or_else(|| error!(Fatal, "a tensor has no address"))?;
    // SAFETY: the clone keeps the bytes alive, and the caller rules out other users.
    let block = unsafe { Allocation::new(start, dense.byte_len(), Place::Cpu, true, tensor.clone()) };
    DenseTensor::over(block, dense.dtype(), dense.dims()).map(Tensor::from_dense)
}

/// A finished copy that shares nothing with its source, even at the same place.
pub(crate) fn copy_at(source: &Tensor, place: &Place) -> Result<Tensor> {
    let dense = source.as_dense();
    dense.wait(None)?;
    dense.copy_to(place, None).map(Tensor::from_dense)
}

/// A copy of `source` if writing `target` could change it, as when one is a view of the other.
pub(crate) fn copy_if_overlapping(source: &Tensor, target: &mut Tensor) -> Result<Option<Tensor>> {
    // A target that is not writable moves to memory of its own before it is written.
    if !target.as_dense_mut().is_writable() || source.place() != target.place() {
        return Ok(None);
    }
    let read = address_range(source)?;
    let written = address_range(target)?;
    if read.start < written.end && written.start < read.end {
        return copy_at(source, source.place()).map(Some);
    }
    Ok(None)
}

fn address_range(tensor: &Tensor) -> Result<Range<usize>> {
    let start = tensor.as_dense().address()?.addr();
    Ok(start..start + tensor.as_dense().byte_len())
}
