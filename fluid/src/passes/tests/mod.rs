//! Random graphs give the same answers after all passes, on tuned kernels and in a planned arena, as they
//! do node by node.

mod patterns;

use std::sync::Arc;

use phi::ops::*;
use phi::{DType, DenseTensor, Fact, Layout};
use proptest::prelude::*;

use crate::executor::Executor;
use crate::ir::{Graph, Origin, PerValue, ValueId};
use crate::lower::lower;
use crate::testing::target;

/// A graph under construction, with the value that each node gives.
#[derive(Default)]
struct Traced {
    graph: Graph,
    values: PerValue<Option<DenseTensor>>,
    images: Vec<ValueId>,
    drawn: u32,
}

impl Traced {
    fn noise(&mut self, dims: &[usize], mean: f32) -> DenseTensor {
        let mut next = || {
            self.drawn += 1;
            mean + (self.drawn as f32 * 12.9898).sin() * 0.5
        };
        DenseTensor::from_slice(dims, &(0..dims.iter().product()).map(|_| next()).collect::<Vec<f32>>())
            .unwrap()
    }

    fn constant(&mut self, dims: &[usize], mean: f32) -> ValueId {
        let tensor = self.noise(dims, mean);
        let value = self.graph.add_constant(tensor.clone());
        self.values[value] = Some(tensor);
        value
    }

    fn tensor(&self, value: ValueId) -> &DenseTensor {
        self.values[value].as_ref().unwrap()
    }

    /// Nothing if the operands do not fit.
    fn push(&mut self, op: impl Op, inputs: &[ValueId]) -> Option<ValueId> {
        let result =
            evaluate(&op, &inputs.iter().map(|&input| self.tensor(input)).collect::<Vec<_>>()).ok()?;
        let value = self.graph.append(Arc::new(op), inputs, Origin::default()).unwrap()[0];
        self.values[value] = Some(result);
        Some(value)
    }

