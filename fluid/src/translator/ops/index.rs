//! Gathering and scattering.

use phi::ops::{
    Assert, Binary, Compare, CumSum, Expand, Index, NonZero, Scatter, SearchSorted, Select, SetSlice, Slice,
    Squeeze,
};
use phi::{DType, Result, Scalar, bail, enforce_eq, shape};

use super::create;
use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const SET_VALUE_SLOTS: &[&str] =
    &["Input", "StartsTensorList", "EndsTensorList", "StepsTensorList", "ValueTensor"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(gather).both(&["gather", "index_select"], &["X", "Index", "Axis"]).ignoring(&["overwrite"]),
    Import::new(gather_nd).both(&["gather_nd"], &["X", "Index"]),
    Import::new(|op| op.attr("axis|Axis").and_then(|axis| take_along(op, axis)))
        .both(&["take_along_axis"], &["Input", "Index"])
        .outputs(&["Result"]),
    Import::new(|op| take_along(op, 1)).both(&["index_sample"], &["X", "Index"]),
    Import::new(multiplex).both(&["multiplex"], &["X", "Ids"]),
    Import::new(|op| op.emit_unary(NonZero)).pir(&["nonzero"]).legacy(&["where_index"], &["Condition"]),
    Import::new(masked_select).both(&["masked_select"], &["X", "Mask"]).outputs(&["Y"]),
    Import::new(select).both(&["where"], &["Condition", "X", "Y"]),
    Import::new(masked_fill).pir(&["masked_fill"]),
    Import::new(scatter).both(&["scatter"], &["X", "Ids", "Updates"]),
    Import::new(scatter_nd_add).both(&["scatter_nd_add"], &["X", "Index", "Updates"]),
    Import::new(index_add).both(&["index_add"], &["X", "Index", "AddValue"]),
    Import::new(index_put).both(&["index_put"], &["x", "indices", "value"]).outputs(&["out"]),
    Import::new(put_along).both(&["put_along_axis"], &["Input", "Index", "Value"]).outputs(&["Result"]),
    Import::new(|op| set_value(op, 1, 4)).both(&["set_value"], SET_VALUE_SLOTS).ignoring(&["dtype"]),
    Import::new(|op| set_value(op, 2, 1)).pir(&["set_value_with_tensor"]),
    Import::new(one_hot).pir(&["one_hot"]).legacy(&["one_hot_v2", "one_hot"], &["X", "depth_tensor"]),
    Import::new(repeat)
        .pir(&["repeat_interleave", "repeat_interleave_with_tensor_index"])
        .legacy(&["repeat_interleave"], &["X", "RepeatsTensor"])
        .ignoring(&["output_size"]),
    Import::new(roll).both(&["roll"], &["X", "ShiftsTensor"]),
];

/// A list of indices may be a column.
fn index_list(op: &mut SourceOp, position: usize) -> Result<ValueId> {
    let index = op.input(position)?;
    if op.fact(index).rank() == Some(0) { Ok(index) } else { op.flat(index) }
}

fn gather(op: &mut SourceOp) -> Result<()> {
    let (x, index) = (op.input(0)?, op.input(1)?);
    let index = if op.rank(index)? == 2 && op.declared_rank(0) == Some(op.rank(x)?) {
        op.flat(index)?
    } else {
        index
    };
    op.with_axis(2, "axis|dim", 0, &[x, index], |axis| Index { axis }).and_then(|results| op.give(results[0]))
}

/// The tensor, and the indices that the last axis of `index` holds.
fn unstack_last(op: &mut SourceOp, x: ValueId, index: ValueId) -> Result<(ValueId, Vec<ValueId>)> {
    let known = op.fact(index).shape.as_ref().and_then(|shape| *shape.last()?);
    let Some(count) = known.or(op.declared_operand(1).and_then(|declared| *declared.shape.last()?)) else {
        bail!(Unimplemented, "the number of indexed axes is known only in a call")
    };
    phi::enforce_le!(count, shape::MAX_RANK, InvalidArgument, "there are too many indices");
    if count == 0 {
        let zeros = op.reduce(phi::ops::Reduction::Sum, index, &[-1], false)?;
        return Ok((op.unsqueeze(x, &[0])?, vec![zeros]));
    }
    // Splitting also checks a count that was only declared.
    let columns = op.push_many(
        phi::ops::Split { axis: -1, sections: phi::ops::Sections::Sized(vec![Some(1); count]) },
        &[index],
    )?;
    Ok((x, columns.into_iter().map(|column| op.push(Squeeze(vec![-1]), &[column])).collect::<Result<_>>()?))
}

