//! Our own convolutions, on images of either layout: the `convolve` kernels of `product.cu`.

use std::sync::Arc;

use super::arguments::Image;
use super::checked;
use super::dtypes::{F32, gpu_kernel};
use super::product::{PreparedProduct, ProductLaunch, Sizes, SumsGeometry};
use crate::cuda::runtime::launch::{Argument, Grid, to_i32};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{self, Conv2d, Conv2dTranspose};
use crate::shape::Dims;
use crate::{Layout, Result};

inventory::submit! { gpu_kernel::<Convolution>("convolve", F32) }
inventory::submit! { gpu_kernel::<TransposedConvolution>("convolve", F32) }

/// A window along one axis.
#[repr(C)]
struct WindowAxis {
    taps: i32,
    stride: i32,
    dilation: i32,
    /// The padding at the start of the axis.
    before: i32,
}

impl WindowAxis {
    fn new(axis: ops::WindowAxis) -> Result<Self> {
        Ok(Self {
            taps: axis.taps as i32,
            stride: axis.stride as i32,
            dilation: axis.dilation as i32,
            before: to_i32(axis.before)?,
        })
    }
}

/// All the extents of a convolution.
#[repr(C)]
struct Geometry {
    image: Image,
    result: Image,
    down: WindowAxis,
    across: WindowAxis,
    /// The input channels of one group.
    inputs: i32,
    /// The output channels of one group.
    outputs: i32,
}

impl Argument for Geometry {}

impl Geometry {
    fn new(
        layout: Layout,
        groups: usize,
        image: &[usize],
        result: &[usize],
        [down, across]: [ops::WindowAxis; 2],
    ) -> Result<Self> {
        let channel_axis = layout.channel_axis(4);
        Ok(Self {
            image: Image::new(layout, image),
            result: Image::new(layout, result),
            down: WindowAxis::new(down)?,
            across: WindowAxis::new(across)?,
            inputs: (image[channel_axis] / groups) as i32,
            outputs: (result[channel_axis] / groups) as i32,
        })
    }

    /// The launch geometry of a kernel that has a thread for each sum, and takes this and their count.
    fn with_thread_per_sum(self, layout: Layout, sums: &[usize]) -> Result<SumsGeometry> {
        let count = sums.iter().product();
        Ok(SumsGeometry {
            dims: Dims::from_slice(sums),
            channel_axis: layout.channel_axis(4),
            grid: Grid::of_threads(count)?,
            constants: vec![Box::new(self), Box::new(to_i32(count)?)],
        })
    }
}

/// Whether each group has a single input channel, as far as that is known at load.
pub(super) fn is_depthwise(op: &Conv2d, context: &PrepareContext) -> bool {
    op.groups > 1 && context.inputs[1].with_rank(4, "the filter").is_ok_and(|filter| filter[1] == Some(1))
}

pub(super) struct Convolution {
    pub op: Conv2d,
    is_depthwise: bool,
    product: Arc<PreparedProduct>,
}

impl Prepare for Convolution {
    type Op = Conv2d;

    fn supports(op: &Conv2d, _: &PrepareContext) -> Result<(), Decline> {
        PreparedProduct::supports(op.epilogue)
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let is_depthwise = is_depthwise(op, context);
        let kernel = if is_depthwise { "convolve_depthwise" } else { "convolve" };
        Ok(Self { op: op.clone(), is_depthwise, product: PreparedProduct::new(kernel, op.epilogue)? })
    }
}

impl Convolution {
    pub fn launch_for(&self, context: &SpecialiseContext) -> Result<ProductLaunch> {
        let Conv2d { layout, groups, .. } = self.op;
        let (axes, dims) = self.op.geometry(context.inputs)?;
        let geometry = Geometry::new(layout, groups, context.inputs[0].dims(), &dims, axes)?;
        let sums = if self.is_depthwise {
            geometry.with_thread_per_sum(layout, &dims)?
        } else {
            // Each group is a product: its filters are the rows, and all the pixels of the batch are the columns.
            let [batch, channels, height, width] = layout.to_nchw(&dims);
            let depth = context.inputs[1].dims()[1..].iter().product();
            let sizes = Sizes::new(channels / groups, depth, batch * height * width)?;
            SumsGeometry {
                dims: Dims::from_slice(&dims),
                channel_axis: layout.channel_axis(4),
                grid: sizes.grid(groups)?,
                constants: vec![Box::new(geometry), Box::new(sizes)],
            }
        };
        // SAFETY: these are the constants of the kernel that `is_depthwise` picked, from the operands' extents. Both
        // kernels read zero for a pixel outside the image.
        unsafe { ProductLaunch::new(&self.product, sums, context) }
    }
}

impl Kernel for Convolution {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || self.launch_for(context))
    }
}

struct TransposedConvolution {
    op: Conv2dTranspose,
    product: Arc<PreparedProduct>,
}

impl Prepare for TransposedConvolution {
    type Op = Conv2dTranspose;

    fn supports(op: &Conv2dTranspose, _: &PrepareContext) -> Result<(), Decline> {
        PreparedProduct::supports(op.epilogue)
    }

    fn prepare(op: &Conv2dTranspose, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { op: op.clone(), product: PreparedProduct::new("convolve_transposed", op.epilogue)? })
    }
}

impl TransposedConvolution {
    fn launch_for(&self, context: &SpecialiseContext) -> Result<ProductLaunch> {
        let Conv2dTranspose { layout, groups, .. } = self.op;
        let (axes, dims) = self.op.geometry(context.inputs)?;
        let geometry = Geometry::new(layout, groups, context.inputs[0].dims(), &dims, axes)?;
        let sums = geometry.with_thread_per_sum(layout, &dims)?;
        // SAFETY: these are the constants of `convolve_transposed`, from the operands' extents. It skips the taps
        // that fall outside the image.
        unsafe { ProductLaunch::new(&self.product, sums, context) }
    }
}

impl Kernel for TransposedConvolution {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || self.launch_for(context))
    }
}
