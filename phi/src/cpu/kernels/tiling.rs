//! A transposed convolution whose filter is as large as its stride, so that each pixel becomes a tile of its own.
//!
//! An image row of the result is then one row of the input times one row of the filter, and the product can be
//! written straight to where it belongs.

use std::sync::Arc;

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packing};

use super::epilogue::{PreparedEpilogue, with_repeated_bias};
use super::geometry::Geometry;
use super::int16::Int16;
use super::packed::{PackedProduct, constant_weights};
use super::rows::{RowKernel, RowLaunch, RowRequest};
use super::weights::Weights;
use super::{F32, dims4, product};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2dTranspose, Padding, Transpose, evaluate};
use crate::{DenseTensor, Layout, Precision, Result};

register!(Tiling, "tiles", F32, layout(Layout::Nhwc), rank(3));
register!(Int16<Tiling>, "tiles_int16", F32, layout(Layout::Nhwc), precision(Precision::Fast), rank(4));

pub(super) struct Tiling {
    op: Conv2dTranspose,
    /// A matrix for each row of the filter. Its columns are ordered by filter column and then by output channel.
    weights: Weights,
    epilogue: PreparedEpilogue,
}

impl Prepare for Tiling {
    type Op = Conv2dTranspose;

    fn supports(op: &Conv2dTranspose, context: &PrepareContext) -> Result<(), Decline> {
        let [_, outputs, height, width] = dims4(constant_weights(context)?.dims());
        let has_whole_tiles = op.window.padding == Padding::Explicit([[0; 2]; 2])
            && op.output_padding == [0; 2]
            && op.output_size.is_none();
        let is_plain = op.groups == 1 && op.window.dilation == [1, 1] && !op.epilogue.residual;
        let tiles_abut = op.window.stride.map(|stride| stride as usize) == [height, width];
        require(has_whole_tiles && is_plain && tiles_abut, "its tiles overlap or are cut")?;
        let lanes = context.device.cpu().isa().lanes();
        require(width * outputs >= lanes, "a row of a tile does not fill a vector")?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &Conv2dTranspose, context: &PrepareContext) -> Result<Self, Decline> {
        Self::in_floats(op, context)
    }
}

impl PackedProduct for Tiling {
    fn packing(_: &Conv2dTranspose, context: &PrepareContext) -> Result<Packing, Decline> {
        let [inputs, outputs, _, width] = dims4(constant_weights(context)?.dims());
        Ok(Packing::for_gemm(context.device.cpu().isa(), inputs, width * outputs))
    }

    fn new(
        cpu: &CpuContext,
        op: &Conv2dTranspose,
        filter: &DenseTensor,
        packing: Packing,
    ) -> Result<Self, Decline> {
        let [inputs, columns] = packing.size();
        let height = filter.dims()[2];
        // Reordered to `[height, inputs, width, outputs]`, the filter is a matrix for each of its rows.
        let matrices = evaluate(&Transpose(vec![2, 0, 3, 1]), &[filter])?;
        let matrices = matrices.data::<f32>()?;
        let weights = Weights::from_panels(cpu, packing, height, |panel, out| {
            let start = panel.matrix * inputs * columns + panel.first_column;
            panel.packing.pack(&matrices[start..], [columns, 1], out);
        })?;
        Ok(Self { op: op.clone(), weights, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Kernel for Tiling {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_transposed(&self.op, context.inputs)?;
        let depth = self.weights.packing.depth();
        Ok(Arc::new(RowLaunch::new(self, context, geometry, depth)))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl RowKernel for Tiling {
    fn epilogue(&self) -> &PreparedEpilogue {
        &self.epilogue
    }

    fn compute_rows(&self, cpu: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let [inputs, columns] = self.weights.packing.size();
        let tile_height = geometry.upscaling();
        let source_row_len = source.image.width * inputs;
        with_repeated_bias(cpu, epilogue.bias, columns, |bias| {
            let epilogue = EpilogueArgs { bias, ..*epilogue };
            for (y, out) in rows.zip(out.chunks_exact_mut(geometry.row_len())) {
                let source_y = y / tile_height - source.first_row;
                let source_row = &source.image.data[source_y * source_row_len..][..source_row_len];
                let pixels = Matrix::new(source_row, inputs);
                let filter_row = self.weights.packed(y % tile_height)?;
                product::gemm(cpu, pixels.into(), filter_row, &epilogue, MatrixMut::new(out, columns))?;
            }
            Ok(())
        })
    }
}
