//! The first stage of a two-stage detector.

use std::array;

use smallvec::smallvec;

use super::boxes::{Corners, as_boxes, decode, shape, size};
use super::selection::{Greedy, ranked};
use crate::ops::buffer::Buffer;
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::floats;
use crate::ops::wide::{Reals, index_tensor, real_tensor};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{product, unify, unify_all};
use crate::{DType, DenseTensor, Fact, Result};

/// The most by which a code may enlarge its anchor, as in Paddle.
const MAX_GROWTH: f64 = 1000.0 / 16.0;

/// The best regions of each image.
///
/// Operands: scores `[images, anchors, rows, columns]`, codes with four times the channels, each image's
/// height, width and perhaps scale, and the anchors and their variances by row, column and anchor. It gives the
/// regions, their scores, and each image's number of them.
#[derive(Clone, Debug)]
pub struct Proposals {
    /// The most anchors of an image that are decoded, by score.
    pub before_suppression: Option<usize>,
    /// The most regions of an image that suppression keeps.
    pub after_suppression: Option<usize>,
    /// The most that a region may overlap a better one. Unless it is positive, nothing is suppressed.
    pub threshold: f64,
    /// If it is below 1, each kept region multiplies the threshold by it, until that is down to 0.5.
    pub eta: f64,
    /// The shortest side that a region may have. It is at least 1.
    pub min_size: f64,
    /// It is 1 if a box includes the pixels at its right and bottom coordinates, or else 0.
    pub offset: f64,
    /// Whether `min_size` applies to the image before it was scaled.
    pub is_scaled: bool,
}

compare_attributes!(Proposals: Self { before_suppression, after_suppression, threshold as bits, eta as bits, min_size as bits, offset as bits, is_scaled });

/// A box that may hold an object.
#[derive(Clone, Copy, Default)]
struct Region {
    corners: Corners,
    score: f64,
}

/// The operands for one image.
///
/// Anchors are numbered by cell and then by kind, but the network predicts a whole plane of cells for each kind.
struct Image<'a> {
    scores: &'a [f64],
    codes: &'a [f64],
    /// The height, the width and perhaps the scale.
    info: &'a [f64],
    anchors: &'a [Corners],
    variances: &'a [f64],
    /// The number of anchors in each cell.
    kinds: usize,
    cells: usize,
}

impl Image<'_> {
    fn score(&self, anchor: usize) -> f64 {
        self.scores[anchor % self.kinds * self.cells + anchor / self.kinds]
    }

    /// The box that is predicted for an anchor, cut to the image.
    fn corners(&self, anchor: usize, offset: f64) -> Corners {
        let kind = anchor % self.kinds;
        let cell = anchor / self.kinds;
        let code = |i: usize| self.codes[(4 * kind + i) * self.cells + cell] * self.variances[4 * anchor + i];
        let widest = MAX_GROWTH.ln();
        let corners = decode(
            self.anchors[anchor],
            [code(0), code(1), code(2).min(widest), code(3).min(widest)],
            offset,
        );
        let sides = [self.info[1], self.info[0]];
        array::from_fn(|i| corners[i].min(sides[i % 2] - offset).max(0.0))
    }
}

impl Proposals {
    fn is_large_enough(&self, corners: Corners, image: &Image) -> bool {
        let scale = if self.is_scaled { image.info[2] } else { 1.0 };
        size(corners, 0.0).into_iter().all(|side| side / scale + self.offset >= self.min_size.max(1.0))
    }

    /// The best regions of one image. If it has none, it gets one of zeros, as in Paddle.
    fn propose(&self, image: &Image) -> Result<Buffer<Region>> {
        let best =
            ranked(0..image.kinds * image.cells, |anchor| image.score(anchor), self.before_suppression)?;
        let mut regions = Buffer::new();
        for &anchor in best.iter() {
            let corners = image.corners(anchor, self.offset);
            if self.is_large_enough(corners, image) {
                regions.push(Region { corners, score: image.score(anchor) })?;
            }
        }
        if regions.is_empty() {
            return Buffer::filled(1, Region::default());
        }
        if self.threshold > 0.0 {
            let greedy = Greedy {
                threshold: self.threshold,
                eta: self.eta,
                offset: self.offset,
                limit: self.after_suppression,
            };
            let kept = greedy.select(0..regions.len(), |index| regions[index].corners)?;
            return Buffer::collect(kept.iter().map(|&index| regions[index]));
        }
        Ok(regions)
    }
}

impl Op for Proposals {
    fn name(&self) -> &'static str {
        "generate_proposals"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[..2])?;
        Ok(smallvec![inputs[0], inputs[0], DType::I32])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let scores = inputs[0].with_rank(4, "the tensor of scores")?;
        let images = inputs[2].with_rank(2, "the tensor of image sizes")?;
        let expected = [scores[0], product(&[scores[1], Some(4)])?, scores[2], scores[3]];
        let codes = inputs[1].with_rank(4, "the tensor of codes")?;
        unify_all(&codes, &expected, "the codes do not fit the scores")?;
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
        let scores = Reals::of(inputs[0])?;
        let codes = Reals::of(inputs[1])?;
        let infos = Reals::of(inputs[2])?;
        let anchors = Reals::of(inputs[3])?;
        let variances = Reals::of(inputs[4])?;
        let kinds = inputs[0].dims()[1];
        let cells = inputs[0].dims()[2] * inputs[0].dims()[3];

        let mut found = Buffer::new();
        let mut counts = Buffer::new();
        for (index, info) in infos.chunks(inputs[2].dims()[1]).enumerate() {
            let first_anchor = index * kinds * cells;
            let regions = self.propose(&Image {
                scores: &scores[first_anchor..],
                codes: &codes[4 * first_anchor..],
                info,
                anchors: as_boxes(&anchors),
                variances: &variances,
                kinds,
                cells,
            })?;
            counts.push(regions.len())?;
            found.extend(regions.iter().copied())?;
        }
        let dtype = inputs[0].dtype();
        outputs[0] = real_tensor(dtype, &[found.len(), 4], found.iter().flat_map(|region| region.corners))?;
        outputs[1] = real_tensor(dtype, &[found.len(), 1], found.iter().map(|region| region.score))?;
        outputs[2] = index_tensor(DType::I32, &[counts.len()], counts.iter().copied())?;
        Ok(())
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}
