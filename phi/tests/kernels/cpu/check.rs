//! What every case is put through.
//!
//! All the results of a tuned kernel must agree with the reference, on every instruction set that this processor
//! has and in the shapes of AVX-512. They must have the same bits on any number of threads, and when the kernel
//! writes over an operand.

use std::sync::Arc;

use phi::cpu::{CpuContext, Isa, measure_parallel_time};
use phi::kernel::{Kernel, PrepareContext, SpecialiseContext};
use phi::ops::{Epilogue, Op, Role};
use phi::registry::{SelectedKernel, select};
use phi::{DenseTensor, DeviceContext, Fact, Precision};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use crate::cases::{Tolerance, product_operands};

/// The numbers of threads whose results are compared with those of one thread.
const THREAD_COUNTS: [usize; 4] = [2, 3, 16, 64];

/// The tolerance for short sums.
pub const SUM: Tolerance = Tolerance::of_sum(1e-5);
/// The tolerance for convolutions and matrix products with their epilogues.
pub const PRODUCT: Tolerance = Tolerance::of_sum(2e-5);
/// The tolerance for 16-bit products. Rounding errs by about `sqrt(depth / 12) / 32700` of a typical sum,
/// which is 2e-4 for the longest group. The worst of many sums is some five times that, and an epilogue may scale it.
pub const INT16: Tolerance = Tolerance::of_sum(2e-3);

/// An operator with its operands.
pub struct Case {
    op: Arc<dyn Op>,
    inputs: Vec<DenseTensor>,
    /// The operands whose values are known when the kernel is prepared. Of the others only the ranks are.
    constants: Vec<usize>,
    precision: Precision,
    /// Whether an instruction set other than the model of AVX-512 may leave the case to the reference kernel.
    may_be_declined: bool,
}

/// What a kernel computed on one instruction set.
pub struct Outcome {
    pub isa: Isa,
    pub results: Vec<DenseTensor>,
}

impl Case {
    pub fn new(op: impl Op, inputs: impl Into<Vec<DenseTensor>>) -> Self {
        Self {
            op: Arc::new(op),
            inputs: inputs.into(),
            constants: Vec::new(),
            precision: Precision::Exact,
            may_be_declined: false,
        }
    }

    /// A product by constant weights, with random operands. `op` makes the operator for an epilogue.
    pub fn product<T: Op>(
        op: impl Fn(Epilogue) -> T,
        epilogue: Epilogue,
        x: &[usize],
        weights: &[usize],
        depth: usize,
    ) -> Result<Self, TestCaseError> {
        let inputs = product_operands(&op(Epilogue::default()), epilogue, x, weights, depth)?;
        Ok(Self::new(op(epilogue), inputs).with_constants(&[1]))
    }

    pub fn with_constants(self, constants: &[usize]) -> Self {
        Self { constants: constants.to_vec(), ..self }
    }

    pub fn in_fast_precision(self) -> Self {
        Self { precision: Precision::Fast, ..self }
    }

    pub fn where_a_kernel_takes_it(self) -> Self {
        Self { may_be_declined: true, ..self }
    }

