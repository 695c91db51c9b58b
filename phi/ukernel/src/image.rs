//! The view of an image that the convolutions read.

/// A dense image, channels last.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    /// The elements, ordered by row, column and channel.
    pub data: &'a [f32],
    /// The number of rows.
    pub height: usize,
    /// The number of pixels in a row.
    pub width: usize,
    /// The number of elements in a pixel.
    pub channels: usize,
}

impl Image<'_> {
    /// Checks that the data has exactly the image's pixels. Routines rely on that, and the fields are public.
    pub(crate) fn assert_complete(&self) {
        assert_eq!(self.data.len(), self.height.saturating_mul(self.width).saturating_mul(self.channels));
    }
}
