//! Each way to write a quantised product keeps its integers and its answers.

use phi::ops::*;
use phi::{DType, DenseTensor, Layout};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::traced::Traced;
use crate::ir::ValueId;
use crate::testing::target;

const LEVELS: f64 = 127.0;
const DEQUANTIZE: Dequantize = Dequantize { levels: LEVELS };

#[derive(Clone, Copy, Debug)]
enum Form {
    /// The input passes a quantiser and a dequantiser, and `int8` weights pass a dequantiser.
    Linear,
    /// As above, but the weights are floats that pass a quantiser too.
    Trained,
    /// Both operands are steps in floats, and the product is dequantised.
    Frozen,
}

fn quantize(ties_to_even: bool) -> Quantize {
    Quantize { levels: LEVELS as f32, ties_to_even, restores: false }
}

fn conv(groups: usize) -> Conv2d {
    let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same };
    Conv2d { window, groups, layout: Layout::Nchw, epilogue: Epilogue::default() }
}

/// Whether this processor has kernels for 8-bit integers.
fn has_int8() -> bool {
    let quantization = Quantization { rounding: quantize(true).rounding(1.0).unwrap(), scales: vec![1.0] };
    let operands = [DType::F32, DType::I8].map(|dtype| DenseTensor::zeros(dtype, &[1, 1]).unwrap().into());
    let op = Quantized { product: MatMul::default(), quantization };
    target("cpu").has_kernel_for(&op, &operands.each_ref()).unwrap()
}

/// The operands of a quantised product, and the extents of its scales.
struct Operands<'a> {
    x: ValueId,
    weights: &'a [usize],
    /// The extents with which the weights' scales broadcast over the weights.
    scales_of_weights: &'a [usize],
    /// The extents with which they broadcast over the result.
    scales_of_result: &'a [usize],
}

impl Traced {
    fn number(&mut self, number: f32) -> ValueId {
        self.given_constant(DenseTensor::from_slice(&[], &[number]).unwrap())
    }

    fn rounded(&mut self, x: ValueId, scale: f32) -> ValueId {
        let scale = self.number(scale);
        let steps = self.apply(quantize(true), &[x, scale]);
        self.apply(DEQUANTIZE, &[steps, scale])
    }

    fn quantized_product(&mut self, form: Form, op: impl Op, operands: Operands) -> ValueId {
        let floats = self.constant(operands.weights, 0.0);
        let scales = self.constant(operands.scales_of_weights, 0.8);
        let mut steps = self.apply(quantize(false), &[floats, scales]);
        if let Form::Frozen = form {
            let input_scale = self.number(0.4);
            let x = self.apply(quantize(false), &[operands.x, input_scale]);
            let product = self.apply(op, &[x, steps]);
            let scales = self.constant(operands.scales_of_result, 0.8);
            return self.apply(Dequantize { levels: LEVELS * LEVELS }, &[product, scales]);
        }
        if let Form::Linear = form {
            steps = self.given_constant(self.tensor(steps).cast(DType::I8).unwrap());
        }
        let x = self.rounded(operands.x, 0.4);
        let weights = self.apply(DEQUANTIZE, &[steps, scales]);
        self.apply(op, &[x, weights])
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(24))]

    #[test]
    fn a_convolution_absorbs_its_quantisers_and_what_follows(
        form in select(&[Form::Linear, Form::Trained, Form::Frozen]),
        groups in select(&[1_usize, 2, 6]),
        is_by_channel: bool,
        follows_relu: bool,
    ) {
        let t = &mut Traced::default();
        let input = t.input(&[2, 6, 5, 4]);
        let x = if follows_relu { t.apply(Unary::Relu, &[input]) } else { input };
        let channels = if is_by_channel { 6 } else { 1 };
        let operands = Operands {
            x,
            weights: &[6, 6 / groups, 3, 3],
            scales_of_weights: &[channels, 1, 1, 1],
            scales_of_result: &[channels, 1, 1],
        };
        let product = t.quantized_product(form, conv(groups), operands);
        let mut operands = vec![product];
        operands.extend((0..4).map(|_| t.constant(&[6], 1.0)));
        let normalised = t.apply(BatchNorm { epsilon: 1e-5, layout: Layout::Nchw }, &operands);
        let sum = t.apply(Binary::Add, &[normalised, input]);
        let y = t.apply(Unary::HardSwish, &[sum]);

        t.check(y, &["[Bias, Residual, HardSwish]", "Nhwc"], &["dequantize", "multiply", "divide"])?;
        if has_int8() {
            let limit = if follows_relu { "min: 0.0" } else { "min: -12" };
            t.check(y, &["quantized_conv2d", "int8[6", limit], &["quantize("])?;
        }
    }

    #[test]
    fn a_fully_connected_layer_keeps_its_integers(
        form in select(&[Form::Linear, Form::Trained, Form::Frozen]),
        is_transposed: bool,
    ) {
        let t = &mut Traced::default();
        // The weights are square, so that scales along the wrong axis would still fit.
        let x = t.input(&[2, 3, 7]);
        let scales_of_weights: &[usize] = if is_transposed { &[7, 1] } else { &[7] };
        let operands = Operands { x, weights: &[7, 7], scales_of_weights, scales_of_result: &[7] };
        let product = t.quantized_product(form, MatMul { transpose: [false, is_transposed], ..MatMul::default() }, operands);
        let y = t.with_constant(Binary::Add, product, &[7]);
        t.check(y, &[if has_int8() { "quantized_matmul" } else { "matmul" }, "[Bias]"], &["dequantize"])?;
    }
}

