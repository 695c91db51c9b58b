//! Convolution and pooling. They work channels-first, and transpose an image that comes channels-last.

use std::ops::Range;

use super::dense::add_product;
use super::strides::permute;
use super::tensor::{Job, Tensor, Values};
use crate::fault::Fault;

const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The extents of one channel of an image, or of a filter.
#[derive(Clone, Copy)]
struct Size {
    height: usize,
    width: usize,
}

impl Size {
    fn area(self) -> usize {
        self.height * self.width
    }
}

/// The extents of a batch of images.
#[derive(Clone, Copy)]
struct ImageShape {
    batch: usize,
    channels: usize,
    size: Size,
}

/// How a window moves along the height or the width.
struct WindowAxis {
    stride: usize,
    dilation: usize,
    /// The padding before the image, or `None` for `SAME`. The result's extent settles the padding after it.
    padding: Option<usize>,
}

impl WindowAxis {
    /// The padding before an input of this extent, for a window of `taps` pixels.
    fn padding_before(&self, input: usize, taps: usize) -> usize {
        if let Some(padding) = self.padding {
            return padding;
        }
        // `SAME` pads just enough for one window per stride, and puts the smaller half first.
        let covered = (input.div_ceil(self.stride) - 1) * self.stride + taps;
        covered.saturating_sub(input) / 2
    }

    /// The pixel under a `tap` of the window at `position`, unless that is outside the `extent`.
    fn pixel(&self, position: usize, tap: usize, padding: usize, extent: usize) -> Option<usize> {
        let padded = position * self.stride + tap * self.dilation;
        padded.checked_sub(padding).filter(|&pixel| pixel < extent)
    }

    /// The pooling region at `position`, for a window of `taps` pixels.
    fn sliding_region(&self, position: usize, input: usize, taps: usize) -> Region {
        let padding = self.padding_before(input, taps);
        // These two count from the start of the padding.
        let start = position * self.stride;
        let end = (start + taps).min(input + 2 * padding);
        Region {
            pixels: start.saturating_sub(padding)..end.saturating_sub(padding).min(input),
            padded_len: end.saturating_sub(start),
        }
    }
}

/// The attributes that convolutions and pools share.
pub struct Window {
    vertical: WindowAxis,
    horizontal: WindowAxis,
    is_channels_last: bool,
}

impl Window {
    pub fn new<T: Copy + Into<i64>>(
        strides: &[T],
        paddings: &[T],
        algorithm: &str,
        dilations: &[T],
        format: &str,
    ) -> Self {
        let axis = |index: usize| {
            // A list has one item for each axis, or two: one before the image and one after.
            let item = |list: &[T]| list[index * (list.len() / 2)].into() as usize;
            let stride = item(strides);
            match algorithm {
                "SAME" => WindowAxis { stride, dilation: 1, padding: None },
                "VALID" => WindowAxis { stride, dilation: item(dilations), padding: Some(0) },
                _ => WindowAxis { stride, dilation: item(dilations), padding: Some(item(paddings)) },
            }
        };
        Self { vertical: axis(0), horizontal: axis(1), is_channels_last: format == "NHWC" }
    }

    fn shape_of(&self, dims: &[usize]) -> Result<ImageShape, Fault> {
        let dims = <[usize; 4]>::try_from(dims).map_err(|_| Fault)?;
        let [batch, channels, height, width] =
            if self.is_channels_last { TO_CHANNELS_FIRST.map(|axis| dims[axis]) } else { dims };
        Ok(ImageShape { batch, channels, size: Size { height, width } })
    }

    /// The elements of an input, channels-first.
    fn read(&self, job: &Job, x: &Tensor) -> Values {
        let values = x.floats(job.device)?;
        Ok(if self.is_channels_last { permute(&values, &x.dims, &TO_CHANNELS_FIRST) } else { values })
    }

    /// Takes a channels-first result to the caller's layout.
    fn restore_layout(&self, values: Vec<f32>, shape: ImageShape) -> Vec<f32> {
        if !self.is_channels_last {
            return values;
        }
        permute(
            &values,
            &[shape.batch, shape.channels, shape.size.height, shape.size.width],
            &TO_CHANNELS_LAST,
        )
    }

    /// For each tap of a `filter`, and within that each of the window's `positions`, the offset of the pixel
    /// that it covers in a plane of `pixels`, or `None` over padding. `SAME` padding depends on the `input`.
    fn covered_pixels(&self, filter: Size, input: Size, positions: Size, pixels: Size) -> Vec<Option<usize>> {
        let top = self.vertical.padding_before(input.height, filter.height);
        let left = self.horizontal.padding_before(input.width, filter.width);
        let mut offsets = Vec::new();
        for tap_row in 0..filter.height {
            for tap_column in 0..filter.width {
                for y in 0..positions.height {
                    let row = self.vertical.pixel(y, tap_row, top, pixels.height);
                    for x in 0..positions.width {
                        let column = self.horizontal.pixel(x, tap_column, left, pixels.width);
                        offsets.push(row.zip(column).map(|(row, column)| row * pixels.width + column));
                    }
                }
            }
        }
        offsets
    }
}

