//! What matrix products and convolutions share: their epilogue, and handing the sums to a library.
//!
//! Our own kernels apply the epilogue as they store each sum. A library writes bare sums, so the kernel `finish`
//! then applies it in a second pass. So it does for a residual that broadcasts.

use std::ptr::null;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::arguments::{Constant, Walk};
use super::checked::{Addresses, GpuLaunch};
use super::functions;
use crate::cuda::runtime::launch::{Argument, Function, Grid, Launcher, to_i32};
use crate::cuda::runtime::source::KernelSource;
use crate::kernel::{Decline, SpecialiseContext};
use crate::ops::{Epilogue, Scale, Unary};
use crate::shape::Dims;
use crate::{DType, DenseTensor, Result};

/// The rows and the columns of the tile that one block computes. Must match `product.cu`.
const TILE: usize = 64;

/// The C expression for an activation of `x`.
fn activation_of_x(activation: Option<Unary>) -> Result<String, Decline> {
    let Some(activation) = activation else { return Ok("x".into()) };
    Ok(functions::apply(activation, "x").ok_or("it lacks the activation")?)
}

fn source(name: &'static str, activation: Option<Unary>) -> Result<KernelSource, Decline> {
    const EPILOGUE: &str = include_str!("epilogue.cuh");
    // The second pass is compiled without the products, which take far longer.
    let files: &[&str] = if name == "finish" { &[EPILOGUE] } else { &[EPILOGUE, include_str!("product.cu")] };
    Ok(KernelSource::new(name, files)
        .define("ACTIVATE(x)", format_args!("({})", activation_of_x(activation)?)))
}

/// The second pass with every activation, and two sources of `product.cu`, each of which has all its kernels.
pub(super) fn sources() -> Vec<KernelSource> {
    let second_passes = functions::examples().into_iter().map(|op| source("finish", Some(op)));
    second_passes.chain([source("gemm", None), source("gemm", Some(Unary::Gelu))]).flatten().collect()
}

/// The extents of a product that is computed in tiles.
#[repr(C)]
pub(super) struct Sizes {
    rows: i32,
    depth: i32,
    columns: i32,
}

impl Argument for Sizes {}

impl Sizes {
    pub fn new(rows: usize, depth: usize, columns: usize) -> Result<Self> {
        Ok(Self { rows: to_i32(rows)?, depth: to_i32(depth)?, columns: to_i32(columns)? })
    }

    /// The grid that has a block for each tile of `batch` such products.
    pub fn grid(&self, batch: usize) -> Result<Grid> {
        let tiles = (self.rows as usize).div_ceil(TILE) * (self.columns as usize).div_ceil(TILE);
        Grid::of_blocks(tiles * batch)
    }
}

/// An epilogue, as the kernels take it.
#[repr(C)]
struct EpilogueArgs {
    /// Null if there is none.
    bias: *const u8,
    /// Null if there is none.
    residual: *const u8,
    scale: f32,
    shift: f32,
    /// Zero if the kernel is to store its sums as they are, for a second pass.
    is_applied: i32,
}

impl Argument for EpilogueArgs {}

impl EpilogueArgs {
    fn new(epilogue: &Epilogue, inputs: &[*const u8], is_applied: bool) -> Self {
        let affine = epilogue.affine.unwrap_or(Scale::IDENTITY);
        Self {
            bias: epilogue.bias_in(inputs).unwrap_or(null()),
            residual: epilogue.residual_in(inputs).unwrap_or(null()),
            scale: affine.scale as f32,
            shift: affine.bias as f32,
            is_applied: is_applied.into(),
        }
    }
}

/// One of the kernels of `product.cu` with an epilogue, and the second pass with the same one.
pub(super) struct PreparedProduct {
    epilogue: Epilogue,
    product: Function,
    second_pass: Function,
}

impl PreparedProduct {
    pub fn supports(epilogue: Epilogue) -> Result<(), Decline> {
        activation_of_x(epilogue.activation)?;
        Ok(())
    }

    pub fn new(kernel: &'static str, epilogue: Epilogue) -> Result<Arc<Self>, Decline> {
        let product = Function::new(source(kernel, epilogue.activation)?)?;
        let second_pass = Function::new(source("finish", epilogue.activation)?)?;
        Ok(Arc::new(Self { epilogue, product, second_pass }))
    }
}

/// How our own kernel computes the sums, for operands of given extents.
pub(super) struct SumsGeometry {
    /// The extents of the sums. They are the result's, unless the residual broadcasts them.
    pub dims: Dims,
    /// The axis of the sums that the bias runs along.
    pub channel_axis: usize,
    pub grid: Grid,
    /// The kernel's arguments after the addresses of the two operands and the sums, and before the epilogue.
    pub constants: Vec<Constant>,
}

/// The device addresses that a product itself needs, without its epilogue.
#[derive(Clone, Copy)]
pub(super) struct ProductAddresses {
    /// The left matrices, or the image.
    pub first: *const u8,
    /// The right matrices, or the filter.
    pub second: *const u8,
    pub sums: *mut u8,
}

