//! Reading a kernel's arguments, in both of the ways that a host passes them.
//!
//! An executor passes a context to pick them from. Paddle's eager mode calls a second entry point, with the
//! arguments of the C++ kernel: numbers by value, and the rest by pointer.

use std::ffi::{CStr, c_char};

use plugin_abi::kernel::*;
use plugin_abi::{DataType, data_type, status};

use crate::{Fault, memory};

unsafe extern "C" {
    fn PD_StringAttr(attribute: Object) -> *const c_char;
    fn PD_ListInt32Attr(attribute: Object) -> List;
    fn PD_ListInt64Attr(attribute: Object) -> List;
    fn PD_TensorVectorToList(tensors: Object) -> List;
}

/// Each function trusts the host to pass what the kernel declared.
pub trait Argument: Send + 'static {
    const TYPE: ArgumentType;
    type Raw;

    unsafe fn at(context: Object, index: usize) -> Self;
    unsafe fn from_raw(raw: Self::Raw) -> Self;
}

/// What a kernel keeps of a tensor. The host's object is gone by the time that the work runs.
pub struct Tensor {
    pub dims: Vec<usize>,
    dtype: DataType,
    address: usize,
}

impl Tensor {
    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn floats(&self, device: usize) -> Result<Vec<f32>, Fault> {
        self.read(device, data_type::FLOAT32, f32::from_ne_bytes)
    }

    pub fn indices(&self, device: usize) -> Result<Vec<i64>, Fault> {
        let narrow = || self.read(device, data_type::INT32, |bytes| i32::from_ne_bytes(bytes).into());
        self.read(device, data_type::INT64, i64::from_ne_bytes).or_else(|_| narrow())
    }

    fn read<T, const N: usize>(
        &self,
        device: usize,
        dtype: DataType,
        convert: impl Fn([u8; N]) -> T,
    ) -> Result<Vec<T>, Fault> {
        (self.dtype == dtype).then_some(()).ok_or(Fault)?;
        memory::access(device, self.address, self.len() * N, |bytes| {
            bytes.as_chunks().0.iter().copied().map(convert).collect()
        })
    }

    pub fn write(&self, device: usize, values: &[f32]) -> Result<(), Fault> {
        (values.len() == self.len()).then_some(()).ok_or(Fault)?;
        memory::access(device, self.address, size_of_val(values), |bytes| {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(values)
                .for_each(|(bytes, value)| *bytes = value.to_ne_bytes());
        })
    }

    /// Gives a result its memory. The host has set its shape, and is told of a failure by its own function.
    pub unsafe fn allocate(device_context: Object, tensor: Object) -> Option<Self> {
        let mut outcome = status::FAILED;
        // SAFETY: both are the host's objects.
        unsafe {
            PD_DeviceContextAllocateTensor(device_context, tensor, 0, data_type::FLOAT32, &raw mut outcome)
        };
        // SAFETY: as above.
        (outcome == status::SUCCESS).then(|| unsafe { Self::from_raw(tensor) })
    }
}

/// `IntArray`, where a plain list of integers is a `Vec`.
pub struct IntArray(pub Vec<i64>);
/// A number that may have any type.
pub struct Scalar(pub f64);
pub struct ElementType;

unsafe fn items<T: Copy>(list: List) -> Vec<T> {
    // SAFETY: the caller knows the type of the list.
    (0..list.size).map(|index| unsafe { *list.data.cast::<T>().add(index) }).collect()
}

unsafe fn tensors(list: List) -> Vec<Tensor> {
    // SAFETY: the list holds the host's tensors.
    unsafe { items(list).into_iter().map(|tensor| Tensor::from_raw(tensor)).collect() }
}

macro_rules! arguments {
    ($($type:ty: $code:ident, |$context:ident, $index:ident| $at:expr, |$raw:ident: $raw_type:ty| $from_raw:expr;)*) => {$(
        #[allow(unused_unsafe, unused_variables)]
        impl Argument for $type {
            const TYPE: ArgumentType = argument::$code;
            type Raw = $raw_type;

            unsafe fn at($context: Object, $index: usize) -> Self {
                // SAFETY: see the trait.
                unsafe { $at }
            }

            unsafe fn from_raw($raw: $raw_type) -> Self {
                // SAFETY: see the trait.
                unsafe { $from_raw }
            }
        }
    )*};
}

arguments! {
    Tensor: TENSOR, |context, index| Self::from_raw(PD_KernelContextInputAt(context, index)), |tensor: Object| {
        let status = &mut { status::SUCCESS };
        let dims = (0..PD_TensorGetNumDims(tensor, status) as usize).map(|axis| PD_TensorGetDim(tensor, axis, status) as usize);
        Self { dims: dims.collect(), dtype: PD_TensorGetPDDataType(tensor, status), address: PD_TensorGetDataPointer(tensor, status) as usize }
    };
    Vec<Tensor>: LIST_TENSOR, |context, index| {
        let list = PD_KernelContextMultiInputAt(context, index);
        (tensors(list), PD_DeletePointerList(list)).0
    }, |list: Object| tensors(PD_TensorVectorToList(list));
    bool: BOOL, |context, index| PD_KernelContextBoolAttrAt(context, index), |value: bool| value;
    i32: INT32, |context, index| PD_KernelContextInt32AttrAt(context, index), |value: i32| value;
    i64: INT64, |context, index| PD_KernelContextInt64AttrAt(context, index), |value: i64| value;
    f32: FLOAT32, |context, index| PD_KernelContextFloatAttrAt(context, index), |value: f32| value;
    f64: FLOAT64, |context, index| PD_KernelContextDoubleAttrAt(context, index), |value: f64| value;
    ElementType: DATA_TYPE, |context, index| Self, |code: i32| Self;
    String: STRING, |context, index| CStr::from_ptr(PD_KernelContextStringAttrAt(context, index)).to_string_lossy().into(),
        |text: Object| CStr::from_ptr(PD_StringAttr(text)).to_string_lossy().into();
    Vec<i32>: LIST_INT32, |context, index| items(PD_KernelContextListInt32AttrAt(context, index)), |list: Object| items(PD_ListInt32Attr(list));
    Vec<i64>: LIST_INT64, |context, index| items(PD_KernelContextListInt64AttrAt(context, index)), |list: Object| items(PD_ListInt64Attr(list));
    IntArray: INT_ARRAY, |context, index| Self::from_raw(PD_KernelContextIntArrayAttrAt(context, index)),
        |array: Object| Self(items(PD_IntArrayGetDataPointer(array)));
    Scalar: SCALAR, |context, index| Self::from_raw(PD_KernelContextScalarAttrAt(context, index)),
        |scalar: Object| Self(PD_ScalarGetFloat64Data(scalar));
}
