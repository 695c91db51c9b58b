//! Our declarations of the plugin interface have the layouts, values and signatures of Paddle's.
//!
//! The build script generates Paddle's from its headers. A release whose headers are absent is reported as an
//! ignored test.

#![cfg(test)]

#[cfg(any(paddle2, paddle3))]
mod signature;

#[cfg(paddle2)]
mod paddle2;

#[cfg(not(paddle2))]
#[test]
#[ignore = "PADDLE2_INCLUDE was not set during the build: `cargo xtask test` sets it"]
fn paddle2() {
    panic!("the headers of Paddle 2.6.2 are absent");
}

#[cfg(paddle3)]
mod paddle3;

#[cfg(not(paddle3))]
#[test]
#[ignore = "PADDLE3_INCLUDE was not set during the build: `cargo xtask test` sets it"]
fn paddle3() {
    panic!("the headers of Paddle 3.3.1 are absent");
}
