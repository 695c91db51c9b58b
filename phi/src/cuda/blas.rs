//! Matrix products on cuBLASLt.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cublaslt::sys::{
    self, cublasComputeType_t, cublasLtMatmulDescAttributes_t as Operation,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtMatrixLayoutAttribute_t as Shape,
    cudaDataType_t::CUDA_R_32F,
};

use super::kernels::Gemm;
use super::launch::{Launcher, Plans, index};
use super::library::{CUBLASLT, Owned};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{MatMul, Products};
use crate::registry::KernelDef;
use crate::{Backend, DType, DenseTensor, DeviceContext, Result};

inventory::submit! { KernelDef::new::<Blas>("cublaslt", Backend::Gpu, &[DType::F32]).rank(1).needs_device() }

const MAX_WORKSPACE: usize = 32 << 20;

pub(super) type Library = Owned<sys::cublasLtContext>;

struct Blas {
    /// It has the epilogue, and takes what the library has no algorithm for.
    own: Gemm,
    compute: cublasComputeType_t,
    plans: Plans<Problem, Option<Plan>>,
}

/// A strided batch of row-major products.
#[derive(Clone, Copy, PartialEq)]
struct Problem {
    rows: usize,
    depth: usize,
    columns: usize,
    is_transposed: [bool; 2],
    batch: usize,
    /// In matrices, for each operand.
    batch_strides: [usize; 2],
    /// In bytes, for each operand and the result. Left unsaid, the library assumes 256.
    alignments: [u32; 3],
}

struct Plan {
    operation: Owned<sys::cublasLtMatmulDescOpaque_t>,
    /// In the library's order: the right operand, the left one, the result.
    layouts: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
    workspace: usize,
}

/// `sys`'s struct of this name, with a status that may hold any code.
#[repr(C)]
struct Heuristic {
    algorithm: sys::cublasLtMatmulAlgo_t,
    workspace: usize,
    status: u32,
    _rest: [u32; 5],
}

const _: () = assert!(size_of::<Heuristic>() == size_of::<sys::cublasLtMatmulHeuristicResult_t>());

macro_rules! set {
    ($function:ident, $object:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        call!(cublaslt::$function($object.raw, $attribute, (&raw const value).cast(), size_of_val(&value)))
    }};
}

impl Prepare for Blas {
    type Op = MatMul;

    fn supports(op: &MatMul, context: &PrepareContext) -> Result<(), Decline> {
        Gemm::supports(op, context)
    }

