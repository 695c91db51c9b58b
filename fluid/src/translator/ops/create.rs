//! Operators that make tensors.

use phi::ops::{Binary, Compare, Expand, Range, Reduction, Reshape, Select, ShapeOf};
use phi::{DType, Result, Scalar, error};

use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(full)
        .pir(&["full", "full_with_tensor"])
        .legacy(&["fill_constant"], &["ValueTensor", "ShapeTensor|ShapeTensorList"]),
    Import::new(full_like)
        .pir(&["full_like", "empty_like", "fill"])
        .legacy(&["fill_any_like", "fill_zeros_like", "fill_zeros_like2", "fill_any"], &["X"]),
    Import::new(empty).both(&["empty"], &["ShapeTensor|ShapeTensorList"]),
    Import::new(batch_like)
        .pir(&["full_batch_size_like"])
        .legacy(&["fill_constant_batch_size_like"], &["Input"]),
    Import::new(arange).pir(&["arange"]).legacy(&["range"], &["Start", "End", "Step"]),
    Import::new(|op| linspace(op).and_then(|line| as_wanted(op, line)))
        .both(&["linspace"], &["Start", "Stop", "Num"]),
    Import::new(logspace).both(&["logspace"], &["Start", "Stop", "Num", "Base"]),
    Import::new(meshgrid).both(&["meshgrid"], &["X"]),
    Import::new(sequence_mask).both(&["sequence_mask"], &["X", "MaxLenTensor"]).outputs(&["Y"]),
    Import::new(full_int_array).pir(&["full_int_array"]),
    Import::new(assign_value).pir(&["assign_value"]).legacy(&["assign_value"], &[]),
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

pub(super) fn literal_values(op: &mut SourceOp) -> Result<Vec<Scalar>> {
    let names = [
        "values",
        "fp32_values",
        "fp64_values",
        "fp16_values",
        "int32_values",
        "int64_values",
        "bool_values",
    ];
    Ok(names
        .into_iter()
        .map(|name| op.attr_or(name, Vec::new()))
        .collect::<Result<Vec<Vec<Scalar>>>>()?
        .concat())
}

fn assign_value(op: &mut SourceOp) -> Result<()> {
    let (dtype, dims, values): (DType, Vec<usize>, _) =
        (op.attr("dtype")?, op.attr("shape")?, literal_values(op)?);
    op.skip_operand(0);
    op.constant(dtype, &dims, values).and_then(|literal| op.give(literal))
}

fn empty(op: &mut SourceOp) -> Result<()> {
    let (shape, dtype) = (op.indices(0, "shape")?, op.attr_or("dtype", DType::F32)?);
    op.full(dtype, extents![shape], 0.0).and_then(|zeros| op.give(zeros))
}

fn batch_like(op: &mut SourceOp) -> Result<()> {
    let (x, dtype, shape) = (op.input(0)?, op.attr_or("dtype", DType::F32)?, op.indices(2, "shape")?);
    let (from, to) = (op.attr_or("input_dim_idx", 0)?, i64::from(op.attr_or("output_dim_idx", 0_u32)?));
    let parts = [op.part(shape, 0, 0, to)?, op.extent(x, from)?, op.part(shape, 0, to + 1, i64::MAX)?];
    let operands = [fill_value(op, 1, dtype)?, op.join(&parts.map(Into::into))?];
    op.emit(Expand, &operands)
}

fn as_wanted(op: &mut SourceOp, x: ValueId) -> Result<()> {
    let dtype = op.attr_or("dtype", None)?.unwrap_or(op.dtype(x));
    op.cast(x, dtype).and_then(|y| op.give(y))
}

fn arange(op: &mut SourceOp) -> Result<()> {
    let [start, end, step] = op.inputs()?;
    let [start, end] = op.promote(start, end)?;
    let operands = [op.promote(start, step)?[0], op.promote(end, step)?[0], op.promote(step, end)?[0]];
    op.push(Range, &operands).and_then(|range| as_wanted(op, range))
}

/// The second half counts back from the end, so that both ends are exact.
fn linspace(op: &mut SourceOp) -> Result<ValueId> {
    let ([start, stop], count, dtype) = (op.inputs()?, op.indices(2, "")?, op.attr_or("dtype", DType::F32)?);
    let [start, stop] = [start, stop].map(|end| op.cast(end, dtype).and_then(|end| op.cast(end, DType::F64)));
    let (start, stop, steps) =
        (start?, stop?, op.range(count, 1).and_then(|steps| op.cast(steps, DType::F64))?);
    let last = op
        .cast(count, DType::F64)
        .and_then(|count| op.affine(count, 1.0, -1.0))
        .and_then(|last| op.with_number(Binary::Maximum, last, 1.0))?;
    let (step, left) = (op.sub(stop, start).and_then(|span| op.div(span, last))?, op.sub(last, steps)?);
    let (rising, falling) = (
        op.mul(steps, step).and_then(|gone| op.add(start, gone))?,
        op.mul(left, step).and_then(|left| op.sub(stop, left))?,
    );
    op.push(Compare::Less, &[steps, left]).and_then(|is_early| op.push(Select, &[is_early, rising, falling]))
}

fn logspace(op: &mut SourceOp) -> Result<()> {
    let operands = [op.input(3).and_then(|base| op.cast(base, DType::F64))?, linspace(op)?];
    op.push(Binary::Power, &operands).and_then(|powers| as_wanted(op, powers))
}

fn meshgrid(op: &mut SourceOp) -> Result<()> {
    let lines = op.list(0)?.into_iter().map(|line| op.flat(line)).collect::<Result<Vec<_>>>()?;
    let shape = lines
        .iter()
        .map(|&line| op.extent(line, 0).map(Into::into))
        .collect::<Result<Vec<_>>>()
        .and_then(|lens| op.join(&lens))?;
    let grid =
        |(axis, &line)| op.along(line, axis, lines.len()).and_then(|line| op.push(Expand, &[line, shape]));
    lines.iter().enumerate().map(grid).collect::<Result<Vec<_>>>().and_then(|grids| op.bind(0, &grids))
}

fn sequence_mask(op: &mut SourceOp) -> Result<()> {
    let (lengths, given) =
        (op.input(0).and_then(|x| op.cast(x, DType::I64))?, op.vector(1, "maxlen|max_len", DType::I64)?);
    let width =
        match given.filter(|&given| op.fact(given).integer().ok().flatten().is_none_or(|width| width >= 0)) {
            Some(width) => width,
            None => {
                let at_least_zero = [op.flat(lengths)?, op.integers(&[0])?];
                op.push(phi::ops::Concat { axis: 0 }, &at_least_zero)
                    .and_then(|all| op.reduce(Reduction::Max, all, &[], true))?
            }
        };
    let (operands, dtype) = ([op.range(width, 1)?, op.unsqueeze(lengths, &[-1])?], op.attr("out_dtype")?);
    op.push(Compare::Less, &operands).and_then(|mask| op.cast(mask, dtype)).and_then(|mask| op.give(mask))
}
