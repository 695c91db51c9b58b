//! Reading a kernel's arguments, in both of the ways that a host passes them.
//!
//! An executor passes a context to pick them from. Paddle's eager mode calls a second entry point, with the
//! arguments of the C++ kernel: numbers by value, and the rest by pointer.

use std::ffi::{CStr, c_char};

use plugin_abi::kernel::{self as host, ArgumentType, List, Object, argument};
use plugin_abi::status;

use super::tensor::Tensor;

// Only Paddle's eager mode needs these, so they are not in the table that oarlock fills.
unsafe extern "C" {
    fn PD_StringAttr(attribute: Object) -> *const c_char;
    fn PD_ListInt32Attr(attribute: Object) -> List;
    fn PD_ListInt64Attr(attribute: Object) -> List;
    fn PD_TensorVectorToList(tensors: Object) -> List;
}

/// A kernel's own copy of an input or an attribute, which can go to a stream's thread.
pub trait Argument: Send + 'static {
    /// The type that the kernel declares to the host.
    const TYPE: ArgumentType;
    /// The form in which eager mode passes the argument.
    type Raw;

    /// Copies the input, or the attribute, at `index` in an executor's context.
    ///
    /// # Safety
    /// The context must be the host's, for a kernel that declared this type at that index.
    unsafe fn at(context: Object, index: usize) -> Self;

    /// Copies an argument of eager mode.
    ///
    /// # Safety
    /// The host must have passed `raw` for an argument that was declared with this type.
    unsafe fn from_raw(raw: Self::Raw) -> Self;
}

/// Paddle's `IntArray`, which is another type of argument than a plain list of integers.
pub struct IntArray {
    pub items: Vec<i64>,
}

/// A number that may have any type.
pub struct Scalar {
    pub value: f64,
}

/// An element type. Every result is `float32`, so its value is not kept.
pub struct ElementType;

/// Copies the items of a list.
///
/// # Safety
/// The list must be live, with items of type `T`.
unsafe fn items<T: Copy>(list: List) -> Vec<T> {
    // SAFETY: the caller vouches for the type, and the index is within the list.
    (0..list.size).map(|index| unsafe { *list.data.cast::<T>().add(index) }).collect()
}

/// Copies the descriptions of a list's tensors.
///
/// # Safety
/// The list must be live, with the host's tensors as its items.
unsafe fn tensors(list: List) -> Vec<Tensor> {
    // SAFETY: the caller vouches for the list and for each item.
    unsafe { items(list).into_iter().map(|tensor| Tensor::from_raw(tensor)).collect() }
}

impl Argument for Tensor {
    const TYPE: ArgumentType = argument::TENSOR;
    type Raw = Object;

    unsafe fn at(context: Object, index: usize) -> Self {
        // SAFETY: the caller vouches that the context has a tensor at the index.
        unsafe { Self::from_raw(host::PD_KernelContextInputAt(context, index)) }
    }

    unsafe fn from_raw(tensor: Object) -> Self {
        let mut ignored = status::SUCCESS;
        let status = &raw mut ignored;
        // SAFETY: the caller vouches for the tensor, each axis is below its rank, and the status is a local.
        unsafe {
            let rank = host::PD_TensorGetNumDims(tensor, status) as usize;
            Self {
                dims: (0..rank).map(|axis| host::PD_TensorGetDim(tensor, axis, status) as usize).collect(),
                dtype: host::PD_TensorGetPDDataType(tensor, status),
                address: host::PD_TensorGetDataPointer(tensor, status) as usize,
            }
        }
    }
}

impl Argument for Vec<Tensor> {
    const TYPE: ArgumentType = argument::LIST_TENSOR;
    type Raw = Object;

    unsafe fn at(context: Object, index: usize) -> Self {
        // SAFETY: the caller vouches that the context has tensors at the index. Their list is ours to delete.
        unsafe {
            let list = host::PD_KernelContextMultiInputAt(context, index);
            let tensors = tensors(list);
            host::PD_DeletePointerList(list);
            tensors
        }
    }

    unsafe fn from_raw(vector: Object) -> Self {
        // SAFETY: the caller vouches that this is a vector of tensors.
        unsafe { tensors(PD_TensorVectorToList(vector)) }
    }
}

