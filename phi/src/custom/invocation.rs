//! One call of a plugin's kernel: the objects behind the opaque pointers that it is given.

use std::cell::{RefCell, UnsafeCell};
use std::ffi::CString;

use plugin_abi::DataType;
use plugin_abi::kernel::{ArgumentType, argument};

use super::dtype::code_of;
use super::signature::Attribute;
use super::tensor::PluginTensor;
use crate::{DenseTensor, DeviceContext, Error, Scalar};

/// An attribute in the type that the kernel declared for it.
pub(super) enum Argument {
    /// Any single number. `PD_Scalar` points to this.
    Number(Scalar),
    DataType(DataType),
    Text(CString),
    Int32s(Vec<i32>),
    /// `PD_IntArray` points to this too.
    Int64s(Vec<i64>),
}

impl Argument {
    /// Gives nothing if the declared type cannot hold the attribute.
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
            (&Attribute::DType(dtype), argument::DATA_TYPE) => Self::DataType(code_of(dtype)),
            (&Attribute::Text(text), argument::STRING) => Self::Text(CString::new(text).ok()?),
            (Attribute::Ints(list), argument::LIST_INT32) => {
                Self::Int32s(list.iter().map(|&value| value.try_into().ok()).collect::<Option<_>>()?)
            }
            (Attribute::Ints(list), argument::LIST_INT64 | argument::INT_ARRAY) => Self::Int64s(list.clone()),
            _ => return None,
        })
    }
}

/// What a kernel's context points to. It serves as both `PD_KernelContext` and `PD_DeviceContext`.
pub(super) struct Invocation<'a> {
    pub context: &'a DeviceContext,
    /// The kernel gets pointers to these and to the output, and may change them through the interface.
    pub inputs: Vec<UnsafeCell<PluginTensor>>,
    pub attributes: &'a [Argument],
    pub output: UnsafeCell<PluginTensor>,
    /// The memory that the kernel has asked for. It may let go of that while its work is still queued.
    pub temporaries: RefCell<Vec<DenseTensor>>,
}

thread_local! {
    /// It belongs to the thread, since most functions of the interface are not given the invocation.
    static FAILURE: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Notes why a request of the running kernel has failed, which the interface has no way to tell. The first is kept.
pub(super) fn note_failure(error: Error) {
    FAILURE.with_borrow_mut(|failure| {
        failure.get_or_insert(error);
    });
}

/// Takes the failure that has been noted on this thread, if there is one.
pub(super) fn take_failure() -> Option<Error> {
    FAILURE.take()
}
