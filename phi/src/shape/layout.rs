//! The two orders in which an image's axes may be stored.

use super::extents::axis;

/// The order of an image's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Channels first, as Paddle usually exports.
    Nchw,
    /// Channels last, as the tuned CPU kernels want.
    Nhwc,
}

impl Layout {
    /// Takes four items in this layout's order to batch, channels, height, width.
    pub fn to_nchw<T: Copy>(self, items: &[T]) -> [T; 4] {
        match self {
            Self::Nchw => [items[0], items[1], items[2], items[3]],
            Self::Nhwc => [items[0], items[3], items[1], items[2]],
        }
    }

    /// The inverse of [`Self::to_nchw`].
    pub fn arrange<T: Copy>(self, [n, c, h, w]: [T; 4]) -> [T; 4] {
        match self {
            Self::Nchw => [n, c, h, w],
            Self::Nhwc => [n, h, w, c],
        }
    }

    /// The channel axis of a tensor of this rank.
    pub fn channel_axis(self, rank: usize) -> usize {
        match self {
            Self::Nchw => 1,
            Self::Nhwc => rank.saturating_sub(1),
        }
    }
}

/// Where an axis of a channels-first image is in its channels-last form. It is `None` if there is no such axis.
pub(crate) fn channels_last_axis(channels_first_axis: i64) -> Option<i64> {
    let index = axis(channels_first_axis, 4).ok()?;
    Some([0, 3, 1, 2][index])
}
