//! Functions of one and of two elements.

use std::marker::PhantomData;
use std::sync::Arc;

use ukernel::{Activation, Arithmetic, Quantiser, Source};

use super::{F32, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Binary, Rounding, Scale, Unary};
use crate::strided::Walk;
use crate::{DenseTensor, DeviceContext, Result};

register!(Map<Unary>, "vector", F32);
register!(Map<Scale>, "vector", F32);
register!(Zip, "vector", F32);

const NO_VECTOR_FORM: &str = "the function has no vector form";
/// A row of this many elements is worth a call of the micro-kernel by itself.
const LONG_ROW: usize = 4 << 10;

/// The micro-kernels' name for a function, if they have it.
pub(crate) fn vector_form(op: Unary) -> Option<Activation> {
    Some(match op {
        Unary::Relu => Activation::Clamp { min: 0.0, max: f32::INFINITY },
        Unary::Clip { min, max } => Activation::Clamp { min, max },
        Unary::LeakyRelu { slope } => Activation::LeakyRelu { slope },
        Unary::HardSigmoid { slope, offset } => Activation::HardSigmoid { slope, offset },
        Unary::HardSwish => Activation::HardSwish,
        Unary::Sigmoid => Activation::Sigmoid,
        Unary::Swish => Activation::Swish,
        Unary::Tanh => Activation::Tanh,
        Unary::Gelu => Activation::Gelu,
        Unary::GeluTanh => Activation::GeluTanh,
        Unary::Exp => Activation::Exp,
        Unary::Abs => Activation::Abs,
        Unary::Sqrt => Activation::Sqrt,
        Unary::Quantize { rounding, step } => Activation::Quantise { quantiser: quantiser(rounding), step },
        Unary::Log | Unary::Rsqrt | Unary::Other(_) => return None,
    })
}

/// The micro-kernels' form of a quantised model's rounding.
pub(super) fn quantiser(rounding: Rounding) -> Quantiser {
    let Rounding { factor, min, max, ties_to_even } = rounding;
    Quantiser { factor, min, max, ties_to_even }
}

/// The kernel of the operator `Op`, which applies a function to each element.
struct Map<Op> {
    activation: Activation,
    /// The scale and the shift that follow the activation.
    affine: Option<[f32; 2]>,
    op: PhantomData<fn(Op)>,
}

impl Prepare for Map<Unary> {
    type Op = Unary;

    fn supports(op: &Unary, _: &PrepareContext) -> Result<(), Decline> {
        require(vector_form(*op).is_some(), NO_VECTOR_FORM)
    }

    fn prepare(op: &Unary, _: &PrepareContext) -> Result<Self, Decline> {
        let activation = vector_form(*op).ok_or(NO_VECTOR_FORM)?;
        Ok(Self { activation, affine: None, op: PhantomData })
    }
}

impl Prepare for Map<Scale> {
    type Op = Scale;

    fn prepare(op: &Scale, _: &PrepareContext) -> Result<Self, Decline> {
        let affine = Some([op.scale as f32, op.bias as f32]);
        Ok(Self { activation: Activation::Identity, affine, op: PhantomData })
    }
}

impl<Op: 'static> Kernel for Map<Op> {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

impl<Op: 'static> Launch for Map<Op> {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let x = unless_overwritten(inputs[0])?;
        cpu.split(outputs[0].data_mut()?, 1, 2 * MOVE_COST, |own, out| {
            ukernel::map(cpu.isa(), self.activation, self.affine, x.map(|x| &x[own]), out);
            Ok(())
        })
    }
}

/// The micro-kernel's name for a function of two elements, if it has it.
fn arithmetic(op: Binary) -> Option<Arithmetic> {
    match op {
        Binary::Add => Some(Arithmetic::Add),
        Binary::Subtract => Some(Arithmetic::Subtract),
        Binary::Multiply => Some(Arithmetic::Multiply),
        Binary::Divide => Some(Arithmetic::Divide),
        Binary::Maximum => Some(Arithmetic::Maximum),
        Binary::Minimum => Some(Arithmetic::Minimum),
        _ => None,
    }
}

/// Arithmetic on two operands that broadcast.
struct Zip(Arithmetic);

impl Prepare for Zip {
    type Op = Binary;

    fn supports(op: &Binary, _: &PrepareContext) -> Result<(), Decline> {
        require(arithmetic(*op).is_some(), NO_VECTOR_FORM)
    }

    fn prepare(op: &Binary, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(arithmetic(*op).ok_or(NO_VECTOR_FORM)?))
    }
}

impl Kernel for Zip {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let mut planes = Binary::walk(context.inputs, context.outputs[0].dims());
        let (columns, column_strides) = planes.pop();
        let (rows, row_strides) = if columns < LONG_ROW { planes.pop() } else { (1, [0; 2]) };
        let strides_of = |operand: usize| PlaneStrides {
            row: row_strides[operand] as usize,
            column: column_strides[operand] as usize,
        };
        let strides = [strides_of(0), strides_of(1)];
        Ok(Arc::new(ZipPlanes { arithmetic: self.0, planes, rows, columns, strides }))
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

/// How an operand is read within a plane of the result. A stride is 0 along an axis that broadcasts.
#[derive(Clone, Copy)]
struct PlaneStrides {
    row: usize,
    column: usize,
}

/// The result as planes of `[rows, columns]`, which is what the micro-kernel takes.
struct ZipPlanes {
    arithmetic: Arithmetic,
    /// Where each plane starts in each operand.
    planes: Walk<2>,
    rows: usize,
    columns: usize,
    strides: [PlaneStrides; 2],
}

impl Launch for ZipPlanes {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let operands = [unless_overwritten(inputs[0])?, unless_overwritten(inputs[1])?];
        // Tasks take whole rows of a plane, or else elements of its only row.
        let is_one_row = self.rows == 1;
        let units = if is_one_row { [self.columns, 1] } else { [self.rows, self.columns] };
        cpu.split_planes(outputs[0].data_mut()?, units, 2 * MOVE_COST, |plane, own, out| {
            let plane_offsets = self.planes.at(plane);
            let source = |operand: usize| {
                let Some(data) = operands[operand] else { return Source::Output };
                let PlaneStrides { row, column } = self.strides[operand];
                let unit_stride = if is_one_row { column } else { row };
                let start = plane_offsets[operand] as usize + own.start * unit_stride;
                Source::Strided(&data[start..], [row, column])
            };
            let columns = self.columns.min(out.len());
            ukernel::binary(cpu.isa(), self.arithmetic, [source(0), source(1)], columns, out);
            Ok(())
        })
    }
}
