//! Two-dimensional convolution and its transpose.

use std::sync::Arc;

use crate::ops::nn::window::Pixels;
use crate::ops::rules::floats;
use crate::ops::wide::widened;
use crate::ops::{Epilogue, Op, PerResult, Shapes, Window, WindowAxis};
use crate::shape::{Dim, Shape, product, unify};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// Operands: the image, and a filter `[outputs, inputs / groups, height, width]` in either layout.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Conv2d {
    pub window: Window,
    pub groups: usize,
    pub layout: Layout,
    pub epilogue: Epilogue,
}

impl Conv2d {
    /// The sweeps, and the extents of the result before the epilogue.
    pub(crate) fn geometry(&self, inputs: &[&DenseTensor]) -> Result<([WindowAxis; 2], [usize; 4])> {
        let (image, filter) = (inputs[0], inputs[1].dims());
        let [rows, columns] = self.window.sweeps(self.layout, image, &filter[2..])?;
        let dims = [image.dims()[0], filter[0], rows.positions()?, columns.positions()?];
        Ok(([rows, columns], self.layout.arrange(dims)))
    }
}

impl Op for Conv2d {
    fn name(&self) -> &'static str {
        "conv2d"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let [batch, channels, height, width] = self.layout.to_nchw(&inputs[0].with_rank(4, "the image")?);
        let filter = inputs[1].with_rank(4, "the filter")?;
        unify(channels, product(&[filter[1], Some(self.groups)])?, "input channels do not fit the filter")?;
        check_groups(filter[0], self.groups)?;
        let extent =
            |axis, input| self.window.extent(axis, input, filter[2 + axis], |sweep| sweep.positions());
        let dims = self.layout.arrange([batch, filter[0], extent(0, height)?, extent(1, width)?]);
        self.epilogue.shapes(Shape::from_slice(&dims), self.layout.channel_axis(4), inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (sweeps, dims) = self.geometry(inputs)?;
        let (image, result) = (Pixels::new(self.layout, inputs[0].dims()), Pixels::new(self.layout, &dims));
        let mut sums = DenseTensor::zeros(DType::F64, &dims)?;
        widened::<f64>(&inputs[..2], &mut sums, |data, out| {
            for_each_tap(&sweeps, self.groups, result, inputs[1].dims(), image, |sum, weight, pixel| {
                out[sum] += data[0][pixel] * data[1][weight];
            })
        })?;
        self.epilogue.apply(sums, self.layout.channel_axis(4), inputs, &mut outputs[0])
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }

    fn is_heavy(&self) -> bool {
        true
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        inputs[1].dims()[1..].iter().product::<usize>() as f64
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { layout: Layout::Nhwc, ..self.clone() }))
    }

    fn epilogue(&self) -> Option<Epilogue> {
        Some(self.epilogue)
    }

    fn with_epilogue(&self, epilogue: Epilogue) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { epilogue, ..self.clone() }))
    }
}

/// Operands: the image, and a filter `[inputs, outputs / groups, height, width]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Conv2dTranspose {
    pub window: Window,
    /// Rows and columns added at the end of the result.
    pub output_padding: [u32; 2],
    /// Overrides `output_padding`. It picks among the sizes that convolve to the input's.
    pub output_size: Option<[u32; 2]>,
    pub groups: usize,
    pub layout: Layout,
    pub epilogue: Epilogue,
}

impl Conv2dTranspose {
    fn extent(&self, axis: usize, sweep: WindowAxis) -> Result<usize> {
        let full = (sweep.input - 1) * sweep.stride + sweep.span();
        let Some(cropped) = full.checked_sub(sweep.before + sweep.after).filter(|&cropped| cropped > 0)
        else {
            bail!(InvalidArgument, "the padding leaves nothing of a result {full} pixels across");
        };
        let Some(size) = self.output_size.map(|size| size[axis] as usize) else {
            return Ok(cropped + self.output_padding[axis] as usize);
        };
        enforce_ge!(size, cropped, InvalidArgument, "output_size is too small for the image");
        enforce_le!(
            size,
            cropped + sweep.stride - 1,
            InvalidArgument,
            "output_size is too large for the image"
        );
        Ok(size)
    }

