//! Operators that make tensors.

use phi::ops::{Expand, Reshape, ShapeOf};
use phi::{DType, Result, Scalar, error};

use super::{Import, SourceOp};
use crate::ir::ValueId;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(full)
        .pir(&["full", "full_with_tensor"])
        .legacy(&["fill_constant"], &["ValueTensor", "ShapeTensor|ShapeTensorList"]),
    Import::new(full_like).pir(&["full_like"]).legacy(&["fill_any_like"], &["X"]),
    Import::new(full_int_array).pir(&["full_int_array"]),
    Import::new(assign_value).pir(&["assign_value", "assign_value_"]).legacy(&["assign_value"], &[]),
];

/// The 0-D tensor to fill with.
fn fill_value(op: &mut SourceOp, position: usize, dtype: DType) -> Result<ValueId> {
    let (text, vector) = (op.attr_or("str_value", String::new())?, op.vector(position, "value", dtype)?);
    // A legacy `value` is an `f32`, so the text is the exact one.
    if !text.is_empty() && op.optional_input(position)?.is_none() {
        let value = text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float));
        let value = value.map_err(|_| error!(InvalidArgument, "the value {text:?} is not a number"))?;
        return op.constant(dtype, &[], vec![value]);
    }
    let Some(vector) = vector else { return op.constant(dtype, &[], vec![Scalar::Int(0)]) };
    let no_axes = op.integers(&[])?;
    op.push(Reshape, &[vector, no_axes])
}

fn full(op: &mut SourceOp) -> Result<()> {
    let dtype = op.attr_or("dtype", DType::F32)?;
    let operands = [fill_value(op, 0, dtype)?, op.indices(1, "shape")?];
    op.emit(Expand, &operands)
}

fn full_like(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let dtype = op.attr_or("dtype", None)?.unwrap_or(op.fact(x).dtype);
    let operands = [fill_value(op, 1, dtype)?, op.push(ShapeOf(DType::I64), &[x])?];
    op.emit(Expand, &operands)
}

fn full_int_array(op: &mut SourceOp) -> Result<()> {
    let (dtype, values): (_, Vec<Scalar>) = (op.attr_or("dtype", DType::I64)?, op.attr("value")?);
    let array = op.constant(dtype, &[values.len()], values)?;
    op.bind(0, &[array])
}

fn assign_value(op: &mut SourceOp) -> Result<()> {
    let (dtype, dims): (DType, Vec<usize>) = (op.attr("dtype")?, op.attr("shape")?);
    let mut values = Vec::new();
    for name in ["values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values"] {
        values.extend(op.attr_or::<Vec<Scalar>>(name, Vec::new())?);
    }
    let literal = op.constant(dtype, &dims, values)?;
    // The in-place form also overwrites its operand, which later operators may still name.
    if op.optional_input(0)?.is_some() {
        op.overwrite(0, literal)?;
    }
    op.bind(0, &[literal])
}
