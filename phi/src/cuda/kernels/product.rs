//! Matrix products and convolutions, and the epilogues of those that a library computes.

use std::ptr::null_mut;
use std::sync::Arc;

use super::chain::{functions, unary};
use super::{F32, Image, Walk, address};
use crate::cuda::launch::{Argument, Function, KernelSource, Launcher, THREADS, index};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2d, Conv2dTranspose, Epilogue, MatMul, Products, Scale, Unary, WindowAxis};
use crate::shape::Dims;
use crate::{DType, DenseTensor, DeviceContext, Layout, Result, strided};

register!(Gemm, "gemm", F32);
register!(Convolution, "convolve", F32);
register!(Transposed, "convolve", F32);

const TILE: usize = 64;
const FINISH: &[&str] = &[include_str!("epilogue.cuh")];
const PRODUCTS: &[&str] = &[include_str!("epilogue.cuh"), include_str!("product.cu")];

fn source(name: &'static str, activation: Option<Unary>) -> Option<KernelSource> {
    let activated = activation.map_or(Some("x".into()), |op| unary(op, "x"))?;
    Some(
        KernelSource::new(name, if name == "finish" { FINISH } else { PRODUCTS })
            .define("ACTIVATE(x)", format_args!("({activated})")),
    )
}

fn supports_epilogue(epilogue: Epilogue) -> Result<(), Decline> {
    require(epilogue.activation.is_none_or(|op| unary(op, "x").is_some()), "it lacks the activation")
}

/// One source holds all the products.
pub(super) fn sources() -> Vec<KernelSource> {
    let epilogues = functions().into_iter().map(|op| source("finish", Some(op)));
    epilogues.chain([source("gemm", None), source("gemm", Some(Unary::Gelu))]).flatten().collect()
}

#[repr(C)]
struct Tail {
    bias: *mut u8,
    residual: *mut u8,
    scale: f32,
    shift: f32,
    is_applied: i32,
}

/// Rows, depth and columns.
#[repr(C)]
struct Sizes([i32; 3]);

#[repr(C)]
struct Strides([i32; 4]);

#[repr(C)]
struct Geometry {
    image: Image,
    result: Image,
    /// Taps, stride, dilation and leading padding.
    sweeps: [[i32; 4]; 2],
    /// The inputs and the outputs of one group.
    channels: [i32; 2],
}

impl Argument for Tail {}
impl Argument for Sizes {}
impl Argument for Strides {}
impl Argument for Geometry {}

impl Sizes {
    /// With the threads of a batch of such products.
    fn new(rows: usize, depth: usize, columns: usize, batch: usize) -> Result<(Self, usize)> {
        let threads = rows.div_ceil(TILE) * columns.div_ceil(TILE) * batch * THREADS;
        Ok((Self([index(rows)?, index(depth)?, index(columns)?]), threads))
    }
}

impl Geometry {
    fn new(
        layout: Layout,
        groups: usize,
        image: &DenseTensor,
        (sweeps, dims): ([WindowAxis; 2], [usize; 4]),
    ) -> Result<Self> {
        let [down, across] = sweeps.map(|WindowAxis { taps, stride, dilation, before, .. }| {
            index(before).map(|before| [taps as i32, stride as i32, dilation as i32, before])
        });
        let [image, result] = [image.dims(), &dims].map(|dims| Image::new(layout, dims));
        let channels = [&image, &result].map(|image| (image.extents[1] as usize / groups) as i32);
        Ok(Self { image, result, sweeps: [down?, across?], channels })
    }
}

/// A product's own kernel, and the one that applies its epilogue in a pass of its own.
struct Functions {
    epilogue: Epilogue,
    product: Function,
    finish: Function,
}

/// Has a library write the bare sums at an address, and tells whether it could.
type Library<'a> = &'a dyn Fn(*mut u8) -> Result<bool>;

impl Functions {
    fn new(name: &'static str, epilogue: Epilogue) -> Result<Self, Decline> {
        let function =
            |name| Function::new(source(name, epilogue.activation).ok_or("it lacks the activation")?);
        Ok(Self { epilogue, product: function(name)?, finish: function("finish")? })
    }

    /// `dims` are the product's, which are the result's unless the residual broadcasts it.
    fn run(
        &self,
        launcher: &Launcher,
        (inputs, out): (&[&DenseTensor], &DenseTensor),
        (dims, channel_axis): (&[usize], usize),
        library: Library,
        own: impl FnOnce(*mut u8, &Tail) -> Result<()>,
    ) -> Result<()> {
        let (bias, residual) = (self.epilogue.bias_in(inputs), self.epilogue.residual_in(inputs));
        let [bias_at, residual_at] = [bias, residual].map(|operand| operand.map_or(Ok(null_mut()), address));
        let Scale { scale, bias: shift } = self.epilogue.affine.unwrap_or(Scale::IDENTITY);
        let tail = Tail {
            bias: bias_at?,
            residual: residual_at?,
            scale: scale as f32,
            shift: shift as f32,
            is_applied: 1,
        };
        let sums = match dims == out.dims() {
            true => out.clone(),
            false => DenseTensor::allocate(launcher.stream.device().allocator(), DType::F32, dims)?,
        };
        let queued = library(address(&sums)?).and_then(|is_done| {
            let is_fused = !is_done && residual.is_none_or(|residual| residual.dims() == dims);
            if !is_done {
                own(address(&sums)?, &Tail { is_applied: is_fused.into(), ..tail })?;
            }
            if is_fused || self.epilogue == Epilogue::default() {
                return Ok(());
            }
            let channels: Dims =
                (0..dims.len()).map(|axis| if axis == channel_axis { dims[axis] } else { 1 }).collect();
            let operands = [dims, &channels, residual.map_or(&[], DenseTensor::dims)];
            let strides = operands.map(|dims| strided::broadcast(dims, out.dims().len()));
            let walk = Walk::new(out.dims(), strides.each_ref().map(|strides| &strides[..]));
            launcher.launch(
                &self.finish,
                out.numel(),
                &[&address(&sums)?, &address(out)?, &index(out.numel())?, &walk, &tail],
            )
        });
        if !sums.aliases(out) {
            sums.record_stream(launcher.stream);
        }
        queued
    }
}

