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
        let mut arguments: Vec<_> = inputs[1..].iter().copied().cloned().collect();

        if let [then, otherwise] = &*self.blocks {
            let (then_arguments, otherwise_arguments) = arguments.split_at(then.program().input_count);
            let results = if condition {
                then.run_block(then_arguments, threads)?
            } else {
                otherwise.run_block(otherwise_arguments, threads)?
            };
            outputs.clone_from_slice(&results);
            return Ok(());
        }

        while condition {
            phi::scope::checkpoint()?;
            let yielded = self.blocks[0].run_block(&arguments, threads)?;
            condition = holds(&yielded[0])?;
            arguments[..outputs.len()].clone_from_slice(&yielded[1..]);
        }
        outputs.clone_from_slice(&arguments[..outputs.len()]);
        Ok(())
    }
}

fn holds(condition: &DenseTensor) -> Result<bool> {
    enforce_eq!(condition.numel(), 1, InvalidArgument, "a condition has the wrong number of elements");
    let on_host = condition.at(&Place::Cpu, None)?;
    Ok(on_host.scalars()?.any(|flag| flag.to_f64() != 0.0))
}
