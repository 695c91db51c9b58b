//! Looking at a model without running it.

use std::path::{Path, PathBuf};

use phi::{Error, Place, Result, error};

use crate::format::weights;
use crate::ir::Graph;
use crate::model::{Source, without_panics};
use crate::{Options, TensorSpec, passes};

const TRANSLATED: &str = "translated";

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
    /// The operators that are left after optimisation, in order.
    pub ops: Vec<OpReport>,
    translated: Graph,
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
    /// Why it does not have a better kernel or place, if one exists for this operator.
    pub reason: Option<String>,
}

/// Reads and prepares a model as [`Model::load`](crate::Model::load) does, but needs no weights.
///
/// It fails with a list of all the unsupported operators, if there are any.
pub fn inspect(path: impl AsRef<Path>, options: &Options) -> Result<Inspection> {
    without_panics(|| {
        let (context, source) = (options.context()?, Source::read(path.as_ref())?);
        let (weights, weights_error) = match source.weights(options) {
            Ok(weights) => (weights, None),
            Err(error) if options.params.is_some() => return Err(error),
            Err(error) => (weights::placeholders(&source.program)?, Some(error)),
        };
        let parameter_count = weights.iter().map(|(_, tensor)| tensor.numel()).sum();
        let (translated, signature) = source.translate(weights)?;
        let executor = source.compile(translated.clone(), context, options)?;
        let ops = executor.steps().iter().map(|step| {
            let declined = step.choice.declined.last().filter(|_| step.choice.is_reference());
            OpReport {
                name: step.op.name().to_owned(),
                origin: step.origin.to_string(),
                place: executor.context().place().clone(),
                kernel: if step.op.is_view() { "view" } else { step.choice.name }.to_owned(),
                reason: declined.map(|(kernel, reason)| format!("the {kernel} kernel declined: {reason}")),
            }
        });
        let (ops, format) = (ops.collect(), source.program.format.to_string());
        let (file, inputs, outputs) = (source.file, signature.inputs, signature.outputs);
        Ok(Inspection { file, format, inputs, outputs, parameter_count, weights_error, ops, translated })
    })
}

impl Inspection {
    /// The names that [`Self::ir`] takes, in order: `translated`, one for each pass, and `optimized`. Only
    /// the first and the last are the same in every release.
    pub fn stages() -> Vec<&'static str> {
        let passes = passes::PIPELINE.iter().map(|pass| pass.name);
        [TRANSLATED].into_iter().chain(passes).chain(["optimized"]).collect()
    }

    /// The program after a stage, as text for people to read.
    pub fn ir(&self, stage: &str) -> Result<String> {
        Ok(self.graph_after(stage)?.to_string())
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
        without_panics(|| passes::run(&mut graph, &passes::PIPELINE[..count.min(passes::PIPELINE.len())]))?;
        Ok(graph)
    }
}
