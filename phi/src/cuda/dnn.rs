//! Convolution on cuDNN.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cudnn::sys::cudnnConvolutionFwdAlgo_t::{self as Algorithm, *};
use cudarc::cudnn::sys::{
    self, cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION, cudnnDataType_t::CUDNN_DATA_FLOAT,
    cudnnMathType_t, cudnnTensorFormat_t::CUDNN_TENSOR_NCHW,
};

use super::kernels::Convolution;
use super::launch::{Launcher, Plans, index};
use super::library::{CUBLASLT, CUDNN, Owned};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Conv2d;
use crate::registry::KernelDef;
use crate::{Backend, DType, DenseTensor, DeviceContext, Layout, Result};

inventory::submit! { KernelDef::new::<Dnn>("cudnn", Backend::GpuDnn, &[DType::F32]).layout(Layout::Nchw).needs_device() }

const MAX_WORKSPACE: usize = 256 << 20;
/// The Fourier and large-tile Winograd algorithms are left out, since they lose digits.
const ACCURATE: [Algorithm; 4] = [
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
    CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD,
];

struct Dnn {
    /// It has the epilogue, and takes what the library cannot.
    own: Convolution,
    math: cudnnMathType_t,
    /// By the extents of the image and the filter.
    plans: Plans<[[i32; 4]; 2], Option<Plan>>,
}

struct Plan {
    image: Owned<sys::cudnnTensorStruct>,
    filter: Owned<sys::cudnnFilterStruct>,
    convolution: Owned<sys::cudnnConvolutionStruct>,
    result: Owned<sys::cudnnTensorStruct>,
    algorithm: Algorithm,
    workspace: usize,
}

/// `cudnnConvolutionFwdAlgoPerf_t`, with enums that may hold any code.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Candidate {
    algorithm: u32,
    status: u32,
    _time: f32,
    _memory: usize,
    _rest: [u32; 5],
}

const _: () = assert!(size_of::<Candidate>() == size_of::<sys::cudnnConvolutionFwdAlgoPerf_t>());

impl Prepare for Dnn {
    type Op = Conv2d;

    fn supports(op: &Conv2d, context: &PrepareContext) -> Result<(), Decline> {
        Convolution::supports(op, context)?;
        require(
            !Convolution::is_depthwise(op, context),
            "ours applies the epilogue in the same pass over a depthwise layer",
        )
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let own = Convolution::prepare(op, context)?;
        // cuDNN loads it by name, which finds a wheel's copy only if that is open already.
        let _ = CUBLASLT.load();
        require(CUDNN.load().is_ok(), "cuDNN was not found")?;
        // The default allows TF32.
        let math = if context.device.allows_tf32() {
            cudnnMathType_t::CUDNN_DEFAULT_MATH
        } else {
            cudnnMathType_t::CUDNN_FMA_MATH
        };
        Ok(Self { own, math, plans: Plans::new() })
    }
}

fn extents(dims: &[usize]) -> Result<[i32; 4]> {
    Ok([index(dims[0])?, index(dims[1])?, index(dims[2])?, index(dims[3])?])
}

fn describe([n, c, h, w]: [i32; 4]) -> Result<Owned<sys::cudnnTensorStruct>> {
    let tensor = owned!(cudnn::cudnnCreateTensorDescriptor(), cudnnDestroyTensorDescriptor)?;
    call!(cudnn::cudnnSetTensor4dDescriptor(tensor.raw, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, n, c, h, w))
        .map(|()| tensor)
}

