//! Reading an image between its pixels, as a weighted sum of those around a point.

use smallvec::{SmallVec, smallvec};

/// A pixel's share in an interpolated value.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Tap {
    pub offset: usize,
    pub weight: f64,
}

/// The pixels of one interpolated value. A point in three dimensions has eight, so this never allocates.
pub(in crate::ops) type Taps = SmallVec<[Tap; 8]>;

/// The pixels around a point whose outermost coordinate comes first. Those outside the image count as zero.
pub(in crate::ops) fn neighbours(point: impl IntoIterator<Item = f64>, extents: &[usize]) -> Taps {
    let mut taps: Taps = smallvec![Tap { offset: 0, weight: 1.0 }];
    // Each axis splits every tap between the pixels on the two sides of the point.
    for (position, &extent) in point.into_iter().zip(extents) {
        let low = position.floor();
        let share = position - low;
        let mut split = Taps::new();
        for (pixel, weight) in [(low, 1.0 - share), (low + 1.0, share)] {
            if weight == 0.0 || !(0.0..extent as f64).contains(&pixel) {
                continue;
            }
            for tap in &taps {
                split.push(Tap { offset: tap.offset * extent + pixel as usize, weight: tap.weight * weight });
            }
        }
        taps = split;
    }
    taps
}

/// The value that some taps give in one channel of an image.
pub(in crate::ops) fn weighted_sum(taps: &[Tap], plane: &[f64]) -> f64 {
    taps.iter().map(|tap| plane[tap.offset] * tap.weight).sum()
}
