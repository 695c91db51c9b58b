//! Each GPU kernel agrees with the reference. They are skipped without a GPU, real or stand-in, unless
//! `OARLOCK_TEST_GPU` insists on one. `cargo xtask test` runs them with and without the libraries.

use std::sync::{Arc, LazyLock};

use phi::Precision;
use phi::device::{Priority, Stream};
use phi::kernel::PrepareContext;
use phi::ops::*;
use phi::registry::select as select_kernel;
use phi::{ContextPool, DType, DenseTensor, DeviceContext, Fact, Layout, Place};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use crate::cases::*;

const LAYOUTS: &[Layout] = &[Layout::Nchw, Layout::Nchw, Layout::Nhwc];
/// Each activation is a compilation, so products get a few.
const FEW_ACTIVATIONS: [Option<Unary>; 2] = [None, Some(Unary::HardSwish)];

static GPU: LazyLock<Option<DeviceContext>> = LazyLock::new(|| {
    let found = ContextPool::global().get(&Place::Gpu(0));
    if std::env::var_os("OARLOCK_TEST_GPU").is_some() { Some(found.unwrap()) } else { found.ok() }
});

fn on_gpu(gpu: &DeviceContext, op: &Arc<dyn Op>, inputs: &[&DenseTensor]) -> phi::Result<Vec<DenseTensor>> {
    let facts: Vec<_> = inputs.iter().map(|input| Fact::sized(input.dtype(), input.dims())).collect();
    let choice = select_kernel(
        op,
        &PrepareContext { inputs: &facts.iter().collect::<Vec<_>>(), device: gpu },
        Precision::Exact,
    )?;
    let place = |operand| if op.role(operand) == Role::Data { gpu.place() } else { &Place::Cpu };
    let operands = (0..)
        .zip(inputs)
        .map(|(operand, input)| input.at(place(operand), None))
        .collect::<phi::Result<Vec<_>>>()?;
    let mut outputs = Vec::new();
    for mut result in op.allocate_results(inputs)? {
        result.bytes_mut()?.fill(0xff);
        outputs.push(result.copy_to(gpu.place(), None)?);
    }
    let stream = Stream::new(gpu.device().unwrap(), Priority::Normal)?;
    if outputs.iter().any(|output| output.numel() > 0) {
        choice.run_once(
            &gpu.clone().with_stream(stream.clone()),
            &operands.iter().collect::<Vec<_>>(),
            &mut outputs,
        )?;
    }
    stream.synchronize()?;
    outputs.iter().map(|output| output.copy_to(&Place::Cpu, None)).collect()
}

fn agrees(op: impl Op, inputs: &[DenseTensor]) -> TestCaseResult {
    let Some(gpu) = &*GPU else { return Ok(()) };
    let (op, inputs): (Arc<dyn Op>, Vec<_>) = (Arc::new(op), inputs.iter().collect());
    let wanted = op.evaluate(&inputs).map_err(|error| TestCaseError::reject(error.to_string()))?;
    for (got, want) in on_gpu(gpu, &op, &inputs)?.into_iter().zip(wanted) {
        if matches!(want.dtype(), DType::F32 | DType::F64) {
            assert_close(
                got.cast(DType::F32)?.data()?,
                want.cast(DType::F32)?.data()?,
                2e-5,
                format_args!("{op:?}"),
            )?;
        } else {
            prop_assert!(got.bytes()? == want.bytes()?, "{op:?} on {inputs:?}");
        }
    }
    Ok(())
}

fn typed(dims: &[usize], size: f32, dtype: DType) -> DenseTensor {
    noise(dims, size).cast(dtype).unwrap()
}

fn list(values: &[i64]) -> DenseTensor {
    DenseTensor::from_slice(&[values.len()], values).unwrap()
}

