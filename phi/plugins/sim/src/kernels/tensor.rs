//! What a kernel's work sees: tensors in a device's memory, and the shape of its result.

use plugin_abi::{DataType, data_type};

use crate::fault::Fault;
use crate::memory;

/// What a kernel's work has besides its arguments.
pub struct Job {
    pub device: usize,
    /// The extents of the result.
    pub dims: Vec<usize>,
}

impl Job {
    /// A zero for each element of the result.
    pub fn zeros(&self) -> Vec<f32> {
        vec![0.0; self.dims.iter().product()]
    }
}

/// The elements of a kernel's result, in row-major order.
pub type Values = Result<Vec<f32>, Fault>;

/// What a kernel keeps of a tensor. The host's object is gone by the time that the work runs.
pub struct Tensor {
    pub dims: Vec<usize>,
    pub dtype: DataType,
    pub address: usize,
}

impl Tensor {
    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    /// The elements, which must be `float32`.
    pub fn floats(&self, device: usize) -> Result<Vec<f32>, Fault> {
        match self.dtype {
            data_type::FLOAT32 => self.read(device, f32::from_ne_bytes),
            _ => Err(Fault),
        }
    }

    /// The elements, which must be `int32` or `int64`.
    pub fn indices(&self, device: usize) -> Result<Vec<i64>, Fault> {
        match self.dtype {
            data_type::INT32 => self.read(device, |bytes| i32::from_ne_bytes(bytes).into()),
            data_type::INT64 => self.read(device, i64::from_ne_bytes),
            _ => Err(Fault),
        }
    }

    /// Reads elements of `N` bytes each.
    fn read<T, const N: usize>(
        &self,
        device: usize,
        convert: impl Fn([u8; N]) -> T,
    ) -> Result<Vec<T>, Fault> {
        memory::access(device, self.address, self.len() * N, |bytes| {
            let (elements, _) = bytes.as_chunks();
            elements.iter().copied().map(convert).collect()
        })
    }

    /// Replaces all the elements.
    pub fn write(&self, device: usize, values: &[f32]) -> Result<(), Fault> {
        if values.len() != self.len() {
            return Err(Fault);
        }
        memory::access(device, self.address, size_of_val(values), |bytes| {
            let (elements, _) = bytes.as_chunks_mut();
            for (element, value) in elements.iter_mut().zip(values) {
                *element = value.to_ne_bytes();
            }
        })
    }
}
