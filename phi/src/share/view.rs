//! How a tensor lies in a shared block.

use std::sync::Arc;

use crate::memory::Allocation;
use crate::shape::byte_size;
use crate::{DType, DenseTensor, Lod, Result};

/// How a tensor lies in its block.
#[derive(Clone, Debug)]
pub struct View {
    /// Where the elements start, in bytes.
    pub offset: usize,
    /// The bytes that the view covers. The elements may need fewer.
    pub size: usize,
    /// The element type.
    pub dtype: DType,
    /// The extents.
    pub dims: Vec<usize>,
    /// The sequence offsets.
    pub lod: Lod,
}

impl View {
    /// The view that a tensor is of its own block.
    pub(super) fn of(tensor: &DenseTensor) -> Result<Self> {
        Ok(Self {
            offset: tensor.address()?.addr() - tensor.holder()?.start().addr().get(),
            size: tensor.byte_len(),
            dtype: tensor.dtype(),
            dims: tensor.dims().to_vec(),
            lod: tensor.lod().to_vec(),
        })
    }

    /// The tensor that this describes in a block. Every field is checked, since another process wrote them.
    pub(super) fn over(&self, block: Arc<Allocation>) -> Result<DenseTensor> {
        let Self { offset, size, dtype, ref dims, ref lod } = *self;
        let needed = byte_size(dtype, dims)?;
        let available = block.size();
        enforce!(needed > 0, InvalidArgument, "an empty tensor cannot be shared");
        enforce_ge!(size, needed, InvalidArgument, "the size is too small for {dtype}{dims:?}");
        enforce!(
            offset.checked_add(size).is_some_and(|end| end <= available),
            OutOfRange,
            "{size} bytes at offset {offset} are outside the shared block of {available} bytes"
        );
        DenseTensor::within(block, offset, dtype, dims)?.with_lod(lod.clone())
    }
}
