//! The kernels, all for `float32`, with the arguments of Paddle 3.3.1's in their order.

mod arguments;
mod dense;
mod image;
mod registration;
mod strides;
mod tensor;

use plugin_abi::kernel::Object;

use arguments::{Argument, ElementType, IntArray, Scalar};
use dense::{map, reduce, zip};
use image::{Pooling, Window};
use registration::{ContextReader, Declaration, kernels, launch};
use tensor::{Job, Tensor};

/// Tells the host of every kernel.
pub fn register() {
    register_elementwise();
    register_dense();
    register_image();
}

fn register_elementwise() {
    kernels! { job;
        relu(x: Tensor) => map(job, &x, |x| x.max(0.0));
        relu6(x: Tensor) => map(job, &x, |x| x.clamp(0.0, 6.0));
        sigmoid(x: Tensor) => map(job, &x, |x| 1.0 / (1.0 + (-x).exp()));
        swish(x: Tensor) => map(job, &x, |x| x / (1.0 + (-x).exp()));
        tanh(x: Tensor) => map(job, &x, f32::tanh);
        hardswish(x: Tensor) => map(job, &x, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0);
        hardsigmoid(x: Tensor; slope: f32, offset: f32) =>
            map(job, &x, |x| (slope * x + offset).clamp(0.0, 1.0));
        leaky_relu(x: Tensor; slope: f64) => map(job, &x, |x| if x < 0.0 { x * slope as f32 } else { x });
        clip(x: Tensor; min: Scalar, max: Scalar) =>
            map(job, &x, |x| x.max(min.value as f32).min(max.value as f32));
        gelu(x: Tensor; approximate: bool) => map(job, &x, |x| dense::gelu(x, approximate));
        scale(x: Tensor; scale: Scalar, bias: Scalar, bias_after_scale: bool) => {
            let scale = scale.value as f32;
            let bias = bias.value as f32;
            map(job, &x, |x| if bias_after_scale { scale * x + bias } else { scale * (x + bias) })
        };

        add(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x + y);
        subtract(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x - y);
        multiply(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x * y);
        divide(x: Tensor, y: Tensor) => zip(job, &x, &y, |x, y| x / y);
    }
}

fn register_dense() {
    kernels! { job;
        matmul(x: Tensor, y: Tensor; transpose_x: bool, transpose_y: bool) =>
            dense::matmul(job, &x, &y, transpose_x, transpose_y);
        softmax(x: Tensor; axis: i32) => dense::softmax(job, &x, axis.into());
        transpose(x: Tensor; order: Vec<i32>) => dense::transpose(job, &x, &order);
        concat(parts: Vec<Tensor>; axis: Scalar) => dense::concat(job, &parts, axis.value as i64);
        embedding(ids: Tensor, table: Tensor; padding_id: i64) =>
            dense::embedding(job, &ids, &table, padding_id);
        sum(x: Tensor; axes: IntArray, dtype: ElementType, keep_dims: bool) =>
            reduce(job, &x, &axes.items, |sum, _| sum);
        mean(x: Tensor; axes: IntArray, keep_dims: bool) =>
            reduce(job, &x, &axes.items, |sum, count| sum / count);
    }
}

fn register_image() {
    kernels! { job;
        conv2d(
            x: Tensor, filter: Tensor;
            strides: Vec<i32>, paddings: Vec<i32>, algorithm: String, dilations: Vec<i32>, groups: i32,
            format: String
        ) => {
            let window = Window::new(&strides, &paddings, &algorithm, &dilations, &format);
            image::conv(job, &x, &filter, &window, groups as usize)
        };
        depthwise_conv2d(
            x: Tensor, filter: Tensor;
            strides: Vec<i32>, paddings: Vec<i32>, algorithm: String, groups: i32, dilations: Vec<i32>,
            format: String
        ) => {
            let window = Window::new(&strides, &paddings, &algorithm, &dilations, &format);
            image::conv(job, &x, &filter, &window, groups as usize)
        };
        conv2d_transpose(
            x: Tensor, filter: Tensor;
            strides: Vec<i32>, paddings: Vec<i32>, output_padding: Vec<i32>, output_size: IntArray,
            algorithm: String, groups: i32, dilations: Vec<i32>, format: String
        ) => {
            let window = Window::new(&strides, &paddings, &algorithm, &dilations, &format);
            image::conv_transpose(job, &x, &filter, &window, groups as usize)
        };
        pool2d(
            x: Tensor;
            size: IntArray, strides: Vec<i64>, paddings: Vec<i64>, ceil_mode: bool, exclusive: bool,
            format: String, kind: String, global: bool, adaptive: bool, algorithm: String
        ) => {
            let window = Window::new(&strides, &paddings, &algorithm, &[1, 1], &format);
            let size = if global || adaptive { None } else { Some(&size.items[..]) };
            image::pool(job, &x, &window, &Pooling { size, is_max: kind == "max", excludes_padding: exclusive })
        };
    }
}
