//! A damaged program may be refused, or may mean something else, but it never trips a bug.

use std::fs;

use fluid::{ErrorKind, Model, Options};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::{fixture, inputs_for, run};

const NETWORKS: &[&str] = &["detector", "encoder", "windows", "arithmetic", "shapes"];

fn survives(folder: &str, program: &[u8]) -> Result<(), TestCaseError> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, program)?;
    let options = Options::new().params(fixture(folder).join("model.pdiparams"));
    let outcome = Model::load(&file, &options).and_then(|model| run(&model, &inputs_for(&model, 4)));
    prop_assert!(outcome.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::Fatal), "{outcome:?}");
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

    /// Small bytes are lengths, kinds and values, so changing one leaves most files readable.
    #[test]
    fn a_changed_number_in_a_legacy_program(network in select(NETWORKS), place: Index, value in 0..6_u8) {
        let folder = format!("paddle2-legacy/{network}");
        let mut program = fs::read(fixture(&folder).join("model.pdmodel"))?;
        let places: Vec<_> = (0..program.len()).filter(|&at| program[at] < 6).collect();
        program[*place.get(&places)] = value;
        survives(&folder, &program)?;
    }

    #[test]
    fn a_changed_number_in_a_pir_program(
        network in select(NETWORKS),
        place: Index,
        value in select(&["0", "1", "3", "-1", "-7", "9223372036854775807", "-9223372036854775808", "1e30"]),
    ) {
        let folder = format!("paddle3-pir/{network}");
        let mut program = fs::read_to_string(fixture(&folder).join("model.json"))?;
        let starts = ["\"D\":", "\"%\":"].iter().flat_map(|key| program.match_indices(key)).map(|(at, key)| at + key.len());
        let numbers = starts.map(|start| start..start + program[start..].find([',', '}']).unwrap());
        let numbers: Vec<_> = numbers.filter(|range| program[range.clone()].parse::<f64>().is_ok()).collect();
        program.replace_range(place.get(&numbers).clone(), value);
        survives(&folder, program.as_bytes())?;
    }
}
