//! Each rewrite of a larger pattern fires on it, and keeps the answers.

use phi::ops::*;
use phi::{DType, DenseTensor, Layout};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::traced::Traced;
use crate::compile::{PASSES, run_passes};
use crate::ir::ValueId;
use crate::testing::target;

const LAYOUT: Layout = Layout::Nchw;

fn window(stride: usize, pad: usize) -> Window {
    Window { stride: [stride as u32; 2], dilation: [1; 2], padding: Padding::Explicit([[pad as u32; 2]; 2]) }
}

impl Traced {
    pub fn with_constant(&mut self, op: impl Op, x: ValueId, dims: &[usize]) -> ValueId {
        let constant = self.constant(dims, 0.0);
        self.apply(op, &[x, constant])
    }

    /// A depthwise convolution has no `outputs`.
    fn convolve(&mut self, x: ValueId, outputs: Option<usize>, size: usize, stride: usize) -> ValueId {
        let inputs = self.tensor(x).dims()[1];
        let groups = if outputs.is_none() { inputs } else { 1 };
        let op = Conv2d {
            window: window(stride, size / 2),
            groups,
            layout: LAYOUT,
            epilogue: Epilogue::default(),
        };
        self.with_constant(op, x, &[outputs.unwrap_or(inputs), inputs / groups, size, size])
    }

    fn biased(&mut self, x: ValueId, outputs: usize, size: usize, stride: usize) -> ValueId {
        let product = self.convolve(x, Some(outputs), size, stride);
        self.with_constant(Binary::Add, product, &[outputs, 1, 1])
    }

    fn gated(&mut self, x: ValueId) -> ValueId {
        let mean = self.apply(
            Pool2d { pooling: Pooling::Average, region: PoolRegion::Adaptive([1, 1]), layout: LAYOUT },
            &[x],
        );
        self.apply(Binary::Multiply, &[x, mean])
    }

    /// A batch norm and a ReLU.
    fn normalised(&mut self, x: ValueId) -> ValueId {
        let channels = self.tensor(x).dims()[1];
        let scaled = self.with_constant(Binary::Multiply, x, &[channels, 1, 1]);
        let shifted = self.with_constant(Binary::Add, scaled, &[channels, 1, 1]);
        self.apply(Unary::Relu, &[shifted])
    }

    fn upsampled(&mut self, x: ValueId, scale: usize) -> ValueId {
        self.apply(Interpolate { layout: LAYOUT, ..UpsampleAdd { scale }.resizing() }, &[x])
    }

    fn reshaped(&mut self, x: ValueId, shape: &[i64]) -> ValueId {
        let shape = self.given_constant(DenseTensor::from_slice(&[shape.len()], shape).unwrap());
        self.apply(Reshape, &[x, shape])
    }

    /// A fully connected layer over a sequence, split into heads, with the heads before the tokens.
    fn projected(&mut self, x: ValueId, heads: usize, channels: usize) -> ValueId {
        let width = self.tensor(x).dims()[2];
        let product = self.with_constant(MatMul::default(), x, &[width, heads * channels]);
        let projected = self.with_constant(Binary::Add, product, &[heads * channels]);
        let split = self.reshaped(projected, &[0, 0, heads as i64, channels as i64]);
        self.apply(Transpose(Attention::EXCHANGE.into()), &[split])
    }

