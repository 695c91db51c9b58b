//! PIR programs that stay well formed while their numbers change, so that the translator, the shape rules and
//! the kernels get the work.
#![no_main]

use std::ops::Range;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};

/// The replacements: common small values, of which 0 and 1 come twice as often, and the limits of types.
const NUMBERS: &[i64] = &[
    0,
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    64,
    -1,
    -2,
    -3,
    -9,
    65536,
    i32::MAX as i64,
    i32::MIN as i64,
    i64::MAX,
    i64::MIN,
];

fuzz_target!(|program: &[u8]| oarlock_fuzz::exercise(program, &[]));

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match replace_a_number(&data[..size], seed as usize) {
        Some(text) if text.len() <= max_size => {
            data[..text.len()].copy_from_slice(&text);
            text.len()
        }
        _ => size,
    }
});

/// Changes one of a JSON text's numbers, if it has any. The seed picks both the number and its replacement.
fn replace_a_number(text: &[u8], seed: usize) -> Option<Vec<u8>> {
    let numbers = numbers_in(text);
    let replaced = numbers.get(seed / NUMBERS.len() % numbers.len().max(1))?;
    let replacement = NUMBERS[seed % NUMBERS.len()].to_string();
    Some([&text[..replaced.start], replacement.as_bytes(), &text[replaced.end..]].concat())
}

/// The ranges of the numbers that are an object's value or an array's item.
fn numbers_in(text: &[u8]) -> Vec<Range<usize>> {
    let is_numeral = |byte: &u8| byte.is_ascii_digit() || b"-.".contains(byte);
    let mut numbers = Vec::new();
    for start in 1..text.len() {
        if b":[,".contains(&text[start - 1]) && is_numeral(&text[start]) {
            let len = text[start..].iter().take_while(|byte| is_numeral(byte)).count();
            numbers.push(start..start + len);
        }
    }
    numbers
}