fn gather_nd(op: &mut SourceOp) -> Result<()> {
    let (x, indices) = op.inputs().and_then(|[x, index]| unstack_last(op, x, index))?;
    op.emit(Index { axis: 0 }, &[&[x], &indices[..]].concat())
}

fn scatter_nd_add(op: &mut SourceOp) -> Result<()> {
    let [x, index, updates] = op.inputs()?;
    let (target, indices) = unstack_last(op, x, index)?;
    let sums = op.push(
        Scatter { axis: 0, combine: Some(Binary::Add) },
        &[&[target, updates], &indices[..]].concat(),
    )?;
    if target == x { Ok(sums) } else { op.item(sums, 0, 0) }.and_then(|sums| op.give(sums))
}

/// An index for every axis: `index` along one, and its own positions along the others.
pub(super) fn indices_along(op: &mut SourceOp, index: ValueId, axis: i64) -> Result<Vec<ValueId>> {
    let rank = op.rank(index)?;
    let axis = shape::axis(axis, rank)?;
    let of_axis = |other: usize| match other == axis {
        true => Ok(index),
        false => op.positions(index, other as i64).and_then(|positions| op.along(positions, other, rank)),
    };
    (0..rank).map(of_axis).collect()
}

fn take_along(op: &mut SourceOp, axis: i64) -> Result<()> {
    let [x, index] = op.inputs()?;
    enforce_eq!(op.rank(index)?, op.rank(x)?, InvalidArgument, "the indices have the wrong rank");
    indices_along(op, index, axis)
        .and_then(|indices| op.emit(Index { axis: 0 }, &[&[x], &indices[..]].concat()))
}

fn put_along(op: &mut SourceOp) -> Result<()> {
    let ([mut x, index, values], axis) = (op.inputs()?, op.attr("axis|Axis")?);
    let (indices, mode) =
        (indices_along(op, index, axis)?, op.attr_or("reduce|Reduce", "assign".to_owned())?);
    let (starts, ends, steps) =
        (op.integers(&vec![0; indices.len()])?, op.shape_of(index)?, op.integers(&vec![1; indices.len()])?);
    let cut = Slice { axes: (0..indices.len() as i64).collect(), dropped: Vec::new() };
    let values = if op.rank(values)? == indices.len() {
        op.push(cut, &[values, starts, ends, steps])?
    } else {
        values
    };
    let put = |op: &mut SourceOp, combine, x, values| {
        op.push(Scatter { axis: 0, combine }, &[&[x, values], &indices[..]].concat())
    };
    let (combine, neutral) = match &*mode {
        "assign" => (None, 0.0),
        "add" | "mean" => (Some(Binary::Add), 0.0),
        "mul" | "multiply" => (Some(Binary::Multiply), 1.0),
        "amax" => (Some(Binary::Maximum), f64::NAN),
        "amin" => (Some(Binary::Minimum), f64::NAN),
        other => bail!(InvalidArgument, "{other:?} is not a reduction"),
    };
    let includes_self = op.attr_or("include_self|Include_self", true)?;
    if !includes_self {
        // Any of the values will do as the start of an extreme.
        let start = if neutral.is_nan() { values } else { op.number_like(x, neutral)? };
        x = put(op, None, x, start)?;
    }
    let mut result = put(op, combine, x, values)?;
    if mode == "mean" {
        let (one, own) = (op.number_like(x, 1.0)?, op.number_like(x, includes_self.into())?);
        let counts = op.expand_like(own, x).and_then(|counts| put(op, combine, counts, one))?;
        result = op.with_number(Binary::Maximum, counts, 1.0).and_then(|counts| op.div(result, counts))?;
    }
    op.give(result)
}

