//! Matrix products on cuBLASLt.

use std::sync::Arc;

use super::checked;
use super::dtypes::{F32, gpu_kernel};
use super::gemm::Gemm;
use super::product::{LibraryProduct, ProductAddresses};
use super::search_cache::SearchCache;
use crate::Result;
use crate::cuda::runtime::launch::{Launcher, to_i32};
use crate::cuda::sys::cublaslt::{Alignments, Buffers, Matmul, Plan, Problem, Storage};
use crate::cuda::sys::library::CUBLASLT;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::memory::ALIGNMENT;
use crate::ops::{MatMul, Products};

inventory::submit! { gpu_kernel::<CublasLt>("cublaslt", F32).rank(1) }

/// The most scratch memory that an algorithm may ask for.
const MAX_WORKSPACE: usize = 32 << 20;

/// The alignments of tensors that come from our allocators and arenas.
const USUAL_ALIGNMENTS: Alignments =
    Alignments { left: ALIGNMENT as u32, right: ALIGNMENT as u32, result: ALIGNMENT as u32 };

struct CublasLt {
    /// Our own kernel, which applies the epilogue, and takes the products that the library cannot.
    own: Gemm,
    allows_tf32: bool,
    searches: SearchCache<Search, Option<Plan>>,
}

/// All that the choice of an algorithm depends on.
#[derive(PartialEq)]
struct Search {
    problem: Problem,
    alignments: Alignments,
}

impl Prepare for CublasLt {
    type Op = MatMul;

    fn supports(op: &MatMul, context: &PrepareContext) -> Result<(), Decline> {
        Gemm::supports(op, context)
    }

    fn prepare(op: &MatMul, context: &PrepareContext) -> Result<Self, Decline> {
        require(CUBLASLT.is_available(), "cuBLASLt was not found")?;
        let own = Gemm::prepare(op, context)?;
        Ok(Self { own, allows_tf32: context.device.allows_tf32(), searches: SearchCache::new() })
    }
}

impl CublasLt {
    /// The products in the library's terms, unless they have no depth, or their batch needs more than one stride.
    fn problem(&self, products: &Products) -> Result<Option<Problem>> {
        let Products { mut rows, depth, columns, strides: [left_strides, right_strides], .. } = *products;
        if depth == 0 {
            return Ok(None);
        }
        let mut left = Storage { is_transposed: left_strides != [depth, 1], batch_stride: 0 };
        let mut right = Storage { is_transposed: right_strides != [columns, 1], batch_stride: 0 };
        let mut batch = 1;
        match *products.batch.axes() {
            [] => {}
            [(extent, [left_stride, right_stride])] => {
                batch = extent;
                left.batch_stride = left_stride as usize;
                right.batch_stride = right_stride as usize;
            }
            _ => return Ok(None),
        }
        // Left matrices that follow each other and share the right one are a single tall matrix, which is faster.
        if left.batch_stride == 1 && right.batch_stride == 0 && !left.is_transposed {
            rows *= batch;
            batch = 1;
        }
        Ok(Some(Problem {
            rows,
            depth,
            columns,
            batch: to_i32(batch)?,
            left,
            right,
            allows_tf32: self.allows_tf32,
        }))
    }

    /// The library's algorithm for a search, if it has one. `descriptors` are those of the search's problem.
    fn plan(&self, launcher: &Launcher, descriptors: &Matmul, search: Search) -> Result<Option<Plan>> {
        let handle = launcher.gpu.cublaslt()?;
        let alignments = search.alignments;
        self.searches.get_or_search(search, || descriptors.search(handle, alignments, MAX_WORKSPACE))
    }

    /// Sets the library up for the context's operands, unless it cannot take them.
    fn library_launch(self: &Arc<Self>, context: &SpecialiseContext) -> Result<Option<CublasLtLaunch>> {
        let Some(problem) = self.problem(&self.own.op.products(context.inputs)?)? else { return Ok(None) };
        Launcher::on(context.device, |launcher| {
            let descriptors = Matmul::new(&problem)?;
            let plan = self.plan(launcher, &descriptors, Search { problem, alignments: USUAL_ALIGNMENTS })?;
            Ok(plan.map(|usual_plan| CublasLtLaunch {
                kernel: self.clone(),
                problem,
                descriptors,
                usual_plan,
            }))
        })
    }
}

impl Kernel for CublasLt {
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

struct CublasLtLaunch {
    kernel: Arc<CublasLt>,
    problem: Problem,
    descriptors: Matmul,
    /// The algorithm for tensors that have the [usual alignments](USUAL_ALIGNMENTS).
    usual_plan: Plan,
}

impl CublasLtLaunch {
    /// The algorithm for these addresses. Memory that a caller has lent may be less aligned than ours.
    fn plan_for(&self, launcher: &Launcher, addresses: ProductAddresses) -> Result<Option<Plan>> {
        let alignment = |address: *const u8| 1 << address.addr().trailing_zeros().min(ALIGNMENT.ilog2());
        let alignments = Alignments {
            left: alignment(addresses.first),
            right: alignment(addresses.second),
            result: alignment(addresses.sums),
        };
        if alignments == USUAL_ALIGNMENTS {
            return Ok(Some(self.usual_plan));
        }
        self.kernel.plan(launcher, &self.descriptors, Search { problem: self.problem, alignments })
    }
}

impl LibraryProduct for CublasLtLaunch {
    unsafe fn queue(&self, launcher: &Launcher, addresses: ProductAddresses) -> Result<bool> {
        let Some(plan) = self.plan_for(launcher, addresses)? else { return Ok(false) };
        let handle = launcher.gpu.cublaslt()?;
        launcher.with_libraries(|libraries| {
            let workspace = libraries.workspace(plan.workspace_bytes)?;
            let buffers =
                Buffers { left: addresses.first, right: addresses.second, result: addresses.sums, workspace };
            // SAFETY: the plan was found for this problem and these alignments, and the workspace has its size. The
            // caller promises tensors of the problem's extents.
            unsafe { self.descriptors.queue(handle, &plan, buffers, launcher.raw_stream()) }
        })?;
        Ok(true)
    }
}
