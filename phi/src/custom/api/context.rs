//! The functions of `PD_KernelContext` and `PD_DeviceContext`. Their contract is that of [the interface](super).

use std::ffi::{c_char, c_void};
use std::ptr::{self, null, null_mut};

use plugin_abi::kernel::{List, Object};
use plugin_abi::runtime::Stream;
use plugin_abi::{DataType, Status, data_type};

use super::report::report;
use crate::custom::invocation::{Argument, Invocation};
use crate::custom::list;
use crate::custom::tensor::PluginTensor;

/// # Safety
/// `context` must be that of a kernel that runs for all of `'a`.
unsafe fn invocation<'a>(context: Object) -> &'a Invocation<'a> {
    // SAFETY: a kernel's context is the address of its invocation, which is only ever shared.
    unsafe { &*context.cast() }
}

/// One object serves as both contexts.
pub(super) extern "C" fn device_context(context: Object) -> Object {
    context
}

pub(super) unsafe extern "C" fn input(context: Object, index: usize) -> Object {
    // SAFETY: the plugin passes its kernel's context.
    let inputs = &unsafe { invocation(context) }.inputs;
    inputs.get(index).map_or(null_mut(), |input| input.get().cast())
}

/// A kernel that takes a list takes all the operands in it, so the index does not matter.
pub(super) unsafe extern "C" fn input_list(context: Object, _index: usize) -> List {
    // SAFETY: the plugin passes its kernel's context.
    let inputs = &unsafe { invocation(context) }.inputs;
    let addresses: Vec<_> = inputs.iter().map(|input| input.get().expose_provenance()).collect();
    list::given(&addresses)
}

pub(super) unsafe extern "C" fn output(context: Object, index: usize) -> Object {
    // SAFETY: the plugin passes its kernel's context.
    let output = &unsafe { invocation(context) }.output;
    if index == 0 { output.get().cast() } else { null_mut() }
}

/// Defines functions that read an attribute of one kind, and give a fallback for any other.
macro_rules! attribute_getters {
    ($(fn $name:ident($kind:pat) -> $result:ty $value:block else $fallback:block)*) => {$(
        pub(super) unsafe extern "C" fn $name(context: Object, index: usize) -> $result {
            // SAFETY: the plugin passes its kernel's context.
            match unsafe { invocation(context) }.attributes.get(index) {
                Some($kind) => $value,
                _ => $fallback,
            }
        }
    )*};
}

attribute_getters! {
    fn bool_attribute(Argument::Number(value)) -> bool { value.to_i64() != 0 } else { false }
    fn i32_attribute(Argument::Number(value)) -> i32 { value.to_i64() as i32 } else { 0 }
    fn i64_attribute(Argument::Number(value)) -> i64 { value.to_i64() } else { 0 }
    fn f32_attribute(Argument::Number(value)) -> f32 { value.to_f64() as f32 } else { 0.0 }
    fn f64_attribute(Argument::Number(value)) -> f64 { value.to_f64() } else { 0.0 }
    fn scalar_attribute(Argument::Number(value)) -> Object { ptr::from_ref(value) as Object } else { null_mut() }
    fn array_attribute(Argument::Int64s(values)) -> Object { ptr::from_ref(values) as Object } else { null_mut() }
    fn dtype_attribute(Argument::DataType(code)) -> DataType { *code } else { data_type::UNDEFINED }
    fn text_attribute(Argument::Text(text)) -> *const c_char { text.as_ptr() } else { null() }
    fn i32_list_attribute(Argument::Int32s(values)) -> List { list::lent(values) } else { list::EMPTY }
    fn i64_list_attribute(Argument::Int64s(values)) -> List { list::lent(values) } else { list::EMPTY }
}

pub(super) unsafe extern "C" fn stream(context: Object, status: *mut Status) -> Stream {
    // SAFETY: the plugin passes its kernel's context, and a place for the status.
    let invocation = unsafe {
        report(status, Ok(()));
        invocation(context)
    };
    invocation.context.stream().map_or(null_mut(), |stream| stream.handle().0)
}

/// Gives a tensor memory, and returns its address. A null context asks for the host's memory.
pub(super) unsafe extern "C" fn allocate(
    context: Object,
    tensor: Object,
    bytes: usize,
    dtype: DataType,
    status: *mut Status,
) -> *mut c_void {
    // SAFETY: the plugin passes null or its kernel's context.
    let invocation = unsafe { context.cast::<Invocation>().as_ref() };
    // SAFETY: the plugin passes a tensor that nothing else uses meanwhile. An invocation keeps its own in cells.
    let tensor = unsafe { &mut *tensor.cast::<PluginTensor>() };
    let outcome = tensor.allocate(invocation.map(|invocation| invocation.context), bytes, dtype);
    let has_failed = outcome.is_err();
    // SAFETY: the plugin passes a place for the status.
    unsafe { report(status, outcome) };
    if has_failed {
        return null_mut();
    }
    if let Some(invocation) = invocation
        && let Some(memory) = &tensor.memory
    {
        invocation.temporaries.borrow_mut().push(memory.clone());
    }
    tensor.address().cast()
}
