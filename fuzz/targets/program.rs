//! Any bytes as a program, in either format.
#![no_main]

libfuzzer_sys::fuzz_target!(|program: &[u8]| oarlock_fuzz::exercise(program, &[]));