    /// Adds an image, mostly computed from the latest one so that chains form.
    fn grow(&mut self, [kind, a, b, c]: [usize; 4]) -> Option<ValueId> {
        let pick = |back: usize| self.images[self.images.len() - 1 - back % self.images.len()];
        let (x, other) = (pick(if a % 4 == 0 { a / 4 } else { 0 }), pick(b));
        let (channels, width) = (self.tensor(x).dims()[1], self.tensor(x).dims()[3]);
        let window =
            |pad| Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[pad; 2]; 2]) };
        let (layout, epilogue) = (Layout::Nchw, Epilogue::default());
        let binary = [Binary::Add, Binary::Add, Binary::Multiply, Binary::Subtract, Binary::Maximum][c % 5];
        match kind % 16 {
            0..3 => {
                let (size, groups) = (1 + b % 2 * 2, if c % 3 == 0 { channels } else { 1 });
                let filter = self
                    .constant(&[if groups > 1 { channels } else { 4 }, channels / groups, size, size], 0.0);
                self.push(Conv2d { window: window(size as u32 / 2), groups, layout, epilogue }, &[x, filter])
            }
            3 => {
                let (window, groups) = (window(1), if c % 2 == 0 { channels } else { 1 });
                let filter = self.constant(&[channels, 2, 3, 3], 0.0);
                let op = Conv2dTranspose {
                    window,
                    output_padding: [0; 2],
                    output_size: None,
                    groups,
                    layout,
                    epilogue,
                };
                self.push(op, &[x, filter])
            }
            4 => {
                let weights = self.constant(&[width, width], 0.0);
                self.push(MatMul { transpose: [false, c % 2 == 0], epilogue }, &[x, weights])
            }
            5 => {
                let [mean, variance, scale, shift] =
                    [0.0, 1.0, 1.0, 0.0].map(|mean| self.constant(&[channels], mean));
                self.push(BatchNorm { epsilon: 1e-3, layout }, &[x, mean, variance, scale, shift])
            }
            6 | 7 => {
                let constant = self
                    .constant([&[][..], &[channels, 1, 1], &[width], &[1, channels, 1, width]][b % 4], 1.0);
                let op = if c % 7 == 0 { Binary::Divide } else { binary };
                self.push(op, &if b % 5 == 0 && op != Binary::Divide { [constant, x] } else { [x, constant] })
            }
            8 | 9 => self.push(binary, &[x, other]),
            10 => self.push([Unary::Relu, Unary::HardSwish, Unary::Sigmoid, Unary::Tanh][c % 4], &[x]),
            11 => self.push(Scale { scale: [1.0, -0.5, 1.5][b % 3], bias: [0.0, 0.25][c % 2] }, &[x]),
            12 => self.push(Concat { axis: [1, -3, 2][c % 3] }, &[x, other]),
            13 => {
                let pooled = match c % 2 {
                    0 => self.push(
                        Pool2d { pooling: Pooling::Average, region: PoolRegion::Adaptive([1; 2]), layout },
                        &[x],
                    ),
                    _ => self.push(
                        Reduce { reduction: Reduction::Mean, axes: vec![2, -1], keep_dims: true },
                        &[x],
                    ),
                };
                let gate = self.push(Unary::Sigmoid, &[pooled?])?;
                let gated = self.push(Binary::Multiply, &[x, gate])?;
                self.push(Binary::Add, &[gated, x])
            }
            14 => {
                let (shape, flat) =
                    (self.push(ShapeOf(DType::I32), &[x])?, self.push(Flatten { first: 2, last: 3 }, &[x])?);
                let turned = self.push(Transpose(vec![0, 2, 1]), &[flat])?;
                self.push(Reshape, &[turned, shape])
            }
            _ if c % 2 == 0 => self.push(Softmax { axis: [1, -1][b % 2], log: false }, &[x]),
            _ => self.push(Transpose([[0, 1, 3, 2], [0, 3, 1, 2], [0, 2, 3, 1]][b % 3].into()), &[x]),
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn passes_keep_the_answers(steps in prop::collection::vec([0..64_usize, 0..64, 0..64, 0..64], 1..14), extra in 0..14_usize) {
        let mut traced = Traced::default();
        let (input, image) = (traced.graph.add_input("x", Fact::new(DType::F32, [None; 4])), traced.noise(&[2, 4, 3, 4], 0.0));
        traced.values[input] = Some(image.clone());
        traced.images.push(input);
        for step in steps {
            let image = traced.grow(step).filter(|&image| traced.tensor(image).numel() < 1000);
            traced.images.extend(image);
        }
        let outputs = [traced.images.len() - 1, extra % traced.images.len()].map(|index| traced.images[index]);
        let mut graph = Graph::clone(&traced.graph);
        graph.outputs = outputs.map(|output| (String::new(), output)).into();

        let target = target("cpu");
        super::run(&mut graph, super::PIPELINE, &target)?;
        graph.verify()?;
        let (listing, executor) = (graph.to_string(), Executor::new(lower(graph, &target)?, &target));
        for (got, output) in executor.run(vec![image], &mut Default::default())?.iter().zip(outputs) {
            let want = traced.tensor(output);
            prop_assert_eq!(got.dims(), want.dims());
            let (got, want) = (got.data::<f32>()?, want.data::<f32>()?);
            let tolerance = 1e-4 * want.iter().fold(1.0_f32, |peak, value| peak.max(value.abs()));
            prop_assert!(got.iter().zip(want).all(|(a, b)| (a - b).abs() <= tolerance), "{}{listing}", traced.graph);
        }
    }
}

#[test]
fn repeated_and_dead_work_is_removed() {
    let mut traced = Traced::default();
    let x = traced.graph.add_input("x", Fact::new(DType::F32, [None]));
    traced.values[x] = Some(traced.noise(&[3], 0.0));
    let [first, second, _dead] =
        [Unary::Tanh, Unary::Tanh, Unary::Exp].map(|op| traced.push(op, &[x]).unwrap());
    let sum = traced.push(Binary::Add, &[first, second]).unwrap();
    traced.graph.outputs.push(("y".into(), sum));
    super::run(&mut traced.graph, super::PIPELINE, &target("cpu")).unwrap();
    insta::assert_snapshot!(traced.graph, @r#"
    %0: float32[?] = input "x"
    %1: float32[?] = tanh(%0)
    %2: float32[?] = add(%1, %1)
    output "y" = %2
    "#);

    traced.graph.order.reverse();
    assert!(traced.graph.verify().unwrap_err().message().contains("before it is defined"));
}
