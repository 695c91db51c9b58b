//! Each tuned kernel on one thread, for each instruction set. For products, an element of throughput is a
//! floating-point operation; for the rest it is an element of the result.

use std::sync::Arc;

use criterion::{Criterion, Throughput};
use phi::cpu::{CpuContext, Isa};
use phi::kernel::PrepareContext;
use phi::ops::*;
use phi::registry::select;
use phi::{DType, DenseTensor, DeviceContext, Fact, Layout, Result, Scalar};

/// With `weights`, the second operand is a constant.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    op: impl Op,
    shapes: &[&[usize]],
    weights: bool,
) -> Result<()> {
    let fill = |dims: &&[usize]| {
        DenseTensor::from_scalars(
            DType::F32,
            dims,
            (0..).map(|i| Scalar::Float(f64::from(i % 13) / 13.0 - 0.4)),
        )
    };
    let (op, tensors): (Arc<dyn Op>, _) =
        (Arc::new(op), shapes.iter().map(fill).collect::<Result<Vec<_>>>()?);
    let mut facts: Vec<_> = shapes.iter().map(|dims| Fact::sized(DType::F32, dims)).collect();
    if weights {
        facts[1] = tensors[1].clone().into();
    }
    let (inputs, facts): (Vec<_>, Vec<_>) = tensors.iter().zip(&facts).unzip();
    let mut outputs = op.allocate_results(&inputs)?;
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(
        outputs[0].numel() as u64 * (2 * op.multiply_adds(&inputs) as u64).max(1),
    ));
    for isa in Isa::available() {
        let context = DeviceContext::host(CpuContext::new(isa, 1));
        let kernel =
            select(&op, &PrepareContext { inputs: &facts, device: &context }, phi::Precision::Exact)?;
        kernel.run_once(&context, &inputs, &mut outputs)?;
        group.bench_function(isa.name(), |bencher| {
            bencher.iter(|| kernel.run_once(&context, &inputs, &mut outputs))
        });
    }
    group.finish();
    Ok(())
}

fn main() -> Result<()> {
    let second = std::time::Duration::from_secs(1);
    let c = &mut Criterion::default()
        .warm_up_time(second / 4)
        .measurement_time(second)
        .sample_size(20)
        .configure_from_args();
    let (layout, epilogue) = (Layout::Nhwc, Epilogue::default());
    let window = |stride| Window { stride: [stride; 2], dilation: [1; 2], padding: Padding::Same };
    let conv = |stride, groups| Conv2d { window: window(stride), groups, layout, epilogue };
    let transposed = Conv2dTranspose {
        window: window(2),
        output_padding: [0; 2],
        output_size: None,
        groups: 1,
        layout,
        epilogue,
    };
    let region = PoolRegion::Sliding { size: [3; 2], window: window(2), ceil: false };

    measure(c, "linear 128x384x1536", MatMul::default(), &[&[128, 384], &[384, 1536]], true)?;
    measure(c, "attention 12x128x32x128", MatMul::default(), &[&[12, 128, 32], &[12, 32, 128]], false)?;
    measure(c, "conv 1x1 16-32", conv(1, 1), &[&[1, 160, 160, 16], &[32, 16, 1, 1]], true)?;
    measure(c, "conv 1x1 240-240", conv(1, 1), &[&[1, 12, 80, 240], &[240, 240, 1, 1]], true)?;
    measure(c, "conv 3x3 stem", conv(2, 1), &[&[1, 320, 320, 3], &[16, 3, 3, 3]], true)?;
    measure(c, "conv 3x3 96-24", conv(1, 1), &[&[1, 80, 80, 96], &[24, 96, 3, 3]], true)?;
    measure(c, "conv 3x3 256-256", conv(1, 1), &[&[1, 14, 14, 256], &[256, 256, 3, 3]], true)?;
    measure(c, "depthwise 3x3", conv(1, 64), &[&[1, 24, 160, 64], &[64, 1, 3, 3]], true)?;
    measure(c, "depthwise 5x5", conv(1, 240), &[&[1, 12, 80, 240], &[240, 1, 5, 5]], true)?;
    measure(c, "transposed 2x2", transposed, &[&[1, 80, 80, 24], &[24, 24, 2, 2]], true)?;
    measure(
        c,
        "max pool 3x3",
        Pool2d { pooling: Pooling::Max, region, layout },
        &[&[1, 112, 112, 64]],
        false,
    )?;
    measure(c, "softmax", Softmax { axis: -1, log: false }, &[&[40, 6625]], false)?;
    let norm = LayerNorm { axis: -1, epsilon: 1e-5, scale: true, shift: true };
    measure(c, "layer norm", norm, &[&[128, 384], &[384], &[384]], false)?;
    measure(c, "gelu", Unary::Gelu, &[&[128, 384]], false)?;
    c.final_summary();
    Ok(())
}
