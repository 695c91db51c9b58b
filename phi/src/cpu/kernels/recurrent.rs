//! Recurrent layers: each step is one product for the whole batch, and vector functions of its gates.

use std::sync::Arc;

use ukernel::{Activation, EpilogueArgs, Isa, Matrix, MatrixMut, Packing};

use super::int16::Int16;
use super::packed::{PackedProduct, constant_weights};
use super::weights::Weights;
use super::{F32, product, vector_form};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Cell, Recurrence};
use crate::scope::checkpoint;
use crate::{DType, DenseTensor, DeviceContext, Precision, Result};

// The operands, by their index.
/// The input's share of the gates, as `[steps, batch, gates]`.
const INPUT_GATES: usize = 0;
/// The matrix of `[gates, width]` that gives the hidden state's share of the gates.
const WEIGHTS: usize = 1;
const BIAS: usize = 2;
const INITIAL_HIDDEN: usize = 3;
const INITIAL_CELL: usize = 4;
/// The number of steps in each sequence. It is optional.
pub(super) const LENGTHS: usize = 5;

register!(Steps, "gemm", F32, operand_dtypes(&[(LENGTHS, DType::ALL)]));
register!(
    Int16<Steps>,
    "gemm_int16",
    F32,
    operand_dtypes(&[(LENGTHS, DType::ALL)]),
    precision(Precision::Fast),
    rank(1)
);

/// A layer with packed weights.
struct Steps {
    op: Recurrence,
    weights: Weights,
    /// The function that gives the candidate for the next state.
    activation: Activation,
}

fn candidate_activation(cell: Cell) -> Result<Activation, Decline> {
    match cell {
        Cell::Simple(function) => Ok(vector_form(function).ok_or("the activation has no vector form")?),
        Cell::Lstm | Cell::Gru => Ok(Activation::Tanh),
    }
}

impl Prepare for Steps {
    type Op = Recurrence;

    fn supports(op: &Recurrence, context: &PrepareContext) -> Result<(), Decline> {
        constant_weights(context)?;
        candidate_activation(op.cell)?;
        Ok(())
    }

    fn prepare(op: &Recurrence, context: &PrepareContext) -> Result<Self, Decline> {
        Self::in_floats(op, context)
    }
}

impl PackedProduct for Steps {
    const MAY_WAIT_FOR_WEIGHTS: bool = true;

    fn packing(_: &Recurrence, context: &PrepareContext) -> Result<Packing, Decline> {
        let dims = constant_weights(context)?.dims();
        Ok(Packing::for_gemm(context.device.cpu().isa(), dims[1], dims[0]))
    }

    fn new(
        cpu: &CpuContext,
        op: &Recurrence,
        matrix: &DenseTensor,
        packing: Packing,
    ) -> Result<Self, Decline> {
        let weights = Weights::pack(cpu, packing, matrix.data()?, [1, packing.depth()])?;
        Ok(Self { op: op.clone(), weights, activation: candidate_activation(op.cell)? })
    }
}

impl Kernel for Steps {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == WEIGHTS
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
        let cpu = context.cpu();
        let [width, gate_count] = self.weights.packing.size();
        let steps = states.dims()[0];
        let batch = states.dims()[1];

        let input_gates = inputs[INPUT_GATES].data::<f32>()?;
        let epilogue = EpilogueArgs { bias: Some(inputs[BIAS].data()?), ..EpilogueArgs::default() };
        let lengths = inputs.get(LENGTHS).map(|lengths| lengths.cast(DType::I64)).transpose()?;
        let lengths = lengths.as_ref().map(DenseTensor::data::<i64>).transpose()?;
        let states = states.data_mut::<f32>()?;
        let hidden = hidden.data_mut::<f32>()?;
        let cell = cell.data_mut::<f32>()?;
        hidden.copy_from_slice(inputs[INITIAL_HIDDEN].data()?);
        cell.copy_from_slice(inputs[INITIAL_CELL].data()?);

