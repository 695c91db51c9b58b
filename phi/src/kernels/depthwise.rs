//! Convolution with one filter per channel.

use ukernel::Packing;

use super::dims4;
use super::product::{Finish, Weights};
use super::strip::images;
use crate::cpu::MOVE_COST;
use crate::ops::Conv2d;
use crate::registry::{Decline, Kernel, Prepare, Site, require};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Depthwise, "depthwise", layout(Layout::Nhwc), rank(2));

struct Depthwise {
    op: Conv2d,
    weights: Weights,
    finish: Finish,
}

impl Prepare for Depthwise {
    type Op = Conv2d;

    fn prepare(op: &Conv2d, site: &Site) -> Result<Self, Decline> {
        let filter = site.constant(1).ok_or("the filter is computed at run time")?;
        let [outputs, inputs, height, width] = dims4(filter.dims());
        require(inputs == 1 && outputs == op.groups, "it mixes channels")?;
        let packing = Packing::for_depthwise(site.context.cpu().isa(), height * width, outputs);
        let weights = Weights::pack(packing, filter.data()?, [1, height * width])?;
        Ok(Self { op: op.clone(), weights, finish: Finish::new(op.epilogue)? })
    }
}

impl Kernel for Depthwise {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (sweeps, dims @ [_, height, width, channels]) = self.op.geometry(inputs)?;
        let window = ukernel::Window {
            size: sweeps.map(|sweep| sweep.taps),
            stride: sweeps.map(|sweep| sweep.stride),
            dilation: sweeps.map(|sweep| sweep.dilation),
            padding: sweeps.map(|sweep| sweep.before),
        };
        let (image, weights) = (images(inputs[0].data()?, inputs[0].dims()), self.weights.packed(0)?);
        let work = window.size[0] * window.size[1] + MOVE_COST;
        self.finish.around(inputs, &dims, &mut outputs[0], |tail, out| {
            context.cpu().split_planes(out, [height, width * channels], work, |index, lines, out| {
                let pixels = (index * height + lines.start) * width..(index * height + lines.end) * width;
                ukernel::depthwise(
                    image(index),
                    &window,
                    weights,
                    &tail.block(pixels, 0..channels),
                    lines,
                    out,
                );
                Ok(())
            })
        })
    }

    fn absorbs(&self, operand: usize) -> bool {
        operand == 1
    }
}
