//! Complex numbers, as formulas on their parts, and Fourier transforms.

use phi::ops::{Binary, Border, Concat, Expand, Fourier, Pairs, Unary};
use phi::{DType, Result, bail};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| op.emit_unary(Pairs::Split)).both(&["as_real"], &["X"]),
    Import::new(|op| op.emit_unary(Pairs::Join)).both(&["as_complex"], &["X"]),
    Import::new(|op| of_parts(op, |_, [real, _]| Ok(real))).both(&["real"], &["X"]),
    Import::new(|op| of_parts(op, |_, [_, imaginary]| Ok(imaginary))).both(&["imag"], &["X"]),
    Import::new(|op| of_parts(op, |op, [x, y]| op.push(Binary::Atan2, &[y, x]))).both(&["angle"], &["X"]),
    Import::new(|op| op.input(0).and_then(|z| conjugate(op, z)).and_then(|z| op.give(z)))
        .both(&["conj"], &["X"]),
    Import::new(|op| op.inputs().and_then(|parts| compose(op, parts)).and_then(|z| op.give(z)))
        .both(&["complex"], &["X", "Y"]),
    Import::new(complex_to_complex).both(&["fft_c2c"], &["X"]),
    Import::new(real_to_complex).both(&["fft_r2c"], &["X"]),
    Import::new(complex_to_real).both(&["fft_c2r"], &["X"]),
];

fn as_complex(op: &mut SourceOp, x: ValueId) -> Result<ValueId> {
    op.cast(x, if matches!(op.dtype(x), DType::F64 | DType::C128) { DType::C128 } else { DType::C64 })
}

fn parts(op: &mut SourceOp, z: ValueId) -> Result<[ValueId; 2]> {
    let pairs = as_complex(op, z).and_then(|z| op.push(Pairs::Split, &[z]))?;
    Ok([op.item(pairs, -1, 0)?, op.item(pairs, -1, 1)?])
}

fn compose(op: &mut SourceOp, [real, imaginary]: [ValueId; 2]) -> Result<ValueId> {
    let shape = op.add(real, imaginary).and_then(|both| op.shape_of(both))?;
    let parts = [op.push(Expand, &[real, shape])?, op.push(Expand, &[imaginary, shape])?];
    op.stack(&parts, -1).and_then(|pairs| op.push(Pairs::Join, &[pairs]))
}

fn of_parts(op: &mut SourceOp, formula: fn(&mut SourceOp, [ValueId; 2]) -> Result<ValueId>) -> Result<()> {
    let parts = op.input(0).and_then(|z| parts(op, z))?;
    formula(op, parts).and_then(|y| op.give(y))
}

fn conjugate(op: &mut SourceOp, z: ValueId) -> Result<ValueId> {
    if !op.dtype(z).is_complex() {
        return Ok(z);
    }
    let [real, imaginary] = parts(op, z)?;
    op.affine(imaginary, -1.0, 0.0).and_then(|negated| compose(op, [real, negated]))
}

fn squared_magnitude(op: &mut SourceOp, z: ValueId) -> Result<ValueId> {
    let pairs = op.push(Pairs::Split, &[z])?;
    op.mul(pairs, pairs).and_then(|squares| op.reduce(phi::ops::Reduction::Sum, squares, &[-1], false))
}

pub(super) fn magnitude(op: &mut SourceOp, z: ValueId) -> Result<ValueId> {
    squared_magnitude(op, z).and_then(|square| op.push(Unary::Sqrt, &[square]))
}

pub(super) fn affine(op: &mut SourceOp, z: ValueId, scale: f64, bias: f64) -> Result<ValueId> {
    let [real, imaginary] = parts(op, z)?;
    let parts = [op.affine(real, scale, bias)?, op.affine(imaginary, scale, 0.0)?];
    compose(op, parts)
}

