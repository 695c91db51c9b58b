//! Operators that fold rows: softmax, the normalisations and the reductions.

use phi::ops::{GroupNorm, LayerNorm, Reduce, Reduction, Softmax, Unary};
use phi::{DType, DenseTensor};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, SUM};
use crate::cases::{Tolerance, dims, noise, seeded, with_special_values};

/// Even a tiny probability must be right in proportion, unless it is so near the denormal range that it becomes 0.
const PROBABILITY: Tolerance = Tolerance { relative: 1e-5, absolute: 1e-37 };

fn softmax(dims: &[usize], size: f32) -> Case {
    Case::new(Softmax { axis: -1, log: false }, [noise(dims, size)])
}

fn layer_norm(dims: &[usize], size: f32) -> Case {
    let row = &dims[dims.len() - 1..];
    let op = LayerNorm { axis: -1, epsilon: 1e-5, scale: true, shift: true };
    Case::new(op, [noise(dims, size), noise(row, 1.0), noise(row, 2.0)])
}

fn mean(dims: &[usize], axes: impl IntoIterator<Item = i64>, keep_dims: bool) -> Case {
    let op = Reduce { reduction: Reduction::Mean, axes: axes.into_iter().collect(), keep_dims };
    Case::new(op, [noise(dims, 1.0)])
}

/// Values around a mean.
fn around(mean: f32, dims: &[usize], size: f32) -> DenseTensor {
    let mut x = noise(dims, size);
    for element in x.data_mut::<f32>().unwrap() {
        *element += mean;
    }
    x
}

fn group_norm(op: GroupNorm, image: DenseTensor) -> Case {
    let channels = image.dims()[3];
    let parameters = (0..usize::from(op.scale) + usize::from(op.shift)).map(|_| noise(&[channels], 1.0));
    Case::new(op, [image].into_iter().chain(parameters).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn normalising(mut dims in dims(0..3), row_len in 1..150_usize, size in select(&[1.0, 100.0])) {
        dims.push(row_len);
        softmax(&dims, size).agrees_within(PROBABILITY)?;
        layer_norm(&dims, size).agrees_within(Tolerance::of_sum(1e-4))?;
    }

    #[test]
    fn softmax_along_an_outer_axis(dims in dims(3..4), axis in 0..2_i64, log: bool) {
        Case::new(Softmax { axis, log }, [noise(&dims, 5.0)]).agrees_within(SUM)?;
    }

    #[test]
    fn logarithms_of_softmax(dims in dims(0..4), size in select(&[1.0, 100.0])) {
        Case::new(Softmax { axis: -1, log: true }, [noise(&dims, size)]).agrees_within(SUM)?;
    }

    #[test]
    fn layer_norm_without_some_parameters(dims in dims(3..4), axis in 0..3_usize, has_scale: bool, has_one: bool) {
        let op = LayerNorm { axis: axis as i64, epsilon: 1e-5, scale: has_one && has_scale, shift: has_one && !has_scale };
        let mut inputs = vec![noise(&dims, 1.0)];
        inputs.extend(has_one.then(|| noise(&dims[axis..], 1.0)));
        Case::new(op, inputs).agrees_within(Tolerance::of_sum(1e-4))?;
    }

    #[test]
    fn group_and_instance_norm(
        [batch, height, width, per_group] in [1..3_usize, 1..15, 2..20, 1..30],
        groups in prop::option::of(1..4_usize),
        [scale, shift] in any::<[bool; 2]>(),
        activation in select(&[None, Some(Unary::Relu), Some(Unary::Swish)]),
        mean in select(&[0.0, 30.0]),
    ) {
        let image = around(mean, &[batch, height + 1, width, groups.unwrap_or(1) * per_group], 1.0);
        let op = GroupNorm { groups, epsilon: 1e-5, scale, shift, activation };
        group_norm(op, image).agrees_within(Tolerance::of_sum(1e-4))?;
    }

    #[test]
    fn reductions_over_any_axes(
        mut dims in prop::collection::vec(1..5_usize, 0..5),
        long_axis in select(&[1, 17, 70]),
        chosen: u8,
        keep_dims: bool,
    ) {
        dims.insert(usize::from(chosen >> 5) % (dims.len() + 1), long_axis);
        let axes: Vec<i64> = (0..dims.len() as i64).filter(|axis| chosen >> axis & 1 == 1).collect();
        let case = |reduction, x| Case::new(Reduce { reduction, axes: axes.clone(), keep_dims }, [x]);
        case(Reduction::Mean, noise(&dims, 1.0)).agrees_within(SUM)?;
        case(Reduction::Product, around(1.0, &dims, 0.05)).agrees_within(Tolerance::of_sum(1e-4))?;
        for reduction in [Reduction::Sum, Reduction::Product, Reduction::Max, Reduction::Min] {
            let dtype = [DType::I32, DType::I64, DType::Bool][usize::from(chosen) % 3];
            case(reduction, around(1.0, &dims, 4.0).cast(DType::I64)?.cast(dtype)?).agrees_exactly()?;
        }
        for reduction in [Reduction::Max, Reduction::Min] {
            case(reduction, with_special_values(noise(&dims, 1.0), 40)).agrees_within(Tolerance::of_sum(0.0))?;
        }
    }

    #[test]
    fn means(dims in dims(3..4), first_axis in 0..3_i64, keep_dims: bool) {
        mean(&dims, first_axis..(first_axis + 2).min(3), keep_dims).agrees_within(SUM)?;
    }
}

#[test]
fn long_sums_are_made_of_parts() -> TestCaseResult {
    mean(&[2, 700, 50], [1], false).agrees_within(SUM)?;
    mean(&[3, 70, 2, 600], [0, 1], false).agrees_within(SUM)?;
    mean(&[3, 2, 20_000], [0, 2], false).agrees_within(SUM)?;
    mean(&[2, 40_001], [1], false).agrees_within(SUM)
}

#[test]
fn many_rows_divide() -> TestCaseResult {
    softmax(&[7, 101, 333], 5.0).divides_between(16)?;
    Case::new(Softmax { axis: 1, log: false }, [noise(&[2, 19, 9001], 5.0)]).divides_between(16)?;
    layer_norm(&[7, 101, 333], 5.0).divides_between(16)?;
    let norm = GroupNorm { groups: Some(4), epsilon: 1e-5, scale: true, shift: true, activation: None };
    group_norm(norm, noise(&[2, 50, 51, 48], 1.0)).divides_between(16)?;
    mean(&[1, 19, 40_000], [1], true).divides_between(16)?;
    mean(&[3, 1001, 333], [1], true).divides_between(16)?;
    mean(&[3, 1001, 333], [2], true).divides_between(16)?;
    mean(&[3, 1001, 333], 0..3, true).divides_between(16)
}
