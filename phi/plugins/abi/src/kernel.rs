//! The functions through which a plugin registers kernels, and a kernel gets at its arguments.

use std::ffi::{c_char, c_void};

use crate::runtime::Stream;
use crate::{DataLayout, DataType, Status};

/// A context, tensor, scalar or other thing whose contents only the host knows.
pub type Object = *mut c_void;
/// The entry point through which an executor calls a kernel. The context holds the arguments.
pub type KernelFn = unsafe extern "C" fn(context: Object);
/// A function that the host calls during registration, so that a kernel can adjust its arguments' types.
pub type DefineArguments = unsafe extern "C" fn(key: Object, kernel: Object);

/// `PD_List`: `size` items, whose type depends on the function that returned it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct List {
    pub size: usize,
    pub data: *mut c_void,
}

/// `PD_KernelArgumentType`, the type of a kernel's input, attribute or output.
pub type ArgumentType = u32;

/// The values of [`ArgumentType`].
pub mod argument {
    pub const TENSOR: u32 = 1;
    pub const BOOL: u32 = 2;
    pub const FLOAT32: u32 = 5;
    pub const FLOAT64: u32 = 6;
    pub const INT32: u32 = 7;
    pub const INT64: u32 = 8;
    pub const STRING: u32 = 9;
    pub const SCALAR: u32 = 10;
    pub const INT_ARRAY: u32 = 11;
    pub const DATA_TYPE: u32 = 12;
    pub const LIST_INT32: u32 = 16;
    pub const LIST_INT64: u32 = 17;
    pub const LIST_TENSOR: u32 = 25;
}

/// Declares each function for a plugin to call, and as a field of the table that a host fills.
/// Both forms are `unsafe` to call.
macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        unsafe extern "C" {
            $(pub fn $name($(_: $argument),*) $(-> $result)?;)*
        }

        /// A host's implementation of each function.
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            /// The names of all the functions.
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// The address of the function with this name.
            pub fn address(&self, name: &str) -> Option<*const c_void> {
                match name {
                    $(stringify!($name) => Some(self.$name as _),)*
                    _ => None,
                }
            }
        }
    };
}

functions! {
    // This takes the kernel's name, backend, element type and layout; the number and types of its inputs,
    // attributes and outputs; and its three entry points.
    PD_RegisterPhiKernel(
        *const c_char, *const c_char, DataType, DataLayout,
        usize, *const ArgumentType, usize, *const ArgumentType, usize, *const ArgumentType,
        Option<DefineArguments>, Option<KernelFn>, *const c_void
    );

    PD_KernelContextGetDeviceContext(Object) -> Object;
    PD_KernelContextInputAt(Object, usize) -> Object;
    PD_KernelContextMultiInputAt(Object, usize) -> List;
    PD_KernelContextOutputAt(Object, usize) -> Object;
    PD_KernelContextBoolAttrAt(Object, usize) -> bool;
    PD_KernelContextInt32AttrAt(Object, usize) -> i32;
    PD_KernelContextInt64AttrAt(Object, usize) -> i64;
    PD_KernelContextFloatAttrAt(Object, usize) -> f32;
    PD_KernelContextDoubleAttrAt(Object, usize) -> f64;
    PD_KernelContextScalarAttrAt(Object, usize) -> Object;
    PD_KernelContextIntArrayAttrAt(Object, usize) -> Object;
    PD_KernelContextDataTypeAttrAt(Object, usize) -> DataType;
    PD_KernelContextStringAttrAt(Object, usize) -> *const c_char;
    PD_KernelContextListInt32AttrAt(Object, usize) -> List;
    PD_KernelContextListInt64AttrAt(Object, usize) -> List;

    PD_DeviceContextGetStream(Object, *mut Status) -> Stream;
    PD_DeviceContextAllocateTensor(Object, Object, usize, DataType, *mut Status) -> *mut c_void;

    PD_NewTensor() -> Object;
    PD_DeleteTensor(Object);
    PD_TensorGetPDDataType(Object, *mut Status) -> DataType;
    PD_TensorGetDataLayout(Object, *mut Status) -> DataLayout;
    PD_TensorGetByteSize(Object, *mut Status) -> i64;
    PD_TensorGetDataPointer(Object, *mut Status) -> *mut c_void;
    PD_TensorGetElementCount(Object, *mut Status) -> i64;
    PD_TensorGetNumDims(Object, *mut Status) -> i64;
    PD_TensorGetDim(Object, usize, *mut Status) -> i64;
    PD_TensorGetNumStrides(Object, *mut Status) -> i64;
    PD_TensorGetStride(Object, usize, *mut Status) -> i64;
    PD_TensorGetLoD(Object, *mut List, *mut List, *mut Status);
    PD_TensorIsInitialized(Object, *mut Status) -> bool;
    PD_TensorIsValid(Object, *mut Status) -> bool;
    PD_TensorGetHolder(Object, *mut Status) -> *mut c_void;
    PD_TensorGetOffset(Object, *mut Status) -> usize;
    PD_TensorSetDims(Object, i64, *const i64, *mut Status);
    PD_TensorSetOffset(Object, i64, *mut Status);
    PD_TensorSetStrides(Object, i64, *const i64, *mut Status);
    PD_TensorSetDataType(Object, DataType, *mut Status);
    PD_TensorSetDataLayout(Object, DataLayout, *mut Status);
    PD_TensorResetLoD(Object, List, List, *mut Status);
    PD_TensorShareDataWith(Object, Object, *mut Status);
    PD_TensorShareLoDWith(Object, Object, *mut Status);

    PD_ScalarGetBoolData(Object) -> bool;
    PD_ScalarGetInt8Data(Object) -> i8;
    PD_ScalarGetInt16Data(Object) -> i16;
    PD_ScalarGetInt32Data(Object) -> i32;
    PD_ScalarGetInt64Data(Object) -> i64;
    PD_ScalarGetUInt8Data(Object) -> u8;
    PD_ScalarGetUInt16Data(Object) -> u16;
    PD_ScalarGetUInt32Data(Object) -> u32;
    PD_ScalarGetUInt64Data(Object) -> u64;
    PD_ScalarGetFloat32Data(Object) -> f32;
    PD_ScalarGetFloat64Data(Object) -> f64;
    PD_ScalarGetDataType(Object) -> DataType;
    PD_IntArrayGetDataPointer(Object) -> List;
    PD_IntArrayGetElementCount(Object) -> usize;
    PD_DeletePointerList(List);
}

