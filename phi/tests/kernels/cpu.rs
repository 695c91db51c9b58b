//! Each tuned kernel agrees with the reference on every instruction set that this processor has, and gives
//! the same bits on any number of threads.

use std::sync::Arc;

use phi::cpu::{CpuContext, Isa};
use phi::ops::*;
use phi::registry::{Site, choose};
use phi::{DenseTensor, DeviceContext, Fact, Layout};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use crate::cases::*;

const LAYOUT: Layout = Layout::Nhwc;
/// The result on each instruction set. Only the operand `constant` is known when the kernel is prepared.
fn tuned(op: &Arc<dyn Op>, inputs: &[&DenseTensor], constant: Option<usize>) -> Vec<(Isa, Vec<f32>)> {
    let fact = |(operand, input): (usize, &&DenseTensor)| match Some(operand) == constant {
        true => Fact::from((*input).clone()),
        false => Fact::new(input.dtype(), input.dims().iter().map(|_| None)),
    };
    let facts: Vec<_> = inputs.iter().enumerate().map(fact).collect();
    let on_isa = |isa| {
        let context = DeviceContext::host(CpuContext::new(isa, 1));
        let choice =
            choose(op, &Site { inputs: &facts.iter().collect::<Vec<_>>(), context: &context }).unwrap();
        assert!(!choice.is_reference(), "{:?}", choice.declined);
        let [alone, shared] = [1, 3].map(|threads| {
            let mut outputs = op.allocate_results(inputs).unwrap();
            outputs[0].data_mut().unwrap().fill(f32::NAN);
            choice.kernel.run(&context.clone().with_threads(threads), inputs, &mut outputs).unwrap();
            outputs.remove(0)
        });
        assert!(alone.bytes().unwrap() == shared.bytes().unwrap(), "the threads change the result on {isa}");
        (isa, alone.data().unwrap().to_vec())
    };
    Isa::available().into_iter().map(on_isa).collect()
}

fn agrees_within(
    tolerance: f32,
    op: impl Op,
    inputs: &[DenseTensor],
    constant: Option<usize>,
) -> TestCaseResult {
    let (op, inputs): (Arc<dyn Op>, Vec<_>) = (Arc::new(op), inputs.iter().collect());
    let mut want = op.allocate_results(&inputs)?;
    op.reference(&inputs, &mut want)?;
    for (isa, got) in tuned(&op, &inputs, constant) {
        assert_close(&got, want[0].data()?, tolerance, format_args!("{op:?} on {isa}"))?;
    }
    Ok(())
}

fn agrees(op: impl Op, inputs: &[DenseTensor]) -> TestCaseResult {
    agrees_within(1e-5, op, inputs, None)
}

