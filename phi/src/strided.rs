//! Walking tensors by strides: broadcasting, and the copy behind transpose, slice and expand.

use crate::shape::{Dims, PerAxis};
use crate::{DenseTensor, Result};

pub(crate) type Strides = PerAxis<isize>;

/// The strides of a dense tensor.
pub(crate) fn dense(dims: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(1, dims.len());
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = strides[axis] * dims[axis] as isize;
    }
    strides
}

/// The strides that read a dense tensor as if it were broadcast to `rank` axes.
pub(crate) fn broadcast(dims: &[usize], rank: usize) -> Strides {
    let own = dims.iter().zip(dense(dims)).map(|(&extent, stride)| if extent == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - dims.len()).chain(own).collect()
}

/// A row-major walk over a shape that follows an offset in each of `N` operands.
pub(crate) struct Walk<const N: usize> {
    axes: PerAxis<(usize, [isize; N])>,
}

impl<const N: usize> Walk<N> {
    /// Drops axes of extent 1, and joins neighbours that every operand steps through evenly.
    pub(crate) fn new(dims: &[usize], strides: [&[isize]; N]) -> Self {
        let mut axes = PerAxis::<(usize, [isize; N])>::new();
        for (axis, &extent) in dims.iter().enumerate().filter(|&(_, &extent)| extent != 1) {
            let steps = strides.map(|strides| strides[axis]);
            match axes.last_mut() {
                Some(outer) if outer.1 == steps.map(|step| step.wrapping_mul(extent as isize)) => {
                    *outer = (outer.0 * extent, steps);
                }
                _ => axes.push((extent, steps)),
            }
        }
        Self { axes }
    }

    /// The extent and the strides of each axis, outermost first.
    #[cfg(feature = "cuda")]
    pub(crate) fn axes(&self) -> &[(usize, [isize; N])] {
        &self.axes
    }

    /// Removes the innermost axis, for the caller to loop over: its extent and strides.
    pub(crate) fn pop(&mut self) -> (usize, [isize; N]) {
        self.axes.pop().unwrap_or((1, [0; N]))
    }

    /// The offsets at one position.
    pub(crate) fn at(&self, position: usize) -> [isize; N] {
        self.offsets(position).next().unwrap_or([0; N])
    }

    /// The offsets at each position, starting at position `first`.
    pub(crate) fn offsets(&self, mut first: usize) -> impl Iterator<Item = [isize; N]> {
        let mut left = self.axes.iter().map(|axis| axis.0).product::<usize>().saturating_sub(first);
        let (mut index, mut offsets) = (Dims::from_elem(0, self.axes.len()), [0; N]);
        let advance = |offsets: &mut [isize; N], steps: [isize; N], count: isize| {
            offsets.iter_mut().zip(steps).for_each(|(offset, step)| *offset += step * count);
        };
        for (position, &(extent, steps)) in index.iter_mut().zip(&self.axes).rev().filter(|_| left > 0) {
            (*position, first) = (first % extent, first / extent);
            advance(&mut offsets, steps, *position as isize);
        }
        std::iter::from_fn(move || {
            left = left.checked_sub(1)?;
            let current = offsets;
            for (position, &(extent, steps)) in index.iter_mut().zip(&self.axes).rev() {
                if *position + 1 < extent {
                    *position += 1;
                    advance(&mut offsets, steps, 1);
                    break;
                }
                advance(&mut offsets, steps, -(std::mem::take(position) as isize));
            }
            Some(current)
        })
    }
}

/// Fills `target` from the elements of `source` at `first + index * strides`, where `index` runs over `dims`.
pub(crate) fn copy(
    source: &DenseTensor,
    first: usize,
    dims: &[usize],
    strides: &[isize],
    target: &mut DenseTensor,
) -> Result<()> {
    fn sized<const SIZE: usize>(source: &[u8], first: usize, mut walk: Walk<1>, target: &mut [u8]) {
        let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
        let (len, [step]) = walk.pop();
        for (run, [offset]) in target.chunks_exact_mut(len).zip(walk.offsets(0)) {
            let start = first.wrapping_add_signed(offset);
            match step {
                0 => run.fill(source[start]),
                1 => run.copy_from_slice(&source[start..][..len]),
                _ => (0..).zip(run).for_each(|(i, slot)| *slot = source[start.wrapping_add_signed(i * step)]),
            }
        }
    }
    let copy = match source.dtype().size() {
        1 => sized::<1>,
        2 => sized::<2>,
        4 => sized::<4>,
        8 => sized::<8>,
        _ => sized::<16>,
    };
    copy(source.bytes()?, first, Walk::new(dims, [strides]), target.bytes_mut()?);
    Ok(())
}

/// An operator whose result is its first operand, read by strides.
pub(crate) trait Gather {
    /// The first element that is read, and the extents and strides from there.
    fn source(&self, inputs: &[&DenseTensor], result: &[usize]) -> Result<(usize, Dims, Strides)>;

    fn gather(&self, inputs: &[&DenseTensor], out: &mut DenseTensor) -> Result<()> {
        let (first, dims, strides) = self.source(inputs, out.dims())?;
        copy(inputs[0], first, &dims, &strides, out)
    }
}
