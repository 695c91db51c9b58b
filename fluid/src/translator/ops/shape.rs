//! Operators that read or change the shape of one tensor.

use phi::ops::{
    Binary, Compare, Expand, Flatten, Reduction, Reshape, ShapeOf, Slice, Squeeze, Transpose, Unsqueeze,
};
use phi::{DType, Op, Result, shape};

use super::arrays;
use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const SLICE_SLOTS: &[&str] = &[
    "Input",
    "StartsTensor|StartsTensorList",
    "EndsTensor|EndsTensorList",
    "StridesTensor|StridesTensorList",
];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| op.emit_unary(ShapeOf(DType::I32))).pir(&["shape"]).legacy(&["shape"], &["Input"]),
    Import::new(|op| op.emit_unary(ShapeOf(DType::I64))).pir(&["shape64"]),
    Import::new(|op| to_shape(op, Reshape))
        .pir(&["reshape", "view_shape"])
        .legacy(&["reshape2", "reshape"], &["X", "ShapeTensor|Shape"])
        .ignoring(&["inplace"]),
    Import::new(|op| to_shape(op, Expand))
        .pir(&["expand"])
        .legacy(&["expand_v2"], &["X", "Shape|expand_shapes_tensor"]),
    Import::new(flatten).pir(&["flatten"]).legacy(&["flatten_contiguous_range"], &["X"]),
    Import::new(squeeze).pir(&["squeeze"]).legacy(&["squeeze2", "squeeze"], &["X"]),
    Import::new(unsqueeze)
        .pir(&["unsqueeze"])
        .legacy(&["unsqueeze2", "unsqueeze"], &["X", "AxesTensorList|AxesTensor"]),
    Import::new(transpose)
        .pir(&["transpose"])
        .legacy(&["transpose2", "transpose"], &["X"])
        .ignoring(&["data_format"]),
    Import::new(flatten_to_matrix).legacy(&["flatten2", "flatten"], &["X"]),
    Import::new(expand_as).pir(&["expand_as"]).legacy(&["expand_as_v2"], &["X", "Y|target_tensor"]),
    Import::new(tile).pir(&["tile"]).legacy(
        &["tile", "expand"],
        &["X", "RepeatTimes|repeat_times_tensor|ExpandTimes|expand_times_tensor"],
    ),
    Import::new(flip).both(&["flip", "reverse"], &["X"]),
    Import::new(|op| count(op).and_then(|count| op.give(count)))
        .pir(&["numel"])
        .legacy(&["size"], &["Input"]),
    Import::new(|op| {
        count(op).and_then(|count| op.with_number(Compare::Equal, count, 0.0)).and_then(|y| op.give(y))
    })
    .both(&["is_empty"], &["X"]),
    Import::new(|op| op.inputs().and_then(|shapes| broadcast_shapes(op, shapes))).pir(&["shape_broadcast"]),
    Import::new(slice).both(&["slice", "strided_slice"], SLICE_SLOTS).ignoring(&["infer_flags"]),
];

fn to_shape(op: &mut SourceOp, meaning: impl Op) -> Result<()> {
    let operands = [op.input(0)?, op.indices(1, "shape|dims")?];
    op.emit(meaning, &operands)
}

fn flatten(op: &mut SourceOp) -> Result<()> {
    let (first, last) = (op.attr_or("start_axis", 1)?, op.attr_or("stop_axis", 1)?);
    op.emit_unary(Flatten { first, last })
}

fn flatten_to_matrix(op: &mut SourceOp) -> Result<()> {
    let (x, axis) = (op.input(0)?, i64::from(op.attr_or("axis", 1_u32)?));
    let padded = op.unsqueeze(x, &[0, -1])?;
    op.flatten(padded, axis + 1, -1).and_then(|y| op.emit(Flatten { first: 0, last: axis }, &[y]))
}

fn squeeze(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    op.with_numbers(1, "axis|axes", &[], &[x], |axes| Ok(Squeeze(axes.into())))
        .and_then(|results| op.give(results[0]))
}

