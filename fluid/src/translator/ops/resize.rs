//! Resizing and warping.

use phi::ops::{Border, Filter, GridSample, Interpolate, MatMul, Resample, Sampling, WithRank};
use phi::{DType, Layout, Result, bail, enforce};

use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const SLOTS: &[&str] = &["X", "OutSize", "SizeTensor", "Scale"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| interpolate(op, true))
        .pir(&["nearest_interp", "linear_interp", "bilinear_interp", "trilinear_interp", "bicubic_interp"])
        .legacy(
            &[
                "nearest_interp_v2",
                "linear_interp_v2",
                "bilinear_interp_v2",
                "trilinear_interp_v2",
                "bicubic_interp_v2",
            ],
            SLOTS,
        ),
    Import::new(|op| interpolate(op, false)).legacy(
        &["nearest_interp", "linear_interp", "bilinear_interp", "trilinear_interp", "bicubic_interp"],
        SLOTS,
    ),
    Import::new(grid_sample)
        .pir(&["grid_sample"])
        .legacy(&["grid_sampler"], &["X", "Grid"])
        .outputs(&["Output"]),
    Import::new(affine_grid).both(&["affine_grid"], &["Theta", "OutputShape"]).outputs(&["Output"]),
];

/// In the first version a scale only gives the size. Since then it also spaces the samples.
fn interpolate(op: &mut SourceOp, scale_spaces: bool) -> Result<()> {
    let (x, layout) = (op.input(0)?, op.attr_or("data_format|data_layout", Layout::Nchw)?);
    let (align_corners, align_mode) = (op.attr_or("align_corners", true)?, op.attr_or("align_mode", 1_i64)?);
    let (filter, axes) = match (&*op.attr::<String>("interp_method")?, align_mode == 0 && !align_corners) {
        ("nearest", _) => (Filter::Nearest, op.rank(x)?.saturating_sub(2).clamp(1, 3)),
        ("bicubic", _) => (Filter::Cubic, 2),
        (method @ ("linear" | "bilinear" | "trilinear"), is_centred) => {
            let axes = 1 + usize::from(method != "linear") + usize::from(method == "trilinear");
            (if is_centred { Filter::LinearHalfPixel } else { Filter::Linear }, axes)
        }
        (other, _) => bail!(InvalidArgument, "{other:?} is not a method of interpolation"),
    };
    let fixed = [op.attr_or("out_d", 0)?, op.attr_or("out_h", 0)?, op.attr_or("out_w", 0)?];
    let (whole_size, listed_size) = (op.vector(1, "", DType::I64)?, op.vector(2, "", DType::I64)?);
    // A listed size hides the scale, and one that is not positive is absent.
    let mut scale = op.vector(3, "scale", DType::F64)?.filter(|_| listed_size.is_none());
    let known = scale
        .and_then(|scale| op.fact(scale).value.clone())
        .map(|scale| scale.data::<f64>().map(<[_]>::to_vec))
        .transpose()?;
    scale.take_if(|_| {
        known.as_ref().is_some_and(|known| known.is_empty() || known.iter().any(|&factor| factor <= 0.0))
    });
    let mut size = listed_size.or(whole_size);
    if size.is_none() && scale.is_none() {
        size = Some(op.integers(&fixed[3 - axes..])?);
    }
    let unscaled = op.full(DType::F64, extents![axes as i64], 0.0)?;
    let scales = scale.map_or(Ok(unscaled), |scale| op.expand_like(scale, unscaled))?;
    let resample = |op: &mut SourceOp, size: Option<ValueId>, scales| {
        let size = size.map_or_else(|| op.integers(&vec![0; axes]), Ok)?;
        op.channels_first(x, layout, |op, x| {
            let resampled = op.push(Resample { filter, align_corners }, &[x, size, scales])?;
            op.push(WithRank(axes + 2), &[resampled])
        })
    };
    if !scale_spaces && scale.take().is_some() && size.is_none() {
        let shape = resample(op, None, scales).and_then(|model| op.shape_of(model))?;
        let first = if layout == Layout::Nchw { 2 } else { 1 };
        size = Some(op.part(shape, 0, first, first + axes as i64)?);
    }
    let sampling = match filter {
        _ if axes != 2 || !op.dtype(x).is_float() || (scale.is_some() && known.is_none()) => None,
        Filter::Nearest => Some(Sampling::Nearest),
        Filter::Linear => Some(Sampling::Bilinear),
        Filter::LinearHalfPixel => Some(Sampling::BilinearHalfPixel),
        Filter::Cubic => None,
    };
    let Some(sampling) = sampling else {
        return resample(op, size, if scale.is_some() { scales } else { unscaled }).and_then(|y| op.give(y));
    };
    let scale = scale.and(known).map(|known| [known[0] as f32, known[known.len() - 1] as f32]);
    op.emit(Interpolate { sampling, align_corners, scale, layout }, &[&[x], size.as_slice()].concat())
}

