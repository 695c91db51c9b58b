//! Any bytes as the weights of a sound program.
#![no_main]

const PROGRAM: &[u8] = include_bytes!("../../examples/digits/model.json");

libfuzzer_sys::fuzz_target!(|params: &[u8]| oarlock_fuzz::exercise(PROGRAM, params));
