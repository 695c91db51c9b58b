//! Diagonals and triangles.

use phi::ops::{Binary, Compare, Index, NonZero, Reduction, Scatter};
use phi::{DType, Result, bail, shape};

use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| triangle(op, true)).pir(&["tril"]),
    Import::new(|op| triangle(op, false)).pir(&["triu"]).legacy(&["tril_triu"], &["X"]),
    Import::new(|op| triangle_indices(op, Compare::LessEqual)).both(&["tril_indices"], &[]).outputs(&["out"]),
    Import::new(|op| triangle_indices(op, Compare::GreaterEqual))
        .both(&["triu_indices"], &[])
        .outputs(&["out"]),
    Import::new(eye).both(&["eye"], &[]),
    Import::new(|op| diagonal(op).and_then(|y| op.give(y))).both(&["diagonal"], &["Input"]),
    Import::new(trace).both(&["trace"], &["Input"]),
    Import::new(diag).pir(&["diag"]).legacy(&["diag_v2", "diag"], &["X|Diagonal"]),
    Import::new(diag_embed).both(&["diag_embed"], &["Input"]),
    Import::new(fill_diagonal).both(&["fill_diagonal"], &["X"]),
];

/// Compares each element's diagonal, which is its column less its row, with an offset.
fn band(op: &mut SourceOp, [rows, columns]: [ValueId; 2], relation: Compare, offset: i64) -> Result<ValueId> {
    let (rows, columns) =
        (op.range(rows, 1).and_then(|rows| op.unsqueeze(rows, &[1]))?, op.range(columns, 1)?);
    op.affine(rows, 1.0, offset as f64).and_then(|shifted| op.push(relation, &[columns, shifted]))
}

/// Replaces the elements of the last two axes that are on such diagonals.
fn replace_band(op: &mut SourceOp, x: ValueId, relation: Compare, offset: i64, value: f64) -> Result<()> {
    let sides = [op.extent(x, -2)?, op.extent(x, -1)?];
    band(op, sides, relation, offset).and_then(|band| op.replace(x, band, value)).and_then(|y| op.give(y))
}

fn triangle(op: &mut SourceOp, is_lower: bool) -> Result<()> {
    let (x, offset, is_lower) = (op.input(0)?, op.attr_or("diagonal", 0)?, op.attr_or("lower", is_lower)?);
    replace_band(op, x, if is_lower { Compare::Greater } else { Compare::Less }, offset, 0.0)
}

fn fill_diagonal(op: &mut SourceOp) -> Result<()> {
    let (x, value, offset) = (op.input(0)?, op.attr_or("value", 0.0)?, op.attr_or("offset", 0)?);
    phi::enforce!(
        op.rank(x)? == 2 && !op.attr_or("wrap", false)?,
        Unimplemented,
        "only a matrix's one diagonal can be filled"
    );
    replace_band(op, x, Compare::Equal, offset, value)
}

fn triangle_indices(op: &mut SourceOp, relation: Compare) -> Result<()> {
    let (sides, offset) =
        ([op.indices(0, "rows|row")?, op.indices(1, "cols|col")?], op.attr_or("offset", 0)?);
    let (found, dtype) = (
        band(op, sides, relation, offset).and_then(|band| op.push(NonZero, &[band]))?,
        op.attr_or("dtype", DType::I64)?,
    );
    op.transpose(found, &[1, 0]).and_then(|y| op.cast(y, dtype)).and_then(|y| op.give(y))
}

fn eye(op: &mut SourceOp) -> Result<()> {
    let (rows, columns) = (op.indices(0, "num_rows")?, op.vector(1, "num_columns", DType::I64)?);
    let is_square =
        columns.and_then(|columns| op.fact(columns).integer().ok()?).is_some_and(|columns| columns < 0);
    let (columns, dtype) = (columns.filter(|_| !is_square).unwrap_or(rows), op.attr_or("dtype", DType::F32)?);
    band(op, [rows, columns], Compare::Equal, 0).and_then(|y| op.cast(y, dtype)).and_then(|y| op.give(y))
}

/// The rows and the columns of a diagonal of the last two axes.
fn diagonal_indices(op: &mut SourceOp, x: ValueId, offset: i64) -> Result<[ValueId; 2]> {
    let [down, across] = [offset.saturating_neg(), offset].map(|shift| shift.max(0) as f64);
    let (rows, columns) = (op.extent(x, -2)?, op.extent(x, -1)?);
    let room = [op.affine(rows, 1.0, -down)?, op.affine(columns, 1.0, -across)?];
    let steps = op.push(Binary::Minimum, &room).and_then(|len| op.range(len, 1))?;
    Ok([op.affine(steps, 1.0, down)?, op.affine(steps, 1.0, across)?])
}

/// The diagonal becomes the last axis.
pub(super) fn diagonal_of(op: &mut SourceOp, x: ValueId, axes: [i64; 2], offset: i64) -> Result<ValueId> {
    let x = op.move_axes(x, &axes, usize::MAX)?;
    let [rows, columns] = diagonal_indices(op, x, offset)?;
    op.push(Index { axis: -2 }, &[x, rows, columns])
}

fn diagonal(op: &mut SourceOp) -> Result<ValueId> {
    let (x, axes, offset) =
        (op.input(0)?, [op.attr_or("axis1", 0)?, op.attr_or("axis2", 1)?], op.attr_or("offset", 0)?);
    diagonal_of(op, x, axes, offset)
}

fn trace(op: &mut SourceOp) -> Result<()> {
    diagonal(op)
        .and_then(|diagonal| op.reduce(Reduction::Sum, diagonal, &[-1], false))
        .and_then(|y| op.give(y))
}

/// Matrices with the last axis as a diagonal.
fn embed(op: &mut SourceOp, x: ValueId, offset: i64, padding: f64) -> Result<ValueId> {
    let batch = op.shape_of(x).and_then(|shape| op.part(shape, 0, 0, -1))?;
    let side = op.extent(x, -1).and_then(|len| op.affine(len, 1.0, (offset as f64).abs()))?;
    let blank = op.full(op.dtype(x), extents![batch, side, side], padding)?;
    let [rows, columns] = diagonal_indices(op, blank, offset)?;
    op.push(Scatter { axis: -2, combine: None }, &[blank, x, rows, columns])
}

fn diag(op: &mut SourceOp) -> Result<()> {
    let (x, offset, padding) = (op.input(0)?, op.attr_or("offset", 0)?, op.attr_or("padding_value", 0.0)?);
    let result = match op.rank(x)? {
        0 | 1 => op.flat(x).and_then(|x| embed(op, x, offset, padding))?,
        2 => diagonal_of(op, x, [0, 1], offset)?,
        rank => bail!(InvalidArgument, "a tensor of rank {rank} is neither a vector nor a matrix"),
    };
    op.give(result)
}

fn diag_embed(op: &mut SourceOp) -> Result<()> {
    let (x, offset) = (op.input(0)?, op.attr_or("offset", 0)?);
    let (matrices, rank) = (embed(op, x, offset, 0.0)?, op.rank(x)? + 1);
    let axes = [shape::axis(op.attr_or("dim1", -2)?, rank)?, shape::axis(op.attr_or("dim2", -1)?, rank)?];
    let mut batch = 0..;
    let source =
        |axis| axes.iter().position(|&own| own == axis).map(|side| rank - 2 + side).or_else(|| batch.next());
    let order: Vec<_> = (0..rank).filter_map(source).collect();
    op.transpose(matrices, &order).and_then(|y| op.give(y))
}
