//! What a plugin's kernel is given: the objects behind the interface's opaque pointers.

use std::cell::{OnceCell, RefCell, UnsafeCell};
use std::ffi::CString;

use plugin_abi::DataType;
use plugin_abi::kernel::{ArgumentType, argument};

use super::signature::Attribute;
use super::tensor::PluginTensor;
use crate::{DenseTensor, DeviceContext, Error, Scalar};

/// An attribute in the type that the kernel declared.
pub(super) enum Argument {
    /// Any single number, and what `PD_Scalar` points to.
    Number(Scalar),
    DataType(DataType),
    Text(CString),
    Int32s(Vec<i32>),
    /// Also what `PD_IntArray` points to.
    Int64s(Vec<i64>),
}

impl Argument {
    /// Nothing if the declared type cannot hold the attribute.
    pub fn new(attribute: &Attribute, declared: ArgumentType) -> Option<Self> {
        Some(match (attribute, declared) {
            (&Attribute::Bool(flag), argument::BOOL) => Self::Number(Scalar::Int(flag.into())),
            (&Attribute::Int(value), argument::INT32) => {
                Self::Number(Scalar::Int(i32::try_from(value).ok()?.into()))
            }
            (&Attribute::Int(value), argument::INT64 | argument::SCALAR) => Self::Number(Scalar::Int(value)),
            (&Attribute::Float(value), argument::FLOAT32 | argument::FLOAT64 | argument::SCALAR) => {
                Self::Number(Scalar::Float(value))
            }
            (&Attribute::DType(dtype), argument::DATA_TYPE) => Self::DataType(super::code_of(dtype)),
            (&Attribute::Text(text), argument::STRING) => Self::Text(CString::new(text).ok()?),
            (Attribute::Ints(list), argument::LIST_INT32) => {
                Self::Int32s(list.iter().map(|&value| value.try_into().ok()).collect::<Option<_>>()?)
            }
            (Attribute::Ints(list), argument::LIST_INT64 | argument::INT_ARRAY) => Self::Int64s(list.clone()),
            _ => return None,
        })
    }
}

/// One call of a kernel. It serves as both `PD_KernelContext` and `PD_DeviceContext`.
pub(super) struct Invocation<'a> {
    pub context: &'a DeviceContext,
    pub inputs: Vec<UnsafeCell<PluginTensor>>,
    pub attributes: &'a [Argument],
    pub output: UnsafeCell<PluginTensor>,
    /// The memory that the kernel asked for. It may let go of that while its work is still queued.
    pub temporaries: RefCell<Vec<DenseTensor>>,
    /// The interface can only tell a kernel that something failed. This keeps what it was.
    pub failure: OnceCell<Error>,
}
