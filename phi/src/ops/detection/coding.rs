//! Between boxes and what a network predicts for them.

use smallvec::smallvec;

use super::{box_counts, decode, overlap, shape, size};
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Wide, fill};
use crate::ops::{Op, PerResult, Shapes, Unary};
use crate::shape::{product, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// Relates each of some boxes to each prior. Operands: the priors, and the boxes or their codes.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum BoxCoder {
    /// Gives codes `[boxes, priors, 4]`.
    Encode { offset: f64 },
    /// Gives boxes for codes that have their priors along the axis `1 - axis`.
    Decode { offset: f64, axis: usize },
    /// Gives the intersection over the union, `[boxes, priors]`.
    Overlap { offset: f64 },
}

compare_attributes!(BoxCoder: Self::Encode { offset as bits }, Self::Decode { offset as bits, axis }, Self::Overlap { offset as bits });

impl Op for BoxCoder {
    fn name(&self) -> &'static str {
        if let Self::Overlap { .. } = self { "iou_similarity" } else { "box_coder" }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let priors = box_counts(inputs[0], 2)?[0];
        one(match *self {
            Self::Encode { .. } => shape([box_counts(inputs[1], 2)?[0], priors, Some(4)]),
            Self::Overlap { .. } => shape([box_counts(inputs[1], 2)?[0], priors]),
            Self::Decode { axis, .. } => {
                let codes = box_counts(inputs[1], 3)?;
                unify(codes[usize::from(axis == 0)], priors, "the codes do not fit the priors")?;
                shape([codes[0], codes[1], Some(4)])
            }
        })
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (priors, boxes, columns) =
            (Wide::<f64>::of(inputs[0])?, Wide::<f64>::of(inputs[1])?, outputs[0].dims()[1]);
        let (priors, boxes) = (priors.as_chunks::<4>().0, boxes.as_chunks::<4>().0);
        let pairs = boxes.iter().flat_map(|&own| priors.iter().map(move |&prior| (own, prior)));
        match *self {
            Self::Overlap { offset } => {
                fill(&mut outputs[0], pairs.map(|(own, prior)| overlap(own, prior, offset)))
            }
            Self::Encode { offset } => fill(
                &mut outputs[0],
                pairs.flat_map(|(own, prior)| {
                    let (sides, prior_sides) = (size(own, offset), size(prior, offset));
                    let shift = |axis: usize| {
                        ((own[axis] + own[axis + 2]) / 2.0 - prior[axis]) / prior_sides[axis] - 0.5
                    };
                    let growth = |axis: usize| (sides[axis] / prior_sides[axis]).abs().ln();
                    [shift(0), shift(1), growth(0), growth(1)]
                }),
            ),
            Self::Decode { offset, axis } => {
                let prior = |index: usize| priors[if axis == 0 { index % columns } else { index / columns }];
                fill(
                    &mut outputs[0],
                    boxes.iter().enumerate().flat_map(|(index, &code)| decode(prior(index), code, offset)),
                )
            }
        }
    }
}

/// The boxes and the scores of a YOLO head. Operands: its prediction, and each image's height and width.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct YoloBox {
    /// Widths and heights.
    pub anchors: Vec<[f64; 2]>,
    pub classes: usize,
    /// A box whose confidence is lower is all zeros, as are its scores.
    pub threshold: f64,
    pub downsampling: f64,
    pub clips: bool,
    pub stretch: f64,
    /// If the first channels predict each anchor's overlap, its share of the confidence.
    pub overlap_share: Option<f64>,
}

compare_attributes!(YoloBox: Self { anchors as bits, classes, threshold as bits, downsampling as bits, clips, stretch as bits, overlap_share as bits });

impl Op for YoloBox {
    fn name(&self) -> &'static str {
        "yolo_box"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[..1]).map(|_| smallvec![inputs[0]; 2])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (x, sizes) =
            (inputs[0].with_rank(4, "the prediction")?, inputs[1].with_rank(2, "the tensor of image sizes")?);
        let (anchors, per_anchor) = (
            Some(self.anchors.len()),
            self.classes.saturating_add(5 + usize::from(self.overlap_share.is_some())),
        );
        unify(
            x[1],
            product(&[anchors, Some(per_anchor)])?,
            "the channels do not fit the anchors and classes",
        )?;
        unify(sizes[1], Some(2), "an image's size has the wrong number of elements")?;
        let (batch, boxes) = (
            unify(sizes[0], x[0], "the image sizes do not fit the batch")?,
            product(&[anchors, x[2], x[3]])?,
        );
        Ok(smallvec![shape([batch, boxes, Some(4)]), shape([batch, boxes, Some(self.classes)])])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (x, sizes, dims) = (Wide::<f64>::of(inputs[0])?, Wide::<f64>::of(inputs[1])?, inputs[0].dims());
        let (area, anchors, sigmoid) = (dims[2] * dims[3], self.anchors.len(), |x| Unary::Sigmoid.eval(x));
        let [boxes, scores] = [0, 1].map(|result| DenseTensor::zeros(DType::F64, outputs[result].dims()));
        let (mut boxes, mut scores) = (boxes?, scores?);
        let all_scores = scores.data_mut::<f64>()?;
        for (index, corners) in boxes.data_mut::<f64>()?.chunks_exact_mut(4).enumerate() {
            let (image, anchor, cell) = (index / area / anchors, index / area % anchors, index % area);
            let channel = |channel: usize| x[(image * dims[1] + channel) * area + cell];
            let entry = |entry| {
                channel(self.overlap_share.map_or(0, |_| anchors) + anchor * (5 + self.classes) + entry)
            };
            let confidence = sigmoid(entry(4));
            let confidence = self.overlap_share.map_or(confidence, |share| {
                confidence.powf(1.0 - share) * sigmoid(channel(anchor)).powf(share)
            });
            if confidence < self.threshold {
                continue;
            }
            for (axis, position) in [cell % dims[3], cell / dims[3]].into_iter().enumerate() {
                let side = sizes[2 * image + 1 - axis];
                let per_cell = side / dims[3 - axis] as f64;
                let centre = (position as f64 + (sigmoid(entry(axis)) - 0.5) * self.stretch + 0.5) * per_cell;
                let half =
                    entry(2 + axis).exp() * self.anchors[anchor][axis] * per_cell / self.downsampling / 2.0;
                let (low, high) = (centre - half, centre + half);
                (corners[axis], corners[axis + 2]) =
                    if self.clips { (low.max(0.0), high.min(side - 1.0)) } else { (low, high) };
            }
            (0..self.classes).for_each(|class| {
                all_scores[index * self.classes + class] = confidence * sigmoid(entry(5 + class))
            });
        }
        boxes.cast_into(&mut outputs[0]).and(scores.cast_into(&mut outputs[1]))
    }
}
