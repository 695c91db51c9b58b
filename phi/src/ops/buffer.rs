//! Temporary storage that fails with an error, where a `Vec` would abort the process.

use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;
use smallvec::{Array, SmallVec};

use crate::scope::{Budget, Charge};
use crate::{Error, Result};

/// A growable list for the temporaries of reference kernels.
///
/// Whatever may allocate returns `ResourceExhausted` if memory is short, and the capacity counts toward the caller's
/// memory limit. The stable sorts of the slice allocate on their own, so use `sort_unstable_by` with a tie-break.
pub(crate) struct Buffer<T> {
    items: Vec<T>,
    /// The share of the memory limit that pays for the capacity of `items`.
    _charge: Option<Charge>,
}

impl<T> Buffer<T> {
    /// An empty buffer, which has allocated nothing.
    pub fn new() -> Self {
        Self { items: Vec::new(), _charge: None }
    }

    /// An empty buffer with room for `capacity` items.
    pub fn with_capacity(capacity: usize) -> Result<Self> {
        let mut buffer = Self::new();
        buffer.reserve(capacity)?;
        Ok(buffer)
    }

    /// A buffer of `len` copies of an item.
    pub fn filled(len: usize, item: T) -> Result<Self>
    where
        T: Clone,
    {
        let mut buffer = Self::with_capacity(len)?;
        buffer.items.resize(len, item);
        Ok(buffer)
    }

    /// A buffer of `len` zeros.
    pub fn zeros(len: usize) -> Result<Self>
    where
        T: Clone + Zeroable,
    {
        Self::filled(len, T::zeroed())
    }

    /// A buffer of an iterator's items.
    pub fn collect(items: impl IntoIterator<Item = T>) -> Result<Self> {
        let mut buffer = Self::new();
        buffer.extend(items)?;
        Ok(buffer)
    }

    /// Appends an item.
    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        self.reserve(1)?;
        self.items.push(item);
        Ok(())
    }

    /// Appends an iterator's items.
    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) -> Result<()> {
        let items = items.into_iter();
        let (at_least, at_most) = items.size_hint();
        self.reserve(at_least)?;
        if at_most == Some(at_least) {
            // All the items fit now, so the vector will not grow, and its own loop is the faster one.
            self.items.extend(items);
            return Ok(());
        }
        for item in items {
            self.push(item)?;
        }
        Ok(())
    }

    /// Keeps only the first `len` items. The capacity stays.
    pub fn truncate(&mut self, len: usize) {
        self.items.truncate(len);
    }

    /// Removes all items. The capacity stays.
    pub fn clear(&mut self) {
        self.items.clear();
    }

    /// The items as a vector, which no longer counts toward the memory limit.
    pub fn into_vec(self) -> Vec<T> {
        self.items
    }

    /// Makes room for `additional` more items.
    #[inline]
    fn reserve(&mut self, additional: usize) -> Result<()> {
        if additional > self.items.capacity() - self.items.len() {
            self.grow(additional)?;
        }
        Ok(())
    }

    /// At least doubles the capacity, so that appending takes constant time on average.
    fn grow(&mut self, additional: usize) -> Result<()> {
        let len = self.items.len();
        let capacity = len.saturating_add(additional).max(self.items.capacity().saturating_mul(2));
        // The old charge is held until the items have moved, as is the old block.
        let charge = Budget::charge(capacity.saturating_mul(size_of::<T>()))?;
        self.items.try_reserve_exact(capacity - len).map_err(|_| out_of_memory::<T>(capacity))?;
        self._charge = charge;
        Ok(())
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

/// Collects one item per operand or per result. Such a list is nearly always short enough to need no allocation.
pub(super) fn small_list<A: Array>(
    items: impl ExactSizeIterator<Item = Result<A::Item>>,
) -> Result<SmallVec<A>> {
    let mut list = SmallVec::new();
    list.try_reserve_exact(items.len()).map_err(|_| out_of_memory::<A::Item>(items.len()))?;
    for item in items {
        list.push(item?);
    }
    Ok(list)
}

fn out_of_memory<T>(count: usize) -> Error {
    error!(ResourceExhausted, "cannot allocate {} bytes on cpu", count.saturating_mul(size_of::<T>()))
}
