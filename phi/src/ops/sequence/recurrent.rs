//! The part of a recurrent layer that has to go step by step.

use smallvec::smallvec;

use crate::ops::rules::floats;
use crate::ops::wide::{Ints, Wide, fill};
use crate::ops::{Op, PerResult, Shapes, Unary};
use crate::scope::checkpoint;
use crate::shape::{Shape, product, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// How gates become the next state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// Its gates are input, forget, candidate and output.
    Lstm,
    /// Its gates are reset, update and candidate.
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
}

/// One direction of one layer.
///
/// Operands: the input's share of the gates `[steps, batch, gates]`, the state's weights `[gates, width]` and
/// bias, the first hidden and cell states `[batch, width]`, and perhaps each sequence's length. It gives every
/// hidden state, with zeros past a sequence's end, and the last hidden and cell states.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Recurrence {
    pub cell: Cell,
    pub reverse: bool,
}

impl Op for Recurrence {
    fn name(&self) -> &'static str {
        "rnn"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        enforce!(
            inputs[5..].iter().all(|dtype| dtype.is_integer()),
            InvalidArgument,
            "the lengths are not integers"
        );
        floats(self, &inputs[..5]).map(|_| smallvec![inputs[0]; 3])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (x, weights) =
            (inputs[0].with_rank(3, "the input")?, inputs[1].with_rank(2, "the state's weight")?);
        let (mut batch, width) = (x[1], weights[1]);
        for gates in [x[2], weights[0], inputs[2].with_rank(1, "the bias")?[0]] {
            unify(
                gates,
                product(&[width, Some(self.cell.gates())])?,
                "the weights do not fit the hidden size",
            )?;
        }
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
        let [x, weights, bias, hidden, cell] =
            [0, 1, 2, 3, 4].map(|operand| Wide::<f64>::of(inputs[operand]));
        let (x, weights, bias, mut hidden, mut cell) =
            (x?, weights?, bias?, hidden?.to_vec(), cell?.to_vec());
        let (lengths, mut states) = (
            inputs.get(5).copied().map(Ints::of).transpose()?,
            DenseTensor::zeros(DType::F64, outputs[0].dims())?,
        );
        let ([steps, batch, width], all) =
            ([0, 1, 2].map(|axis| outputs[0].dims()[axis]), states.data_mut::<f64>()?);
        let sigmoid = |x| Unary::Sigmoid.eval(x);
        for step in (0..steps).map(|step| if self.reverse { steps - 1 - step } else { step }) {
            checkpoint()?;
            for sequence in (0..batch)
                .filter(|&sequence| lengths.as_ref().is_none_or(|lengths| (step as i64) < lengths[sequence]))
            {
                let (h, c) =
                    (&mut hidden[sequence * width..][..width], &mut cell[sequence * width..][..width]);
                let dot =
                    |(row, bias): (&[f64], &f64)| row.iter().zip(&*h).map(|(w, h)| w * h).sum::<f64>() + bias;
                let (own, x) = (
                    weights.chunks(width).zip(bias.iter()).map(dot).collect::<Vec<_>>(),
                    &x[(step * batch + sequence) * bias.len()..],
                );
                for i in 0..width {
                    let gate = |gate: usize| x[gate * width + i] + own[gate * width + i];
                    h[i] = match self.cell {
                        Cell::Simple(activation) => activation.eval(gate(0)),
                        Cell::Lstm => {
                            c[i] = sigmoid(gate(1)) * c[i] + sigmoid(gate(0)) * gate(2).tanh();
                            sigmoid(gate(3)) * c[i].tanh()
                        }
                        Cell::Gru => {
                            let candidate = (x[2 * width + i] + sigmoid(gate(0)) * own[2 * width + i]).tanh();
                            candidate + sigmoid(gate(1)) * (h[i] - candidate)
                        }
                    };
                }
                all[(step * batch + sequence) * width..][..width].copy_from_slice(h);
            }
        }
        states.cast_into(&mut outputs[0]).and(fill(&mut outputs[1], hidden)).and(fill(&mut outputs[2], cell))
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        inputs[1].dims()[0] as f64
    }
}
