//! Sorting, ranking and counting.

use phi::ops::{
    Assert, Binary, Compare, GatherTree, Index, Reduction, Running, Scan, Scatter, SearchSorted, Sort,
    Unique, Viterbi,
};
use phi::{DType, Result, bail};

use super::index::indices_along;
use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const RANKED: &[&str] = &["Out|out", "Indices|indices"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(argsort).both(&["argsort"], &["X"]).outputs(RANKED).ignoring(&["stable"]),
    Import::new(top_k)
        .pir(&["topk"])
        .legacy(&["top_k_v2", "top_k"], &["X", "K"])
        .outputs(RANKED)
        .ignoring(&["sorted"]),
    Import::new(kth_value).both(&["kthvalue"], &["X"]).outputs(RANKED),
    Import::new(mode).both(&["mode"], &["X"]).outputs(RANKED),
    Import::new(|op| extreme(op, true)).pir(&["max_with_index"]),
    Import::new(|op| extreme(op, false)).pir(&["min_with_index"]),
    Import::new(|op| running_extreme(op, Running::Max)).both(&["cummax"], &["x"]).outputs(RANKED),
    Import::new(|op| running_extreme(op, Running::Min)).both(&["cummin"], &["x"]).outputs(RANKED),
    Import::new(|op| median(op, false)).pir(&["median"]),
    Import::new(|op| median(op, true)).both(&["nanmedian"], &["X"]),
    Import::new(unique)
        .both(&["unique"], &["X"])
        .outputs(&["Out", "Indices", "Index", "Counts"])
        .ignoring(RETURNS),
    Import::new(unique_consecutive)
        .both(&["unique_consecutive"], &["X"])
        .outputs(&["Out", "Index", "Counts"])
        .ignoring(RETURNS),
    Import::new(search_sorted).both(&["searchsorted"], &["SortedSequence", "Values"]),
    Import::new(bincount).both(&["bincount"], &["X", "Weights"]),
    Import::new(histogram).both(&["histogram"], &["X", "Weight"]),
    Import::new(viterbi)
        .both(&["viterbi_decode"], &["Input", "Transition", "Length"])
        .outputs(&["Scores", "Path"]),
    Import::new(|op| op.inputs::<2>().and_then(|operands| op.emit(GatherTree, &operands)))
        .both(&["gather_tree"], &["Ids", "Parents"]),
];

/// Results that nothing reads cost little.
const RETURNS: &[&str] = &["return_index", "return_inverse", "return_counts"];

fn argsort(op: &mut SourceOp) -> Result<()> {
    let sort = Sort { axis: op.attr_or("axis", -1)?, descending: op.attr_or("descending", false)? };
    op.input(0).and_then(|x| op.emit_each(sort, &[x]))
}

fn top_k(op: &mut SourceOp) -> Result<()> {
    let (operands, sort) = (
        [op.input(0)?, op.indices(1, "k")?],
        Sort { axis: op.attr_or("axis", -1)?, descending: op.attr_or("largest", true)? },
    );
    op.emit_each(sort, &operands)
}

/// Binds the last value and position along an axis.
fn bind_last(op: &mut SourceOp, results: &[ValueId], axis: i64) -> Result<()> {
    let (keeps_axis, is_scalar) = (op.attr_or("keepdim", false)?, op.rank(results[0])? == 0);
    let last = |&result: &ValueId| match keeps_axis {
        _ if is_scalar => Ok(result),
        true => op.part(result, axis, -1, i64::MAX),
        false => op.item(result, axis, -1),
    };
    results.iter().map(last).collect::<Result<Vec<_>>>().and_then(|results| op.bind_each(&results))
}

fn kth_value(op: &mut SourceOp) -> Result<()> {
    let (operands, axis) = ([op.input(0)?, op.indices(1, "k")?], op.attr_or("axis", -1)?);
    op.push_many(Sort { axis, descending: false }, &operands)
        .and_then(|results| bind_last(op, &results, axis))
}

fn mode(op: &mut SourceOp) -> Result<()> {
    let (x, axis) = (op.input(0)?, op.attr_or("axis", -1)?);
    let results =
        op.push_many(Scan { running: Running::Mode, axis, exclusive: false, reverse: false }, &[x])?;
    bind_last(op, &results, axis)
}

