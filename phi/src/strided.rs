//! Walking tensors by strides: broadcasting, and the copy behind transpose, slice and expand.

use crate::shape::{Dims, PerAxis};
use crate::{DenseTensor, Result};

/// The distance in elements between neighbours along each axis.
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
    /// The extent of each axis and each operand's stride along it, outermost first.
    axes: PerAxis<(usize, [isize; N])>,
}

impl<const N: usize> Walk<N> {
    /// Drops axes of extent 1, and joins neighbours that every operand steps through evenly.
    pub(crate) fn new(dims: &[usize], strides: [&[isize]; N]) -> Self {
        let mut axes = PerAxis::<(usize, [isize; N])>::new();
        for (axis, &extent) in dims.iter().enumerate() {
            if extent == 1 {
                continue;
            }
            let steps = strides.map(|strides| strides[axis]);
            let whole_axis = steps.map(|step| step.wrapping_mul(extent as isize));
            match axes.last_mut() {
                Some((outer_extent, outer_steps)) if *outer_steps == whole_axis => {
                    *outer_extent *= extent;
                    *outer_steps = steps;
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
    pub(crate) fn offsets(&self, first: usize) -> impl Iterator<Item = [isize; N]> {
        let positions: usize = self.axes.iter().map(|&(extent, _)| extent).product();
        let mut left = positions.saturating_sub(first);
        let mut index = Dims::from_elem(0, self.axes.len());
        let mut offsets = [0; N];
        if left > 0 {
            // The index holds the digits of `first`, each in the base of its axis's extent.
            let mut rest = first;
            for (digit, &(extent, steps)) in index.iter_mut().zip(&self.axes).rev() {
                *digit = rest % extent;
                rest /= extent;
                advance(&mut offsets, steps, *digit as isize);
            }
        }
        std::iter::from_fn(move || {
            left = left.checked_sub(1)?;
            let current = offsets;
            self.increment(&mut index, &mut offsets);
            Some(current)
        })
    }

    /// Moves to the next position. An axis that is at its end starts again, and carries into the one outside it.
    #[inline]
    fn increment(&self, index: &mut [usize], offsets: &mut [isize; N]) {
        for (digit, &(extent, steps)) in index.iter_mut().zip(&self.axes).rev() {
            if *digit + 1 < extent {
                *digit += 1;
                advance(offsets, steps, 1);
                return;
            }
            advance(offsets, steps, -(*digit as isize));
            *digit = 0;
        }
    }
}

/// Moves each operand's offset by `count` of its steps.
#[inline]
fn advance<const N: usize>(offsets: &mut [isize; N], steps: [isize; N], count: isize) {
    for (offset, step) in offsets.iter_mut().zip(steps) {
        *offset += step * count;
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
    let copy = match source.dtype().size() {
        1 => copy_elements::<1>,
        2 => copy_elements::<2>,
        4 => copy_elements::<4>,
        8 => copy_elements::<8>,
        _ => copy_elements::<16>,
    };
    copy(source.bytes()?, first, Walk::new(dims, [strides]), target.bytes_mut()?);
    Ok(())
}

/// Does the work of [`copy`] for elements of `SIZE` bytes, one run of the innermost axis at a time.
fn copy_elements<const SIZE: usize>(source: &[u8], first: usize, mut walk: Walk<1>, target: &mut [u8]) {
    let (source, _) = source.as_chunks::<SIZE>();
    let (target, _) = target.as_chunks_mut::<SIZE>();
    let (len, [step]) = walk.pop();
    for (run, [offset]) in target.chunks_exact_mut(len).zip(walk.offsets(0)) {
        let start = first.wrapping_add_signed(offset);
        match step {
            0 => run.fill(source[start]),
            1 => run.copy_from_slice(&source[start..][..len]),
            _ => {
                for (i, element) in run.iter_mut().enumerate() {
                    *element = source[start.wrapping_add_signed(i as isize * step)];
                }
            }
        }
    }
}

/// An operator whose result is its first operand, read by strides.
pub(crate) trait Gather {
    /// The first element that is read, and the extents and strides from there.
    fn source(&self, inputs: &[&DenseTensor], result: &[usize]) -> Result<(usize, Dims, Strides)>;

    /// Copies those elements into the result.
    fn gather(&self, inputs: &[&DenseTensor], out: &mut DenseTensor) -> Result<()> {
        let (first, dims, strides) = self.source(inputs, out.dims())?;
        copy(inputs[0], first, &dims, &strides, out)
    }
}
