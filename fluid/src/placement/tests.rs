//! Each rule of placement, on accelerators that exist only as these registered kernels.

use std::marker::PhantomData;
use std::sync::Arc;

use phi::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use phi::ops::*;
use phi::registry::KernelDef;
use phi::{Backend, DType, DenseTensor, DeviceContext, Fact, Result};

use crate::ir::{Graph, Origin, ValueId};
use crate::lower::Target;
use crate::testing::target;

/// With `FUSSY`, it takes only matrices.
struct Listed<T, const FUSSY: bool = false>(PhantomData<fn(T)>);

impl<T: Op, const FUSSY: bool> Prepare for Listed<T, FUSSY> {
    type Op = T;

    fn supports(_: &T, context: &PrepareContext) -> Result<(), Decline> {
        require(!FUSSY || context.inputs[0].rank() == Some(2), "it is not a matrix")
    }

    fn prepare(_: &T, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(PhantomData))
    }
}

impl<T: 'static, const FUSSY: bool> Kernel for Listed<T, FUSSY> {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl<T: 'static, const FUSSY: bool> Launch for Listed<T, FUSSY> {
    fn run(&self, _: &DeviceContext, _: &[&DenseTensor], _: &mut [DenseTensor]) -> Result<()> {
        phi::bail!(Fatal, "this kernel is only listed")
    }
}

const F32: &[DType] = &[DType::F32];
inventory::submit! { KernelDef::new::<Listed<Unary>>("map", Backend::Gpu, F32) }
inventory::submit! { KernelDef::new::<Listed<Binary>>("zip", Backend::Gpu, DType::ALL) }
inventory::submit! { KernelDef::new::<Listed<MatMul>>("gemm", Backend::Gpu, F32) }
inventory::submit! { KernelDef::new::<Listed<Softmax, true>>("library", Backend::GpuDnn, F32) }
inventory::submit! { KernelDef::new::<Listed<Softmax>>("own", Backend::Gpu, F32) }
inventory::submit! { KernelDef::new::<Listed<Softmax, true>>("primitives", Backend::Kps, F32) }
inventory::submit! { KernelDef::new::<Listed<Softmax>>("own", Backend::Xpu, F32) }

const SOFTMAX: Softmax = Softmax { axis: -1, log: false };
/// No accelerator here has a kernel for it.
const CUMSUM: CumSum = CumSum { axis: 0, exclusive: false, reverse: false };

impl Graph {
    fn input(&mut self, dtype: DType, rank: usize) -> ValueId {
        self.add_input("x", Fact::new(dtype, vec![None; rank]))
    }

    fn then(&mut self, op: impl Op, inputs: &[ValueId]) -> ValueId {
        self.append(Arc::new(op), inputs, Origin::default()).unwrap()[0]
    }
}

fn placed<const N: usize>(target: &Target, build: impl Fn(&mut Graph) -> [ValueId; N]) -> String {
    let mut graph = Graph::default();
    graph.outputs = build(&mut graph).map(|output| ("y".into(), output)).into();
    let listing = super::place(&mut graph, target).and_then(|()| graph.verify()).map(|()| graph.to_string());
    listing.unwrap_or_else(|error| error.to_string())
}

#[test]
fn a_library_backend_falls_back_to_its_devices_own_and_then_to_the_cpu() {
    let softmaxes = |graph: &mut Graph| {
        [(DType::F32, 2), (DType::F32, 1), (DType::F64, 2)].map(|(dtype, rank)| {
            let x = graph.input(dtype, rank);
            graph.then(SOFTMAX, &[x])
        })
    };
    insta::assert_snapshot!(["gpu:0", "xpu:1"].map(|place| placed(&target(place), softmaxes)).join("\n"));
}

#[test]
fn a_value_is_copied_once_however_many_read_it() {
    insta::assert_snapshot!(placed(&target("gpu:0"), |graph| {
        let x = graph.input(DType::F32, 2);
        let relu = graph.then(Unary::Relu, &[x]);
        let [sums, flat] = [graph.then(CUMSUM, &[relu]), graph.then(Flatten { first: 0, last: 1 }, &[relu])];
        [relu, graph.then(CUMSUM, &[flat]), graph.then(MatMul::default(), &[sums, sums])]
    }));
}

#[test]
fn the_program_returns_to_the_device_only_for_a_heavy_operator() {
    insta::assert_snapshot!(placed(&target("gpu:0"), |graph| {
        let x = graph.input(DType::F32, 2);
        let sums = graph.then(CUMSUM, &[x]);
        let [light, on_the_way] = [Unary::Tanh, Unary::Relu].map(|op| graph.then(op, &[sums]));
        [light, graph.then(MatMul::default(), &[on_the_way, on_the_way])]
    }));
}

#[test]
fn shapes_and_attributes_stay_on_the_host() {
    insta::assert_snapshot!(placed(&Target { allows_fallback: false, ..target("gpu:0") }, |graph| {
        let (x, given) = (graph.input(DType::F32, 2), graph.input(DType::I64, 1));
        let relu = graph.then(Unary::Relu, &[x]);
        let shape = graph.then(ShapeOf(DType::I64), &[relu]);
        let [same, computed] = [shape, given].map(|extents| graph.then(Binary::Maximum, &[extents, extents]));
        [same, given, computed].map(|shape| graph.then(Reshape, &[relu, shape]))
    }));
}

#[test]
fn declared_places_get_data_nodes() {
    insta::assert_snapshot!(placed(&target("gpu:0"), |graph| {
        ["gpu:0", "cpu", "gpu_pinned", "npu:1"].map(|place| {
            let x = graph.input(DType::F32, 1);
            graph[x].place = place.parse().ok();
            graph.then(Unary::Relu, &[x])
        })
    }));
}

#[test]
fn fallbacks_can_be_asked_for_and_forbidden() {
    let both = |graph: &mut Graph| {
        let x = graph.input(DType::F32, 1);
        [graph.then(Unary::Relu, &[x]), graph.then(CUMSUM, &[x])]
    };
    let listed = Target { black_list: vec!["relu".into()], ..target("gpu:0") };
    insta::assert_snapshot!(
        placed(&listed, both) + &placed(&Target { allows_fallback: false, ..listed }, both)
    );
}
