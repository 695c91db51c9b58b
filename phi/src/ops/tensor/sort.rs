//! Sorting, and the scans other than the sum.

use std::cmp::Ordering;

use smallvec::smallvec;

use crate::ops::rules::{attributes_after_first, reals};
use crate::ops::wide::{Number, Wide, lines};
use crate::ops::{Op, PerResult, Role, Shapes, along};
use crate::shape::{self, Shape};
use crate::{DType, DenseTensor, Fact, Result};

/// NaN is the largest, as in Paddle.
pub(in crate::ops) fn order<N: Number>(a: N, b: N) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}

/// Replaces each line along an axis by some of its elements, and gives their positions too.
trait Picker {
    fn pick<N: Number>(&self, line: &[N], count: usize, picked: &mut Vec<(N, usize)>);

    fn along<N: Number>(&self, x: &DenseTensor, axis: i64, outputs: &mut [DenseTensor]) -> Result<()> {
        let (from, to @ [_, count, _]) = (along(x, axis)?, along(&outputs[0], axis)?);
        let (x, mut values) = (Wide::<N>::of(x)?, DenseTensor::zeros(N::DTYPE, outputs[0].dims())?);
        let (slots, positions) = (values.data_mut::<N>()?, outputs[1].data_mut::<i64>()?);
        let (mut line, mut picked) = (Vec::new(), Vec::new());
        for (source, target) in lines(from).zip(lines(to)) {
            line.splice(.., source.map(|offset| x[offset]));
            self.pick(&line, count, &mut picked);
            for (offset, (value, position)) in target.zip(picked.drain(..)) {
                (slots[offset], positions[offset]) = (value, position as i64);
            }
        }
        values.cast_into(&mut outputs[0])
    }

    fn run(&self, x: &DenseTensor, axis: i64, outputs: &mut [DenseTensor]) -> Result<()> {
        if x.dtype().is_float() {
            self.along::<f64>(x, axis, outputs)
        } else {
            self.along::<i64>(x, axis, outputs)
        }
    }
}

/// The shapes of a picker's results, with the axis's extent changed by `rule`.
fn picked_shapes(x: &Fact, axis: i64, rule: impl FnOnce(shape::Dim) -> Result<shape::Dim>) -> Shapes {
    let mut shape = Shape::from_slice(x.ranked()?);
    let axis = shape::axis(axis, shape.len().max(1))?;
    let extent = rule(shape.get(axis).copied().unwrap_or(Some(1)))?;
    shape.get_mut(axis).into_iter().for_each(|dim| *dim = extent);
    Ok(smallvec![shape; 2])
}

/// A stable sort that gives values and positions. A second operand says how many to keep.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Sort {
    pub axis: i64,
    pub descending: bool,
}

impl Picker for Sort {
    fn pick<N: Number>(&self, line: &[N], count: usize, picked: &mut Vec<(N, usize)>) {
        let compare = |a: &(N, usize), b: &(N, usize)| {
            if self.descending { order(b.0, a.0) } else { order(a.0, b.0) }.then(a.1.cmp(&b.1))
        };
        picked.extend(line.iter().copied().zip(0..));
        if count < line.len() {
            picked.select_nth_unstable_by(count, compare);
            picked.truncate(count);
        }
        picked.sort_unstable_by(compare);
    }
}

impl Op for Sort {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs).map(|_| smallvec![inputs[0], DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        picked_shapes(inputs[0], self.axis, |extent| {
            let Some(count) = inputs.get(1) else { return Ok(extent) };
            let Some(count) = count.integer()? else { return Ok(None) };
            let fits =
                usize::try_from(count).ok().filter(|&count| extent.is_none_or(|extent| count <= extent));
            fits.map(Some).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "cannot take {count} elements along axis {} of {}", self.axis, inputs[0]
                )
            })
        })
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.run(inputs[0], self.axis, outputs)
    }

    fn role(&self, operand: usize) -> Role {
        attributes_after_first(operand)
    }
}

/// What a [`Scan`] keeps of the elements so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Running {
    Product,
    LogSumExp,
    /// The last of equal extremes.
    Max,
    Min,
    /// Only the end result: the smallest of the most frequent, at its last position.
    Mode,
}

/// Gives the running values along an axis, and for extremes their positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Scan {
    pub running: Running,
    pub axis: i64,
    pub exclusive: bool,
    pub reverse: bool,
}

impl Picker for Scan {
    fn pick<N: Number>(&self, line: &[N], _: usize, picked: &mut Vec<(N, usize)>) {
        if self.running == Running::Mode {
            Sort { axis: 0, descending: false }.pick(line, line.len(), picked);
            let longest = picked.chunk_by(|a, b| a.0 == b.0).rev().max_by_key(|run| run.len());
            *picked = longest.and_then(<[_]>::last).copied().into_iter().collect();
            return;
        }
        let neutral = N::from_f64(if self.running == Running::Product { 1.0 } else { f64::NEG_INFINITY });
        let mut state = None::<(N, usize)>;
        for position in (0..line.len()).map(|i| if self.reverse { line.len() - 1 - i } else { i }) {
            let (before, x) = (state, line[position]);
            let next = |(old, at): (N, usize)| match self.running {
                Running::Product => (old.times(x), position),
                Running::LogSumExp => {
                    let (high, low) = (old.larger(x).to_f64(), old.smaller(x).to_f64());
                    (
                        N::from_f64(if low.is_infinite() { high } else { high + (low - high).exp().ln_1p() }),
                        position,
                    )
                }
                _ if x.to_f64().is_nan()
                    || if self.running == Running::Max { x >= old } else { x <= old } =>
                {
                    (x, position)
                }
                _ => (old, at),
            };
            state = Some(before.map_or((x, position), next));
            picked.push(if self.exclusive { before } else { state }.unwrap_or((neutral, 0)));
        }
        if self.reverse {
            picked.reverse();
        }
    }
}

impl Op for Scan {
    fn name(&self) -> &'static str {
        "scan"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs).map(|_| smallvec![inputs[0], DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        picked_shapes(inputs[0], self.axis, |extent| match self.running {
            Running::Mode if extent == Some(0) => bail!(InvalidArgument, "an empty axis has no mode"),
            Running::Mode => Ok(Some(1)),
            _ => Ok(extent),
        })
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.run(inputs[0], self.axis, outputs)
    }
}
