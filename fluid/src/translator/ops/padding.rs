//! Padding, cropping, and the shuffles of pixels and channels.

use phi::ops::{Binary, Border, Concat, Pad, Slice};
use phi::{DType, Layout, Result, bail, enforce_ge};

use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(pad).both(&["pad"], &["X"]),
    Import::new(|op| pad_image(op, &[2, 1, 0])).both(&["pad3d"], &["X", "Paddings"]),
    Import::new(|op| pad_image(op, &[0, 1])).legacy(&["pad2d"], &["X", "Paddings"]),
    Import::new(crop)
        .pir(&["crop"])
        .legacy(&["crop_tensor", "crop"], &["X", "Shape|ShapeTensor", "Offsets|OffsetsTensor", "Y"]),
    Import::new(|op| shuffle(op, "upscale_factor", pixel_shuffle)).both(&["pixel_shuffle"], &["X"]),
    Import::new(|op| shuffle(op, "downscale_factor", pixel_unshuffle)).both(&["pixel_unshuffle"], &["X"]),
    Import::new(|op| shuffle(op, "groups|group", channel_shuffle))
        .both(&["channel_shuffle", "shuffle_channel"], &["X"]),
    Import::new(|op| shuffle(op, "seg_num", temporal_shift)).both(&["temporal_shift"], &["X"]),
];

fn pad(op: &mut SourceOp) -> Result<()> {
    let (x, sides): (_, Vec<i64>) = (op.input(0)?, op.attr("paddings")?);
    let side = |side: usize| sides.iter().copied().skip(side).step_by(2).collect::<Vec<_>>();
    let value = op.vector(1, "pad_value", op.dtype(x))?.map_or_else(|| op.number_like(x, 0.0), Ok)?;
    let operands = [x, op.integers(&side(0))?, op.integers(&side(1))?, value];
    op.emit(Pad(Border::Constant), &operands)
}

/// `pairs` has the place in the list of paddings of each axis after the channels.
fn pad_image(op: &mut SourceOp, pairs: &[i64]) -> Result<()> {
    let (x, all, layout) =
        (op.input(0)?, op.indices(1, "paddings")?, op.attr_or("data_format", Layout::Nchw)?);
    let border = match &*op.attr_or("mode", "constant".to_owned())? {
        "constant" => Border::Constant,
        "reflect" => Border::Reflect,
        "replicate" | "edge" => Border::Replicate,
        "circular" => Border::Circular,
        other => bail!(InvalidArgument, "{other:?} is not a mode of padding"),
    };
    let all = op.reshape(all, &[pairs.len() as i64, 2, 1])?;
    let pair = |&pair: &i64| {
        op.item(all, 0, pair).and_then(|pair| {
            Ok(crate::translator::geometry::Margins::new(op.item(pair, 0, 0)?, op.item(pair, 0, 1)?))
        })
    };
    let (sides, value) =
        (pairs.iter().map(pair).collect::<Result<Vec<_>>>()?, op.attr_or("pad_value|value", 0.0)?);
    op.pad(x, if layout == Layout::Nchw { 2 } else { 1 }, &sides, border, value).and_then(|y| op.give(y))
}

/// An extent of -1 takes all that is left.
fn crop(op: &mut SourceOp) -> Result<()> {
    let (x, given) = (op.input(0)?, op.vector(1, "shape", DType::I64)?);
    let (rank, whole) = (op.rank(x)?, op.shape_of(x)?);
    let shape = op.optional_input(3)?.map_or(Ok(given.unwrap_or(whole)), |model| op.shape_of(model))?;
    let starts = op
        .vector(2, "offsets", DType::I64)?
        .filter(|&starts| op.fact(starts).dims().is_none_or(|dims| dims[0] > 0));
    let starts = starts.map_or_else(|| op.integers(&vec![0; rank]), Ok)?;
    let (is_open, ends) = (op.with_number(phi::ops::Compare::Less, shape, 0.0)?, op.add(starts, shape)?);
    let operands =
        [x, starts, op.push(phi::ops::Select, &[is_open, whole, ends])?, op.integers(&vec![1; rank])?];
    op.emit(Slice { axes: (0..rank as i64).collect(), dropped: Vec::new() }, &operands)
}

