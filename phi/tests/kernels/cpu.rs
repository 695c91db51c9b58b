//! Each tuned kernel agrees with the reference on every instruction set that this processor has and in the
//! shapes of AVX-512, and gives the same bits on any number of threads.

use std::sync::Arc;

use phi::Precision;
use phi::cpu::{CpuContext, Isa};
use phi::kernel::PrepareContext;
use phi::ops::*;
use phi::registry::select as select_kernel;
use phi::{DenseTensor, DeviceContext, Fact, Layout};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use crate::cases::*;

const LAYOUT: Layout = Layout::Nhwc;
/// The result on each instruction set. Only the operands `constants` are known when the kernel is prepared.
fn tuned(op: &Arc<dyn Op>, inputs: &[&DenseTensor], constants: &[usize]) -> Vec<(Isa, Vec<f32>)> {
    let fact = |(operand, input): (usize, &&DenseTensor)| match constants.contains(&operand) {
        true => Fact::from((*input).clone()),
        false => Fact::new(input.dtype(), input.dims().iter().map(|_| None)),
    };
    let facts: Vec<_> = inputs.iter().enumerate().map(fact).collect();
    let on_isa = |isa| {
        let context = DeviceContext::host(CpuContext::new(isa, 1));
        let choice = select_kernel(
            op,
            &PrepareContext { inputs: &facts.iter().collect::<Vec<_>>(), device: &context },
            Precision::Exact,
        )
        .unwrap();
        assert!(!choice.info.is_reference(), "{:?}", choice.refusals);
        let [alone, shared] = [1, 3].map(|threads| {
            let mut outputs = op.allocate_results(inputs).unwrap();
            outputs[0].data_mut().unwrap().fill(f32::NAN);
            choice.run_once(&context.clone().with_threads(threads), inputs, &mut outputs).unwrap();
            outputs.remove(0)
        });
        assert!(alone.bytes().unwrap() == shared.bytes().unwrap(), "the threads change the result on {isa}");
        (isa, alone.data().unwrap().to_vec())
    };
    Isa::available().into_iter().chain([Isa::WIDE_PORTABLE]).map(on_isa).collect()
}

fn agrees_within(tolerance: f32, op: impl Op, inputs: &[DenseTensor], constants: &[usize]) -> TestCaseResult {
    let (op, inputs): (Arc<dyn Op>, Vec<_>) = (Arc::new(op), inputs.iter().collect());
    let mut want = op.allocate_results(&inputs)?;
    op.reference(&inputs, &mut want)?;
    for (isa, got) in tuned(&op, &inputs, constants) {
        assert_close(&got, want[0].data()?, tolerance, format_args!("{op:?} on {isa}"))?;
    }
    Ok(())
}

fn agrees(op: impl Op, inputs: &[DenseTensor]) -> TestCaseResult {
    agrees_within(1e-5, op, inputs, &[])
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
    agrees_within(2e-5, with(epilogue), &inputs, &[1])
}

