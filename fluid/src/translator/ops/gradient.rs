//! The operators of a backward pass, as Paddle 2 writes them.

use phi::ops::*;
use phi::{Result, enforce, shape};

use super::activation;
use super::arithmetic;
use super::conv;
use super::layers;
use super::pool;
use super::reduce;
use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

macro_rules! unary {
    ($name:literal, $function:expr) => {
        Import::new(|op| unary(op, $function))
            .legacy(&[concat!($name, "_grad")], &["Out@GRAD", "X", "Out"])
            .outputs(&["X@GRAD"])
    };
}

macro_rules! binary {
    ($translate:expr, $($name:literal)*) => {
        Import::new($translate).legacy(&[$($name),*], &["X", "Y", "Out@GRAD", "Out"]).outputs(&["X@GRAD", "Y@GRAD"])
    };
}

const fn of_x(translate: fn(&mut SourceOp) -> Result<()>, names: &'static [&'static str]) -> Import {
    Import::new(translate).legacy(names, &["Out@GRAD", "X|XShape", "Out"]).outputs(&["X@GRAD"])
}

const CONV_SLOTS: &[&str] = &["Input", "Filter", "Output@GRAD"];

pub(super) const IMPORTS: &[Import] = &[
    unary!("relu", |_| Ok(Unary::Relu)),
    unary!("sigmoid", |_| Ok(Unary::Sigmoid)),
    unary!("tanh", |_| Ok(Unary::Tanh)),
    unary!("silu", |_| Ok(Unary::Swish)),
    unary!("swish", |_| Ok(Unary::Swish)),
    unary!("exp", |_| Ok(Unary::Exp)),
    unary!("log", |_| Ok(Unary::Log)),
    unary!("abs", |_| Ok(Unary::Abs)),
    unary!("sqrt", |_| Ok(Unary::Sqrt)),
    unary!("rsqrt", |_| Ok(Unary::Rsqrt)),
    unary!("relu6", activation::relu6),
    unary!("leaky_relu", activation::leaky_relu),
    unary!("hard_sigmoid", activation::hard_sigmoid),
    unary!("hard_swish", activation::hard_swish),
    unary!("gelu", activation::gelu),
    binary!(|op| binary(op, Binary::Add), "elementwise_add_grad"),
    binary!(|op| binary(op, Binary::Subtract), "elementwise_sub_grad"),
    binary!(|op| binary(op, Binary::Multiply), "elementwise_mul_grad"),
    binary!(|op| binary(op, Binary::Divide), "elementwise_div_grad"),
    binary!(matmul, "matmul_v2_grad" "matmul_grad"),
    of_x(softmax, &["softmax_grad"]).ignoring(&["data_format"]),
    of_x(view, &["reshape2_grad", "flatten_contiguous_range_grad", "squeeze2_grad", "unsqueeze2_grad"])
        .ignoring(&["shape", "axes", "start_axis", "stop_axis"]),
    of_x(transpose, &["transpose2_grad"]).ignoring(&["data_format"]),
    of_x(|op| reduction(op, Reduction::Sum), &["reduce_sum_grad"]).ignoring(&[
        "in_dtype",
        "out_dtype",
        "keep_dim",
    ]),
    of_x(|op| reduction(op, Reduction::Mean), &["reduce_mean_grad", "mean_grad"]).ignoring(&[
        "in_dtype",
        "out_dtype",
        "keep_dim",
    ]),
    of_x(|op| reduction(op, Reduction::Max), &["reduce_max_grad", "reduce_min_grad"]).ignoring(&[
        "in_dtype",
        "out_dtype",
        "keep_dim",
    ]),
    of_x(pool2d, &["pool2d_grad"]),
    Import::new(|op| conv::conv2d(op).and_then(|conv| convolution(op, Convolution::Direct(conv))))
        .legacy(&["conv2d_grad", "depthwise_conv2d_grad"], CONV_SLOTS)
        .outputs(&["Input@GRAD", "Filter@GRAD"]),
    Import::new(|op| {
        let conv = conv::conv2d_transpose(op)?(&op.known(3, "output_size")?.unwrap_or_default())?;
        convolution(op, Convolution::Transposed(conv))
    })
    .legacy(&["conv2d_transpose_grad", "depthwise_conv2d_transpose_grad"], CONV_SLOTS)
    .outputs(&["Input@GRAD", "Filter@GRAD"]),
    Import::new(embedding)
        .legacy(&["lookup_table_v2_grad"], &["W", "Ids", "Out@GRAD"])
        .outputs(&["W@GRAD"])
        .ignoring(layers::SPARSE_HINTS),
];

fn unary(op: &mut SourceOp, function: fn(&mut SourceOp) -> Result<Unary>) -> Result<()> {
    let (derivative, gradient) = (Derivative(function(op)?), op.input(0)?);
    op.skip_operand(2);
    let slope =
        op.input(if derivative.takes_result() { 2 } else { 1 }).and_then(|at| op.push(derivative, &[at]))?;
    op.emit(Binary::Multiply, &[gradient, slope])
}

fn binary(op: &mut SourceOp, function: Binary) -> Result<()> {
    let ([x, y, gradient], aligned @ [a, b]) = (op.inputs()?, arithmetic::aligned_operands(op)?);
    op.skip_operand(3);
    [x, y].into_iter().enumerate().try_for_each(|(side, operand)| {
        op.bind_wanted(side, |op| {
            let terms = match (function, side) {
                (Binary::Subtract, 1) => op.affine(gradient, -1.0, 0.0)?,
                (Binary::Multiply, _) => op.mul(gradient, aligned[1 - side])?,
                (Binary::Divide, 0) => op.div(gradient, b)?,
                (Binary::Divide, _) => {
                    let (shared, quotient) = (op.div(gradient, b)?, op.div(a, b)?);
                    op.mul(shared, quotient).and_then(|terms| op.affine(terms, -1.0, 0.0))?
                }
                _ => gradient,
            };
            op.push(SumTo, &[terms, aligned[side]]).and_then(|sums| op.reshape_like(sums, operand))
        })
    })
}