fn short_epilogue() -> impl Strategy<Value = Epilogue> {
    (epilogue(), select(&FEW_ACTIVATIONS))
        .prop_map(|(epilogue, activation)| Epilogue { activation, ..epilogue })
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn convolution(
        [batch, height, width, inputs, outputs] in [1..3_usize, 1..12, 1..14, 1..6, 1..72], groups in select(&[1, 1, 3]),
        size in filter_size(), window in window(), layout in select(LAYOUTS), epilogue in short_epilogue(),
    ) {
        let op = |epilogue| Conv2d { window, groups, layout, epilogue };
        let (x, filter) = (layout.arrange([batch, inputs * groups, height, width]), [outputs * groups, inputs, size[0], size[1]]);
        agrees(op(epilogue), &product_operands(&op(Epilogue::default()), epilogue, &x, &filter, inputs * size[0] * size[1])?)?;
    }

    #[test]
    fn depthwise_convolution(
        [batch, height, width, groups, copies] in [1..3_usize, 1..12, 1..20, 2..20, 1..3],
        size in filter_size(), window in window(), layout in select(LAYOUTS), epilogue in short_epilogue(),
    ) {
        let op = |epilogue| Conv2d { window, groups, layout, epilogue };
        let (x, filter) = (layout.arrange([batch, groups, height, width]), [groups * copies, 1, size[0], size[1]]);
        agrees(op(epilogue), &product_operands(&op(Epilogue::default()), epilogue, &x, &filter, size[0] * size[1])?)?;
    }

    #[test]
    fn transposed_convolution(
        [batch, height, width, inputs, outputs, groups] in [1..3_usize, 1..9, 1..9, 1..6, 1..6, 1..3], size in filter_size(),
        output_padding in [0..2_u32, 0..2], window in window(), layout in select(LAYOUTS), epilogue in short_epilogue(),
    ) {
        let op = |epilogue| Conv2dTranspose { window, output_padding, output_size: None, groups, layout, epilogue };
        let (x, filter) = (layout.arrange([batch, inputs * groups, height, width]), [inputs * groups, outputs, size[0], size[1]]);
        agrees(op(epilogue), &product_operands(&op(Epilogue::default()), epilogue, &x, &filter, inputs * 4)?)?;
    }

    #[test]
    fn product(
        [rows, depth, columns] in [1..80_usize, 0..40, 1..80], transpose: [bool; 2], epilogue in short_epilogue(),
        batches in select(vec![[vec![], vec![]], [vec![3], vec![]], [vec![], vec![2]], [vec![2, 3], vec![2, 3]], [vec![2, 1], vec![3]]]),
    ) {
        let oriented = |[a, b]: [usize; 2], operand: usize| [&batches[operand][..], &if transpose[operand] { [b, a] } else { [a, b] }].concat();
        let op = |epilogue| MatMul { transpose, epilogue };
        let (left, right) = (oriented([rows, depth], 0), oriented([depth, columns], 1));
        agrees(op(epilogue), &product_operands(&op(Epilogue::default()), epilogue, &left, &right, depth.max(1))?)?;
    }

    #[test]
    fn product_with_a_residual_that_broadcasts(left in dims(1..3), residual in dims(0..4)) {
        let (depth, epilogue) = (left[left.len() - 1], Epilogue { bias: true, residual: true, ..Epilogue::default() });
        let operands = [noise(&left, 1.0), noise(&[depth, 1], 1.0), noise(&[1], 1.0), noise(&residual, 1.0)];
        agrees(MatMul { epilogue, ..MatMul::default() }, &operands)?;
    }

    #[test]
    fn pooling(
        [batch, channels, height, width] in [1..3_usize, 1..5, 4..40, 4..40], size in [2..8_u32, 2..8], window in window(), ceil: bool,
        adaptive in 0..5_u32, layout in select(LAYOUTS), pooling in select(&[Pooling::Max, Pooling::Average, Pooling::AverageWithPadding]),
    ) {
        let sliding = PoolRegion::Sliding { size, window: Window { dilation: [1; 2], ..window }, ceil };
        let region = if adaptive < 2 { PoolRegion::Adaptive([1 + adaptive * 2, 1 + adaptive]) } else { sliding };
        agrees(Pool2d { pooling, region, layout }, &[noise(&layout.arrange([batch, channels, height, width]), 1.0)])?;
    }

    #[test]
    fn resizing(
        image in [1..3_usize, 1..12, 1..12, 1..12], scale in [0.5..3_f32, 0.5..3.0], align_corners: bool, layout in select(LAYOUTS),
        sampling in select(&[Sampling::Nearest, Sampling::Bilinear, Sampling::BilinearHalfPixel]),
    ) {
        agrees(Interpolate { sampling, align_corners, scale: Some(scale), layout }, &[noise(&image, 1.0)])?;
    }

    #[test]
    fn chains(dims in dims(0..4), kept: [[bool; 3]; 2], dtype in select(&[DType::F32, DType::I8, DType::I64])) {
        let operand = |kept: [bool; 3], size| typed(&dims.iter().zip(kept).map(|(&n, kept)| if kept { n } else { 1 }).collect::<Vec<_>>(), size, dtype);
        let links: Vec<(Arc<dyn Op>, _)> = vec![
            (Arc::new(Binary::Maximum), vec![0, 1]),
            (Arc::new(Compare::Less), vec![1, 0]),
            (Arc::new(Cast(dtype)), vec![3]),
            (Arc::new(Scale { scale: 3.0, bias: 2.0 }), vec![4]),
            (Arc::new(Binary::Multiply), vec![2, 5]),
            (Arc::new(Binary::Minimum), vec![6, 1]),
            (Arc::new(Binary::Subtract), vec![7, 0]),
            (Arc::new(Binary::Divide), vec![8, 5]),
            (Arc::new(Binary::Add), vec![9, 4]),
        ];
        agrees(Chain(links), &[operand(kept[0], 100.0), operand(kept[1], 30.0)])?;
    }

    #[test]
    fn lines(
        dims in select(vec![vec![], vec![5], vec![3, 40], vec![2, 1100], vec![1100, 2], vec![9, 33, 3], vec![2, 3, 4]]), axis in -1..1_i64,
        flags: [bool; 2], dtype in select(&[DType::F32, DType::I32]),
        reduction in select(&[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min, Reduction::Product]),
    ) {
        let x = [typed(&dims, if dtype.is_float() { 1.0 } else { 9.0 }, dtype)];
        agrees(ArgExtreme { largest: flags[0], axis, keep_dims: flags[1] }, &x)?;
        agrees(CumSum { axis, exclusive: flags[0], reverse: flags[1] }, &x)?;
        if dtype.is_float() || reduction != Reduction::Mean {
            agrees(Reduce { reduction, axes: if flags[0] { vec![axis] } else { vec![0, -1] }, keep_dims: flags[1] }, &x)?;
        }
        agrees(Softmax { axis, log: flags[0] }, &[noise(&dims, 50.0)])?;
        if let Some(last) = dims.last().filter(|&&last| last > 2).map(std::slice::from_ref) {
            let operands = [noise(&dims, 1.0), noise(last, 1.0), noise(last, 2.0)];
            agrees(LayerNorm { axis: -1, epsilon: 1e-5, scale: flags[0], shift: true }, &operands[..2 + usize::from(flags[0])])?;
        }
    }

    #[test]
    fn movement(
        dims in dims(3..4), order in Just(vec![0, 1, 2]).prop_shuffle(), axis in 0..3_i64, [start, end] in [-9..9_i64, -9..9],
        step in select(&[1, 2, -1, -3]), dtype in select(&[DType::U8, DType::F32, DType::C128]),
    ) {
        let x = typed(&dims, 100.0, dtype);
        agrees(Transpose(order), std::slice::from_ref(&x))?;
        agrees(Concat { axis }, &[x.clone(), typed(&dims, 50.0, dtype), x.clone()])?;
        agrees(Split { axis, sections: Sections::Sized(vec![Some(1), None]) }, std::slice::from_ref(&x))?;
        agrees(Slice { axes: vec![axis], dropped: vec![] }, &[x.clone(), list(&[start]), list(&[end]), list(&[step])])?;
        agrees(Expand, &[x.reshaped(&[dims[0], 1, dims[1] * dims[2]])?, list(&[2, -1, 3, -1])])?;
        let shard = (start > 0).then_some((start, None));
        agrees(Embedding { padding: Some(end), shard }, &[typed(&[9, dims[0]], 100.0, dtype), list(&[0, 8, end, 3])])?;
    }
}

