//! The order in which kernels read weights.

use std::ops::Range;

use crate::encoding::{Encoding, Group, Quantiser, Rounding, SCALES, WEIGHTS};
use crate::isa::VectorShape;
use crate::{Isa, Matrix, MatrixMut, crossing, transpose};

/// The layout of a `depth` x `columns` matrix as panels. A panel holds a few vectors' worth of columns,
/// row after row, so that a kernel reads it as one stream. The last may be narrower, and is padded with
/// zeros to whole vectors.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub(crate) isa: Isa,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) panel_width: usize,
    /// How the panels hold integers, unless they hold `f32`.
    pub(crate) encoding: Option<Encoding>,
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
        Self { isa, depth, columns, panel_width: vectors.div_ceil(panels) * lanes, encoding: None }
    }

    /// The layout for [`gemm_integer`](crate::gemm_integer()) in 16 bits, if the instruction set gains by that.
    ///
    /// Each operand is scaled so that no sum can overflow. The weights' largest must be of ordinary size.
    pub fn for_int16(isa: Isa, depth: usize, columns: usize) -> Option<Self> {
        let word = isa.word_for_int16(crossing::pays(depth, columns))?;
        let encoding = Encoding { word, rounding: Rounding::Dynamic };
        Some(Self { encoding: Some(encoding), ..Self::for_gemm(isa, depth, columns) })
    }

    /// The layout for [`gemm_integer`](crate::gemm_integer()) in 8 bits, if the instruction set gains by that.
    ///
    /// The weights must be whole numbers from -128 to 127, and so must the quantiser's limits.
    pub fn for_int8(isa: Isa, depth: usize, columns: usize, quantiser: Quantiser) -> Option<Self> {
        let Quantiser { factor, min, max, .. } = quantiser;
        if !(-128.0 <= min && min <= max && max <= 127.0 && factor.is_normal()) {
            return None;
        }
        let encoding = Encoding { word: isa.word_for_int8(min < 0.0)?, rounding: Rounding::Fixed(quantiser) };
        Some(Self { encoding: Some(encoding), ..Self::for_gemm(isa, depth, columns) })
    }

    /// The layout for [`depthwise`](crate::depthwise()), whose panels are one vector wide.
    pub fn for_depthwise(isa: Isa, taps: usize, channels: usize) -> Self {
        assert!(taps > 0 && channels > 0);
        Self { isa, depth: taps, columns: channels, panel_width: isa.lanes(), encoding: None }
    }

    /// Whether the panels hold integers.
    pub fn is_integer(&self) -> bool {
        self.encoding.is_some()
    }

    /// The terms of a sum that one lane of an instruction multiplies.
    pub fn terms_per_word(&self) -> usize {
        self.encoding.map_or(1, |encoding| encoding.word.len())
    }

    /// The layout of the same panels in `f32`.
    pub fn in_floats(self) -> Self {
        Self { encoding: None, ..self }
    }

    /// The rows that a panel stores.
    pub fn panel_rows(&self) -> usize {
        self.encoding.map_or(self.depth, |encoding| encoding.panel_rows(self.depth))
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
        self.panel_rows() * self.columns.next_multiple_of(self.isa.lanes())
    }

    /// Packs the matrix whose element `(k, n)` is `source[k * strides[0] + n * strides[1]]`.
    pub fn pack<'a>(&self, source: &[f32], strides: [usize; 2], storage: &'a mut [f32]) -> Packed<'a> {
        assert!(!self.is_integer(), "integers are encoded from packed floats");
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

    /// Fills storage with integers, from the same matrix as it is packed [in floats](Self::in_floats).
    pub fn encode(&self, floats: &[f32], storage: &mut [f32]) {
        let encoding = self.encoding.expect("the panels hold integers");
        let panels = storage[..self.storage_len()].chunks_mut(self.panel_rows() * self.panel_width);
        for (floats, panel) in
            floats[..self.in_floats().storage_len()].chunks(self.depth * self.panel_width).zip(panels)
        {
            encoding.encode(floats, floats.len() / self.depth, bytemuck::cast_slice_mut(panel));
        }
    }

    /// Multiplies each column of an encoded matrix by its factor, without changing the integers.
    pub fn scale_columns(&self, factors: &[f32], storage: &mut [f32]) {
        let encoding = self.encoding.expect("the panels hold integers");
        assert_eq!(factors.len(), self.columns);
        let panels = storage[..self.storage_len()].chunks_mut(self.panel_rows() * self.panel_width);
        for (panel, factors) in panels.zip(factors.chunks(self.panel_width)) {
            let width = panel.len() / self.panel_rows();
            for group in encoding.groups(self.depth) {
                for (scale, factor) in panel[(group.first_row + SCALES) * width..].iter_mut().zip(factors) {
                    *scale *= factor;
                }
            }
        }
    }

    /// Reads storage that [`Self::pack`] or [`Self::encode`] has filled.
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
        let Packing { panel_width, columns: total, .. } = self.packing;
        assert!(columns.start < columns.end && columns.end <= total);
        assert!(columns.start.is_multiple_of(panel_width));
        assert!(columns.end == total || columns.end.is_multiple_of(panel_width));
        let packing = Packing { columns: columns.len(), ..self.packing };
        Self {
            packing,
            data: &self.data[columns.start * packing.panel_rows()..][..packing.storage_len()],
            ..self
        }
    }

    /// Its layout.
    pub fn packing(&self) -> Packing {
        self.packing
    }

    /// Adds `x` times one row of an encoded matrix, which is in `group`, to `sums`. It is slow, and serves only rare rows.
    pub(crate) fn add_decoded_row(&self, group: &Group, row: usize, x: f32, sums: &mut [f32]) {
        let Packing { panel_width, encoding, .. } = self.packing;
        let encoding = encoding.expect("the panels hold integers");
        let term = row - group.terms.start;
        let word_row = group.first_row + WEIGHTS + term / encoding.word.len();
        let panel_rows = self.packing.panel_rows();
        for (panel, sums) in self.data.chunks(panel_rows * panel_width).zip(sums.chunks_mut(panel_width)) {
            let width = panel.len() / panel_rows;
            let scales = &panel[(group.first_row + SCALES) * width..];
            let words: &[i32] = bytemuck::cast_slice(&panel[word_row * width..]);
            for (column, sum) in sums.iter_mut().enumerate() {
                let steps = encoding.weight_in(words[column], term % encoding.word.len());
                *sum += x * (steps as f32 * scales[column]);
            }
        }
    }
}
