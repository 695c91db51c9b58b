//! Converts between our element types and the codes of the plugin interface.

use plugin_abi::{DataType, data_type};

use crate::DType;

pub(super) fn code_of(dtype: DType) -> DataType {
    match dtype {
        DType::Bool => data_type::BOOL,
        DType::U8 => data_type::UINT8,
        DType::I8 => data_type::INT8,
        DType::I16 => data_type::INT16,
        DType::I32 => data_type::INT32,
        DType::I64 => data_type::INT64,
        DType::F16 => data_type::FLOAT16,
        DType::BF16 => data_type::BFLOAT16,
        DType::F32 => data_type::FLOAT32,
        DType::F64 => data_type::FLOAT64,
        DType::C64 => data_type::COMPLEX64,
        DType::C128 => data_type::COMPLEX128,
    }
}

pub(super) fn dtype_of(code: DataType) -> Option<DType> {
    DType::ALL.iter().copied().find(|&dtype| code_of(dtype) == code)
}
