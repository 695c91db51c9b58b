//! Random graphs give the same answers after all passes, on tuned kernels and in a planned arena, as they
//! do node by node.

use phi::ops::*;
use phi::{DType, Layout};
use proptest::prelude::*;

use super::traced::Traced;
use crate::compile::{PASSES, run_passes};
use crate::ir::ValueId;
use crate::testing::target;

const LAYOUT: Layout = Layout::Nchw;

/// The numbers that choose one more layer.
#[derive(Clone, Copy, Debug)]
struct Draw {
    kind: usize,
    /// This chooses the image that the layer takes.
    source: usize,
    /// This chooses a second operand, or the shape of a constant.
    operand: usize,
    /// This chooses among the attributes.
    variant: usize,
}

fn draw() -> impl Strategy<Value = Draw> {
    let numbers = [0..64_usize, 0..64, 0..64, 0..64];
    numbers.prop_map(|[kind, source, operand, variant]| Draw { kind, source, operand, variant })
}

fn padded_window(padding: u32) -> Window {
    Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[padding; 2]; 2]) }
}

impl Traced {
    /// Adds a layer if it fits. It mostly takes the latest of the images, so that chains form.
    fn grow(&mut self, images: &[ValueId], draw: Draw) -> Option<ValueId> {
        let from_end = |back: usize| images[images.len() - 1 - back % images.len()];
        let x = from_end(if draw.source.is_multiple_of(4) { draw.source / 4 } else { 0 });
        let other = from_end(draw.operand);
        let Draw { operand, variant, .. } = draw;
        let binary =
            [Binary::Add, Binary::Add, Binary::Multiply, Binary::Subtract, Binary::Maximum][variant % 5];
        match draw.kind % 16 {
            0..3 => self.random_convolution(x, draw),
            3 => self.random_transposed_convolution(x, draw),
            4 => {
                let width = self.tensor(x).dims()[3];
                let weights = self.constant(&[width, width], 0.0);
                self.push(MatMul { transpose: [false, variant % 2 == 0], ..MatMul::default() }, &[x, weights])
            }
            5 => self.batch_norm(x),
            6 | 7 => self.random_arithmetic_with_constant(x, binary, draw),
            8 | 9 => self.push(binary, &[x, other]),
            10 => self.push([Unary::Relu, Unary::HardSwish, Unary::Sigmoid, Unary::Tanh][variant % 4], &[x]),
            11 => self
                .push(Scale { scale: [1.0, -0.5, 1.5][operand % 3], bias: [0.0, 0.25][variant % 2] }, &[x]),
            12 => self.push(Concat { axis: [1, -3, 2][variant % 3] }, &[x, other]),
            13 => self.random_squeeze_and_excite(x, draw),
            14 => self.flatten_and_restore(x),
            _ if variant % 2 == 0 => self.push(Softmax { axis: [1, -1][operand % 2], log: false }, &[x]),
            _ => self.push(Transpose([[0, 1, 3, 2], [0, 3, 1, 2], [0, 2, 3, 1]][operand % 3].into()), &[x]),
        }
    }

    fn channels(&self, image: ValueId) -> usize {
        self.tensor(image).dims()[1]
    }

    fn random_convolution(&mut self, x: ValueId, draw: Draw) -> Option<ValueId> {
        let channels = self.channels(x);
        let size = [1, 3][draw.operand % 2];
        let groups = if draw.variant.is_multiple_of(3) { channels } else { 1 };
        let out_channels = if groups > 1 { channels } else { 4 };
        let filter = self.constant(&[out_channels, channels / groups, size, size], 0.0);
        let window = padded_window(size as u32 / 2);
        self.push(Conv2d { window, groups, layout: LAYOUT, epilogue: Epilogue::default() }, &[x, filter])
    }

    fn random_transposed_convolution(&mut self, x: ValueId, draw: Draw) -> Option<ValueId> {
        let channels = self.channels(x);
        let filter = self.constant(&[channels, 2, 3, 3], 0.0);
        let op = Conv2dTranspose {
            window: padded_window(1),
            output_padding: [0; 2],
            output_size: None,
            groups: if draw.variant.is_multiple_of(2) { channels } else { 1 },
            layout: LAYOUT,
            epilogue: Epilogue::default(),
        };
        self.push(op, &[x, filter])
    }

