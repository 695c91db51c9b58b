//! The dense tensor.

use std::fmt;
use std::sync::Arc;

use crate::dtype::with_element;
use crate::memory::{Allocation, Allocator, ForWeights, HostAllocator};
use crate::shape::{Dims, MAX_RANK, PerAxis, byte_size};
use crate::{DType, Element, Place, Result, Scalar};

/// Levels of offsets that divide the first axis into sequences, outermost first.
pub type Lod = Vec<Vec<usize>>;

/// Row-major elements of one type. Clones share them, and only a sole holder may write.
#[derive(Clone)]
pub struct DenseTensor {
    dtype: DType,
    dims: Dims,
    lod: Option<Arc<Lod>>,
    /// Absent once the contents were given up, as when a kernel has packed its own copy.
    holder: Option<Arc<Allocation>>,
    offset: usize,
}

impl DenseTensor {
    /// A tensor with arbitrary contents.
    pub fn allocate(allocator: Arc<dyn Allocator>, dtype: DType, dims: &[usize]) -> Result<Self> {
        Self::over(allocator.allocate(byte_size(dtype, dims)?)?, dtype, dims)
    }

    /// A host tensor of zeros.
    pub fn zeros(dtype: DType, dims: &[usize]) -> Result<Self> {
        Self::allocate(HostAllocator::global(), dtype, dims)
    }

    /// A host tensor of zeros that is about to be filled with weights.
    pub fn for_weights(dtype: DType, dims: &[usize]) -> Result<Self> {
        Self::allocate(Arc::new(ForWeights), dtype, dims)
    }

