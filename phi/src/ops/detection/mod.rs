//! Object detection. A box is its left, top, right and bottom.

mod coding;
mod priors;
mod proposals;
mod regions;
mod suppress;

pub use coding::{BoxCoder, YoloBox};
pub use priors::{PriorShape, Priors};
pub use proposals::Proposals;
pub use regions::{RegionPool, RegionPooling};
pub use suppress::{MulticlassNms, Nms, Suppression};

use crate::shape::{Dim, Shape, unify};
use crate::{Fact, Result};

type Corners = [f64; 4];

/// The leading extents of a tensor of boxes with this rank.
fn box_counts(boxes: &Fact, rank: usize) -> Result<Shape> {
    let mut shape = boxes.with_rank(rank, "a tensor of boxes")?;
    unify(shape.pop().flatten(), Some(4), "a box has the wrong number of coordinates")?;
    Ok(shape)
}

fn shape<const N: usize>(extents: [Dim; N]) -> Shape {
    Shape::from_slice(&extents)
}

/// `offset` is 1 if coordinates name whole pixels, so that a box includes its right and bottom ones.
fn size([left, top, right, bottom]: Corners, offset: f64) -> [f64; 2] {
    [right - left + offset, bottom - top + offset]
}

/// The intersection over the union.
fn overlap(a: Corners, b: Corners, offset: f64) -> f64 {
    let area = |corners: Corners| {
        let is_empty = corners[2] < corners[0] || corners[3] < corners[1];
        if is_empty { 0.0 } else { size(corners, offset).into_iter().product() }
    };
    match area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]) {
        0.0 => 0.0,
        common => common / (area(a) + area(b) - common),
    }
}

/// The box that centre offsets and logarithms of sizes describe, relative to a prior.
fn decode(prior: Corners, [dx, dy, dw, dh]: [f64; 4], offset: f64) -> Corners {
    let [width, height] = size(prior, offset);
    let (x, y) = (prior[0] + width * (0.5 + dx), prior[1] + height * (0.5 + dy));
    let (across, down) = (dw.exp() * width / 2.0, dh.exp() * height / 2.0);
    [x - across, y - down, x + across - offset, y + down - offset]
}

/// The indices with the highest scores, best first. Ties keep their order.
fn ranked(
    indices: impl Iterator<Item = usize>,
    score: impl Fn(usize) -> f64,
    limit: Option<usize>,
) -> Vec<usize> {
    let mut indices: Vec<_> = indices.collect();
    let compare = |a: &usize, b: &usize| crate::ops::tensor::sort::order(score(*b), score(*a)).then(a.cmp(b));
    if let Some(limit) = limit.filter(|&limit| limit < indices.len()) {
        indices.select_nth_unstable_by(limit, compare);
        indices.truncate(limit);
    }
    indices.sort_unstable_by(compare);
    indices
}

/// Keeps each candidate that overlaps no earlier one by more than the threshold, which each kept box multiplies
/// by `eta` until it is 0.5.
fn suppress(
    candidates: Vec<usize>,
    corners: impl Fn(usize) -> Corners,
    mut threshold: f64,
    eta: f64,
    offset: f64,
) -> Result<Vec<usize>> {
    let mut kept = Vec::new();
    for candidate in candidates {
        crate::scope::checkpoint()?;
        if kept.iter().all(|&other| overlap(corners(candidate), corners(other), offset) <= threshold) {
            kept.push(candidate);
            threshold *= if eta < 1.0 && threshold > 0.5 { eta } else { 1.0 };
        }
    }
    Ok(kept)
}
