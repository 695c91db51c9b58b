//! The tensor that users pass and get back.

use std::fmt;

use phi::{DType, DenseTensor, Element, Place, Result, enforce};

use crate::device::Stream;

/// A dense, row-major array. Cloning is cheap: clones share their elements until one is written.
///
/// ```
/// let tensor = fluid::Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.cast(fluid::DType::I64)?.data::<i64>()?, [1, 2, 3, 4]);
/// # Ok::<(), fluid::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(pub(crate) DenseTensor);

impl Tensor {
    /// A tensor with a copy of the elements. Fails unless their number fits the shape.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        DenseTensor::from_slice(shape, elements).map(Self)
    }

    /// A tensor with a copy of the bytes, which are in this machine's order.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        DenseTensor::from_bytes(dtype, shape, bytes).map(Self)
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        DenseTensor::zeros(dtype, shape).map(Self)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.dims()
    }

    /// Where the elements are.
    pub fn place(&self) -> &Place {
        self.0.place()
    }

    /// Paddle's LoD: levels of offsets that divide the first axis into sequences, outermost first. Usually none.
    pub fn lod(&self) -> &[Vec<usize>] {
        self.0.lod()
    }

    /// The tensor with other sequence offsets. Each level rises from 0 to the number of items in the level below.
    pub fn with_lod(self, lod: Vec<Vec<usize>>) -> Result<Self> {
        self.0.with_lod(lod).map(Self)
    }

    /// The elements. Fails unless they are on the host and of type `T`.
    pub fn data<T: Element>(&self) -> Result<&[T]> {
        self.0.wait(None)?;
        self.0.data()
    }

    /// Like [`Self::data`], for writing. Shared elements are copied first.
    pub fn data_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.ready_for_host_write()?.data_mut()
    }

    /// The elements as bytes. Fails unless they are on the host.
    pub fn bytes(&self) -> Result<&[u8]> {
        self.0.wait(None)?;
        self.0.bytes()
    }

    /// Like [`Self::bytes`], for writing. Shared elements are copied first.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.ready_for_host_write()?.bytes_mut()
    }

    /// The elements of a host tensor as another type, converted as Paddle's `cast` does.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        self.0.wait(None)?;
        self.0.cast(dtype).map(Self)
    }

    /// The tensor at a place: a copy, unless it is there already.
    ///
    /// With a stream the copy is queued, and whatever next uses either tensor waits for it.
    pub fn to(&self, place: &Place, stream: Option<&Stream>) -> Result<Self> {
        if self.place() == place && !self.0.is_shared() {
            return Ok(self.clone());
        }
        let mut copy = Self(self.0.allocate_like(place)?);
        copy.copy_from(self, stream)?;
        Ok(copy)
    }

    /// Takes the elements of a tensor with the same type and shape, at any place. A stream acts as in [`Self::to`].
    pub fn copy_from(&mut self, source: &Self, stream: Option<&Stream>) -> Result<()> {
        let is_alike = self.dtype() == source.dtype() && self.shape() == source.shape();
        enforce!(is_alike, InvalidArgument, "cannot copy {:?} into {:?}", source.0, self.0);
        if !self.writes_in_place() {
            // Clones keep the old elements. All are about to be overwritten, so none is copied.
            self.0 = self.0.allocate_like(self.place())?;
        }
        let stream = stream.map(|stream| &stream.0);
        self.0.wait(stream)?;
        source.0.wait(stream)?;
        phi::device::copy(&mut self.0, &source.0, stream)?;
        if let Some(stream) = stream {
            self.0.record_pending(stream);
            source.0.record_pending(stream);
        }
        Ok(())
    }

    /// Makes the tensor writable, and waits for the work that is queued on it.
    fn ready_for_host_write(&mut self) -> Result<&mut DenseTensor> {
        self.make_writable()?.wait(None)?;
        Ok(&mut self.0)
    }

    /// Whether a write can go to the elements where they are. It can if nothing else has them, or if they are in
    /// shared memory, whose purpose is that others see the write.
    fn writes_in_place(&mut self) -> bool {
        if self.0.is_shared() {
            // SAFETY: memory becomes shared only through an `unsafe` call such as `Tensor::share`, whose caller
            // promises that all the tensors over it take turns.
            unsafe { self.0.allow_aliased_writes() };
        }
        self.0.is_writable()
    }

    /// Copies the elements if a clone has them too.
    pub(crate) fn make_writable(&mut self) -> Result<&mut DenseTensor> {
        if !self.writes_in_place() {
            self.0.wait(None)?;
            self.0 = self.0.copy_to(self.place(), None)?;
        }
        Ok(&mut self.0)
    }

    /// Wraps phi's tensor. This serves the command and the Python module, which are released with this crate.
    #[doc(hidden)]
    pub fn from_dense(tensor: DenseTensor) -> Self {
        Self(tensor)
    }

    /// The inverse of [`Self::from_dense`].
    #[doc(hidden)]
    pub fn as_dense(&self) -> &DenseTensor {
        &self.0
    }

    /// Like [`Self::as_dense`], for changing the tensor.
    #[doc(hidden)]
    pub fn as_dense_mut(&mut self) -> &mut DenseTensor {
        &mut self.0
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?} on {})", self.0, self.place())
    }
}
