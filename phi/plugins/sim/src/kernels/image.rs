//! Convolution and pooling. They work channels-first, and turn an image round if it comes the other way.

use super::dense::{add_product, permuted};
use super::{Job, Tensor, Values};
use crate::Fault;

pub struct Window {
    strides: [usize; 2],
    dilations: [usize; 2],
    /// Above and to the left; absent for `SAME`. The result's extents settle the other sides.
    padding: Option<[usize; 2]>,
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
        let pair = |list: &[T]| [0, list.len() / 2].map(|index| list[index].into() as usize);
        let (dilations, padding) = match algorithm {
            "SAME" => ([1; 2], None),
            "VALID" => (pair(dilations), Some([0; 2])),
            _ => (pair(dilations), Some(pair(paddings))),
        };
        Self { strides: pair(strides), dilations, padding, is_channels_last: format == "NHWC" }
    }

    fn padding(&self, axis: usize, input: usize, taps: usize) -> usize {
        let same = || {
            ((input.div_ceil(self.strides[axis]) - 1) * self.strides[axis] + taps).saturating_sub(input) / 2
        };
        self.padding.map_or_else(same, |padding| padding[axis])
    }

    fn channels_first(&self, dims: &[usize]) -> [usize; 4] {
        (if self.is_channels_last { [0, 3, 1, 2] } else { [0, 1, 2, 3] }).map(|axis| dims[axis])
    }

    /// Has `compute` fill the result from the image, given the extents of both.
    fn apply(
        &self,
        job: &Job,
        x: &Tensor,
        compute: impl FnOnce(&[f32], [usize; 4], &mut [f32], [usize; 4]),
    ) -> Values {
        let (mut image, mut out) = (x.floats(job.device)?, vec![0.0; job.dims.iter().product()]);
        if self.is_channels_last {
            image = permuted(&image, &x.dims, &[0, 3, 1, 2]).0;
        }
        let dims = self.channels_first(&job.dims);
        compute(&image, self.channels_first(&x.dims), &mut out, dims);
        Ok(if self.is_channels_last { permuted(&out, &dims, &[0, 2, 3, 1]).0 } else { out })
    }

    /// For each tap of a filter and each of its `positions`, the offset of the pixel there, unless it is padding.
    fn taps(
        &self,
        filter: &[usize],
        input: &[usize],
        positions: &[usize],
        pixels: &[usize],
    ) -> Vec<Option<usize>> {
        let along = |axis: usize, tap: usize, position: usize| {
            let padded = position * self.strides[axis] + tap * self.dilations[axis];
            padded
                .checked_sub(self.padding(axis, input[axis], filter[axis]))
                .filter(|&pixel| pixel < pixels[axis])
        };
        let grid = |size: &[usize]| {
            let width = size[1];
            (0..size[0] * width).map(move |index| (index / width, index % width))
        };
        grid(filter)
            .flat_map(|(i, j)| {
                grid(positions).map(move |(y, x)| Some(along(0, i, y)? * pixels[1] + along(1, j, x)?))
            })
            .collect()
    }
}

pub fn conv(job: &Job, x: &Tensor, filter: &Tensor, window: Window, groups: usize) -> Values {
    let weights = filter.floats(job.device)?;
    window.apply(job, x, |image, from, out, to| {
        let (taps, positions) =
            (window.taps(&filter.dims[2..], &from[2..], &to[2..], &from[2..]), to[2] * to[3]);
        let inputs = image.chunks(from[1] / groups * from[2] * from[3]);
        let filters = weights.chunks(weights.len() / groups).cycle();
        for ((planes, weights), out) in inputs.zip(filters).zip(out.chunks_mut(to[1] / groups * positions)) {
            let mut unfolded = Vec::new();
            for plane in planes.chunks(from[2] * from[3]) {
                unfolded.extend(taps.iter().map(|tap| tap.map_or(0.0, |pixel| plane[pixel])));
            }
            add_product(weights, &unfolded, positions, out);
        }
    })
}

pub fn conv_transpose(job: &Job, x: &Tensor, filter: &Tensor, window: Window, groups: usize) -> Values {
    let (weights, &[inputs, outputs, height, width]) = (filter.floats(job.device)?, &filter.dims[..]) else {
        return Err(Fault);
    };
    window.apply(job, x, |image, from, out, to| {
        let (taps, positions) =
            (window.taps(&[height, width], &from[2..], &from[2..], &to[2..]), from[2] * from[3]);
        for (index, plane) in image.chunks(positions).enumerate() {
            let filters =
                weights[index % inputs * outputs * height * width..].chunks(height * width).take(outputs);
            let results = out.chunks_mut(to[2] * to[3]).skip(index / (inputs / groups) * outputs);
            for (weights, result) in filters.zip(results) {
                for (weight, pixels) in weights.iter().zip(taps.chunks(positions)) {
                    let reached =
                        pixels.iter().zip(plane).filter_map(|(pixel, value)| Some(((*pixel)?, value)));
                    reached.for_each(|(pixel, value)| result[pixel] += weight * value);
                }
            }
        }
    })
}

/// Without a `size`, the image is divided evenly between the result's pixels.
pub fn pool(
    job: &Job,
    x: &Tensor,
    size: Option<&[i64]>,
    window: Window,
    is_max: bool,
    exclusive: bool,
) -> Values {
    window.apply(job, x, |image, from, out, to| {
        // The pixels of a region along an axis, and their number when padding counts.
        let region = |axis: usize, index: usize| {
            let (input, count) = (from[2 + axis], to[2 + axis]);
            let Some(taps) = size.map(|size| size[axis] as usize) else {
                let pixels = index * input / count..((index + 1) * input).div_ceil(count);
                return (pixels.clone(), pixels.len());
            };
            let (start, padding) = (index * window.strides[axis], window.padding(axis, input, taps));
            let end = (start + taps).min(input + 2 * padding);
            (start.saturating_sub(padding)..end.saturating_sub(padding).min(input), end.saturating_sub(start))
        };
        for (index, result) in out.iter_mut().enumerate() {
            let plane = &image[index / (to[2] * to[3]) * from[2] * from[3]..];
            let ((rows, height), (columns, width)) =
                (region(0, index / to[3] % to[2]), region(1, index % to[3]));
            let count = if exclusive { rows.len() * columns.len() } else { height * width };
            let values = rows.flat_map(|y| columns.clone().map(move |x| plane[y * from[3] + x]));
            *result = if is_max {
                values.fold(f32::MIN, f32::max)
            } else {
                (values.map(f64::from).sum::<f64>() / count as f64) as f32
            };
        }
    })
}
