//! Each rule for dividing a program between the host and an accelerator, on the [doubles](super::doubles).

use std::sync::Arc;

use phi::ops::*;
use phi::{DType, DenseTensor, Fact, Layout, Precision};

use crate::compile::{PASSES, run_passes};
use crate::ir::{Graph, Origin, ValueId};
use crate::target::{Support, Target};
use crate::testing::target;

const SOFTMAX: Softmax = Softmax { axis: -1, log: false };
/// No double has a kernel for this operator.
const CUMSUM: CumSum = CumSum { axis: 0, exclusive: false, reverse: false };

impl Graph {
    fn input(&mut self, dtype: DType, rank: usize) -> ValueId {
        self.add_input("x", Fact::new(dtype, vec![None; rank]))
    }

    fn zeros(&mut self, dims: &[usize]) -> ValueId {
        self.add_constant(DenseTensor::zeros(DType::F32, dims).unwrap())
    }

    fn then(&mut self, op: impl Op, inputs: &[ValueId]) -> ValueId {
        self.append(Arc::new(op), inputs, Origin::default()).unwrap()[0]
    }

    /// `relu(conv(x) + bias)`, channels first, with four channels.
    fn conv_layer(&mut self, x: ValueId) -> ValueId {
        let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[1; 2]; 2]) };
        let conv = Conv2d { window, groups: 1, layout: Layout::Nchw, epilogue: Epilogue::default() };
        let filter = self.zeros(&[4, 4, 3, 3]);
        let bias = self.zeros(&[4, 1, 1]);
        let product = self.then(conv, &[x, filter]);
        let sum = self.then(Binary::Add, &[product, bias]);
        self.then(Unary::Relu, &[sum])
    }
}

fn graph_of(build: impl Fn(&mut Graph) -> Vec<ValueId>) -> Graph {
    let mut graph = Graph::default();
    for output in build(&mut graph) {
        graph.add_output("y", output);
    }
    graph
}

/// The text of a graph after only the passes that cannot be left out, or else the error.
fn placed(target: &Target, build: impl Fn(&mut Graph) -> Vec<ValueId>) -> String {
    let mut target = target.clone();
    target.optimize = false;
    let mut graph = graph_of(build);
    match run_passes(&mut graph, PASSES, &target) {
        Ok(()) => graph.to_string(),
        Err(error) => error.to_string(),
    }
}

/// The kernel of each node that computes, after all passes. A node that has fallen back has its name in brackets.
fn kernels(target: &Target, build: impl Fn(&mut Graph) -> Vec<ValueId>) -> String {
    let mut graph = graph_of(build);
    run_passes(&mut graph, PASSES, target).unwrap();
    let mut names = Vec::new();
    for node in graph.nodes().filter(|node| node.op.downcast::<Transfer>().is_none()) {
        let support = target.accelerator_support(&*node.op, &graph.facts(&node.inputs), node).unwrap();
        names.push(match support {
            Support::Kernel(kernel) if node.assignment.is_on_accelerator() => kernel.name.to_owned(),
            _ => format!("[{}]", node.op.name()),
        });
    }
    names.join(" ")
}

#[test]
fn a_library_backend_falls_back_to_its_devices_own_and_then_to_the_cpu() {
    let softmax_of = |dtype, rank| {
        move |graph: &mut Graph| {
            let x = graph.input(dtype, rank);
            vec![graph.then(SOFTMAX, &[x])]
        }
    };
    let target = target("xpu:1");
    assert_eq!(kernels(&target, softmax_of(DType::F32, 2)), "library");
    assert_eq!(kernels(&target, softmax_of(DType::F32, 1)), "own");
    assert_eq!(kernels(&target, softmax_of(DType::F64, 2)), "[softmax]");
    let listing = placed(&target, softmax_of(DType::F64, 2));
    assert!(
        listing.contains("the own kernel of xpu:1 declined float64: it does not cover this element type")
    );
}

#[test]
fn a_device_gets_the_layout_and_the_epilogues_that_its_kernels_take() {
    let two_layers = |graph: &mut Graph| {
        let x = graph.input(DType::F32, 4);
        let hidden = graph.conv_layer(x);
        vec![graph.conv_layer(hidden)]
    };
    assert_eq!(kernels(&target("ipu:0"), two_layers), "transpose conv conv transpose");
    assert_eq!(kernels(&target("xpu:0"), two_layers), "conv zip map conv zip map");
}

#[test]
fn a_device_gets_attention_if_it_has_a_kernel_for_it() {
    let attention = |graph: &mut Graph| {
        let x = graph.input(DType::F32, 4);
        let scores = graph.then(MatMul { transpose: [false, true], ..MatMul::default() }, &[x, x]);
        let shares = graph.then(SOFTMAX, &[scores]);
        vec![graph.then(MatMul::default(), &[shares, x])]
    };
    assert_eq!(kernels(&target("ipu:0"), attention), "attention");
    assert_eq!(kernels(&target("xpu:0"), attention), "gemm own gemm");
}

