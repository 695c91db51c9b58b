//! How each operator is spelt as a call to one of Paddle's kernels, whose arguments go by position.

use crate::ops::*;
use crate::{DType, Fact, Layout};

/// An attribute, before it takes the width that a plugin declares for it. Releases differ in those.
#[derive(Clone)]
pub(super) enum Attribute {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'static str),
    Ints(Vec<i64>),
    DType(DType),
}

/// Which operands a kernel takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operands {
    InOrder,
    Reversed,
    AsOneList,
}

pub(super) struct Call {
    pub name: &'static str,
    pub operands: Operands,
    pub attributes: Vec<Attribute>,
}

use Attribute::{Bool, Float, Int, Ints, Text};

fn call<const N: usize>(name: &'static str, attributes: [Attribute; N]) -> Call {
    Call { name, operands: Operands::InOrder, attributes: attributes.into() }
}

/// The calls that would compute an operator, the best first.
pub(super) fn calls(op: &dyn Op, inputs: &[&Fact]) -> Vec<Call> {
    let plain = Epilogue::default();
    if let Some(&op) = op.downcast::<Unary>() {
        unary(op)
    } else if op.downcast::<Binary>().is_some() {
        vec![call(op.name(), [])]
    } else if let Some(&Scale { scale, bias }) = op.downcast() {
        vec![call("scale", [Float(scale), Float(bias), Bool(true)])]
    } else if let Some(op) = op.downcast::<MatMul>().filter(|op| op.epilogue == plain) {
        vec![call("matmul", op.transpose.map(Bool))]
    } else if let Some(op) = op.downcast::<Conv2d>().filter(|op| op.epilogue == plain) {
        conv2d(op, inputs[1])
    } else if let Some(op) = op.downcast::<Conv2dTranspose>().filter(|op| op.epilogue == plain) {
        vec![conv2d_transpose(op)]
    } else if let Some(op) = op.downcast::<Pool2d>().filter(|op| op.pooling != Pooling::Sum) {
        vec![pool2d(op)]
    } else if let Some(&Softmax { axis, .. }) = op.downcast() {
        vec![call(op.name(), [Int(axis)])]
    } else if let Some(Transpose(order)) = op.downcast() {
        vec![call("transpose", [Ints(order.iter().map(|&axis| axis as i64).collect())])]
    } else if let Some(&Concat { axis }) = op.downcast() {
        vec![Call { operands: Operands::AsOneList, ..call("concat", [Int(axis)]) }]
    } else if let Some(&Cast(dtype)) = op.downcast() {
        vec![call("cast", [Attribute::DType(dtype)])]
    } else if let Some(Embedding { padding, shard: None }) = op.downcast() {
        vec![Call { operands: Operands::Reversed, ..call("embedding", [Int(padding.unwrap_or(-1))]) }]
    } else if let Some(Reduce { reduction, axes, keep_dims }) = op.downcast() {
        let (axes, keep) = (Ints(axes.clone()), Bool(*keep_dims));
        match reduction {
            Reduction::Sum => vec![call("sum", [axes, Attribute::DType(inputs[0].dtype), keep])],
            Reduction::Product => Vec::new(),
            _ => vec![call(op.name(), [axes, keep])],
        }
    } else {
        Vec::new()
    }
}

fn unary(op: Unary) -> Vec<Call> {
    let float = |value: f32| Float(value.into());
    match op {
        Unary::Clip { min, max } => {
            let relu6 = ((min, max) == (0.0, 6.0)).then(|| call("relu6", []));
            relu6.into_iter().chain([call("clip", [float(min), float(max)])]).collect()
        }
        Unary::LeakyRelu { slope } => vec![call("leaky_relu", [float(slope)])],
        Unary::HardSigmoid { slope, offset } => vec![call("hardsigmoid", [float(slope), float(offset)])],
        Unary::Swish => vec![call("swish", []), call("silu", [])],
        Unary::Gelu | Unary::GeluTanh => vec![call("gelu", [Bool(op == Unary::GeluTanh)])],
        _ => vec![call(op.name(), [])],
    }
}

fn counts(counts: &[u32]) -> Attribute {
    Ints(counts.iter().map(|&count| count.into()).collect())
}

/// The strides, paddings, padding algorithm and dilations.
fn window(window: Window) -> [Attribute; 4] {
    let (paddings, algorithm) = match window.padding {
        Padding::Same => (counts(&[0, 0]), "SAME"),
        Padding::Explicit([[top, bottom], [left, right]]) if top == bottom && left == right => {
            (counts(&[top, left]), "EXPLICIT")
        }
        Padding::Explicit(sides) => (counts(sides.as_flattened()), "EXPLICIT"),
    };
    [counts(&window.stride), paddings, Text(algorithm), counts(&window.dilation)]
}

fn data_format(layout: Layout) -> Attribute {
    Text(if layout == Layout::Nchw { "NCHW" } else { "NHWC" })
}

fn conv2d(op: &Conv2d, filter: &Fact) -> Vec<Call> {
    let ([strides, paddings, algorithm, dilations], groups) = (window(op.window), Int(op.groups as i64));
    let dense = call("conv2d", [strides, paddings, algorithm, dilations, groups, data_format(op.layout)]);
    if op.groups == 1 || filter.shape.as_ref().is_none_or(|shape| shape[1] != Some(1)) {
        return vec![dense];
    }
    // This kernel has the groups before the dilations.
    let mut attributes = dense.attributes.clone();
    attributes.swap(3, 4);
    vec![Call { name: "depthwise_conv2d", attributes, ..dense }, dense]
}

fn conv2d_transpose(op: &Conv2dTranspose) -> Call {
    let ([strides, paddings, algorithm, dilations], groups) = (window(op.window), Int(op.groups as i64));
    let (extra, size) =
        (counts(&op.output_padding), counts(op.output_size.as_ref().map_or(&[], |size| size)));
    call(
        "conv2d_transpose",
        [strides, paddings, extra, size, algorithm, groups, dilations, data_format(op.layout)],
    )
}

fn pool2d(op: &Pool2d) -> Call {
    let unit = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[0; 2]; 2]) };
    let (size, sliding, ceil, adaptive) = match op.region {
        PoolRegion::Sliding { size, window, ceil } => (size, window, ceil, false),
        PoolRegion::Adaptive(size) => (size, unit, false, true),
    };
    let ([strides, paddings, algorithm, _], exclusive) =
        (window(sliding), Bool(op.pooling != Pooling::AverageWithPadding));
    let (kind, format, global) =
        (Text(if op.pooling == Pooling::Max { "max" } else { "avg" }), data_format(op.layout), Bool(false));
    call(
        "pool2d",
        [
            counts(&size),
            strides,
            paddings,
            Bool(ceil),
            exclusive,
            format,
            kind,
            global,
            Bool(adaptive),
            algorithm,
        ],
    )
}
