//! Pooling. Over three axes it is done over two and then over the third, which gives the same.

use phi::ops::{Binary, Index, Pool2d, PoolPeaks, PoolRegion, Pooling, Reduction, Scatter};
use phi::{DType, Layout, Result, bail, shape};

use super::index::indices_along;
use super::window::{Slide, counts, layout, slides, window};
use crate::ir::ValueId;
use crate::translator::geometry::{Extent, extents};
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const WITH_MASK: &[&str] = &["Out", "Mask"];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(plane).both(&["pool2d"], &["X"]),
    Import::new(lp_pool).pir(&["lp_pool2d"]).ignoring(&["pooling_type", "exclusive"]),
    Import::new(volume).both(&["pool3d"], &["X"]),
    Import::new(plane_with_index).both(&["max_pool2d_with_index"], &["X"]).outputs(WITH_MASK),
    Import::new(volume).both(&["max_pool3d_with_index"], &["X"]).outputs(WITH_MASK),
    Import::new(unpool::<2>)
        .both(&["unpool"], &["X", "Indices"])
        .ignoring(&["unpooling_type", "data_format"]),
    Import::new(unpool::<3>)
        .both(&["unpool3d"], &["X", "Indices"])
        .ignoring(&["unpooling_type", "data_format"]),
    Import::new(maxout).both(&["maxout"], &["X"]),
];

const SIZE: &str = "kernel_size|ksize";

/// All but the window.
#[derive(Clone, Copy)]
struct Rule {
    pooling: Pooling,
    is_global: bool,
    is_adaptive: bool,
    ceil: bool,
}

impl Rule {
    fn read(op: &mut SourceOp) -> Result<Self> {
        let pooling = match (&*op.attr_or("pooling_type", "max".to_owned())?, op.attr_or("exclusive", true)?)
        {
            ("max", _) => Pooling::Max,
            ("avg", true) => Pooling::Average,
            ("avg", false) | ("lp", _) => Pooling::AverageWithPadding,
            (other, _) => bail!(InvalidArgument, "{other:?} is not a kind of pooling"),
        };
        let (is_global, is_adaptive) = (op.attr_or("global_pooling", false)?, op.attr_or("adaptive", false)?);
        Ok(Self { pooling, is_global, is_adaptive, ceil: op.attr_or("ceil_mode", false)? })
    }

    fn pool(self, size: &[i64], slides: [Slide; 2], layout: Layout) -> Result<Pool2d> {
        let region = match self.is_global {
            true => PoolRegion::Adaptive([1, 1]),
            false if self.is_adaptive => PoolRegion::Adaptive(counts("kernel_size", size)?),
            false => PoolRegion::Sliding {
                size: counts("kernel_size", size)?,
                window: window(slides),
                ceil: self.ceil,
            },
        };
        Ok(Pool2d { pooling: self.pooling, region, layout })
    }
}

/// The operator, for any size of window.
pub(super) fn pool2d(op: &mut SourceOp) -> Result<impl Fn(&[i64]) -> Result<Pool2d> + use<>> {
    let (rule, slides, layout) = (Rule::read(op)?, slides(op)?, layout(op)?);
    Ok(move |size: &[i64]| rule.pool(size, slides, layout))
}

fn plane(op: &mut SourceOp) -> Result<()> {
    let (x, build) = (op.input(0)?, pool2d(op)?);
    op.with_numbers(1, SIZE, &[1, 1], &[x], build).and_then(|results| op.give(results[0]))
}

fn plane_with_index(op: &mut SourceOp) -> Result<()> {
    let (x, pool) = (op.input(0)?, pool2d(op)?(&op.attr::<Vec<i64>>(SIZE)?)?);
    let results = [op.push(pool.clone(), &[x])?, op.push(PoolPeaks(pool), &[x])?];
    op.bind_each(&results)
}

fn lp_pool(op: &mut SourceOp) -> Result<()> {
    let (x, size, order) =
        (op.input(0)?, op.known(1, SIZE)?.unwrap_or_default(), op.attr::<f64>("norm_type")?);
    let pool = pool2d(op)?(&size)?;
    if order == f64::INFINITY {
        return op.emit(Pool2d { pooling: Pooling::Max, ..pool }, &[x]);
    }
    let sums = op
        .with_number(Binary::Power, x, order)
        .and_then(|powers| op.push(Pool2d { pooling: Pooling::Sum, ..pool }, &[powers]))?;
    op.with_number(Binary::Power, sums, order.recip()).and_then(|y| op.give(y))
}