pub(in crate::cuda) struct Gemm(MatMul, Functions);

impl Prepare for Gemm {
    type Op = MatMul;

    fn supports(op: &MatMul, _: &PrepareContext) -> Result<(), Decline> {
        supports_epilogue(op.epilogue)
    }

    fn prepare(op: &MatMul, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone(), Functions::new("gemm", op.epilogue)?))
    }
}

impl Gemm {
    pub fn run_with(
        &self,
        launcher: &Launcher,
        inputs: &[&DenseTensor],
        out: &DenseTensor,
        library: &dyn Fn(&Products, *mut u8) -> Result<bool>,
    ) -> Result<()> {
        let (products, a, b) = (self.0.products(inputs)?, address(inputs[0])?, address(inputs[1])?);
        let Products { rows, depth, columns, strides: [left, right], ref batch, ref dims } = products;
        let shape = (&dims[..], dims.len().saturating_sub(1));
        self.1.run(launcher, (inputs, out), shape, &|sums| library(&products, sums), |sums, tail| {
            let (sizes, threads) =
                Sizes::new(rows, depth, columns, dims.iter().product::<usize>() / (rows * columns))?;
            let strides = Strides([left[0], left[1], right[0], right[1]].map(|stride| stride as i32));
            let channels = index(dims.last().copied().unwrap_or(1))?;
            launcher.launch(
                &self.1.product,
                threads,
                &[&a, &b, &sums, &sizes, &strides, &Walk::from(batch), &channels, tail],
            )
        })
    }
}

impl Kernel for Gemm {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Gemm {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        Launcher::on(context, |launcher| self.run_with(launcher, inputs, &outputs[0], &|_, _| Ok(false)))
    }
}

pub(in crate::cuda) struct Convolution {
    pub op: Conv2d,
    is_depthwise: bool,
    functions: Functions,
}

impl Prepare for Convolution {
    type Op = Conv2d;

    fn supports(op: &Conv2d, _: &PrepareContext) -> Result<(), Decline> {
        supports_epilogue(op.epilogue)
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let is_depthwise = Self::is_depthwise(op, context);
        let functions =
            Functions::new(if is_depthwise { "convolve_depthwise" } else { "convolve" }, op.epilogue)?;
        Ok(Self { op: op.clone(), is_depthwise, functions })
    }
}

impl Convolution {
    pub fn is_depthwise(op: &Conv2d, context: &PrepareContext) -> bool {
        op.groups > 1 && context.inputs[1].with_rank(4, "the filter").is_ok_and(|filter| filter[1] == Some(1))
    }

    pub fn run_with(
        &self,
        launcher: &Launcher,
        inputs: &[&DenseTensor],
        out: &DenseTensor,
        library: Library,
    ) -> Result<()> {
        let (&Conv2d { layout, groups, .. }, x, filter) =
            (&self.op, address(inputs[0])?, address(inputs[1])?);
        let found @ (_, dims) = self.op.geometry(inputs)?;
        let (geometry, function) =
            (Geometry::new(layout, groups, inputs[0], found)?, &self.functions.product);
        let (count, channels): (usize, _) = (dims.iter().product(), inputs[1].dims()[0]);
        self.functions.run(launcher, (inputs, out), (&dims, layout.channel_axis(4)), library, |sums, tail| {
            if self.is_depthwise {
                return launcher.launch(
                    function,
                    count,
                    &[&x, &filter, &sums, &geometry, &index(count)?, tail],
                );
            }
            let (sizes, threads) =
                Sizes::new(channels / groups, inputs[1].numel() / channels, count / channels, groups)?;
            launcher.launch(function, threads, &[&x, &filter, &sums, &geometry, &sizes, tail])
        })
    }
}

impl Kernel for Convolution {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Convolution {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        Launcher::on(context, |launcher| self.run_with(launcher, inputs, &outputs[0], &|_| Ok(false)))
    }
}

struct Transposed(Conv2dTranspose, Functions);

impl Prepare for Transposed {
    type Op = Conv2dTranspose;

    fn supports(op: &Conv2dTranspose, _: &PrepareContext) -> Result<(), Decline> {
        supports_epilogue(op.epilogue)
    }

    fn prepare(op: &Conv2dTranspose, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone(), Functions::new("convolve_transposed", op.epilogue)?))
    }
}

impl Kernel for Transposed {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Transposed {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (&Conv2dTranspose { layout, groups, .. }, x, filter) =
            (&self.0, address(inputs[0])?, address(inputs[1])?);
        let found @ (_, dims) = self.0.geometry(inputs)?;
        let (geometry, count) = (Geometry::new(layout, groups, inputs[0], found)?, dims.iter().product());
        Launcher::on(context, |launcher| {
            self.1.run(
                launcher,
                (inputs, &outputs[0]),
                (&dims, layout.channel_axis(4)),
                &|_| Ok(false),
                |sums, tail| {
                    launcher.launch(
                        &self.1.product,
                        count,
                        &[&x, &filter, &sums, &geometry, &index(count)?, tail],
                    )
                },
            )
        })
    }
}