    fn batch_norm(&mut self, x: ValueId) -> Option<ValueId> {
        let dims = [self.channels(x)];
        let mean = self.constant(&dims, 0.0);
        let variance = self.constant(&dims, 1.0);
        let scale = self.constant(&dims, 1.0);
        let shift = self.constant(&dims, 0.0);
        self.push(BatchNorm { epsilon: 1e-3, layout: LAYOUT }, &[x, mean, variance, scale, shift])
    }

    fn random_arithmetic_with_constant(&mut self, x: ValueId, op: Binary, draw: Draw) -> Option<ValueId> {
        let channels = self.channels(x);
        let width = self.tensor(x).dims()[3];
        let shapes = [&[][..], &[channels, 1, 1], &[width], &[1, channels, 1, width]];
        let constant = self.constant(shapes[draw.operand % 4], 1.0);
        if draw.variant.is_multiple_of(7) {
            self.push(Binary::Divide, &[x, constant])
        } else if draw.operand.is_multiple_of(5) {
            self.push(op, &[constant, x])
        } else {
            self.push(op, &[x, constant])
        }
    }

    fn random_squeeze_and_excite(&mut self, x: ValueId, draw: Draw) -> Option<ValueId> {
        let mean = if draw.variant.is_multiple_of(2) {
            let region = PoolRegion::Adaptive([1; 2]);
            self.push(Pool2d { pooling: Pooling::Average, region, layout: LAYOUT }, &[x])?
        } else {
            self.push(Reduce { reduction: Reduction::Mean, axes: vec![2, -1], keep_dims: true }, &[x])?
        };
        let gate = self.push(Unary::Sigmoid, &[mean])?;
        let gated = self.push(Binary::Multiply, &[x, gate])?;
        self.push(Binary::Add, &[gated, x])
    }

    fn flatten_and_restore(&mut self, x: ValueId) -> Option<ValueId> {
        let shape = self.push(ShapeOf(DType::I32), &[x])?;
        let flat = self.push(Flatten { first: 2, last: 3 }, &[x])?;
        let sequence = self.push(Transpose(vec![0, 2, 1]), &[flat])?;
        self.push(Reshape, &[sequence, shape])
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn passes_keep_the_answers(draws in prop::collection::vec(draw(), 1..14), extra in 0..14_usize) {
        let mut traced = Traced::default();
        let mut images = vec![traced.input(&[2, 4, 3, 4])];
        for draw in draws {
            if let Some(image) = traced.grow(&images, draw)
                && traced.tensor(image).numel() < 1000
            {
                images.push(image);
            }
        }
        let outputs = [images[images.len() - 1], images[extra % images.len()]];
        let listing = traced.listing(&outputs, "cpu")?;
        for (got, output) in traced.run(&outputs)?.iter().zip(outputs) {
            prop_assert_eq!(got.dims(), traced.tensor(output).dims());
            let want = traced.tensor(output).data::<f32>()?;
            let tolerance = 1e-4 * want.iter().fold(1.0_f32, |peak, value| peak.max(value.abs()));
            let is_close = got.data::<f32>()?.iter().zip(want).all(|(a, b)| (a - b).abs() <= tolerance);
            prop_assert!(is_close, "{}{listing}", traced.graph);
        }

        // The same passes must leave a sound graph when it is divided between two devices.
        traced.listing(&outputs, "ipu:0")?;
    }
}

#[test]
fn repeated_and_dead_work_is_removed() {
    let mut traced = Traced::default();
    let x = traced.input(&[3]);
    let first = traced.apply(Unary::Tanh, &[x]);
    let second = traced.apply(Unary::Tanh, &[x]);
    let _dead = traced.apply(Unary::Exp, &[x]);
    let sum = traced.apply(Binary::Add, &[first, second]);
    let mut graph = traced.graph_giving(&[sum]);
    run_passes(&mut graph, PASSES, &target("cpu")).unwrap();
    insta::assert_snapshot!(graph, @r#"
    %0: float32[?] = input "x0"
    %1: float32[?] = tanh(%0)
    %2: float32[?] = add(%1, %1)
    output "y" = %2
    "#);

    graph.order.reverse();
    assert!(graph.verify().unwrap_err().message().contains("before it is defined"));
}

#[test]
fn operators_that_differ_only_in_the_sign_of_zero_are_not_merged() {
    let mut traced = Traced::default();
    let x = traced.input(&[3]);
    let positive = traced.apply(Unary::LeakyRelu { slope: 0.0 }, &[x]);
    let negative = traced.apply(Unary::LeakyRelu { slope: -0.0 }, &[x]);
    assert_eq!(traced.listing(&[positive, negative], "cpu").unwrap().matches("leaky_relu").count(), 2);
}