fn extreme(op: &mut SourceOp, descending: bool) -> Result<()> {
    let (x, axis) = (op.input(0)?, op.known_or(1, "dim", 0)?);
    let operands = [if op.attr_or("flatten", false)? { op.flat(x)? } else { x }, op.integers(&[1])?];
    op.push_many(Sort { axis, descending }, &operands).and_then(|results| bind_last(op, &results, axis))
}

fn running_extreme(op: &mut SourceOp, running: Running) -> Result<()> {
    let (x, axis, dtype) = (op.input(0)?, op.attr_or("axis", -1)?, op.attr_or("dtype", DType::I64)?);
    let results = op.push_many(Scan { running, axis, exclusive: false, reverse: false }, &[x])?;
    op.cast(results[1], dtype).and_then(|positions| op.bind_each(&[results[0], positions]))
}

/// NaN sorts last, so the middle of the other elements is found by counting them.
fn median(op: &mut SourceOp, skips_nan: bool) -> Result<()> {
    let (x, axes): (_, Vec<i64>) = (op.input(0)?, op.attr_or("axis", Vec::new())?);
    let (takes_mean, keeps_axes) =
        (op.attr_or("mode", "avg".to_owned())? == "avg", op.attr_or("keepdim", true)?);
    let rows = match &axes[..] {
        [] => op.flat(x)?,
        _ => op
            .move_axes(x, &axes, usize::MAX)
            .and_then(|moved| op.flatten(moved, -(axes.len() as i64), -1))?,
    };
    let (sorted, is_nan) = (op.push_many(Sort { axis: -1, descending: false }, &[rows])?, op.is_nan(rows)?);
    let (missing, len) =
        (op.cast(is_nan, DType::I64).and_then(|flags| op.sum(flags, &[-1]))?, op.extent(rows, -1)?);
    let count = op.sub(len, missing)?;
    let mut middle = |from: ValueId, shift: f64| {
        let at = op.affine(count, 1.0, shift).and_then(|count| op.with_number(Binary::Divide, count, 2.0))?;
        indices_along(op, at, -1)
            .and_then(|indices| op.push(Index { axis: 0 }, &[&[from], &indices[..]].concat()))
    };
    let (mut value, high, position) =
        (middle(sorted[0], -1.0)?, middle(sorted[0], 0.0)?, middle(sorted[1], -1.0)?);
    if takes_mean {
        let dtype = op.declared_dtype(0).unwrap_or(op.dtype(x));
        let ends = [op.cast(value, dtype)?, op.cast(high, dtype)?];
        value = op.add(ends[0], ends[1]).and_then(|sum| op.with_number(Binary::Divide, sum, 2.0))?;
    }
    if !skips_nan && op.dtype(x).is_float() {
        value = op
            .with_number(Compare::Greater, missing, 0.0)
            .and_then(|has_nan| op.replace(value, has_nan, f64::NAN))?;
    }
    let model = op.reduce(Reduction::Sum, x, &axes, keeps_axes)?;
    op.reshape_like(value, model).and_then(|value| op.give(value))?;
    if takes_mean { Ok(()) } else { op.bind_wanted(1, |op| op.reshape_like(position, model)) }
}

/// The distinct elements or slices, and the three results of [`Unique`].
fn group(op: &mut SourceOp, unique: Unique) -> Result<[ValueId; 4]> {
    let (x, dtype) = (op.input(0)?, op.attr_or("dtype", DType::I64)?);
    let (x, axis) = match op.attr_or::<Vec<i64>>("axis", Vec::new())?[..] {
        [] => (op.flat(x)?, 0),
        [axis] => (x, axis),
        _ => bail!(InvalidArgument, "there are several axes"),
    };
    let found = op.move_axes(x, &[axis], 0).and_then(|rows| op.push_many(unique, &[rows]))?;
    Ok([
        op.push(Index { axis }, &[x, found[0]])?,
        op.cast(found[0], dtype)?,
        op.cast(found[1], dtype)?,
        op.cast(found[2], dtype)?,
    ])
}

fn unique(op: &mut SourceOp) -> Result<()> {
    let unique = if op.attr_or("is_sorted", false)? { Unique::Sorted } else { Unique::AsFound };
    group(op, unique).and_then(|results| op.bind_each(&results))
}

fn unique_consecutive(op: &mut SourceOp) -> Result<()> {
    group(op, Unique::Consecutive)
        .and_then(|[values, _, inverse, counts]| op.bind_each(&[values, inverse, counts]))
}

