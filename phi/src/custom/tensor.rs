//! What `PD_Tensor` points to.

use plugin_abi::{DataLayout, DataType, data_layout, data_type};

use super::dtype::{code_of, dtype_of};
use crate::device::Stream;
use crate::shape::Dims;
use crate::{DType, DenseTensor, DeviceContext, Lod, Place, Result, strided};

/// A tensor as a plugin sees it. A kernel may set any part to anything, so they are checked only when they are used.
pub(super) struct PluginTensor {
    pub dtype: DataType,
    pub layout: DataLayout,
    pub dims: Vec<i64>,
    /// The strides that the kernel has set. Without them the tensor is row-major.
    pub strides: Option<Vec<i64>>,
    /// The bytes from the start of `memory` to the first element.
    pub offset: usize,
    /// An operand's sequence offsets. A kernel can read them, but cannot set any.
    pub lod: Lod,
    pub memory: Option<DenseTensor>,
    /// The memory that the executor has planned for a result. The kernel gets it when it asks for memory.
    planned: Option<DenseTensor>,
}

impl PluginTensor {
    pub fn empty() -> Self {
        Self {
            dtype: data_type::UNDEFINED,
            layout: data_layout::NCHW,
            dims: Vec::new(),
            strides: None,
            offset: 0,
            lod: Lod::new(),
            memory: None,
            planned: None,
        }
    }

    pub fn input(tensor: &DenseTensor) -> Self {
        Self { memory: Some(tensor.clone()), lod: tensor.lod().to_vec(), ..Self::with_type_of(tensor) }
    }

    /// A result, with its type and extents, since kernels expect the host to have inferred those.
    pub fn output(tensor: &DenseTensor) -> Self {
        Self { planned: Some(tensor.clone()), ..Self::with_type_of(tensor) }
    }

    fn with_type_of(tensor: &DenseTensor) -> Self {
        let dims = tensor.dims().iter().map(|&extent| extent as i64).collect();
        Self { dtype: code_of(tensor.dtype()), dims, ..Self::empty() }
    }

    /// Makes it a view of another tensor's elements. As in Paddle, that leaves its LoD alone.
    pub fn share_data(&mut self, source: &Self) {
        self.dtype = source.dtype;
        self.layout = source.layout;
        self.dims = source.dims.clone();
        self.strides = source.strides.clone();
        self.offset = source.offset;
        self.memory = source.memory.clone();
    }

    pub fn element_count(&self) -> i64 {
        self.dims.iter().fold(1, |count, &extent| count.wrapping_mul(extent))
    }

    /// Its type and extents as a tensor without data, if they are valid.
    fn checked_type(&self) -> Result<DenseTensor> {
        let dims: Option<Dims> = self.dims.iter().map(|&extent| usize::try_from(extent).ok()).collect();
        if let Some(dtype) = dtype_of(self.dtype)
            && let Some(dims) = dims
        {
            return DenseTensor::shape_only(dtype, &dims);
        }
        bail!(External, "the kernel made a tensor of type {} and shape {:?}", self.dtype, self.dims)
    }

    pub fn strides(&self) -> Vec<i64> {
        self.strides.clone().unwrap_or_else(|| self.dense_strides())
    }

    fn dense_strides(&self) -> Vec<i64> {
        let Ok(checked) = self.checked_type() else { return Vec::new() };
        strided::dense(checked.dims()).iter().map(|&stride| stride as i64).collect()
    }

    /// The address of the first element, or null if there is no memory.
    pub fn address(&self) -> *mut u8 {
        let memory = self.memory.as_ref().or(self.planned.as_ref());
        match memory.map(DenseTensor::address) {
            Some(Ok(start)) => start.wrapping_add(self.offset),
            _ => std::ptr::null_mut(),
        }
    }

    /// Gives it memory for its extents, and at least `bytes`: on the context's device, or else on the host.
    pub fn allocate(&mut self, context: Option<&DeviceContext>, bytes: usize, dtype: DataType) -> Result<()> {
        self.dtype = dtype;
        let bytes = bytes.max(self.checked_type()?.byte_len());
        let place = context.map_or(&Place::Cpu, DeviceContext::place);
        let end = self.offset.saturating_add(bytes);
        let fits = |memory: &DenseTensor| memory.place() == place && memory.byte_len() >= end;
        if self.memory.as_ref().is_some_and(fits) {
            return Ok(());
        }
        self.memory = if self.planned.as_ref().is_some_and(fits) {
            self.planned.take()
        } else if let Some(context) = context {
            Some(DenseTensor::allocate(context.allocator(), DType::U8, &[bytes])?)
        } else {
            Some(DenseTensor::zeros(DType::U8, &[bytes])?)
        };
        self.offset = 0;
        Ok(())
    }

    /// Checks a result against what the operator's rules promised, and copies it to `target` unless it is there.
    pub fn deliver(mut self, target: &mut DenseTensor, stream: Option<&Stream>) -> Result<()> {
        // This may be a clone of the target, and only a sole holder may be written.
        self.planned = None;
        let given = self.checked_type()?;
        let Some(memory) = &self.memory else { bail!(External, "the kernel gave no result") };
        // Axes of extent 1 do not change where the elements are, so a kernel may keep or drop them.
        let is_expected =
            given.dtype() == target.dtype() && squeezed(given.dims()) == squeezed(target.dims());
        enforce!(is_expected, External, "the kernel gave {given:?} instead of {target:?}");
        let is_dense = self.offset == 0
            && self.strides() == self.dense_strides()
            && memory.byte_len() >= given.byte_len();
        enforce!(is_dense, Unimplemented, "the kernel gave a strided view");
        if !memory.aliases(target) {
            crate::device::copy(target, &memory.prefix(given.dtype(), given.dims())?, stream)?;
        }
        Ok(())
    }
}

fn squeezed(dims: &[usize]) -> Dims {
    dims.iter().copied().filter(|&extent| extent != 1).collect()
}
