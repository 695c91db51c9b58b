//! Our own GPU kernels. Each file here prepares and launches those of the `.cu` file with its name, and the
//! `repr(C)` structs mirror theirs.

/// Registers a kernel for operands of these types.
macro_rules! register {
    ($kernel:ty, $name:literal, $dtypes:expr) => {
        inventory::submit! {
            $crate::registry::KernelDef::new::<$kernel>($name, $crate::Backend::Gpu, $dtypes).needs_device()
        }
    };
}

mod chain;
mod image;
mod lines;
mod movement;
mod product;

pub(super) use product::{Convolution, Gemm};

use super::launch::{Argument, KernelSource, THREADS, index};
use crate::shape::MAX_RANK;
use crate::{DType, DenseTensor, Layout, Result, strided};

const F32: &[DType] = &[DType::F32];
/// The types that are computed on. The others are only moved.
const NUMBERS: &[DType] = &[DType::U8, DType::I8, DType::I16, DType::I32, DType::I64, DType::F32, DType::F64];

/// The types that elementwise kernels compute on.
const NUMBERS_AND_BOOL: &[DType] =
    &[DType::Bool, DType::U8, DType::I8, DType::I16, DType::I32, DType::I64, DType::F32, DType::F64];
const FLOATS: &[DType] = &[DType::F32, DType::F64];
const INTEGERS: &[DType] = &[DType::U8, DType::I8, DType::I16, DType::I32, DType::I64];

/// Every kernel, for every type and function that it is specialised to.
pub fn sources() -> Vec<KernelSource> {
    [chain::sources(), image::sources(), lines::sources(), movement::sources(), product::sources()].concat()
}

/// An element's type in C, and the type that it is computed in.
fn c_types(dtype: DType) -> Option<[&'static str; 2]> {
    Some(match dtype {
        DType::Bool | DType::U8 => ["unsigned char", "i64"],
        DType::I8 => ["signed char", "i64"],
        DType::I16 => ["short", "i64"],
        DType::I32 => ["int", "i64"],
        DType::I64 => ["i64"; 2],
        DType::F32 => ["float"; 2],
        DType::F64 => ["double"; 2],
        _ => return None,
    })
}

/// The address of a tensor that a kernel can index.
fn address(tensor: &DenseTensor) -> Result<*mut u8> {
    index(tensor.numel()).and_then(|_| tensor.address())
}

#[repr(C)]
struct Walk<const N: usize> {
    rank: i32,
    extents: [i32; MAX_RANK],
    strides: [[i32; N]; MAX_RANK],
}

impl<const N: usize> Argument for Walk<N> {}

impl<const N: usize> Walk<N> {
    fn new(dims: &[usize], strides: [&[isize]; N]) -> Self {
        Self::from(&strided::Walk::new(dims, strides))
    }
}

/// Extents and strides fit, since the tensors that they come from have passed [`address`].
impl<const N: usize> From<&strided::Walk<N>> for Walk<N> {
    fn from(walk: &strided::Walk<N>) -> Self {
        let mut packed =
            Self { rank: walk.axes().len() as i32, extents: [1; MAX_RANK], strides: [[0; N]; MAX_RANK] };
        for (axis, (extent, strides)) in walk.axes().iter().rev().enumerate() {
            (packed.extents[axis], packed.strides[axis]) =
                (*extent as i32, strides.map(|stride| stride as i32));
        }
        packed
    }
}

#[repr(C)]
struct Image {
    extents: [i32; 4],
    strides: [i32; 4],
}

impl Argument for Image {}

impl Image {
    fn new(layout: Layout, dims: &[usize]) -> Self {
        let strides = layout.to_nchw(&strided::dense(dims)).map(|stride| stride as i32);
        Self { extents: layout.to_nchw(dims).map(|extent| extent as i32), strides }
    }
}

/// The threads that share one result.
#[repr(C)]
struct Team(i32);

impl Argument for Team {}

impl Team {
    const WARP: usize = 32;

    /// For `count` results of `len` elements each. Lone threads suit results that lie side by side in the
    /// operand, unless there are too few of them to fill the GPU.
    fn new(count: usize, len: usize, is_contiguous: bool) -> Self {
        let size = match len {
            _ if len < Self::WARP || (!is_contiguous && count >= 16 * THREADS) => 1,
            ..1024 => Self::WARP,
            _ => THREADS,
        };
        Self(size as i32)
    }

    fn threads(&self, count: usize) -> usize {
        count * self.0 as usize
    }
}
