//! The structs of `common.cuh`, which many kernels take as arguments.
//!
//! Their extents and strides fit in 32 bits, because [`specialise`](super::checked::specialise) refuses larger
//! tensors.

use crate::cuda::runtime::launch::{Argument, Grid, THREADS};
use crate::shape::MAX_RANK;
use crate::{Layout, Result, strided};

/// An argument that depends only on extents and attributes, so that a launch can keep it.
pub(super) type Constant = Box<dyn Argument + Send + Sync>;

/// A walk over a shape that follows an offset in each of `N` tensors. The innermost axis comes first.
#[repr(C)]
pub(super) struct Walk<const N: usize> {
    rank: i32,
    extents: [i32; MAX_RANK],
    strides: [[i32; N]; MAX_RANK],
}

impl<const N: usize> Argument for Walk<N> {}

impl<const N: usize> Walk<N> {
    pub fn new(dims: &[usize], strides: [&[isize]; N]) -> Self {
        Self::from(&strided::Walk::new(dims, strides))
    }

    /// Walks over a result, and follows dense operands of these extents as they broadcast to it.
    pub fn broadcasting(result: &[usize], operands: [&[usize]; N]) -> Self {
        let strides = operands.map(|dims| strided::broadcast(dims, result.len()));
        Self::new(result, strides.each_ref().map(|strides| strides.as_slice()))
    }
}

impl<const N: usize> From<&strided::Walk<N>> for Walk<N> {
    fn from(walk: &strided::Walk<N>) -> Self {
        let mut packed =
            Self { rank: walk.axes().len() as i32, extents: [1; MAX_RANK], strides: [[0; N]; MAX_RANK] };
        for (axis, &(extent, strides)) in walk.axes().iter().rev().enumerate() {
            packed.extents[axis] = extent as i32;
            packed.strides[axis] = strides.map(|stride| stride as i32);
        }
        packed
    }
}

/// An image's batch, channels, height and width, whatever their order in memory.
#[repr(C)]
pub(super) struct Image {
    extents: [i32; 4],
    strides: [i32; 4],
}

impl Argument for Image {}

impl Image {
    pub fn new(layout: Layout, dims: &[usize]) -> Self {
        Self {
            extents: layout.to_nchw(dims).map(|extent| extent as i32),
            strides: layout.to_nchw(&strided::dense(dims)).map(|stride| stride as i32),
        }
    }
}

/// The threads that work on one result together: a single one, a warp, or a whole block.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Team {
    size: i32,
}

impl Argument for Team {}

impl Team {
    /// Threads per warp. Must match `common.cuh`.
    const WARP: usize = 32;
    /// From this many elements on, a result has enough work for a whole block.
    const BLOCK_WORTHY: usize = 1024;
    /// This many results keep a GPU busy with one thread each.
    const PLENTY: usize = 16 * THREADS;

    /// Picks the team for `count` results, each of which combines `len` elements.
    ///
    /// If a result's elements are not contiguous, those of neighbouring results are. Single threads then read memory
    /// best, unless there are too few results to fill the GPU.
    pub fn new(count: usize, len: usize, is_contiguous: bool) -> Self {
        let size = if len < Self::WARP || (!is_contiguous && count >= Self::PLENTY) {
            1
        } else if len < Self::BLOCK_WORTHY {
            Self::WARP
        } else {
            THREADS
        };
        Self { size: size as i32 }
    }

    /// The grid that has such a team for each of `count` results.
    pub fn grid(self, count: usize) -> Result<Grid> {
        Grid::of_threads(count * self.size as usize)
    }
}
