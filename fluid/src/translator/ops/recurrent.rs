//! Recurrent layers. Each layer's product with its whole input is an ordinary matrix product.

use phi::ops::{Cell, Concat, MatMul, Recurrence, Unary};
use phi::{Result, bail, enforce, enforce_eq};

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[Import::new(rnn)
    .both(&["rnn"], &["Input", "PreState", "WeightList", "SequenceLength"])
    .outputs(&["Out", "DropoutState", "State"])
    .ignoring(&["input_size", "hidden_size", "seed"])];

/// The weights are each direction's two matrices, layer by layer, and then their biases in the same order.
fn rnn(op: &mut SourceOp) -> Result<()> {
    let cell = match &*op.attr_or("mode", "RNN_TANH".to_owned())? {
        "LSTM" => Cell::Lstm,
        "GRU" => Cell::Gru,
        "RNN_TANH" => Cell::Simple(Unary::Tanh),
        "RNN_RELU" => Cell::Simple(Unary::Relu),
        other => bail!(InvalidArgument, "{other:?} is not a kind of recurrent layer"),
    };
    let (layers, directions) =
        (op.attr_or("num_layers", 1_usize)?, 1 + usize::from(op.attr_or("is_bidirec", false)?));
    let drops = op.attr_or("dropout_prob", 0.0)? != 0.0 && layers > 1;
    enforce!(
        op.attr_or("is_test", false)? || !drops,
        Unimplemented,
        "the dropout between layers is in training mode"
    );
    let (mut x, states, weights, lengths) = (op.input(0)?, op.list(1)?, op.list(2)?, op.optional_input(3)?);
    op.skip_operand(4);
    enforce_eq!(
        states.len(),
        1 + usize::from(cell == Cell::Lstm),
        InvalidArgument,
        "the number of initial states is wrong"
    );
    enforce_eq!(
        weights.len(),
        layers.saturating_mul(4 * directions),
        InvalidArgument,
        "the number of weights is wrong"
    );
    let ((matrices, biases), mut last) = (weights.split_at(weights.len() / 2), [Vec::new(), Vec::new()]);
    for layer in 0..layers {
        let mut halves = Vec::new();
        for unit in layer * directions..(layer + 1) * directions {
            let product =
                op.push(MatMul { transpose: [false, true], ..MatMul::default() }, &[x, matrices[2 * unit]])?;
            let [hidden, memory] = [0, states.len() - 1].map(|state| op.item(states[state], 0, unit as i64));
            let operands = [
                op.add(product, biases[2 * unit])?,
                matrices[2 * unit + 1],
                biases[2 * unit + 1],
                hidden?,
                memory?,
            ];
            let results = op.push_many(
                Recurrence { cell, reverse: unit % directions == 1 },
                &[&operands, lengths.as_slice()].concat(),
            )?;
            halves.push(results[0]);
            last.iter_mut().zip(&results[1..]).for_each(|(all, &own)| all.push(own));
        }
        x = if let [only] = halves[..] { only } else { op.push(Concat { axis: 2 }, &halves)? };
    }
    let last = last[..states.len()].iter().map(|all| op.stack(all, 0)).collect::<Result<Vec<_>>>()?;
    if !op.output_variables(2).is_empty() {
        op.bind(2, &last)?;
    }
    op.give(x)
}
