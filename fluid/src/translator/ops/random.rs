//! Imports of operators that make random tensors. Each is a formula on uniform or standard normal samples.

use phi::ops::{Compare, Function, Random, Sort};
use phi::{DType, Result, enforce};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const SHAPE_SLOTS: &[&str] = &["ShapeTensor|ShapeTensorList"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(uniform)
        .pir(&["uniform"])
        .legacy(&["uniform_random"], SHAPE_SLOTS)
        .ignoring(&["diag_step", "diag_val"]),
    Import::new(gaussian).pir(&["gaussian"]).legacy(&["gaussian_random"], SHAPE_SLOTS),
    Import::new(integers).both(&["randint"], SHAPE_SLOTS),
    Import::new(permutation).both(&["randperm"], &[]),
    Import::new(bernoulli).both(&["bernoulli"], &["X"]),
];

#[derive(Clone, Copy, PartialEq)]
enum Distribution {
    /// Uniform on `[0, 1)`.
    Uniform,
    /// Normal, with mean 0 and variance 1.
    Normal,
}

/// Draws samples, in `float64` if that is wanted and in `float32` otherwise. A seed of 0 means none.
fn draw(op: &mut SourceOp, distribution: Distribution, shape: ValueId, wanted: DType) -> Result<ValueId> {
    let seed = op.attr_or("seed", 0)?;
    let random = Random {
        is_normal: distribution == Distribution::Normal,
        seed: if seed == 0 { None } else { Some(seed) },
        dtype: if wanted == DType::F64 { DType::F64 } else { DType::F32 },
    };
    op.push(random, &[shape])
}

/// `sample * (max - min) + min`.
fn uniform(op: &mut SourceOp) -> Result<()> {
    enforce!(op.attr_or("diag_num", 0_i64)? == 0, Unimplemented, "a fixed diagonal is unsupported");
    let shape = op.indices(0, "shape")?;
    let dtype = op.attr_or("dtype", DType::F32)?;
    let samples = draw(op, Distribution::Uniform, shape, dtype)?;
    let min = op.number(1, "min", samples, -1.0)?;
    let max = op.number(2, "max", samples, 1.0)?;
    let width = op.sub(max, min)?;
    let offsets = op.mul(samples, width)?;
    let values = op.add(offsets, min)?;
    let values = op.cast(values, dtype)?;
    op.give(values)
}

/// `sample * std + mean`.
fn gaussian(op: &mut SourceOp) -> Result<()> {
    let shape = op.indices(0, "shape")?;
    let dtype = op.attr_or("dtype", DType::F32)?;
    let mean = op.attr_or("mean", 0.0)?;
    let deviation = op.attr_or("std", 1.0)?;
    let samples = draw(op, Distribution::Normal, shape, dtype)?;
    let values = op.affine(samples, deviation, mean)?;
    let values = op.cast(values, dtype)?;
    op.give(values)
}

/// `floor(sample * (high - low)) + low`.
fn integers(op: &mut SourceOp) -> Result<()> {
    let shape = op.indices(0, "shape")?;
    let dtype = op.attr_or("dtype", DType::I64)?;
    let low: f64 = op.attr("low")?;
    let high: f64 = op.attr("high")?;
    enforce!(low < high, InvalidArgument, "there is no integer from {low} to before {high}");
    let samples = draw(op, Distribution::Uniform, shape, DType::F64)?;
    let scaled = op.times(samples, high - low)?;
    let offsets = op.function(Function::Floor, scaled)?;
    let values = op.plus(offsets, low)?;
    let values = op.cast(values, dtype)?;
    op.give(values)
}

/// A random permutation of `0..n`: the order that sorts `n` random keys.
fn permutation(op: &mut SourceOp) -> Result<()> {
    let len = op.indices(0, "n")?;
    let dtype = op.attr_or("dtype", DType::I64)?;
    let keys = draw(op, Distribution::Uniform, len, DType::F64)?;
    let values_and_indices = op.push_many(Sort { axis: 0, descending: false }, &[keys])?;
    let order = op.cast(values_and_indices[1], dtype)?;
    op.give(order)
}

/// `sample < probability`, in the type of the probabilities.
fn bernoulli(op: &mut SourceOp) -> Result<()> {
    let probabilities = op.input(0)?;
    let shape = op.shape_of(probabilities)?;
    let samples = draw(op, Distribution::Uniform, shape, DType::F64)?;
    let thresholds = op.cast(probabilities, DType::F64)?;
    let successes = op.push(Compare::Less, &[samples, thresholds])?;
    let successes = op.cast(successes, op.dtype(probabilities))?;
    op.give(successes)
}
