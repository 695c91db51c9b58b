//! The geometry that convolution and pooling share.

use crate::shape::Dim;
use crate::{DenseTensor, Layout};
use crate::{Result, strided};

/// The border around an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    /// `[[top, bottom], [left, right]]`.
    Explicit([[u32; 2]; 2]),
    /// Enough for the output to be the input divided by the stride, rounded up; any odd pixel goes last.
    Same,
}

/// How a filter moves over an image. Each pair is vertical, horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Window {
    pub stride: [u32; 2],
    pub dilation: [u32; 2],
    pub padding: Padding,
}

/// A window along one axis of a given image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WindowAxis {
    pub input: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Window {
    pub(crate) fn sweep(&self, axis: usize, input: usize, taps: usize) -> Result<WindowAxis> {
        let (stride, dilation) = (self.stride[axis] as usize, self.dilation[axis] as usize);
        // Within these bounds no position can overflow.
        for (value, what) in [(input, "image"), (taps, "window"), (stride, "stride"), (dilation, "dilation")]
        {
            let name = ["height", "width"][axis];
            enforce!((1..1 << 30).contains(&value), InvalidArgument, "the {what} has a {name} of {value}");
        }
        let [before, after] = match self.padding {
            Padding::Explicit(padding) => padding[axis].map(|pixels| pixels as usize),
            Padding::Same => {
                let total = ((input.div_ceil(stride) - 1) * stride + taps).saturating_sub(input);
                [total / 2, total - total / 2]
            }
        };
        Ok(WindowAxis { input, taps, stride, dilation, before, after })
    }

    /// Both sweeps over an image, for a filter of `taps`.
    pub(crate) fn sweeps(
        &self,
        layout: Layout,
        image: &DenseTensor,
        taps: &[usize],
    ) -> Result<[WindowAxis; 2]> {
        let [_, _, height, width] = layout.to_nchw(image.dims());
        Ok([self.sweep(0, height, taps[0])?, self.sweep(1, width, taps[1])?])
    }

    /// The extent of a result by `rule`, if the image's and the filter's are known.
    pub(in crate::ops) fn extent(
        &self,
        axis: usize,
        input: Dim,
        taps: Dim,
        rule: impl FnOnce(WindowAxis) -> Result<usize>,
    ) -> Result<Dim> {
        input.zip(taps).map(|(input, taps)| rule(self.sweep(axis, input, taps)?)).transpose()
    }
}

impl WindowAxis {
    /// The pixels from the first tap to the last.
    pub fn span(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    pub fn padded(&self) -> usize {
        self.before + self.input + self.after
    }

    /// The number of whole windows.
    pub fn positions(&self) -> Result<usize> {
        enforce_ge!(
            self.padded(),
            self.span(),
            InvalidArgument,
            "the padded image is smaller than the filter"
        );
        Ok((self.padded() - self.span()) / self.stride + 1)
    }

    /// The pixel under a tap of the window at `position`, unless that is padding or beyond `limit`.
    pub fn pixel(&self, position: usize, tap: usize, limit: usize) -> Option<usize> {
        (position * self.stride + tap * self.dilation).checked_sub(self.before).filter(|&pixel| pixel < limit)
    }
}

/// Indexes an image by batch, channel, row and column, whatever its layout.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Pixels {
    pub dims: [usize; 4],
    strides: [isize; 4],
}

impl Pixels {
    pub fn new(layout: Layout, dims: &[usize]) -> Self {
        Self { dims: layout.to_nchw(dims), strides: layout.to_nchw(&strided::dense(dims)) }
    }

    pub fn at(&self, index: [usize; 4]) -> usize {
        index.iter().zip(self.strides).map(|(&i, stride)| i * stride as usize).sum()
    }

    pub fn indices(&self) -> impl Iterator<Item = [usize; 4]> + use<> {
        let [batch, channels, height, width] = self.dims;
        (0..batch * channels * height * width).map(move |i| {
            [i / (channels * height * width), i / (height * width) % channels, i / width % height, i % width]
        })
    }
}
