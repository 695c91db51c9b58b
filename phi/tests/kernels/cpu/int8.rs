//! The quantisers and the products of quantised models.

use phi::ops::{
    Conv2d, ConvStack, Epilogue, Layer, MatMul, Product, Quantization, Quantize, Quantized, Rounding, Unary,
};
use phi::{DType, DenseTensor, Layout};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, PRODUCT};
use super::convolution::same_padding;
use crate::cases::{Tolerance, epilogue, filter_size, noise, product_operands, seeded, window};

/// Zeros of either sign count as equal, and so do all NaNs.
const SAME_NUMBER: Tolerance = Tolerance::of_sum(0.0);
const SIGNED: Rounding = Rounding { factor: 64.0, min: -128.0, max: 127.0, ties_to_even: true };

prop_compose! {
    /// A rounding that clips some of the numbers between -1 and 1.
    fn rounding()(min in select(&[-128.0, -127.0, 0.0]), ties_to_even: bool) -> Rounding {
        Rounding { factor: 150.0, min, max: 127.0, ties_to_even }
    }
}

/// Weights over the whole range of `int8`.
fn steps(dims: &[usize]) -> DenseTensor {
    noise(dims, 135.0).cast(DType::I8).unwrap()
}

/// The quantised form of a product, with random operands and results of the order of 1.
fn case<P: Product>(
    product: impl Fn(Epilogue) -> P,
    epilogue: Epilogue,
    rounding: Rounding,
    x: &[usize],
    weights: &[usize],
    channels: usize,
) -> Result<Case, TestCaseError> {
    let mut inputs = product_operands(&product(Epilogue::default()), epilogue, x, weights, 1)?;
    inputs[1] = steps(weights);
    let depth = inputs[1].numel() / channels;
    let scales = noise(&[channels], 1e-4 / (depth as f32).sqrt()).data()?.to_vec();
    let op = Quantized { product: product(epilogue), quantization: Quantization { rounding, scales } };
    Ok(Case::new(op, inputs).with_constants(&[1]).where_a_kernel_takes_it())
}

fn conv(groups: usize, stride: u32, epilogue: Epilogue) -> Conv2d {
    Conv2d { window: same_padding(stride), groups, layout: Layout::Nhwc, epilogue }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn fully_connected(
        rows in 1..20_usize,
        depth in prop_oneof![1..80_usize, 1000..1100_usize],
        columns in 1..90_usize,
        is_transposed: bool,
        rounding in rounding(),
        epilogue in epilogue(),
    ) {
        let op = |epilogue| MatMul { transpose: [false, is_transposed], epilogue };
        let weights = if is_transposed { [columns, depth] } else { [depth, columns] };
        case(op, epilogue, rounding, &[rows, depth], &weights, columns)?.agrees_within(PRODUCT)?;
    }

    #[test]
    fn dense_convolution(
        [batch, height, width, outputs] in [1..3_usize, 1..10, 1..10, 1..70],
        inputs in prop_oneof![1..20_usize, select(&[32, 130])],
        groups in select(&[1, 1, 1, 2]),
        size in filter_size(),
        window in window(),
        rounding in rounding(),
        epilogue in epilogue(),
    ) {
        let op = |epilogue| Conv2d { window, groups, layout: Layout::Nhwc, epilogue };
        let x = [batch, height, width, groups * inputs];
        let filter = [groups * outputs, inputs, size[0], size[1]];
        case(op, epilogue, rounding, &x, &filter, filter[0])?.agrees_within(PRODUCT)?;
    }

    #[test]
    fn depthwise_convolution(
        image in [1..3_usize, 1..12, 1..20, 1..50],
        size in filter_size(),
        window in window(),
        rounding in rounding(),
        epilogue in epilogue(),
    ) {
        let groups = image[3];
        let op = |epilogue| Conv2d { window, groups, layout: Layout::Nhwc, epilogue };
        case(op, epilogue, rounding, &image, &[groups, 1, size[0], size[1]], groups)?.agrees_within(PRODUCT)?;
    }

    /// The scales are powers of two, so every sum is exact and no layer can round to another step than the reference.
    #[test]
    fn stack([height, width, channels] in [1..30_usize, 1..9, 2..20], stride in 1..3_u32) {
        let relu = Epilogue { activation: Some(Unary::Relu), ..Epilogue::default() };
        let layer = |product, rounding| {
            let scales = vec![0.5_f32.powi(14); channels];
            Layer::Quantized(Quantized { product, quantization: Quantization { rounding, scales } })
        };
        let layers = vec![
            layer(conv(1, 1, relu), SIGNED),
            layer(conv(channels, stride, relu), SIGNED),
            layer(conv(1, 1, Epilogue::default()), SIGNED.without_negatives()),
        ];
        let filters = [[channels, 3, 3, 3], [channels, 1, 3, 3], [channels, channels, 1, 1]];
        let mut inputs = vec![noise(&[2, height, width, 3], 2.0)];
        inputs.extend(filters.map(|dims| steps(&dims)));
        let case = Case::new(ConvStack(layers), inputs).with_constants(&[1, 2, 3]);
        case.where_a_kernel_takes_it().agrees_within(SAME_NUMBER)?;
    }
}

