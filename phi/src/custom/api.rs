//! The host's side of Paddle's kernel interface.
//!
//! Every function trusts a plugin to pass back the objects that it was given, as the interface requires.
//! An index that is out of range, or an attribute read as another type, gives zero or null.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use plugin_abi::kernel::{Functions, List, Object};
use plugin_abi::{Status, data_type, status};

use super::arguments::{Argument, Invocation};
use super::registration::register;
use super::tensor::PluginTensor;
use crate::Scalar;

const EMPTY: List = List { size: 0, data: null_mut() };

/// The address of the function with this name. The embedded library asks as a plugin's symbols are bound.
pub(super) unsafe extern "C" fn lookup(name: *const c_char) -> *const c_void {
    /// For the functions that a plugin links to but that none of the kernels in use has a reason to call.
    extern "C" fn nothing() -> List {
        EMPTY
    }
    // SAFETY: the library passes a literal.
    FUNCTIONS.address(&unsafe { CStr::from_ptr(name) }.to_string_lossy()).unwrap_or(nothing as _)
}

/// # Safety
/// Unless it is null or `len` is 0, `start` must point to `len` elements.
pub(super) unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller vouches for the rest.
    if start.is_null() || len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// A list that the host keeps.
fn lent<T>(items: &[T]) -> List {
    List { size: items.len(), data: items.as_ptr().cast_mut().cast() }
}

/// A list that the plugin frees, with `PD_DeletePointerList` or `delete[]`.
fn given(items: &[usize]) -> List {
    // SAFETY: the block is new and large enough.
    unsafe {
        let data = libc::calloc(items.len().max(1), size_of::<usize>());
        if data.is_null() {
            return EMPTY;
        }
        data.cast::<usize>().copy_from_nonoverlapping(items.as_ptr(), items.len());
        List { size: items.len(), data }
    }
}

/// A function of the interface. `status` at the end adds that argument, and reports success in it.
macro_rules! function {
    (|$($name:ident: $type:ty),*| $(-> $result:ty)?, status, $body:expr) => {
        function!(|$($name: $type,)* status: *mut Status| $(-> $result)?, {
            status.as_mut().into_iter().for_each(|status| *status = status::SUCCESS);
            $body
        })
    };
    (|$($name:ident: $type:ty),*| $(-> $result:ty)?, $body:expr) => {{
        #[allow(unused_unsafe)]
        unsafe extern "C" fn function($($name: $type),*) $(-> $result)? {
            // SAFETY: see the top of the module.
            unsafe { $body }
        }
        function
    }};
}

/// A function of a tensor.
macro_rules! of_tensor {
    (|$tensor:ident $(, $name:ident: $type:ty)*| $(-> $result:ty)?, $body:expr) => {
        function!(|object: Object $(, $name: $type)*| $(-> $result)?, status, {
            let $tensor = &mut *object.cast::<PluginTensor>();
            $body
        })
    };
}

/// A function that reads an attribute of one kind.
macro_rules! attribute {
    ($kind:pat => $value:expr, $result:ty, $otherwise:expr) => {
        function!(|context: Object, index: usize| -> $result, match (&*context.cast::<Invocation>()).attributes.get(index) {
            Some($kind) => $value,
            _ => $otherwise,
        })
    };
}

macro_rules! scalar {
    ($convert:ident, $result:ty) => {
        function!(|scalar: Object| -> $result, (*scalar.cast::<Scalar>()).$convert() as $result)
    };
}

unsafe extern "C" fn allocate(
    context: Object,
    tensor: Object,
    bytes: usize,
    dtype: u32,
    outcome: *mut Status,
) -> *mut c_void {
    // SAFETY: see the top of the module. A null context means the host.
    let (invocation, tensor, outcome) = unsafe {
        (context.cast::<Invocation>().as_ref(), &mut *tensor.cast::<PluginTensor>(), outcome.as_mut())
    };
    let failure = tensor.allocate(invocation.map(|invocation| invocation.context), bytes, dtype).err();
    outcome
        .into_iter()
        .for_each(|outcome| *outcome = if failure.is_some() { status::FAILED } else { status::SUCCESS });
    let Some(failure) = failure else {
        invocation
            .into_iter()
            .for_each(|invocation| invocation.temporaries.borrow_mut().extend(tensor.memory.clone()));
        return tensor.address().cast();
    };
    invocation.map(|invocation| invocation.failure.set(failure));
    null_mut()
}

