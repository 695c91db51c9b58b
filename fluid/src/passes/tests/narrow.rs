//! Regions of 16-bit floats are computed in `float32`, and still round wherever that would show.

use phi::ops::*;
use phi::{DType, DenseTensor, Layout, Result};

use super::traced::Traced;
use crate::ir::ValueId;

const NARROW: [DType; 2] = [DType::F16, DType::BF16];

impl Traced {
    fn narrow_constant(&mut self, dims: &[usize], dtype: DType) -> ValueId {
        let constant = self.constant(dims, 0.0);
        self.apply(Cast(dtype), &[constant])
    }

    /// A convolution, a batch norm in `norm_dtype`, a residual and a ReLU.
    fn residual_block(&mut self, x: ValueId, norm_dtype: DType) -> ValueId {
        let dtype = self.tensor(x).dtype();
        let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same };
        let conv = Conv2d { window, groups: 1, layout: Layout::Nchw, epilogue: Epilogue::default() };
        let filter = self.narrow_constant(&[4, 4, 3, 3], dtype);
        let product = self.apply(conv, &[x, filter]);

        let mut operands = vec![self.apply(Cast(norm_dtype), &[product])];
        operands.extend((0..4).map(|_| self.constant(&[4], 1.0)));
        let normalised = self.apply(BatchNorm { epsilon: 1e-5, layout: Layout::Nchw }, &operands);
        let normalised = self.apply(Cast(dtype), &[normalised]);
        let sum = self.apply(Binary::Add, &[normalised, x]);
        self.apply(Unary::Relu, &[sum])
    }

    /// Checks that the compiled graph gives the very bits that the reference kernels do.
    fn gives_exactly(&self, outputs: &[ValueId]) -> Result<()> {
        for (index, (got, &output)) in self.run(outputs)?.iter().zip(outputs).enumerate() {
            assert_eq!(got.dtype(), self.tensor(output).dtype());
            assert_eq!(
                got.bytes()?,
                self.tensor(output).bytes()?,
                "{index} in {}",
                self.listing(outputs, "cpu")?
            );
        }
        Ok(())
    }
}

fn norm(elements: impl Iterator<Item = f32>) -> f32 {
    elements.map(|element| element * element).sum::<f32>().sqrt()
}

#[test]
fn a_network_fuses_as_in_float32_and_casts_only_at_its_edges() -> Result<()> {
    for dtype in NARROW {
        for norm_dtype in [dtype, DType::F32] {
            let t = &mut Traced::default();
            let x = t.input(&[2, 4, 5, 6]);
            let mut y = t.apply(Cast(dtype), &[x]);
            for _ in 0..3 {
                y = t.residual_block(y, norm_dtype);
            }
            let listing = t.listing(&[y], "cpu")?;
            assert_eq!(listing.matches("[Bias, Residual, Relu]").count(), 3, "{listing}");
            assert_eq!(listing.matches("cast(").count(), 3, "{listing}");

            let got = &t.run(&[y])?[0];
            assert_eq!(got.dtype(), dtype);
            let got = got.cast(DType::F32)?;
            let wanted = t.tensor(y).cast(DType::F32)?;
            let wanted = wanted.data::<f32>()?;
            let error = norm(got.data::<f32>()?.iter().zip(wanted).map(|(got, wanted)| got - wanted));
            let tolerance = if dtype == DType::F16 { 2e-3 } else { 2e-2 };
            assert!(error <= tolerance * norm(wanted.iter().copied()), "{error}");
        }
    }
    Ok(())
}

#[test]
fn rounding_is_kept_where_it_shows() -> Result<()> {
    for dtype in NARROW {
        let t = &mut Traced::default();
        let x = t.input(&[64]);
        let narrow = t.apply(Cast(dtype), &[x]);
        let sum = t.apply(Scale { scale: 1.0, bias: 1000.0 }, &[narrow]);
        let thousand = t.given_constant(DenseTensor::from_slice(&[], &[1000.0_f32])?.cast(dtype)?);
        let is_equal = t.apply(Compare::Equal, &[sum, thousand]);
        let floor = t.apply(Unary::Other(Function::Floor), &[sum]);
        let whole = t.apply(Cast(DType::I32), &[sum]);
        let wide = t.apply(Cast(DType::F32), &[sum]);
        t.gives_exactly(&[sum, is_equal, floor, whole, wide])?;
    }
    Ok(())
}

#[test]
fn a_cast_into_a_region_overflows() -> Result<()> {
    let t = &mut Traced::default();
    let x = t.input(&[64]);
    let large = t.apply(Scale { scale: 262_144.0, bias: 0.0 }, &[x]);
    let narrow = t.apply(Cast(DType::F16), &[large]);
    let y = t.apply(Scale { scale: 0.125, bias: 0.0 }, &[narrow]);
    assert!(t.tensor(y).cast(DType::F32)?.data::<f32>()?.contains(&f32::INFINITY));
    t.gives_exactly(&[y])
}

#[test]
fn a_cast_there_and_back_rounds_even_inside_a_region() -> Result<()> {
    for dtype in NARROW {
        let t = &mut Traced::default();
        let x = t.input(&[64]);
        let narrow = t.apply(Cast(dtype), &[x]);
        let doubled = t.apply(Binary::Add, &[narrow, narrow]);
        let wide = t.apply(Cast(DType::F32), &[doubled]);
        let fine = t.apply(Binary::Multiply, &[wide, x]);
        let coarse = t.apply(Cast(dtype), &[fine]);
        let coarse = t.apply(Cast(DType::F32), &[coarse]);
        let lost = t.apply(Binary::Subtract, &[fine, coarse]);
        let y = t.apply(Cast(dtype), &[lost]);
        t.gives_exactly(&[y])?;
    }
    Ok(())
}

#[test]
fn elements_that_are_only_moved_stay_narrow() -> Result<()> {
    let t = &mut Traced::default();
    let x = t.input(&[3, 4]);
    let narrow = t.apply(Cast(DType::F16), &[x]);
    let turned = t.apply(Transpose(vec![1, 0]), &[narrow]);
    let y = t.apply(Concat { axis: 0 }, &[turned, turned]);
    assert_eq!(t.listing(&[y], "cpu")?.matches("cast(").count(), 1);
    t.gives_exactly(&[y])
}
