//! Constant operands, in the order that a micro-kernel reads them.
//!
//! They are made a panel at a time, so that loading passes over them once and needs no second copy.

use ukernel::{Packed, Packing};

use crate::kernel::{Decline, PrepareContext};
use crate::{DType, DenseTensor, Result};

/// Packed matrices of one size. They follow each other in memory, so that reading one prefetches the next.
pub(super) struct Weights {
    /// The layout of each matrix.
    pub packing: Packing,
    storage: DenseTensor,
    /// Whether no weight is infinite or NaN, so that a product may skip the zeros of its other operand.
    is_finite: bool,
}

/// A panel that is about to be packed.
pub(super) struct Panel {
    /// The index of the matrix that it belongs to.
    pub matrix: usize,
    pub first_column: usize,
    /// Its layout as a matrix of its own, in floats.
    pub packing: Packing,
}

impl Weights {
    /// Packs the matrix whose element `(k, n)` is `source[k * strides[0] + n * strides[1]]`.
    pub fn pack(packing: Packing, source: &[f32], strides: [usize; 2]) -> Result<Self> {
        let [_, column_stride] = strides;
        Self::from_panels(packing, 1, |panel, out| {
            panel.packing.pack(&source[panel.first_column * column_stride..], strides, out);
        })
    }

    /// Packs filters of `[inputs, taps]` into a matrix for each group.
    ///
    /// Each filter becomes a column that is ordered by tap and then by input, as a window of pixels is.
    pub fn pack_filters(packing: Packing, filters: &[f32], groups: usize, taps: usize) -> Result<Self> {
        let [depth, columns] = packing.size();
        let pack_by_input = |panel: Panel, out: &mut [f32]| {
            let first_filter = panel.matrix * columns + panel.first_column;
            panel.packing.pack(&filters[first_filter * depth..], [1, depth], out);
        };
        if taps == 1 {
            return Self::from_panels(packing, groups, pack_by_input);
        }
        let mut buffer = DenseTensor::zeros(DType::F32, &[depth, packing.panel_width()])?;
        let buffer = buffer.data_mut()?;
        Self::from_panels(packing, groups, |panel, out| {
            let by_input = &mut buffer[..out.len()];
            pack_by_input(panel, by_input);
            order_by_tap(by_input, taps, out.len() / depth, out);
        })
    }

    /// Makes `count` matrices. `fill` packs the first panel of each in turn, then the second, and so on.
    ///
    /// It always packs floats, which are then encoded if the layout is one of integers.
    pub fn from_panels(
        packing: Packing,
        count: usize,
        mut fill: impl FnMut(Panel, &mut [f32]),
    ) -> Result<Self> {
        let [depth, columns] = packing.size();
        let mut storage = DenseTensor::for_weights(DType::F32, &[count, packing.storage_len()])?;
        let buffer_rows = if packing.is_integer() { depth } else { 0 };
        let mut buffer = DenseTensor::zeros(DType::F32, &[buffer_rows, packing.panel_width()])?;
        let buffer = buffer.data_mut()?;
        let mut is_finite = true;
        for first_column in (0..columns).step_by(packing.panel_width()) {
            let panel_packing = packing.panel_at(first_column);
            for (matrix, elements) in storage.data_mut()?.chunks_mut(packing.storage_len()).enumerate() {
                let panel = Panel { matrix, first_column, packing: panel_packing.in_floats() };
                let out = &mut elements[first_column * packing.panel_rows()..][..panel_packing.storage_len()];
                if packing.is_integer() {
                    let floats = &mut buffer[..panel.packing.storage_len()];
                    fill(panel, floats);
                    ukernel::flush_negligible(packing.isa(), floats);
                    panel_packing.encode(floats, out);
                } else {
                    fill(panel, out);
                    is_finite &= ukernel::flush_negligible(packing.isa(), out);
                }
            }
        }
        Ok(Self { packing, storage, is_finite })
    }

    /// Multiplies each column of integer weights by its factor. The factors of all matrices follow each other.
    #[allow(dead_code)]
    pub fn scale_columns(&mut self, factors: &[f32]) -> Result<()> {
        let [_, columns] = self.packing.size();
        let matrices = self.storage.data_mut()?.chunks_mut(self.packing.storage_len());
        for (matrix, factors) in matrices.zip(factors.chunks(columns)) {
            self.packing.scale_columns(factors, matrix);
        }
        Ok(())
    }

    /// The packed elements of all matrices.
    pub fn elements(&self) -> Result<&[f32]> {
        self.storage.data()
    }

    /// One of the matrices, as a micro-kernel takes it.
    pub fn packed(&self, matrix: usize) -> Result<Packed<'_>> {
        let mut packed = self.packing.view(&self.elements()?[matrix * self.packing.storage_len()..]);
        packed.may_skip_zeros = self.is_finite;
        Ok(packed)
    }
}

/// The filter of a convolution, which the tuned kernels can pack only if it is constant.
pub(super) fn constant_filter<'a>(context: &'a PrepareContext) -> Result<&'a DenseTensor, Decline> {
    Ok(context.constant(1).ok_or("the filter is computed at run time")?)
}

/// Reorders matrix rows of `width` elements from `[inputs, taps]` to `[taps, inputs]`.
pub(super) fn order_by_tap(by_input: &[f32], taps: usize, width: usize, out: &mut [f32]) {
    let rows_by_tap = (0..taps).flat_map(|tap| by_input.chunks(width).skip(tap).step_by(taps));
    for (to, from) in out.chunks_mut(width).zip(rows_by_tap) {
        to.copy_from_slice(from);
    }
}
