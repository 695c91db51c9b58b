//! Addressing the elements of an image in either layout.

use crate::{Layout, strided};

/// Indexes an image by batch, channel, row and column, whatever its layout.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Pixels {
    /// The batch, channels, height and width.
    pub dims: [usize; 4],
    strides: [isize; 4],
}

impl Pixels {
    /// Describes a dense image whose `dims` are in the order of its layout.
    pub fn new(layout: Layout, dims: &[usize]) -> Self {
        Self { dims: layout.to_nchw(dims), strides: layout.to_nchw(&strided::dense(dims)) }
    }

    pub fn height(&self) -> usize {
        self.dims[2]
    }

    pub fn width(&self) -> usize {
        self.dims[3]
    }

    /// The offset of an element.
    pub fn at(&self, index: [usize; 4]) -> usize {
        index.iter().zip(self.strides).map(|(&i, stride)| i * stride as usize).sum()
    }

    /// The index of every element, in channels-first order.
    pub fn indices(&self) -> impl Iterator<Item = [usize; 4]> + use<> {
        let [batch, channels, height, width] = self.dims;
        (0..batch * channels * height * width).map(move |i| {
            [i / (channels * height * width), i / (height * width) % channels, i / width % height, i % width]
        })
    }
}
