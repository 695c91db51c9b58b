//! What the unit tests share.

use phi::DeviceContext;
use phi::cpu::CpuContext;
use proptest::test_runner::{Config, RngSeed};

use crate::target::Target;

/// The same cases in every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

/// A place without its device, where only registered kernels are found.
pub(crate) fn target(place: &str) -> Target {
    let context = DeviceContext::detached(place.parse().unwrap(), CpuContext::detect().unwrap());
    Target::new(context)
}
