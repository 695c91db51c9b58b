//! The attributes of a window that slides over two or three axes.

use phi::ops::{Binary, Padding, Window};
use phi::{Layout, Result, bail, enforce, error};

use crate::ir::ValueId;
use crate::translator::geometry::{Extent, extents};
use crate::translator::source_op::SourceOp;

/// A window along one axis.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub stride: u32,
    pub dilation: u32,
    /// Nothing for [`Padding::Same`].
    pub padding: Option<[u32; 2]>,
}

impl Slide {
    /// One that takes every element as it is.
    pub const STILL: Self = Self { stride: 1, dilation: 1, padding: Some([0; 2]) };

    /// The padding of an axis of `x`, for a window of `taps`.
    pub fn sides(self, op: &mut SourceOp, x: ValueId, axis: i64, taps: i64) -> Result<[Extent; 2]> {
        if let Some(sides) = self.padding {
            return Ok(sides.map(|side| i64::from(side).into()));
        }
        // The last window starts at the last multiple of the stride.
        let last = op.extent(x, axis).and_then(|len| op.affine(len, 1.0, -1.0))?;
        let inside = op.with_number(Binary::Remainder, last, self.stride.into())?;
        let total = op
            .affine(inside, -1.0, (taps - 1) as f64)
            .and_then(|total| op.with_number(Binary::Maximum, total, 0.0))?;
        let before = op.with_number(Binary::Divide, total, 2.0)?;
        Ok(*extents![before, op.sub(total, before)?])
    }

    /// The positions `[taps, windows]` that windows cover along an axis that is padded already.
    pub fn cover(self, op: &mut SourceOp, padded: ValueId, axis: i64, taps: i64) -> Result<ValueId> {
        let end = op
            .extent(padded, axis)
            .and_then(|len| op.affine(len, 1.0, -((taps - 1) as f64 * f64::from(self.dilation))))?;
        op.range(end, self.stride.into()).and_then(|starts| op.taps(starts, taps, self.dilation.into()))
    }
}

pub(super) fn counts<const N: usize>(name: &str, numbers: &[i64]) -> Result<[u32; N]> {
    let counts = numbers.iter().map(|&number| u32::try_from(number).ok()).collect::<Option<Vec<_>>>();
    let counts = counts.and_then(|counts| counts.try_into().ok());
    counts.ok_or_else(|| error!(InvalidArgument, "{name:?} is {numbers:?}, not {N} counts"))
}

pub(super) fn slides<const N: usize>(op: &mut SourceOp) -> Result<[Slide; N]> {
    let strides = counts::<N>("strides", &op.attr_or("strides", vec![1; N])?)?;
    let dilations = counts::<N>("dilations", &op.attr_or("dilations", vec![1; N])?)?;
    let sides: Vec<u32> = op.attr_or("paddings|padding", vec![0; N])?;
    enforce!(
        [N, 2 * N].contains(&sides.len()),
        InvalidArgument,
        "\"paddings\" has {} numbers, not {N} or {}",
        sides.len(),
        2 * N
    );
    let given = |axis: usize| {
        if sides.len() == N { [sides[axis]; 2] } else { [sides[2 * axis], sides[2 * axis + 1]] }
    };
    let mut slides = std::array::from_fn(|axis| Slide {
        stride: strides[axis],
        dilation: dilations[axis],
        padding: Some(given(axis)),
    });
    match &*op.attr_or("padding_algorithm", "EXPLICIT".to_owned())? {
        "EXPLICIT" => {}
        "VALID" => slides = slides.map(|slide| Slide { padding: Some([0; 2]), ..slide }),
        // Paddle drops the dilation here.
        "SAME" => slides = slides.map(|slide| Slide { dilation: 1, padding: None, ..slide }),
        other => bail!(InvalidArgument, "{other:?} is not a padding algorithm"),
    }
    Ok(slides)
}

pub(super) fn window(slides: [Slide; 2]) -> Window {
    let padding = slides[0]
        .padding
        .zip(slides[1].padding)
        .map_or(Padding::Same, |(rows, columns)| Padding::Explicit([rows, columns]));
    Window { stride: slides.map(|slide| slide.stride), dilation: slides.map(|slide| slide.dilation), padding }
}

pub(super) fn layout(op: &mut SourceOp) -> Result<Layout> {
    op.attr_or("data_format|data_layout", Layout::Nchw)
}
