//! `oarlock run`.

use std::path::PathBuf;

use clap::Args;
use fluid::{Result, Tensor, atomic};
use phi::{Printable, Scalar};

use crate::args::{CallArgs, borrowed, path};
use crate::npz;

/// Run a model once, and print a summary of each output
#[derive(Args)]
#[command(after_help = "\
Examples:
  oarlock run examples/digits --inputs examples/digits/inputs.npz
  oarlock run det/inference.json --input x=page.npy --output map.npz --profile trace.json")]
pub(crate) struct Run {
    #[command(flatten)]
    call: CallArgs,
    /// Save the outputs by name, in order; a failure leaves an existing file as it was
    #[arg(long, value_name = "FILE.npz", value_parser = path())]
    output: Option<PathBuf>,
    /// Save a timeline for chrome://tracing or Perfetto
    #[arg(long, value_name = "FILE.json", value_parser = path())]
    profile: Option<PathBuf>,
}

impl Run {
    pub fn execute(self) -> Result<String> {
        let (model, inputs) = self.call.load()?;
        let mut files = Vec::new();
        let outputs = match &self.profile {
            None => model.run(&borrowed(&inputs))?,
            Some(path) => {
                let (outputs, profile) = model.profile(&borrowed(&inputs))?;
                files.push((path.as_path(), profile.to_chrome_trace().into_bytes()));
                outputs
            }
        };
        let named = || model.outputs().iter().map(|spec| spec.name.as_str()).zip(&outputs);
        if let Some(path) = &self.output {
            files.push((path.as_path(), npz::encode(named())?));
        }

        atomic::write_all(&files)?;
        named().map(|(name, tensor)| summary(name, tensor)).collect()
    }
}

fn summary(name: &str, tensor: &Tensor) -> Result<String> {
    const SHOWN: usize = 10;
    let (dense, mut text) =
        (tensor.as_dense(), format!("{}: {}{:?}\n", Printable(name), tensor.dtype(), tensor.shape()));
    let first: Vec<_> = dense.scalars()?.take(SHOWN).map(show).collect();
    text += &format!("  [{}{}]\n", first.join(", "), if dense.numel() > SHOWN { ", ..." } else { "" });
    if dense.numel() > SHOWN && !tensor.dtype().is_complex() {
        let (mut min, mut max, mut sum) = (f64::INFINITY, f64::NEG_INFINITY, 0.0);
        for value in dense.scalars()?.map(Scalar::to_f64) {
            (min, max, sum) = (min.min(value), max.max(value), sum + value);
        }
        let [min, max, mean] = [min, max, sum / dense.numel() as f64].map(number);
        text += &format!("  min {min}, max {max}, mean {mean}\n");
    }
    Ok(text)
}

fn show(scalar: Scalar) -> String {
    match scalar {
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) => number(value),
        Scalar::Complex(real, imaginary) => format!("({}, {})", number(real), number(imaginary)),
    }
}

/// About four significant digits.
fn number(value: f64) -> String {
    match value.abs() {
        size if size < 1e15 && size.fract() == 0.0 => value.to_string(),
        1e-3..1e5 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    }
}
