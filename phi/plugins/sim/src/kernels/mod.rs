//! The kernels, all for `float32`, with the arguments of Paddle 3.3.1's in their order.

mod arguments;
mod dense;
mod image;

use std::ffi::CString;

use arguments::{Argument, ElementType, IntArray, Scalar, Tensor};
use dense::{map, reduce, zip};
use image::Window;
use plugin_abi::kernel::*;
use plugin_abi::{data_layout, data_type, status};

use crate::Fault;
use crate::control::is_doomed;
use crate::runtime::stream_of;

/// What a kernel's work has besides its arguments.
pub struct Job {
    device: usize,
    /// The extents of the result.
    dims: Vec<usize>,
}

type Values = Result<Vec<f32>, Fault>;

/// Allocates the result, and queues the work that gives its values.
///
/// # Safety
/// Both objects must be the host's.
unsafe fn launch(
    name: &'static str,
    context: Object,
    result: Object,
    work: impl FnOnce(&Job) -> Values + Send + 'static,
) {
    // SAFETY: the caller vouches for both, and the context's stream is one of ours.
    let (result, stream) = unsafe {
        (
            Tensor::allocate(context, result),
            stream_of(PD_DeviceContextGetStream(context, &mut { status::SUCCESS })),
        )
    };
    if let Some((result, stream)) = result.zip(stream) {
        let (job, fails) = (Job { device: stream.device, dims: result.dims.clone() }, is_doomed(name));
        stream.submit(move || if fails { Err(Fault) } else { result.write(job.device, &work(&job)?) });
    }
}

/// Paddle calls this for every kernel, to let it adjust the types of its arguments.
unsafe extern "C" fn keep_argument_types(_key: Object, _kernel: Object) {}

/// Registers kernels. Each has its inputs, its attributes, and an expression for the result's values.
macro_rules! kernels {
    ($job:ident; $($name:ident($($input:ident: $input_type:ty),* $(; $($attribute:ident: $type:ty),*)?) => $values:expr;)*) => {$({
        #[allow(unused_variables, clippy::too_many_arguments)]
        unsafe extern "C" fn eager(context: Object, $($input: <$input_type as Argument>::Raw,)* $($($attribute: <$type as Argument>::Raw,)*)? result: Object) {
            // SAFETY: the host passes what is declared below.
            unsafe {
                $(let $input = <$input_type>::from_raw($input);)*
                $($(let $attribute = <$type>::from_raw($attribute);)*)?
                launch(stringify!($name), context, result, move |$job| $values);
            }
        }

        #[allow(unused_variables, unused_mut)]
        unsafe extern "C" fn entry(context: Object) {
            let (mut inputs, mut attributes) = (0_usize.., 0_usize..);
            // SAFETY: the host passes what is declared below.
            unsafe {
                $(let $input = <$input_type>::at(context, inputs.next().unwrap_or(0));)*
                $($(let $attribute = <$type>::at(context, attributes.next().unwrap_or(0));)*)?
                let (device_context, result) = (PD_KernelContextGetDeviceContext(context), PD_KernelContextOutputAt(context, 0));
                launch(stringify!($name), device_context, result, move |$job| $values);
            }
        }

        register_one(stringify!($name), &[$(<$input_type>::TYPE),*], &[$($(<$type>::TYPE),*)?], entry, eager as _);
    })*};
}

fn register_one(
    name: &str,
    inputs: &[ArgumentType],
    attributes: &[ArgumentType],
    entry: KernelFn,
    eager: *const std::ffi::c_void,
) {
    let (name, outputs) = (CString::new(name).unwrap_or_default(), [argument::TENSOR]);
    // SAFETY: the strings and lists outlive the call, which copies them.
    unsafe {
        PD_RegisterPhiKernel(
            name.as_ptr(),
            c"sim".as_ptr(),
            data_type::FLOAT32,
            data_layout::ANY,
            inputs.len(),
            inputs.as_ptr(),
            attributes.len(),
            attributes.as_ptr(),
            outputs.len(),
            outputs.as_ptr(),
            Some(keep_argument_types),
            Some(entry),
            eager,
        );
    }
}

