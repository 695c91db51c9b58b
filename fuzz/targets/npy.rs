//! Any bytes as a NumPy file.
#![no_main]

// The reader is private to the command, so its source is compiled here too.
#[allow(dead_code)]
#[path = "../../fluid/cli/src/npy.rs"]
mod npy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(npy::read(bytes, bytes.len() as u64, None)));