    /// The name of the kernel that takes the case on the model of AVX-512, which every processor can run.
    pub fn kernel_on_model(&self) -> phi::Result<&'static str> {
        self.kernel_on(Isa::WIDE_PORTABLE)
    }

    pub fn kernel_on(&self, isa: Isa) -> phi::Result<&'static str> {
        Ok(self.select(isa)?.info.name)
    }

    /// Checks a kernel whose floats may be rounded otherwise than the reference's.
    pub fn agrees_within(&self, tolerance: Tolerance) -> TestCaseResult {
        let wanted = self.reference()?;
        for Outcome { isa, results } in self.outcomes()? {
            for (index, (got, want)) in results.iter().zip(&wanted).enumerate() {
                let what = format_args!("result {index} of {:?} on {isa}", self.op);
                prop_assert_eq!(got.dims(), want.dims(), "{}", what);
                if want.dtype().is_integer() {
                    prop_assert!(got.bytes()? == want.bytes()?, "{what} differs");
                } else {
                    tolerance.check(floats(got)?, floats(want)?, what)?;
                }
            }
        }
        Ok(())
    }

    /// Checks a kernel whose results must have the reference's very bits.
    pub fn agrees_exactly(&self) -> TestCaseResult {
        let wanted = self.reference()?;
        for Outcome { isa, results } in self.outcomes()? {
            prop_assert!(
                same_bits(&results, &wanted)?,
                "{:?} of {:?} differs on {isa}",
                self.op,
                self.inputs
            );
        }
        Ok(())
    }

    /// Checks a case that is too large for the reference kernel: it has work for this many threads, and no
    /// number of threads changes its results.
    pub fn divides_between(&self, threads: usize) -> TestCaseResult {
        let isa = CpuContext::detect()?.isa();
        let kernel = self.prepare(isa)?;
        self.run_in_every_way(&kernel, isa)?;
        let (results, parallel_time) = measure_parallel_time(|| self.run(&kernel, isa, threads, &[]));
        results?;
        prop_assert!(
            !parallel_time.is_zero(),
            "{:?} of {:?} has no work for {threads} threads",
            self.op,
            self.inputs
        );
        Ok(())
    }

    /// The tuned kernel's results on each instruction set.
    pub fn outcomes(&self) -> Result<Vec<Outcome>, TestCaseError> {
        let mut outcomes = Vec::new();
        for isa in Isa::available().into_iter().chain([Isa::WIDE_PORTABLE]) {
            // A core that would leave integers aside as no faster can still test them.
            let isa = isa.with_one_multiplier(false);
            if self.may_be_declined && isa != Isa::WIDE_PORTABLE && self.select(isa)?.info.is_reference() {
                continue;
            }
            let results = self.run_in_every_way(&self.prepare(isa)?, isa)?;
            outcomes.push(Outcome { isa, results });
        }
        Ok(outcomes)
    }

    fn reference(&self) -> phi::Result<Vec<DenseTensor>> {
        let inputs: Vec<_> = self.inputs.iter().collect();
        let mut results = self.op.allocate_results(&inputs)?;
        self.op.reference(&inputs, &mut results)?;
        Ok(results.into_vec())
    }

    fn fact(&self, operand: usize) -> Fact {
        let input = &self.inputs[operand];
        if self.constants.contains(&operand) {
            Fact::from(input.clone())
        } else {
            Fact::new(input.dtype(), input.dims().iter().map(|_| None))
        }
    }

    fn select(&self, isa: Isa) -> phi::Result<SelectedKernel> {
        let facts: Vec<_> = (0..self.inputs.len()).map(|operand| self.fact(operand)).collect();
        let facts: Vec<_> = facts.iter().collect();
        let device = DeviceContext::host(CpuContext::new(isa, 1));
        select(&self.op, &PrepareContext { inputs: &facts, device: &device }, self.precision)
    }

    fn prepare(&self, isa: Isa) -> Result<Arc<dyn Kernel>, TestCaseError> {
        let selected = self.select(isa)?;
        prop_assert!(!selected.info.is_reference(), "no tuned kernel: {:?}", selected.refusals);
        Ok(selected.kernel)
    }

    /// The results of one thread, once those of more threads, and those written in place, have proved the same.
    fn run_in_every_way(
        &self,
        kernel: &Arc<dyn Kernel>,
        isa: Isa,
    ) -> Result<Vec<DenseTensor>, TestCaseError> {
        let alone = self.run(kernel, isa, 1, &[])?;
        for threads in THREAD_COUNTS {
            let shared = self.run(kernel, isa, threads, &[])?;
            prop_assert!(same_bits(&shared, &alone)?, "{threads} threads change {:?} on {isa}", self.op);
        }
        for (operand, input) in self.inputs.iter().enumerate() {
            let is_like_result = input.dtype() == alone[0].dtype() && input.dims() == alone[0].dims();
            if !is_like_result || !kernel.may_overwrite(operand) {
                continue;
            }
            // A tensor that is given twice, as in `x * x`, is overwritten as both operands.
            let overwritten: Vec<_> =
                (0..self.inputs.len()).filter(|&other| self.inputs[other].aliases(input)).collect();
            for threads in [1, 3] {
                let in_place = self.run(kernel, isa, threads, &overwritten)?;
                prop_assert!(
                    same_bits(&in_place, &alone)?,
                    "overwriting {operand} changes {:?} on {isa}",
                    self.op
                );
            }
        }
        Ok(alone)
    }

    /// Specialises and runs a kernel, and gives it no more data at each step than the executor has to.
    fn run(
        &self,
        kernel: &Arc<dyn Kernel>,
        isa: Isa,
        threads: usize,
        overwritten: &[usize],
    ) -> phi::Result<Vec<DenseTensor>> {
        let device = DeviceContext::host(CpuContext::new(isa, threads).with_own_scratch());
        let mut results = self.op.allocate_results(&self.inputs.iter().collect::<Vec<_>>())?.into_vec();
        for result in results.iter_mut().filter(|result| result.has_data()) {
            // These bytes are NaN in every floating-point type, so an element that is not written shows.
            result.bytes_mut()?.fill(0xff);
        }
        if let Some(&operand) = overwritten.first() {
            results[0] = self.inputs[operand].deep_copy()?;
        }

        let attributes = self.inputs_with_data_if(|operand| self.op.role(operand) == Role::Attribute);
        let attributes: Vec<_> = attributes.iter().collect();
        let result_shapes: Vec<_> = results.iter().map(DenseTensor::without_data).collect();
        let context = SpecialiseContext { inputs: &attributes, outputs: &result_shapes, device: &device };
        let launch = kernel.clone().specialise(&context)?;

        let inputs = self
            .inputs_with_data_if(|operand| !kernel.is_prepacked(operand) && !overwritten.contains(&operand));
        launch.run(&device, &inputs.iter().collect::<Vec<_>>(), &mut results)?;
        Ok(results)
    }

    fn inputs_with_data_if(&self, has_data: impl Fn(usize) -> bool) -> Vec<DenseTensor> {
        let mut inputs = self.inputs.clone();
        for (operand, input) in inputs.iter_mut().enumerate() {
            if !has_data(operand) {
                *input = input.without_data();
            }
        }
        inputs
    }
}

/// The elements of a `float32` tensor, or the parts of a `complex64` one.
fn floats(tensor: &DenseTensor) -> phi::Result<&[f32]> {
    Ok(bytemuck::cast_slice(tensor.bytes()?))
}

fn same_bits(first: &[DenseTensor], second: &[DenseTensor]) -> phi::Result<bool> {
    for (first, second) in first.iter().zip(second) {
        if first.bytes()? != second.bytes()? {
            return Ok(false);
        }
    }
    Ok(true)
}
