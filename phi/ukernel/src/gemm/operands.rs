//! The operands of a product, and the check that they fit each other.

use crate::{EpilogueArgs, Matrix, MatrixMut, Packed};

/// The left operand, read where it lies.
///
/// Its matrix rows are laid out like the pixels of an image: `width` of them make an image row. Each is made of equal
/// segments at fixed offsets from its start, like the taps of a filter. So a convolution needs no unfolded copy of its
/// input. A plain matrix is one image row whose matrix rows have one segment.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The elements, from the start of the first matrix row on.
    pub data: &'a [f32],
    /// The number of matrix rows in an image row.
    pub width: usize,
    /// The distance between the matrix rows of one image row.
    pub stride: usize,
    /// The distance between image rows.
    pub image_row_stride: usize,
    /// Where each segment starts. Together the segments are as long as the weights are deep.
    pub segments: &'a [usize],
}

impl Rows<'_> {
    /// The address of a matrix row.
    pub(super) fn start(&self, row: usize) -> *const f32 {
        self.start_at(row / self.width, row % self.width)
    }

    /// The address of the matrix row at column `x` of image row `y`.
    #[inline(always)]
    pub(super) fn start_at(&self, y: usize, x: usize) -> *const f32 {
        self.data.as_ptr().wrapping_add(y * self.image_row_stride + x * self.stride)
    }

    /// Checks that `data` holds `count` matrix rows, and that those are whole image rows.
    fn assert_holds(&self, count: usize, segment_len: usize) {
        assert!(count.is_multiple_of(self.width));
        // The sum is taken in 128 bits, so that no stride can make it wrap.
        let last_image_row = (count / self.width - 1) as u128 * self.image_row_stride as u128;
        let last_row = (self.width - 1) as u128 * self.stride as u128;
        let last_segment = *self.segments.iter().max().unwrap_or(&0) as u128;
        assert!(last_image_row + last_row + last_segment + segment_len as u128 <= self.data.len() as u128);
    }
}

impl<'a> From<Matrix<'a>> for Rows<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        Self {
            data: matrix.data,
            width: matrix.rows,
            stride: matrix.stride,
            image_row_stride: 0,
            segments: &[0],
        }
    }
}

/// The operands of a product that is not empty. They are known to fit each other.
pub(super) struct Operands<'a> {
    pub rows: Rows<'a>,
    /// The elements in each segment of a row.
    pub segment_len: usize,
    pub weights: Packed<'a>,
    pub epilogue: &'a EpilogueArgs<'a>,
    pub out: MatrixMut<'a>,
    /// Whether the sums start from what `out` holds, rather than from the bias.
    pub accumulates: bool,
}

impl<'a> Operands<'a> {
    /// Checks that the operands fit each other. Gives nothing if the result has no rows.
    #[inline(always)]
    pub fn check(
        mut rows: Rows<'a>,
        weights: Packed<'a>,
        epilogue: &'a EpilogueArgs<'a>,
        out: MatrixMut<'a>,
    ) -> Option<Self> {
        let [depth, columns] = weights.packing.size();
        assert_eq!(columns, out.columns);
        epilogue.assert_fits(out.rows, out.columns);
        if out.rows == 0 {
            return None;
        }
        assert!(depth.is_multiple_of(rows.segments.len()));
        let segment_len = depth / rows.segments.len();
        rows.assert_holds(out.rows, segment_len);
        // Image rows without gaps are one long image row, whose tiles need not be cut.
        if rows.stride.checked_mul(rows.width) == Some(rows.image_row_stride) {
            rows.width = out.rows;
        }
        Some(Self { rows, segment_len, weights, epilogue, out, accumulates: false })
    }
}
