//! Times each tuned kernel on one thread, for each instruction set.
//!
//! For products, an element of throughput is a floating-point operation. For the rest it is an element of the result.

use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use phi::cpu::{CpuContext, Isa};
use phi::kernel::{PrepareContext, SpecialiseContext};
use phi::ops::*;
use phi::registry::select;
use phi::{DType, DenseTensor, DeviceContext, Fact, Layout, Precision, Result, Scalar};

/// A `float32` tensor with a repeating pattern of small values.
fn patterned(dims: &[usize]) -> Result<DenseTensor> {
    let values = (0..).map(|index| Scalar::Float(f64::from(index % 13) / 13.0 - 0.4));
    DenseTensor::from_scalars(DType::F32, dims, values)
}

struct Suite(Criterion);

impl Suite {
    /// Times an operator whose operands have these extents, and are all computed at run time.
    fn computed(&mut self, name: &str, op: impl Op, shapes: &[&[usize]]) -> Result<()> {
        let operands = shapes.iter().map(|dims| patterned(dims)).collect::<Result<Vec<_>>>()?;
        let facts: Vec<_> = shapes.iter().map(|dims| Fact::sized(DType::F32, dims)).collect();
        self.measure(name, Arc::new(op), &operands, &facts)
    }

    /// Times a product by constant weights.
    fn product(&mut self, name: &str, op: impl Op, x: &[usize], weights: &[usize]) -> Result<()> {
        let weights = patterned(weights)?;
        let facts = [Fact::sized(DType::F32, x), Fact::from(weights.clone())];
        self.measure(name, Arc::new(op), &[patterned(x)?, weights], &facts)
    }

    /// Times only what every call pays for: the kernel is prepared and specialised before.
    fn measure(
        &mut self,
        name: &str,
        op: Arc<dyn Op>,
        operands: &[DenseTensor],
        facts: &[Fact],
    ) -> Result<()> {
        let inputs: Vec<_> = operands.iter().collect();
        let facts: Vec<_> = facts.iter().collect();
        let mut outputs = op.allocate_results(&inputs)?;
        let operations_per_element = (2 * op.multiply_adds(&inputs) as u64).max(1);
        let mut group = self.0.benchmark_group(name);
        group.throughput(Throughput::Elements(outputs[0].numel() as u64 * operations_per_element));
        for isa in Isa::available() {
            let device = DeviceContext::host(CpuContext::new(isa, 1).with_own_scratch());
            let kernel =
                select(&op, &PrepareContext { inputs: &facts, device: &device }, Precision::Exact)?.kernel;
            let launch = kernel.specialise(&SpecialiseContext {
                inputs: &inputs,
                outputs: &outputs,
                device: &device,
            })?;
            // The first run reports any error, and allocates the scratch.
            launch.run(&device, &inputs, &mut outputs)?;
            group.bench_function(isa.name(), |bencher| {
                bencher.iter(|| launch.run(&device, &inputs, &mut outputs))
            });
        }
        group.finish();
        Ok(())
    }
}

fn window(stride: u32) -> Window {
    Window { stride: [stride; 2], dilation: [1; 2], padding: Padding::Same }
}

fn conv(stride: u32, groups: usize) -> Conv2d {
    Conv2d { window: window(stride), groups, layout: Layout::Nhwc, epilogue: Epilogue::default() }
}

fn products(suite: &mut Suite) -> Result<()> {
    suite.product("linear 128x384x1536", MatMul::default(), &[128, 384], &[384, 1536])?;
    suite.computed("attention 12x128x32x128", MatMul::default(), &[&[12, 128, 32], &[12, 32, 128]])?;
    suite.product("conv 1x1 16-32", conv(1, 1), &[1, 160, 160, 16], &[32, 16, 1, 1])?;
    suite.product("conv 1x1 240-240", conv(1, 1), &[1, 12, 80, 240], &[240, 240, 1, 1])?;
    suite.product("conv 3x3 stem", conv(2, 1), &[1, 320, 320, 3], &[16, 3, 3, 3])?;
    suite.product("conv 3x3 96-24", conv(1, 1), &[1, 80, 80, 96], &[24, 96, 3, 3])?;
    suite.product("conv 3x3 256-256", conv(1, 1), &[1, 14, 14, 256], &[256, 256, 3, 3])?;
    suite.product("depthwise 3x3", conv(1, 64), &[1, 24, 160, 64], &[64, 1, 3, 3])?;
    suite.product("depthwise 5x5", conv(1, 240), &[1, 12, 80, 240], &[240, 1, 5, 5])?;
    let transposed = Conv2dTranspose {
        window: window(2),
        output_padding: [0; 2],
        output_size: None,
        groups: 1,
        layout: Layout::Nhwc,
        epilogue: Epilogue::default(),
    };
    suite.product("transposed 2x2", transposed, &[1, 80, 80, 24], &[24, 24, 2, 2])
}

fn light_kernels(suite: &mut Suite) -> Result<()> {
    let region = PoolRegion::Sliding { size: [3; 2], window: window(2), ceil: false };
    let max_pool = Pool2d { pooling: Pooling::Max, region, layout: Layout::Nhwc };
    suite.computed("max pool 3x3", max_pool, &[&[1, 112, 112, 64]])?;
    suite.computed("softmax", Softmax { axis: -1, log: false }, &[&[40, 6625]])?;
    let layer_norm = LayerNorm { axis: -1, epsilon: 1e-5, scale: true, shift: true };
    suite.computed("layer norm", layer_norm, &[&[128, 384], &[384], &[384]])?;
    suite.computed("gelu", Unary::Gelu, &[&[128, 384]])?;
    suite.computed("transpose", Transpose(vec![0, 2, 1]), &[&[1, 3136, 64]])?;
    suite.computed("concat", Concat { axis: -1 }, &[&[3136, 24], &[3136, 40]])
}

fn main() -> Result<()> {
    let criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(250))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();
    let mut suite = Suite(criterion);
    products(&mut suite)?;
    light_kernels(&mut suite)?;
    suite.0.final_summary();
    Ok(())
}
