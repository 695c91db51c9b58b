//! The kernel of a loop or a branch: an executor for each of its blocks.

use std::sync::Arc;

use phi::kernel::{Kernel, Launch, SpecialiseContext};
use phi::registry::SelectedKernel;
use phi::{Backend, DenseTensor, DeviceContext, Place, Result, enforce_eq};

use super::{Executor, Request};

pub(crate) struct Blocks(Arc<[Executor]>);

impl Blocks {
    pub fn kernel(blocks: Arc<[Executor]>) -> SelectedKernel {
        SelectedKernel {
            kernel: Arc::new(Self(blocks)),
            info: phi::registry::KernelInfo {
                name: "blocks",
                backend: Backend::Any,
                precision: phi::Precision::Exact,
            },
            refusals: Vec::new(),
        }
    }
}

impl Kernel for Blocks {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn allocates_results(&self) -> bool {
        true
    }
}

impl Launch for Blocks {
    /// See [`Control`](crate::ir::Control) for the operands. Values stay wherever a block leaves them.
    fn run(&self, _: &DeviceContext, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let run = |block: &Executor, arguments: &[DenseTensor]| {
            block.run(arguments.to_vec(), &mut Request::default())
        };
        let (mut goes_on, mut arguments) =
            (holds(inputs[0])?, inputs[1..].iter().copied().cloned().collect::<Vec<_>>());
        if let [then, otherwise] = &*self.0 {
            let (first, second) = arguments.split_at(then.program.input_count());
            outputs.clone_from_slice(&if goes_on { run(then, first)? } else { run(otherwise, second)? });
            return Ok(());
        }
        while goes_on {
            phi::scope::checkpoint()?;
            let yielded = run(&self.0[0], &arguments)?;
            goes_on = holds(&yielded[0])?;
            arguments[..outputs.len()].clone_from_slice(&yielded[1..]);
        }
        outputs.clone_from_slice(&arguments[..outputs.len()]);
        Ok(())
    }
}

fn holds(condition: &DenseTensor) -> Result<bool> {
    enforce_eq!(condition.numel(), 1, InvalidArgument, "a condition has the wrong number of elements");
    Ok(condition.at(&Place::Cpu, None)?.scalars()?.any(|flag| flag.to_f64() != 0.0))
}