        cpu.with_scratch(batch * gate_count, |hidden_gates| {
            for steps_done in 0..steps {
                checkpoint()?;
                let step = if self.op.reverse { steps - 1 - steps_done } else { steps_done };
                let out = MatrixMut::new(hidden_gates, gate_count);
                product::multiply(cpu, Matrix::new(hidden, width), &self.weights, &epilogue, out)?;
                for (sequence, gates) in hidden_gates.chunks_exact_mut(gate_count).enumerate() {
                    let row = step * batch + sequence;
                    let state = &mut states[row * width..][..width];
                    if lengths.is_some_and(|lengths| step as i64 >= lengths[sequence]) {
                        state.fill(0.0);
                        continue;
                    }
                    let hidden = &mut hidden[sequence * width..][..width];
                    let cell = &mut cell[sequence * width..][..width];
                    self.advance(cpu.isa(), &input_gates[row * gate_count..], gates, hidden, cell);
                    state.copy_from_slice(hidden);
                }
            }
            Ok(())
        })
    }
}

impl Steps {
    /// Updates the states of one sequence.
    ///
    /// `x` is the input's share of the gates. `gates` is the hidden state's share, and is used up.
    fn advance(&self, isa: Isa, x: &[f32], gates: &mut [f32], hidden: &mut [f32], cell: &mut [f32]) {
        match self.op.cell {
            Cell::Simple(_) => {
                add_and_apply(isa, self.activation, x, gates);
                hidden.copy_from_slice(gates);
            }
            Cell::Gru => self.advance_gru(isa, x, gates, hidden),
            Cell::Lstm => self.advance_lstm(isa, x, gates, hidden, cell),
        }
    }

    /// The gates of a GRU are, in order: reset, update and candidate.
    fn advance_gru(&self, isa: Isa, x: &[f32], gates: &mut [f32], hidden: &mut [f32]) {
        let width = hidden.len();
        let (reset_and_update, candidate) = gates.split_at_mut(2 * width);
        add_and_apply(isa, Activation::Sigmoid, x, reset_and_update);
        let (reset, update) = reset_and_update.split_at(width);
        multiply_by(reset, candidate);
        add_and_apply(isa, self.activation, &x[2 * width..], candidate);
        for ((hidden, candidate), update) in hidden.iter_mut().zip(&*candidate).zip(update) {
            *hidden = candidate + update * (*hidden - candidate);
        }
    }

    /// The gates of an LSTM are, in order: input, forget, candidate and output.
    fn advance_lstm(&self, isa: Isa, x: &[f32], gates: &mut [f32], hidden: &mut [f32], cell: &mut [f32]) {
        let width = hidden.len();
        let (input_and_forget, rest) = gates.split_at_mut(2 * width);
        let (candidate, output) = rest.split_at_mut(width);
        add_and_apply(isa, Activation::Sigmoid, x, input_and_forget);
        add_and_apply(isa, self.activation, &x[2 * width..], candidate);
        add_and_apply(isa, Activation::Sigmoid, &x[3 * width..], output);
        let (input, forget) = input_and_forget.split_at(width);
        for ((cell, candidate), (input, forget)) in
            cell.iter_mut().zip(&*candidate).zip(input.iter().zip(forget))
        {
            *cell = forget * *cell + input * candidate;
        }
        ukernel::map(isa, Activation::Tanh, None, Some(cell), hidden);
        multiply_by(output, hidden);
    }
}

/// Replaces each gate by `function(gate + x)`.
fn add_and_apply(isa: Isa, function: Activation, x: &[f32], gates: &mut [f32]) {
    for (gate, x) in gates.iter_mut().zip(x) {
        *gate += x;
    }
    ukernel::map(isa, function, None, None, gates);
}

fn multiply_by(factors: &[f32], values: &mut [f32]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}
