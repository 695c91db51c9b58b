//! The part of a recurrent layer that has to go step by step.

use smallvec::smallvec;

use crate::ops::buffer::Buffer;
use crate::ops::rules::floats;
use crate::ops::wide::{Ints, Reals, load, store};
use crate::ops::{Op, PerResult, Shapes, Unary};
use crate::scope::checkpoint;
use crate::shape::{Shape, product, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// How gates become the next state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// A long short-term memory, whose gates are input, forget, candidate and output.
    Lstm,
    /// A gated recurrent unit, whose gates are reset, update and candidate.
    Gru,
    /// One gate, with this activation.
    Simple(Unary),
}

impl Cell {
    /// The number of gates for each element of the state.
    pub fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
            Self::Simple(_) => 1,
        }
    }

    /// Moves one sequence's states a step on, given the input's and the hidden state's shares of its gates.
    fn advance(self, from_input: &[f64], from_state: &[f64], hidden: &mut [f64], cell: &mut [f64]) {
        let width = hidden.len();
        let sigmoid = |x| Unary::Sigmoid.eval(x);
        for i in 0..width {
            let gate = |gate: usize| from_input[gate * width + i] + from_state[gate * width + i];
            hidden[i] = match self {
                Self::Simple(activation) => activation.eval(gate(0)),
                Self::Lstm => {
                    cell[i] = sigmoid(gate(1)) * cell[i] + sigmoid(gate(0)) * gate(2).tanh();
                    sigmoid(gate(3)) * cell[i].tanh()
                }
                Self::Gru => {
                    // The reset gate scales only the state's share of the candidate.
                    let reset = sigmoid(gate(0));
                    let candidate = (from_input[2 * width + i] + reset * from_state[2 * width + i]).tanh();
                    candidate + sigmoid(gate(1)) * (hidden[i] - candidate)
                }
            };
        }
    }
}

/// One direction of one layer.
///
/// Operands: the input's share of the gates `[steps, batch, gates]`, the state's weights `[gates, width]` and
/// bias, the first hidden and cell states `[batch, width]`, and perhaps each sequence's length. It gives every
/// hidden state, with zeros past a sequence's end, and the last hidden and cell states.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    /// How gates become the next state.
    pub cell: Cell,
    /// Whether it runs from the last step to the first.
    pub reverse: bool,
}

impl Op for Recurrence {
    fn name(&self) -> &'static str {
        "rnn"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        let has_integer_lengths = inputs[5..].iter().all(|dtype| dtype.is_integer());
        enforce!(has_integer_lengths, InvalidArgument, "the lengths are not integers");
        floats(self, &inputs[..5])?;
        Ok(smallvec![inputs[0]; 3])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let x = inputs[0].with_rank(3, "the input")?;
        let weights = inputs[1].with_rank(2, "the state's weight")?;
        let bias = inputs[2].with_rank(1, "the bias")?;
        let width = weights[1];
        let expected_gates = product(&[width, Some(self.cell.gates())])?;
        for gates in [x[2], weights[0], bias[0]] {
            unify(gates, expected_gates, "the weights do not fit the hidden size")?;
        }
        let mut batch = x[1];
        for state in &inputs[3..5] {
            let state = state.with_rank(2, "the initial state")?;
            batch = unify(state[0], batch, "the initial state does not fit the batch")?;
            unify(state[1], width, "the initial state does not fit the hidden size")?;
        }
        if let Some(lengths) = inputs.get(5) {
            unify(product(lengths.ranked()?)?, batch, "there is not one length for each sequence")?;
        }
        let state = Shape::from_slice(&[batch, width]);
        Ok(smallvec![Shape::from_slice(&[x[0], batch, width]), state.clone(), state])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let x = Reals::of(inputs[0])?;
        let weights = Reals::of(inputs[1])?;
        let bias = Reals::of(inputs[2])?;
        let mut hidden = load::<f64>(inputs[3])?;
        let mut cell = load::<f64>(inputs[4])?;
        let lengths = Ints::of_optional(inputs.get(5))?;
        let steps = outputs[0].dims()[0];
        let batch = outputs[0].dims()[1];
        let width = outputs[0].dims()[2];

        let mut history = Buffer::zeros(outputs[0].numel())?;
        let mut from_state = Buffer::zeros(bias.len())?;
        for turn in 0..steps {
            checkpoint()?;
            let step = if self.reverse { steps - 1 - turn } else { turn };
            for sequence in 0..batch {
                if lengths.as_ref().is_some_and(|lengths| step as i64 >= lengths[sequence]) {
                    continue;
                }
                let hidden = &mut hidden[sequence * width..][..width];
                let cell = &mut cell[sequence * width..][..width];
                for (gate, row) in weights.chunks(width).enumerate() {
                    from_state[gate] = row.iter().zip(&*hidden).map(|(w, h)| w * h).sum::<f64>() + bias[gate];
                }
                let row = step * batch + sequence;
                self.cell.advance(&x[row * bias.len()..], &from_state, hidden, cell);
                history[row * width..][..width].copy_from_slice(hidden);
            }
        }
        store(&mut outputs[0], &history)?;
        store(&mut outputs[1], &hidden)?;
        store(&mut outputs[2], &cell)
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        inputs[1].dims()[0] as f64
    }
}
