//! A transposed convolution whose filter is as large as its stride, so that each pixel becomes a tile of its own.
//!
//! A line of the result is then one line of the image times one row of the filter, and is written where it belongs.

use ukernel::{Matrix, MatrixMut, Packing, Tail};

use super::dims4;
use super::product::{Finish, Weights};
use crate::cpu::{MOVE_COST, with_scratch};
use crate::ops::{Conv2dTranspose, Padding, Transpose, evaluate};
use crate::registry::{Decline, Kernel, Prepare, Site, require};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Tiling, "tiles", layout(Layout::Nhwc), rank(1));

struct Tiling {
    /// A matrix for each row of the filter.
    weights: Weights,
    finish: Finish,
}

impl Prepare for Tiling {
    type Op = Conv2dTranspose;

    fn prepare(op: &Conv2dTranspose, site: &Site) -> Result<Self, Decline> {
        let (filter, isa) =
            (site.constant(1).ok_or("the filter is computed at run time")?, site.context.cpu().isa());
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
        let rows = by_row.data::<f32>()?.chunks(filter.numel() / height);
        let weights = Weights::pack_all(
            Packing::for_gemm(isa, inputs, width * outputs),
            height,
            rows,
            [width * outputs, 1],
        )?;
        Ok(Self { weights, finish: Finish::new(op.epilogue)? })
    }
}

impl Kernel for Tiling {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (x, [_, height, width, _]) = (inputs[0].data::<f32>()?, dims4(inputs[0].dims()));
        let ([depth, columns], dims) = (self.weights.packing.size(), dims4(outputs[0].dims()));
        let rows = dims[1] / height;
        self.finish.around(inputs, &dims, &mut outputs[0], |tail, out| {
            with_scratch(columns, |repeated| {
                let bias = tail.bias.map(|bias| {
                    repeated.chunks_exact_mut(bias.len()).for_each(|pixel| pixel.copy_from_slice(bias));
                    &*repeated
                });
                context.cpu().split(out, width * columns, depth + MOVE_COST, |lines, out| {
                    for (line, out) in lines.zip(out.chunks_exact_mut(width * columns)) {
                        let pixels = Matrix::new(&x[line / rows * width * depth..][..width * depth], depth);
                        ukernel::gemm(
                            pixels.into(),
                            self.weights.packed(line % rows)?,
                            &Tail { bias, ..*tail },
                            MatrixMut::new(out, columns),
                        );
                    }
                    Ok(())
                })
            })
        })
    }

    fn absorbs(&self, operand: usize) -> bool {
        operand == 1
    }
}
