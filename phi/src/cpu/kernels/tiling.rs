//! A transposed convolution whose filter is as large as its stride, so that each pixel becomes a tile of its own.
//!
//! A line of the result is then one line of the image times one row of the filter, and is written where it belongs.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packing};

use super::F32;
use super::dims4;
use super::lines::{self, Band, ByLines, Geometry};
use super::product::{PreparedEpilogue, with_repeated_bias};
use super::weights::Weights;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2dTranspose, Padding, Transpose, evaluate};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Tiling, "tiles", F32, layout(Layout::Nhwc), rank(1));

pub(super) struct Tiling {
    op: Conv2dTranspose,
    /// A matrix for each row of the filter.
    weights: Weights,
    finish: PreparedEpilogue,
}

impl Prepare for Tiling {
    type Op = Conv2dTranspose;

    fn prepare(op: &Conv2dTranspose, context: &PrepareContext) -> Result<Self, Decline> {
        let (filter, isa) =
            (context.constant(1).ok_or("the filter is computed at run time")?, context.device.cpu().isa());
        let [inputs, outputs, height, width] = dims4(filter.dims());
        let is_whole = op.window.padding == Padding::Explicit([[0; 2]; 2])
            && op.output_padding == [0; 2]
            && op.output_size.is_none();
        let is_plain = op.groups == 1 && op.window.dilation == [1, 1] && !op.epilogue.residual;
        require(
            is_whole && is_plain && op.window.stride.map(|s| s as usize) == [height, width],
            "its tiles overlap or are cut",
        )?;
        require(width * outputs >= isa.lanes(), "a row of a tile does not fill a vector")?;
        let by_row = evaluate(&Transpose(vec![2, 0, 3, 1]), &[filter])?;
        let (by_row, columns) = (by_row.data::<f32>()?, width * outputs);
        let weights = Weights::from_panels(
            Packing::for_gemm(isa, inputs, columns),
            height,
            |row, first, panel, out| {
                panel.pack(&by_row[row * inputs * columns + first..], [columns, 1], out);
            },
        )?;
        Ok(Self { op: op.clone(), weights, finish: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Kernel for Tiling {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl Launch for Tiling {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (geometry, work) =
            (Geometry::of_transposed(&self.op, inputs)?, self.weights.packing.size()[0] + MOVE_COST);
        lines::run(self, context.cpu(), &geometry, work, inputs, &mut outputs[0])
    }
}

impl ByLines for Tiling {
    fn finish(&self) -> &PreparedEpilogue {
        &self.finish
    }

    fn lines(
        &self,
        cpu: &CpuContext,
        band: Band,
        geometry: &Geometry,
        lines: Range<usize>,
        tail: &EpilogueArgs,
        out: &mut [f32],
    ) -> Result<()> {
        let ([depth, columns], rows, width) =
            (self.weights.packing.size(), geometry.growth(), band.image.width);
        with_repeated_bias(cpu, tail.bias, columns, |bias| {
            for (line, out) in lines.zip(out.chunks_exact_mut(width * columns)) {
                let pixels =
                    &band.image.data[(line / rows - band.first_line) * width * depth..][..width * depth];
                let (weights, out) = (self.weights.packed(line % rows)?, MatrixMut::new(out, columns));
                ukernel::gemm(
                    Matrix::new(pixels, depth).into(),
                    weights,
                    &EpilogueArgs { bias, ..*tail },
                    out,
                );
            }
            Ok(())
        })
    }
}
