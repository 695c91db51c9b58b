//! The order in which kernels read weights.

use std::ops::Range;

use crate::Isa;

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
    /// Panels for [`crate::gemm`]: as few as the tiles allow, and of even width.
    pub fn for_gemm(isa: Isa, depth: usize, columns: usize) -> Self {
        assert!(depth > 0 && columns > 0);
        let vectors = columns.div_ceil(isa.lanes());
        // A last panel of one vector is slow, so a wider tile is used where it avoids that.
        let [fastest, widest] = isa.tile_vectors();
        let panels =
            vectors.div_ceil(if vectors % fastest == 1 && vectors % widest != 1 { widest } else { fastest });
        Self { isa, depth, columns, panel_width: vectors.div_ceil(panels) * isa.lanes() }
    }

    /// Panels for [`crate::depthwise`], one vector wide.
    pub fn for_depthwise(isa: Isa, taps: usize, channels: usize) -> Self {
        assert!(taps > 0 && channels > 0);
        Self { isa, depth: taps, columns: channels, panel_width: isa.lanes() }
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

    /// The first column of each panel, and its packing as a matrix of its own.
    pub fn panels(self) -> impl Iterator<Item = (usize, Self)> {
        let panel =
            move |first: usize| (first, Self { columns: self.panel_width.min(self.columns - first), ..self });
        (0..self.columns).step_by(self.panel_width).map(panel)
    }

    /// The elements that the packed matrix takes.
    pub fn storage_len(&self) -> usize {
        self.depth * self.columns.next_multiple_of(self.isa.lanes())
    }

    /// Packs the matrix whose element `(k, n)` is `source[k * strides[0] + n * strides[1]]`.
    pub fn pack<'a>(&self, source: &[f32], strides: [usize; 2], storage: &'a mut [f32]) -> Packed<'a> {
        let storage = &mut storage[..self.storage_len()];
        for (index, panel) in storage.chunks_mut(self.depth * self.panel_width).enumerate() {
            let (first, width) = (index * self.panel_width, panel.len() / self.depth);
            let used = width.min(self.columns - first);
            let source = &source[first * strides[1]..];
            if used < width {
                panel.fill(0.0);
            }
            if strides[1] == 1 {
                for (k, row) in panel.chunks_exact_mut(width).enumerate() {
                    row[..used].copy_from_slice(&source[k * strides[0]..][..used]);
                }
            } else {
                assert_eq!(strides[0], 1, "either rows or columns are contiguous");
                let mut target = crate::MatrixMut::new(panel, width);
                let columns = crate::Matrix::strided(source, used, self.depth, strides[1]);
                crate::transpose(self.isa, columns, target.block(0..self.depth, 0..used));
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
    /// The whole panels that hold `columns`.
    pub fn columns(self, columns: Range<usize>) -> Self {
        let Packing { depth, panel_width, columns: all, .. } = self.packing;
        assert!(columns.start.is_multiple_of(panel_width) && columns.start < columns.end);
        assert!(columns.end == all || (columns.end < all && columns.end.is_multiple_of(panel_width)));
        let packing = Packing { columns: columns.len(), ..self.packing };
        Self { packing, data: &self.data[columns.start * depth..][..packing.storage_len()], ..self }
    }
}
