//! What the fuzz targets share.

use std::time::{Duration, Instant};

use fluid::{DType, ErrorKind, Model, Options, Result, Tensor};

/// Loads a model and calls it once. Any error will do, but for one that reports a bug.
pub fn exercise(program: &[u8], params: &[u8]) {
    let start = Instant::now();
    let outcome = fluid::interruptible(&|| start.elapsed() > Duration::from_millis(200), || {
        let model = Model::from_bytes(program, params, &Options::new().threads(1).memory_limit(4 << 20))?;
        let tensors = model.inputs().iter().map(|spec| {
            let shape: Vec<_> = spec.shape.iter().map(|extent| extent.unwrap_or(2).min(9)).take(6).collect();
            let elements: Vec<_> = (1..4_i32).cycle().take(shape.iter().product()).collect();
            Tensor::new(&shape, &elements)?.cast(DType::F32)?.cast(spec.dtype)
        });
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        model.run(&Vec::from_iter(model.inputs().iter().map(|spec| spec.name.as_str()).zip(&tensors)))
    });
    if let Err(error) = outcome {
        assert_ne!(error.kind(), ErrorKind::Fatal, "{error}");
    }
}