/// Convolves each group of each image as one matrix product, of its filters and its unfolded windows.
pub fn conv(job: &Job, x: &Tensor, filter: &Tensor, window: &Window, groups: usize) -> Values {
    let &[_, _, height, width] = &filter.dims[..] else { return Err(Fault) };
    let weights = filter.floats(job.device)?;
    let image = window.read(job, x)?;
    let from = window.shape_of(&x.dims)?;
    let to = window.shape_of(&job.dims)?;
    let covered = window.covered_pixels(Size { height, width }, from.size, to.size, from.size);

    let mut out = job.zeros();
    let group_inputs = image.chunks(from.channels / groups * from.size.area());
    let group_filters = weights.chunks(weights.len() / groups).cycle();
    let group_outputs = out.chunks_mut(to.channels / groups * to.size.area());
    for ((planes, filters), results) in group_inputs.zip(group_filters).zip(group_outputs) {
        // This matrix has a row for each channel and tap, and a column for each position.
        let mut unfolded = Vec::new();
        for plane in planes.chunks(from.size.area()) {
            unfolded.extend(covered.iter().map(|pixel| pixel.map_or(0.0, |pixel| plane[pixel])));
        }
        add_product(filters, &unfolded, to.size.area(), results);
    }
    Ok(window.restore_layout(out, to))
}

/// Spreads each input pixel over a window of each output channel in its group.
pub fn conv_transpose(job: &Job, x: &Tensor, filter: &Tensor, window: &Window, groups: usize) -> Values {
    let &[in_channels, group_out_channels, height, width] = &filter.dims[..] else { return Err(Fault) };
    let filter_size = Size { height, width };
    let weights = filter.floats(job.device)?;
    let image = window.read(job, x)?;
    let from = window.shape_of(&x.dims)?;
    let to = window.shape_of(&job.dims)?;
    let covered = window.covered_pixels(filter_size, from.size, from.size, to.size);

    let mut out = job.zeros();
    for (plane_index, plane) in image.chunks(from.size.area()).enumerate() {
        let channel = plane_index % in_channels;
        // The groups are numbered through the whole batch, as the planes are.
        let group = plane_index / (in_channels / groups);
        let filters = weights.chunks(filter_size.area()).skip(channel * group_out_channels);
        let results = out.chunks_mut(to.size.area()).skip(group * group_out_channels);
        for (taps, result) in filters.zip(results).take(group_out_channels) {
            spread(plane, taps, &covered, result);
        }
    }
    Ok(window.restore_layout(out, to))
}

/// Adds `plane` times each of the `taps` to the pixels of `result` that the tap covers.
fn spread(plane: &[f32], taps: &[f32], covered: &[Option<usize>], result: &mut [f32]) {
    for (weight, pixels) in taps.iter().zip(covered.chunks(plane.len())) {
        for (pixel, value) in pixels.iter().zip(plane) {
            if let Some(pixel) = *pixel {
                result[pixel] += weight * value;
            }
        }
    }
}

/// The attributes of a pool, besides its window's.
pub struct Pooling<'a> {
    /// The window's height and width. Without them, the image is divided evenly between the result's pixels.
    pub size: Option<&'a [i64]>,
    /// Whether to take the maximum, and not the average.
    pub is_max: bool,
    /// Whether an average leaves padding out of its count.
    pub excludes_padding: bool,
}

/// The pixels that are pooled along one axis.
struct Region {
    pixels: Range<usize>,
    /// The length of the region when padding counts.
    padded_len: usize,
}

impl Region {
    /// The region at `position`, when an `input` is divided evenly between `count` of them.
    fn adaptive(position: usize, input: usize, count: usize) -> Self {
        let pixels = position * input / count..((position + 1) * input).div_ceil(count);
        Self { padded_len: pixels.len(), pixels }
    }
}

pub fn pool(job: &Job, x: &Tensor, window: &Window, pooling: &Pooling) -> Values {
    let image = window.read(job, x)?;
    let from = window.shape_of(&x.dims)?;
    let to = window.shape_of(&job.dims)?;
    let rows_at = |y: usize| match pooling.size {
        Some(size) => window.vertical.sliding_region(y, from.size.height, size[0] as usize),
        None => Region::adaptive(y, from.size.height, to.size.height),
    };
    let columns_at = |x: usize| match pooling.size {
        Some(size) => window.horizontal.sliding_region(x, from.size.width, size[1] as usize),
        None => Region::adaptive(x, from.size.width, to.size.width),
    };

    let mut out = Vec::new();
    for plane_index in 0..to.batch * to.channels {
        let plane = &image[plane_index * from.size.area()..];
        for y in 0..to.size.height {
            for x in 0..to.size.width {
                out.push(pool_region(plane, from.size.width, rows_at(y), columns_at(x), pooling));
            }
        }
    }
    Ok(window.restore_layout(out, to))
}

fn pool_region(plane: &[f32], width: usize, rows: Region, columns: Region, pooling: &Pooling) -> f32 {
    let count = if pooling.excludes_padding {
        rows.pixels.len() * columns.pixels.len()
    } else {
        rows.padded_len * columns.padded_len
    };
    let values = rows.pixels.flat_map(|y| columns.pixels.clone().map(move |x| plane[y * width + x]));
    if pooling.is_max {
        return values.fold(f32::MIN, f32::max);
    }
    (values.map(f64::from).sum::<f64>() / count as f64) as f32
}
