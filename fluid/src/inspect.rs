//! Looking at a model without running it.

use std::path::{Path, PathBuf};

use phi::{Error, Place, Result, error};

use crate::executor::Executor;
use crate::format::weights;
use crate::ir::Graph;
use crate::lower::Target;
use crate::model::{ModelFile, without_panics};
use crate::{Options, TensorSpec, passes};

const LOWERED: &str = "lowered";

/// What a model takes and gives, and how it would run.
#[non_exhaustive]
pub struct Inspection {
    /// The program file that the path led to.
    pub file: PathBuf,
    /// `PIR` or `legacy`.
    pub format: String,
    /// The inputs, in the file's order.
    pub inputs: Vec<TensorSpec>,
    /// The outputs, in order.
    pub outputs: Vec<TensorSpec>,
    /// The number of elements in the weights.
    pub parameter_count: usize,
    /// Why the weights could not be read. Placeholders then stand for them, also in the IR's constants.
    pub weights_error: Option<Error>,
    /// The operators that are left after optimisation, in order. Those of a loop or a branch follow it.
    pub ops: Vec<OpReport>,
    translated: Graph,
    target: Target,
    lowered: String,
}

/// Where an operator runs, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpReport {
    /// The operator, such as `conv2d`.
    pub name: String,
    /// The operator in the model's file that it comes from.
    pub origin: String,
    /// Where it runs.
    pub place: Place,
    /// The kernel that computes it, or `view` if it needs none. Kernels' names may change between releases.
    pub kernel: String,
    /// The stream that it is queued on, unless it runs on the host.
    pub stream: Option<String>,
    /// Whether it runs on the CPU instead of the accelerator that was asked for.
    pub is_fallback: bool,
    /// Why it is a fallback, or else why it has only the reference kernel if a tuned one exists.
    pub reason: Option<String>,
}

/// Reads and prepares a model as [`Model::load`](crate::Model::load) does, but needs no weights.
///
/// It fails with a list of all the unsupported operators, if there are any.
pub fn inspect(path: impl AsRef<Path>, options: &Options) -> Result<Inspection> {
    without_panics(|| {
        let (target, source) = (options.target()?, ModelFile::read(path.as_ref())?);
        let (weights, weights_error) = match source.weights(options) {
            Ok(weights) => (weights, None),
            Err(error) if options.params.is_some() => return Err(error),
            Err(error) => (weights::placeholders(&source.program)?, Some(error)),
        };
        let parameter_count = weights.iter().map(|(_, tensor)| tensor.numel()).sum();
        let (translated, signature, _) = source.translate(&weights)?;
        let executor = source.compile(translated.clone(), &target)?;
        let (ops, lowered, format) =
            (reports(&executor), executor.to_string(), source.program.format.to_string());
        let (file, inputs, outputs) = (source.file, signature.inputs, signature.outputs);
        Ok(Inspection {
            file,
            format,
            inputs,
            outputs,
            parameter_count,
            weights_error,
            ops,
            translated,
            target,
            lowered,
        })
    })
}

fn reports(executor: &Executor) -> Vec<OpReport> {
    let mut reports = Vec::new();
    for step in executor.steps() {
        let declined = step.choice.refusals.last().filter(|_| step.choice.info.is_reference());
        let (place, stream) = executor.location(step);
        reports.push(OpReport {
            name: step.op.name().to_owned(),
            origin: step.origin.to_string(),
            place: place.clone(),
            kernel: if step.op.is_view() && !step.op.has_effects() { "view" } else { step.choice.info.name }
                .to_owned(),
            stream: stream.map(str::to_owned),
            is_fallback: step.origin.fallback.is_some(),
            reason: (step.origin.fallback.as_deref().map(str::to_owned)).or(declined.map(
                |phi::registry::Refusal { kernel, reason }| format!("the {kernel} kernel declined: {reason}"),
            )),
        });
        reports.extend(step.blocks.iter().flat_map(self::reports));
    }
    reports
}

impl Inspection {
    /// The names that [`Self::ir`] takes, in order: `translated`, one for each pass, `optimized`, and
    /// `lowered`, which shows streams and waits. The passes may change between releases.
    pub fn stages() -> Vec<&'static str> {
        let passes = passes::PIPELINE.iter().map(|pass| pass.name);
        ["translated"].into_iter().chain(passes).chain(["optimized", LOWERED]).collect()
    }

    /// The program after a stage, as text for people to read.
    pub fn ir(&self, stage: &str) -> Result<String> {
        Ok(if stage == LOWERED { self.lowered.clone() } else { self.graph_after(stage)?.to_string() })
    }

    /// The program after a stage, in Graphviz's language.
    pub fn dot(&self, stage: &str) -> Result<String> {
        Ok(self.graph_after(stage)?.to_dot())
    }

    fn graph_after(&self, stage: &str) -> Result<Graph> {
        let stages = Self::stages();
        let count = stages.iter().position(|&name| name == stage);
        let count =
            count.ok_or_else(|| error!(InvalidArgument, "{stage:?} is not one of the stages {stages:?}"))?;
        let mut graph = self.translated.clone();
        without_panics(|| {
            passes::run(&mut graph, &passes::PIPELINE[..count.min(passes::PIPELINE.len())], &self.target)
        })?;
        Ok(graph)
    }
}
