//! Non-maximum suppression.

use smallvec::smallvec;

use super::{Corners, box_counts, overlap, ranked, shape, suppress};
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Ints, Wide, integers, reals_as};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::unify;
use crate::{DType, DenseTensor, Fact, Result};

/// The indices of the boxes to keep, of a list that is best first.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Nms {
    pub threshold: f64,
}

compare_attributes!(Nms: Self { threshold as bits });

impl Op for Nms {
    fn name(&self) -> &'static str {
        "nms"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs).map(|_| smallvec![DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        box_counts(inputs[0], 2)?;
        one(shape([None]))
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let boxes = Wide::<f64>::of(inputs[0])?;
        let boxes = boxes.as_chunks().0;
        let kept = suppress((0..boxes.len()).collect(), |index| boxes[index], self.threshold, 1.0, 0.0)?;
        outputs[0] = integers(DType::I64, &[kept.len()], kept)?;
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}

/// What happens to a box that overlaps a better one of its class.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Suppression {
    /// It is dropped. The results are in the order of their classes.
    Greedy { threshold: f64, eta: f64 },
    /// Its score decays, linearly or by a Gaussian, and it is dropped at `threshold`. The best result comes first.
    Matrix { threshold: f64, sigma: Option<f64> },
}

compare_attributes!(Suppression: Self::Greedy { threshold as bits, eta as bits }, Self::Matrix { threshold as bits, sigma as bits });

/// The detections in each image.
///
/// Operands: boxes `[images, boxes, 4]` and scores `[images, classes, boxes]`; or boxes `[boxes, classes, 4]`,
/// scores `[boxes, classes]` and perhaps each image's number of boxes. It gives rows of class, score and box
/// with an LoD of images, each row's index among the boxes, and each image's number of rows.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct MulticlassNms {
    pub suppression: Suppression,
    pub score_threshold: f64,
    pub per_class: Option<usize>,
    pub per_image: Option<usize>,
    pub background: i64,
    pub offset: f64,
    /// Whether no detection at all gives `[[-1]]`, as in the first version of the operator.
    pub marks_nothing: bool,
}

compare_attributes!(MulticlassNms: Self { suppression, score_threshold as bits, per_class, per_image, background, offset as bits, marks_nothing });

#[derive(Clone, Copy)]
struct Detection {
    class: usize,
    score: f64,
    index: usize,
}

impl MulticlassNms {
    fn of_class(
        &self,
        class: usize,
        candidates: Vec<usize>,
        score: impl Fn(usize) -> f64,
        boxes: &[Corners],
    ) -> Result<Vec<Detection>> {
        let (threshold, sigma) = match self.suppression {
            Suppression::Matrix { threshold, sigma } => (threshold, sigma),
            Suppression::Greedy { threshold, eta } => {
                let kept = suppress(candidates, |index| boxes[index], threshold, eta, self.offset)?;
                return Ok(kept
                    .into_iter()
                    .map(|index| Detection { class, score: score(index), index })
                    .collect());
            }
        };
        let (mut worst, mut detections) = (Vec::new(), Vec::new());
        for (rank, &index) in candidates.iter().enumerate() {
            crate::scope::checkpoint()?;
            let overlaps: Vec<_> = candidates[..rank]
                .iter()
                .map(|&other| overlap(boxes[index], boxes[other], self.offset))
                .collect();
            let decay = |(own, others): (&f64, &f64)| {
                sigma.map_or((1.0 - own) / (1.0 - others), |sigma| {
                    ((others * others - own * own) * sigma).exp()
                })
            };
            let score = score(index) * overlaps.iter().zip(&worst).map(decay).fold(1.0, f64::min);
            worst.push(overlaps.into_iter().fold(0.0, f64::max));
            detections.extend((score > threshold).then_some(Detection { class, score, index }));
        }
        Ok(detections)
    }
}

impl Op for MulticlassNms {
    fn name(&self) -> &'static str {
        if let Suppression::Matrix { .. } = self.suppression { "matrix_nms" } else { "multiclass_nms" }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[..2]).map(|_| smallvec![inputs[0], DType::I32, DType::I32])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let boxes = box_counts(inputs[0], 3)?;
        if let Some(scores) = &inputs[1].shape {
            let ([first, second] | [first, _, second]) = scores[..] else {
                bail!(InvalidArgument, "the scores have rank {}, not 2 or 3", scores.len())
            };
            unify(first, boxes[0], "the scores do not fit the boxes").and(unify(
                second,
                boxes[1],
                "the scores do not fit the boxes",
            ))?;
        }
        Ok(smallvec![
            shape([None, (!self.marks_nothing).then_some(6)]),
            shape([None, Some(1)]),
            shape([None])
        ])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (boxes, scores, dims) =
            (Wide::<f64>::of(inputs[0])?, Wide::<f64>::of(inputs[1])?, inputs[1].dims());
        let (boxes, classes, are_shared) = (boxes.as_chunks().0, dims[1], dims.len() == 3);
        let counts: Vec<_> = match inputs.get(2) {
            _ if are_shared => DenseTensor::zeros(DType::I64, &dims[..1]).map(|_| vec![dims[2]; dims[0]])?,
            Some(counts) => Ints::of(counts)?.iter().map(|&count| count as usize).collect(),
            None => vec![dims[0]],
        };
        let total = counts.iter().fold(0_usize, |sum, &count| sum.saturating_add(count));
        enforce!(
            are_shared || total == dims[0],
            InvalidArgument,
            "the images' numbers of boxes do not add up to {}",
            dims[0]
        );
        let (mut found, mut ends, mut first) = (Vec::<Detection>::new(), vec![0], 0);
        for count in counts {
            let mut own = Vec::new();
            for class in (0..classes).filter(|&class| count > 0 && class as i64 != self.background) {
                let score = |index: usize| {
                    scores[if are_shared { first * classes + class * count + index - first } else { index }]
                };
                let indices = (first..first + count)
                    .map(|index| if are_shared { index } else { index * classes + class });
                let candidates = ranked(
                    indices.filter(|&index| score(index) > self.score_threshold),
                    score,
                    self.per_class,
                );
                own.extend(self.of_class(class, candidates, score, boxes)?);
            }
            let mut best: Vec<_> = ranked(0..own.len(), |rank| own[rank].score, self.per_image)
                .into_iter()
                .map(|rank| own[rank])
                .collect();
            if let Suppression::Greedy { .. } = self.suppression {
                best.sort_by_key(|detection| (detection.class, if are_shared { 0 } else { detection.index }));
            }
            found.extend(best);
            ends.push(found.len());
            first += count;
        }
        let rows = found.iter().flat_map(|&Detection { class, score, index }| {
            [class as f64, score].into_iter().chain(boxes[index])
        });
        outputs[0] = match found.is_empty() && self.marks_nothing {
            true => reals_as(inputs[0].dtype(), &[1, 1], [-1.0])?.with_lod(vec![vec![0, 1]])?,
            false => reals_as(inputs[0].dtype(), &[found.len(), 6], rows)?.with_lod(vec![ends.clone()])?,
        };
        outputs[1] = integers(DType::I32, &[found.len(), 1], found.iter().map(|detection| detection.index))?;
        outputs[2] = integers(DType::I32, &[ends.len() - 1], ends.windows(2).map(|pair| pair[1] - pair[0]))?;
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}
