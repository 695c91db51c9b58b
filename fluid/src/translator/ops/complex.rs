//! Imports of operators on complex numbers, which become formulas on the real and imaginary parts.

use phi::ops::{Binary, Expand, Pairs, Reduction, Unary};
use phi::{DType, Result, bail};

use crate::ir::ValueId;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(|op| op.emit_unary(Pairs::Split)).both(&["as_real"], &["X"]),
    Import::new(|op| op.emit_unary(Pairs::Join)).both(&["as_complex"], &["X"]),
    Import::new(complex).both(&["complex"], &["X", "Y"]),
    Import::new(real).both(&["real"], &["X"]),
    Import::new(imaginary).both(&["imag"], &["X"]),
    Import::new(angle).both(&["angle"], &["X"]),
    Import::new(conj).both(&["conj"], &["X"]),
];

/// A complex tensor as two real ones.
pub(super) struct Parts {
    pub real: ValueId,
    pub imaginary: ValueId,
}

impl Parts {
    /// Takes a tensor apart. A real one has an imaginary part of zero.
    pub fn of(op: &mut SourceOp, z: ValueId) -> Result<Self> {
        let z = as_complex(op, z)?;
        let pairs = op.push(Pairs::Split, &[z])?;
        Ok(Self { real: op.item(pairs, -1, 0)?, imaginary: op.item(pairs, -1, 1)? })
    }

    /// The complex tensor with these parts, which are broadcast together.
    fn join(self, op: &mut SourceOp) -> Result<ValueId> {
        // The sum is there only for its shape.
        let sum = op.add(self.real, self.imaginary)?;
        let shape = op.shape_of(sum)?;
        let real = op.push(Expand, &[self.real, shape])?;
        let imaginary = op.push(Expand, &[self.imaginary, shape])?;
        let pairs = op.stack(&[real, imaginary], -1)?;
        op.push(Pairs::Join, &[pairs])
    }
}

fn complex(op: &mut SourceOp) -> Result<()> {
    let [real, imaginary] = op.inputs()?;
    let z = Parts { real, imaginary }.join(op)?;
    op.give(z)
}

fn real(op: &mut SourceOp) -> Result<()> {
    let z = op.input(0)?;
    let parts = Parts::of(op, z)?;
    op.give(parts.real)
}

fn imaginary(op: &mut SourceOp) -> Result<()> {
    let z = op.input(0)?;
    let parts = Parts::of(op, z)?;
    op.give(parts.imaginary)
}

fn angle(op: &mut SourceOp) -> Result<()> {
    let z = op.input(0)?;
    let parts = Parts::of(op, z)?;
    let angle = op.push(Binary::Atan2, &[parts.imaginary, parts.real])?;
    op.give(angle)
}

fn conj(op: &mut SourceOp) -> Result<()> {
    let z = op.input(0)?;
    let conjugated = conjugate(op, z)?;
    op.give(conjugated)
}

/// Converts a tensor to `complex128` if it has double precision, and to `complex64` otherwise.
pub(super) fn as_complex(op: &mut SourceOp, x: ValueId) -> Result<ValueId> {
    let is_double = matches!(op.dtype(x), DType::F64 | DType::C128);
    op.cast(x, if is_double { DType::C128 } else { DType::C64 })
}

/// The complex conjugate. A real tensor stays as it is.
pub(super) fn conjugate(op: &mut SourceOp, z: ValueId) -> Result<ValueId> {
    if !op.dtype(z).is_complex() {
        return Ok(z);
    }
    let mut parts = Parts::of(op, z)?;
    parts.imaginary = op.negate(parts.imaginary)?;
    parts.join(op)
}

fn squared_magnitude(op: &mut SourceOp, z: ValueId) -> Result<ValueId> {
    let pairs = op.push(Pairs::Split, &[z])?;
    let squares = op.mul(pairs, pairs)?;
    op.reduce(Reduction::Sum, squares, &[-1], false)
}

/// `|z|`.
pub(super) fn magnitude(op: &mut SourceOp, z: ValueId) -> Result<ValueId> {
    let square = squared_magnitude(op, z)?;
    op.push(Unary::Sqrt, &[square])
}

/// `z * scale + bias`, where both numbers are real.
pub(super) fn affine(op: &mut SourceOp, z: ValueId, scale: f64, bias: f64) -> Result<ValueId> {
    let parts = Parts::of(op, z)?;
    let real = op.affine(parts.real, scale, bias)?;
    let imaginary = op.times(parts.imaginary, scale)?;
    Parts { real, imaginary }.join(op)
}

/// The sum, difference, product or quotient of `z = a + bi` and `w = c + di`.
pub(super) fn arithmetic(op: &mut SourceOp, function: Binary, z: ValueId, w: ValueId) -> Result<ValueId> {
    let Parts { real: a, imaginary: b } = Parts::of(op, z)?;
    let Parts { real: c, imaginary: d } = Parts::of(op, w)?;
    let result = match function {
        Binary::Add | Binary::Subtract => {
            Parts { real: op.push(function, &[a, c])?, imaginary: op.push(function, &[b, d])? }
        }
        Binary::Multiply | Binary::Divide => {
            let ac = op.mul(a, c)?;
            let bd = op.mul(b, d)?;
            let ad = op.mul(a, d)?;
            let bc = op.mul(b, c)?;
            if function == Binary::Multiply {
                Parts { real: op.sub(ac, bd)?, imaginary: op.add(ad, bc)? }
            } else {
                // The quotient is `z * conjugate(w) / |w|^2`.
                let real = op.add(ac, bd)?;
                let imaginary = op.sub(bc, ad)?;
                let divisor = squared_magnitude(op, w)?;
                Parts { real: op.div(real, divisor)?, imaginary: op.div(imaginary, divisor)? }
            }
        }
        _ => bail!(Unimplemented, "it does not take complex numbers"),
    };
    result.join(op)
}
