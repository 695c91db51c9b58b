//! The import of recurrent layers. Each layer's product with its whole input is an ordinary matrix product.

use phi::ops::{Cell, Concat, MatMul, Recurrence, Unary};
use phi::{Result, bail, enforce, enforce_eq};

use crate::ir::{Operands, ValueId};
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[Import::new(rnn)
    .both(&["rnn"], &["Input", "PreState", "WeightList", "SequenceLength"])
    .outputs(&["Out", "DropoutState", "State"])
    .ignoring(&["input_size", "hidden_size", "seed"])];

/// Runs a stack of layers over `[steps, batch, features]`. It gives the last layer's hidden states, with the
/// directions side by side, and every layer's final states.
fn rnn(op: &mut SourceOp) -> Result<()> {
    let rnn = Rnn::read(op)?;
    let mut sequence = rnn.input;
    let mut final_hidden = Vec::new();
    let mut final_cell = Vec::new();
    for layer in 0..rnn.layers {
        let mut outputs = Vec::new();
        for direction in 0..rnn.directions {
            let pass = rnn.run(op, sequence, layer, direction)?;
            outputs.push(pass.sequence);
            final_hidden.push(pass.final_hidden);
            final_cell.push(pass.final_cell);
        }
        sequence = if let [only] = outputs[..] { only } else { op.push(Concat { axis: 2 }, &outputs)? };
    }

    let mut final_states = vec![op.stack(&final_hidden, 0)?];
    if rnn.cell == Cell::Lstm {
        final_states.push(op.stack(&final_cell, 0)?);
    }
    if op.has_result(2) {
        op.bind(2, &final_states)?;
    }
    op.give(sequence)
}

/// The attributes and operands of `rnn`.
struct Rnn {
    cell: Cell,
    layers: usize,
    /// 1, or 2 if the layers are bidirectional.
    directions: usize,
    input: ValueId,
    /// The initial hidden state and, for an LSTM, the cell state. Each is `[layers * directions, batch, width]`.
    initial_states: Operands,
    /// The input's and the hidden state's matrix for each direction, layer by layer, and then their biases in the
    /// same order.
    weights: Operands,
    sequence_lengths: Option<ValueId>,
}

/// The results of one layer in one direction.
struct Pass {
    sequence: ValueId,
    final_hidden: ValueId,
    final_cell: ValueId,
}

impl Rnn {
    fn read(op: &mut SourceOp) -> Result<Self> {
        let cell = match op.text_or("mode", "RNN_TANH")?.as_str() {
            "LSTM" => Cell::Lstm,
            "GRU" => Cell::Gru,
            "RNN_TANH" => Cell::Simple(Unary::Tanh),
            "RNN_RELU" => Cell::Simple(Unary::Relu),
            other => bail!(InvalidArgument, "{other:?} is not a kind of recurrent layer"),
        };
        let layers = op.attr_or("num_layers", 1_usize)?;
        let directions = if op.attr_or("is_bidirec", false)? { 2 } else { 1 };
        let has_dropout = op.attr_or("dropout_prob", 0.0)? != 0.0 && layers > 1;
        let is_test = op.attr_or("is_test", false)?;
        enforce!(is_test || !has_dropout, Unimplemented, "the dropout between layers is in training mode");

        let input = op.input(0)?;
        let initial_states = op.list(1)?;
        let weights = op.list(2)?;
        let sequence_lengths = op.optional_input(3)?;
        // Operand 4 is the state of the dropout.
        op.skip_operand(4);

        let state_count = if cell == Cell::Lstm { 2 } else { 1 };
        enforce_eq!(
            initial_states.len(),
            state_count,
            InvalidArgument,
            "the number of initial states is wrong"
        );
        let weight_count = layers.saturating_mul(4 * directions);
        enforce_eq!(weights.len(), weight_count, InvalidArgument, "the number of weights is wrong");
        Ok(Self { cell, layers, directions, input, initial_states, weights, sequence_lengths })
    }

    /// Runs one layer over `x`, forwards for direction 0 and backwards for direction 1.
    fn run(&self, op: &mut SourceOp, x: ValueId, layer: usize, direction: usize) -> Result<Pass> {
        let index = layer * self.directions + direction;
        let (matrices, biases) = self.weights.split_at(self.weights.len() / 2);
        let input_matrix = matrices[2 * index];
        let input_bias = biases[2 * index];
        let hidden_matrix = matrices[2 * index + 1];
        let hidden_bias = biases[2 * index + 1];

        let product =
            op.push(MatMul { transpose: [false, true], ..MatMul::default() }, &[x, input_matrix])?;
        let input_gates = op.add(product, input_bias)?;
        let initial_hidden = op.item(self.initial_states[0], 0, index as i64)?;
        // Only an LSTM has a cell state. For the others, the hidden state fills the operand's place.
        let initial_cell = match self.initial_states.get(1) {
            Some(&cell_states) => op.item(cell_states, 0, index as i64)?,
            None => initial_hidden,
        };

        let mut operands = vec![input_gates, hidden_matrix, hidden_bias, initial_hidden, initial_cell];
        operands.extend(self.sequence_lengths);
        let results = op.push_many(Recurrence { cell: self.cell, reverse: direction == 1 }, &operands)?;
        Ok(Pass { sequence: results[0], final_hidden: results[1], final_cell: results[2] })
    }
}
