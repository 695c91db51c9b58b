//! Turning a safe function into a kernel: its entry points for the host, and their registration.

use std::ffi::{CString, c_void};

use plugin_abi::kernel::{self as host, ArgumentType, KernelFn, Object, argument};
use plugin_abi::{data_layout, data_type, status};

use super::arguments::Argument;
use super::tensor::{Job, Tensor, Values};
use crate::control::count_and_should_fail;
use crate::fault::Fault;
use crate::runtime::stream_of;

/// Registers kernels. Each is written `name(inputs; attributes) => values;`, where `values` is safe code that
/// runs on the stream and may use the [`Job`] under the name that comes first.
macro_rules! kernels {
    (
        $job:ident;
        $(
            $name:ident($($input:ident: $input_type:ty),* $(; $($attribute:ident: $attribute_type:ty),*)?)
                => $values:expr;
        )*
    ) => {$({
        /// The entry point for Paddle's eager mode.
        #[allow(unused_variables, clippy::too_many_arguments)]
        unsafe extern "C" fn eager_entry(
            device_context: Object,
            $($input: <$input_type as Argument>::Raw,)*
            $($($attribute: <$attribute_type as Argument>::Raw,)*)?
            result: Object,
        ) {
            // SAFETY: the host passes the arguments that are declared below.
            $(let $input = unsafe { <$input_type>::from_raw($input) };)*
            // SAFETY: as above.
            $($(let $attribute = unsafe { <$attribute_type>::from_raw($attribute) };)*)?
            let work = move |$job: &Job| $values;
            // SAFETY: the device's context and the result are the host's.
            unsafe { launch(stringify!($name), device_context, result, work) };
        }

        /// The entry point for an executor.
        #[allow(unused_variables)]
        unsafe extern "C" fn executor_entry(context: Object) {
            let mut arguments = ContextReader::new(context);
            // SAFETY: the context is the host's, and has the arguments that are declared below, in order.
            $(let $input: $input_type = unsafe { arguments.next_input() };)*
            // SAFETY: as above.
            $($(let $attribute: $attribute_type = unsafe { arguments.next_attribute() };)*)?
            let work = move |$job: &Job| $values;
            // SAFETY: the context is the host's, and has the one output that every kernel declares.
            unsafe { arguments.launch(stringify!($name), work) };
        }

        let declaration = Declaration {
            name: stringify!($name),
            inputs: &[$(<$input_type>::TYPE),*],
            attributes: &[$($(<$attribute_type>::TYPE),*)?],
            executor_entry,
            eager_entry: eager_entry as _,
        };
        // SAFETY: both entry points were made from the same list of arguments as the declaration.
        unsafe { declaration.register() };
    })*};
}

pub(super) use kernels;

/// What the host is told about a kernel. Every kernel has one output.
pub struct Declaration<'a> {
    pub name: &'a str,
    pub inputs: &'a [ArgumentType],
    pub attributes: &'a [ArgumentType],
    pub executor_entry: KernelFn,
    pub eager_entry: *const c_void,
}

impl Declaration<'_> {
    /// # Safety
    /// The entry points must take exactly the declared arguments.
    pub unsafe fn register(&self) {
        let name = CString::new(self.name).unwrap_or_default();
        let outputs = [argument::TENSOR];
        // SAFETY: the strings and lists outlive the call, which copies them.
        unsafe {
            host::PD_RegisterPhiKernel(
                name.as_ptr(),
                c"sim".as_ptr(),
                data_type::FLOAT32,
                data_layout::ANY,
                self.inputs.len(),
                self.inputs.as_ptr(),
                self.attributes.len(),
                self.attributes.as_ptr(),
                outputs.len(),
                outputs.as_ptr(),
                Some(keep_argument_types),
                Some(self.executor_entry),
                self.eager_entry,
            );
        }
    }
}

/// Paddle calls this for every kernel, to let it adjust the types of its arguments.
extern "C" fn keep_argument_types(_key: Object, _kernel: Object) {}

/// Takes arguments in order from an executor's context, which numbers inputs and attributes separately.
pub struct ContextReader {
    context: Object,
    inputs_read: usize,
    attributes_read: usize,
}

impl ContextReader {
    pub fn new(context: Object) -> Self {
        Self { context, inputs_read: 0, attributes_read: 0 }
    }

    /// # Safety
    /// The context must be the host's, and its next input must have been declared as a `T`.
    pub unsafe fn next_input<T: Argument>(&mut self) -> T {
        // SAFETY: the caller vouches for the context and the type.
        let input = unsafe { T::at(self.context, self.inputs_read) };
        self.inputs_read += 1;
        input
    }

    /// # Safety
    /// The context must be the host's, and its next attribute must have been declared as a `T`.
    pub unsafe fn next_attribute<T: Argument>(&mut self) -> T {
        // SAFETY: the caller vouches for the context and the type.
        let attribute = unsafe { T::at(self.context, self.attributes_read) };
        self.attributes_read += 1;
        attribute
    }

    /// Calls [`launch`] for the context's device and first output.
    ///
    /// # Safety
    /// The context must be the host's, and must have an output.
    pub unsafe fn launch(self, name: &'static str, work: impl FnOnce(&Job) -> Values + Send + 'static) {
        // SAFETY: the caller vouches for the context, so both objects that come from it are the host's.
        unsafe {
            let device_context = host::PD_KernelContextGetDeviceContext(self.context);
            let result = host::PD_KernelContextOutputAt(self.context, 0);
            launch(name, device_context, result, work);
        }
    }
}

/// Allocates the result, whose shape the host has set, and queues the work that gives its values.
///
/// # Safety
/// Both objects must be the host's.
pub unsafe fn launch(
    name: &'static str,
    device_context: Object,
    result: Object,
    work: impl FnOnce(&Job) -> Values + Send + 'static,
) {
    let mut outcome = status::FAILED;
    // SAFETY: the caller vouches for both objects, and the status is a local.
    unsafe {
        host::PD_DeviceContextAllocateTensor(device_context, result, 0, data_type::FLOAT32, &raw mut outcome)
    };
    // The host knows of a failure, since its own function failed.
    if outcome != status::SUCCESS {
        return;
    }
    // SAFETY: the caller vouches for the tensor.
    let result = unsafe { Tensor::from_raw(result) };
    // SAFETY: the caller vouches for the context, whose stream is one of this plugin's or null.
    let stream = unsafe { stream_of(host::PD_DeviceContextGetStream(device_context, &raw mut outcome)) };
    let Some(stream) = stream else { return };

    let job = Job { device: stream.device, dims: result.dims.clone() };
    let should_fail = count_and_should_fail(name);
    stream.submit(move || {
        if should_fail {
            return Err(Fault);
        }
        result.write(job.device, &work(&job)?)
    });
}
