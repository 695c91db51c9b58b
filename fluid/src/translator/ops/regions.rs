//! Choosing boxes, and pooling what is inside them.

use phi::ops::{
    Assert, Binary, Compare, Concat, Function, Index, MulticlassNms, Nms, NonZero, Proposals, Reduction,
    RegionPool, RegionPooling, Scatter, Sort, Suppression, Unary,
};
use phi::{DType, Result, enforce};

use super::index::owners;
use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const NMS_SLOTS: &[&str] = &["BBoxes", "Scores", "RoisNum"];
const DETECTIONS: &[&str] = &["Out", "Index", "NmsRoisNum|RoisNum"];
const REGION_SLOTS: &[&str] = &["X", "ROIs", "RoisNum"];
const PROPOSAL_SLOTS: &[&str] = &["Scores", "BboxDeltas", "ImShape|ImInfo", "Anchors", "Variances"];
const PROPOSALS: &[&str] = &["RpnRois", "RpnRoiProbs", "RpnRoisNum"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(nms).both(&["nms"], &["Boxes"]).outputs(&["KeepBoxesIdxs"]),
    Import::new(|op| greedy(op, false))
        .pir(&["multiclass_nms3"])
        .legacy(&["multiclass_nms3", "multiclass_nms2"], NMS_SLOTS)
        .outputs(DETECTIONS),
    Import::new(|op| greedy(op, true)).legacy(&["multiclass_nms"], NMS_SLOTS),
    Import::new(matrix_nms).both(&["matrix_nms"], NMS_SLOTS).outputs(DETECTIONS),
    Import::new(|op| proposals(op, false))
        .pir(&["generate_proposals"])
        .legacy(&["generate_proposals_v2"], PROPOSAL_SLOTS)
        .outputs(PROPOSALS),
    Import::new(|op| proposals(op, true)).legacy(&["generate_proposals"], PROPOSAL_SLOTS).outputs(PROPOSALS),
    Import::new(distribute).both(&["distribute_fpn_proposals"], &["FpnRois", "RoisNum"]).outputs(&[
        "MultiFpnRois",
        "MultiLevelRoIsNum",
        "RestoreIndex",
    ]),
    Import::new(collect)
        .both(&["collect_fpn_proposals"], &["MultiLevelRois", "MultiLevelScores", "MultiLevelRoIsNum"])
        .outputs(&["FpnRois", "RoisNum"]),
    Import::new(roi_align).both(&["roi_align"], REGION_SLOTS),
    Import::new(|op| pool(op, RegionPooling::Max)).both(&["roi_pool"], REGION_SLOTS),
    Import::new(|op| pool(op, RegionPooling::PositionSensitive))
        .both(&["psroi_pool"], REGION_SLOTS)
        .ignoring(&["output_channels"]),
];

const ASCENDING: Sort = Sort { axis: 0, descending: false };

fn nms(op: &mut SourceOp) -> Result<()> {
    let threshold = op.attr_or("threshold|iou_threshold", 1.0)?;
    op.emit_unary(Nms { threshold })
}

/// A negative one is none.
fn limit(op: &mut SourceOp, name: &str) -> Result<Option<usize>> {
    Ok(op.attr::<i64>(name)?.try_into().ok())
}

fn detect(op: &mut SourceOp, suppression: Suppression, marks_nothing: bool) -> Result<()> {
    let nms = MulticlassNms {
        suppression,
        score_threshold: op.attr::<f32>("score_threshold")?.into(),
        per_class: limit(op, "nms_top_k")?,
        per_image: limit(op, "keep_top_k")?,
        background: op.attr_or("background_label", 0)?,
        offset: f64::from(!op.attr_or("normalized", true)?),
        marks_nothing,
    };
    let operands = [&op.inputs::<2>()?, op.optional_input(2)?.as_slice()].concat();
    op.emit_each(nms, &operands)
}

fn greedy(op: &mut SourceOp, marks_nothing: bool) -> Result<()> {
    let suppression = Suppression::Greedy {
        threshold: op.attr_or("nms_threshold", 0.3)?,
        eta: op.attr_or("nms_eta", 1.0)?,
    };
    detect(op, suppression, marks_nothing)
}

fn matrix_nms(op: &mut SourceOp) -> Result<()> {
    let (threshold, sigma) = (op.attr_or("post_threshold", 0.0)?, op.attr_or("gaussian_sigma", 2.0)?);
    let sigma = op.attr_or("use_gaussian", false)?.then_some(sigma);
    detect(op, Suppression::Matrix { threshold, sigma }, false)
}

fn proposals(op: &mut SourceOp, is_scaled: bool) -> Result<()> {
    let proposals = Proposals {
        before_suppression: limit(op, "pre_nms_top_n|pre_nms_topN")?.filter(|&count| count > 0),
        after_suppression: limit(op, "post_nms_top_n|post_nms_topN")?.filter(|&count| count > 0),
        threshold: op.attr("nms_thresh")?,
        eta: op.attr("eta")?,
        min_size: op.attr("min_size")?,
        offset: op.attr_or("pixel_offset", true)?.into(),
        is_scaled,
    };
    op.inputs::<5>().and_then(|operands| op.emit_each(proposals, &operands))
}

/// The image of each region. Without counts, which older programs kept in LoD, all belong to the first.
fn images_of(op: &mut SourceOp, regions: ValueId, counts: Option<ValueId>) -> Result<ValueId> {
    match counts {
        Some(counts) => owners(op, counts),
        None => op.extent(regions, 0).and_then(|len| op.full(DType::I64, extents![len], 0.0)),
    }
}

