//! Convolution on cuDNN.

use std::sync::Arc;

use super::checked;
use super::convolution::{Convolution, is_depthwise};
use super::dtypes::F32;
use super::product::{LibraryProduct, ProductAddresses};
use super::search_cache::SearchCache;
use crate::cuda::runtime::launch::{Launcher, to_i32};
use crate::cuda::sys::cudnn::{self, Algorithm, Buffers, Handle, Plan, Problem};
use crate::cuda::sys::library::{CUBLASLT, CUDNN};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Conv2d;
use crate::registry::KernelDef;
use crate::{Backend, DenseTensor, Layout, Result};

inventory::submit! { KernelDef::new::<Cudnn>("cudnn", Backend::GpuDnn, F32).layout(Layout::Nchw).needs_device() }

/// The most scratch memory that an algorithm may ask for.
const MAX_WORKSPACE: usize = 256 << 20;

/// The algorithms that may be used. The Fourier and large-tile Winograd ones are left out, since they lose digits.
const ACCURATE: [Algorithm; 4] = [
    Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
    Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
    Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD,
];

struct Cudnn {
    /// Our own kernel, which applies the epilogue, and takes the convolutions that the library cannot.
    own: Convolution,
    allows_tf32: bool,
    searches: SearchCache<Problem, Option<Plan>>,
}

impl Prepare for Cudnn {
    type Op = Conv2d;

    fn supports(op: &Conv2d, context: &PrepareContext) -> Result<(), Decline> {
        Convolution::supports(op, context)?;
        require(
            !is_depthwise(op, context),
            "ours applies the epilogue in the same pass over a depthwise layer",
        )
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let own = Convolution::prepare(op, context)?;
        // cuDNN loads cuBLASLt by name, which finds a wheel's copy only if that is open already.
        let _ = CUBLASLT.load();
        require(CUDNN.is_available(), "cuDNN was not found")?;
        Ok(Self { own, allows_tf32: context.device.allows_tf32(), searches: SearchCache::new() })
    }
}

fn extents(dims: &[usize]) -> Result<[i32; 4]> {
    Ok([to_i32(dims[0])?, to_i32(dims[1])?, to_i32(dims[2])?, to_i32(dims[3])?])
}

/// The fastest of the accurate algorithms whose scratch memory is within the limit.
fn search(descriptors: &cudnn::Convolution, handle: &mut Handle) -> Result<Option<Plan>> {
    for algorithm in descriptors.rank_algorithms(handle, &ACCURATE)? {
        if let Ok(plan) = descriptors.plan(handle, algorithm)
            && plan.workspace_bytes <= MAX_WORKSPACE
        {
            return Ok(Some(plan));
        }
    }
    Ok(None)
}

impl Cudnn {
    /// The convolution in the library's terms, unless its image is empty or its padding is uneven.
    fn problem(&self, inputs: &[&DenseTensor]) -> Result<Option<Problem>> {
        let ([down, across], dims) = self.own.op.geometry(inputs)?;
        if inputs[0].numel() == 0 || down.before != down.after || across.before != across.after {
            return Ok(None);
        }
        Ok(Some(Problem {
            image: extents(inputs[0].dims())?,
            filter: extents(inputs[1].dims())?,
            result: extents(&dims)?,
            padding: [to_i32(down.before)?, to_i32(across.before)?],
            stride: [down.stride as i32, across.stride as i32],
            dilation: [down.dilation as i32, across.dilation as i32],
            groups: to_i32(self.own.op.groups)?,
            allows_tf32: self.allows_tf32,
        }))
    }

    /// Sets the library up for the context's operands, unless it cannot take them.
    fn library_launch(&self, context: &SpecialiseContext) -> Result<Option<CudnnLaunch>> {
        let Some(problem) = self.problem(context.inputs)? else { return Ok(None) };
        Launcher::on(context.device, |launcher| {
            let descriptors = cudnn::Convolution::new(&problem)?;
            let ask_library =
                || launcher.with_libraries(|libraries| search(&descriptors, libraries.cudnn()?));
            let plan = self.searches.get_or_search(problem, ask_library)?;
            Ok(plan.map(|plan| CudnnLaunch { descriptors, plan }))
        })
    }
}

impl Kernel for Cudnn {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.own.op, context, || {
            let mut launch = self.own.launch_for(context)?;
            if let Some(library) = self.library_launch(context)? {
                launch.use_library(library);
            }
            Ok(launch)
        })
    }
}

struct CudnnLaunch {
    descriptors: cudnn::Convolution,
    plan: Plan,
}

impl LibraryProduct for CudnnLaunch {
    unsafe fn queue(&self, launcher: &Launcher, addresses: ProductAddresses) -> Result<bool> {
        launcher.with_libraries(|libraries| {
            let workspace = libraries.workspace(self.plan.workspace_bytes)?;
            let buffers = Buffers {
                image: addresses.first,
                filter: addresses.second,
                result: addresses.sums,
                workspace,
            };
            // SAFETY: the workspace has the plan's size, and the caller promises tensors of the problem's extents.
            unsafe { self.descriptors.queue(libraries.cudnn()?, &self.plan, buffers) }
        })?;
        Ok(true)
    }
}
