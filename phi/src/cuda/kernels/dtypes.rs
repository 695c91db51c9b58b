//! The element types that the kernels are registered for, and their names in C.

use crate::Backend;
use crate::DType::{self, Bool, F64, I8, I16, I32, I64, U8};
use crate::kernel::Prepare;
use crate::registry::KernelDef;

pub(super) const F32: &[DType] = &[DType::F32];
pub(super) const FLOATS: &[DType] = &[DType::F32, F64];
pub(super) const INTEGERS: &[DType] = &[U8, I8, I16, I32, I64];
pub(super) const NUMBERS: &[DType] = &[U8, I8, I16, I32, I64, DType::F32, F64];
/// All the types that have a [`CType`]. The others can only be moved.
pub(super) const NUMBERS_AND_BOOL: &[DType] = &[Bool, U8, I8, I16, I32, I64, DType::F32, F64];

/// The registry's entry for a GPU kernel whose data operands have one of these types.
pub(super) const fn gpu_kernel<K: Prepare>(name: &'static str, dtypes: &'static [DType]) -> KernelDef {
    KernelDef::new::<K>(name, Backend::Gpu, dtypes).needs_device()
}

/// How an element type is spelt in the kernels' sources.
#[derive(Clone, Copy)]
pub(super) struct CType {
    /// The type of an element in memory.
    pub stored: &'static str,
    /// The type that it is computed in.
    pub wide: &'static str,
}

impl CType {
    pub fn of(dtype: DType) -> Option<Self> {
        Some(match dtype {
            Bool | U8 => Self { stored: "unsigned char", wide: "i64" },
            I8 => Self { stored: "signed char", wide: "i64" },
            I16 => Self { stored: "short", wide: "i64" },
            I32 => Self { stored: "int", wide: "i64" },
            I64 => Self { stored: "i64", wide: "i64" },
            DType::F32 => Self { stored: "float", wide: "float" },
            F64 => Self { stored: "double", wide: "double" },
            _ => return None,
        })
    }
}
