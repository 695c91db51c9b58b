//! Prior boxes and anchors, and the coding of boxes against them.

use phi::ops::{Binary, BoxCoder, Function, PriorShape, Priors, YoloBox};
use phi::{Result, Scalar, bail, enforce, enforce_le};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const PRIORS: &[&str] = &["Boxes|Anchors", "Variances"];
/// A bound on what a file can have allocated by naming a few numbers.
const MAX_SHAPES: f64 = 65536.0;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(prior_box).both(&["prior_box"], &["Input", "Image"]).outputs(PRIORS),
    Import::new(density_prior_box).legacy(&["density_prior_box"], &["Input", "Image"]).outputs(PRIORS),
    Import::new(anchors).both(&["anchor_generator"], &["Input"]).outputs(PRIORS),
    Import::new(box_coder)
        .both(&["box_coder"], &["PriorBox", "PriorBoxVar", "TargetBox"])
        .outputs(&["OutputBox"]),
    Import::new(overlap).legacy(&["iou_similarity"], &["X", "Y"]),
    Import::new(box_clip).both(&["box_clip"], &["Input", "ImInfo"]).outputs(&["Output"]),
    Import::new(yolo_box).both(&["yolo_box"], &["X", "ImgSize"]).outputs(&["Boxes", "Scores"]),
];

fn numbers(op: &mut SourceOp, name: &str) -> Result<Vec<f64>> {
    let numbers = op.attr_or(name, Vec::new())?;
    enforce_le!(numbers.len(), 256, ResourceExhausted, "{name:?} exceeds the limit of its length");
    Ok(numbers)
}

fn stretched(size: f64, ratio: f64) -> [f64; 2] {
    [size * ratio.sqrt(), size / ratio.sqrt()]
}

fn variances(op: &mut SourceOp, model: ValueId, name: &str) -> Result<ValueId> {
    let values: Vec<Scalar> = op.attr(name)?;
    op.constant(op.dtype(model), &[4], values)
}

fn bind_priors(op: &mut SourceOp, priors: Priors, operands: &[ValueId]) -> Result<()> {
    let mut boxes = op.push(priors, operands)?;
    if op.attr_or("flatten_to_2d", false)? {
        boxes = op.flatten(boxes, 0, 2)?;
    }
    let variances =
        variances(op, boxes, "variances").and_then(|variances| op.expand_like(variances, boxes))?;
    op.bind_each(&[boxes, variances])
}

fn over_image(op: &mut SourceOp, shapes: Vec<PriorShape>) -> Result<()> {
    let (step, offset) =
        ([op.attr_or("step_w", 0.0)?, op.attr_or("step_h", 0.0)?], [op.attr_or("offset", 0.5)?; 2]);
    let priors = Priors {
        shapes,
        step: Some(step).filter(|step| !step.contains(&0.0)),
        offset,
        clips: op.attr_or("clip", true)?,
    };
    op.inputs::<2>().and_then(|operands| bind_priors(op, priors, &operands))
}

fn prior_box(op: &mut SourceOp) -> Result<()> {
    let (smallest, largest, flips) =
        (numbers(op, "min_sizes")?, numbers(op, "max_sizes")?, op.attr_or("flip", true)?);
    enforce!(
        largest.is_empty() || largest.len() == smallest.len(),
        InvalidArgument,
        "there is not one largest size for each smallest"
    );
    let mut ratios = vec![1.0_f64];
    for ratio in numbers(op, "aspect_ratios")? {
        if ratios.iter().all(|known| (known - ratio).abs() >= 1e-6) {
            ratios.extend([ratio].into_iter().chain(flips.then(|| ratio.recip())));
        }
    }
    let largest_at = if op.attr_or("min_max_aspect_ratios_order", false)? { 1 } else { ratios.len() };
    let of_size = |(index, &size): (usize, &f64)| {
        let mut sizes: Vec<_> = ratios.iter().map(|&ratio| stretched(size, ratio)).collect();
        sizes.splice(largest_at..largest_at, largest.get(index).map(|largest| [(size * largest).sqrt(); 2]));
        sizes.into_iter().map(|size| PriorShape { size, cell: None })
    };
    over_image(op, smallest.iter().enumerate().flat_map(of_size).collect())
}

fn density_prior_box(op: &mut SourceOp) -> Result<()> {
    let (sizes, ratios, densities) =
        (numbers(op, "fixed_sizes")?, numbers(op, "fixed_ratios")?, numbers(op, "densities")?);
    let count = densities.iter().map(|density| density * density * ratios.len() as f64).sum::<f64>();
    enforce_le!(
        count,
        MAX_SHAPES,
        ResourceExhausted,
        "the number of boxes at one position exceeds the limit"
    );
    let mut shapes = Vec::new();
    for (size, cells) in sizes.into_iter().zip(densities.into_iter().map(|density| density as usize)) {
        for &ratio in &ratios {
            let shape = |cell| PriorShape {
                size: stretched(size, ratio),
                cell: Some(([cell % cells, cell / cells], cells)),
            };
            shapes.extend((0..cells * cells).map(shape));
        }
    }
    over_image(op, shapes)
}

