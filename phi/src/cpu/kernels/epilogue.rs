//! The bias, residual and activation that follow a product, in the form that the micro-kernels apply.

use ukernel::{Activation, Arithmetic, EpilogueArgs, Isa, Matrix, Source};

use super::vector_form;
use crate::cpu::CpuContext;
use crate::kernel::Decline;
use crate::ops::Epilogue;
use crate::{DType, DenseTensor, Result};

/// An epilogue that the micro-kernels can carry out.
#[derive(Clone, Copy)]
pub(super) struct PreparedEpilogue {
    epilogue: Epilogue,
    /// The arguments that do not depend on operands: the activation and the affine step.
    constant_args: EpilogueArgs<'static>,
}

impl PreparedEpilogue {
    /// Declines an epilogue that [`Self::new`] would decline.
    pub fn supports(epilogue: Epilogue) -> Result<(), Decline> {
        Self::new(epilogue)?;
        Ok(())
    }

    pub fn new(epilogue: Epilogue) -> Result<Self, Decline> {
        let activation = match epilogue.activation {
            Some(op) => vector_form(op).ok_or("the activation has no vector form")?,
            None => Activation::Identity,
        };
        let affine = epilogue.affine.map(|affine| [affine.scale as f32, affine.bias as f32]);
        Ok(Self { epilogue, constant_args: EpilogueArgs { activation, affine, ..EpilogueArgs::default() } })
    }

    /// Whether this operand of the operator is the residual.
    pub fn is_residual(&self, operand: usize) -> bool {
        self.epilogue.residual_in(&[0, 1, 2, 3]) == Some(operand)
    }

    /// The arguments for all steps but the residual, given the operator's operands.
    pub fn args_without_residual<'a>(&self, inputs: &[&'a DenseTensor]) -> Result<EpilogueArgs<'a>> {
        let mut args: EpilogueArgs<'a> = self.constant_args;
        if let Some(bias) = self.epilogue.bias_in(inputs) {
            args.bias = Some(bias.data()?);
        }
        Ok(args)
    }

    /// Fills `out` with a product of extents `dims`, channels last, followed by the epilogue.
    ///
    /// `multiply` computes the product into the elements that it gets, and applies the arguments that it gets.
    pub fn apply_to(
        &self,
        inputs: &[&DenseTensor],
        dims: &[usize],
        out: &mut DenseTensor,
        multiply: impl FnOnce(&EpilogueArgs, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let channel_axis = dims.len() - 1;
        let mut args = self.args_without_residual(inputs)?;
        if let Some(residual) = self.epilogue.residual_in(inputs) {
            if residual.dims() != dims {
                // A residual that broadcasts is too rare for a path in the micro-kernels.
                let mut product = DenseTensor::zeros(DType::F32, dims)?;
                multiply(&EpilogueArgs::default(), product.data_mut()?)?;
                return self.epilogue.apply(product, channel_axis, inputs, out);
            }
            if residual.has_data() {
                args.residual = Some(Matrix::new(residual.data()?, dims[channel_axis]));
            } else {
                args.overwrites_residual = true;
            }
        }
        multiply(&args, out.data_mut()?)
    }
}

/// Applies an epilogue to whole pixels that are already stored.
pub(super) fn apply_in_place(isa: Isa, epilogue: &EpilogueArgs, out: &mut [f32]) {
    let len = out.len();
    let mut add = |addend, strides, columns| {
        ukernel::binary(
            isa,
            Arithmetic::Add,
            [Source::Output, Source::Strided(addend, strides)],
            columns,
            out,
        );
    };
    match epilogue.bias {
        Some(bias @ [_]) => add(bias, [0, 0], len),
        Some(bias) => add(bias, [0, 1], bias.len()),
        None => {}
    }
    if let Some(residual) = epilogue.residual {
        add(residual.as_slice(), [0, 1], len);
    }
    if epilogue.activation != Activation::Identity || epilogue.affine.is_some() {
        ukernel::map(isa, epilogue.activation, epilogue.affine, None, out);
    }
}

/// Lends the bias of a product whose `columns` are the channels of several pixels, side by side.
pub(super) fn with_repeated_bias(
    cpu: &CpuContext,
    bias: Option<&[f32]>,
    columns: usize,
    work: impl FnOnce(Option<&[f32]>) -> Result<()>,
) -> Result<()> {
    let Some(bias) = bias else { return work(None) };
    cpu.with_scratch(columns, |repeated| {
        for pixel in repeated.chunks_exact_mut(bias.len()) {
            pixel.copy_from_slice(bias);
        }
        work(Some(repeated))
    })
}