pub(super) fn arithmetic(op: &mut SourceOp, function: Binary, [z, w]: [ValueId; 2]) -> Result<ValueId> {
    let ([a, b], [c, d]) = (parts(op, z)?, parts(op, w)?);
    let result = match function {
        Binary::Add | Binary::Subtract => [op.push(function, &[a, c])?, op.push(function, &[b, d])?],
        Binary::Multiply | Binary::Divide => {
            let [ac, bd, ad, bc] = [op.mul(a, c)?, op.mul(b, d)?, op.mul(a, d)?, op.mul(b, c)?];
            if function == Binary::Multiply {
                [op.sub(ac, bd)?, op.add(ad, bc)?]
            } else {
                let (real, imaginary, divisor) =
                    (op.add(ac, bd)?, op.sub(bc, ad)?, squared_magnitude(op, w)?);
                [op.div(real, divisor)?, op.div(imaginary, divisor)?]
            }
        }
        _ => bail!(Unimplemented, "it does not take complex numbers"),
    };
    compose(op, result)
}

fn transform(op: &mut SourceOp, x: ValueId, axes: &[i64]) -> Result<ValueId> {
    let is_forward: bool = op.attr("forward")?;
    let normalisation = match &*op.attr::<String>("normalization")? {
        "ortho" => 0.5,
        "forward" => f64::from(is_forward),
        "backward" | "" => f64::from(!is_forward),
        other => bail!(InvalidArgument, "{other:?} is not a normalisation"),
    };
    let z = as_complex(op, x)?;
    axes.iter().try_fold(z, |z, &axis| op.push(Fourier { axis, is_forward, normalisation }, &[z]))
}

/// The last of the axes, and the others.
fn axes(op: &mut SourceOp) -> Result<(i64, Vec<i64>)> {
    let mut axes: Vec<i64> = op.attr("axes")?;
    let Some(last) = axes.pop() else { bail!(InvalidArgument, "there is no axis to transform") };
    Ok((last, axes))
}

fn complex_to_complex(op: &mut SourceOp) -> Result<()> {
    let (x, axes) = (op.input(0)?, op.attr::<Vec<i64>>("axes")?);
    transform(op, x, &axes).and_then(|z| op.give(z))
}

fn real_to_complex(op: &mut SourceOp) -> Result<()> {
    let (x, (last, others)) = (op.input(0)?, axes(op)?);
    let mut z = transform(op, x, &[last])?;
    if op.attr("onesided")? {
        let half = op.extent(x, last).and_then(|len| op.with_number(Binary::Divide, len, 2.0))?;
        z = op.affine(half, 1.0, 1.0).and_then(|end| op.part(z, last, 0, end))?;
    }
    transform(op, z, &others).and_then(|z| op.give(z))
}

/// The missing half of the spectrum is the conjugate of the given one, backwards.
fn complex_to_real(op: &mut SourceOp) -> Result<()> {
    let (x, (last, others)) = (op.input(0)?, axes(op)?);
    let (z, given) = (transform(op, x, &others)?, op.extent(x, last)?);
    let len = match op.attr_or("last_dim_size", 0)? {
        0 => op.affine(given, 2.0, -2.0)?,
        len => op.integers(&[len])?,
    };
    let half = op.with_number(Binary::Divide, len, 2.0).and_then(|half| op.affine(half, 1.0, 1.0))?;
    let (missing, axis) = (op.sub(half, given)?, phi::shape::axis(last, op.rank(x)?)?);
    let z =
        op.pad(z, axis, &[crate::translator::geometry::Margins::new(0, missing)], Border::Constant, 0.0)?;
    let end = op.sub(len, half).and_then(|count| op.affine(count, 1.0, 1.0))?;
    let mirrored =
        op.part(z, last, 1, end).and_then(|part| op.flip(part, last)).and_then(|part| conjugate(op, part))?;
    let whole =
        op.push(Concat { axis: last }, &[z, mirrored]).and_then(|whole| transform(op, whole, &[last]))?;
    parts(op, whole).and_then(|[real, _]| op.give(real))
}