/// Checks a product by constant weights, with the operands that its epilogue needs.
fn product_agrees<T: Op>(
    with: impl Fn(Epilogue) -> T,
    epilogue: Epilogue,
    x: &[usize],
    weights: &[usize],
    depth: usize,
) -> TestCaseResult {
    let inputs = product_operands(&with(Epilogue::default()), epilogue, x, weights, depth)?;
    agrees_within(2e-5, with(epilogue), &inputs, Some(1))
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn dense_convolution(
        [batch, height, width, inputs, outputs] in [1..3_usize, 1..12, 1..14, 1..20, 1..72],
        size in filter_size(), groups in select(&[1, 1, 1, 2]), window in window(), epilogue in epilogue(),
    ) {
        let op = |epilogue| Conv2d { window, groups, layout: LAYOUT, epilogue };
        let filter = [outputs * groups, inputs, size[0], size[1]];
        product_agrees(op, epilogue, &[batch, height, width, inputs * groups], &filter, inputs * size[0] * size[1])?;
    }

    #[test]
    fn three_by_three_convolution(
        [batch, height, width, inputs, outputs] in [1..3_usize, 1..14, 1..14, 16..36, 16..36],
        sides in [[0..3_u32, 0..3], [0..3, 0..3]], epilogue in epilogue(),
    ) {
        let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit(sides) };
        let op = |epilogue| Conv2d { window, groups: 1, layout: LAYOUT, epilogue };
        product_agrees(op, epilogue, &[batch, height, width, inputs], &[outputs, inputs, 3, 3], inputs * 9)?;
    }

    #[test]
    fn depthwise_convolution(
        [batch, height, width, groups] in [1..3_usize, 1..12, 1..40, 1..50],
        size in filter_size(), window in window(), epilogue in epilogue(),
    ) {
        let op = |epilogue| Conv2d { window, groups, layout: LAYOUT, epilogue };
        product_agrees(op, epilogue, &[batch, height, width, groups], &[groups, 1, size[0], size[1]], size[0] * size[1])?;
    }

    #[test]
    fn transposed_convolution(
        [batch, height, width, inputs, outputs] in [1..3_usize, 1..12, 1..12, 1..20, 1..20],
        spare in [0..3_u32, 0..3], output_padding in [0..2_u32, 0..2], window in window(), epilogue in epilogue(),
    ) {
        let window = Window { dilation: [1; 2], ..window };
        let size = [0, 1].map(|axis| (window.stride[axis] + spare[axis]) as usize);
        let op = |epilogue| Conv2dTranspose { window, output_padding, output_size: None, groups: 1, layout: LAYOUT, epilogue };
        product_agrees(op, epilogue, &[batch, height, width, inputs], &[inputs, outputs, size[0], size[1]], inputs * 4)?;
    }

    #[test]
    fn tiling_convolution(
        [batch, height, width, inputs, outputs] in [1..3_usize, 1..9, 1..20, 1..20, 4..20],
        stride in [1..4_u32, 2..5], epilogue in epilogue(),
    ) {
        let window = Window { stride, dilation: [1; 2], padding: Padding::Explicit([[0; 2]; 2]) };
        let op = |epilogue| Conv2dTranspose { window, output_padding: [0; 2], output_size: None, groups: 1, layout: LAYOUT, epilogue };
        product_agrees(op, epilogue, &[batch, height, width, inputs], &[inputs, outputs, stride[0] as usize, stride[1] as usize], inputs)?;
    }

    #[test]
    fn sums_of_taps([batch, height, width, channels] in [1..3_usize, 1..3, 1..4, 1..40], scales in prop::collection::vec(select(&[2_usize, 4, 8]), 1..4)) {
        let image = |scale: usize, channels| noise(&[batch, height * 8 / scale, width * 8 / scale, channels], 1.0);
        let inputs: Vec<_> = [image(1, 1)].into_iter().chain(scales.iter().map(|&scale| image(scale, 9 * channels))).collect();
        agrees(SumTaps { scales, channels }, &inputs)?;
    }

    #[test]
    fn enlarged_sum([batch, height, width, channels] in [1..3_usize, 1..4, 1..5, 1..40], scale in select(&[2_usize, 4]), gates in 0..3_usize) {
        let mut inputs = vec![noise(&[batch, height * scale, width * scale, channels], 1.0), noise(&[batch, height, width, channels], 1.0)];
        inputs.extend((gates > 0).then(|| noise(&[gates.min(batch), 1, 1, channels], 1.0)));
        agrees(AddEnlarged { scale }, &inputs)?;
    }

    #[test]
    fn recurrence(
        [steps, batch, width] in [1..7_usize, 1..4, 1..30], reverse: bool, has_lengths: bool,
        cell in select(&[Cell::Lstm, Cell::Gru, Cell::Simple(Unary::Tanh), Cell::Simple(Unary::Relu)]),
    ) {
        let gates = cell.gates() * width;
        let mut inputs = Vec::from([&[steps, batch, gates][..], &[gates, width], &[gates], &[batch, width], &[batch, width]].map(|dims| noise(dims, 0.3)));
        inputs.extend(has_lengths.then(|| DenseTensor::from_slice(&[batch], &[3, 0, 5][..batch]).unwrap()));
        agrees_within(2e-5, Recurrence { cell, reverse }, &inputs, Some(1))?;
    }

    #[test]
    fn fully_connected(rows in dims(0..3), depth in 1..70_usize, columns in 1..140_usize, turned: bool, epilogue in epilogue()) {
        let weights = if turned { [columns, depth] } else { [depth, columns] };
        product_agrees(|epilogue| MatMul { transpose: [false, turned], epilogue }, epilogue, &[rows, vec![depth]].concat(), &weights, depth)?;
    }

    #[test]
    fn batched_product([rows, depth, columns] in [1..40_usize, 1..40, 1..70], batches in [1..3_usize, 1..4], transpose: [bool; 2]) {
        let oriented = |[a, b]: [usize; 2], operand: usize| if transpose[operand] { [b, a] } else { [a, b] };
        let left = noise(&[[batches[0], 1], oriented([rows, depth], 0)].concat(), 1.0);
        let right = noise(&[&batches[1..], &oriented([depth, columns], 1)].concat(), 1.0);
        agrees(MatMul { transpose, ..MatMul::default() }, &[left, right])?;
    }

    #[test]
    fn pooling(
        image in [1..3_usize, 3..20, 3..20, 1..40], size in [3..5_u32, 3..5], window in window(), ceil: bool, adaptive in 0..4_u32,
        pooling in select(&[Pooling::Max, Pooling::Average, Pooling::AverageWithPadding]),
    ) {
        let sliding = PoolRegion::Sliding { size, window: Window { dilation: [1; 2], ..window }, ceil };
        let region = if adaptive < 2 { PoolRegion::Adaptive([1 + adaptive * 2, 1 + adaptive]) } else { sliding };
        agrees(Pool2d { pooling, region, layout: LAYOUT }, &[noise(&[image[0], image[1] + 1, image[2] + 1, image[3]], 1.0)])?;
    }

    #[test]
    fn resizing(
        image in [1..3_usize, 1..12, 1..12, 1..20], scale in [1.0..3_f32, 1.0..3.0], align_corners: bool,
        sampling in select(&[Sampling::Nearest, Sampling::Bilinear, Sampling::BilinearHalfPixel]),
    ) {
        agrees(Interpolate { sampling, align_corners, scale: Some(scale), layout: LAYOUT }, &[noise(&image, 1.0)])?;
    }

    #[test]
    fn broadcasting(
        dims in dims(0..4), kept: [[bool; 3]; 2],
        op in select(&[Binary::Add, Binary::Subtract, Binary::Multiply, Binary::Divide, Binary::Maximum, Binary::Minimum]),
    ) {
        let operand = |kept: [bool; 3], size| noise(&dims.iter().zip(kept).map(|(&n, kept)| if kept { n } else { 1 }).collect::<Vec<_>>(), size);
        agrees(op, &[operand(kept[0], 1.0), operand(kept[1], 3.0)])?;
    }

    #[test]
    fn rows(dims in dims(1..4), size in select(&[1.0, 100.0])) {
        let (x, last) = (noise(&dims, size), &dims[dims.len() - 1..]);
        agrees(Softmax { axis: -1, log: false }, std::slice::from_ref(&x))?;
        agrees_within(1e-4, LayerNorm { axis: -1, epsilon: 1e-5, scale: true, shift: true }, &[x, noise(last, 1.0), noise(last, 2.0)], None)?;
    }

    #[test]
    fn sums_and_movement(dims in dims(3..4), order in Just(vec![0, 1, 2]).prop_shuffle(), axis in 0..3_i64, keep_dims: bool) {
        let x = [noise(&dims, 1.0)];
        agrees(Reduce { reduction: Reduction::Mean, axes: (axis..(axis + 2).min(3)).collect(), keep_dims }, &x)?;
        agrees(Transpose(order), &x)?;
        agrees(Concat { axis }, &[x[0].clone(), noise(&dims, 2.0)])?;
    }
}

