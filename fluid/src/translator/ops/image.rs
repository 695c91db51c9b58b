//! Convolution, pooling and resizing.

use phi::ops::{
    Conv2d, Conv2dTranspose, Epilogue, Interpolate, Padding, Pool2d, PoolRegion, Pooling, Sampling, Window,
};
use phi::{DType, Layout, Result, bail, error};

use super::{Import, SourceOp, apply};

const INTERPOLATE_SLOTS: &[&str] = &["X", "OutSize", "SizeTensor", "Scale"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| conv2d(op).and_then(|conv| filter(op, conv)))
        .pir(&["conv2d", "depthwise_conv2d"])
        .legacy(&["conv2d", "depthwise_conv2d"], &["Input", "Filter"])
        .outputs(&["Output"]),
    Import::new(|op| conv2d_transpose(op, 2).and_then(|conv| filter(op, conv)))
        .pir(&["conv2d_transpose", "depthwise_conv2d_transpose"])
        .legacy(&["conv2d_transpose", "depthwise_conv2d_transpose"], &["Input", "Filter"])
        .outputs(&["Output"]),
    Import::new(|op| pool2d(op, 1).and_then(|pool| apply(op, pool)))
        .pir(&["pool2d"])
        .legacy(&["pool2d"], &["X"]),
    Import::new(interpolate)
        .pir(&["nearest_interp", "bilinear_interp"])
        .legacy(&["nearest_interp_v2", "bilinear_interp_v2"], INTERPOLATE_SLOTS)
        .ignoring(&["out_d"]),
];

/// A vertical and a horizontal count.
fn pair(name: &str, numbers: &[i64]) -> Result<[u32; 2]> {
    let counts = numbers.iter().map(|&number| u32::try_from(number).ok()).collect::<Option<Vec<_>>>();
    let pair = counts.and_then(|counts| counts.try_into().ok());
    pair.ok_or_else(|| error!(InvalidArgument, "{name:?} is {numbers:?}, not a pair of counts"))
}

fn window(op: &mut SourceOp) -> Result<Window> {
    let stride = pair("strides", &op.attr_or("strides", vec![1, 1])?)?;
    let dilation = pair("dilations", &op.attr_or("dilations", vec![1, 1])?)?;
    let sides = match op.attr_or("paddings", vec![0, 0])?[..] {
        [rows, columns] => [[rows; 2], [columns; 2]],
        [top, bottom, left, right] => [[top, bottom], [left, right]],
        ref other => bail!(InvalidArgument, "\"paddings\" has {} numbers, not 2 or 4", other.len()),
    };
    Ok(match &*op.attr_or("padding_algorithm", "EXPLICIT".to_owned())? {
        "EXPLICIT" => Window { stride, dilation, padding: Padding::Explicit(sides) },
        "VALID" => Window { stride, dilation, padding: Padding::Explicit([[0; 2]; 2]) },
        // Paddle drops the dilation here.
        "SAME" => Window { stride, dilation: [1, 1], padding: Padding::Same },
        other => bail!(InvalidArgument, "{other:?} is not a padding algorithm"),
    })
}

fn layout(op: &mut SourceOp) -> Result<Layout> {
    op.attr_or("data_format|data_layout", Layout::Nchw)
}

fn filter(op: &mut SourceOp, convolution: impl phi::Op) -> Result<()> {
    op.inputs::<2>().and_then(|operands| op.emit(convolution, &operands))
}

pub(super) fn conv2d(op: &mut SourceOp) -> Result<Conv2d> {
    let (window, groups, layout) = (window(op)?, op.attr_or("groups", 1)?, layout(op)?);
    Ok(Conv2d { window, groups, layout, epilogue: Epilogue::default() })
}

pub(super) fn conv2d_transpose(op: &mut SourceOp, size_position: usize) -> Result<Conv2dTranspose> {
    let (window, groups, layout) = (window(op)?, op.attr_or("groups", 1)?, layout(op)?);
    let if_given = |name, numbers: Vec<i64>| (!numbers.is_empty()).then(|| pair(name, &numbers)).transpose();
    let output_padding =
        if_given("output_padding", op.attr_or("output_padding", Vec::new())?)?.unwrap_or([0; 2]);
    let output_size = if_given("output_size", op.known(size_position, "output_size")?.unwrap_or_default())?;
    Ok(Conv2dTranspose { window, output_padding, output_size, groups, layout, epilogue: Epilogue::default() })
}

pub(super) fn pool2d(op: &mut SourceOp, size_position: usize) -> Result<Pool2d> {
    let (window, layout) = (window(op)?, layout(op)?);
    let size = op.known(size_position, "kernel_size|ksize")?.unwrap_or_default();
    let (adaptive, ceil) = (op.attr_or("adaptive", false)?, op.attr_or("ceil_mode", false)?);
    let region = match op.attr_or("global_pooling", false)? {
        true => PoolRegion::Adaptive([1, 1]),
        false if adaptive => PoolRegion::Adaptive(pair("kernel_size", &size)?),
        false => PoolRegion::Sliding { size: pair("kernel_size", &size)?, window, ceil },
    };
    let pooling = match (&*op.attr::<String>("pooling_type")?, op.attr_or("exclusive", true)?) {
        ("max", _) => Pooling::Max,
        ("avg", true) => Pooling::Average,
        ("avg", false) => Pooling::AverageWithPadding,
        (other, _) => bail!(InvalidArgument, "{other:?} is not a kind of pooling"),
    };
    Ok(Pool2d { pooling, region, layout })
}

fn interpolate(op: &mut SourceOp) -> Result<()> {
    let (x, layout) = (op.input(0)?, layout(op)?);
    let (align_corners, align_mode) = (op.attr_or("align_corners", true)?, op.attr_or("align_mode", 1_i64)?);
    let sampling = match &*op.attr::<String>("interp_method")? {
        "nearest" => Sampling::Nearest,
        "bilinear" if align_mode == 0 && !align_corners => Sampling::BilinearHalfPixel,
        "bilinear" => Sampling::Bilinear,
        other => bail!(Unimplemented, "interpolation by {other:?} is unsupported"),
    };
    let fixed = [op.attr_or("out_h", 0)?, op.attr_or("out_w", 0)?];
    let (whole_size, listed_size) = (op.vector(1, "", DType::I64)?, op.vector(2, "", DType::I64)?);
    // A listed size hides the scale. Beside any other size the scale still spaces the samples.
    let scale = match op.known::<f32>(3, "scale")?.unwrap_or_default()[..] {
        _ if listed_size.is_some() => None,
        [] => None,
        [both] => Some([both; 2]),
        [rows, columns] => Some([rows, columns]),
        ref other => bail!(InvalidArgument, "the scale has {} numbers, not 1 or 2", other.len()),
    };
    let scale = scale.filter(|scale| scale.iter().all(|&factor| factor > 0.0));
    let size = match listed_size.or(whole_size) {
        None if scale.is_none() => Some(op.integers(&fixed)?),
        size => size,
    };
    let operands: Vec<_> = [x].into_iter().chain(size).collect();
    op.emit(Interpolate { sampling, align_corners, scale, layout }, &operands)
}