    fn prepare(op: &MatMul, context: &PrepareContext) -> Result<Self, Decline> {
        require(CUBLASLT.load().is_ok(), "cuBLASLt was not found")?;
        let compute = match context.device.allows_tf32() {
            true => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            false => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        Ok(Self { own: Gemm::prepare(op, context)?, compute, plans: Plans::new() })
    }
}

impl Blas {
    /// The library is column-major, so it is asked for the transpose of the result: right times left.
    fn plan(&self, library: &Library, problem: &Problem) -> Result<Option<Plan>> {
        let Problem { rows, depth, columns, is_transposed, batch, batch_strides, alignments } = *problem;
        let operation =
            owned!(cublaslt::cublasLtMatmulDescCreate(self.compute, CUDA_R_32F), cublasLtMatmulDescDestroy)?;
        set!(
            cublasLtMatmulDescSetAttribute,
            operation,
            Operation::CUBLASLT_MATMUL_DESC_TRANSA,
            i32::from(is_transposed[1])
        )?;
        set!(
            cublasLtMatmulDescSetAttribute,
            operation,
            Operation::CUBLASLT_MATMUL_DESC_TRANSB,
            i32::from(is_transposed[0])
        )?;
        let layout = |outer: usize, inner: usize, is_transposed: bool, stride: usize| -> Result<_> {
            let [outer, inner] =
                if is_transposed { [inner, outer] } else { [outer, inner] }.map(|extent| extent as u64);
            let layout = owned!(
                cublaslt::cublasLtMatrixLayoutCreate(CUDA_R_32F, inner, outer, inner as i64),
                cublasLtMatrixLayoutDestroy
            )?;
            set!(
                cublasLtMatrixLayoutSetAttribute,
                layout,
                Shape::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                index(batch)?
            )?;
            let offset = (stride as u64 * outer * inner) as i64;
            set!(
                cublasLtMatrixLayoutSetAttribute,
                layout,
                Shape::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                offset
            )?;
            Ok(layout)
        };
        let layouts = [
            layout(depth, columns, is_transposed[1], batch_strides[1])?,
            layout(rows, depth, is_transposed[0], batch_strides[0])?,
            layout(rows, columns, false, 1)?,
        ];
        let preference = owned!(cublaslt::cublasLtMatmulPreferenceCreate(), cublasLtMatmulPreferenceDestroy)?;
        set!(
            cublasLtMatmulPreferenceSetAttribute,
            preference,
            Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            MAX_WORKSPACE as u64
        )?;
        for (attribute, alignment) in [
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[1]),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[0]),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]),
        ] {
            set!(cublasLtMatmulPreferenceSetAttribute, preference, attribute, alignment)?;
        }
        let algorithm = sys::cublasLtMatmulAlgo_t { data: [0; 8] };
        let (mut best, mut count) = (Heuristic { algorithm, workspace: 0, status: 0, _rest: [0; 5] }, 0);
        let [a, b, c] = layouts.each_ref().map(|layout| layout.raw);
        let status = try_call!(cublaslt::cublasLtMatmulAlgoGetHeuristic(
            library.raw,
            operation.raw,
            a,
            b,
            c,
            c,
            preference.raw,
            1,
            (&raw mut best).cast(),
            &raw mut count
        ))?;
        if status.0 != sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED as u32 {
            enforce_success!("cublasLtMatmulAlgoGetHeuristic", status)?;
        }
        let is_found = status.0 == 0 && count > 0 && best.status == 0;
        Ok(is_found.then_some(Plan {
            operation,
            layouts,
            algorithm: best.algorithm,
            workspace: best.workspace,
        }))
    }

    /// Queues the products, and tells whether the library could.
    fn multiply(&self, launcher: &Launcher, products: &Products, addresses: [*mut u8; 3]) -> Result<bool> {
        let Products { mut rows, depth, columns, strides, .. } = *products;
        let (mut batch, batch_strides) = match *products.batch.axes() {
            _ if depth == 0 => return Ok(false),
            [] => (1, [0; 2]),
            [(batch, strides)] => (batch, strides.map(|stride| stride as usize)),
            _ => return Ok(false),
        };
        let is_transposed = [strides[0] != [depth, 1], strides[1] != [columns, 1]];
        if batch_strides == [1, 0] && !is_transposed[0] {
            (rows, batch) = (rows * batch, 1);
        }
        let alignments = addresses.map(|address| 1 << address.addr().trailing_zeros().min(8));
        let library = launcher.gpu.blas.get_or_init(|| owned!(cublaslt::cublasLtCreate(), cublasLtDestroy));
        let library = library.as_ref().map_err(Clone::clone)?;
        let problem = Problem { rows, depth, columns, is_transposed, batch, batch_strides, alignments };
        let plan = self.plans.get(problem, |problem| self.plan(library, problem))?;
        let Some(Plan { operation, layouts: [a, b, c], algorithm, workspace }) = &*plan else {
            return Ok(false);
        };
        let [left, right, out] = addresses.map(<*mut u8>::cast::<c_void>);
        let [one, zero] = [&1.0_f32, &0.0].map(|factor| std::ptr::from_ref(factor).cast());
        let (scratch, stream) = (launcher.workspace(*workspace)?, launcher.stream.handle().0.cast());
        call!(cublaslt::cublasLtMatmul(
            library.raw,
            operation.raw,
            one,
            right,
            a.raw,
            left,
            b.raw,
            zero,
            out,
            c.raw,
            out,
            c.raw,
            algorithm,
            scratch,
            *workspace,
            stream
        ))
        .map(|()| true)
    }
}

impl Kernel for Blas {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Blas {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (left, right) = (inputs[0].address()?, inputs[1].address()?);
        Launcher::on(context, |launcher| {
            self.own.run_with(launcher, inputs, &outputs[0], &|products, sums| {
                self.multiply(launcher, products, [left, right, sums])
            })
        })
    }
}