fn unsqueeze(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    op.with_numbers(1, "axis|axes", &[], &[x], |axes| Ok(Unsqueeze(axes.into())))
        .and_then(|results| op.give(results[0]))
}

fn expand_as(op: &mut SourceOp) -> Result<()> {
    let (x, model, declared) = (op.input(0)?, op.optional_input(1)?, op.indices(2, "target_shape")?);
    let shape = model.map_or(Ok(declared), |model| op.shape_of(model))?;
    op.emit(Expand, &[x, shape])
}

/// Each axis gets another before it, which is expanded and joined with it.
fn tile(op: &mut SourceOp) -> Result<()> {
    let (x, repeats) = (op.input(0)?, op.indices(1, "repeat_times|expand_times")?);
    let rank = op.rank(x)?;
    let declared = op.declared_operand(1).and_then(|declared| *declared.shape.first()?);
    let Some(count) =
        op.fact(repeats).dims().map(|dims| dims[0]).or(declared).filter(|&count| count <= shape::MAX_RANK)
    else {
        phi::bail!(Unimplemented, "the number of repeated axes is over the limit, or known only in a call")
    };
    let (repeats, mut x) =
        (op.reshape(repeats, &[count as i64, 1])?, op.unsqueeze(x, &vec![0; count.saturating_sub(rank)])?);
    for from_end in 1..=count as i64 {
        let times = op.item(repeats, 0, -from_end)?;
        if op.fact(times).integer()? != Some(1) {
            let mut shape = vec![(-1).into(); rank.max(count) + 1];
            shape[rank.max(count) - from_end as usize] = times.into();
            let operands = [op.unsqueeze(x, &[-from_end - 1])?, op.join(&shape)?];
            x = op.push(Expand, &operands).and_then(|copies| op.flatten(copies, -from_end - 1, -from_end))?;
        }
    }
    op.give(x)
}

fn flip(op: &mut SourceOp) -> Result<()> {
    let (x, axes) = (op.input(0)?, op.known::<i64>(1, "axis|dims")?.unwrap_or_default());
    axes.into_iter().try_fold(x, |x, axis| op.flip(x, axis)).and_then(|y| op.give(y))
}

fn count(op: &mut SourceOp) -> Result<ValueId> {
    let shape = op.input(0).and_then(|x| op.shape_of(x))?;
    op.reduce(Reduction::Product, shape, &[], false)
}

fn broadcast_shapes(op: &mut SourceOp, shapes: [ValueId; 2]) -> Result<()> {
    let [a, b] = shapes
        .map(|shape| op.cast(shape, DType::I64).and_then(|shape| op.full(DType::U8, &[shape.into()], 0.0)));
    let (model, dtype) = (op.push(Binary::Add, &[a?, b?])?, op.dtype(shapes[0]));
    op.emit(ShapeOf(dtype), &[model])
}

fn transpose(op: &mut SourceOp) -> Result<()> {
    let order: Vec<i64> = op.attr("perm|axis")?;
    let order = order.iter().map(|&axis| shape::axis(axis, order.len())).collect::<Result<_>>()?;
    op.emit_unary(Transpose(order))
}

fn slice(op: &mut SourceOp) -> Result<()> {
    let (axes, dropped): (Vec<i64>, _) = (op.attr("axes")?, op.attr_or("decrease_axis", Vec::new())?);
    if op.is_array(0) {
        return if op.declared_rank(0).is_some() {
            arrays::read(op).and(op.indices(2, "ends").map(drop))
        } else {
            arrays::slice(op)
        };
    }
    let steps = op.vector(3, "strides", DType::I64)?.map_or_else(|| op.integers(&vec![1; axes.len()]), Ok)?;
    let operands = [op.input(0)?, op.indices(1, "starts")?, op.slice_ends(2, steps)?, steps];
    op.emit(Slice { axes, dropped }, &operands)
}