/// The random cases are too small to be cut into slabs, bands and blocks.
#[test]
fn products_larger_than_the_caches() -> TestCaseResult {
    let epilogue = Epilogue { bias: true, residual: true, activation: Some(Unary::Gelu), affine: None };
    let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same };
    let conv = |epilogue| Conv2d { window, groups: 1, layout: LAYOUT, epilogue };
    product_agrees(
        |epilogue| MatMul { epilogue, ..MatMul::default() },
        epilogue,
        &[13, 2100],
        &[2100, 130],
        2100,
    )?;
    product_agrees(conv, epilogue, &[1, 3, 5, 260], &[70, 260, 3, 3], 2340)?;
    product_agrees(conv, epilogue, &[1, 3, 5, 260], &[70, 260, 2, 4], 2080)?;
    product_agrees(conv, epilogue, &[1, 61, 50, 16], &[17, 16, 3, 3], 144)?;
    product_agrees(conv, epilogue, &[1, 9, 10, 16], &[140, 16, 3, 3], 144)?;
    product_agrees(conv, epilogue, &[1, 90, 70, 17], &[3, 17, 3, 3], 153)
}

#[test]
fn vector_maths_is_accurate_over_the_whole_range() -> TestCaseResult {
    let sweep = (-4000..4000)
        .map(|step| step as f32 / 200.0)
        .chain((-38..38).flat_map(|power| [10_f32.powi(power), -10_f32.powi(power)]));
    let values: Vec<_> = sweep.chain([88.0, -104.0, f32::NAN]).collect();
    let x = [DenseTensor::from_slice(&[values.len()], &values)?];
    for &op in ACTIVATIONS.iter().chain(&[Unary::Exp, Unary::Sqrt]) {
        agrees_within(1e-6, op, &x, None)?;
    }
    agrees_within(1e-6, Scale { scale: 0.5, bias: -3.0 }, &x, None)
}
