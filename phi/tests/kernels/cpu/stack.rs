//! Several convolutions that are computed as one operator: stacks and pyramids.

use phi::Layout;
use phi::ops::{Conv2d, ConvStack, Epilogue, Layer, Pyramid, Window};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, PRODUCT, SUM};
use super::convolution::{no_padding, same_padding, transposed_op};
use crate::cases::{epilogue, filter_size, noise, product_operands, seeded, window};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Dense,
    Depthwise,
    Transposed,
}

/// A layer of a stack, apart from the number of channels that it is given.
#[derive(Clone, Copy, Debug)]
struct LayerSpec {
    kind: Kind,
    /// The channels of the result. A depthwise layer ignores this.
    outputs: usize,
    filter_size: [usize; 2],
    /// A transposed layer ignores this.
    window: Window,
    epilogue: Epilogue,
}

impl LayerSpec {
    fn square(kind: Kind, outputs: usize, size: usize, stride: u32) -> Self {
        Self {
            kind,
            outputs,
            filter_size: [size; 2],
            window: same_padding(stride),
            epilogue: Epilogue::default(),
        }
    }

    fn layer(&self, inputs: usize, epilogue: Epilogue) -> Layer {
        let conv =
            |groups| Layer::Conv(Conv2d { window: self.window, groups, layout: Layout::Nhwc, epilogue });
        match self.kind {
            Kind::Dense => conv(1),
            Kind::Depthwise => conv(inputs),
            Kind::Transposed => {
                let stride = self.filter_size.map(|taps| taps.min(2) as u32);
                Layer::Transposed(transposed_op(no_padding(stride), [0; 2], epilogue))
            }
        }
    }

    fn filter_dims(&self, inputs: usize) -> [usize; 4] {
        let [height, width] = self.filter_size;
        match self.kind {
            Kind::Dense => [self.outputs, inputs, height, width],
            Kind::Depthwise => [inputs, 1, height, width],
            Kind::Transposed => [inputs, self.outputs, height, width],
        }
    }
}

prop_compose! {
    fn layer_spec()(
        kind in select(&[Kind::Depthwise, Kind::Transposed, Kind::Dense, Kind::Dense]),
        outputs in 1..20_usize,
        filter_size in filter_size(),
        window in window(),
        epilogue in epilogue(),
    ) -> LayerSpec {
        LayerSpec { kind, outputs, filter_size, window, epilogue }
    }
}

/// A stack with random operands. Only its last layer may have a residual.
fn stack(image: [usize; 4], specs: &[LayerSpec], has_residual: bool) -> Result<Case, TestCaseError> {
    let mut inputs = vec![noise(&image, 1.0)];
    let mut layers = Vec::new();
    let mut filter_operands = Vec::new();
    let mut dims = image.to_vec();
    for (index, spec) in specs.iter().enumerate() {
        let channels = dims[3];
        let epilogue = Epilogue { residual: has_residual && index + 1 == specs.len(), ..spec.epilogue };
        let plain = spec.layer(channels, Epilogue::default());
        let depth = 4 * channels * spec.filter_size[0] * spec.filter_size[1];
        let operands = product_operands(plain.op(), epilogue, &dims, &spec.filter_dims(channels), depth)?;
        dims = plain.op().allocate_results(&[&operands[0], &operands[1]])?[0].dims().to_vec();
        layers.push(spec.layer(channels, epilogue));
        filter_operands.push(inputs.len());
        inputs.extend_from_slice(&operands[1..]);
    }
    Ok(Case::new(ConvStack(layers), inputs).with_constants(&filter_operands))
}

/// One image of a pyramid.
#[derive(Clone, Copy, Debug)]
struct Level {
    /// How many times smaller than the result it is.
    scale: usize,
    channels: usize,
    /// Whether each image of the batch has weights of its own.
    is_gated: bool,
}

const FULL_LEVEL: Level = Level { scale: 1, channels: 5, is_gated: true };

prop_compose! {
    fn small_level()(scale in select(&[2_usize, 4, 8]), channels in 1..14_usize, is_gated: bool) -> Level {
        Level { scale, channels, is_gated }
    }
}

/// A pyramid with random operands, and a result of these extents.
fn pyramid([batch, height, width, channels]: [usize; 4], levels: &[Level]) -> Case {
    let mut inputs = vec![noise(&[batch, height, width, 1], 1.0)];
    for level in levels {
        inputs.push(noise(&[batch, height / level.scale, width / level.scale, level.channels], 1.0));
        let weight_sets = if level.is_gated { batch } else { 1 };
        inputs.push(noise(&[weight_sets, 1, level.channels, 9 * channels], 0.2));
    }
    let scales = levels.iter().map(|level| level.scale).collect();
    Case::new(Pyramid { scales, channels, broadcasts: levels[0].scale == 1 }, inputs)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn stacks(
        image in [1..3_usize, 1..24, 1..20, 1..12],
        has_residual: bool,
        layers in prop::collection::vec(layer_spec(), 2..5),
    ) {
        stack(image, &layers, has_residual)?.agrees_within(PRODUCT)?;
    }

    #[test]
    fn pyramids(
        [batch, height, width, channels] in [1..3_usize, 1..4, 1..4, 1..30],
        has_full_level: bool,
        mut levels in prop::collection::vec(small_level(), 1..4),
    ) {
        if has_full_level {
            levels.insert(0, FULL_LEVEL);
        }
        pyramid([batch, height * 8, width * 8, channels], &levels).agrees_within(SUM)?;
    }
}

fn layers_of_every_kind() -> [LayerSpec; 6] {
    [
        LayerSpec::square(Kind::Dense, 16, 3, 1),
        LayerSpec::square(Kind::Depthwise, 0, 3, 2),
        LayerSpec::square(Kind::Dense, 24, 1, 1),
        LayerSpec::square(Kind::Depthwise, 0, 5, 1),
        LayerSpec::square(Kind::Transposed, 8, 2, 1),
        LayerSpec::square(Kind::Transposed, 1, 2, 1),
    ]
}

/// The image is wide enough for the bands to roll, and tall enough for seams between tasks.
#[test]
fn stacks_larger_than_the_cache() -> TestCaseResult {
    stack([1, 37, 300, 2], &layers_of_every_kind(), true)?.agrees_within(PRODUCT)
}

#[test]
fn large_stacks_and_pyramids_divide() -> TestCaseResult {
    let levels =
        [FULL_LEVEL, Level { scale: 2, ..FULL_LEVEL }, Level { scale: 8, channels: 9, is_gated: false }];
    for batch in [1, 3] {
        stack([batch, 301, 120, 2], &layers_of_every_kind(), true)?.divides_between(2)?;
        pyramid([batch, 200, 96, 24], &levels).divides_between(2)?;
    }
    Ok(())
}
