//! The 16-bit products of `Precision::Fast`.

use phi::cpu::Isa;
use phi::ops::{Conv2d, ConvStack, Epilogue, Layer, MatMul, Unary};
use phi::{DenseTensor, Layout};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, INT16, Outcome};
use super::convolution::{FULL_EPILOGUE, no_padding, same_padding, transposed_op};
use crate::cases::{Tolerance, epilogue, filter_size, noise, seeded, window};

/// Winograd's transforms magnify the rounding of each point a few times.
const WINOGRAD: Tolerance = Tolerance::of_sum(5e-3);

/// The first is too few columns for crossed products, and the second is enough.
const COLUMNS: [usize; 2] = [70, 102];

fn conv(groups: usize, epilogue: Epilogue) -> Conv2d {
    Conv2d { window: same_padding(1), groups, layout: Layout::Nhwc, epilogue }
}

fn linear(x: DenseTensor, weights: DenseTensor) -> Case {
    Case::new(MatMul::default(), [x, weights]).with_constants(&[1]).in_fast_precision()
}

fn filled(dims: &[usize], value: f32) -> phi::Result<DenseTensor> {
    DenseTensor::from_slice(dims, &vec![value; dims.iter().product()])
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn fully_connected(
        rows in 1..20_usize,
        depth in prop_oneof![64..200_usize, 500..1100_usize],
        columns in 64..140_usize,
        is_transposed: bool,
        epilogue in epilogue(),
    ) {
        let op = |epilogue| MatMul { transpose: [false, is_transposed], epilogue };
        let weights = if is_transposed { [columns, depth] } else { [depth, columns] };
        Case::product(op, epilogue, &[rows, depth], &weights, depth)?.in_fast_precision().agrees_within(INT16)?;
    }

    #[test]
    fn convolution(
        [height, width] in [1..7_usize, 1..7],
        inputs in 64..110_usize,
        outputs in prop_oneof![64..80_usize, 96..110_usize],
        groups in 1..3_usize,
        [filter_height, filter_width] in filter_size(),
        window in window(),
        epilogue in epilogue(),
    ) {
        let op = |epilogue| Conv2d { window, groups, layout: Layout::Nhwc, epilogue };
        let x = [1, height, width, groups * inputs];
        let filter = [groups * outputs, inputs, filter_height, filter_width];
        let depth = inputs * filter_height * filter_width;
        let case = Case::product(op, epilogue, &x, &filter, depth)?.in_fast_precision();
        case.agrees_within(if case.kernel_on_model()? == "winograd_int16" { WINOGRAD } else { INT16 })?;
    }
}

#[test]
fn products_with_several_sweeps_larger_than_the_cache() -> TestCaseResult {
    linear(noise(&[150, 64], 1.0), noise(&[64, 70], 0.25)).agrees_within(INT16)?;
    linear(noise(&[300, 1100], 1.0), noise(&[1100, 250], 0.06)).divides_between(2)
}

/// A large filter serves the small image directly, and the other one by Winograd's method.
#[test]
fn both_forms_of_a_filter_larger_than_the_cache() -> TestCaseResult {
    for (side, tolerance) in [(3, INT16), (13, WINOGRAD)] {
        let op = |epilogue| conv(1, epilogue);
        let case = Case::product(op, FULL_EPILOGUE, &[1, side, side, 144], &[128, 144, 3, 3], 9 * 144)?;
        let case = case.in_fast_precision();
        prop_assert_eq!(case.kernel_on_model()?, "winograd_int16");
        case.agrees_within(tolerance)?;
    }
    Ok(())
}

#[test]
fn transposed_convolutions() -> TestCaseResult {
    for (taps, kernel) in [(2, "tiles_int16"), (4, "gemm_int16")] {
        let epilogue = Epilogue { residual: false, ..FULL_EPILOGUE };
        let op = |epilogue| transposed_op(no_padding([2, 2]), [0; 2], epilogue);
        let case = Case::product(op, epilogue, &[1, 3, 5, 65], &[65, 33, taps, taps], 65 * taps * taps / 4)?;
        let case = case.in_fast_precision();
        prop_assert_eq!(case.kernel_on_model()?, kernel);
        case.agrees_within(INT16)?;
    }
    Ok(())
}

#[test]
fn a_stack_mixes_integers_and_floats() -> TestCaseResult {
    let layers = [64, 1, 1].map(|groups| Layer::Conv(conv(groups, Epilogue::default())));
    let filters = [noise(&[64, 1, 3, 3], 0.6), noise(&[70, 64, 1, 1], 0.25), noise(&[8, 70, 1, 1], 0.25)];
    let inputs = [&[noise(&[2, 9, 7, 64], 1.0)], &filters[..]].concat();
    let case = Case::new(ConvStack(layers.into()), inputs).with_constants(&[1, 2, 3]).in_fast_precision();
    prop_assert_eq!(case.kernel_on_model()?, "strips_int16");
    case.agrees_within(INT16)
}

