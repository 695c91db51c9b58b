//! Convolutions. Those over three axes become ones over two, and so get the tuned kernels.

use phi::ops::{Binary, Border, Conv2d, Conv2dTranspose, DeformedPatches, Epilogue, Index, Scatter};
use phi::{DType, Layout, Result, bail};

use super::window::{Slide, counts, layout, slides, window};
use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const OPERANDS: &[&str] = &["Input", "Filter"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| {
        conv2d(op).and_then(|conv| op.inputs::<2>().and_then(|operands| op.emit(conv, &operands)))
    })
    .both(&["conv2d", "depthwise_conv2d"], OPERANDS)
    .outputs(&["Output"]),
    Import::new(transposed)
        .both(&["conv2d_transpose", "depthwise_conv2d_transpose"], OPERANDS)
        .outputs(&["Output"]),
    Import::new(depthwise_with_bias).pir(&["depthwise_conv2d_bias"]),
    Import::new(conv3d).both(&["conv3d"], OPERANDS).outputs(&["Output"]),
    Import::new(conv3d_transpose).both(&["conv3d_transpose"], OPERANDS).outputs(&["Output"]),
    Import::new(deformable)
        .pir(&["deformable_conv"])
        .legacy(&["deformable_conv", "deformable_conv_v1"], &["Input", "Offset", "Filter", "Mask"])
        .outputs(&["Output"])
        .ignoring(&["im2col_step"]),
    Import::new(unfold).both(&["unfold"], &["X"]).outputs(&["Y"]),
    Import::new(fold).both(&["fold"], &["X"]).outputs(&["Y"]),
];

fn plain(slides: [Slide; 2], groups: usize) -> Conv2d {
    Conv2d { window: window(slides), groups, layout: Layout::Nchw, epilogue: Epilogue::default() }
}

pub(super) fn conv2d(op: &mut SourceOp) -> Result<Conv2d> {
    Ok(Conv2d { layout: layout(op)?, ..plain(slides(op)?, op.attr_or("groups", 1)?) })
}

fn depthwise_with_bias(op: &mut SourceOp) -> Result<()> {
    let (conv, operands, bias) = (conv2d(op)?, op.inputs::<2>()?, op.optional_input(2)?);
    op.emit(
        Conv2d { epilogue: Epilogue { bias: bias.is_some(), ..conv.epilogue }, ..conv },
        &[&operands, bias.as_slice()].concat(),
    )
}

fn if_given<const N: usize>(name: &str, numbers: &[i64]) -> Result<Option<[u32; N]>> {
    (!numbers.is_empty()).then(|| counts(name, numbers)).transpose()
}

/// The operator, for any output size.
pub(super) fn conv2d_transpose(
    op: &mut SourceOp,
) -> Result<impl Fn(&[i64]) -> Result<Conv2dTranspose> + use<>> {
    let Conv2d { window, groups, layout, epilogue } = conv2d(op)?;
    let output_padding =
        if_given("output_padding", &op.attr_or("output_padding", Vec::new())?)?.unwrap_or([0; 2]);
    Ok(move |size: &[i64]| {
        Ok(Conv2dTranspose {
            window,
            output_padding,
            output_size: if_given("output_size", size)?,
            groups,
            layout,
            epilogue,
        })
    })
}

fn transposed(op: &mut SourceOp) -> Result<()> {
    let (build, operands) = (conv2d_transpose(op)?, op.inputs::<2>()?);
    op.with_numbers(2, "output_size", &[], &operands, build).and_then(|results| op.give(results[0]))
}