/// The inverse of [`owners`], shaped and typed like `model`.
fn counts_of(op: &mut SourceOp, images: ValueId, model: ValueId) -> Result<ValueId> {
    let operands = [op.affine(model, 0.0, 0.0)?, op.number_like(model, 1.0)?, images];
    op.push(Scatter { axis: 0, combine: Some(Binary::Add) }, &operands)
}

fn distribute(op: &mut SourceOp) -> Result<()> {
    let (regions, counts, offset) = (op.input(0)?, op.optional_input(1)?, op.attr_or("pixel_offset", true)?);
    let (lowest, highest, level, side): (i64, i64, f64, f64) =
        (op.attr("min_level")?, op.attr("max_level")?, op.attr("refer_level")?, op.attr("refer_scale")?);
    enforce!(
        0 <= lowest && lowest <= highest && highest < 64,
        InvalidArgument,
        "{lowest} to {highest} are not levels"
    );
    let corners = [op.part(regions, 1, 2, 4)?, op.part(regions, 1, 0, 2)?];
    let spans = op.push(Binary::Subtract, &corners)?;
    let (is_inverted, sides) =
        (op.with_number(Compare::Less, spans, 0.0)?, op.affine(spans, 1.0, offset.into())?);
    let area = op
        .replace(sides, is_inverted, 0.0)
        .and_then(|sides| op.reduce(Reduction::Product, sides, &[1], false))?;
    let ratio = op
        .push(Unary::Sqrt, &[area])
        .and_then(|size| op.with_number(Binary::Divide, size, side))
        .and_then(|ratio| op.affine(ratio, 1.0, 1e-6))?;
    let levels = op
        .function(Function::Log2, ratio)
        .and_then(|steps| op.affine(steps, 1.0, level))
        .and_then(|levels| op.function(Function::Floor, levels))?;
    let levels = op
        .with_number(Binary::Fmax, levels, lowest as f64)
        .and_then(|levels| op.with_number(Binary::Fmin, levels, highest as f64))?;
    let (images, mut parts, mut numbers) = (images_of(op, regions, counts)?, Vec::new(), Vec::new());
    for level in lowest..=highest {
        let own = op
            .with_number(Compare::Equal, levels, level as f64)
            .and_then(|is_own| op.push(NonZero, &[is_own]))
            .and_then(|own| op.flat(own))?;
        parts.push(op.push(Index { axis: 0 }, &[regions, own])?);
        if let Some(counts) = counts {
            numbers.push(
                op.push(Index { axis: 0 }, &[images, own])
                    .and_then(|images| counts_of(op, images, counts))?,
            );
        }
    }
    op.bind(0, &parts)?;
    if !numbers.is_empty() && !op.output_variables(1).is_empty() {
        op.bind(1, &numbers)?;
    }
    let restore =
        op.push_many(ASCENDING, &[levels]).and_then(|sorted| op.push_many(ASCENDING, &[sorted[1]]))?[1];
    op.bind_wanted(2, |op| op.cast(restore, DType::I32).and_then(|restore| op.unsqueeze(restore, &[1])))
}

/// The best regions of all levels, image by image.
fn collect(op: &mut SourceOp) -> Result<()> {
    let (regions, scores, counts, most) =
        (op.list(0)?, op.list(1)?, op.list(2)?, op.attr::<f64>("post_nms_topn|post_nms_topN")?);
    let images = regions
        .iter()
        .enumerate()
        .map(|(level, &own)| images_of(op, own, counts.get(level).copied()))
        .collect::<Result<Vec<_>>>()?;
    let [regions, scores, images] =
        [&regions[..], &scores, &images].map(|parts| op.push(Concat { axis: 0 }, parts));
    let (scores, images) = (op.flat(scores?)?, images?);
    let count = op.extent(scores, 0).and_then(|len| op.with_number(Binary::Minimum, len, most))?;
    let best = op.push_many(Sort { axis: 0, descending: true }, &[scores, count])?[1];
    let by_image =
        op.push(Index { axis: 0 }, &[images, best]).and_then(|images| op.push_many(ASCENDING, &[images]))?;
    op.push(Index { axis: 0 }, &[best, by_image[1]])
        .and_then(|order| op.emit(Index { axis: 0 }, &[regions?, order]))?;
    counts.first().map_or(Ok(()), |&model| op.bind_wanted(1, |op| counts_of(op, by_image[0], model)))
}

fn roi_align(op: &mut SourceOp) -> Result<()> {
    let samples = op.attr_or("sampling_ratio", -1_i64)?.try_into().ok().filter(|&samples| samples > 0);
    let is_aligned = op.attr_or("aligned", false)?;
    pool(op, RegionPooling::Align { samples, is_aligned })
}

fn pool(op: &mut SourceOp, pooling: RegionPooling) -> Result<()> {
    let ([x, regions], counts) = (op.inputs()?, op.optional_input(2)?);
    if counts.is_none() {
        let is_alone = op.extent(x, 0).and_then(|batch| op.with_number(Compare::Equal, batch, 1.0))?;
        op.push(
            Assert("the program does not count each image's regions, so it takes one image at a time"),
            &[is_alone],
        )?;
    }
    let (bins, scale) = (
        [op.attr_or("pooled_height", 1)?, op.attr_or("pooled_width", 1)?],
        op.attr_or("spatial_scale", 1.0)?,
    );
    images_of(op, regions, counts)
        .and_then(|images| op.emit(RegionPool { pooling, bins, scale }, &[x, regions, images]))
}
