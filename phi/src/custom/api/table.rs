//! The table that gives each name in the kernel interface its function.

use std::ffi::{CStr, c_char, c_void};

use plugin_abi::kernel::{Functions, List};

use super::{context, scalar, tensor};
use crate::custom::{list, registration};

/// The address of the function with this name. The embedded library asks for it when a plugin's symbol is bound.
///
/// # Safety
/// `name` must be a C string.
pub unsafe extern "C" fn lookup(name: *const c_char) -> *const c_void {
    /// Stands in for the functions that a plugin links to, but that none of the kernels in use has a reason to call.
    extern "C" fn nothing() -> List {
        list::EMPTY
    }
    // SAFETY: the caller promises a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    FUNCTIONS.address(&name).unwrap_or(nothing as _)
}

static FUNCTIONS: Functions = Functions {
    PD_RegisterPhiKernel: registration::register,

    PD_KernelContextGetDeviceContext: context::device_context,
    PD_KernelContextInputAt: context::input,
    PD_KernelContextMultiInputAt: context::input_list,
    PD_KernelContextOutputAt: context::output,
    PD_KernelContextBoolAttrAt: context::bool_attribute,
    PD_KernelContextInt32AttrAt: context::i32_attribute,
    PD_KernelContextInt64AttrAt: context::i64_attribute,
    PD_KernelContextFloatAttrAt: context::f32_attribute,
    PD_KernelContextDoubleAttrAt: context::f64_attribute,
    PD_KernelContextScalarAttrAt: context::scalar_attribute,
    PD_KernelContextIntArrayAttrAt: context::array_attribute,
    PD_KernelContextDataTypeAttrAt: context::dtype_attribute,
    PD_KernelContextStringAttrAt: context::text_attribute,
    PD_KernelContextListInt32AttrAt: context::i32_list_attribute,
    PD_KernelContextListInt64AttrAt: context::i64_list_attribute,

    PD_DeviceContextGetStream: context::stream,
    PD_DeviceContextAllocateTensor: context::allocate,

    PD_NewTensor: tensor::new,
    PD_DeleteTensor: tensor::delete,
    PD_TensorGetPDDataType: tensor::dtype,
    PD_TensorGetDataLayout: tensor::layout,
    PD_TensorGetByteSize: tensor::byte_size,
    PD_TensorGetDataPointer: tensor::address,
    PD_TensorGetElementCount: tensor::element_count,
    PD_TensorGetNumDims: tensor::rank,
    PD_TensorGetDim: tensor::extent,
    PD_TensorGetNumStrides: tensor::stride_count,
    PD_TensorGetStride: tensor::stride,
    PD_TensorGetLoD: tensor::lod,
    PD_TensorIsInitialized: tensor::is_initialized,
    PD_TensorIsValid: tensor::is_valid,
    PD_TensorGetHolder: tensor::holder,
    PD_TensorGetOffset: tensor::offset,
    PD_TensorSetDims: tensor::set_dims,
    PD_TensorSetOffset: tensor::set_offset,
    PD_TensorSetStrides: tensor::set_strides,
    PD_TensorSetDataType: tensor::set_dtype,
    PD_TensorSetDataLayout: tensor::set_layout,
    PD_TensorResetLoD: tensor::reset_lod,
    PD_TensorShareDataWith: tensor::share_data,
    PD_TensorShareLoDWith: tensor::share_lod,

    PD_ScalarGetBoolData: scalar::to_bool,
    PD_ScalarGetInt8Data: scalar::to_i8,
    PD_ScalarGetInt16Data: scalar::to_i16,
    PD_ScalarGetInt32Data: scalar::to_i32,
    PD_ScalarGetInt64Data: scalar::to_i64,
    PD_ScalarGetUInt8Data: scalar::to_u8,
    PD_ScalarGetUInt16Data: scalar::to_u16,
    PD_ScalarGetUInt32Data: scalar::to_u32,
    PD_ScalarGetUInt64Data: scalar::to_u64,
    PD_ScalarGetFloat32Data: scalar::to_f32,
    PD_ScalarGetFloat64Data: scalar::to_f64,
    PD_ScalarGetDataType: scalar::dtype,
    PD_IntArrayGetDataPointer: scalar::array_elements,
    PD_IntArrayGetElementCount: scalar::array_len,
    PD_DeletePointerList: list::delete,
};