fn volume(op: &mut SourceOp) -> Result<()> {
    let (x, rule, [deep, rows, columns], layout) = (op.input(0)?, Rule::read(op)?, slides(op)?, layout(op)?);
    let size = if rule.is_global {
        op.attr_or(SIZE, Vec::<i64>::new()).map(|_| [1; 3])
    } else {
        counts(SIZE, &op.attr::<Vec<i64>>(SIZE)?)
    }?;
    let [depth, height, width] = size.map(i64::from);
    let first = rule.pool(&[height, width], [rows, columns], Layout::Nchw)?;
    let kept = if rule.is_adaptive { height.saturating_mul(width) } else { 1 };
    let second = rule.pool(&[depth, kept], [deep, Slide::STILL], Layout::Nchw)?;
    let result = op.channels_first(x, layout, |op, x| {
        let (planes, stack) =
            (op.flatten(x, 1, 2)?, op.shape_of(x).and_then(|shape| op.part(shape, 0, 0, 3))?);
        let pooled = op.push(first.clone(), &[planes])?;
        let (sides, area) = (
            op.shape_of(pooled).and_then(|shape| op.part(shape, 0, 2, 4))?,
            op.flatten(pooled, 2, 3).and_then(|flat| op.extent(flat, 2))?,
        );
        let columns = op.reshape_to(pooled, extents![stack, area])?;
        op.bind_wanted(1, |op| {
            let (within, across) =
                (op.push(PoolPeaks(first), &[planes])?, op.push(PoolPeaks(second.clone()), &[columns])?);
            let (within, across) = (op.reshape_like(within, columns)?, op.cast(across, DType::I64)?);
            let (within, at) = (op.flatten(within, 2, 3)?, op.flatten(across, 2, 3)?);
            let found = indices_along(op, at, 2)
                .and_then(|indices| op.push(Index { axis: 0 }, &[&[within], &indices[..]].concat()))?;
            let (depth, plane) =
                (op.div(at, area)?, op.flatten(x, 3, 4).and_then(|flat| op.extent(flat, 3))?);
            let offsets = op
                .mul(depth, plane)
                .and_then(|start| op.cast(start, DType::I32))
                .and_then(|start| op.add(start, found))?;
            op.reshape_to(offsets, extents![0, 0, -1, sides])
        })?;
        op.push(second, &[columns]).and_then(|pooled| op.reshape_to(pooled, extents![0, 0, 0, sides]))
    })?;
    op.give(result)
}

fn unpool<const N: usize>(op: &mut SourceOp) -> Result<()> {
    let ([x, indices], slides, taps) =
        (op.inputs()?, slides::<N>(op)?, counts::<N>(SIZE, &op.attr::<Vec<i64>>(SIZE)?)?);
    let given = op.vector(2, "output_size", DType::I64)?;
    let is_given = |&size: &ValueId| {
        op.fact(size)
            .value
            .as_ref()
            .is_none_or(|size| size.integers().is_ok_and(|size| size.iter().any(|&n| n > 0)))
    };
    let sides: Vec<Extent> = match given.filter(is_given) {
        Some(size) => vec![size.into()],
        None => {
            let side = |(axis, (slide, taps)): (i64, (Slide, u32))| {
                let rest = f64::from(taps)
                    - f64::from(slide.stride)
                    - 2.0 * f64::from(slide.padding.unwrap_or_default()[0]);
                op.extent(x, axis).and_then(|len| op.affine(len, slide.stride.into(), rest)).map(Extent::from)
            };
            (2..).zip(slides.into_iter().zip(taps)).map(side).collect::<Result<_>>()?
        }
    };
    let leading = op.shape_of(x).and_then(|shape| op.part(shape, 0, 0, 2))?;
    let blank = op.full(op.dtype(x), &[extents![leading], &sides[..]].concat(), 0.0)?;
    let [target, values, at] = [blank, x, indices].map(|tensor| op.flatten(tensor, 2, -1));
    let operands = [&[target?, values?], &indices_along(op, at?, 2)?[..]].concat();
    op.push(Scatter { axis: 0, combine: None }, &operands)
        .and_then(|y| op.reshape_like(y, blank))
        .and_then(|y| op.give(y))
}

fn maxout(op: &mut SourceOp) -> Result<()> {
    let (x, groups) = (op.input(0)?, op.attr::<i64>("groups")?);
    let (axis, shape) = (shape::axis(op.attr_or("axis", 1)?, op.rank(x)?)? as i64, op.shape_of(x)?);
    let (before, after) = (op.part(shape, 0, 0, axis)?, op.part(shape, 0, axis + 1, i64::MAX)?);
    let grouped = op.reshape_to(x, extents![before, -1, groups, after])?;
    op.reduce(Reduction::Max, grouped, &[axis + 1], false).and_then(|y| op.give(y))
}
