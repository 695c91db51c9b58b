//! Recurrent layers: each step is one product for the whole batch, and vector functions of its gates.

use std::sync::Arc;

use ukernel::{Activation, EpilogueArgs, Isa, Matrix, MatrixMut, Packing};

use super::F32;
use super::product::{self};
use super::vector_form;
use super::weights::Weights;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Cell, Recurrence};
use crate::scope::checkpoint;
use crate::{DType, DenseTensor, DeviceContext, Result};

register!(Steps, "gemm", F32, operand_dtypes(&[(5, DType::ALL)]));

struct Steps {
    op: Recurrence,
    weights: Weights,
    /// What gives the candidate for the next state.
    activation: Activation,
}

impl Prepare for Steps {
    type Op = Recurrence;

    fn prepare(op: &Recurrence, context: &PrepareContext) -> Result<Self, Decline> {
        let matrix = context.constant(1).ok_or("the weights are computed at run time")?;
        let [gates, width] = [matrix.dims()[0], matrix.dims()[1]];
        let activation = match op.cell {
            Cell::Simple(activation) => vector_form(activation).ok_or("the activation has no vector form")?,
            _ => Activation::Tanh,
        };
        let weights = Weights::pack(
            Packing::for_gemm(context.device.cpu().isa(), width, gates),
            matrix.data()?,
            [1, width],
        )?;
        Ok(Self { op: op.clone(), weights, activation })
    }
}

impl Kernel for Steps {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl Launch for Steps {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let [states, hidden, cell] = outputs else { bail!(Fatal, "a recurrence has three results") };
        let (cpu, [width, gates]) = (context.cpu(), self.weights.packing.size());
        let (x, steps, batch) = (inputs[0].data::<f32>()?, states.dims()[0], states.dims()[1]);
        let (states, hidden, cell) = (states.data_mut::<f32>()?, hidden.data_mut()?, cell.data_mut()?);
        hidden.copy_from_slice(inputs[3].data()?);
        cell.copy_from_slice(inputs[4].data()?);
        let lengths = inputs.get(5).map(|lengths| lengths.cast(DType::I64)).transpose()?;
        let lengths = lengths.as_ref().map(DenseTensor::data::<i64>).transpose()?;
        let tail = EpilogueArgs { bias: Some(inputs[2].data()?), ..EpilogueArgs::default() };
        cpu.with_scratch(batch * gates, |own| {
            for step in (0..steps).map(|step| if self.op.reverse { steps - 1 - step } else { step }) {
                checkpoint()?;
                product::multiply(
                    cpu,
                    Matrix::new(hidden, width),
                    &self.weights,
                    &tail,
                    MatrixMut::new(own, gates),
                )?;
                for (sequence, own) in own.chunks_exact_mut(gates).enumerate() {
                    let (row, part) = (step * batch + sequence, sequence * width..(sequence + 1) * width);
                    let state = &mut states[row * width..][..width];
                    if lengths.is_some_and(|lengths| step as i64 >= lengths[sequence]) {
                        state.fill(0.0);
                        continue;
                    }
                    self.advance(
                        cpu.isa(),
                        &x[row * gates..],
                        own,
                        &mut hidden[part.clone()],
                        &mut cell[part.clone()],
                    );
                    state.copy_from_slice(&hidden[part]);
                }
            }
            Ok(())
        })
    }
}

impl Steps {
    /// Updates one sequence's states from the input's share of the gates and the state's own, which it uses up.
    fn advance(&self, isa: Isa, x: &[f32], own: &mut [f32], hidden: &mut [f32], cell: &mut [f32]) {
        let width = hidden.len();
        let add_and_apply = |function, gates: &mut [f32], x: &[f32]| {
            gates.iter_mut().zip(x).for_each(|(gate, x)| *gate += x);
            ukernel::map(isa, function, None, None, gates);
        };
        if let Cell::Simple(_) = self.op.cell {
            add_and_apply(self.activation, own, x);
            return hidden.copy_from_slice(own);
        }
        let (pair, rest) = own.split_at_mut(2 * width);
        add_and_apply(Activation::Sigmoid, pair, x);
        let ((first, second), (candidate, output)) = (pair.split_at(width), rest.split_at_mut(width));
        if self.op.cell == Cell::Gru {
            candidate.iter_mut().zip(first).for_each(|(candidate, reset)| *candidate *= reset);
        }
        add_and_apply(self.activation, candidate, &x[2 * width..]);
        if self.op.cell == Cell::Gru {
            for ((hidden, candidate), update) in hidden.iter_mut().zip(&*candidate).zip(second) {
                *hidden = candidate + update * (*hidden - candidate);
            }
            return;
        }
        for ((cell, candidate), (input, forget)) in
            cell.iter_mut().zip(&*candidate).zip(first.iter().zip(second))
        {
            *cell = forget * *cell + input * candidate;
        }
        add_and_apply(Activation::Sigmoid, output, &x[3 * width..]);
        ukernel::map(isa, Activation::Tanh, None, Some(cell), hidden);
        hidden.iter_mut().zip(&*output).for_each(|(hidden, output)| *hidden *= output);
    }
}
