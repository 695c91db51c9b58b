//! Fourier transforms in single precision, of as many lines at once as a vector has lanes.

use std::f64::consts::TAU;
use std::sync::Arc;

use ukernel::{FourierPlan, Isa, Matrix, MatrixMut};

use super::{reference_launch, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Fourier, along};
use crate::{DType, DenseTensor, DeviceContext, Result};

register!(Lines, "lanes", &[DType::C64]);

/// The longest line. The reference kernel cuts longer ones into pieces that fit the cache.
const MAX_LEN: usize = 16 << 10;
/// The largest factor of a length. The reference kernel has faster ways for large primes.
const MAX_FACTOR: usize = 200;

struct Lines(Fourier);

impl Prepare for Lines {
    type Op = Fourier;

    fn prepare(op: &Fourier, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Lines {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let op = &self.0;
        let [_, len, inner] = along(context.inputs[0], op.axis)?;
        let Some(factors) = small_factors(len) else { return reference_launch(op.clone(), context) };
        let turn = if op.is_forward { -TAU } else { TAU };
        let mut roots = DenseTensor::zeros(DType::F32, &[len, 2])?;
        for (power, root) in roots.data_mut::<f32>()?.chunks_exact_mut(2).enumerate() {
            let (sine, cosine) = (turn * power as f64 / len as f64).sin_cos();
            root.copy_from_slice(&[cosine as f32, sine as f32]);
        }
        let scale = (len as f64).powf(-op.normalisation) as f32;
        Ok(Arc::new(LinesLaunch { len, inner, factors, roots, scale }))
    }
}

/// The factors of a length that this kernel is good for: as many fours as there are, and then primes.
fn small_factors(len: usize) -> Option<Vec<usize>> {
    if len > MAX_LEN {
        return None;
    }
    let mut factors = Vec::new();
    let mut rest = len;
    for factor in [4].into_iter().chain(2..=MAX_FACTOR) {
        while rest.is_multiple_of(factor) {
            factors.push(factor);
            rest /= factor;
        }
    }
    if rest == 1 { Some(factors) } else { None }
}

/// A [`Lines`] for an operand of one size.
struct LinesLaunch {
    len: usize,
    /// The distance between the elements of a line.
    inner: usize,
    factors: Vec<usize>,
    roots: DenseTensor,
    /// What the result is multiplied by.
    scale: f32,
}

impl Launch for LinesLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu().for_work(inputs[0].numel().saturating_mul(8 * MOVE_COST));
        let lanes = cpu.isa().lanes();
        let x: &[f32] = bytemuck::cast_slice(inputs[0].bytes()?);
        let out: &mut [f32] = bytemuck::cast_slice_mut(outputs[0].bytes_mut()?);
        let plan = FourierPlan { factors: &self.factors, roots: self.roots.data::<f32>()?.as_chunks().0 };

        // The tensor is a matrix of floats. A block has a line in each row, or else in each pair of columns.
        let has_lines_in_rows = self.inner == 1;
        let row_len = if has_lines_in_rows { 2 * self.len } else { 2 * self.inner };
        let block_size = if has_lines_in_rows { [lanes, row_len] } else { [self.len, 2 * lanes] };
        let buffer_len = 2 * self.len * lanes;
        cpu.split_matrix(MatrixMut::new(out, row_len), block_size, |rows, columns, out| {
            cpu.with_scratch(2 * buffer_len, |scratch| {
                let (values, spare) = scratch.split_at_mut(buffer_len);
                if out.size() != block_size {
                    // What scratch holds might be denormal, and so slow.
                    values.fill(0.0);
                }
                let source = units(x, rows, row_len);
                if has_lines_in_rows {
                    self.transform_rows(cpu.isa(), plan, Matrix::new(source, row_len), [values, spare], out);
                } else {
                    self.transform_columns(cpu.isa(), plan, &source[columns.start..], [values, spare], out);
                }
                Ok(())
            })
        })
    }
}

impl LinesLaunch {
    /// Transforms lines that are rows. Their transpose is in the order that the micro-kernel takes.
    fn transform_rows(
        &self,
        isa: Isa,
        plan: FourierPlan,
        source: Matrix,
        [values, spare]: [&mut [f32]; 2],
        out: MatrixMut,
    ) {
        let [lines, row_len] = out.size();
        ukernel::transpose(isa, source, MatrixMut::new(values, isa.lanes()).block(0..row_len, 0..lines));
        let result = self.transform(isa, plan, values, spare);
        ukernel::transpose(isa, Matrix::strided(result, row_len, lines, isa.lanes()), out);
    }

    /// Transforms lines that lie side by side, from the start of `source` on.
    fn transform_columns(
        &self,
        isa: Isa,
        plan: FourierPlan,
        source: &[f32],
        [values, spare]: [&mut [f32]; 2],
        mut out: MatrixMut,
    ) {
        let lanes = isa.lanes();
        let columns = out.columns();
        for (row, element) in source.chunks(2 * self.inner).zip(values.chunks_exact_mut(2 * lanes)) {
            let (pairs, _) = row[..columns].as_chunks::<2>();
            let (reals, imaginaries) = element.split_at_mut(lanes);
            for ((real, imaginary), pair) in reals.iter_mut().zip(imaginaries).zip(pairs) {
                [*real, *imaginary] = *pair;
            }
        }
        let result = self.transform(isa, plan, values, spare);
        for (row, element) in result.chunks_exact(2 * lanes).enumerate() {
            let (pairs, _) = out.block(row..row + 1, 0..columns).into_slice().as_chunks_mut::<2>();
            let (reals, imaginaries) = element.split_at(lanes);
            for ((&real, &imaginary), pair) in reals.iter().zip(imaginaries).zip(pairs) {
                *pair = [real, imaginary];
            }
        }
    }

    fn transform<'a>(
        &self,
        isa: Isa,
        plan: FourierPlan,
        values: &'a mut [f32],
        spare: &'a mut [f32],
    ) -> &'a [f32] {
        let result = ukernel::fourier(isa, plan, values, spare);
        if self.scale != 1.0 {
            ukernel::map(isa, ukernel::Activation::Identity, Some([self.scale, -0.0]), None, result);
        }
        result
    }
}
