//! Imports of the operators that resize an image by interpolation.

use phi::ops::{Filter, Interpolate, Resample, Sampling, WithRank};
use phi::{DType, Layout, Result, bail};

use super::window::read_layout;
use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const SLOTS: &[&str] = &["X", "OutSize", "SizeTensor", "Scale"];
const NAMES: &[&str] =
    &["nearest_interp", "linear_interp", "bilinear_interp", "trilinear_interp", "bicubic_interp"];
const V2_NAMES: &[&str] = &[
    "nearest_interp_v2",
    "linear_interp_v2",
    "bilinear_interp_v2",
    "trilinear_interp_v2",
    "bicubic_interp_v2",
];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(interpolate).pir(NAMES).legacy(V2_NAMES, SLOTS),
    Import::new(interpolate_v1).legacy(NAMES, SLOTS),
];

/// A scale gives the size if that is missing, and in any case the distance between samples.
fn interpolate(op: &mut SourceOp) -> Result<()> {
    let resize = Resize::read(op)?;
    let target = Target::read(op, resize.axes)?;
    resize.emit(op, target)
}

/// In the first version, a scale only gives the size.
fn interpolate_v1(op: &mut SourceOp) -> Result<()> {
    let resize = Resize::read(op)?;
    let target = Target::read(op, resize.axes)?;
    let size = match target.size {
        Some(size) => size,
        None => {
            let scaled = resize.resample(op, target)?;
            let first_spatial_axis = if resize.layout == Layout::Nchw { 2 } else { 1 };
            op.shape_part(scaled, first_spatial_axis, first_spatial_axis + resize.axes as i64)?
        }
    };
    resize.emit(op, Target { size: Some(size), scale: None })
}

/// An image and the way to interpolate it.
struct Resize {
    x: ValueId,
    layout: Layout,
    filter: Filter,
    /// The number of spatial axes, from 1 to 3.
    axes: usize,
    align_corners: bool,
}

impl Resize {
    fn read(op: &mut SourceOp) -> Result<Self> {
        let x = op.input(0)?;
        let layout = read_layout(op)?;
        let align_corners = op.attr_or("align_corners", true)?;
        let align_mode = op.attr_or("align_mode", 1_i64)?;
        let linear = if align_mode == 0 && !align_corners { Filter::LinearHalfPixel } else { Filter::Linear };
        let (filter, axes) = match op.attr::<String>("interp_method")?.as_str() {
            "nearest" => (Filter::Nearest, op.rank(x)?.saturating_sub(2).clamp(1, 3)),
            "linear" => (linear, 1),
            "bilinear" => (linear, 2),
            "trilinear" => (linear, 3),
            "bicubic" => (Filter::Cubic, 2),
            other => bail!(InvalidArgument, "{other:?} is not a method of interpolation"),
        };
        Ok(Self { x, layout, filter, axes, align_corners })
    }

    /// Resizes with the tuned [`Interpolate`] where it applies, and with the general [`Resample`] otherwise.
    fn emit(&self, op: &mut SourceOp, target: Target) -> Result<()> {
        let Some(tuned) = self.tuned(op, target.scale) else {
            let y = self.resample(op, target)?;
            return op.give(y);
        };
        op.emit(tuned, &[&[self.x], target.size.as_slice()].concat())
    }

    /// The tuned operator, which needs two axes of floats, and a scale that is absent or known at load.
    fn tuned(&self, op: &SourceOp, scale: Option<ScaleFactors>) -> Option<Interpolate> {
        if self.axes != 2 || !op.dtype(self.x).is_float() {
            return None;
        }
        let sampling = match self.filter {
            Filter::Nearest => Sampling::Nearest,
            Filter::Linear => Sampling::Bilinear,
            Filter::LinearHalfPixel => Sampling::BilinearHalfPixel,
            Filter::Cubic => return None,
        };
        let scale = match scale {
            Some(factors) => Some(factors.known?),
            None => None,
        };
        Some(Interpolate { sampling, align_corners: self.align_corners, scale, layout: self.layout })
    }

    /// Appends the general operator, for which zeros stand for a size or a scale that is not given.
    fn resample(&self, op: &mut SourceOp, target: Target) -> Result<ValueId> {
        let size = match target.size {
            Some(size) => size,
            None => op.integers(&vec![0; self.axes])?,
        };
        let scales = match target.scale {
            Some(factors) => factors.per_axis,
            None => zero_scales(op, self.axes)?,
        };
        let resample = Resample { filter: self.filter, align_corners: self.align_corners };
        op.channels_first(self.x, self.layout, |op, x| {
            let y = op.push(resample, &[x, size, scales])?;
            op.push(WithRank(self.axes + 2), &[y])
        })
    }
}

/// How large the result is. At least one of the two fields is given.
#[derive(Clone, Copy)]
struct Target {
    size: Option<ValueId>,
    scale: Option<ScaleFactors>,
}

impl Target {
    /// Paddle takes the size from the first of these that is given: a list of tensors, one tensor, the scale, and
    /// the attributes. The list also hides the scale.
    fn read(op: &mut SourceOp, axes: usize) -> Result<Self> {
        let attribute_size = [op.attr_or("out_d", 0)?, op.attr_or("out_h", 0)?, op.attr_or("out_w", 0)?];
        let tensor_size = op.vector(1, "", DType::I64)?;
        let listed_size = op.vector(2, "", DType::I64)?;
        let factors = op.vector(3, "scale", DType::F64)?;
        if listed_size.is_some() {
            return Ok(Self { size: listed_size, scale: None });
        }
        let scale = match factors {
            Some(factors) => ScaleFactors::new(op, factors, axes)?,
            None => None,
        };
        if tensor_size.is_some() || scale.is_some() {
            return Ok(Self { size: tensor_size, scale });
        }
        let size = op.integers(&attribute_size[3 - axes..])?;
        Ok(Self { size: Some(size), scale: None })
    }
}

#[derive(Clone, Copy)]
struct ScaleFactors {
    /// A `float64` factor for each spatial axis.
    per_axis: ValueId,
    /// The first and the last factor, if they are known at load.
    known: Option<[f32; 2]>,
}

impl ScaleFactors {
    /// Takes one factor, or one for each axis. An empty list or a factor that is not positive means no scale.
    fn new(op: &mut SourceOp, factors: ValueId, axes: usize) -> Result<Option<Self>> {
        let mut known = None;
        if let Some(tensor) = &op.fact(factors).value {
            let numbers = tensor.data::<f64>()?;
            if numbers.is_empty() || numbers.iter().any(|&factor| factor <= 0.0) {
                return Ok(None);
            }
            known = Some([numbers[0] as f32, numbers[numbers.len() - 1] as f32]);
        }
        let zeros = zero_scales(op, axes)?;
        let per_axis = op.expand_like(factors, zeros)?;
        Ok(Some(Self { per_axis, known }))
    }
}

fn zero_scales(op: &mut SourceOp, axes: usize) -> Result<ValueId> {
    op.full(DType::F64, extents![axes as i64], 0.0)
}
