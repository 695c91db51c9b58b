//! The pixels between which a kernel interpolates.

use ukernel::Share;

/// The two pixels around a position along an axis. One that is outside the image has no weight.
#[inline]
pub(super) fn neighbours(position: f64, extent: usize) -> [Share; 2] {
    // NaN is not near either.
    let is_near_image = position > -1.0 && position < extent as f64;
    if !is_near_image {
        return [Share::default(); 2];
    }
    let pixel = |offset: usize, weight: f32| {
        if offset < extent { Share { offset, weight } } else { Share::default() }
    };
    let after = (position + 1.0) as usize;
    let share = (position + 1.0 - after as f64) as f32;
    [pixel(after.wrapping_sub(1), 1.0 - share), pixel(after, share)]
}
