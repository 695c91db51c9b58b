//! PIR programs that stay well formed while their numbers change, so that the translator, the shape rules and
//! the kernels get the work.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};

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
    let mut text = data[..size].to_vec();
    let is_numeral = |byte: &u8| byte.is_ascii_digit() || b"-.".contains(byte);
    let starts: Vec<_> =
        (1..size).filter(|&at| b":[,".contains(&text[at - 1]) && is_numeral(&text[at])).collect();
    let Some(&start) = starts.get(seed as usize / NUMBERS.len() % starts.len().max(1)) else { return size };
    let len = text[start..].iter().take_while(|byte| is_numeral(byte)).count();
    text.splice(start..start + len, NUMBERS[seed as usize % NUMBERS.len()].to_string().into_bytes());
    if text.len() > max_size {
        return size;
    }
    data[..text.len()].copy_from_slice(&text);
    text.len()
});