fn multiplex(op: &mut SourceOp) -> Result<()> {
    let (choices, index) = (op.list(0)?, index_list(op, 1)?);
    let operands = [op.stack(&choices, 0)?, index, op.positions(index, 0)?];
    op.emit(Index { axis: 0 }, &operands)
}

/// For each axis of a mask, the indices of its set elements.
fn mask_indices(op: &mut SourceOp, mask: ValueId) -> Result<Vec<ValueId>> {
    let found = op.push(NonZero, &[mask])?;
    (0..op.rank(mask)? as i64).map(|axis| op.item(found, 1, axis)).collect()
}

fn masked_select(op: &mut SourceOp) -> Result<()> {
    let [x, mask] = op.inputs()?;
    let both = op.push(Select, &[mask, x, x])?;
    let [x, mask] =
        [x, mask].map(|operand| op.expand_like(operand, both).and_then(|operand| op.flat(operand)));
    let indices = mask_indices(op, mask?)?;
    op.emit(Index { axis: 0 }, &[x?, indices[0]])
}

fn select(op: &mut SourceOp) -> Result<()> {
    let [condition, yes, no] = op.inputs()?;
    op.promote(yes, no).and_then(|[yes, no]| op.emit(Select, &[condition, yes, no]))
}

fn masked_fill(op: &mut SourceOp) -> Result<()> {
    let [x, mask, value] = op.inputs()?;
    let operands = [op.cast(mask, DType::Bool)?, op.cast(value, op.dtype(x))?, x];
    op.emit(Select, &operands)
}

/// Without `overwrite`, the rows that are named become the sums of their updates.
fn scatter(op: &mut SourceOp) -> Result<()> {
    let ([mut x, _, mut updates], index, overwrites) =
        (op.inputs()?, index_list(op, 1)?, op.attr_or("overwrite", true)?);
    if op.fact(index).rank() != Some(0) {
        updates = op.extent(index, 0).and_then(|rows| op.part(updates, 0, 0, rows))?;
    }
    if !overwrites {
        x = op
            .number_like(x, 0.0)
            .and_then(|zero| op.push(Scatter { axis: 0, combine: None }, &[x, zero, index]))?;
    }
    op.emit(Scatter { axis: 0, combine: (!overwrites).then_some(Binary::Add) }, &[x, updates, index])
}

fn index_add(op: &mut SourceOp) -> Result<()> {
    let ([x, index, updates], axis) = (op.inputs()?, op.attr_or("axis", 0)?);
    op.emit(Scatter { axis, combine: Some(Binary::Add) }, &[x, updates, index])
}

fn index_put(op: &mut SourceOp) -> Result<()> {
    let (x, value) = (op.input(0)?, op.input(2)?);
    let mut operands = vec![x, op.cast(value, op.dtype(x))?];
    for index in op.list(1)? {
        operands.extend(if op.dtype(index) == DType::Bool { mask_indices(op, index)? } else { vec![index] });
    }
    let combine = op.attr_or("accumulate", false)?.then_some(Binary::Add);
    op.emit(Scatter { axis: 0, combine }, &operands)
}

/// The operands from `bounds` on are the starts, ends and steps.
fn set_value(op: &mut SourceOp, bounds: usize, value: usize) -> Result<()> {
    let (x, axes, dropped): (_, Vec<i64>, Vec<i64>) =
        (op.input(0)?, op.attr("axes")?, op.attr_or("decrease_axes", Vec::new())?);
    let (dims, literal): (Vec<usize>, _) = (op.attr_or("shape", Vec::new())?, create::literal_values(op)?);
    let mut value = match op.optional_input(value)? {
        Some(value) => op.cast(value, op.dtype(x))?,
        None => op.constant(op.dtype(x), &dims, literal)?,
    };
    // `x[None] = value` gives the value axes that the slice lacks.
    let added: Vec<i64> = op.attr_or("none_axes", Vec::new())?;
    for (earlier, &axis) in added.iter().enumerate() {
        let later_kept = (axis.max(0)..op.rank(x)? as i64).filter(|axis| !dropped.contains(axis)).count();
        let from_end = 1 + later_kept + added.len() - earlier - 1;
        if from_end <= op.rank(value)? {
            value = op.item(value, -(from_end as i64), 0)?;
        }
    }
    let ones = vec![Scalar::Int(1); axes.len()];
    let steps = op
        .vector(bounds + 2, "steps", DType::I64)?
        .filter(|&steps| op.fact(steps).dims().is_none_or(|dims| dims[0] > 0));
    let steps = steps.map_or_else(|| op.constant(DType::I64, &[ones.len()], ones), Ok)?;
    let operands = [x, op.indices(bounds, "starts")?, op.slice_ends(bounds + 1, steps)?, steps, value];
    op.emit(SetSlice(Slice { axes, dropped }), &operands)
}