/// Implements [`Argument`] for a number, which eager mode passes by value.
macro_rules! number_argument {
    ($type:ty, $code:ident, $getter:ident) => {
        impl Argument for $type {
            const TYPE: ArgumentType = argument::$code;
            type Raw = Self;

            unsafe fn at(context: Object, index: usize) -> Self {
                // SAFETY: the caller vouches that the context has a number of this type at the index.
                unsafe { host::$getter(context, index) }
            }

            unsafe fn from_raw(value: Self) -> Self {
                value
            }
        }
    };
}

number_argument!(bool, BOOL, PD_KernelContextBoolAttrAt);
number_argument!(i32, INT32, PD_KernelContextInt32AttrAt);
number_argument!(i64, INT64, PD_KernelContextInt64AttrAt);
number_argument!(f32, FLOAT32, PD_KernelContextFloatAttrAt);
number_argument!(f64, FLOAT64, PD_KernelContextDoubleAttrAt);

impl Argument for ElementType {
    const TYPE: ArgumentType = argument::DATA_TYPE;
    type Raw = i32;

    unsafe fn at(_context: Object, _index: usize) -> Self {
        Self
    }

    unsafe fn from_raw(_code: i32) -> Self {
        Self
    }
}

impl Argument for String {
    const TYPE: ArgumentType = argument::STRING;
    type Raw = Object;

    unsafe fn at(context: Object, index: usize) -> Self {
        // SAFETY: the caller vouches that the context has a string at the index.
        unsafe { CStr::from_ptr(host::PD_KernelContextStringAttrAt(context, index)) }.to_string_lossy().into()
    }

    unsafe fn from_raw(text: Object) -> Self {
        // SAFETY: the caller vouches that this is a string.
        unsafe { CStr::from_ptr(PD_StringAttr(text)) }.to_string_lossy().into()
    }
}

impl Argument for Vec<i32> {
    const TYPE: ArgumentType = argument::LIST_INT32;
    type Raw = Object;

    unsafe fn at(context: Object, index: usize) -> Self {
        // SAFETY: the caller vouches that the context has a list of `i32` at the index.
        unsafe { items(host::PD_KernelContextListInt32AttrAt(context, index)) }
    }

    unsafe fn from_raw(list: Object) -> Self {
        // SAFETY: the caller vouches that this is a list of `i32`.
        unsafe { items(PD_ListInt32Attr(list)) }
    }
}

impl Argument for Vec<i64> {
    const TYPE: ArgumentType = argument::LIST_INT64;
    type Raw = Object;

    unsafe fn at(context: Object, index: usize) -> Self {
        // SAFETY: the caller vouches that the context has a list of `i64` at the index.
        unsafe { items(host::PD_KernelContextListInt64AttrAt(context, index)) }
    }

    unsafe fn from_raw(list: Object) -> Self {
        // SAFETY: the caller vouches that this is a list of `i64`.
        unsafe { items(PD_ListInt64Attr(list)) }
    }
}

impl Argument for IntArray {
    const TYPE: ArgumentType = argument::INT_ARRAY;
    type Raw = Object;

    unsafe fn at(context: Object, index: usize) -> Self {
        // SAFETY: the caller vouches that the context has an `IntArray` at the index.
        unsafe { Self::from_raw(host::PD_KernelContextIntArrayAttrAt(context, index)) }
    }

    unsafe fn from_raw(array: Object) -> Self {
        // SAFETY: the caller vouches that this is an `IntArray`.
        Self { items: unsafe { items(host::PD_IntArrayGetDataPointer(array)) } }
    }
}

impl Argument for Scalar {
    const TYPE: ArgumentType = argument::SCALAR;
    type Raw = Object;

    unsafe fn at(context: Object, index: usize) -> Self {
        // SAFETY: the caller vouches that the context has a scalar at the index.
        unsafe { Self::from_raw(host::PD_KernelContextScalarAttrAt(context, index)) }
    }

    unsafe fn from_raw(scalar: Object) -> Self {
        // SAFETY: the caller vouches that this is a scalar.
        Self { value: unsafe { host::PD_ScalarGetFloat64Data(scalar) } }
    }
}