/// The extents of a filter from axis 2 on.
fn filter_size<const N: usize>(op: &SourceOp, filter: ValueId, position: usize) -> Result<[usize; N]> {
    let declared = op.declared_operand(position).map(|declared| &declared.shape);
    let known = |shape: &phi::shape::Shape| {
        shape.get(2..)?.iter().copied().collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    let Some(size) = op.fact(filter).shape.as_ref().and_then(known).or(declared.and_then(known)) else {
        bail!(InvalidArgument, "{} is not a filter of known size over {N} axes", op.fact(filter))
    };
    Ok(size)
}

/// Splits the first axis into the batch of `model` and the depth, and brings the channels before that.
fn unstack_depth(op: &mut SourceOp, planes: ValueId, model: ValueId, depth: ValueId) -> Result<ValueId> {
    let (batch, rest) =
        (op.extent(model, 0)?, op.shape_of(planes).and_then(|shape| op.part(shape, 0, 1, 4))?);
    op.reshape_to(planes, extents![batch, depth, rest]).and_then(|volume| op.move_axes(volume, &[2], 1))
}

/// The taps in depth become channels, and the windows in depth become a batch.
fn conv3d(op: &mut SourceOp) -> Result<()> {
    let ([x, filter], [deep, rows, columns], layout) = (op.inputs()?, slides(op)?, layout(op)?);
    let ([taps, ..], groups) =
        (filter_size::<3>(op, filter, 1)?.map(|taps| taps as i64), op.attr_or("groups", 1)?);
    let result = op.channels_first(x, layout, |op, x| {
        let padded = deep.sides(op, x, 2, taps).and_then(|sides| {
            op.pad(
                x,
                2,
                &[crate::translator::geometry::Margins::new(sides[0], sides[1])],
                Border::Constant,
                0.0,
            )
        })?;
        let index = deep.cover(op, padded, 2, taps)?;
        let slabs =
            op.push(Index { axis: 2 }, &[padded, index]).and_then(|slabs| op.move_axes(slabs, &[3], 1))?;
        let operands =
            [op.flatten(slabs, 2, 3).and_then(|slabs| op.flatten(slabs, 0, 1))?, op.flatten(filter, 1, 2)?];
        let (planes, depth) = (op.push(plain([rows, columns], groups), &operands)?, op.extent(index, 1)?);
        unstack_depth(op, planes, x, depth)
    })?;
    op.give(result)
}

/// Each plane gives one for every tap in depth, and those that land on the same depth are added.
fn conv3d_transpose(op: &mut SourceOp) -> Result<()> {
    let ([x, filter], [deep, rows, columns], layout) = (op.inputs()?, slides(op)?, layout(op)?);
    let ([taps, ..], groups) =
        (filter_size::<3>(op, filter, 1)?.map(|taps| taps as i64), op.attr_or("groups", 1)?);
    let [extra, extra_rows, extra_columns] =
        if_given("output_padding", &op.attr_or("output_padding", Vec::new())?)?.unwrap_or([0; 3]);
    let size: Option<[u32; 3]> = if_given("output_size", &op.known(2, "output_size")?.unwrap_or_default())?;
    let (output_padding, output_size) =
        ([extra_rows, extra_columns], size.map(|[_, height, width]| [height, width]));
    let conv = Conv2dTranspose {
        window: window([rows, columns]),
        output_padding,
        output_size,
        groups,
        layout: Layout::Nchw,
        epilogue: Epilogue::default(),
    };
    let result = op.channels_first(x, layout, |op, x| {
        let operands = [
            op.move_axes(x, &[2], 1).and_then(|planes| op.flatten(planes, 0, 1))?,
            op.flatten(filter, 1, 2)?,
        ];
        let (planes, depth, batch) = (op.push(conv, &operands)?, op.extent(x, 2)?, op.extent(x, 0)?);
        let (volume, area) = (
            unstack_depth(op, planes, x, depth)?,
            op.shape_of(planes).and_then(|shape| op.part(shape, 0, 2, 4))?,
        );
        let channels = op.extent(filter, 1).and_then(|per_group| op.affine(per_group, groups as f64, 0.0))?;
        let (parts, stride) =
            (op.reshape_to(volume, extents![0, channels, taps, depth, area])?, f64::from(deep.stride));
        let starts = op.range(depth, 1).and_then(|steps| op.affine(steps, stride, 0.0))?;
        let full = op.affine(depth, stride, (taps - 1) as f64 * f64::from(deep.dilation) + 1.0 - stride)?;
        let operands = [
            op.full(op.dtype(x), extents![batch, channels, full, area], 0.0)?,
            parts,
            op.taps(starts, taps, deep.dilation.into())?,
        ];
        let sums = op.push(Scatter { axis: 2, combine: Some(Binary::Add) }, &operands)?;
        let [before, after] = deep.sides(op, x, 2, taps)?;
        let (before, after) = (op.join(&[before])?, op.join(&[after])?);
        let added = match size {
            Some([wanted, ..]) => {
                op.sub(before, full).and_then(|short| op.affine(short, 1.0, wanted.into()))?
            }
            None => op.affine(after, -1.0, extra.into())?,
        };
        op.affine(before, -1.0, 0.0).and_then(|removed| {
            op.pad(
                sums,
                2,
                &[crate::translator::geometry::Margins::new(removed, added)],
                Border::Constant,
                0.0,
            )
        })
    })?;
    op.give(result)
}

fn deformable(op: &mut SourceOp) -> Result<()> {
    let ([x, offsets, filter], mask) = (op.inputs()?, op.optional_input(3)?);
    let sampler = DeformedPatches {
        window: window(slides(op)?),
        size: filter_size(op, filter, 2)?,
        groups: op.attr_or("deformable_groups", 1)?,
    };
    let operands =
        [op.push(sampler, &[&[x, offsets], mask.as_slice()].concat())?, op.reshape(filter, &[0, -1, 1, 1])?];
    let groups = op.attr_or("groups", 1)?;
    op.emit(plain([Slide::STILL; 2], groups), &operands)
}

/// The taps of a patch, its windows, and the padding, which these two operators list as top, left, bottom, right.
#[allow(clippy::type_complexity)]
fn patches(op: &mut SourceOp) -> Result<([i64; 2], [Slide; 2], [[i64; 2]; 2])> {
    let (size, slides) =
        (counts::<2>("kernel_sizes", &op.attr::<Vec<i64>>("kernel_sizes")?)?, slides::<2>(op)?);
    let sides = match op.attr::<Vec<i64>>("paddings")?[..] {
        [top, left, bottom, right] => [[top, bottom], [left, right]],
        _ => slides.map(|slide| slide.padding.unwrap_or_default().map(i64::from)),
    };
    Ok((size.map(i64::from), slides, sides))
}

/// The rows and the columns of every patch, which broadcast to `[taps down, taps across, down, across]`.
fn patch_indices(
    op: &mut SourceOp,
    padded: ValueId,
    size: [i64; 2],
    slides: [Slide; 2],
) -> Result<[ValueId; 2]> {
    let (rows, columns) =
        (slides[0].cover(op, padded, 2, size[0])?, slides[1].cover(op, padded, 3, size[1])?);
    Ok([op.unsqueeze(rows, &[1, 3])?, op.unsqueeze(columns, &[0, 2])?])
}

fn unfold(op: &mut SourceOp) -> Result<()> {
    let (x, (size, slides, sides)) = (op.input(0)?, patches(op)?);
    let padded = op.pad(
        x,
        2,
        &sides.map(|pair| crate::translator::geometry::Margins::new(pair[0], pair[1])),
        Border::Constant,
        0.0,
    )?;
    let [rows, columns] = patch_indices(op, padded, size, slides)?;
    let patches = op.push(Index { axis: 2 }, &[padded, rows, columns])?;
    op.flatten(patches, 4, 5).and_then(|patches| op.flatten(patches, 1, 3)).and_then(|y| op.give(y))
}

fn fold(op: &mut SourceOp) -> Result<()> {
    let (x, (size, slides, sides)) = (op.input(0)?, patches(op)?);
    let output = counts::<2>("output_sizes", &op.attr::<Vec<i64>>("output_sizes")?)?;
    let [height, width] = [0, 1].map(|axis| i64::from(output[axis]) + sides[axis][0] + sides[axis][1]);
    let channels = op
        .extent(x, 1)
        .and_then(|all| op.with_number(Binary::Divide, all, size[0] as f64 * size[1] as f64))?;
    let (batch, dtype): (_, DType) = (op.extent(x, 0)?, op.dtype(x));
    let blank = op.full(dtype, extents![batch, channels, height, width], 0.0)?;
    let [rows, columns] = patch_indices(op, blank, size, slides)?;
    let model = op.push(Index { axis: 2 }, &[blank, rows, columns])?;
    let parts = op.reshape_like(x, model)?;
    let sums = op.push(Scatter { axis: 2, combine: Some(Binary::Add) }, &[blank, parts, rows, columns])?;
    op.pad(
        sums,
        2,
        &sides.map(|pair| crate::translator::geometry::Margins::new(-pair[0], -pair[1])),
        Border::Constant,
        0.0,
    )
    .and_then(|y| op.give(y))
}