fn search_sorted(op: &mut SourceOp) -> Result<()> {
    let (operands, right) = (op.inputs().and_then(|[a, b]| op.promote(a, b))?, op.attr_or("right", false)?);
    let dtype = if op.attr_or("out_int32", false)? { DType::I32 } else { DType::I64 };
    op.push(SearchSorted { right }, &operands)
        .and_then(|found| op.cast(found, dtype))
        .and_then(|found| op.give(found))
}

fn tally(op: &mut SourceOp, bins: ValueId, weights: ValueId, len: ValueId) -> Result<ValueId> {
    let zeros = op.full(op.dtype(weights), extents![len], 0.0)?;
    op.push(Scatter { axis: 0, combine: Some(Binary::Add) }, &[zeros, weights, bins])
}

fn bincount(op: &mut SourceOp) -> Result<()> {
    let (bins, weights) = (op.input(0).and_then(|x| op.cast(x, DType::I64))?, op.optional_input(1)?);
    op.with_number(Compare::GreaterEqual, bins, 0.0)
        .and_then(|is_bin| op.push(Assert("a bin is negative"), &[is_bin]))?;
    let weights = match weights {
        Some(weights) => {
            op.cast(weights, if op.dtype(weights) == DType::F32 { DType::F32 } else { DType::F64 })?
        }
        None => op.integers(&[1])?,
    };
    let lens = [op.affine(bins, 1.0, 1.0)?, op.indices(2, "minlength")?];
    let len =
        op.join(extents![lens[0], lens[1]]).and_then(|lens| op.reduce(Reduction::Max, lens, &[0], true))?;
    tally(op, bins, weights, len).and_then(|counts| op.give(counts))
}

fn histogram(op: &mut SourceOp) -> Result<()> {
    let (x, weights, bins) =
        (op.input(0).and_then(|x| op.flat(x))?, op.optional_input(1)?, op.attr_or("bins", 100.0)?);
    let (x, range) = (op.cast(x, DType::F64)?, [op.attr_or("min", 0.0)?, op.attr_or("max", 0.0)?]);
    let [low, high] = [(Reduction::Min, range[0]), (Reduction::Max, range[1])].map(|(extreme, given)| {
        match range[0] == range[1] {
            true => op.reduce(extreme, x, &[], false),
            false => op.number_like(x, given),
        }
    });
    let (low, high) = (low?, high?);
    // A range of one value is widened by 1 each way.
    let slack = op.push(Compare::Equal, &[low, high]).and_then(|is_point| op.cast(is_point, DType::F64))?;
    let (low, high) = (op.sub(low, slack)?, op.add(high, slack)?);
    let (span, bounds) = (
        op.sub(high, low)?,
        [op.push(Compare::GreaterEqual, &[x, low])?, op.push(Compare::LessEqual, &[x, high])?],
    );
    let scaled = op
        .sub(x, low)
        .and_then(|offset| op.affine(offset, bins, 0.0))
        .and_then(|scaled| op.div(scaled, span))?;
    let at = op
        .with_number(Binary::Fmin, scaled, bins - 1.0)
        .and_then(|at| op.with_number(Binary::Fmax, at, 0.0))?;
    let (density, at, len) =
        (op.attr_or("density", false)?, op.cast(at, DType::I64)?, op.integers(&[bins as i64])?);
    let dtype = if weights.is_some() || density { DType::F32 } else { DType::I64 };
    let mut shares = op.push(Binary::And, &bounds).and_then(|is_inside| op.cast(is_inside, dtype))?;
    if let Some(weights) = weights {
        shares = op
            .flat(weights)
            .and_then(|weights| op.cast(weights, dtype))
            .and_then(|weights| op.mul(shares, weights))?;
    }
    let mut counts = tally(op, at, shares, len)?;
    if density {
        let (total, width) = (
            op.sum(counts, &[0])?,
            op.affine(span, bins.recip(), 0.0).and_then(|width| op.cast(width, dtype))?,
        );
        counts = op.mul(total, width).and_then(|area| op.div(counts, area))?;
    }
    op.give(counts)
}

fn viterbi(op: &mut SourceOp) -> Result<()> {
    let (operands, has_ends) = (op.inputs::<3>()?, op.attr_or("include_bos_eos_tag", true)?);
    op.emit_each(Viterbi { has_ends }, &operands)
}
