//! Collects the kernels that a plugin registers while it loads.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};

use plugin_abi::kernel::{ArgumentType, DefineArguments, KernelFn};
use plugin_abi::{DataLayout, DataType};

use super::list;

/// One kernel of a plugin's, with the arguments that it declares.
pub(super) struct Registration {
    pub name: String,
    /// The device type that it is for.
    pub backend: String,
    pub dtype: DataType,
    pub layout: DataLayout,
    pub inputs: Vec<ArgumentType>,
    pub attributes: Vec<ArgumentType>,
    pub outputs: Vec<ArgumentType>,
    pub entry: KernelFn,
}

thread_local! {
    /// A plugin registers on the thread that loads it, and does not say who it is.
    static REGISTERED: RefCell<Vec<Registration>> = const { RefCell::new(Vec::new()) };
}

/// Takes the kernels that have been registered on this thread since the last call.
pub(super) fn take() -> Vec<Registration> {
    REGISTERED.take()
}

/// `PD_RegisterPhiKernel`.
///
/// The function that adjusts a kernel's argument types is not called, since the operator's own rule gives them. The
/// variadic entry point serves only Paddle's eager mode.
///
/// # Safety
/// The names must be null or C strings, and each list must have the length that is given before it.
pub(super) unsafe extern "C" fn register(
    name: *const c_char,
    backend: *const c_char,
    dtype: DataType,
    layout: DataLayout,
    input_count: usize,
    inputs: *const ArgumentType,
    attribute_count: usize,
    attributes: *const ArgumentType,
    output_count: usize,
    outputs: *const ArgumentType,
    _define_arguments: Option<DefineArguments>,
    entry: Option<KernelFn>,
    _variadic_entry: *const c_void,
) {
    let Some(entry) = entry else { return };
    if name.is_null() || backend.is_null() {
        return;
    }
    // SAFETY: the names are not null, and the caller promises the rest.
    let registration = unsafe {
        Registration {
            name: CStr::from_ptr(name).to_string_lossy().into_owned(),
            backend: CStr::from_ptr(backend).to_string_lossy().into_owned(),
            dtype,
            layout,
            inputs: list::copied(inputs, input_count),
            attributes: list::copied(attributes, attribute_count),
            outputs: list::copied(outputs, output_count),
            entry,
        }
    };
    REGISTERED.with_borrow_mut(|registered| registered.push(registration));
}