fn grid_sample(op: &mut SourceOp) -> Result<()> {
    let mode = op.attr_or("mode", "bilinear".to_owned())?;
    enforce!(
        ["bilinear", "nearest"].contains(&&*mode),
        InvalidArgument,
        "{mode:?} is not a mode of sampling"
    );
    let border = match &*op.attr_or("padding_mode", "zeros".to_owned())? {
        "zeros" => Border::Constant,
        "border" => Border::Replicate,
        "reflection" => Border::Reflect,
        other => bail!(InvalidArgument, "{other:?} is not a mode of padding"),
    };
    let (operands, align_corners) = (op.inputs::<2>()?, op.attr_or("align_corners", true)?);
    op.emit(GridSample { is_nearest: mode == "nearest", border, align_corners }, &operands)
}

/// Each matrix times every point's coordinates and a 1.
fn affine_grid(op: &mut SourceOp) -> Result<()> {
    let (theta, shape, align_corners) =
        (op.input(0)?, op.indices(1, "output_shape")?, op.attr_or("align_corners", true)?);
    // The result's declared rank is wrong if the shape is a tensor, but a matrix has a column for each axis but one.
    let columns = op.declared_operand(0).and_then(|theta| *theta.shape.last()?);
    let len = op.fact(shape).dims().map(|dims| dims[0]).or(columns.map(|columns| columns + 1)).unwrap_or(4);
    enforce!(len == 4 || len == 5, InvalidArgument, "the image's shape has {len} numbers, not 4 or 5");
    let (dtype, sides) = (op.dtype(theta), op.part(shape, 0, 2, i64::MAX)?);
    let ones = op.full(dtype, extents![sides], 1.0)?;
    let coordinate = |axis: usize| {
        let steps = op.positions(ones, axis as i64).and_then(|steps| op.cast(steps, dtype))?;
        let side = op.extent(ones, axis as i64).and_then(|side| op.cast(side, dtype))?;
        let span = op
            .affine(side, 1.0, -f64::from(align_corners))
            .and_then(|span| op.with_number(phi::ops::Binary::Maximum, span, 1.0))?;
        let share =
            op.affine(steps, 2.0, f64::from(!align_corners)).and_then(|doubled| op.div(doubled, span))?;
        op.affine(share, 1.0, -1.0)
            .and_then(|line| op.along(line, axis, len - 2))
            .and_then(|line| op.expand_like(line, ones))
    };
    let mut columns = (0..len - 2).rev().map(coordinate).collect::<Result<Vec<_>>>()?;
    columns.push(ones);
    let points = op.stack(&columns, -1).and_then(|points| op.flatten(points, 0, -2))?;
    let moved = op.push(MatMul { transpose: [false, true], ..MatMul::default() }, &[points, theta])?;
    op.reshape_to(moved, extents![0, sides, len as i64 - 2]).and_then(|grid| op.give(grid))
}
