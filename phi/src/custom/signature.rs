//! Spells each operator as a call to one of Paddle's kernels, whose arguments go by position.

use crate::ops::{
    Binary, Cast, Concat, Conv2d, Conv2dTranspose, Embedding, Epilogue, MatMul, Op, Padding, Pool2d,
    PoolRegion, Pooling, Reduce, Reduction, Scale, Softmax, Transpose, Unary, Window,
};
use crate::{DType, Fact, Layout};
use Attribute::{Bool, Float, Int, Ints, Text};

/// An attribute, before it takes the width that a plugin declares for it. Releases of Paddle differ in those widths.
#[derive(Clone)]
pub(super) enum Attribute {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'static str),
    Ints(Vec<i64>),
    DType(DType),
}

/// How a kernel takes the operator's operands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operands {
    InOrder,
    Reversed,
    AsOneList,
}

/// A call to one of Paddle's kernels.
pub(super) struct Call {
    pub name: &'static str,
    pub operands: Operands,
    pub attributes: Vec<Attribute>,
}

fn call<const N: usize>(name: &'static str, attributes: [Attribute; N]) -> Call {
    Call { name, operands: Operands::InOrder, attributes: attributes.into() }
}

/// The calls that would compute an operator, the best first. There may be none.
pub(super) fn calls(op: &dyn Op, inputs: &[&Fact]) -> Vec<Call> {
    // Paddle's kernels have no epilogues.
    if op.epilogue().is_some_and(|epilogue| epilogue != Epilogue::default()) {
        return Vec::new();
    }
    if let Some(&op) = op.downcast::<Unary>() {
        unary(op)
    } else if op.downcast::<Binary>().is_some() {
        vec![call(op.name(), [])]
    } else if let Some(&Scale { scale, bias }) = op.downcast() {
        let bias_after_scale = Bool(true);
        vec![call("scale", [Float(scale), Float(bias), bias_after_scale])]
    } else if let Some(op) = op.downcast::<MatMul>() {
        vec![call("matmul", op.transpose.map(Bool))]
    } else if let Some(op) = op.downcast::<Conv2d>() {
        conv2d(op, inputs[1])
    } else if let Some(op) = op.downcast::<Conv2dTranspose>() {
        vec![conv2d_transpose(op)]
    } else if let Some(op) = op.downcast::<Pool2d>() {
        pool2d(op)
    } else if let Some(&Softmax { axis, .. }) = op.downcast() {
        vec![call(op.name(), [Int(axis)])]
    } else if let Some(Transpose(order)) = op.downcast() {
        vec![call("transpose", [Ints(order.iter().map(|&axis| axis as i64).collect())])]
    } else if let Some(&Concat { axis }) = op.downcast() {
        vec![Call { operands: Operands::AsOneList, ..call("concat", [Int(axis)]) }]
    } else if let Some(&Cast(dtype)) = op.downcast() {
        vec![call("cast", [Attribute::DType(dtype)])]
    } else if let Some(Embedding { padding, shard: None }) = op.downcast() {
        // The kernel takes the indices before the table.
        vec![Call { operands: Operands::Reversed, ..call("embedding", [Int(padding.unwrap_or(-1))]) }]
    } else if let Some(op) = op.downcast::<Reduce>() {
        reduce(op, inputs[0].dtype)
    } else {
        Vec::new()
    }
}

fn unary(op: Unary) -> Vec<Call> {
    let float = |value: f32| Float(value.into());
    match op {
        Unary::Clip { min, max } => {
            let clip = call("clip", [float(min), float(max)]);
            if min == 0.0 && max == 6.0 { vec![call("relu6", []), clip] } else { vec![clip] }
        }
        Unary::LeakyRelu { slope } => vec![call("leaky_relu", [float(slope)])],
        Unary::HardSigmoid { slope, offset } => vec![call("hardsigmoid", [float(slope), float(offset)])],
        Unary::Swish => vec![call("swish", []), call("silu", [])],
        Unary::Gelu | Unary::GeluTanh => {
            let approximate = Bool(op == Unary::GeluTanh);
            vec![call("gelu", [approximate])]
        }
        // Paddle's kernel of this name is another function.
        Unary::Quantize { .. } => Vec::new(),
        _ => vec![call(op.name(), [])],
    }
}

