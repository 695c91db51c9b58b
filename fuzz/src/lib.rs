//! What the fuzz targets share: loading a model and calling it, within limits of time and memory.

use std::time::{Duration, Instant};

use fluid::{DType, ErrorKind, Model, Options, Result, Tensor, TensorSpec};

/// A program may loop for ever, so it is interrupted after this long.
const TIME_LIMIT: Duration = Duration::from_millis(200);
const MEMORY_LIMIT: usize = 4 << 20;

/// Loads a model and calls it once. Any error will do, but for one that reports a bug.
pub fn exercise(program: &[u8], params: &[u8]) {
    let start = Instant::now();
    let is_overdue = || start.elapsed() > TIME_LIMIT;
    if let Err(error) = fluid::interruptible(&is_overdue, || load_and_run(program, params)) {
        assert_ne!(error.kind(), ErrorKind::Fatal, "{error}");
    }
}

fn load_and_run(program: &[u8], params: &[u8]) -> Result<()> {
    let model = Model::from_bytes(program, params, &Options::new().threads(1).memory_limit(MEMORY_LIMIT))?;
    let tensors = model.inputs().iter().map(small_input).collect::<Result<Vec<_>>>()?;
    let names = model.inputs().iter().map(|spec| spec.name.as_str());
    model.run(&names.zip(&tensors).collect::<Vec<_>>())?;
    Ok(())
}

/// A tensor of small positive numbers. Its extents and rank are capped, so that it is cheap to make.
fn small_input(spec: &TensorSpec) -> Result<Tensor> {
    let shape: Vec<_> = spec.shape.iter().map(|extent| extent.unwrap_or(2).min(9)).take(6).collect();
    let elements: Vec<_> = (1..4_i32).cycle().take(shape.iter().product()).collect();
    Tensor::new(&shape, &elements)?.cast(DType::F32)?.cast(spec.dtype)
}
