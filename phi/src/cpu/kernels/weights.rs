//! Constant operands, in the order that a micro-kernel reads them.
//!
//! They are made a panel at a time, so that loading passes over them once and needs no second copy.

use ukernel::{Packed, Packing};

use crate::{DType, DenseTensor, Result};

/// Matrices of one size, one after the other, so that reading one prefetches the next.
pub(super) struct Weights {
    pub packing: Packing,
    storage: DenseTensor,
    is_finite: bool,
}

impl Weights {
    /// Packs the matrix whose element `(k, n)` is `source[k * strides[0] + n * strides[1]]`.
    pub fn pack(packing: Packing, source: &[f32], strides: [usize; 2]) -> Result<Self> {
        Self::from_panels(packing, 1, |_, first, panel, out| {
            _ = panel.pack(&source[first * strides[1]..], strides, out)
        })
    }

    /// Packs filters of `[inputs, taps]` as columns that are ordered by tap and then by input.
    pub fn pack_filters(packing: Packing, filters: &[f32], taps: usize) -> Result<Self> {
        let ([depth, _], mut by_input) = (packing.size(), Vec::new());
        if taps == 1 {
            return Self::pack(packing, filters, [1, depth]);
        }
        Self::from_panels(packing, 1, |_, first, panel, out| {
            by_input.resize(out.len(), 0.0);
            panel.pack(&filters[first * depth..], [1, depth], &mut by_input);
            order_by_tap(&by_input, taps, out.len() / depth, out);
        })
    }

    /// Has `fill(matrix, first_column, panel, out)` pack the first panel of all `count` matrices, then the second...
    pub fn from_panels(
        packing: Packing,
        count: usize,
        mut fill: impl FnMut(usize, usize, Packing, &mut [f32]),
    ) -> Result<Self> {
        let (mut storage, mut is_finite) =
            (DenseTensor::for_weights(DType::F32, &[count, packing.storage_len()])?, true);
        for (first, panel) in packing.panels() {
            for (index, matrix) in storage.data_mut()?.chunks_mut(packing.storage_len()).enumerate() {
                let out = &mut matrix[first * packing.size()[0]..][..panel.storage_len()];
                fill(index, first, panel, out);
                is_finite &= ukernel::flush_negligible(packing.isa(), out);
            }
        }
        Ok(Self { packing, storage, is_finite })
    }

    pub fn elements(&self) -> Result<&[f32]> {
        self.storage.data()
    }

    pub fn packed(&self, matrix: usize) -> Result<Packed<'_>> {
        let mut packed = self.packing.view(&self.storage.data()?[matrix * self.packing.storage_len()..]);
        packed.may_skip_zeros = self.is_finite;
        Ok(packed)
    }
}

/// Reorders rows of `width` from `[inputs, taps]` to `[taps, inputs]`.
pub(super) fn order_by_tap(by_input: &[f32], taps: usize, width: usize, out: &mut [f32]) {
    let rows = (0..taps).flat_map(|tap| by_input.chunks(width).skip(tap).step_by(taps));
    out.chunks_mut(width).zip(rows).for_each(|(to, from)| to.copy_from_slice(from));
}
