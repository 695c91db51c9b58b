//! What the passes make of real exports.

use fluid::Options;

use crate::fixture;

const WRITERS: [&str; 2] = ["paddle2-legacy", "paddle3-pir"];

fn optimized(name: &str) -> fluid::Inspection {
    fluid::inspect(fixture(name), &Options::new()).unwrap()
}

#[test]
fn a_detector_is_fused_and_channels_last() {
    insta::assert_snapshot!(optimized("paddle3-pir/detector").ir("optimized").unwrap());
}

#[test]
fn an_encoder_is_fused() {
    insta::assert_snapshot!(optimized("paddle3-pir/encoder").ir("optimized").unwrap());
}

#[test]
fn every_export_of_a_network_reaches_the_same_tuned_kernels() {
    let kernels = WRITERS.map(|writer| {
        let ops = optimized(&format!("{writer}/detector")).ops;
        ops.into_iter().map(|op| (op.name, op.kernel)).collect::<Vec<_>>()
    });
    assert!(kernels.iter().all(|found| *found == kernels[0]), "{kernels:?}");
    assert!(kernels[0].iter().all(|(_, kernel)| kernel != "reference"));
}