impl Dnn {
    fn plan(&self, handle: sys::cudnnHandle_t, inputs: &[&DenseTensor]) -> Result<Option<Plan>> {
        let (sweeps, dims) = self.own.op.geometry(inputs)?;
        if inputs[0].numel() == 0 || sweeps.iter().any(|sweep| sweep.before != sweep.after) {
            return Ok(None);
        }
        let (image, result) = (describe(extents(inputs[0].dims())?)?, describe(extents(&dims)?)?);
        let (filter, [k, c, h, w]) = (
            owned!(cudnn::cudnnCreateFilterDescriptor(), cudnnDestroyFilterDescriptor)?,
            extents(inputs[1].dims())?,
        );
        call!(cudnn::cudnnSetFilter4dDescriptor(
            filter.raw,
            CUDNN_DATA_FLOAT,
            CUDNN_TENSOR_NCHW,
            k,
            c,
            h,
            w
        ))?;
        let convolution =
            owned!(cudnn::cudnnCreateConvolutionDescriptor(), cudnnDestroyConvolutionDescriptor)?;
        let [top, left] = [index(sweeps[0].before)?, index(sweeps[1].before)?];
        let [[down, tall], [across, wide]] = sweeps.map(|sweep| [sweep.stride as i32, sweep.dilation as i32]);
        let (x, w, conv, y) = (image.raw, filter.raw, convolution.raw, result.raw);
        call!(cudnn::cudnnSetConvolution2dDescriptor(
            conv,
            top,
            left,
            down,
            across,
            tall,
            wide,
            CUDNN_CROSS_CORRELATION,
            CUDNN_DATA_FLOAT
        ))?;
        call!(cudnn::cudnnSetConvolutionGroupCount(conv, index(self.own.op.groups)?))?;
        call!(cudnn::cudnnSetConvolutionMathType(conv, self.math))?;

        let (mut candidates, mut count) = ([Candidate::default(); 16], 0);
        let list = candidates.as_mut_ptr().cast();
        call!(cudnn::cudnnGetConvolutionForwardAlgorithm_v7(
            handle,
            x,
            w,
            conv,
            y,
            16,
            &raw mut count,
            list
        ))?;
        let usable = |candidate: &Candidate| {
            let algorithm = ACCURATE
                .into_iter()
                .find(|&known| known as u32 == candidate.algorithm && candidate.status == 0)?;
            let mut bytes = 0;
            call!(cudnn::cudnnGetConvolutionForwardWorkspaceSize(
                handle,
                x,
                w,
                conv,
                y,
                algorithm,
                &raw mut bytes
            ))
            .ok()?;
            (bytes <= MAX_WORKSPACE).then_some((algorithm, bytes))
        };
        let best = candidates.iter().take(count as usize).find_map(usable);
        Ok(best.map(|(algorithm, workspace)| Plan {
            image,
            filter,
            convolution,
            result,
            algorithm,
            workspace,
        }))
    }

    /// Queues the convolution, and tells whether the library could.
    fn convolve(&self, launcher: &Launcher, inputs: &[&DenseTensor], sums: *mut u8) -> Result<bool> {
        let (x, w) = (inputs[0].address()?.cast::<c_void>(), inputs[1].address()?.cast::<c_void>());
        let state = launcher.state();
        let make = || {
            let handle = owned!(cudnn::cudnnCreate(), cudnnDestroy)?;
            call!(cudnn::cudnnSetStream(handle.raw, launcher.stream.handle().0.cast())).map(|()| handle)
        };
        let handle = state.dnn.get_or_init(make).as_ref().map_err(Clone::clone)?.raw;
        let plan = self
            .plans
            .get([extents(inputs[0].dims())?, extents(inputs[1].dims())?], |_| self.plan(handle, inputs))?;
        let Some(Plan { image, filter, convolution, result, algorithm, workspace }) = &*plan else {
            return Ok(false);
        };
        let [one, zero] = [&1.0_f32, &0.0].map(|factor| std::ptr::from_ref(factor).cast());
        let scratch = launcher.workspace(*workspace)?;
        call!(cudnn::cudnnConvolutionForward(
            handle,
            one,
            image.raw,
            x,
            filter.raw,
            w,
            convolution.raw,
            *algorithm,
            scratch,
            *workspace,
            zero,
            result.raw,
            sums.cast()
        ))
        .map(|()| true)
    }
}

impl Kernel for Dnn {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Dnn {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        Launcher::on(context, |launcher| {
            self.own.run_with(launcher, inputs, &outputs[0], &|sums| self.convolve(launcher, inputs, sums))
        })
    }
}
