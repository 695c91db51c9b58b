//! Temporary memory for kernels.
//!
//! Buffers come from the host's allocator, so they show in its statistics and count against the caller's memory
//! budget. They belong to a context and not to a thread, so they go when a model releases its workspaces.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::{DType, DenseTensor, Result};

/// The buffers that a context keeps between loans.
pub(super) struct Scratch {
    /// One stack for each member of a job's team, so that a buffer stays in the cache of one core.
    stacks: Box<[Stack]>,
}

/// Spare buffers, with the one for the outermost of nested loans on top.
///
/// The lock is only ever tried, because a forked child may have inherited it. It is contended only if two callers
/// share a context, and then one of them does without the spare buffers.
#[derive(Default)]
#[repr(align(128))]
struct Stack(Mutex<Vec<DenseTensor>>);

impl Stack {
    fn pop(&self) -> Option<DenseTensor> {
        self.0.try_lock().ok()?.pop()
    }

    fn push(&self, buffer: DenseTensor) {
        if let Ok(mut buffers) = self.0.try_lock() {
            buffers.push(buffer);
        }
    }

    fn clear(&self) {
        if let Ok(mut buffers) = self.0.try_lock() {
            buffers.clear();
        }
    }
}

impl Scratch {
    /// Scratch for teams of up to `threads` members. It has no buffers yet.
    pub(super) fn new(threads: usize) -> Self {
        Self { stacks: (0..threads).map(|_| Stack::default()).collect() }
    }

    /// Lends `len` elements to a member of a team, and keeps the buffer for that member's next loan.
    pub(super) fn lend<T: Pod>(
        &self,
        member: usize,
        len: usize,
        work: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<()> {
        let stack = self.stack_of(member);
        let mut buffer = self.take(stack, byte_len::<T>(len))?;
        let result = work(elements(&mut buffer, len)?);
        stack.push(buffer);
        result
    }

    fn stack_of(&self, member: usize) -> &Stack {
        &self.stacks[member % self.stacks.len()]
    }

    /// The top buffer of a stack if it is large enough, or else a new one in its place.
    fn take(&self, stack: &Stack, bytes: usize) -> Result<DenseTensor> {
        // A buffer that is too small is freed here, before the larger one is allocated.
        if let Some(buffer) = stack.pop()
            && buffer.byte_len() >= bytes
        {
            return Ok(buffer);
        }
        if let Ok(buffer) = allocate(bytes) {
            return Ok(buffer);
        }
        // Buffers that nobody is using must not make a loan fail that would fit without them.
        for stack in &self.stacks {
            stack.clear();
        }
        allocate(bytes)
    }
}

/// Memory for packed weights. If it was borrowed from a context's scratch, it returns there when it is dropped.
pub(crate) struct WeightStorage {
    buffer: DenseTensor,
    len: usize,
    lender: Option<Lender>,
}

/// Where a buffer was borrowed.
struct Lender {
    scratch: Arc<Scratch>,
    member: usize,
}

impl WeightStorage {
    /// Room for `len` weights that are kept.
    pub(super) fn allocate(len: usize) -> Result<Self> {
        let buffer = DenseTensor::for_weights(DType::U8, &[byte_len::<f32>(len)])?;
        Ok(Self { buffer, len, lender: None })
    }

    /// Room for `len` weights that serve one call. Its contents are arbitrary.
    pub(super) fn borrow(scratch: &Arc<Scratch>, member: usize, len: usize) -> Result<Self> {
        let buffer = scratch.take(scratch.stack_of(member), byte_len::<f32>(len))?;
        Ok(Self { buffer, len, lender: Some(Lender { scratch: scratch.clone(), member }) })
    }

    pub fn data(&self) -> Result<&[f32]> {
        Ok(bytemuck::cast_slice(&self.buffer.bytes()?[..byte_len::<f32>(self.len)]))
    }

    pub fn data_mut(&mut self) -> Result<&mut [f32]> {
        elements(&mut self.buffer, self.len)
    }
}

impl Drop for WeightStorage {
    fn drop(&mut self) {
        if let Some(Lender { scratch, member }) = &self.lender {
            let emptied = self.buffer.without_data();
            scratch.stack_of(*member).push(std::mem::replace(&mut self.buffer, emptied));
        }
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}

/// Lends `len` elements of a buffer that is freed afterwards.
pub(super) fn lend_once<T: Pod>(len: usize, work: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
    let mut buffer = allocate(byte_len::<T>(len))?;
    work(elements(&mut buffer, len)?)
}

/// The size of `len` elements. If that overflows, it is a size that no allocation can have.
fn byte_len<T>(len: usize) -> usize {
    len.saturating_mul(size_of::<T>())
}

fn allocate(bytes: usize) -> Result<DenseTensor> {
    DenseTensor::zeros(DType::U8, &[bytes])
}

/// The start of a buffer as `len` elements. The allocator aligns every block to a cache line.
fn elements<T: Pod>(buffer: &mut DenseTensor, len: usize) -> Result<&mut [T]> {
    Ok(bytemuck::cast_slice_mut(&mut buffer.bytes_mut()?[..byte_len::<T>(len)]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scope::Budget;

    fn borrow(scratch: &Scratch, member: usize, bytes: usize) -> Result<()> {
        scratch.lend::<u8>(member, bytes, |_| Ok(()))
    }

    #[test]
    fn nested_loans_are_apart_and_get_their_buffers_back() {
        let scratch = Scratch::new(1);
        // A new buffer is zero, so the second round sees the first one's marks only if it has the same buffers.
        for round in 0..2 {
            let nested = scratch.lend::<i64>(0, 100, |outer| {
                assert_eq!(outer, [round * 7; 100]);
                outer.fill(7);
                scratch.lend::<i16>(0, 10, |inner| {
                    assert_eq!(inner, [round as i16 * 9; 10]);
                    inner.fill(9);
                    Ok(())
                })
            });
            nested.unwrap();
        }
    }

    #[test]
    fn spare_buffers_make_way_for_a_loan_that_fits() {
        Budget::apply(Some(&Budget::new(1000)), || {
            let scratch = Scratch::new(2);
            borrow(&scratch, 0, 600).unwrap();
            borrow(&scratch, 0, 700).unwrap();
            borrow(&scratch, 1, 1000).unwrap();
            assert!(borrow(&scratch, 1, 1001).is_err());
        });
    }

    #[test]
    fn a_loan_may_be_empty_but_not_impossibly_large() {
        let scratch = Scratch::new(1);
        assert!(scratch.lend::<f64>(0, 0, |_| Ok(())).is_ok());
        assert!(scratch.lend::<f64>(0, usize::MAX / 2, |_| Ok(())).is_err());
    }
}
