//! What `PD_Tensor` points to. A kernel may change any part of it, so the parts are kept loosely.

use plugin_abi::{DataLayout, DataType, data_layout, data_type};

use super::{code_of, dtype_of};
use crate::device::Stream;
use crate::shape::{Dims, byte_size};
use crate::{DType, DenseTensor, DeviceContext, Result, strided};

pub(super) struct PluginTensor {
    pub dtype: DataType,
    pub layout: DataLayout,
    pub dims: Vec<i64>,
    /// Absent for row-major order.
    pub strides: Option<Vec<i64>>,
    /// In bytes, from the start of `memory`.
    pub offset: usize,
    pub memory: Option<DenseTensor>,
    /// The place that was planned for a result, until the kernel asks for memory.
    pub planned: Option<DenseTensor>,
}

impl PluginTensor {
    pub fn empty() -> Self {
        let (dims, strides, offset, memory, planned) = Default::default();
        Self {
            dtype: data_type::UNDEFINED,
            layout: data_layout::NCHW,
            dims,
            strides,
            offset,
            memory,
            planned,
        }
    }

    pub fn input(tensor: &DenseTensor) -> Self {
        Self { memory: Some(tensor.clone()), ..Self::described(tensor) }
    }

    /// Kernels expect the host to have inferred a result's type and shape.
    pub fn output(tensor: &DenseTensor) -> Self {
        Self { planned: Some(tensor.clone()), ..Self::described(tensor) }
    }

    fn described(tensor: &DenseTensor) -> Self {
        let dims = tensor.dims().iter().map(|&extent| extent as i64).collect();
        Self { dtype: code_of(tensor.dtype()), dims, ..Self::empty() }
    }

    pub fn element_count(&self) -> i64 {
        self.dims.iter().fold(1, |count, &extent| count.wrapping_mul(extent))
    }

    fn checked(&self) -> Result<(DType, Dims, usize)> {
        let dims = self.dims.iter().map(|&extent| usize::try_from(extent).ok()).collect::<Option<Dims>>();
        let Some((dtype, dims)) = dtype_of(self.dtype).zip(dims) else {
            bail!(External, "the kernel made a tensor of type {} and shape {:?}", self.dtype, self.dims)
        };
        byte_size(dtype, &dims).map(|bytes| (dtype, dims, bytes))
    }

    pub fn strides(&self) -> Vec<i64> {
        self.strides.clone().unwrap_or_else(|| self.dense_strides())
    }

    fn dense_strides(&self) -> Vec<i64> {
        self.checked().map_or(Vec::new(), |(_, dims, _)| {
            strided::dense(&dims).iter().map(|&stride| stride as i64).collect()
        })
    }

    pub fn address(&self) -> *mut u8 {
        let start = self.memory.as_ref().or(self.planned.as_ref()).and_then(|memory| memory.address().ok());
        start.map_or(std::ptr::null_mut(), |start| start.wrapping_add(self.offset))
    }

    /// Gives it memory for its extents, and at least `bytes`: on the context's device, or else on the host.
    pub fn allocate(&mut self, context: Option<&DeviceContext>, bytes: usize, dtype: DataType) -> Result<()> {
        self.dtype = dtype;
        let bytes = bytes.max(self.checked()?.2);
        let place = context.map_or(&crate::Place::Cpu, DeviceContext::place);
        let fits = |memory: &DenseTensor| {
            memory.place() == place && memory.byte_len() >= self.offset.saturating_add(bytes)
        };
        if self.memory.as_ref().is_some_and(fits) {
            return Ok(());
        }
        let memory = match (self.planned.take_if(|planned| fits(planned)), context) {
            (Some(planned), _) => planned,
            (None, Some(context)) => DenseTensor::allocate(context.allocator(), DType::U8, &[bytes])?,
            (None, None) => DenseTensor::zeros(DType::U8, &[bytes])?,
        };
        (self.memory, self.offset) = (Some(memory), 0);
        Ok(())
    }

    /// Checks a result against what the operator's rules promised, and moves it if it is somewhere else.
    pub fn deliver(mut self, target: &mut DenseTensor, stream: Option<&Stream>) -> Result<()> {
        // Only a sole holder may be written.
        self.planned = None;
        let ((dtype, dims, bytes), Some(memory)) = (self.checked()?, &self.memory) else {
            bail!(External, "the kernel gave no result")
        };
        let is_expected = dtype == target.dtype()
            && dims.iter().filter(|&&n| n != 1).eq(target.dims().iter().filter(|&&n| n != 1));
        enforce!(is_expected, External, "the kernel gave {dtype}{dims:?} instead of {target:?}");
        let is_dense =
            self.offset == 0 && self.strides() == self.dense_strides() && memory.byte_len() >= bytes;
        enforce!(is_dense, Unimplemented, "the kernel gave a strided view");
        if !memory.aliases(target) {
            crate::device::copy(target, &memory.prefix(dtype, &dims)?, stream)?;
        }
        Ok(())
    }
}