    /// The sweeps, and the extents of the result before the epilogue.
    pub(crate) fn geometry(&self, inputs: &[&DenseTensor]) -> Result<([WindowAxis; 2], [usize; 4])> {
        let (image, filter) = (inputs[0], inputs[1].dims());
        let [rows, columns] = self.window.sweeps(self.layout, image, &filter[2..])?;
        let dims =
            [image.dims()[0], filter[1] * self.groups, self.extent(0, rows)?, self.extent(1, columns)?];
        Ok(([rows, columns], self.layout.arrange(dims)))
    }
}

impl Op for Conv2dTranspose {
    fn name(&self) -> &'static str {
        "conv2d_transpose"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let [batch, channels, height, width] = self.layout.to_nchw(&inputs[0].with_rank(4, "the image")?);
        let filter = inputs[1].with_rank(4, "the filter")?;
        check_groups(unify(channels, filter[0], "input channels do not fit the filter")?, self.groups)?;
        let extent =
            |axis, input| self.window.extent(axis, input, filter[2 + axis], |sweep| self.extent(axis, sweep));
        let outputs = product(&[filter[1], Some(self.groups)])?;
        let dims = self.layout.arrange([batch, outputs, extent(0, height)?, extent(1, width)?]);
        self.epilogue.shapes(Shape::from_slice(&dims), self.layout.channel_axis(4), inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (sweeps, dims) = self.geometry(inputs)?;
        let (image, result) = (Pixels::new(self.layout, inputs[0].dims()), Pixels::new(self.layout, &dims));
        let mut sums = DenseTensor::zeros(DType::F64, &dims)?;
        widened::<f64>(&inputs[..2], &mut sums, |data, out| {
            for_each_tap(&sweeps, self.groups, image, inputs[1].dims(), result, |pixel, weight, sum| {
                out[sum] += data[0][pixel] * data[1][weight];
            })
        })?;
        self.epilogue.apply(sums, self.layout.channel_axis(4), inputs, &mut outputs[0])
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }

    fn is_heavy(&self) -> bool {
        true
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        let (filter, [down, across]) = (inputs[1].dims(), self.window.stride.map(f64::from));
        (filter[0] / self.groups * filter[2] * filter[3]) as f64 / (down * across)
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { layout: Layout::Nhwc, ..self.clone() }))
    }

    fn epilogue(&self) -> Option<Epilogue> {
        Some(self.epilogue)
    }

    fn with_epilogue(&self, epilogue: Epilogue) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { epilogue, ..self.clone() }))
    }
}

fn check_groups(filters: Dim, groups: usize) -> Result<()> {
    enforce_ge!(groups, 1, InvalidArgument, "the number of groups is too small");
    let filters = filters.unwrap_or(groups);
    enforce!(
        filters.is_multiple_of(groups),
        InvalidArgument,
        "{filters} filters do not divide into {groups} groups"
    );
    Ok(())
}

/// Visits every connection between a window's position, a weight and the pixel under it, by their offsets.
/// A convolution gathers along these connections, and its transpose scatters.
pub(in crate::ops) fn for_each_tap(
    [rows, columns]: &[WindowAxis; 2],
    groups: usize,
    positions: Pixels,
    filter: &[usize],
    pixels: Pixels,
    mut visit: impl FnMut(usize, usize, usize),
) -> Result<()> {
    let (weights, per_group) = (Pixels::new(Layout::Nchw, filter), filter[0] / groups);
    for position @ [image, kernel, y, x] in positions.indices() {
        if x == 0 {
            crate::scope::checkpoint()?;
        }
        let at = positions.at(position);
        for (i, j) in (0..rows.taps).flat_map(|i| (0..columns.taps).map(move |j| (i, j))) {
            if let (Some(row), Some(column)) =
                (rows.pixel(y, i, pixels.dims[2]), columns.pixel(x, j, pixels.dims[3]))
            {
                for c in 0..filter[1] {
                    let channel = kernel / per_group * filter[1] + c;
                    visit(at, weights.at([kernel, c, i, j]), pixels.at([image, channel, row, column]));
                }
            }
        }
    }
    Ok(())
}
