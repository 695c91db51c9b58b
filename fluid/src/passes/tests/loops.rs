//! A loop's caches grow in place, and give what copying them would.

use std::sync::Arc;

use phi::ops::{Binary, Compare, Concat, MatMul, Scale, Softmax};
use phi::{DType, DenseTensor, Fact, Op, Result};

use crate::compile::compile;
use crate::executor::Request;
use crate::ir::{Control, Graph, Origin, ValueId};
use crate::testing::target;

const STEPS: f32 = 40.0;

fn apply(graph: &mut Graph, op: impl Op, inputs: &[ValueId]) -> ValueId {
    graph.append(Arc::new(op), inputs, Origin::default()).unwrap()[0]
}

/// Adds the inputs of a decoder or of its body: a counter, a token, the keys and the values.
fn add_variables(graph: &mut Graph, rank: usize) -> [ValueId; 4] {
    let counter = graph.add_input("counter", Fact::new(DType::F32, []));
    let mut add_tensor = |name| graph.add_input(name, Fact::new(DType::F32, vec![None; rank]));
    [counter, add_tensor("token"), add_tensor("keys"), add_tensor("values")]
}

fn is_unfinished(graph: &mut Graph, counter: ValueId) -> ValueId {
    let limit = graph.add_constant(DenseTensor::from_slice(&[], &[STEPS]).unwrap());
    apply(graph, Compare::Less, &[counter, limit])
}

/// A loop in which a token joins the keys and the values, and then attends to them.
fn decoder(rank: usize) -> Graph {
    let mut body = Graph::default();
    let [counter, token, keys, values] = add_variables(&mut body, rank);
    // An export also carries the names that no later step reads.
    body.add_input("shares", Fact::new(DType::F32, vec![None; rank]));
    let counter = apply(&mut body, Scale { scale: 1.0, bias: 1.0 }, &[counter]);
    let keys = apply(&mut body, Concat { axis: -2 }, &[keys, token]);
    let square = apply(&mut body, Binary::Multiply, &[token, token]);
    let values = apply(&mut body, Concat { axis: -2 }, &[values, square]);
    let scores = apply(&mut body, MatMul { transpose: [false, true], ..MatMul::default() }, &[token, keys]);
    let shares = apply(&mut body, Softmax { axis: -1, log: false }, &[scores]);
    let token = apply(&mut body, MatMul::default(), &[shares, values]);
    for output in [is_unfinished(&mut body, counter), counter, token, keys, values, shares] {
        body.add_output("next", output);
    }

    let mut graph = Graph::default();
    let variables = add_variables(&mut graph, rank);
    let operands = [&[is_unfinished(&mut graph, variables[0])], &variables[..], &variables[3..]].concat();
    let control = Arc::new(Control { blocks: vec![body] });
    for &result in &graph.append(control, &operands, Origin::default()).unwrap()[..variables.len()] {
        graph.add_output("result", result);
    }
    graph
}

fn wave(leading: &[usize], tokens: usize, phase: f32) -> Result<DenseTensor> {
    let dims = [leading, &[tokens, 5]].concat();
    let elements: Vec<_> =
        (0..dims.iter().product()).map(|index: usize| (index as f32 + phase).sin()).collect();
    DenseTensor::from_slice(&dims, &elements)
}

#[test]
fn caches_keep_their_tokens_first() -> Result<()> {
    for leading in [&[1][..], &[3], &[2, 3]] {
        let graph = decoder(leading.len() + 2);
        let optimised = compile(graph.clone(), &target("cpu"))?;
        let listing = optimised.to_string();
        assert!(listing.contains("attention") && !listing.contains("matmul"), "{listing}");
        let mut plain_target = target("cpu");
        plain_target.optimize = false;
        let plain = compile(graph, &plain_target)?;

        // A loop that starts at its limit never runs.
        for (first_step, cached) in [(0.0, 0), (0.0, 20), (STEPS, 2)] {
            let inputs = [
                DenseTensor::from_slice(&[], &[first_step])?,
                wave(leading, 1, 0.0)?,
                wave(leading, cached, 1.0)?,
                wave(leading, cached, 2.0)?,
            ];
            let got = optimised.run(&inputs, &mut Request::default())?;
            let wanted = plain.run(&inputs, &mut Request::default())?;
            for (got, want) in got.iter().zip(&wanted) {
                assert_eq!(got.dims(), want.dims());
                let mut pairs = got.data::<f32>()?.iter().zip(want.data::<f32>()?);
                assert!(pairs.all(|(a, b)| (a - b).abs() <= 1e-5), "{listing}");
            }
        }
    }
    Ok(())
}