    /// A host tensor with a copy of the elements.
    pub fn from_slice<T: Element>(dims: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, dims, bytemuck::cast_slice(elements))
    }

    /// A host tensor with a copy of the bytes, which are in native order.
    pub fn from_bytes(dtype: DType, dims: &[usize], bytes: &[u8]) -> Result<Self> {
        let expected = byte_size(dtype, dims)?;
        enforce_eq!(bytes.len(), expected, InvalidArgument, "wrong number of bytes for {dtype}{dims:?}");
        let mut tensor = Self::zeros(dtype, dims)?;
        tensor.bytes_mut()?.copy_from_slice(bytes);
        Ok(tensor)
    }

    /// A host tensor of converted values. Missing ones are zero.
    pub fn from_scalars(
        dtype: DType,
        dims: &[usize],
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self> {
        let mut tensor = Self::zeros(dtype, dims)?;
        with_element!(dtype, T => {
            tensor.data_mut::<T>()?.iter_mut().zip(values).for_each(|(slot, value)| *slot = T::from_scalar(value));
        });
        Ok(tensor)
    }

    /// A tensor without contents, for an operand of which only the shape is read.
    pub fn shape_only(dtype: DType, dims: &[usize]) -> Result<Self> {
        byte_size(dtype, dims)?;
        Ok(Self { dtype, dims: Dims::from_slice(dims), lod: None, holder: None, offset: 0 })
    }

    /// A tensor at the start of a block.
    pub fn over(block: Allocation, dtype: DType, dims: &[usize]) -> Result<Self> {
        Self::within(Arc::new(block), 0, dtype, dims)
    }

    pub(crate) fn within(
        holder: Arc<Allocation>,
        offset: usize,
        dtype: DType,
        dims: &[usize],
    ) -> Result<Self> {
        let end = offset.saturating_add(byte_size(dtype, dims)?);
        enforce_le!(end, holder.size(), OutOfRange, "a tensor ends outside its block of memory");
        let aligned = (holder.start().addr().get() + offset).is_multiple_of(dtype.size());
        enforce!(aligned, InvalidArgument, "the memory is not aligned for {dtype}");
        Ok(Self { dtype, dims: Dims::from_slice(dims), lod: None, holder: Some(holder), offset })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.dims.iter().product()
    }

    /// The number of bytes.
    pub fn byte_len(&self) -> usize {
        self.numel() * self.dtype.size()
    }

    /// Where the elements are.
    pub fn place(&self) -> &Place {
        self.holder.as_ref().map_or(&Place::Cpu, |holder| holder.place())
    }

    /// The sequence offsets; usually none.
    pub fn lod(&self) -> &[Vec<usize>] {
        self.lod.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Sets the sequence offsets. Each level rises from 0 to the number of items in the level below.
    pub fn with_lod(self, lod: Lod) -> Result<Self> {
        let mut items = self.dims.first().copied().unwrap_or(0);
        for level in lod.iter().rev() {
            let spans = level.first() == Some(&0) && level.last() == Some(&items) && level.is_sorted();
            enforce!(spans, InvalidArgument, "a level of LoD offsets does not rise from 0 to {items}");
            items = level.len() - 1;
        }
        Ok(Self { lod: (!lod.is_empty()).then(|| Arc::new(lod)), ..self })
    }

    /// The same elements under other extents. LoD survives if the first extent does.
    pub fn reshaped(&self, dims: &[usize]) -> Result<Self> {
        let bytes = byte_size(self.dtype, dims)?;
        enforce_eq!(
            bytes,
            self.byte_len(),
            InvalidArgument,
            "{dims:?} is not a reshape of {:?}",
            self.dims()
        );
        let lod = self.lod.clone().filter(|_| dims.first() == self.dims.first());
        Ok(Self { dims: Dims::from_slice(dims), lod, holder: self.holder.clone(), ..*self })
    }

    /// The first bytes as a tensor of any type.
    pub fn prefix(&self, dtype: DType, dims: &[usize]) -> Result<Self> {
        enforce_le!(byte_size(dtype, dims)?, self.byte_len(), OutOfRange, "a part is larger than its tensor");
        let holder =
            self.holder.clone().ok_or_else(|| error!(PreconditionNotMet, "the tensor holds no data"))?;
        Self::within(holder, self.offset, dtype, dims)
    }

    /// The type and extents without the contents.
    pub fn without_data(&self) -> Self {
        Self { holder: None, ..self.clone() }
    }

    /// Whether it has contents, and not only a type and extents.
    pub fn has_data(&self) -> bool {
        self.holder.is_some()
    }

    /// Whether both start at the same address of one block.
    pub fn aliases(&self, other: &Self) -> bool {
        let same_holder =
            self.holder.as_ref().zip(other.holder.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        same_holder && self.offset == other.offset
    }

    /// Whether [`Self::bytes_mut`] is allowed.
    pub fn is_writable(&mut self) -> bool {
        self.holder.as_mut().is_some_and(|holder| {
            holder.is_writable() && (holder.is_shared() || Arc::get_mut(holder).is_some())
        })
    }

    /// Whether other processes may have its memory. Then it is written in place, and so are its clones.
    pub fn is_shared(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.is_shared())
    }

    pub(crate) fn holder(&self) -> Result<&Arc<Allocation>> {
        self.holder.as_ref().ok_or_else(|| error!(PreconditionNotMet, "the tensor holds no data"))
    }

    /// The address of the first element, at [`Self::place`].
    pub fn address(&self) -> Result<*mut u8> {
        Ok(self.holder()?.start().as_ptr().wrapping_add(self.offset))
    }

    fn host_address(&self) -> Result<*mut u8> {
        let place = self.place();
        enforce!(!place.is_accelerator(), PreconditionNotMet, "the tensor is on {place}, not on the host");
        self.address()
    }

    /// The bytes of a host tensor.
    pub fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: `within` checked the range, and writers are excluded by `is_writable`.
        Ok(unsafe { std::slice::from_raw_parts(self.host_address()?, self.byte_len()) })
    }

    /// The bytes of a host tensor that nothing else holds.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        enforce!(self.is_writable(), PreconditionNotMet, "the tensor is shared or read-only");
        // SAFETY: `within` checked the range, and access is exclusive by ownership.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.host_address()?, self.byte_len()) })
    }

    /// The elements of a host tensor.
    pub fn data<T: Element>(&self) -> Result<&[T]> {
        enforce_eq!(self.dtype, T::DTYPE, InvalidArgument, "the tensor has another element type");
        Ok(bytemuck::cast_slice(self.bytes()?))
    }

    /// The elements of a host tensor that nothing else holds.
    pub fn data_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        enforce_eq!(self.dtype, T::DTYPE, InvalidArgument, "the tensor has another element type");
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()?))
    }

    /// The elements of a host tensor, whatever their type.
    pub fn scalars(&self) -> Result<Box<dyn Iterator<Item = Scalar> + '_>> {
        with_element!(self.dtype, T => Ok(Box::new(self.data::<T>()?.iter().map(|element| element.to_scalar()))))
    }

    /// The elements of a tensor that lists one integer per axis.
    pub fn integers(&self) -> Result<PerAxis<i64>> {
        enforce!(
            self.dtype.is_integer(),
            InvalidArgument,
            "a shape or index is {}, not an integer",
            self.dtype
        );
        enforce_le!(
            self.numel(),
            MAX_RANK,
            InvalidArgument,
            "a list with one item per axis exceeds the rank limit"
        );
        Ok(self.scalars()?.map(Scalar::to_i64).collect())
    }

    /// A host copy that shares nothing.
    pub fn deep_copy(&self) -> Result<Self> {
        Ok(Self { lod: self.lod.clone(), ..Self::from_bytes(self.dtype, &self.dims, self.bytes()?)? })
    }

    /// The elements as another type; shared if it is the same type.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        let mut cast = Self { lod: self.lod.clone(), ..Self::zeros(dtype, &self.dims)? };
        self.cast_into(&mut cast)?;
        Ok(cast)
    }

    /// Converts the elements into a tensor of equally many.
    pub fn cast_into(&self, target: &mut Self) -> Result<()> {
        fn convert<From: Element, To: Element>(source: &[From], target: &mut [To]) {
            target.iter_mut().zip(source).for_each(|(to, from)| *to = To::from_scalar(from.to_scalar()));
        }
        enforce_eq!(
            target.numel(),
            self.numel(),
            InvalidArgument,
            "a cast cannot change the number of elements"
        );
        with_element!(self.dtype, From => with_element!(target.dtype, To => convert::<From, To>(self.data()?, target.data_mut()?)));
        Ok(())
    }
}