    /// The optimised program has every word of `present` and none of `absent`, and still gives `y`.
    pub fn check(&self, y: ValueId, present: &[&str], absent: &[&str]) -> TestCaseResult {
        let listing = self.listing(&[y], "cpu")?;
        prop_assert!(present.iter().all(|word| listing.contains(word)), "{listing}");
        prop_assert!(!absent.iter().any(|word| listing.contains(word)), "{listing}");
        let got = self.run(&[y])?;
        prop_assert_eq!(got[0].dims(), self.tensor(y).dims());
        let mut pairs = got[0].data::<f32>()?.iter().zip(self.tensor(y).data::<f32>()?);
        prop_assert!(pairs.all(|(a, b)| (a - b).abs() <= 1e-4 * (1.0 + b.abs())), "{listing}");
        Ok(())
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(24))]

    #[test]
    fn group_norm_between_convolutions(groups in prop::option::of(1..4_usize), side in 2..6_usize) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3, side, 5]);
        let x = t.convolve(x, Some(6), 3, 1);
        let grouped = match groups {
            Some(parts) => t.apply(Unflatten { axis: 1, parts }, &[x]),
            None => t.apply(Unsqueeze(vec![2]), &[x]),
        };
        let y = t.apply(LayerNorm { axis: 2, epsilon: 1e-5, scale: false, shift: false }, &[grouped]);
        let y = t.apply(Flatten { first: 1, last: 2 }, &[y]);
        let y = t.with_constant(Binary::Multiply, y, &[6, 1, 1]);
        let y = t.with_constant(Binary::Add, y, &[6, 1, 1]);
        let y = t.apply(Unary::Relu, &[y]);
        let y = t.convolve(y, Some(2), 3, 1);
        t.check(y, &["group_norm"], &["layer_norm", "multiply", "add(", "relu("])?;
    }

    #[test]
    fn powers(exponent in select(&[2.0_f32, 3.0])) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3]);
        let constant = t.given_constant(DenseTensor::from_slice(&[1], &[exponent])?);
        let y = t.apply(Binary::Power, &[x, constant]);
        t.check(y, &[if exponent == 2.0 { "multiply" } else { "pow" }], &[])?;
    }

    #[test]
    fn steps_after_a_computed_filter(size in select(&[1_usize, 3]), outputs in 2..6_usize) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3, 4, 5]);
        let filter = t.input(&[outputs, 3, size, size]);
        let conv = Conv2d { window: window(1, size / 2), groups: 1, layout: LAYOUT, epilogue: Epilogue::default() };
        let y = t.apply(conv, &[x, filter]);
        let y = t.apply(Unary::Sigmoid, &[y]);
        let y = t.apply(Scale { scale: 2.0, bias: 1.0 }, &[y]);
        t.check(y, &["Nhwc"], &["sigmoid(", "scale("])?;
    }

    #[test]
    fn joined_levels(scale in select(&[2_usize, 4]), height in 1..3_usize, channels in 13..20_usize, is_first: bool) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3, height * scale, 2 * scale]);
        let wide = t.biased(x, 12, 1, 1);
        let wide = t.biased(wide, 8, 1, 1);
        let gated = t.gated(wide);
        let level = t.biased(x, 8, 3, scale);
        let small = t.biased(x, channels, 3, scale);
        let level = t.upsampled(level, scale);
        let large = t.upsampled(small, scale);
        let sum = t.apply(Binary::Add, &[gated, level]);
        let joined = t.apply(Concat { axis: 1 }, &if is_first { [large, sum] } else { [sum, large] });
        let y = t.biased(joined, 5, 3, 1);
        t.check(y, &["pyramid", "add_enlarged"], &["interp", "multiply", "concat", "12, 3, 1, 1"])?;
    }

    /// With a batch of one at the top, that level broadcasts.
    #[test]
    fn summed_levels(height in 1..3_usize, top_batch in 1..3_usize, is_gated: bool, has_bias: bool) {
        let t = &mut Traced::default();
        let top = t.input(&[top_batch, 2, height, 2]);
        let mut sum = t.convolve(top, Some(40), 3, 1);
        for scale in [2, 4] {
            let x = t.input(&[2, 3, height * scale, 2 * scale]);
            let lateral = t.convolve(x, Some(40), 1, 1);
            let lateral = if is_gated { t.gated(lateral) } else { lateral };
            let above = t.upsampled(sum, 2);
            sum = t.apply(Binary::Add, &[lateral, above]);
        }
        let y = if has_bias { t.biased(sum, 5, 3, 1) } else { t.convolve(sum, Some(5), 3, 1) };
        t.check(y, &["scales: [1, 2, 4]"], &["interp", "add_enlarged"])?;
    }

    #[test]
    fn light_layers(height in 1..9_usize, stride in 1..3_usize, channels in 2..20_usize) {
        let t = &mut Traced::default();
        let mut x = t.input(&[2, 3, height, 7]);
        for (outputs, size, stride) in [(Some(channels), 3, 1), (None, 3, stride), (Some(6), 1, 1)] {
            x = t.apply(Scale { scale: 0.5, bias: 0.25 }, &[x]);
            x = t.convolve(x, outputs, size, stride);
            x = t.apply(Unary::HardSwish, &[x]);
        }
        let window = window(2, 0);
        let epilogue = Epilogue::default();
        let op = Conv2dTranspose { window, output_padding: [0; 2], output_size: None, groups: 1, layout: LAYOUT, epilogue };
        let y = t.with_constant(op, x, &[6, 1, 2, 2]);
        t.check(y, &["conv2d_stack", "unsqueeze"], &["conv2d(", "conv2d_transpose("])?;
    }

    #[test]
    fn squeeze_and_excite(channels in 2..20_usize, adds_image: bool) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3, 4, 5]);
        let x = t.biased(x, channels, 3, 2);
        let mean = t.apply(Pool2d { layout: LAYOUT, ..SqueezeExcite::MEAN }, &[x]);
        let hidden = t.biased(mean, 3, 1, 1);
        let hidden = t.apply(Unary::Relu, &[hidden]);
        let gate = t.biased(hidden, channels, 1, 1);
        let gate = t.apply(Unary::Sigmoid, &[gate]);
        let mut y = t.apply(Binary::Multiply, &[gate, x]);
        if adds_image {
            y = t.apply(Binary::Add, &[x, y]);
        }
        t.check(y, &["applies_gate: true", "conv2d(%0"], &["pool2d", "multiply"])?;
    }

    #[test]
    fn dense_block(growth in 8..20_usize, layers in 1..4) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3, 4, 5]);
        let mut joined = t.convolve(x, Some(9), 1, 1);
        for _ in 0..layers {
            let normalised = t.normalised(joined);
            let new = t.convolve(normalised, Some(growth), 1, 1);
            joined = t.apply(Concat { axis: 1 }, &[joined, new]);
        }
        let y = t.normalised(joined);
        t.check(y, &["concat_affine"], &["concat(", "multiply", "relu("])?;
    }

    #[test]
    fn layer_norm_of_a_sum(addend_batch in 1..3_usize) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3, 7]);
        let addend = t.input(&[addend_batch, 3, 7]);
        let sum = t.apply(Binary::Add, &[x, addend]);
        let y = t.with_constant(LayerNorm { axis: -1, epsilon: 1e-5, scale: false, shift: true }, sum, &[7]);
        t.check(y, &["add_layer_norm"], &["add("])?;
    }

    #[test]
    fn scale_after_an_activation(size in select(&[1_usize, 3]), bias in select(&[0.25, -40.0])) {
        let t = &mut Traced::default();
        let x = t.input(&[2, 3, 4, 5]);
        let x = t.apply(Unary::Relu, &[x]);
        let x = t.apply(Scale { scale: -0.5, bias }, &[x]);
        let y = t.convolve(x, Some(4), size, 1);
        if size == 1 && bias > 0.0 { t.check(y, &[], &["scale("])? } else { t.check(y, &["scale("], &[])? }
    }

    #[test]
    fn attention([tokens, heads, channels] in [1..9_usize, 1..4, 1..9], scaling in 0..3, is_masked: bool, turns_keys: bool) {
        let t = &mut Traced::default();
        let x = t.input(&[2, tokens, 5]);
        let mut queries = t.projected(x, heads, channels);
        let mut keys = t.projected(x, heads, channels);
        let values = t.projected(x, heads, channels);
        if scaling == 0 {
            queries = t.apply(Scale { scale: 0.7, bias: 0.0 }, &[queries]);
        }
        if turns_keys {
            keys = t.apply(Transpose(vec![0, 1, 3, 2]), &[keys]);
        }
        let mut scores = t.apply(MatMul { transpose: [false, !turns_keys], ..MatMul::default() }, &[queries, keys]);
        if scaling == 1 {
            let divisor = t.constant(&[1], 2.0);
            scores = t.apply(Binary::Divide, &[scores, divisor]);
        }
        if is_masked {
            let mask = t.input(&[2, 1, 1, tokens]);
            scores = t.apply(Binary::Add, &[mask, scores]);
        }
        let shares = t.apply(Softmax { axis: -1, log: false }, &[scores]);
        let mixed = t.apply(MatMul::default(), &[shares, values]);
        let y = t.apply(Transpose(Attention::EXCHANGE.into()), &[mixed]);
        t.check(y, &["is_joined: true"], &["softmax", "transpose("])?;
    }
}

