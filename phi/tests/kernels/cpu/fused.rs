//! Operators that join a gate or a normalisation with what comes before it, and the convolution of planes.

use phi::Layout;
use phi::ops::{
    AddLayerNorm, ConcatAffine, Conv2d, ConvStack, Epilogue, Layer, LayerNorm, PlanarConv, SqueezeExcite,
    Unary, Window,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, PRODUCT, SUM};
use super::convolution::{no_padding, same_padding};
use crate::cases::{ACTIVATIONS, Tolerance, epilogue, noise, seeded, window, with_special_values};

fn conv(window: Window, epilogue: Epilogue) -> Conv2d {
    Conv2d { window, groups: 1, layout: Layout::Nhwc, epilogue: Epilogue { residual: false, ..epilogue } }
}

/// A gate whose two layers have `hidden` channels between them.
fn excite(image: [usize; 4], hidden: usize, epilogues: [Epilogue; 2], applies_gate: bool) -> Case {
    let channels = image[3];
    let mut inputs = vec![noise(&image, 2.0)];
    let mut filter_operands = Vec::new();
    for (epilogue, [outputs, depth]) in epilogues.iter().zip([[hidden, channels], [channels, hidden]]) {
        filter_operands.push(inputs.len());
        inputs.push(noise(&[outputs, depth, 1, 1], 1.0 / (depth as f32).sqrt()));
        if epilogue.bias {
            inputs.push(noise(&[outputs], 1.0));
        }
    }
    let layers = epilogues.map(|epilogue| Layer::Conv(conv(no_padding([1; 2]), epilogue)));
    let op = SqueezeExcite { layers: ConvStack(layers.into()), applies_gate };
    Case::new(op, inputs).with_constants(&filter_operands)
}

fn concat_affine(rows: usize, widths: &[usize], activation: Option<Unary>) -> Case {
    let channels = widths.iter().sum();
    let mut inputs = vec![noise(&[channels], 1.0), noise(&[channels], 1.0)];
    for &width in widths {
        let part = noise(&[2, rows, width], 1.0);
        let is_plain = matches!(activation, None | Some(Unary::Relu));
        inputs.push(if is_plain { with_special_values(part, 50) } else { part });
    }
    Case::new(ConcatAffine { activation }, inputs)
}

fn add_layer_norm(terms: [[usize; 3]; 2], row_len: usize, scale: bool, shift: bool) -> Case {
    let mut inputs = terms.map(|dims| noise(&dims, 1.0)).to_vec();
    for _ in 0..usize::from(scale) + usize::from(shift) {
        inputs.push(noise(&[row_len], 1.0));
    }
    Case::new(AddLayerNorm(LayerNorm { axis: -1, epsilon: 1e-2, scale, shift }), inputs)
}

/// A convolution of planes by a filter three taps wide, alone or as the first layer of a stack.
fn planar(planes: [usize; 4], outputs: usize, filter_height: usize, op: Conv2d, is_stacked: bool) -> Case {
    let mut inputs = vec![noise(&planes, 1.0), noise(&[outputs, planes[1], filter_height, 3], 0.3)];
    if op.epilogue.bias {
        inputs.push(noise(&[outputs], 1.0));
    }
    if !is_stacked {
        return Case::new(PlanarConv(op), inputs).with_constants(&[1]);
    }
    let filter_operands = [1, inputs.len()];
    inputs.push(noise(&[5, outputs, 3, 3], 0.05));
    let layers = vec![Layer::Planar(PlanarConv(op)), Layer::Conv(conv(same_padding(1), Epilogue::default()))];
    Case::new(ConvStack(layers), inputs).with_constants(&filter_operands)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn gates(
        [batch, height, width, hidden] in [1..4_usize, 1..9, 1..12, 1..20],
        channels in select(&[1_usize, 3, 8, 12, 24, 64, 88, 201]),
        epilogues in [epilogue(), epilogue()],
        applies_gate: bool,
    ) {
        excite([batch, height, width, channels], hidden, epilogues, applies_gate).agrees_within(PRODUCT)?;
    }

    #[test]
    fn concatenated_parts(
        rows in 1..90_usize,
        widths in prop::collection::vec(1..50_usize, 1..5),
        activation in prop::option::of(select(ACTIVATIONS)),
    ) {
        concat_affine(rows, &widths, activation).agrees_within(SUM)?;
    }

    #[test]
    fn normalised_sums(
        dims in [1..3_usize, 1..30, 1..150],
        broadcasts in prop::option::of((0..2_usize, 0..3_usize)),
        scale: bool,
        shift: bool,
    ) {
        let mut terms = [dims; 2];
        if let Some((term, axis)) = broadcasts {
            terms[term][axis] = 1;
        }
        add_layer_norm(terms, dims[2], scale, shift).agrees_within(Tolerance::of_sum(1e-4))?;
    }

    #[test]
    fn colour_planes(
        planes in [1..3_usize, 1..5, 4..9, 3..70],
        [outputs, filter_height] in [1..36_usize, 1..5],
        mut window in window(),
        epilogue in epilogue(),
        is_stacked: bool,
    ) {
        window.dilation = [1; 2];
        window.stride[1] = window.stride[1].min(2);
        planar(planes, outputs, filter_height, conv(window, epilogue), is_stacked).agrees_within(PRODUCT)?;
    }
}

#[test]
fn the_mean_of_a_large_image_is_made_of_parts() -> TestCaseResult {
    excite([2, 61, 47, 12], 3, [Epilogue::default(); 2], true).agrees_within(PRODUCT)
}

#[test]
fn large_fused_operators_divide() -> TestCaseResult {
    for batch in [1, 16] {
        excite([batch, 130 / batch, 131, 24], 6, [Epilogue::default(); 2], true).divides_between(16)?;
    }
    concat_affine(2001, &[40, 32], Some(Unary::Relu)).divides_between(16)?;
    add_layer_norm([[7, 101, 333], [1, 101, 333]], 333, true, true).divides_between(16)?;
    planar([2, 3, 120, 201], 16, 3, conv(same_padding(2), Epilogue::default()), false).divides_between(16)
}
