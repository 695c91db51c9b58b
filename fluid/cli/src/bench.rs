//! `oarlock bench`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use clap::Args;
use fluid::{Model, Place, Result, Span, Tensor, TensorSpec};
use phi::cpu::{CpuContext, peak_flops};
use phi::{DenseTensor, Scalar, enforce, error};

use crate::args::{CallArgs, Inputs, borrowed};
use crate::table::{row, table};

/// How long each of the two measurements goes on, unless a number of runs is given.
const DURATION: Duration = Duration::from_secs(1);
const MIN_RUNS: usize = 5;
/// Bounds the memory for the timings of a tiny model.
const MAX_RUNS: usize = 20_000;

/// Time a model: latency percentiles, and the share of each operator
#[derive(Args)]
#[command(after_help = "\
An input that is not given is made up: floats between -1 and 1, or zeros, with a batch of 1.

Examples:
  oarlock bench examples/digits
  oarlock bench det --shape x=1,3,640,640 --threads 1 --each")]
pub(crate) struct Bench {
    #[command(flatten)]
    call: CallArgs,
    /// The shape of an input that is made up; may be repeated
    #[arg(long, value_name = "NAME=N,N,...", value_parser = named_shape)]
    shape: Vec<(String, Vec<usize>)>,
    /// The number of timed runs [default: as many as fit in a second]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// List each operator in order, with its shapes, instead of totals by kind
    #[arg(long)]
    each: bool,
}

impl Bench {
    pub fn execute(self) -> Result<String> {
        let (model, mut inputs) = self.call.load()?;
        self.make_up(&model, &mut inputs)?;
        let inputs = borrowed(&inputs);
        let timed = || {
            let start = Instant::now();
            model.run(&inputs).map(|_| start.elapsed())
        };
        let (first, mut times) = (timed()?, self.repeat(timed)?);
        times.sort();
        let profiles = self.repeat(|| Ok(model.profile(&inputs)?.1))?;

        let mut text =
            format!("{} runs on {} with {} threads\n", times.len(), model.place(), model.threads());
        text +=
            &table("<<", inputs.iter().map(|(name, x)| row![name, format!("{}{:?}", x.dtype(), x.shape())]));
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100).max(1) - 1];
        let figures = [first, percentile(0), percentile(50), percentile(90), percentile(99), percentile(100)];
        let latencies = [row!["first", "min", "p50", "p90", "p99", "max"], figures.map(milliseconds).into()];
        let spans = profiles.iter().flat_map(|profile| profile.spans());
        let peak = peak_flops(CpuContext::detect()?.isa());
        let (latencies, operators) =
            (table(">>>>>>", latencies), self.operators(spans, peak * model.threads() as f64));
        Ok(format!(
            "{text}Latency in ms\n{latencies}Operators, where a core's peak is {:.0} GFLOP/s\n{operators}",
            peak / 1e9
        ))
    }

    fn repeat<T>(&self, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        let (start, mut results) = (Instant::now(), Vec::new());
        let is_enough = |count: usize| match self.runs {
            Some(runs) => count == runs.get(),
            None => count == MAX_RUNS || (count >= MIN_RUNS && start.elapsed() >= DURATION),
        };
        while !is_enough(results.len()) {
            results.push(run()?);
        }
        Ok(results)
    }

    fn make_up(&self, model: &Model, inputs: &mut Inputs) -> Result<()> {
        let is_given = |name: &str| inputs.iter().any(|(given, _)| given == name);
        let missing: Vec<_> = model.inputs().iter().filter(|spec| !is_given(&spec.name)).collect();
        for (name, _) in &self.shape {
            let is_missing = missing.iter().any(|spec| spec.name == *name);
            enforce!(
                is_missing,
                InvalidArgument,
                "--shape names {name:?}, which is given already or is not an input"
            );
        }
        for spec in missing {
            let given =
                self.shape.iter().rfind(|(name, _)| *name == spec.name).map(|(_, shape)| shape.clone());
            let declared = spec.shape.iter().enumerate().map(|(axis, dim)| dim.or((axis == 0).then_some(1)));
            let shape = given.or(declared.collect());
            let shape = shape
                .ok_or_else(|| error!(InvalidArgument, "the input {spec} has open extents: give --shape"))?;
            inputs.push((spec.name.clone(), made_up(spec, &shape)?));
        }
        Ok(())
    }

    /// A table of each operator's median time, by kind or one by one.
    fn operators<'a>(&self, spans: impl Iterator<Item = &'a Span>, peak: f64) -> String {
        let mut by_operator = BTreeMap::<usize, Vec<&Span>>::new();
        spans.for_each(|span| by_operator.entry(span.index).or_default().push(span));
        let mut groups = BTreeMap::<_, Vec<&Span>>::new();
        for (index, mut runs) in by_operator {
            runs.sort_by_key(|span| span.duration);
            let median = runs[runs.len() / 2];
            groups
                .entry((self.each.then_some(index), &median.name, &median.kernel, median.place.to_string()))
                .or_default()
                .push(median);
        }
        let time = |spans: &[&Span]| spans.iter().map(|span| span.duration).sum::<Duration>();
        let mut groups: Vec<_> = groups.into_values().collect();
        if !self.each {
            groups.sort_by_key(|spans| std::cmp::Reverse(time(spans)));
        }
        let total = time(&groups.concat()).as_secs_f64();
        let rows = groups.iter().map(|spans| {
            let (span, seconds) = (spans[0], time(spans).as_secs_f64());
            let flops: f64 = spans.iter().map(|span| span.flops).sum();
            let rate = if flops > 0.0 { format!("{:.1}", flops / seconds / 1e9) } else { String::new() };
            let is_on_cpu = flops > 0.0 && span.place == Place::Cpu;
            let of_peak =
                if is_on_cpu { format!("{:.0}%", 100.0 * flops / seconds / peak) } else { String::new() };
            let shapes = span.input_shapes.iter().take(2).map(|shape| format!("{shape:?} "));
            let detail = match self.each {
                true => {
                    shapes.chain(span.output_shapes.iter().map(|shape| format!("-> {shape:?}"))).collect()
                }
                false => spans.len().to_string(),
            };
            let share = format!("{:.1}%", 100.0 * seconds / total);
            row![span.name, span.place, span.kernel, milliseconds(time(spans)), share, rate, of_peak, detail]
        });
        let heading = row![
            "operator",
            "place",
            "kernel",
            "ms",
            "share",
            "GFLOP/s",
            "of peak",
            if self.each { "shapes" } else { "count" }
        ];
        table("<<<>>>><", [heading].into_iter().chain(rows))
    }
}

fn made_up(spec: &TensorSpec, shape: &[usize]) -> Result<Tensor> {
    // Multiples of an irrational number spread evenly, and are the same in every run.
    let spread =
        (0_u64..).map(|index| Scalar::Float((index as f64 * std::f64::consts::SQRT_2).fract() * 2.0 - 1.0));
    let count = if spec.dtype.is_float() { usize::MAX } else { 0 };
    DenseTensor::from_scalars(spec.dtype, shape, spread.take(count)).map(Tensor::from_dense)
}

fn milliseconds(time: Duration) -> String {
    format!("{:.3}", time.as_secs_f64() * 1e3)
}

fn named_shape(argument: &str) -> Result<(String, Vec<usize>), &'static str> {
    let (name, extents) = argument.rsplit_once('=').ok_or("write the input's name, `=`, and its extents")?;
    let extents = extents.split_terminator(',').map(|extent| extent.trim().parse());
    Ok((name.to_owned(), extents.collect::<Result<_, _>>().map_err(|_| "an extent is not a whole number")?))
}
