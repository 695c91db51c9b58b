//! Imports of padding and cropping.

use phi::ops::{Border, Compare, Pad, Select, Slice};
use phi::{DType, Layout, Result, bail};

use crate::translator::geometry::Margins;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(pad).both(&["pad"], &["X"]),
    Import::new(pad3d).both(&["pad3d"], &["X", "Paddings"]),
    Import::new(pad2d).legacy(&["pad2d"], &["X", "Paddings"]),
    Import::new(crop)
        .pir(&["crop"])
        .legacy(&["crop_tensor", "crop"], &["X", "Shape|ShapeTensor", "Offsets|OffsetsTensor", "Y"]),
];

/// Pads every axis with a constant. The paddings are listed as before and after, axis by axis.
fn pad(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let paddings: Vec<i64> = op.attr("paddings")?;
    let value = match op.vector(1, "pad_value", op.dtype(x))? {
        Some(value) => value,
        None => op.number_like(x, 0.0)?,
    };
    let before: Vec<_> = paddings.iter().copied().step_by(2).collect();
    let after: Vec<_> = paddings.iter().copied().skip(1).step_by(2).collect();
    let before = op.integers(&before)?;
    let after = op.integers(&after)?;
    op.emit(Pad(Border::Constant), &[x, before, after, value])
}

/// The paddings are listed as top, bottom, left, right.
fn pad2d(op: &mut SourceOp) -> Result<()> {
    pad_spatial_axes(op, &[0, 1])
}

/// The paddings are listed from the last axis back: left, right, top, bottom, front, back.
fn pad3d(op: &mut SourceOp) -> Result<()> {
    pad_spatial_axes(op, &[2, 1, 0])
}

/// Pads an image or a volume. `pair_order` tells, for each spatial axis, which pair of the paddings is its own.
fn pad_spatial_axes(op: &mut SourceOp, pair_order: &[i64]) -> Result<()> {
    let x = op.input(0)?;
    let paddings = op.indices(1, "paddings")?;
    let layout = op.attr_or("data_format", Layout::Nchw)?;
    let border = match op.text_or("mode", "constant")?.as_str() {
        "constant" => Border::Constant,
        "reflect" => Border::Reflect,
        "replicate" | "edge" => Border::Replicate,
        "circular" => Border::Circular,
        other => bail!(InvalidArgument, "{other:?} is not a mode of padding"),
    };

    let pairs = op.reshape(paddings, &[pair_order.len() as i64, 2, 1])?;
    let mut margins = Vec::new();
    for &index in pair_order {
        let pair = op.item(pairs, 0, index)?;
        let before = op.item(pair, 0, 0)?;
        let after = op.item(pair, 0, 1)?;
        margins.push(Margins::new(before, after));
    }
    let value = op.attr_or("pad_value|value", 0.0)?;
    let first_spatial_axis = if layout == Layout::Nchw { 2 } else { 1 };
    let y = op.pad(x, first_spatial_axis, &margins, border, value)?;
    op.give(y)
}

/// `x[offsets : offsets + shape]`, where an extent of -1 takes all that is left. The legacy operand `Y` gives
/// the shape by having it.
fn crop(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let listed_shape = op.vector(1, "shape", DType::I64)?;
    let rank = op.rank(x)?;
    let input_shape = op.shape_of(x)?;
    let shape = match op.optional_input(3)? {
        Some(like) => op.shape_of(like)?,
        None => listed_shape.unwrap_or(input_shape),
    };
    let starts = match op.indices_unless_empty(2, "offsets")? {
        Some(offsets) => offsets,
        None => op.integers(&vec![0; rank])?,
    };

    let takes_rest = op.with_number(Compare::Less, shape, 0.0)?;
    let ends = op.add(starts, shape)?;
    let ends = op.push(Select, &[takes_rest, input_shape, ends])?;
    let steps = op.integers(&vec![1; rank])?;
    op.emit(Slice { axes: (0..rank as i64).collect(), dropped: Vec::new() }, &[x, starts, ends, steps])
}
