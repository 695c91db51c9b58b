//! Random tensors.

use phi::ops::{Compare, Function, Random, Sort};
use phi::{DType, Result, enforce};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const SHAPE: &[&str] = &["ShapeTensor|ShapeTensorList"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(uniform)
        .pir(&["uniform"])
        .legacy(&["uniform_random"], SHAPE)
        .ignoring(&["diag_step", "diag_val"]),
    Import::new(gaussian).pir(&["gaussian"]).legacy(&["gaussian_random"], SHAPE),
    Import::new(integers).both(&["randint"], SHAPE),
    Import::new(permutation).both(&["randperm"], &[]),
    Import::new(bernoulli).both(&["bernoulli"], &["X"]),
];

fn draw(op: &mut SourceOp, shape: ValueId, is_normal: bool, dtype: DType) -> Result<ValueId> {
    let (seed, dtype) = (
        Some(op.attr_or("seed", 0)?).filter(|&seed| seed != 0),
        if dtype == DType::F64 { dtype } else { DType::F32 },
    );
    op.push(Random { is_normal, seed, dtype }, &[shape])
}

fn uniform(op: &mut SourceOp) -> Result<()> {
    enforce!(op.attr_or("diag_num", 0_i64)? == 0, Unimplemented, "a fixed diagonal is unsupported");
    let (shape, dtype) = (op.indices(0, "shape")?, op.attr_or("dtype", DType::F32)?);
    let unit = draw(op, shape, false, dtype)?;
    let (low, high) = (op.number(1, "min", unit, -1.0)?, op.number(2, "max", unit, 1.0)?);
    let offsets = op.sub(high, low).and_then(|span| op.mul(unit, span))?;
    op.add(offsets, low).and_then(|y| op.cast(y, dtype)).and_then(|y| op.give(y))
}

fn gaussian(op: &mut SourceOp) -> Result<()> {
    let (shape, dtype, mean, deviation) = (
        op.indices(0, "shape")?,
        op.attr_or("dtype", DType::F32)?,
        op.attr_or("mean", 0.0)?,
        op.attr_or("std", 1.0)?,
    );
    draw(op, shape, true, dtype)
        .and_then(|unit| op.affine(unit, deviation, mean))
        .and_then(|y| op.cast(y, dtype))
        .and_then(|y| op.give(y))
}

fn integers(op: &mut SourceOp) -> Result<()> {
    let (shape, dtype, low, high): (_, _, f64, f64) =
        (op.indices(0, "shape")?, op.attr_or("dtype", DType::I64)?, op.attr("low")?, op.attr("high")?);
    enforce!(low < high, InvalidArgument, "there is no integer from {low} to before {high}");
    let steps = draw(op, shape, false, DType::F64)
        .and_then(|unit| op.affine(unit, high - low, 0.0))
        .and_then(|y| op.function(Function::Floor, y))?;
    op.affine(steps, 1.0, low).and_then(|y| op.cast(y, dtype)).and_then(|y| op.give(y))
}

fn permutation(op: &mut SourceOp) -> Result<()> {
    let (len, dtype) = (op.indices(0, "n")?, op.attr_or("dtype", DType::I64)?);
    let sorted = draw(op, len, false, DType::F64)
        .and_then(|keys| op.push_many(Sort { axis: 0, descending: false }, &[keys]))?;
    op.cast(sorted[1], dtype).and_then(|y| op.give(y))
}

fn bernoulli(op: &mut SourceOp) -> Result<()> {
    let chances = op.input(0)?;
    let unit = op.shape_of(chances).and_then(|shape| draw(op, shape, false, DType::F64))?;
    let hits = op.cast(chances, DType::F64).and_then(|chances| op.push(Compare::Less, &[unit, chances]))?;
    op.cast(hits, op.dtype(chances)).and_then(|y| op.give(y))
}
