//! Comparing, choosing, sorting, finding extremes, and reading and writing by index, all of which must be exact.

use phi::ops::{ArgExtreme, Compare, Index, Select, SetSlice, Slice, Sort, evaluate};
use phi::{DType, DenseTensor};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::Case;
use crate::cases::{Tolerance, dims, noise, random_bits, seeded, with_special_values};

const COMPARISONS: &[Compare] = &[
    Compare::Less,
    Compare::LessEqual,
    Compare::Greater,
    Compare::GreaterEqual,
    Compare::Equal,
    Compare::NotEqual,
];

/// Values among which there are many ties.
fn few_values(dims: &[usize]) -> phi::Result<DenseTensor> {
    Ok(with_special_values(noise(dims, 6.0).cast(DType::I32)?.cast(DType::F32)?, 30))
}

/// The extents, with 1 along each axis whose bit is set.
fn broadcasting(dims: &[usize], axes: u8) -> Vec<usize> {
    (0..dims.len()).map(|axis| if axes >> axis & 1 == 1 { 1 } else { dims[axis] }).collect()
}

/// Valid indices along an axis, of which some count from its end.
fn indices(dims: &[usize], extent: usize, dtype: DType) -> phi::Result<DenseTensor> {
    let draw = |_| i64::from(random_bits()) % (2 * extent as i64) - extent as i64;
    DenseTensor::from_slice(dims, &(0..dims.iter().product()).map(draw).collect::<Vec<_>>())?.cast(dtype)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn comparisons(
        dims in dims(0..4),
        op in select(COMPARISONS),
        dtype in select(&[DType::F32, DType::I32, DType::I64]),
        broadcast_axes in any::<[u8; 2]>(),
    ) {
        let mut inputs = Vec::new();
        for axes in broadcast_axes {
            inputs.push(few_values(&broadcasting(&dims, axes))?.cast(dtype)?);
        }
        Case::new(op, inputs).agrees_exactly()?;
    }

    #[test]
    fn choosing(dims in dims(0..4), dtype in select(&[DType::U8, DType::F32]), broadcast_axes in any::<[u8; 3]>()) {
        let mut inputs = Vec::new();
        for (axes, dtype) in broadcast_axes.into_iter().zip([DType::Bool, dtype, dtype]) {
            inputs.push(noise(&broadcasting(&dims, axes), 2.0).cast(DType::I32)?.cast(dtype)?);
        }
        Case::new(Select, inputs).agrees_exactly()?;
    }

    #[test]
    fn replacing_slices(
        dims in dims(3..4),
        [axis, other_axis] in select(&[[0_i64, 1], [1, 2], [2, 0], [-1, 1]]),
        [start, end] in [-9..9_i64, -9..20],
        step in select(&[1_i64, 1, 2, -1]),
        drops_an_axis: bool,
        broadcast_axes: u8,
        lacks_first_axis: bool,
    ) {
        let slice = Slice { axes: vec![axis, other_axis], dropped: drops_an_axis.then_some(other_axis).into_iter().collect() };
        let mut inputs = vec![noise(&dims, 1.0)];
        for pair in [[start, 0], [end, 1], [step, 1]] {
            inputs.push(DenseTensor::from_slice(&[2], &pair)?);
        }
        let old = evaluate(&slice, &inputs.iter().collect::<Vec<_>>())?;
        inputs.push(noise(&broadcasting(&old.dims()[usize::from(lacks_first_axis)..], broadcast_axes), 1.0));
        Case::new(SetSlice(slice), inputs).with_constants(&[1, 2, 3]).agrees_exactly()?;
    }

    #[test]
    fn positions_of_extremes(dims in dims(3..4), axis in 0..3_i64, largest: bool, keep_dims: bool) {
        Case::new(ArgExtreme { largest, axis, keep_dims }, [few_values(&dims)?]).agrees_exactly()?;
    }

    #[test]
    fn sorting(dims in dims(1..3), descending: bool, count in prop::option::of(1..20_i64)) {
        let mut inputs = vec![few_values(&dims)?];
        if let Some(count) = count {
            inputs.push(DenseTensor::from_slice(&[1], &[count.min(dims[dims.len() - 1] as i64)])?);
        }
        Case::new(Sort { axis: -1, descending }, inputs).with_constants(&[1]).agrees_within(Tolerance::of_sum(0.0))?;
    }

    #[test]
    fn indexing(
        dims in dims(3..4),
        axis in 0..3_usize,
        takes_two_axes: bool,
        dtype in select(&[DType::U8, DType::F32, DType::I64]),
        index_dtype in select(&[DType::I32, DType::I64]),
    ) {
        let mut inputs = vec![noise(&dims, 100.0).cast(dtype)?, indices(&[5, 1], dims[axis], index_dtype)?];
        if takes_two_axes && axis < 2 {
            inputs.push(indices(&[7], dims[axis + 1], index_dtype)?);
        }
        Case::new(Index { axis: axis as i64 }, inputs).agrees_exactly()?;
    }
}

#[test]
fn an_index_out_of_range_is_an_error() -> TestCaseResult {
    let case = Case::new(Index { axis: 0 }, [noise(&[3], 1.0), DenseTensor::from_slice(&[1], &[3_i64])?]);
    let error = case.outcomes().err().map(|error| error.to_string()).unwrap_or_default();
    prop_assert!(error.contains("index 3 is outside an axis of 3"), "{error}");
    Ok(())
}

#[test]
fn large_selections_divide() -> TestCaseResult {
    let x = noise(&[19, 20_000], 1.0);
    for axis in [0, 1] {
        Case::new(ArgExtreme { largest: true, axis, keep_dims: false }, [x.clone()]).divides_between(16)?;
    }
    Case::new(Compare::Less, [x.clone(), noise(&[19, 1], 1.0)]).divides_between(16)?;
    Case::new(Index { axis: 0 }, [x, indices(&[15], 19, DType::I64)?]).divides_between(16)?;
    Case::new(Sort { axis: 1, descending: true }, [noise(&[32, 900], 1.0)]).divides_between(16)
}