#[test]
fn a_rule_does_not_join_nodes_on_different_sides() {
    let mut target = target("ipu:0");
    target.black_list = vec!["relu".into()];
    let layer = |graph: &mut Graph| {
        let x = graph.input(DType::F32, 4);
        vec![graph.conv_layer(x)]
    };
    assert_eq!(kernels(&target, layer), "transpose conv transpose [relu]");
}

#[test]
fn a_fast_kernel_is_used_only_when_it_is_allowed() {
    let layer = |graph: &mut Graph| {
        let x = graph.input(DType::F32, 2);
        let weights = graph.zeros(&[3, 3]);
        let product = graph.then(MatMul::default(), &[x, weights]);
        vec![graph.then(Unary::Relu, &[product])]
    };
    let mut target = target("ipu:0");
    assert_eq!(kernels(&target, layer), "gemm");
    target.precision = Precision::Fast;
    assert_eq!(kernels(&target, layer), "narrow");
}

#[test]
fn what_serves_only_a_sampling_grid_stays_exact() {
    let mut target = target("ipu:0");
    target.precision = Precision::Fast;
    for (gives_grid, kernel) in [(false, "gemm"), (true, "narrow")] {
        let listing = kernels(&target, |graph| {
            let image = graph.input(DType::F32, 4);
            let weights = graph.zeros(&[3, 2]);
            let grid = graph.then(MatMul::default(), &[image, weights]);
            let sampler = GridSample { is_nearest: false, border: Border::Constant, align_corners: true };
            let sampled = graph.then(sampler, &[image, grid]);
            if gives_grid { vec![sampled, grid] } else { vec![sampled] }
        });
        assert!(listing.contains(kernel), "{listing}");
    }
}

#[test]
fn a_value_is_copied_once_however_many_read_it() {
    let listing = placed(&target("ipu:0"), |graph| {
        let x = graph.input(DType::F32, 2);
        let relu = graph.then(Unary::Relu, &[x]);
        let sums = graph.then(CUMSUM, &[relu]);
        let flat = graph.then(Flatten { first: 0, last: 1 }, &[relu]);
        vec![relu, graph.then(CUMSUM, &[flat]), graph.then(MatMul::default(), &[sums, sums])]
    });
    insta::assert_snapshot!(listing);
}

#[test]
fn the_program_returns_to_the_device_only_for_a_heavy_operator() {
    let listing = placed(&target("ipu:0"), |graph| {
        let x = graph.input(DType::F32, 2);
        let sums = graph.then(CUMSUM, &[x]);
        let light = graph.then(Unary::Tanh, &[sums]);
        let on_the_way = graph.then(Unary::Relu, &[sums]);
        vec![light, graph.then(MatMul::default(), &[on_the_way, on_the_way])]
    });
    insta::assert_snapshot!(listing);
}

#[test]
fn shapes_and_attributes_stay_on_the_host() {
    let mut target = target("ipu:0");
    target.allows_fallback = false;
    let listing = placed(&target, |graph| {
        let x = graph.input(DType::F32, 2);
        let given = graph.input(DType::I64, 1);
        let relu = graph.then(Unary::Relu, &[x]);
        let shape = graph.then(ShapeOf(DType::I64), &[relu]);
        let same = graph.then(Binary::Maximum, &[shape, shape]);
        let computed = graph.then(Binary::Maximum, &[given, given]);
        [same, given, computed].map(|shape| graph.then(Reshape, &[relu, shape])).into()
    });
    insta::assert_snapshot!(listing);
}

#[test]
fn declared_places_get_data_nodes() {
    let listing = placed(&target("ipu:0"), |graph| {
        let mut outputs = Vec::new();
        for place in ["ipu:0", "cpu", "gpu_pinned", "npu:1"] {
            let x = graph.input(DType::F32, 1);
            graph[x].place = place.parse().ok();
            outputs.push(graph.then(Unary::Relu, &[x]));
        }
        outputs
    });
    insta::assert_snapshot!(listing);
}

#[test]
fn fallbacks_can_be_asked_for_and_forbidden() {
    let both = |graph: &mut Graph| {
        let x = graph.input(DType::F32, 1);
        vec![graph.then(Unary::Relu, &[x]), graph.then(CUMSUM, &[x])]
    };
    let mut target = target("ipu:0");
    target.black_list = vec!["relu".into()];
    let allowed = placed(&target, both);
    target.allows_fallback = false;
    let forbidden = placed(&target, both);
    insta::assert_snapshot!(allowed + &forbidden);
}