fn matmul(op: &mut SourceOp) -> Result<()> {
    let (given @ [mut x, mut y, mut gradient], [mut turn_x, mut turn_y]) =
        (op.inputs()?, layers::transposes(op)?);
    let alpha = op.attr_or("alpha", 1.0)?;
    gradient = op.affine(gradient, alpha, 0.0)?;
    // A vector counts as a column on the right and a row on the left.
    if op.rank(y)? == 1 {
        (y, gradient, turn_y) =
            (op.push(Unsqueeze(vec![-1]), &[y])?, op.push(Unsqueeze(vec![-1]), &[gradient])?, false);
    }
    if op.rank(x)? == 1 {
        (x, gradient, turn_x) =
            (op.push(Unsqueeze(vec![0]), &[x])?, op.push(Unsqueeze(vec![-2]), &[gradient])?, false);
    }
    let products = [
        (x, if turn_x { ([y, gradient], [turn_y, true]) } else { ([gradient, y], [false, !turn_y]) }),
        (y, if turn_y { ([gradient, x], [true, turn_x]) } else { ([x, gradient], [!turn_x, false]) }),
    ];
    products.into_iter().enumerate().try_for_each(|(side, (operand, (factors, transpose)))| {
        op.bind_wanted(side, |op| {
            let terms = op.push(MatMul { transpose, ..MatMul::default() }, &factors)?;
            op.push(SumTo, &[terms, operand]).and_then(|sums| op.reshape_like(sums, given[side]))
        })
    })
}

fn softmax(op: &mut SourceOp) -> Result<()> {
    let (gradient, out, axis) = (op.input(0)?, op.input(2)?, op.attr_or("axis", -1)?);
    let expected = op.mul(gradient, out).and_then(|terms| op.sum(terms, &[axis]))?;
    let centred = op.sub(gradient, expected)?;
    op.emit(Binary::Multiply, &[centred, out])
}

fn view(op: &mut SourceOp) -> Result<()> {
    let result = op.inputs().and_then(|[gradient, x]| op.reshape_like(gradient, x))?;
    op.bind(0, &[result])
}

fn transpose(op: &mut SourceOp) -> Result<()> {
    let (gradient, order): (_, Vec<i64>) = (op.input(0)?, op.attr("axis")?);
    op.skip_operand(1);
    let order = order.iter().map(|&axis| shape::axis(axis, order.len())).collect::<Result<Vec<_>>>()?;
    let inverse: Vec<_> =
        (0..order.len()).filter_map(|axis| order.iter().position(|&source| source == axis)).collect();
    enforce!(inverse.len() == order.len(), InvalidArgument, "{order:?} is not a permutation of axes");
    op.emit(Transpose(inverse), &[gradient])
}

/// Every element that equals an extreme takes its whole gradient, as in Paddle.
fn reduction(op: &mut SourceOp, reduction: Reduction) -> Result<()> {
    let ([gradient, x], axes) = (op.inputs()?, reduce::axes(op, 3)?);
    let (kept, shape) = (op.sum(x, &axes)?, op.shape_of(x)?);
    let spread = |op: &mut SourceOp, reduced: ValueId| {
        op.reshape_like(reduced, kept).and_then(|reduced| op.push(Expand, &[reduced, shape]))
    };
    let (gradient, dtype) = (spread(op, gradient)?, op.fact(x).dtype);
    match reduction {
        Reduction::Sum => op.bind(0, &[gradient]),
        Reduction::Mean => {
            let mut count = |of| {
                let product = Reduce { reduction: Reduction::Product, axes: Vec::new(), keep_dims: false };
                op.shape_of(of)
                    .and_then(|shape| op.push(product, &[shape]))
                    .and_then(|count| op.cast(count, phi::DType::F64))
            };
            let (all, results) = (count(x)?, count(kept)?);
            let terms = op.div(all, results).and_then(|terms| op.cast(terms, dtype))?;
            op.emit(Binary::Divide, &[gradient, terms])
        }
        _ => {
            let extreme = op.input(2).and_then(|out| spread(op, out))?;
            let is_extreme =
                op.push(Compare::Equal, &[x, extreme]).and_then(|flags| op.cast(flags, dtype))?;
            op.emit(Binary::Multiply, &[gradient, is_extreme])
        }
    }
}

fn pool2d(op: &mut SourceOp) -> Result<()> {
    let [gradient, x] = op.inputs()?;
    let forward = pool::pool2d(op)?(&op.known(3, "kernel_size|ksize")?.unwrap_or_default())?;
    op.emit(PoolGrad(forward), &[x, gradient])
}

fn convolution(op: &mut SourceOp, forward: Convolution) -> Result<()> {
    let operands = op.inputs::<3>()?;
    (0..2).try_for_each(|operand| {
        op.bind_wanted(operand, |op| op.push(ConvGrad { forward: forward.clone(), operand }, &operands))
    })
}

fn embedding(op: &mut SourceOp) -> Result<()> {
    let (operands, forward) = (op.inputs::<3>()?, layers::lookup(op)?);
    op.emit(EmbeddingGrad(forward), &operands)
}
