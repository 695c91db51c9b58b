//! The order in which kernels read weights.

use std::ops::Range;

use crate::isa::VectorShape;
use crate::{Isa, Matrix, MatrixMut, transpose};

/// The layout of a `depth` x `columns` matrix as panels. A panel holds a few vectors' worth of columns,
/// row after row, so that a kernel reads it as one stream. The last may be narrower, and is padded with
/// zeros to whole vectors.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub(crate) isa: Isa,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) panel_width: usize,
}

impl Packing {
    /// The layout for [`gemm`](crate::gemm()). It has as few panels as the tiles allow, and they are about equally wide.
    pub fn for_gemm(isa: Isa, depth: usize, columns: usize) -> Self {
        assert!(depth > 0 && columns > 0);
        let VectorShape { lanes, fastest_tile, widest_tile } = isa.shape();
        let vectors = columns.div_ceil(lanes);
        // A last panel of one vector is slow, so a wider tile is used where it avoids that.
        let wider_is_better = vectors % fastest_tile == 1 && vectors % widest_tile != 1;
        let panels = vectors.div_ceil(if wider_is_better { widest_tile } else { fastest_tile });
        Self { isa, depth, columns, panel_width: vectors.div_ceil(panels) * lanes }
    }

    /// The layout for [`depthwise`](crate::depthwise()), whose panels are one vector wide.
    pub fn for_depthwise(isa: Isa, taps: usize, channels: usize) -> Self {
        assert!(taps > 0 && channels > 0);
        Self { isa, depth: taps, columns: channels, panel_width: isa.lanes() }
    }

    /// The number of rows, which is the number of terms in each sum of a product.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The number of rows and of columns.
    pub fn size(&self) -> [usize; 2] {
        [self.depth, self.columns]
    }

    /// The columns of a full panel. Work may be divided at multiples of it.
    pub fn panel_width(&self) -> usize {
        self.panel_width
    }

    /// The same columns with another number of rows.
    pub fn with_depth(self, depth: usize) -> Self {
        assert!(depth > 0);
        Self { depth, ..self }
    }

    /// The instruction set that it is for.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The layout of the panel that starts at `first_column`, as a matrix of its own.
    pub fn panel_at(self, first_column: usize) -> Self {
        assert!(first_column < self.columns);
        Self { columns: self.panel_width.min(self.columns - first_column), ..self }
    }

    /// The elements that the packed matrix takes.
    pub fn storage_len(&self) -> usize {
        self.depth * self.columns.next_multiple_of(self.isa.lanes())
    }

    /// Packs the matrix whose element `(k, n)` is `source[k * strides[0] + n * strides[1]]`.
    pub fn pack<'a>(&self, source: &[f32], strides: [usize; 2], storage: &'a mut [f32]) -> Packed<'a> {
        let [row_stride, column_stride] = strides;
        let storage = &mut storage[..self.storage_len()];
        for (index, panel) in storage.chunks_mut(self.depth * self.panel_width).enumerate() {
            let first_column = index * self.panel_width;
            let width = panel.len() / self.depth;
            let used = width.min(self.columns - first_column);
            let source = &source[first_column * column_stride..];
            if used < width {
                panel.fill(0.0);
            }
            if column_stride == 1 {
                for (k, row) in panel.chunks_exact_mut(width).enumerate() {
                    row[..used].copy_from_slice(&source[k * row_stride..][..used]);
                }
            } else {
                assert_eq!(row_stride, 1, "either rows or columns are contiguous");
                let mut target = MatrixMut::new(panel, width);
                let columns = Matrix::strided(source, used, self.depth, column_stride);
                transpose(self.isa, columns, target.block(0..self.depth, 0..used));
            }
        }
        self.view(storage)
    }

    /// Reads storage that [`Self::pack`] has filled.
    pub fn view<'a>(&self, storage: &'a [f32]) -> Packed<'a> {
        Packed { packing: *self, data: &storage[..self.storage_len()], may_skip_zeros: false }
    }
}

/// A packed matrix.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub(crate) packing: Packing,
    pub(crate) data: &'a [f32],
    /// Whether a product may skip the zeros of its left operand. It must not if a weight is infinite or NaN.
    pub may_skip_zeros: bool,
}

impl Packed<'_> {
    /// Some of the columns, which must be whole panels.
    pub fn columns(self, columns: Range<usize>) -> Self {
        let Packing { depth, panel_width, columns: total, .. } = self.packing;
        assert!(columns.start < columns.end && columns.end <= total);
        assert!(columns.start.is_multiple_of(panel_width));
        assert!(columns.end == total || columns.end.is_multiple_of(panel_width));
        let packing = Packing { columns: columns.len(), ..self.packing };
        Self { packing, data: &self.data[columns.start * depth..][..packing.storage_len()], ..self }
    }
}