/// Each layer is a kind, its channels, its filter's size, its window and its epilogue.
fn stack_agrees(
    image: [usize; 4],
    drawn: &[(i32, usize, [usize; 2], Window, Epilogue)],
    residual: bool,
) -> TestCaseResult {
    let (mut inputs, mut layers, mut constants, mut dims) =
        (vec![noise(&image, 1.0)], vec![], vec![], image.to_vec());
    for (index, &(kind, outputs, [height, width], window, epilogue)) in drawn.iter().enumerate() {
        let (layout, residual) = (LAYOUT, residual && index + 1 == drawn.len());
        let layer = |epilogue| match kind {
            0 => Layer::Conv(Conv2d { window, groups: dims[3], layout, epilogue }),
            1 => {
                let window = Window {
                    stride: [height as u32, width as u32].map(|taps| taps.min(2)),
                    dilation: [1; 2],
                    padding: Padding::Explicit([[0; 2]; 2]),
                };
                Layer::Transposed(Conv2dTranspose {
                    window,
                    output_padding: [0; 2],
                    output_size: None,
                    groups: 1,
                    layout,
                    epilogue,
                })
            }
            _ => Layer::Conv(Conv2d { window, groups: 1, layout, epilogue }),
        };
        let filter = match kind {
            0 => [dims[3], 1, height, width],
            1 => [dims[3], outputs, height, width],
            _ => [outputs, dims[3], height, width],
        };
        let (plain, epilogue) = (layer(Epilogue::default()), Epilogue { residual, ..epilogue });
        let own = product_operands(plain.op(), epilogue, &dims, &filter, 4 * dims[3] * height * width)?;
        layers.push(layer(epilogue));
        dims = plain.op().allocate_results(&[&own[0], &own[1]])?[0].dims().to_vec();
        constants.push(inputs.len());
        inputs.extend(own.into_iter().skip(1));
    }
    agrees_within(2e-5, ConvStack(layers), &inputs, &constants)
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
    fn convolution_of_three_by_three_blocks(
        [batch, height, width, inputs, outputs] in [1..3_usize, 1..14, 1..14, 16..36, 16..36],
        sides in [[0..3_u32, 0..3], [0..3, 0..3]], size in select(&[[3, 3], [3, 3], [3, 6], [9, 3]]), epilogue in epilogue(),
    ) {
        let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit(sides) };
        let op = |epilogue| Conv2d { window, groups: 1, layout: LAYOUT, epilogue };
        product_agrees(op, epilogue, &[batch, height, width, inputs], &[outputs, inputs, size[0], size[1]], inputs * size[0] * size[1])?;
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
    fn products_of_many_zeros(
        [height, width, inputs, outputs] in [1..5_usize, 1..9, 64..150, 48..230], size in 1..3_usize, floor in -0.3..1.0_f32, epilogue in epilogue(),
    ) {
        let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same };
        let op = |epilogue| Conv2d { window, groups: 1, layout: LAYOUT, epilogue };
        let mut operands = product_operands(&op(Epilogue::default()), epilogue, &[1, height, width, inputs], &[outputs, inputs, size, size], inputs * size * size)?;
        operands[0].data_mut::<f32>()?.iter_mut().for_each(|x| *x = (*x - floor).max(0.0));
        agrees_within(2e-5, op(epilogue), &operands, &[1])?;
    }

    #[test]
    fn stacks(
        image in [1..3_usize, 1..24, 1..20, 1..12], residual: bool,
        layers in prop::collection::vec((0..4, 1..20_usize, filter_size(), window(), epilogue()), 2..5),
    ) {
        stack_agrees(image, &layers, residual)?;
    }

    #[test]
    fn pyramids(
        [batch, height, width, channels] in [1..3_usize, 1..4, 1..4, 1..30], has_full: bool,
        levels in prop::collection::vec((select(&[2_usize, 4, 8]), 1..14_usize, any::<bool>()), 1..4),
    ) {
        let levels: Vec<_> = has_full.then_some((1, 5, true)).into_iter().chain(levels).collect();
        let image = |scale: usize, channels| noise(&[batch, height * 8 / scale, width * 8 / scale, channels], 1.0);
        let pair = |&(scale, depth, is_gated)| [image(scale, depth), noise(&[if is_gated { batch } else { 1 }, 1, depth, 9 * channels], 0.2)];
        let inputs: Vec<_> = [image(1, 1)].into_iter().chain(levels.iter().flat_map(pair)).collect();
        agrees(Pyramid { scales: levels.iter().map(|level| level.0).collect(), channels, broadcasts: has_full }, &inputs)?;
    }

    #[test]
    fn attention(
        [batch, heads, queries, keys, depth, channels] in [1..3_usize, 1..5, 1..70, 1..40, 1..20, 1..20],
        exchanged: [bool; 4], turned: bool, shares_keys: bool, is_joined: bool, mask in prop::option::of(any::<[bool; 3]>()),
    ) {
        let mut orders = [0, 1, 2].map(|i| Transpose(if exchanged[i] || is_joined { Attention::EXCHANGE } else { [0, 1, 2, 3] }.into()));
        if turned && !is_joined {
            orders[1].0.swap(2, 3);
        }
        let (keys, key_heads) = (if is_joined { queries } else { keys }, if shares_keys { 1 } else { heads });
        let wanted = [[batch, heads, queries, depth], [batch, key_heads, keys, depth], [batch, key_heads, keys, channels]];
        let stored = |i: usize| noise(&[0, 1, 2, 3].map(|axis| wanted[i][orders[i].0.iter().position(|&from| from == axis).unwrap()]), 1.0 + i as f32);
        let mut inputs = if is_joined { vec![noise(&[batch, queries, 3 * heads, depth], 1.0)] } else { (0..3).map(stored).collect() };
        inputs.extend(mask.map(|kept| noise(&[[0, 1, 2].map(|axis| if kept[axis] { wanted[0][axis] } else { 1 }).as_slice(), &[keys]].concat(), 3.0)));
        agrees(Attention { scale: 0.3, orders, tokens_first: exchanged[3], is_joined }, &inputs)?;
    }

    #[test]
    fn enlarged_sum([batch, height, width, channels] in [1..3_usize, 1..4, 1..5, 1..40], scale in select(&[2_usize, 4]), gates in 0..3_usize) {
        let mut inputs = vec![noise(&[batch, height * scale, width * scale, channels], 1.0), noise(&[batch, height, width, channels], 1.0)];
        inputs.extend((gates > 0).then(|| noise(&[gates.min(batch), 1, 1, channels], 1.0)));
        agrees(UpsampleAdd { scale }, &inputs)?;
    }

    #[test]
    fn recurrence(
        [steps, batch, width] in [1..7_usize, 1..4, 1..30], reverse: bool, has_lengths: bool,
        cell in select(&[Cell::Lstm, Cell::Gru, Cell::Simple(Unary::Tanh), Cell::Simple(Unary::Relu)]),
    ) {
        let gates = cell.gates() * width;
        let mut inputs = Vec::from([&[steps, batch, gates][..], &[gates, width], &[gates], &[batch, width], &[batch, width]].map(|dims| noise(dims, 0.3)));
        inputs.extend(has_lengths.then(|| DenseTensor::from_slice(&[batch], &[3, 0, 5][..batch]).unwrap()));
        agrees_within(2e-5, Recurrence { cell, reverse }, &inputs, &[1])?;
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
    fn grid_sampling(
        image in [1..3_usize, 1..4, 1..9, 1..9], [height, width] in [1..30_usize, 1..30], is_nearest: bool, align_corners: bool,
        border in select(&[Border::Constant, Border::Reflect, Border::Replicate]),
    ) {
        agrees(GridSample { is_nearest, border, align_corners }, &[noise(&image, 1.0), noise(&[image[0], height, width, 2], 1.6)])?;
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
    fn rows(dims in dims(0..3), len in 1..150_usize, size in select(&[1.0, 100.0])) {
        let dims = [dims, vec![len]].concat();
        let (x, last) = (noise(&dims, size), &dims[dims.len() - 1..]);
        agrees(Softmax { axis: -1, log: false }, std::slice::from_ref(&x))?;
        agrees_within(1e-4, LayerNorm { axis: -1, epsilon: 1e-5, scale: true, shift: true }, &[x, noise(last, 1.0), noise(last, 2.0)], &[])?;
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
    product_agrees(conv, epilogue, &[1, 2, 125, 48], &[44, 48, 9, 9], 3888)?;
    product_agrees(conv, epilogue, &[1, 61, 50, 16], &[17, 16, 3, 3], 144)?;
    product_agrees(conv, epilogue, &[1, 9, 10, 16], &[140, 16, 3, 3], 144)?;
    product_agrees(conv, epilogue, &[1, 90, 70, 17], &[3, 17, 3, 3], 153)
}

/// Wide enough for the bands to roll, and tall enough for seams between tasks.
#[test]
fn stacks_larger_than_the_cache() -> TestCaseResult {
    let (window, epilogue) = (
        |stride| Window { stride: [stride; 2], dilation: [1; 2], padding: Padding::Same },
        Epilogue::default(),
    );
    let layers = [
        (2, 16, [3, 3], 1),
        (0, 0, [3, 3], 2),
        (2, 24, [1, 1], 1),
        (0, 0, [5, 5], 1),
        (1, 8, [2, 2], 1),
        (1, 1, [2, 2], 1),
    ];
    stack_agrees(
        [1, 37, 300, 2],
        &layers.map(|(kind, outputs, size, stride)| (kind, outputs, size, window(stride), epilogue)),
        true,
    )
}

#[test]
fn zeros_are_not_skipped_past_what_is_not_finite() -> TestCaseResult {
    for (operand, value) in [(0, f32::NAN), (0, f32::INFINITY), (1, f32::NAN), (1, f32::INFINITY)] {
        let mut inputs = [DenseTensor::zeros(phi::DType::F32, &[4, 128])?, noise(&[128, 192], 1.0)];
        inputs[operand].data_mut()?[77] = value;
        agrees_within(0.0, MatMul::default(), &inputs, &[1])?;
    }
    Ok(())
}

#[test]
fn tiny_weights_are_flushed_only_beside_ordinary_ones() -> TestCaseResult {
    let op: Arc<dyn Op> = Arc::new(MatMul::default());
    for (other, want) in [(1.0, 0.0), (1e-25, 1e-25)] {
        let inputs = [
            DenseTensor::from_slice(&[1, 2], &[1.0_f32, 0.0])?,
            DenseTensor::from_slice(&[2, 1], &[1e-25_f32, other])?,
        ];
        for (isa, got) in tuned(&op, &inputs.each_ref(), &[1]) {
            prop_assert_eq!(got, [want], "on {}", isa);
        }
    }
    Ok(())
}

#[test]
fn vector_maths_is_accurate_over_the_whole_range() -> TestCaseResult {
    let sweep = (-4000..4000)
        .map(|step| step as f32 / 200.0)
        .chain((-38..38).flat_map(|power| [10_f32.powi(power), -10_f32.powi(power)]));
    let values: Vec<_> = sweep.chain([88.0, -104.0, f32::NAN]).collect();
    let x = [DenseTensor::from_slice(&[values.len()], &values)?];
    for &op in ACTIVATIONS.iter().chain(&[Unary::Exp, Unary::Sqrt]) {
        agrees_within(1e-6, op, &x, &[])?;
    }
    agrees_within(1e-6, Scale { scale: 0.5, bias: -3.0 }, &x, &[])
}