#[test]
fn every_function_is_accurate() -> TestCaseResult {
    let values: Vec<_> = (-400..400).map(|step| step as f32 / 20.0).chain([1e30, -1e30, f32::NAN]).collect();
    let x = [DenseTensor::from_slice(&[values.len()], &values)?];
    for &op in ACTIVATIONS.iter().chain(&[Unary::Exp, Unary::Log, Unary::Sqrt, Unary::Rsqrt]) {
        agrees(op, &x)?;
    }
    agrees(Binary::Power, &[x[0].cast(DType::F64)?, DenseTensor::from_slice(&[], &[3.0_f64])?])
}

#[test]
fn bad_data_is_an_error() {
    let Some(gpu) = &*GPU else { return };
    let failure = |op: Arc<dyn Op>, inputs: [DenseTensor; 2]| {
        on_gpu(gpu, &op, &inputs.each_ref()).unwrap_err().message().to_owned()
    };
    let lookup = Arc::new(Embedding { padding: None, shard: None });
    assert_eq!(failure(lookup, [noise(&[4, 2], 1.0), list(&[1, 4])]), "index 4 is outside a table of 4 rows");
    assert_eq!(
        failure(Arc::new(Binary::Divide), [list(&[7]), list(&[1, 0])]),
        "integer division of 7 by zero"
    );
}

/// `cargo xtask test` gives this one NVIDIA's own compiler.
#[test]
fn every_kernel_compiles() {
    let Ok(architectures) = std::env::var("OARLOCK_TEST_ARCHITECTURES") else { return };
    for architecture in architectures.split(',') {
        let compiler = phi::cuda::Compiler::new(architecture.parse().unwrap()).unwrap();
        for source in phi::cuda::sources() {
            let image =
                compiler.compile(&source.text()).unwrap_or_else(|error| panic!("{}: {error}", source.name()));
            assert!(image.starts_with(b"\x7fELF"), "{} is not a cubin", source.name());
        }
    }
}
