//! Operators that read or change the shape of one tensor.

use phi::ops::{Expand, Flatten, Reshape, ShapeOf, Slice, Squeeze, Transpose, Unsqueeze};
use phi::{DType, Op, Result, shape};

use super::{Import, SourceOp, apply};

const SLICE_SLOTS: &[&str] = &["Input", "StartsTensor|StartsTensorList", "EndsTensor|EndsTensorList"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| apply(op, ShapeOf(DType::I32))).pir(&["shape"]).legacy(&["shape"], &["Input"]),
    Import::new(|op| apply(op, ShapeOf(DType::I64))).pir(&["shape64"]),
    Import::new(|op| to_shape(op, Reshape))
        .pir(&["reshape"])
        .legacy(&["reshape2"], &["X", "ShapeTensor|Shape"]),
    Import::new(|op| to_shape(op, Expand))
        .pir(&["expand"])
        .legacy(&["expand_v2"], &["X", "Shape|expand_shapes_tensor"]),
    Import::new(flatten).pir(&["flatten"]).legacy(&["flatten_contiguous_range"], &["X"]),
    Import::new(squeeze).pir(&["squeeze"]).legacy(&["squeeze2"], &["X"]),
    Import::new(unsqueeze).pir(&["unsqueeze"]).legacy(&["unsqueeze2"], &["X", "AxesTensorList|AxesTensor"]),
    Import::new(transpose).pir(&["transpose"]).legacy(&["transpose2"], &["X"]).ignoring(&["data_format"]),
    Import::new(slice).pir(&["slice"]).legacy(&["slice"], SLICE_SLOTS).ignoring(&["infer_flags"]),
];

fn to_shape(op: &mut SourceOp, meaning: impl Op) -> Result<()> {
    let operands = [op.input(0)?, op.indices(1, "shape")?];
    op.emit(meaning, &operands)
}

fn flatten(op: &mut SourceOp) -> Result<()> {
    let (first, last) = (op.attr_or("start_axis", 1)?, op.attr_or("stop_axis", 1)?);
    apply(op, Flatten { first, last })
}

fn squeeze(op: &mut SourceOp) -> Result<()> {
    let axes = op.known(1, "axis|axes")?.unwrap_or_default();
    apply(op, Squeeze(axes))
}

fn unsqueeze(op: &mut SourceOp) -> Result<()> {
    let axes = op.known(1, "axis|axes")?.unwrap_or_default();
    apply(op, Unsqueeze(axes))
}

fn transpose(op: &mut SourceOp) -> Result<()> {
    let order: Vec<i64> = op.attr("perm|axis")?;
    let order = order.iter().map(|&axis| shape::axis(axis, order.len())).collect::<Result<_>>()?;
    apply(op, Transpose(order))
}

fn slice(op: &mut SourceOp) -> Result<()> {
    let (axes, dropped): (Vec<i64>, _) = (op.attr("axes")?, op.attr_or("decrease_axis", Vec::new())?);
    let operands =
        [op.input(0)?, op.indices(1, "starts")?, op.indices(2, "ends")?, op.integers(&vec![1; axes.len()])?];
    op.emit(Slice { axes, dropped }, &operands)
}
