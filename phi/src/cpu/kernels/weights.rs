//! Weights, in the order that a micro-kernel reads them.
//!
//! They are made a panel at a time, so that loading passes over them once and needs no second copy.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ukernel::{MatrixMut, Packed, Packing};

use super::division::pieces;
use crate::Result;
use crate::cpu::CpuContext;
use crate::cpu::scratch::WeightStorage;

/// Packed matrices of one size. They follow each other in memory, so that reading one prefetches the next.
pub(super) struct Weights {
    /// The layout of each matrix.
    pub packing: Packing,
    storage: WeightStorage,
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
    pub fn pack(cpu: &CpuContext, packing: Packing, source: &[f32], strides: [usize; 2]) -> Result<Self> {
        let [_, column_stride] = strides;
        Self::from_panels(cpu, packing, 1, |panel, out| {
            panel.packing.pack(&source[panel.first_column * column_stride..], strides, out);
        })
    }

    /// Packs filters of `[inputs, taps]` into a matrix for each group.
    ///
    /// Each filter becomes a column that is ordered by tap and then by input, as a window of pixels is.
    pub fn pack_filters(
        cpu: &CpuContext,
        packing: Packing,
        filters: &[f32],
        groups: usize,
        taps: usize,
    ) -> Result<Self> {
        let [depth, columns] = packing.size();
        let pack_by_input = |panel: Panel, out: &mut [f32]| {
            let first_filter = panel.matrix * columns + panel.first_column;
            panel.packing.pack(&filters[first_filter * depth..], [1, depth], out);
        };
        if taps == 1 {
            return Self::from_panels(cpu, packing, groups, pack_by_input);
        }
        Self::from_buffered_panels(cpu, packing, groups, depth, |panel, buffer, out| {
            let by_input = &mut buffer[..out.len()];
            pack_by_input(panel, by_input);
            order_by_tap(by_input, taps, out.len() / depth, out);
        })
    }

    /// Makes `count` matrices, whose panels `fill` packs.
    ///
    /// It always packs floats, which are then encoded if the layout is one of integers.
    pub fn from_panels(
        cpu: &CpuContext,
        packing: Packing,
        count: usize,
        fill: impl Fn(Panel, &mut [f32]) + Sync,
    ) -> Result<Self> {
        Self::from_buffered_panels(cpu, packing, count, 0, |panel, _, out| fill(panel, out))
    }

    /// Like [`Self::from_panels`], but `fill` also gets a buffer with room for `buffer_rows` rows of a panel.
    ///
    /// The panels at one column are packed one matrix after another, and the buffer keeps its contents between them.
    pub fn from_buffered_panels(
        cpu: &CpuContext,
        packing: Packing,
        count: usize,
        buffer_rows: usize,
        fill: impl Fn(Panel, &mut [f32], &mut [f32]) + Sync,
    ) -> Result<Self> {
        let [depth, columns] = packing.size();
        let panel_width = packing.panel_width();
        let panel_len = packing.panel_rows() * panel_width;
        let float_rows = if packing.is_integer() { depth } else { 0 };
        let len = count.saturating_mul(packing.storage_len());
        let mut storage = cpu.weight_storage(len)?;
        let is_finite = AtomicBool::new(true);

        let tasks = cpu.for_packing(len).threads();
        let block = [count, columns.div_ceil(panel_width).div_ceil(tasks) * panel_len];
        let matrices = MatrixMut::new(storage.data_mut()?, packing.storage_len());
        cpu.split_matrix(matrices, block, |_, own, mut matrices| {
            cpu.with_scratch((buffer_rows + float_rows) * panel_width, |scratch| {
                let (buffer, floats) = scratch.split_at_mut(buffer_rows * panel_width);
                for elements in pieces(0..own.len(), panel_len) {
                    let first_column = (own.start + elements.start) / panel_len * panel_width;
                    let panel_packing = packing.panel_at(first_column);
                    for matrix in 0..count {
                        let panel = Panel { matrix, first_column, packing: panel_packing.in_floats() };
                        let out = matrices.block(matrix..matrix + 1, elements.clone()).into_slice();
                        if packing.is_integer() {
                            let floats = &mut floats[..panel.packing.storage_len()];
                            fill(panel, buffer, floats);
                            ukernel::flush_negligible(packing.isa(), floats);
                            panel_packing.encode(floats, out);
                        } else {
                            fill(panel, buffer, out);
                            is_finite.fetch_and(ukernel::flush_negligible(packing.isa(), out), Relaxed);
                        }
                    }
                }
                Ok(())
            })
        })?;
        Ok(Self { packing, storage, is_finite: is_finite.into_inner() })
    }

    /// Multiplies each column of integer weights by its factor. The factors of all matrices follow each other.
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

/// Reorders matrix rows of `width` elements from `[inputs, taps]` to `[taps, inputs]`.
pub(super) fn order_by_tap(by_input: &[f32], taps: usize, width: usize, out: &mut [f32]) {
    let rows_by_tap = (0..taps).flat_map(|tap| by_input.chunks(width).skip(tap).step_by(taps));
    for (to, from) in out.chunks_mut(width).zip(rows_by_tap) {
        to.copy_from_slice(from);
    }
}