/// The rest of the interface, which a host need only let a plugin link to. It serves Paddle's eager mode,
/// operators that a plugin defines, random numbers, and kinds of argument that no kernel in use here has.
pub const LINKED_ONLY: &str = "\
    PD_DatatLayoutAttr PD_DatatTypeAttr PD_DeleteFloat32List PD_DeleteFloat64List PD_DeleteInt32List
    PD_DeleteInt64List PD_DeleteUInt8List PD_DeviceContextGetRandom PD_DeviceContextGetSeed
    PD_DeviceContextSetSeed PD_InferMetaContextBoolAttrAt PD_InferMetaContextDataLayoutAttrAt
    PD_InferMetaContextDataTypeAttrAt PD_InferMetaContextDoubleAttrAt PD_InferMetaContextFloatAttrAt
    PD_InferMetaContextInputAt PD_InferMetaContextInt32AttrAt PD_InferMetaContextInt64AttrAt
    PD_InferMetaContextIntArrayAttrAt PD_InferMetaContextListBoolAttrAt PD_InferMetaContextListDoubleAttrAt
    PD_InferMetaContextListFloatAttrAt PD_InferMetaContextListInt32AttrAt PD_InferMetaContextListInt64AttrAt
    PD_InferMetaContextListScalarAttrAt PD_InferMetaContextListStringAttrAt PD_InferMetaContextMultiInputAt
    PD_InferMetaContextMultiOutputAt PD_InferMetaContextOutputAt PD_InferMetaContextPlaceAttrAt
    PD_InferMetaContextScalarAttrAt PD_InferMetaContextStringAttrAt PD_KernelArgsDefGetInputArgDefs
    PD_KernelArgsDefGetOutputArgDefs PD_KernelContextDataLayoutAttrAt PD_KernelContextListBoolAttrAt
    PD_KernelContextListDoubleAttrAt PD_KernelContextListFloatAttrAt PD_KernelContextListScalarAttrAt
    PD_KernelContextListStringAttrAt PD_KernelContextMultiOutputAt PD_KernelContextPlaceAttrAt
    PD_KernelGetArgsDef PD_KernelKeyGetDataType PD_KernelKeyGetLayout PD_ListBoolAttr PD_ListDoubleAttr
    PD_ListFloatAttr PD_ListInt32Attr PD_ListInt64Attr PD_ListScalarAttr PD_ListStringAttr
    PD_MetaTensorGetDataLayout PD_MetaTensorGetDim PD_MetaTensorGetElementCount PD_MetaTensorGetNumDims
    PD_MetaTensorGetNumStrides PD_MetaTensorGetPDDataType PD_MetaTensorGetStride PD_MetaTensorIsValid
    PD_MetaTensorSetDataLayout PD_MetaTensorSetDataType PD_MetaTensorSetDims PD_MetaTensorSetStrides
    PD_OptionalTensorGetPointer PD_PlaceGetDeviceId PD_PlaceIsHost PD_RegisterOperator PD_StringAttr
    PD_TensorArgDefSetDataLayout PD_TensorArgDefSetDataType PD_TensorVectorToList";