#[test]
fn half_precision_products_are_widened() -> TestCaseResult {
    for dtype in [DType::F16, DType::BF16] {
        let t = &mut Traced::default();
        let x = t.input(&[3, 4]);
        let x = t.apply(Cast(dtype), &[x]);
        let weights = t.constant(&[4, 2], 0.0);
        let weights = t.apply(Cast(dtype), &[weights]);
        let product = t.apply(MatMul::default(), &[x, weights]);
        let y = t.apply(Cast(DType::F32), &[product]);
        t.check(y, &["float32[?, 2] = matmul"], &[])?;
    }
    Ok(())
}

#[test]
fn a_long_chain_of_light_layers_is_cut_into_stacks() -> TestCaseResult {
    let t = &mut Traced::default();
    let mut x = t.input(&[1, 1, 2, 2]);
    for _ in 0..5000 {
        x = t.convolve(x, Some(1), 1, 1);
        x = t.apply(Unary::Sigmoid, &[x]);
    }
    t.check(x, &["conv2d_stack"], &[])
}

#[test]
fn integer_weights_survive_simplifying_and_then_absorb_what_follows() -> TestCaseResult {
    let t = &mut Traced::default();
    let x = t.input(&[3, 4]);
    let steps = t.given_constant(DenseTensor::from_slice(&[4, 2], &[-127_i8, 5, 0, 64, 127, -3, 9, 1])?);
    let scale = t.constant(&[2], 1.0);
    let weights = t.apply(Dequantize { levels: 127.0 }, &[steps, scale]);
    let product = t.apply(MatMul::default(), &[x, weights]);
    let y = t.with_constant(Binary::Multiply, product, &[2]);

    let mut graph = t.graph_giving(&[y]);
    let simplifying = PASSES.iter().take_while(|pass| pass.name != "precision").count();
    run_passes(&mut graph, &PASSES[..simplifying], &target("cpu"))?;
    prop_assert!(graph.to_string().contains("dequantize(int8[4, 2]"), "{graph}");
    t.check(y, &["matmul"], &["dequantize", "multiply", "int8"])
}