#[test]
fn a_depthwise_convolution_rounds_a_large_image_in_steps() -> TestCaseResult {
    let epilogue = Epilogue { bias: true, residual: true, ..Epilogue::default() };
    for stride in [1, 2] {
        let op = |epilogue| conv(40, stride, epilogue);
        case(op, epilogue, SIGNED, &[1, 37, 130, 40], &[40, 1, 3, 3], 40)?.agrees_within(PRODUCT)?;
    }
    Ok(())
}

#[test]
fn nan_reaches_only_the_windows_that_hold_it() -> TestCaseResult {
    let mut image = noise(&[1, 6, 7, 5], 1.0);
    image.data_mut()?[77] = f32::NAN;
    let quantization = Quantization { rounding: SIGNED, scales: vec![1e-4; 20] };
    let op = Quantized { product: conv(1, 1, Epilogue::default()), quantization };
    let case = Case::new(op, [image, steps(&[20, 5, 3, 3])]);
    case.with_constants(&[1]).where_a_kernel_takes_it().agrees_within(PRODUCT)
}

/// Each tie with the floats on both sides of it, and what is not an ordinary number.
fn awkward_numbers() -> Vec<f32> {
    let mut numbers = vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 0.0, -0.0];
    for step in -130..130 {
        let tie = (step as f32 + 0.5) / SIGNED.factor;
        numbers.extend([tie.next_down(), tie, tie.next_up()]);
    }
    numbers
}

#[test]
fn every_kernel_rounds_ties_and_keeps_nan() -> TestCaseResult {
    let numbers = awkward_numbers();
    let column = DenseTensor::from_slice(&[numbers.len(), 1], &numbers)?;
    for ties_to_even in [false, true] {
        let signed = Rounding { ties_to_even, ..SIGNED };
        for rounding in [signed, signed.without_negatives()] {
            Case::new(Unary::Quantize { rounding, step: 0.3 }, [column.clone()])
                .agrees_within(SAME_NUMBER)?;

            let quantization = Quantization { rounding, scales: vec![1.0] };
            let inputs = [column.clone(), DenseTensor::from_slice(&[1, 1], &[-128_i8])?];
            let case = Case::new(Quantized { product: MatMul::default(), quantization }, inputs);
            case.with_constants(&[1]).where_a_kernel_takes_it().agrees_within(SAME_NUMBER)?;
        }
    }
    Ok(())
}

#[test]
fn the_largest_products_do_not_saturate() -> TestCaseResult {
    let depth = 3000;
    for rounding in [SIGNED, SIGNED.without_negatives()] {
        for x in [-9.0_f32, 9.0] {
            for weight in [i8::MIN, i8::MAX] {
                let x = DenseTensor::from_slice(&[1, depth], &vec![x; depth])?;
                let weights = DenseTensor::from_slice(&[depth, 1], &vec![weight; depth])?;
                let quantization = Quantization { rounding, scales: vec![1.0] };
                let case = Case::new(Quantized { product: MatMul::default(), quantization }, [x, weights]);
                case.with_constants(&[1]).where_a_kernel_takes_it().agrees_within(PRODUCT)?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_fixed_rounding_is_paddles_for_any_scale_that_has_one() -> TestCaseResult {
    let x = DenseTensor::from_slice(&[awkward_numbers().len()], &awkward_numbers())?;
    for ties_to_even in [false, true] {
        let op = Quantize { levels: 127.0, ties_to_even, restores: false };
        for scale in [0.0, 1e-31, 1e-20, 0.7, 127.0 / SIGNED.factor, 1e20] {
            let rounding = op.rounding(scale).unwrap();
            let got: Vec<_> = x.data()?.iter().map(|&x| rounding.eval(x)).collect();
            let want = phi::ops::evaluate(&op, &[&x, &DenseTensor::from_slice(&[], &[scale])?])?;
            SAME_NUMBER.check(&got, want.data()?, format_args!("{op:?} by {scale:e}"))?;
        }
        for scale in [-1.0, f32::NAN, f32::INFINITY] {
            prop_assert_eq!(op.rounding(scale), None);
        }
    }
    Ok(())
}
