//! The first stage of a two-stage detector.

use smallvec::smallvec;

use super::{decode, ranked, shape, size, suppress};
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::floats;
use crate::ops::wide::{Wide, integers, reals_as};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{product, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// The best regions of each image.
///
/// Operands: scores `[images, anchors, rows, columns]`, codes with four times the channels, each image's
/// height, width and perhaps scale, and the anchors and their variances by row, column and anchor. It gives the
/// regions, their scores, and each image's number of them.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Proposals {
    pub before_suppression: Option<usize>,
    pub after_suppression: Option<usize>,
    pub threshold: f64,
    pub eta: f64,
    pub min_size: f64,
    pub offset: f64,
    /// Whether `min_size` applies to the image before it was scaled.
    pub is_scaled: bool,
}

compare_attributes!(Proposals: Self { before_suppression, after_suppression, threshold as bits, eta as bits, min_size as bits, offset as bits, is_scaled });

impl Op for Proposals {
    fn name(&self) -> &'static str {
        "generate_proposals"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[..2]).map(|_| smallvec![inputs[0], inputs[0], DType::I32])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (scores, images) = (
            inputs[0].with_rank(4, "the tensor of scores")?,
            inputs[2].with_rank(2, "the tensor of image sizes")?,
        );
        let expected = [scores[0], product(&[scores[1], Some(4)])?, scores[2], scores[3]];
        for (got, expected) in inputs[1].with_rank(4, "the tensor of codes")?.into_iter().zip(expected) {
            unify(got, expected, "the codes do not fit the scores")?;
        }
        for anchors in inputs[3..].iter().filter_map(|anchors| anchors.shape.as_ref()) {
            unify(product(anchors)?, product(&expected[1..])?, "the anchors do not fit the scores")?;
        }
        enforce_ge!(
            images[1].unwrap_or(3),
            2 + usize::from(self.is_scaled),
            InvalidArgument,
            "an image's size has too few numbers"
        );
        let batch = unify(images[0], scores[0], "the image sizes do not fit the batch")?;
        Ok(smallvec![shape([None, Some(4)]), shape([None, Some(1)]), shape([batch])])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [scores, codes, images, anchors, variances] =
            [0, 1, 2, 3, 4].map(|operand| Wide::<f64>::of(inputs[operand]));
        let (scores, codes, images, anchors, variances, dims) =
            (scores?, codes?, images?, anchors?, variances?, inputs[0].dims());
        let (area, widest, mut found, mut counts) =
            (dims[2] * dims[3], (1000.0_f64 / 16.0).ln(), Vec::new(), Vec::new());
        for (image, info) in images.chunks(inputs[2].dims()[1]).enumerate() {
            let plane = |index: usize| image * dims[1] + index % dims[1];
            let (score, sides) =
                (|index: usize| scores[plane(index) * area + index / dims[1]], [info[1], info[0]]);
            let region = |index: usize| {
                let [dx, dy, dw, dh] = [0, 1, 2, 3].map(|i| {
                    codes[(4 * plane(index) + i) * area + index / dims[1]] * variances[4 * index + i]
                });
                let corners = decode(
                    anchors.as_chunks().0[index],
                    [dx, dy, dw.min(widest), dh.min(widest)],
                    self.offset,
                );
                (std::array::from_fn(|i| corners[i].min(sides[i % 2] - self.offset).max(0.0)), score(index))
            };
            let is_large = |&(corners, _): &(_, f64)| {
                let scale = if self.is_scaled { info[2] } else { 1.0 };
                size(corners, 0.0)
                    .into_iter()
                    .all(|side| side / scale + self.offset >= self.min_size.max(1.0))
            };
            let mut regions: Vec<_> = ranked(0..dims[1] * area, score, self.before_suppression)
                .into_iter()
                .map(region)
                .filter(is_large)
                .collect();
            if regions.is_empty() {
                regions.push(([0.0; 4], 0.0));
            } else if self.threshold > 0.0 {
                let kept = suppress(
                    (0..regions.len()).collect(),
                    |index| regions[index].0,
                    self.threshold,
                    self.eta,
                    self.offset,
                )?;
                regions = kept
                    .into_iter()
                    .take(self.after_suppression.unwrap_or(usize::MAX))
                    .map(|index| regions[index])
                    .collect();
            }
            counts.push(regions.len());
            found.extend(regions);
        }
        outputs[0] =
            reals_as(inputs[0].dtype(), &[found.len(), 4], found.iter().flat_map(|region| region.0))?;
        outputs[1] = reals_as(inputs[0].dtype(), &[found.len(), 1], found.iter().map(|region| region.1))?;
        outputs[2] = integers(DType::I32, &[counts.len()], counts)?;
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}
