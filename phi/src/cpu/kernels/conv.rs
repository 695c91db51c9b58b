//! Dense and grouped convolution as a matrix product whose rows are pixels.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packing};

use super::F32;
use super::dims4;
use super::lines::{Band, ByLines, Geometry};
use super::product::{self, Lines, PreparedEpilogue};
use super::strip::{Windows, images};
use super::weights::Weights;
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::Conv2d;
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(DenseConv, "gemm", F32, layout(Layout::Nhwc));

pub(super) struct DenseConv {
    op: Conv2d,
    groups: Vec<Weights>,
    finish: PreparedEpilogue,
}

impl Prepare for DenseConv {
    type Op = Conv2d;

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = context.constant(1).ok_or("the filter is computed at run time")?;
        let (outputs, depth) = (filter.dims()[0], filter.numel() / filter.dims()[0]);
        let packing = Packing::for_gemm(context.device.cpu().isa(), depth, outputs / op.groups);
        let groups = filter.data()?.chunks(filter.numel() / op.groups);
        let groups = groups.map(|group| Weights::pack_filters(packing, group, depth / filter.dims()[1]));
        Ok(Self {
            op: op.clone(),
            groups: groups.collect::<Result<_>>()?,
            finish: PreparedEpilogue::new(op.epilogue)?,
        })
    }
}

impl DenseConv {
    /// Those of the first group, with their rows by tap and then by input.
    pub fn weights(&self) -> &Weights {
        &self.groups[0]
    }
}

impl Kernel for DenseConv {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl Launch for DenseConv {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, x) = (context.cpu(), inputs[0].data::<f32>()?);
        let (sweeps, dims @ [batch, height, width, channels]) = self.op.geometry(inputs)?;
        let [.., in_width, in_channels] = dims4(inputs[0].dims());
        let (group_inputs, group_outputs) = (in_channels / self.groups.len(), channels / self.groups.len());
        let is_pointwise =
            sweeps.iter().all(|sweep| sweep.taps == 1 && sweep.stride == 1 && sweep.padded() == sweep.input);
        let (image, pixels) = (images(x, inputs[0].dims()), height * width);

        self.finish.around(inputs, &dims, &mut outputs[0], |tail, out| {
            let mut out = MatrixMut::new(out, channels);
            for (group, weights) in self.groups.iter().enumerate() {
                let read = group * group_inputs..(group + 1) * group_inputs;
                let written = group * group_outputs..(group + 1) * group_outputs;
                if is_pointwise {
                    let all = 0..batch * pixels;
                    let (x, tail) = (
                        Matrix::new(x, in_channels).block(all.clone(), read),
                        tail.block(all.clone(), written.clone()),
                    );
                    product::multiply(cpu, x, weights, &tail, out.block(all, written))?;
                    continue;
                }
                let footprint = sweeps[0].stride.min(sweeps[0].taps) * in_width * group_inputs;
                let block = product::block_size(
                    cpu,
                    &Lines { count: height, rows_per_line: width, footprint },
                    &weights.packing,
                );
                for index in 0..batch {
                    let windows =
                        Windows { image: image(index), channels: read.clone(), sweeps, per_line: width };
                    let own = index * pixels..(index + 1) * pixels;
                    let (tail, packed) = (tail.block(own.clone(), written.clone()), weights.packed(0)?);
                    cpu.split_matrix(out.block(own, written.clone()), block, |rows, columns, out| {
                        windows.with_rows(cpu, rows.start / width..rows.end / width, |x| {
                            ukernel::gemm(
                                x,
                                packed.columns(columns.clone()),
                                &tail.block(rows, columns),
                                out,
                            );
                            Ok(())
                        })
                    })?;
                }
            }
            Ok(())
        })
    }
}

/// For one group only.
impl ByLines for DenseConv {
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
        let ([_, _, per_line, channels], image, weights) =
            (geometry.dims, band.image, self.groups[0].packed(0)?);
        Windows { image, channels: 0..image.channels, sweeps: band.shift(geometry.sweeps), per_line }
            .with_rows(cpu, lines, |x| {
                ukernel::gemm(x, weights, tail, MatrixMut::new(out, channels));
                Ok(())
            })
    }
}
