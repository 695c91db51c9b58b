//! Imports of discrete Fourier transforms, which are done one axis at a time.

use phi::ops::{Binary, Concat, Fourier};
use phi::{Result, bail, shape};

use super::complex::{Parts, as_complex, conjugate};
use crate::ir::ValueId;
use crate::translator::geometry::Margins;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(complex_to_complex).both(&["fft_c2c"], &["X"]),
    Import::new(real_to_complex).both(&["fft_r2c"], &["X"]),
    Import::new(complex_to_real).both(&["fft_c2r"], &["X"]),
];

/// The axes of a transform from or to real numbers.
struct RealAxes {
    /// The axis along which half of the spectrum is enough.
    last: i64,
    others: Vec<i64>,
}

impl RealAxes {
    fn read(op: &mut SourceOp) -> Result<Self> {
        let mut others: Vec<i64> = op.attr("axes")?;
        let Some(last) = others.pop() else { bail!(InvalidArgument, "there is no axis to transform") };
        Ok(Self { last, others })
    }
}

/// Transforms along some axes, with the operator's direction and normalisation.
fn transform(op: &mut SourceOp, x: ValueId, axes: &[i64]) -> Result<ValueId> {
    let is_forward: bool = op.attr("forward")?;
    // The mode names the direction whose result is divided by the length. `ortho` divides both by its root.
    let normalisation = match op.attr::<String>("normalization")?.as_str() {
        "ortho" => 0.5,
        "forward" => f64::from(is_forward),
        "backward" | "" => f64::from(!is_forward),
        other => bail!(InvalidArgument, "{other:?} is not a normalisation"),
    };
    let mut z = as_complex(op, x)?;
    for &axis in axes {
        z = op.push(Fourier { axis, is_forward, normalisation }, &[z])?;
    }
    Ok(z)
}

/// `len / 2 + 1`: the number of frequencies that determine the spectrum of a real signal.
fn one_sided_len(op: &mut SourceOp, len: ValueId) -> Result<ValueId> {
    let half = op.with_number(Binary::Divide, len, 2.0)?;
    op.plus(half, 1.0)
}

fn complex_to_complex(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let axes: Vec<i64> = op.attr("axes")?;
    let spectrum = transform(op, x, &axes)?;
    op.give(spectrum)
}

/// With `onesided`, the result leaves out the redundant half of the last transformed axis.
fn real_to_complex(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let axes = RealAxes::read(op)?;
    let mut spectrum = transform(op, x, &[axes.last])?;
    if op.attr("onesided")? {
        let len = op.extent(x, axes.last)?;
        let kept = one_sided_len(op, len)?;
        spectrum = op.part(spectrum, axes.last, 0, kept)?;
    }
    let spectrum = transform(op, spectrum, &axes.others)?;
    op.give(spectrum)
}

/// Makes a real signal from half a spectrum. Its length is `last_dim_size`, or `2 * (given - 1)` if that is 0.
fn complex_to_real(op: &mut SourceOp) -> Result<()> {
    let x = op.input(0)?;
    let axes = RealAxes::read(op)?;
    let half = transform(op, x, &axes.others)?;
    let given = op.extent(x, axes.last)?;
    let len = match op.attr_or("last_dim_size", 0)? {
        0 => op.affine(given, 2.0, -2.0)?,
        len => op.integers(&[len])?,
    };

    // The half is padded or cropped to the number of frequencies that this length needs.
    let needed = one_sided_len(op, len)?;
    let missing = op.sub(needed, given)?;
    let last_axis = shape::axis(axes.last, op.rank(x)?)?;
    let half = op.pad_zeros(half, last_axis, &[Margins::new(0, missing)])?;

    // The other frequencies are the conjugates of those from 1 on, in reverse order.
    let mirrored_len = op.sub(len, needed)?;
    let end = op.plus(mirrored_len, 1.0)?;
    let mirrored = op.part(half, axes.last, 1, end)?;
    let mirrored = op.flip(mirrored, axes.last)?;
    let mirrored = conjugate(op, mirrored)?;

    let spectrum = op.push(Concat { axis: axes.last }, &[half, mirrored])?;
    let signal = transform(op, spectrum, &[axes.last])?;
    let parts = Parts::of(op, signal)?;
    op.give(parts.real)
}