/// A library's way to compute the bare sums, for operands of given extents.
pub(super) trait LibraryProduct: Send + Sync {
    /// Queues the work, and tells whether the library could.
    ///
    /// # Safety
    /// As for [`GpuLaunch::queue`]. The sums must overlap neither operand.
    unsafe fn queue(&self, launcher: &Launcher, addresses: ProductAddresses) -> Result<bool>;
}

/// The launch of a matrix product or a convolution.
pub(super) struct ProductLaunch {
    kernel: Arc<PreparedProduct>,
    sums: SumsGeometry,
    /// What is tried before our own kernel.
    library: Option<Box<dyn LibraryProduct>>,
    /// Whether the sums have the result's extents, and so can go into its memory.
    sums_fill_result: bool,
    /// Whether our own kernel can apply the epilogue, which it cannot if the residual has other extents.
    can_fuse: bool,
    second_pass: SecondPass,
}

/// The geometry of the kernel `finish`, which has a thread for each element of the result.
struct SecondPass {
    grid: Grid,
    count: i32,
    /// Follows the sums, the bias and the residual.
    walk: Walk<3>,
}

impl ProductLaunch {
    /// # Safety
    /// The geometry's constants must match the parameters of the prepared kernel. With them and the geometry's grid,
    /// the kernel must stay inside the context's operands and inside sums of the geometry's extents.
    pub unsafe fn new(
        kernel: &Arc<PreparedProduct>,
        sums: SumsGeometry,
        context: &SpecialiseContext,
    ) -> Result<Self> {
        let result = &context.outputs[0];
        let residual = kernel.epilogue.residual_in(context.inputs).map(DenseTensor::dims);
        // The bias broadcasts like a tensor that has extent 1 on all the sums' axes but the channels.
        let mut bias = Dims::from_elem(1, sums.dims.len());
        if let Some(&channels) = sums.dims.get(sums.channel_axis) {
            bias[sums.channel_axis] = channels;
        }
        let second_pass = SecondPass {
            grid: Grid::of_threads(result.numel())?,
            count: to_i32(result.numel())?,
            walk: Walk::broadcasting(result.dims(), [&sums.dims, &bias, residual.unwrap_or(&[])]),
        };
        Ok(Self {
            kernel: kernel.clone(),
            library: None,
            sums_fill_result: sums.dims.as_slice() == result.dims(),
            can_fuse: residual.is_none_or(|residual| residual == sums.dims.as_slice()),
            sums,
            second_pass,
        })
    }

    /// Has a library compute the sums whenever it can. It must have been set up for the same operands.
    pub fn use_library(&mut self, library: impl LibraryProduct + 'static) {
        self.library = Some(Box::new(library));
    }

    /// Queues the product into `sums`, and the epilogue into the result.
    ///
    /// # Safety
    /// As for [`GpuLaunch::queue`], which also goes for `sums`. That may be the result itself if it has their extents.
    unsafe fn queue_through(&self, launcher: &Launcher, addresses: &Addresses, sums: *mut u8) -> Result<()> {
        let epilogue = &self.kernel.epilogue;
        let product = ProductAddresses { first: addresses.inputs[0], second: addresses.inputs[1], sums };
        let is_queued = match &self.library {
            // SAFETY: the caller promises the addresses, and a product never overwrites an operand.
            Some(library) => unsafe { library.queue(launcher, product) }?,
            None => false,
        };
        let is_fused = !is_queued && self.can_fuse;
        if !is_queued {
            let fused = EpilogueArgs::new(epilogue, &addresses.inputs, is_fused);
            let mut arguments: SmallVec<[&dyn Argument; 8]> =
                smallvec![&product.first as _, &product.second as _, &sums as _];
            for constant in &self.sums.constants {
                arguments.push(&**constant);
            }
            arguments.push(&fused);
            // SAFETY: the caller of `new` promised the constants and the grid. The shape rule gives the bias one
            // element for each channel, and the residual is read only if it has the extents of the sums.
            unsafe { launcher.launch(&self.kernel.product, self.sums.grid, &arguments) }?;
        }
        if is_fused || *epilogue == Epilogue::default() {
            return Ok(());
        }
        let SecondPass { grid, count, walk } = &self.second_pass;
        let applied = EpilogueArgs::new(epilogue, &addresses.inputs, true);
        // SAFETY: these are the parameters of `finish`, and the walk stays inside tensors of the promised extents. If
        // the sums are in the result, only the thread that writes an element reads it, and it reads first.
        unsafe {
            launcher.launch(
                &self.kernel.second_pass,
                *grid,
                &[&sums, &addresses.outputs[0], count, walk, &applied],
            )
        }
    }
}

impl GpuLaunch for ProductLaunch {
    unsafe fn queue(&self, launcher: &Launcher, addresses: &Addresses) -> Result<()> {
        if self.sums_fill_result {
            // SAFETY: the caller promises the addresses, and the result has the extents of the sums.
            return unsafe { self.queue_through(launcher, addresses, addresses.outputs[0]) };
        }
        let sums = DenseTensor::allocate(launcher.stream.device().allocator(), DType::F32, &self.sums.dims)?;
        // SAFETY: the caller promises the addresses. The sums are new, and are kept for the stream just below.
        let outcome = unsafe { self.queue_through(launcher, addresses, sums.address()?) };
        sums.record_stream(launcher.stream);
        outcome
    }
}