impl fmt::Debug for DenseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.dims())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sole_holder_writes() {
        let mut tensor = DenseTensor::from_slice(&[2], &[1.0_f32, 2.0]).unwrap();
        let view = tensor.reshaped(&[1, 2]).unwrap();
        assert!(tensor.data_mut::<f32>().is_err());
        drop(view);
        assert!(tensor.data_mut::<f32>().is_ok());
    }

    #[test]
    fn lod_is_checked_and_follows_the_first_axis() {
        let tensor = DenseTensor::zeros(DType::F32, &[5, 2]).unwrap();
        assert!(tensor.clone().with_lod(vec![vec![0, 4]]).is_err());
        assert!(tensor.clone().with_lod(vec![vec![0, 3], vec![0, 2, 5]]).is_err());
        let tensor = tensor.with_lod(vec![vec![0, 2], vec![0, 2, 5]]).unwrap();
        assert_eq!(tensor.cast(DType::I8).unwrap().reshaped(&[5, 1, 2]).unwrap().lod(), tensor.lod());
        assert!(tensor.reshaped(&[10]).unwrap().lod().is_empty());
    }

    #[test]
    fn small_integers_survive_every_type() {
        let tensor = DenseTensor::from_slice(&[3], &[0_i64, 1, 1]).unwrap();
        for &dtype in DType::ALL {
            let back = tensor.cast(dtype).unwrap().cast(DType::I64).unwrap();
            assert_eq!(back.data::<i64>().unwrap(), [0, 1, 1], "{dtype}");
        }
    }

    #[test]
    fn sizes_beyond_the_limits_are_refused() {
        assert!(DenseTensor::zeros(DType::F32, &[1; 10]).unwrap_err().message().contains("rank limit"));
        assert!(
            DenseTensor::zeros(DType::F32, &[0, 1 << 40, 1 << 40])
                .unwrap_err()
                .message()
                .contains("too large")
        );
    }
}