fn one_hot(op: &mut SourceOp) -> Result<()> {
    let (labels, classes) =
        (op.input(0).and_then(|labels| op.cast(labels, DType::I64))?, op.indices(1, "num_classes|depth")?);
    // The first version has the last axis already.
    let labels = if op.operation.name == "one_hot" { labels } else { op.unsqueeze(labels, &[-1])? };
    if !op.attr_or("allow_out_of_range", false)? {
        let bounds = [
            op.with_number(Compare::GreaterEqual, labels, 0.0)?,
            op.push(Compare::Less, &[labels, classes])?,
        ];
        op.push(Binary::And, &bounds)
            .and_then(|is_inside| op.push(Assert("a label is outside the classes"), &[is_inside]))?;
    }
    let (all, dtype) = (op.range(classes, 1)?, op.attr_or("dtype", DType::F32)?);
    op.push(Compare::Equal, &[labels, all])
        .and_then(|hits| op.cast(hits, dtype))
        .and_then(|hits| op.give(hits))
}

/// For each of the items that `counts` add up to, the count that it belongs to.
pub(super) fn owners(op: &mut SourceOp, counts: ValueId) -> Result<ValueId> {
    let counts = op.flat(counts).and_then(|counts| op.cast(counts, DType::I64))?;
    op.with_number(Compare::GreaterEqual, counts, 0.0)
        .and_then(|is_count| op.push(Assert("a count is negative"), &[is_count]))?;
    let (ends, total) =
        (op.push(CumSum { axis: 0, exclusive: false, reverse: false }, &[counts])?, op.sum(counts, &[0])?);
    op.range(total, 1).and_then(|items| op.push(SearchSorted { right: true }, &[ends, items]))
}

fn repeat(op: &mut SourceOp) -> Result<()> {
    let (x, axis, repeats) = (op.input(0)?, op.attr_or("axis|dim", 0)?, op.indices(1, "repeats|Repeats")?);
    let counts = op.extent(x, axis).and_then(|len| op.push(Expand, &[repeats, len]))?;
    owners(op, counts).and_then(|index| op.emit(Index { axis }, &[x, index]))
}

fn roll(op: &mut SourceOp) -> Result<()> {
    let (x, shifts, axes): (_, _, Vec<i64>) =
        (op.input(0)?, op.indices(1, "shifts")?, op.attr_or("axis|dims", Vec::new())?);
    let mut rolled = if axes.is_empty() { op.flat(x)? } else { x };
    for (index, &axis) in (0..).zip(if axes.is_empty() { &[0] } else { &axes[..] }) {
        let len = op.extent(rolled, axis).and_then(|len| op.with_number(Binary::Maximum, len, 1.0))?;
        let back = op.item(shifts, 0, index).and_then(|shift| op.affine(shift, -1.0, 0.0))?;
        let cut = op.push(Binary::Remainder, &[back, len])?;
        let parts = [op.part(rolled, axis, cut, i64::MAX)?, op.part(rolled, axis, 0, cut)?];
        rolled = op.push(phi::ops::Concat { axis }, &parts)?;
    }
    let shape = op.shape_of(x)?;
    if axes.is_empty() { op.reshape_to(rolled, extents![shape]) } else { Ok(rolled) }.and_then(|y| op.give(y))
}
