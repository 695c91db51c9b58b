//! Tests of the passes, on graphs that are built by hand or drawn at random.

mod doubles;
mod loops;
mod narrow;
mod patterns;
mod placement;
mod quantized;
mod random;
mod traced;
