//! Functions of one and of two elements.

use std::sync::Arc;

use ukernel::{Activation, Arithmetic, Source};

use super::F32;
use super::{units, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Binary, Scale, Unary};
use crate::{DenseTensor, DeviceContext, Result};

register!(Map<Unary>, "vector", F32);
register!(Map<Scale>, "vector", F32);
register!(Zip, "vector", F32);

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
        Unary::Log | Unary::Rsqrt | Unary::Other(_) => return None,
    })
}

struct Map<Op> {
    activation: Activation,
    affine: Option<[f32; 2]>,
    op: std::marker::PhantomData<fn(Op)>,
}

impl Prepare for Map<Unary> {
    type Op = Unary;

    fn prepare(op: &Unary, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self {
            activation: vector_form(*op).ok_or("the function has no vector form")?,
            affine: None,
            op: Default::default(),
        })
    }
}

impl Prepare for Map<Scale> {
    type Op = Scale;

    fn prepare(op: &Scale, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self {
            activation: Activation::Identity,
            affine: Some([op.scale as f32, op.bias as f32]),
            op: Default::default(),
        })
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
        let (cpu, source) = (context.cpu(), unless_overwritten(inputs[0])?);
        cpu.split(outputs[0].data_mut()?, 1, 2 * MOVE_COST, |own, out| {
            ukernel::map(
                cpu.isa(),
                self.activation,
                self.affine,
                source.map(|source| units(source, own, 1)),
                out,
            );
            Ok(())
        })
    }
}

struct Zip(Arithmetic);

impl Prepare for Zip {
    type Op = Binary;

    fn prepare(op: &Binary, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(match op {
            Binary::Add => Arithmetic::Add,
            Binary::Subtract => Arithmetic::Subtract,
            Binary::Multiply => Arithmetic::Multiply,
            Binary::Divide => Arithmetic::Divide,
            Binary::Maximum => Arithmetic::Maximum,
            Binary::Minimum => Arithmetic::Minimum,
            _ => return Err("the function has no vector form".into()),
        }))
    }
}

impl Kernel for Zip {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

impl Launch for Zip {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let data = [unless_overwritten(inputs[0])?, unless_overwritten(inputs[1])?];
        // The micro-kernel takes the two innermost axes. A lone axis is divided by element instead.
        let mut walk = Binary::walk(inputs, outputs[0].dims());
        let (columns, across) = walk.pop();
        let (rows, down) = walk.pop();
        let (plane, step) = if rows == 1 { ([columns, 1], across) } else { ([rows, columns], down) };
        cpu.split_planes(outputs[0].data_mut()?, plane, 2 * MOVE_COST, |plane, part, out| {
            let offsets = walk.at(plane);
            let sources = [0, 1].map(|i| match data[i] {
                Some(data) => {
                    let start = offsets[i] as usize + part.start * step[i] as usize;
                    Source::Strided(&data[start..], [down[i] as usize, across[i] as usize])
                }
                None => Source::Output,
            });
            ukernel::binary(cpu.isa(), self.0, sources, columns.min(out.len()), out);
            Ok(())
        })
    }
}