pub fn register() {
    kernels! { job;
        relu(x: Tensor) => map(job, &x, |x| x.max(0.0));
        relu6(x: Tensor) => map(job, &x, |x| x.clamp(0.0, 6.0));
        sigmoid(x: Tensor) => map(job, &x, |x| 1.0 / (1.0 + (-x).exp()));
        swish(x: Tensor) => map(job, &x, |x| x / (1.0 + (-x).exp()));
        tanh(x: Tensor) => map(job, &x, f32::tanh);
        hardswish(x: Tensor) => map(job, &x, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0);
        hardsigmoid(x: Tensor; slope: f32, offset: f32) => map(job, &x, |x| (slope * x + offset).clamp(0.0, 1.0));
        leaky_relu(x: Tensor; slope: f64) => map(job, &x, |x| if x < 0.0 { x * slope as f32 } else { x });
        clip(x: Tensor; min: Scalar, max: Scalar) => map(job, &x, |x| x.max(min.0 as f32).min(max.0 as f32));
        gelu(x: Tensor; approximate: bool) => map(job, &x, |x| dense::gelu(x, approximate));
        scale(x: Tensor; scale: Scalar, bias: Scalar, after: bool) => {
            let (scale, bias) = (scale.0 as f32, bias.0 as f32);
            map(job, &x, |x| if after { scale * x + bias } else { scale * (x + bias) })
        };

        add(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x + y);
        subtract(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x - y);
        multiply(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x * y);
        divide(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x / y);

        matmul(x: Tensor, y: Tensor; transpose_x: bool, transpose_y: bool) => dense::matmul(job, [&x, &y], [transpose_x, transpose_y]);
        softmax(x: Tensor; axis: i32) => dense::softmax(job, &x, axis.into());
        transpose(x: Tensor; order: Vec<i32>) => dense::transpose(job, &x, &order);
        concat(parts: Vec<Tensor>; axis: Scalar) => dense::concat(job, &parts, axis.0 as i64);
        embedding(ids: Tensor, table: Tensor; padding: i64) => dense::embedding(job, &ids, &table, padding);
        sum(x: Tensor; axes: IntArray, dtype: ElementType, keep: bool) => reduce(job, &x, &axes.0, |sum, _| sum);
        mean(x: Tensor; axes: IntArray, keep: bool) => reduce(job, &x, &axes.0, |sum, count| sum / count);

        conv2d(x: Tensor, filter: Tensor; strides: Vec<i32>, paddings: Vec<i32>, algorithm: String, dilations: Vec<i32>, groups: i32, format: String) =>
            image::conv(job, &x, &filter, Window::new(&strides, &paddings, &algorithm, &dilations, &format), groups as usize);
        depthwise_conv2d(x: Tensor, filter: Tensor; strides: Vec<i32>, paddings: Vec<i32>, algorithm: String, groups: i32, dilations: Vec<i32>, format: String) =>
            image::conv(job, &x, &filter, Window::new(&strides, &paddings, &algorithm, &dilations, &format), groups as usize);
        conv2d_transpose(
            x: Tensor, filter: Tensor; strides: Vec<i32>, paddings: Vec<i32>, extra: Vec<i32>, size: IntArray, algorithm: String,
            groups: i32, dilations: Vec<i32>, format: String
        ) => image::conv_transpose(job, &x, &filter, Window::new(&strides, &paddings, &algorithm, &dilations, &format), groups as usize);
        pool2d(
            x: Tensor; size: IntArray, strides: Vec<i64>, paddings: Vec<i64>, ceil: bool, exclusive: bool, format: String,
            kind: String, global: bool, adaptive: bool, algorithm: String
        ) => {
            let window = Window::new(&strides, &paddings, &algorithm, &[1, 1], &format);
            image::pool(job, &x, (!global && !adaptive).then_some(&size.0[..]), window, kind == "max", exclusive)
        };
    }
}
