//! The text form of a scheduled program: each step with its place, its stream and what it waits for.

use std::fmt;

use phi::{Place, Printable};

use super::schedule::Schedule;
use crate::lower::{LoweredProgram, Operand};

pub(super) struct Listing<'a> {
    pub program: &'a LoweredProgram,
    pub schedule: &'a Schedule,
    /// The place of the steps that are not on the host.
    pub place: &'a Place,
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (stage, waits) in self.schedule.stages.iter().zip(&self.schedule.waits.before_stage) {
            if stage.steps.start > 0 {
                writeln!(f, "plan{}", self.after(waits))?;
            }
            for index in stage.steps.clone() {
                self.write_step(f, index)?;
            }
        }
        writeln!(f, "return {}", join(self.program.outputs.iter().map(|output| name(&output.fetched))))
    }
}

impl Listing<'_> {
    fn write_step(&self, f: &mut fmt::Formatter<'_>, index: usize) -> fmt::Result {
        let step = &self.program.steps[index];
        let results = join(step.outputs.clone().map(|slot| format!("%{slot}")));
        let operands = join(step.inputs.iter().map(name));
        write!(f, "{results} = {}({operands})", step.op.name())?;
        match self.program.stream_name(step) {
            Some(stream) => write!(f, " on {} {}", self.place, Printable(stream))?,
            None => write!(f, " on {}", Place::Cpu)?,
        }
        writeln!(f, "{}", self.after(&self.schedule.waits.before_step[index]))?;

        for block in step.blocks.iter() {
            for line in block.to_string().lines() {
                writeln!(f, "    {line}")?;
            }
        }
        Ok(())
    }

    /// The words for a wait on these steps, each of which goes by its first result.
    fn after(&self, steps: &[usize]) -> String {
        if steps.is_empty() {
            return String::new();
        }
        let names = steps.iter().map(|&step| format!("%{}", self.program.steps[step].outputs.start));
        format!(", after {}", join(names))
    }
}

fn name(operand: &Operand) -> String {
    match operand {
        Operand::Slot(slot) => format!("%{slot}"),
        Operand::Constant(tensor) if tensor.place().is_accelerator() => {
            format!("{tensor:?} @{}", tensor.place())
        }
        Operand::Constant(tensor) => format!("{tensor:?}"),
    }
}

fn join(names: impl Iterator<Item = String>) -> String {
    names.collect::<Vec<_>>().join(", ")
}