unsafe extern "C" fn share(target: Object, source: Object, outcome: *mut Status) {
    // SAFETY: see the top of the module. The source is read before the target, which may be the same.
    unsafe {
        let PluginTensor { dtype, layout, dims, strides, offset, memory, .. } = &*source.cast();
        let (parts, memory) = ((*dtype, *layout, dims.clone(), strides.clone(), *offset), memory.clone());
        let target = &mut *target.cast::<PluginTensor>();
        (target.dtype, target.layout, target.dims, target.strides, target.offset) = parts;
        target.memory = memory;
        outcome.as_mut().into_iter().for_each(|outcome| *outcome = status::SUCCESS);
    }
}

#[rustfmt::skip]
static FUNCTIONS: Functions = Functions {
    PD_RegisterPhiKernel: register,

    PD_KernelContextGetDeviceContext: function!(|context: Object| -> Object, context),
    PD_KernelContextInputAt: function!(|context: Object, index: usize| -> Object,
        (&*context.cast::<Invocation>()).inputs.get(index).map_or(null_mut(), |input| input.get().cast())),
    PD_KernelContextMultiInputAt: function!(|context: Object, _index: usize| -> List,
        given(&(*context.cast::<Invocation>()).inputs.iter().map(|input| input.get() as usize).collect::<Vec<_>>())),
    PD_KernelContextOutputAt: function!(|context: Object, index: usize| -> Object,
        if index == 0 { (*context.cast::<Invocation>()).output.get().cast() } else { null_mut() }),
    PD_KernelContextBoolAttrAt: attribute!(Argument::Number(value) => value.to_i64() != 0, bool, false),
    PD_KernelContextInt32AttrAt: attribute!(Argument::Number(value) => value.to_i64() as i32, i32, 0),
    PD_KernelContextInt64AttrAt: attribute!(Argument::Number(value) => value.to_i64(), i64, 0),
    PD_KernelContextFloatAttrAt: attribute!(Argument::Number(value) => value.to_f64() as f32, f32, 0.0),
    PD_KernelContextDoubleAttrAt: attribute!(Argument::Number(value) => value.to_f64(), f64, 0.0),
    PD_KernelContextScalarAttrAt: attribute!(Argument::Number(value) => (&raw const *value) as Object, Object, null_mut()),
    PD_KernelContextIntArrayAttrAt: attribute!(Argument::Int64s(list) => (&raw const *list) as Object, Object, null_mut()),
    PD_KernelContextDataTypeAttrAt: attribute!(Argument::DataType(code) => *code, u32, data_type::UNDEFINED),
    PD_KernelContextStringAttrAt: attribute!(Argument::Text(text) => text.as_ptr(), *const c_char, null()),
    PD_KernelContextListInt32AttrAt: attribute!(Argument::Int32s(list) => lent(list), List, EMPTY),
    PD_KernelContextListInt64AttrAt: attribute!(Argument::Int64s(list) => lent(list), List, EMPTY),

    PD_DeviceContextGetStream: function!(|context: Object| -> Object, status,
        (*context.cast::<Invocation>()).context.stream().map_or(null_mut(), |stream| stream.handle().0)),
    PD_DeviceContextAllocateTensor: allocate,

    PD_NewTensor: function!(| | -> Object, Box::into_raw(Box::new(PluginTensor::empty())).cast()),
    PD_DeleteTensor: function!(|tensor: Object|, drop(Box::from_raw(tensor.cast::<PluginTensor>()))),
    PD_TensorGetPDDataType: of_tensor!(|tensor| -> u32, tensor.dtype),
    PD_TensorGetDataLayout: of_tensor!(|tensor| -> u32, tensor.layout),
    PD_TensorGetByteSize: of_tensor!(|tensor| -> i64, tensor.memory.as_ref().map_or(0, |memory| memory.byte_len() as i64)),
    PD_TensorGetDataPointer: of_tensor!(|tensor| -> *mut c_void, tensor.address().cast()),
    PD_TensorGetElementCount: of_tensor!(|tensor| -> i64, tensor.element_count()),
    PD_TensorGetNumDims: of_tensor!(|tensor| -> i64, tensor.dims.len() as i64),
    PD_TensorGetDim: of_tensor!(|tensor, axis: usize| -> i64, tensor.dims.get(axis).copied().unwrap_or(0)),
    PD_TensorGetNumStrides: of_tensor!(|tensor| -> i64, tensor.strides().len() as i64),
    PD_TensorGetStride: of_tensor!(|tensor, axis: usize| -> i64, tensor.strides().get(axis).copied().unwrap_or(0)),
    PD_TensorIsInitialized: of_tensor!(|tensor| -> bool, tensor.memory.is_some()),
    PD_TensorIsValid: function!(|_tensor: Object| -> bool, status, true),
    PD_TensorGetHolder: of_tensor!(|tensor| -> *mut c_void,
        tensor.memory.as_ref().and_then(|memory| memory.address().ok()).unwrap_or(null_mut()).cast()),
    PD_TensorGetOffset: of_tensor!(|tensor| -> usize, tensor.offset),
    PD_TensorSetDims: of_tensor!(|tensor, rank: i64, dims: *const i64|,
        (tensor.dims, tensor.strides) = (slice(dims, rank as usize).to_vec(), None)),
    PD_TensorSetOffset: of_tensor!(|tensor, offset: i64|, tensor.offset = offset as usize),
    PD_TensorSetStrides: of_tensor!(|tensor, rank: i64, strides: *const i64|,
        tensor.strides = Some(slice(strides, rank as usize).to_vec())),
    PD_TensorSetDataType: of_tensor!(|tensor, dtype: u32|, tensor.dtype = dtype),
    PD_TensorSetDataLayout: of_tensor!(|tensor, layout: u32|, tensor.layout = layout),
    PD_TensorShareDataWith: share,
    // No operator that goes to a plugin reads or passes on sequence offsets.
    PD_TensorGetLoD: function!(|_tensor: Object, data: *mut List, levels: *mut List|, status, (*data, *levels) = (given(&[]), given(&[0]))),
    PD_TensorResetLoD: function!(|_tensor: Object, _data: List, _levels: List|, status, {}),
    PD_TensorShareLoDWith: function!(|_target: Object, _source: Object|, status, {}),

    PD_ScalarGetBoolData: function!(|scalar: Object| -> bool, (*scalar.cast::<Scalar>()).to_f64() != 0.0),
    PD_ScalarGetInt8Data: scalar!(to_i64, i8),
    PD_ScalarGetInt16Data: scalar!(to_i64, i16),
    PD_ScalarGetInt32Data: scalar!(to_i64, i32),
    PD_ScalarGetInt64Data: scalar!(to_i64, i64),
    PD_ScalarGetUInt8Data: scalar!(to_i64, u8),
    PD_ScalarGetUInt16Data: scalar!(to_i64, u16),
    PD_ScalarGetUInt32Data: scalar!(to_i64, u32),
    PD_ScalarGetUInt64Data: scalar!(to_i64, u64),
    PD_ScalarGetFloat32Data: scalar!(to_f64, f32),
    PD_ScalarGetFloat64Data: scalar!(to_f64, f64),
    PD_ScalarGetDataType: function!(|scalar: Object| -> u32,
        if let Scalar::Int(_) = *scalar.cast() { data_type::INT64 } else { data_type::FLOAT64 }),
    PD_IntArrayGetDataPointer: function!(|array: Object| -> List, lent(&*array.cast::<Vec<i64>>())),
    PD_IntArrayGetElementCount: function!(|array: Object| -> usize, (*array.cast::<Vec<i64>>()).len()),
    PD_DeletePointerList: function!(|list: List|, libc::free(list.data)),
};
