//! Operators are equal exactly when their types and attributes are.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::Layout;
use crate::ops::*;

fn conv(activation: Option<Unary>) -> Conv2d {
    Conv2d {
        window: Window { stride: [1, 1], dilation: [1, 1], padding: Padding::Same },
        groups: 1,
        layout: Layout::Nchw,
        epilogue: Epilogue { activation, ..Epilogue::default() },
    }
}

fn resize(scale: Option<[f32; 2]>) -> Interpolate {
    Interpolate { sampling: Sampling::Nearest, align_corners: false, scale, layout: Layout::Nchw }
}

fn chain(op: impl Op) -> Chain {
    let op: Arc<dyn Op> = Arc::new(op);
    Chain::of(&op, 1).unwrap()
}

/// Operators of which no two are equal, though many differ in only one attribute.
fn distinct_operators() -> Vec<Arc<dyn Op>> {
    vec![
        Arc::new(Reshape),
        Arc::new(Expand),
        Arc::new(Squeeze(vec![0])),
        Arc::new(Unsqueeze(vec![0])),
        Arc::new(Unsqueeze(vec![0, 0])),
        Arc::new(Scale { scale: 1.0, bias: 0.0 }),
        Arc::new(Scale { scale: 1.0, bias: -0.0 }),
        Arc::new(Scale { scale: 0.0, bias: 1.0 }),
        Arc::new(Scale { scale: f64::NAN, bias: 0.0 }),
        Arc::new(Unary::Gelu),
        Arc::new(Unary::GeluTanh),
        Arc::new(Unary::Clip { min: 0.0, max: 6.0 }),
        Arc::new(Unary::HardSigmoid { slope: 0.0, offset: 6.0 }),
        Arc::new(Unary::Other(Function::Sin)),
        Arc::new(Unary::Other(Function::Mish { threshold: 20.0 })),
        Arc::new(Unary::Other(Function::Mish { threshold: f64::NAN })),
        Arc::new(conv(None)),
        Arc::new(conv(Some(Unary::LeakyRelu { slope: 0.0 }))),
        Arc::new(conv(Some(Unary::LeakyRelu { slope: -0.0 }))),
        Arc::new(resize(None)),
        Arc::new(resize(Some([2.0, 2.0]))),
        Arc::new(resize(Some([2.0, 3.0]))),
        Arc::new(chain(Unary::Gelu)),
        Arc::new(chain(Unary::GeluTanh)),
    ]
}

#[test]
fn operators_are_equal_when_their_types_and_the_bits_of_their_attributes_are() {
    let hasher = RandomState::new();
    for (i, first) in distinct_operators().iter().enumerate() {
        for (j, second) in distinct_operators().iter().enumerate() {
            assert_eq!(first == second, i == j, "{first:?} and {second:?}");
            assert_eq!(hasher.hash_one(first) == hasher.hash_one(second), i == j, "{first:?} and {second:?}");
        }
    }
}

#[test]
fn an_operator_with_computed_attributes_equals_only_itself() {
    let dynamic = || -> Arc<dyn Op> {
        Arc::new(DynamicAttrOp {
            example: Arc::new(Concat { axis: 0 }),
            operands: 1,
            build: Box::new(|numbers| Ok(Arc::new(Concat { axis: numbers[0] }))),
        })
    };
    let first = dynamic();
    let set = HashSet::from([first.clone(), first, dynamic()]);
    assert_eq!(set.len(), 2);
}