/// Parallel vectors make the largest sum that their norms allow, and a lone element the largest integer.
#[test]
fn no_operands_overflow() -> TestCaseResult {
    let relative = Tolerance { relative: 1e-3, absolute: 0.0 };
    for columns in COLUMNS {
        for depth in [64, 511, 512, 1500] {
            for x in [1.0, -1.0, 1e-32, 1e-17, 1e17, -1e32] {
                linear(filled(&[2, depth], x)?, filled(&[depth, columns], 0.75)?).agrees_within(relative)?;
            }
            let mut lone = filled(&[1, depth], 0.0)?;
            lone.data_mut()?[3] = -f32::MAX;
            let mut weights = filled(&[depth, columns], 0.0)?;
            weights.data_mut::<f32>()?[3 * columns..4 * columns].fill(-0.5);
            linear(lone, weights).agrees_within(relative)?;
        }
    }
    Ok(())
}

/// A crossed product adds an input to the weight that is two terms away, and here both are as large as can be.
#[test]
fn no_sum_of_an_input_and_a_weight_overflows() -> TestCaseResult {
    let depth = 96;
    let columns = COLUMNS[1];
    for value in [1.0, -1.0] {
        let mut x = filled(&[1, depth], 0.0)?;
        x.data_mut::<f32>()?[..3].fill(value);
        let mut lone = filled(&[1, depth], 0.0)?;
        lone.data_mut()?[0] = value;
        let mut weights = filled(&[depth, columns], 0.0)?;
        weights.data_mut::<f32>()?[..3 * columns].fill(value);
        for x in [x, lone] {
            linear(x, weights.clone()).agrees_within(Tolerance { relative: 1e-3, absolute: 0.0 })?;
        }
    }
    Ok(())
}

#[test]
fn rows_of_any_size_are_equally_exact() -> TestCaseResult {
    let row = noise(&[100], 1.0);
    let sizes = [1.0, 0.0, 2.0_f32.powi(-100), 2.0_f32.powi(-30), 2.0_f32.powi(100)];
    let mut rows = Vec::new();
    for size in sizes {
        rows.extend(row.data::<f32>()?.iter().map(|x| x * size));
    }
    let x = DenseTensor::from_slice(&[sizes.len(), 100], &rows)?;
    let tolerance = Tolerance { relative: 1e-5, absolute: 0.0 };
    for columns in COLUMNS {
        for Outcome { isa, results } in linear(x.clone(), noise(&[100, columns], 0.2)).outcomes()? {
            let results = results[0].data::<f32>()?;
            for (got, size) in results.chunks(columns).zip(sizes) {
                let want: Vec<_> = results[..columns].iter().map(|sum| sum * size).collect();
                tolerance.check(got, &want, format_args!("{size:e} on {isa}"))?;
            }
        }
    }
    Ok(())
}

#[test]
fn nan_and_infinity_reach_the_results_of_their_rows() -> TestCaseResult {
    let depth = 700;
    let activations = [None, Some(Unary::Relu), Some(Unary::Sigmoid)];
    for (activation, columns) in activations.into_iter().flat_map(|unary| COLUMNS.map(|n| (unary, n))) {
        let mut x = noise(&[6, depth], 1.0);
        let elements = x.data_mut()?;
        elements[5] = f32::INFINITY;
        elements[depth + 600] = f32::NAN;
        elements[3 * depth + 699] = f32::NEG_INFINITY;
        elements[4 * depth] = f32::INFINITY;
        elements[4 * depth + 650] = f32::INFINITY;
        // No weight is so small that it is rounded to zero, which would make NaN of an infinity.
        let mut weights = noise(&[depth, columns], 0.05);
        for weight in weights.data_mut::<f32>()? {
            *weight += 0.01_f32.copysign(*weight);
        }
        let epilogue = Epilogue { bias: true, residual: true, activation, affine: None };
        let inputs = [x, weights, noise(&[columns], 1.0), noise(&[6, columns], 1.0)];
        let case = Case::new(MatMul { epilogue, ..MatMul::default() }, inputs);
        case.with_constants(&[1]).in_fast_precision().agrees_within(INT16)?;
    }
    Ok(())
}

#[test]
fn weights_that_integers_cannot_stand_for_stay_floats() -> TestCaseResult {
    for value in [f32::NAN, f32::INFINITY, 1e30] {
        let mut weights = noise(&[64, 64], 1.0);
        weights.data_mut()?[70] = value;
        prop_assert_eq!(linear(noise(&[2, 64], 1.0), weights).kernel_on_model()?, "gemm");
    }
    prop_assert_eq!(linear(noise(&[2, 8], 1.0), noise(&[8, 8], 1.0)).kernel_on_model()?, "gemm");
    prop_assert_eq!(linear(noise(&[2, 64], 1.0), noise(&[64, 64], 1.0)).kernel_on_model()?, "gemm_int16");
    Ok(())
}

#[test]
fn a_core_with_one_multiplier_narrows_only_weights_that_it_would_wait_for() -> TestCaseResult {
    let isa = Isa::WIDE_PORTABLE.with_one_multiplier(true);
    let layer = |side| linear(noise(&[1, side], 1.0), noise(&[side, side], 1.0));
    prop_assert_eq!(layer(64).kernel_on(isa)?, "gemm");
    prop_assert_eq!(layer(512).kernel_on(isa)?, "gemm_int16");
    for (taps, kernel) in [(1, "gemm"), (3, "winograd")] {
        let op = |epilogue| conv(1, epilogue);
        let case = Case::product(op, Epilogue::default(), &[1, 2, 2, 256], &[512, 256, taps, taps], 256)?;
        prop_assert_eq!(case.in_fast_precision().kernel_on(isa)?, kernel);
    }
    Ok(())
}