type Shuffle = fn(&mut SourceOp, ValueId, i64, [ValueId; 3]) -> Result<ValueId>;

/// Gives the work a channels-first image, its factor, and its channels, height and width.
fn shuffle(op: &mut SourceOp, factor: &str, work: Shuffle) -> Result<()> {
    let (x, factor, layout) =
        (op.input(0)?, op.attr_or(factor, 1_u32)?, op.attr_or("data_format", Layout::Nchw)?);
    enforce_ge!(factor, 1, InvalidArgument, "the factor is too small");
    let result = op.channels_first(x, layout, |op, x| {
        let extents = [op.extent(x, 1)?, op.extent(x, 2)?, op.extent(x, 3)?];
        work(op, x, factor.into(), extents)
    })?;
    op.give(result)
}

fn divided(op: &mut SourceOp, extent: ValueId, by: i64) -> Result<ValueId> {
    op.with_number(Binary::Divide, extent, by as f64)
}

fn pixel_shuffle(
    op: &mut SourceOp,
    x: ValueId,
    by: i64,
    [channels, height, width]: [ValueId; 3],
) -> Result<ValueId> {
    let channels = divided(op, channels, by.saturating_mul(by))?;
    let blocks = op.reshape_to(x, extents![0, channels, by, by, height, width])?;
    let moved = op.transpose(blocks, &[0, 1, 4, 2, 5, 3])?;
    op.flatten(moved, 4, 5).and_then(|moved| op.flatten(moved, 2, 3))
}

fn pixel_unshuffle(
    op: &mut SourceOp,
    x: ValueId,
    by: i64,
    [_, height, width]: [ValueId; 3],
) -> Result<ValueId> {
    let (height, width) = (divided(op, height, by)?, divided(op, width, by)?);
    let blocks = op.reshape_to(x, extents![0, 0, height, by, width, by])?;
    op.transpose(blocks, &[0, 1, 3, 5, 2, 4]).and_then(|moved| op.flatten(moved, 1, 3))
}

fn channel_shuffle(
    op: &mut SourceOp,
    x: ValueId,
    groups: i64,
    [channels, height, width]: [ValueId; 3],
) -> Result<ValueId> {
    let per_group = divided(op, channels, groups)?;
    let grouped = op.reshape_to(x, extents![0, groups, per_group, height, width])?;
    op.transpose(grouped, &[0, 2, 1, 3, 4]).and_then(|moved| op.flatten(moved, 1, 2))
}

/// The first share of the channels comes from the frame before, and the second from the frame after.
fn temporal_shift(
    op: &mut SourceOp,
    x: ValueId,
    frames: i64,
    [channels, height, width]: [ValueId; 3],
) -> Result<ValueId> {
    let (clips, share) =
        (op.reshape_to(x, extents![-1, frames, channels, height, width])?, op.attr_or("shift_ratio", 0.25)?);
    let real = op.cast(channels, DType::F32)?;
    let [first, second] = [share, 2.0 * share]
        .map(|share| op.affine(real, share, 0.0).and_then(|end| op.cast(end, DType::I64)));
    let (first, second) = (first?, second?);
    let mut shifted = |start, end, by: i64| {
        op.part(clips, 2, start, end).and_then(|part| {
            op.pad(part, 1, &[crate::translator::geometry::Margins::new(by, -by)], Border::Constant, 0.0)
        })
    };
    let [start, first, second, end] = *extents![0, first, second, channels];
    let parts = [shifted(start, first, 1)?, shifted(first, second, -1)?, shifted(second, end, 0)?];
    op.push(Concat { axis: 2 }, &parts).and_then(|clips| op.flatten(clips, 0, 1))
}
