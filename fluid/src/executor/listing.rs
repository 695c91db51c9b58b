//! The text form of a lowered program: each step with its kernel, its stream and what it waits for.

use std::fmt;

use phi::Printable;

use super::Executor;
use crate::lower::Operand;

impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |operand: &Operand| match operand {
            Operand::Slot(slot) => format!("%{slot}"),
            Operand::Constant(tensor) if tensor.place().is_accelerator() => {
                format!("{tensor:?} @{}", tensor.place())
            }
            Operand::Constant(tensor) => format!("{tensor:?}"),
        };
        let list = |names: &mut dyn Iterator<Item = String>| names.collect::<Vec<_>>().join(", ");
        let events = |steps: &[usize]| {
            list(&mut steps.iter().map(|&step| format!("%{}", self.steps()[step].outputs.start)))
        };
        for (stage, waits) in self.schedule.stages.iter().zip(&self.waits.before_stage) {
            match (stage.steps.start, &waits[..]) {
                (0, _) => {}
                (_, []) => writeln!(f, "plan")?,
                (_, waits) => writeln!(f, "plan, after {}", events(waits))?,
            }
            for index in stage.steps.clone() {
                let (step, waits) = (&self.steps()[index], &self.waits.before_step[index]);
                let (results, operands) = (
                    list(&mut step.outputs.clone().map(|slot| format!("%{slot}"))),
                    list(&mut step.inputs.iter().map(name)),
                );
                let (place, stream) = self.location(step);
                let stream = stream.map_or(String::new(), |stream| format!(" {}", Printable(stream)));
                let after =
                    if waits.is_empty() { String::new() } else { format!(", after {}", events(waits)) };
                writeln!(f, "{results} = {}({operands}) on {place}{stream}{after}", step.op.name())?;
                for block in step.blocks.iter() {
                    block.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
                }
            }
        }
        writeln!(f, "return {}", list(&mut self.program.outputs.iter().map(|output| name(&output.fetched))))
    }
}
