//! The kernels that a plugin announces while it loads.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};

use plugin_abi::kernel::{ArgumentType, DefineArguments, KernelFn};
use plugin_abi::{DataLayout, DataType};

pub(super) struct Registration {
    pub name: String,
    pub backend: String,
    pub dtype: DataType,
    pub layout: DataLayout,
    pub inputs: Vec<ArgumentType>,
    pub attributes: Vec<ArgumentType>,
    pub outputs: Vec<ArgumentType>,
    pub entry: KernelFn,
}

thread_local! {
    static ANNOUNCED: RefCell<Vec<Registration>> = const { RefCell::new(Vec::new()) };
}

/// Runs `load`, and returns what was registered meanwhile.
pub(super) fn collect<T>(load: impl FnOnce() -> T) -> (T, Vec<Registration>) {
    (load(), ANNOUNCED.take())
}

/// The function that adjusts a kernel's argument types is not called: the operator's own rule gives them.
/// The variadic entry point serves only Paddle's eager mode.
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
    _: Option<DefineArguments>,
    entry: Option<KernelFn>,
    _: *const c_void,
) {
    let Some(entry) = entry.filter(|_| !name.is_null() && !backend.is_null()) else { return };
    // SAFETY: the interface promises C strings.
    let [name, backend] =
        [name, backend].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
    let lists = [(inputs, input_count), (attributes, attribute_count), (outputs, output_count)];
    // SAFETY: the interface promises lists of these lengths.
    let [inputs, attributes, outputs] =
        lists.map(|(start, len)| unsafe { super::api::slice(start, len) }.to_vec());
    ANNOUNCED.with_borrow_mut(|all| {
        all.push(Registration { name, backend, dtype, layout, inputs, attributes, outputs, entry })
    });
}