#[test]
fn scales_that_vary_within_a_sum_stay_in_floats() -> TestCaseResult {
    let t = &mut Traced::default();
    let x = t.input(&[3, 7]);
    let operands = Operands { x, weights: &[7, 7], scales_of_weights: &[7, 1], scales_of_result: &[] };
    let y = t.quantized_product(Form::Linear, MatMul::default(), operands);
    t.check(y, &["quantize("], &["quantized_matmul", "int8"])
}

#[test]
fn weights_that_are_not_bytes_stay_in_floats() -> TestCaseResult {
    for weight in [0.5_f32, 128.0] {
        let t = &mut Traced::default();
        let x = t.input(&[3, 2]);
        let x = t.rounded(x, 0.4);
        let weights = t.given_constant(DenseTensor::from_slice(&[2, 1], &[3.0, weight])?);
        let y = t.apply(MatMul::default(), &[x, weights]);
        t.check(y, &["quantize("], &["quantized_matmul"])?;
    }
    Ok(())
}

#[test]
fn a_quantiser_is_found_behind_a_view() -> TestCaseResult {
    let t = &mut Traced::default();
    let x = t.input(&[3, 2, 1]);
    let x = t.rounded(x, 0.4);
    let rows = t.apply(Flatten { first: 1, last: -1 }, &[x]);
    let weights = t.given_constant(DenseTensor::from_slice(&[2, 1], &[3.0_f32, -128.0])?);
    let y = t.apply(MatMul::default(), &[rows, weights]);
    t.check(y, &[if has_int8() { "quantized_matmul" } else { "matmul" }], &[])
}

#[test]
fn a_quantiser_before_a_pooling_joins_the_epilogue_with_its_relu() -> TestCaseResult {
    let t = &mut Traced::default();
    let x = t.input(&[1, 3, 4, 4]);
    let x = t.with_constant(conv(1), x, &[5, 3, 1, 1]);
    let x = t.apply(Unary::Relu, &[x]);
    let x = t.rounded(x, 0.3);
    let pool = Pool2d { pooling: Pooling::Max, region: PoolRegion::Adaptive([2, 2]), layout: Layout::Nchw };
    let y = t.apply(pool, &[x]);
    t.check(y, &["epilogue: [Quantize"], &["quantize(", "relu("])
}

#[test]
fn a_device_without_integer_kernels_gets_floats() -> TestCaseResult {
    let t = &mut Traced::default();
    let x = t.input(&[3, 7]);
    let operands = Operands { x, weights: &[7, 7], scales_of_weights: &[7], scales_of_result: &[] };
    let y = t.quantized_product(Form::Linear, MatMul::default(), operands);
    let listing = t.listing(&[y], "ipu:0")?;
    prop_assert!(listing.contains("@ipu:0 = matmul(") && !listing.contains("int8"), "{listing}");
    Ok(())
}

#[test]
fn what_follows_a_quantised_result_takes_one_pass() -> TestCaseResult {
    for has_norm in [false, true] {
        let t = &mut Traced::default();
        let x = t.input(&[2, 6, 5, 4]);
        let scales = &[6, 1, 1, 1];
        let operands =
            Operands { x, weights: &[6, 1, 3, 3], scales_of_weights: scales, scales_of_result: &[] };
        let product = t.quantized_product(Form::Linear, conv(6), operands);
        let mut operands = vec![t.rounded(product, 0.9)];
        operands.extend((0..4).map(|_| t.constant(&[6], 1.0)));
        let norm = BatchNorm { epsilon: 1e-5, layout: Layout::Nchw };
        let y = if has_norm { t.apply(norm, &operands) } else { operands[0] };
        let y = t.apply(Binary::Add, &[x, y]);
        let y = t.apply(Unary::Relu, &[y]);
        t.check(y, &["conv2d_stack", "Residual, Relu]"], &["multiply", "add(", "relu(", "quantize("])?;
    }
    Ok(())
}
