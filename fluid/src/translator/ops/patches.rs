//! Imports of `unfold` and `fold`, which convert between an image and its patches (im2col and col2im).

use phi::Result;
use phi::ops::Binary;

use super::window::{Window1d, read_counts, read_windows};
use crate::ir::ValueId;
use crate::translator::geometry::{Margins, extents};
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(unfold).both(&["unfold"], &["X"]).outputs(&["Y"]),
    Import::new(fold).both(&["fold"], &["X"]).outputs(&["Y"]),
];

/// Where the patches lie in an image. Each field has the vertical axis first, and then the horizontal one.
struct Patches {
    kernel_size: [i64; 2],
    windows: [Window1d; 2],
    /// The padding before and after each axis. It counts instead of that in `windows`.
    padding: [[i64; 2]; 2],
}

impl Patches {
    fn read(op: &mut SourceOp) -> Result<Self> {
        let kernel_size = read_counts(op, "kernel_sizes")?.map(i64::from);
        let windows = read_windows(op)?;
        // These two operators list four paddings in another order than convolutions do.
        let padding = match op.attr::<Vec<i64>>("paddings")?[..] {
            [top, left, bottom, right] => [[top, bottom], [left, right]],
            _ => windows.map(|window| window.padding.unwrap_or_default().map(i64::from)),
        };
        Ok(Self { kernel_size, windows, padding })
    }

    /// The row and column indices of every patch in a padded image. They broadcast to
    /// `[kernel height, kernel width, patch rows, patch columns]`.
    fn indices(&self, op: &mut SourceOp, padded: ValueId) -> Result<[ValueId; 2]> {
        let rows = self.windows[0].indices(op, padded, 2, self.kernel_size[0])?;
        let columns = self.windows[1].indices(op, padded, 3, self.kernel_size[1])?;
        Ok([op.unsqueeze(rows, &[1, 3])?, op.unsqueeze(columns, &[0, 2])?])
    }
}

/// Turns `[batch, channels, height, width]` into `[batch, channels * taps, patches]`.
fn unfold(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let patches = Patches::read(op)?;
    let margins = patches.padding.map(|[before, after]| Margins::new(before, after));
    let padded = op.pad_zeros(x, 2, &margins)?;
    let indices = patches.indices(op, padded)?;
    let y = op.index(padded, 2, &indices)?;
    let y = op.flatten(y, 4, 5)?;
    let y = op.flatten(y, 1, 3)?;
    op.give(y)
}

/// Turns `[batch, channels * taps, patches]` into `[batch, channels, height, width]`. Overlapping patches add up.
fn fold(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let patches = Patches::read(op)?;
    let [height, width] = read_counts(op, "output_sizes")?.map(i64::from);
    let [[top, bottom], [left, right]] = patches.padding;
    let [kernel_height, kernel_width] = patches.kernel_size;

    let values_per_patch = op.extent(x, 1)?;
    let taps = kernel_height as f64 * kernel_width as f64;
    let channels = op.with_number(Binary::Divide, values_per_patch, taps)?;
    let batch = op.extent(x, 0)?;
    let padded_shape = extents![batch, channels, top + height + bottom, left + width + right];
    let zeros = op.full(op.dtype(x), padded_shape, 0.0)?;

    let indices = patches.indices(op, zeros)?;
    let unfolded_zeros = op.index(zeros, 2, &indices)?;
    let terms = op.reshape_like(x, unfolded_zeros)?;
    let sums = op.scatter(zeros, 2, &indices, terms, Some(Binary::Add))?;
    let y = op.pad_zeros(sums, 2, &[Margins::new(-top, -bottom), Margins::new(-left, -right)])?;
    op.give(y)
}
