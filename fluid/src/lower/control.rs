//! The kernel of a loop or a branch. [`Control`](crate::ir::Control) describes its operands.

use std::sync::Arc;

use phi::kernel::{Kernel, Launch, SpecialiseContext};
use phi::registry::{KernelInfo, SelectedKernel};
use phi::{Backend, DenseTensor, DeviceContext, Place, Precision, Result, enforce_eq};

use super::program::Block;

/// The kernel that runs these blocks.
pub(super) fn control_kernel(blocks: Arc<[Box<dyn Block>]>) -> SelectedKernel {
    let info = KernelInfo { name: "blocks", backend: Backend::Any, precision: Precision::Exact };
    SelectedKernel { kernel: Arc::new(ControlKernel { blocks }), info, refusals: Vec::new() }
}

struct ControlKernel {
    blocks: Arc<[Box<dyn Block>]>,
}

impl Kernel for ControlKernel {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn allocates_results(&self) -> bool {
        true
    }
}

impl Launch for ControlKernel {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let threads = context.cpu().threads();
        let mut condition = holds(inputs[0])?;
        let arguments = &inputs[1..];

        if let [then, otherwise] = &*self.blocks {
            let (then_arguments, otherwise_arguments) = arguments.split_at(then.program().input_count);
            let results = if condition {
                then.run_block(cloned(then_arguments).collect(), threads)?
            } else {
                otherwise.run_block(cloned(otherwise_arguments).collect(), threads)?
            };
            outputs.clone_from_slice(&results);
            return Ok(());
        }

        // The variables move from step to step, so that the body is their sole holder and can grow them in place.
        let (first_values, invariants) = arguments.split_at(outputs.len());
        let mut variables: Vec<_> = cloned(first_values).collect();
        while condition {
            phi::scope::checkpoint()?;
            variables.extend(cloned(invariants));
            variables = self.blocks[0].run_block(variables, threads)?;
            condition = holds(&variables.remove(0))?;
        }
        outputs.clone_from_slice(&variables);
        Ok(())
    }
}

fn cloned(tensors: &[&DenseTensor]) -> impl Iterator<Item = DenseTensor> {
    tensors.iter().copied().cloned()
}

fn holds(condition: &DenseTensor) -> Result<bool> {
    enforce_eq!(condition.numel(), 1, InvalidArgument, "a condition has the wrong number of elements");
    let on_host = condition.at(&Place::Cpu, None)?;
    Ok(on_host.scalars()?.any(|flag| flag.to_f64() != 0.0))
}