fn reduce(op: &Reduce, dtype: DType) -> Vec<Call> {
    let axes = Ints(op.axes.clone());
    let keep_dims = Bool(op.keep_dims);
    match op.reduction {
        Reduction::Sum => vec![call("sum", [axes, Attribute::DType(dtype), keep_dims])],
        Reduction::Product => Vec::new(),
        _ => vec![call(op.name(), [axes, keep_dims])],
    }
}

fn counts(counts: &[u32]) -> Attribute {
    Ints(counts.iter().map(|&count| count.into()).collect())
}

fn data_format(layout: Layout) -> Attribute {
    Text(if layout == Layout::Nchw { "NCHW" } else { "NHWC" })
}

/// A window as Paddle's attributes.
struct WindowAttributes {
    strides: Attribute,
    paddings: Attribute,
    padding_algorithm: Attribute,
    dilations: Attribute,
}

impl WindowAttributes {
    fn new(window: Window) -> Self {
        let paddings = match window.padding {
            Padding::Same => counts(&[0, 0]),
            Padding::Explicit([[top, bottom], [left, right]]) if top == bottom && left == right => {
                counts(&[top, left])
            }
            Padding::Explicit(sides) => counts(sides.as_flattened()),
        };
        let padding_algorithm =
            Text(if matches!(window.padding, Padding::Same) { "SAME" } else { "EXPLICIT" });
        Self {
            strides: counts(&window.stride),
            paddings,
            padding_algorithm,
            dilations: counts(&window.dilation),
        }
    }
}

fn conv2d(op: &Conv2d, filter: &Fact) -> Vec<Call> {
    let mut calls = Vec::new();
    let groups = Int(op.groups as i64);
    let is_depthwise = op.groups > 1 && filter.shape.as_ref().is_some_and(|shape| shape[1] == Some(1));
    if is_depthwise {
        // Unlike `conv2d`, this kernel has the groups before the dilations.
        let WindowAttributes { strides, paddings, padding_algorithm, dilations } =
            WindowAttributes::new(op.window);
        let attributes =
            [strides, paddings, padding_algorithm, groups.clone(), dilations, data_format(op.layout)];
        calls.push(call("depthwise_conv2d", attributes));
    }
    let WindowAttributes { strides, paddings, padding_algorithm, dilations } =
        WindowAttributes::new(op.window);
    calls.push(call(
        "conv2d",
        [strides, paddings, padding_algorithm, dilations, groups, data_format(op.layout)],
    ));
    calls
}

fn conv2d_transpose(op: &Conv2dTranspose) -> Call {
    let window = WindowAttributes::new(op.window);
    let output_size = match &op.output_size {
        Some(size) => counts(size),
        None => counts(&[]),
    };
    let attributes = [
        window.strides,
        window.paddings,
        counts(&op.output_padding),
        output_size,
        window.padding_algorithm,
        Int(op.groups as i64),
        window.dilations,
        data_format(op.layout),
    ];
    call("conv2d_transpose", attributes)
}

fn pool2d(op: &Pool2d) -> Vec<Call> {
    /// Adaptive pooling ignores its window.
    const NO_WINDOW: Window =
        Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[0; 2]; 2]) };
    let pooling_type = match op.pooling {
        Pooling::Max => Text("max"),
        Pooling::Average | Pooling::AverageWithPadding => Text("avg"),
        Pooling::Sum => return Vec::new(),
    };
    let (PoolRegion::Sliding { size, .. } | PoolRegion::Adaptive(size)) = op.region;
    let window = match op.region {
        PoolRegion::Sliding { window, .. } => WindowAttributes::new(window),
        PoolRegion::Adaptive(_) => WindowAttributes::new(NO_WINDOW),
    };
    let ceil_mode = Bool(matches!(op.region, PoolRegion::Sliding { ceil: true, .. }));
    let exclusive = Bool(op.pooling != Pooling::AverageWithPadding);
    let global_pooling = Bool(false);
    let adaptive = Bool(matches!(op.region, PoolRegion::Adaptive(_)));
    let attributes = [
        counts(&size),
        window.strides,
        window.paddings,
        ceil_mode,
        exclusive,
        data_format(op.layout),
        pooling_type,
        global_pooling,
        adaptive,
        window.padding_algorithm,
    ];
    vec![call("pool2d", attributes)]
}
