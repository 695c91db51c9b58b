//! Building a graph while the reference kernels compute each of its values, to compare the compiled graph with.

use std::sync::Arc;

use phi::ops::evaluate;
use phi::{DType, DenseTensor, Fact, Op, Result};

use crate::compile::{PASSES, compile, run_passes};
use crate::executor::Request;
use crate::ir::{Graph, Origin, PerValue, ValueId};
use crate::testing::target;

/// A graph under construction, with the tensor that each value has.
#[derive(Default)]
pub struct Traced {
    pub graph: Graph,
    tensors: PerValue<Option<DenseTensor>>,
    /// How many numbers have been drawn, so that no two tensors are alike.
    drawn: u32,
}

impl Traced {
    fn noise(&mut self, dims: &[usize], mean: f32) -> DenseTensor {
        let mut elements = Vec::new();
        for _ in 0..dims.iter().product() {
            self.drawn += 1;
            elements.push(mean + (self.drawn as f32 * 12.9898).sin() * 0.5);
        }
        DenseTensor::from_slice(dims, &elements).unwrap()
    }

    /// An input, of which the graph knows only the rank.
    pub fn input(&mut self, dims: &[usize]) -> ValueId {
        let name = format!("x{}", self.graph.inputs.len());
        let input = self.graph.add_input(&name, Fact::new(DType::F32, vec![None; dims.len()]));
        self.tensors[input] = Some(self.noise(dims, 0.0));
        input
    }

    /// A constant of noise around a mean.
    pub fn constant(&mut self, dims: &[usize], mean: f32) -> ValueId {
        let tensor = self.noise(dims, mean);
        self.given_constant(tensor)
    }

    pub fn given_constant(&mut self, tensor: DenseTensor) -> ValueId {
        let value = self.graph.add_constant(tensor.clone());
        self.tensors[value] = Some(tensor);
        value
    }

    pub fn tensor(&self, value: ValueId) -> &DenseTensor {
        self.tensors[value].as_ref().unwrap()
    }

    /// Appends a node, unless the operands do not fit its operator.
    pub fn push(&mut self, op: impl Op, inputs: &[ValueId]) -> Option<ValueId> {
        let operands: Vec<_> = inputs.iter().map(|&input| self.tensor(input)).collect();
        let result = evaluate(&op, &operands).ok()?;
        let value = self.graph.append(Arc::new(op), inputs, Origin::default()).unwrap()[0];
        self.tensors[value] = Some(result);
        Some(value)
    }

    pub fn apply(&mut self, op: impl Op, inputs: &[ValueId]) -> ValueId {
        self.push(op, inputs).unwrap()
    }

    pub fn graph_giving(&self, outputs: &[ValueId]) -> Graph {
        let mut graph = self.graph.clone();
        for &output in outputs {
            graph.add_output("y", output);
        }
        graph
    }

    /// The text of the graph for these outputs, after all passes for a place.
    pub fn listing(&self, outputs: &[ValueId], place: &str) -> Result<String> {
        let mut graph = self.graph_giving(outputs);
        run_passes(&mut graph, PASSES, &target(place))?;
        graph.verify()?;
        Ok(graph.to_string())
    }

    /// These outputs, as the compiled graph gives them on the CPU.
    pub fn run(&self, outputs: &[ValueId]) -> Result<Vec<DenseTensor>> {
        let inputs: Vec<_> = self.graph.inputs.iter().map(|input| self.tensor(input.value).clone()).collect();
        compile(self.graph_giving(outputs), &target("cpu"))?.run(&inputs, &mut Request::default())
    }
}
