//! `oarlock inspect`.

use std::collections::BTreeMap;

use clap::Args;
use clap::builder::PossibleValuesParser;
use fluid::{Inspection, OpReport, Result, TensorSpec};
use phi::Printable;
use serde_json::{Value, json};

use crate::args::ModelArgs;
use crate::table::{row, table};

/// Show a model's inputs, outputs and operators, and where each would run; needs no weights
#[derive(Args)]
#[command(after_help = "\
Examples:
  oarlock inspect examples/digits
  oarlock inspect examples/digits --place sim:0
  oarlock inspect examples/digits --ir optimized
  oarlock inspect examples/digits --dot | dot -Tsvg > digits.svg")]
pub(crate) struct Inspect {
    #[command(flatten)]
    model: ModelArgs,
    /// Print the program as it is after this stage
    #[arg(long, value_name = "STAGE", value_parser = PossibleValuesParser::new(Inspection::stages()))]
    ir: Option<String>,
    /// Print the program for Graphviz: optimized, or at the stage that --ir names
    #[arg(long)]
    dot: bool,
    /// Print the report as JSON, with an entry in "ops" for each operator
    #[arg(long, conflicts_with_all = ["ir", "dot"])]
    json: bool,
}

impl Inspect {
    pub fn execute(self) -> Result<String> {
        let model = fluid::inspect(&self.model.model, &self.model.options())?;
        match self.ir.as_deref() {
            stage if self.dot => model.dot(stage.unwrap_or("optimized")),
            Some(stage) if model.weights_error.is_some() => {
                Ok(format!("// The weights are placeholders.\n{}", model.ir(stage)?))
            }
            Some(stage) => model.ir(stage),
            None if self.json => Ok(format!("{:#}\n", to_json(&model))),
            None => Ok(to_text(&model)),
        }
    }
}

fn to_text(model: &Inspection) -> String {
    let (file, format, parameters) = (model.file.to_string_lossy(), &model.format, model.parameter_count);
    let mut text = format!("{}: {format} program with {parameters} parameters\n", Printable(&file));
    if let Some(error) = &model.weights_error {
        text += &format!("Inspected without weights, because {}\n", Printable(error.message()));
    }
    for (title, specs) in [("Inputs", &model.inputs), ("Outputs", &model.outputs)] {
        text += &format!("{title}\n{}", table("<", specs.iter().map(|spec| row![spec])));
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for OpReport { name, place, kernel, reason, is_fallback, .. } in &model.ops {
        let reason = reason.as_ref().filter(|_| !is_fallback);
        *counts.entry(row![name, place, kernel, reason.map_or("", |why| why)]).or_default() += 1;
    }
    let rows = counts.into_iter().map(|(cells, count)| [row![count], cells].concat());
    let heading = row!["count", "operator", "place", "kernel", ""];
    text += &format!("Operators after optimisation\n{}", table("><<<<", [heading].into_iter().chain(rows)));
    let fallbacks = model.ops.iter().filter(|op| op.is_fallback);
    let fallbacks =
        table("<<<", fallbacks.map(|op| row![op.name, op.origin, op.reason.as_deref().unwrap_or("")]));
    if fallbacks.is_empty() { text } else { format!("{text}Fallbacks to the CPU\n{fallbacks}") }
}

fn to_json(model: &Inspection) -> Value {
    let specs = |specs: &[TensorSpec]| -> Value {
        specs
            .iter()
            .map(|spec| json!({"name": spec.name, "dtype": spec.dtype.name(), "shape": spec.shape}))
            .collect()
    };
    let ops = model.ops.iter().map(
        |OpReport { name, place, kernel, reason, origin, stream, is_fallback, .. }| {
            json!({"name": name, "place": place.to_string(), "stream": stream, "kernel": kernel,
            "fallback": is_fallback, "reason": reason, "origin": origin})
        },
    );
    json!({
        "file": model.file.to_string_lossy(),
        "format": model.format,
        "parameter_count": model.parameter_count,
        "weights_error": model.weights_error.as_ref().map(|error| error.message()),
        "inputs": specs(&model.inputs),
        "outputs": specs(&model.outputs),
        "ops": ops.collect::<Value>(),
    })
}