/// Anchors are in whole pixels, so a box includes its last one.
fn anchors(op: &mut SourceOp) -> Result<()> {
    let (sizes, ratios, offset) =
        (numbers(op, "anchor_sizes")?, numbers(op, "aspect_ratios")?, op.attr_or("offset", 0.5)?);
    let Ok(step) = <[f64; 2]>::try_from(op.attr_or("stride", vec![16.0; 2])?) else {
        bail!(InvalidArgument, "the stride is not a pair")
    };
    let shape = |ratio: f64, size: f64| {
        let width = (step[0] * step[1] / ratio).sqrt().round();
        PriorShape {
            size: [size / step[0] * width - 1.0, size / step[1] * (width * ratio).round() - 1.0],
            cell: None,
        }
    };
    let shapes =
        ratios.into_iter().flat_map(|ratio| sizes.iter().map(move |&size| shape(ratio, size))).collect();
    let priors = Priors {
        shapes,
        step: Some(step),
        offset: step.map(|step| offset * (step - 1.0) / step),
        clips: false,
    };
    op.input(0).and_then(|map| bind_priors(op, priors, &[map]))
}

fn offset(op: &mut SourceOp) -> Result<f64> {
    Ok(f64::from(!op.attr_or("box_normalized", true)?))
}

fn box_coder(op: &mut SourceOp) -> Result<()> {
    let (priors, own, target, offset, axis) =
        (op.input(0)?, op.optional_input(1)?, op.input(2)?, offset(op)?, op.attr_or("axis", 0)?);
    let variances = match own {
        _ if numbers(op, "variance")?.is_empty() && own.is_none() => op.number_like(priors, 1.0)?,
        Some(own) => own,
        None => variances(op, priors, "variance")?,
    };
    match &*op.attr_or("code_type", "encode_center_size".to_owned())? {
        "encode_center_size" => op
            .push(BoxCoder::Encode { offset }, &[priors, target])
            .and_then(|codes| op.emit(Binary::Divide, &[codes, variances])),
        "decode_center_size" => {
            let variances =
                if own.is_some() && axis != 0 { op.unsqueeze(variances, &[1])? } else { variances };
            op.mul(target, variances)
                .and_then(|codes| op.emit(BoxCoder::Decode { offset, axis }, &[priors, codes]))
        }
        other => bail!(InvalidArgument, "{other:?} is not a way to code boxes"),
    }
}

fn overlap(op: &mut SourceOp) -> Result<()> {
    let ([x, y], offset) = (op.inputs()?, offset(op)?);
    op.emit(BoxCoder::Overlap { offset }, &[y, x])
}

/// Only LoD could tell which of several images a box belongs to, so there must be one.
fn box_clip(op: &mut SourceOp) -> Result<()> {
    let [boxes, info] = op.inputs()?;
    let (info, order) = (op.reshape(info, &[3])?, op.integers(&[1, 0, 1, 0])?);
    let (sides, scale) = (op.push(phi::ops::Index { axis: 0 }, &[info, order])?, op.item(info, 0, 2)?);
    let limits = op
        .div(sides, scale)
        .and_then(|sides| op.function(Function::Round, sides))
        .and_then(|sides| op.affine(sides, 1.0, -1.0))?;
    op.push(Binary::Minimum, &[boxes, limits])
        .and_then(|y| op.with_number(Binary::Maximum, y, 0.0))
        .and_then(|y| op.give(y))
}

fn yolo_box(op: &mut SourceOp) -> Result<()> {
    let (sizes, share) = (numbers(op, "anchors")?, op.attr_or("iou_aware_factor", 0.5)?);
    let (anchors, []) = sizes.as_chunks() else { bail!(InvalidArgument, "the anchors are not pairs") };
    let yolo = YoloBox {
        anchors: anchors.into(),
        classes: op.attr_or("class_num", 1)?,
        threshold: op.attr_or("conf_thresh", 0.01)?,
        downsampling: op.attr_or("downsample_ratio", 32.0)?,
        clips: op.attr_or("clip_bbox", true)?,
        stretch: op.attr_or("scale_x_y", 1.0)?,
        overlap_share: op.attr_or("iou_aware", false)?.then_some(share),
    };
    op.inputs::<2>().and_then(|operands| op.emit_each(yolo, &operands))
}
