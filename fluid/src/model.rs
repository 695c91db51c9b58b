//! A loaded model.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use phi::{Context, DenseTensor, Error, Place, Result};

use crate::executor::{Executor, Request};
use crate::format::weights::{self, Weights};
use crate::format::{Program, find_program};
use crate::ir::Graph;
use crate::lower::{Target, compile};
use crate::signature::Signature;
use crate::{Options, Profile, Tensor, TensorSpec, translator};

/// A program with its weights, optimised and ready to run.
///
/// Any number of threads may run one model at once.
pub struct Model {
    signature: Signature,
    executor: Executor,
}

impl Model {
    /// Loads the model whose program file, folder or export prefix is `path`, in either of Paddle's formats.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        without_panics(|| {
            let target = options.target()?;
            let source = Source::read(path.as_ref())?;
            let (graph, signature) = source.translate(source.weights(options)?)?;
            Ok(Self { signature, executor: source.compile(graph, &target)? })
        })
    }

    /// The inputs, in the file's order.
    pub fn inputs(&self) -> &[TensorSpec] {
        &self.signature.inputs
    }

    /// The outputs, in the order that [`Self::run`] returns them.
    pub fn outputs(&self) -> &[TensorSpec] {
        &self.signature.outputs
    }

    /// Where it runs.
    pub fn place(&self) -> &Place {
        self.executor.context().place()
    }

    /// The most threads that a call uses.
    pub fn threads(&self) -> usize {
        self.executor.context().cpu().threads()
    }

    /// Computes the outputs from a tensor for each input, by name.
    ///
    /// The tensors may be at any place, and the outputs are on the host.
    ///
    /// A tensor must have its input's rank. Floats of another width are converted, and so are integers if
    /// none of them changes.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.call(inputs, Request::default())
    }

    /// Like [`Self::run`], but leaves the outputs at [`Self::place`], where another call can take them.
    pub fn run_on_device(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.call(inputs, Request { keeps_outputs: true, profile: None })
    }

    /// Like [`Self::run`], and times each kernel.
    pub fn profile(&self, inputs: &[(&str, &Tensor)]) -> Result<(Vec<Tensor>, Profile)> {
        let mut profile = Profile { start: Instant::now(), duration: Duration::ZERO, spans: Vec::new() };
        let outputs = self.call(inputs, Request { keeps_outputs: false, profile: Some(&mut profile) })?;
        profile.duration = profile.start.elapsed();
        Ok((outputs, profile))
    }

    fn call(&self, inputs: &[(&str, &Tensor)], mut request: Request) -> Result<Vec<Tensor>> {
        without_panics(|| {
            let outputs = self.executor.run(self.signature.bind(inputs, self.place())?, &mut request);
            let place = if request.keeps_outputs { self.place() } else { &Place::Cpu };
            // An output may be an input, a constant or another output, and the caller is free to write it.
            let own = |mut output: DenseTensor| match output.is_writable() && output.place() == place {
                true => Ok(Tensor(output)),
                false => output.copy_to(place, None).map(Tensor),
            };
            outputs.map_err(|error| self.signature.explain(error, inputs))?.into_iter().map(own).collect()
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .field("place", self.place())
            .finish()
    }
}

/// A program whose operators are all supported, and the steps from there to an executor.
pub(crate) struct Source {
    pub file: PathBuf,
    pub program: Program,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let file = find_program(path)?;
        let source = Self { program: Program::read(&file)?, file };
        source.blame(translator::check_support(&source.program))?;
        Ok(source)
    }

    pub fn weights(&self, options: &Options) -> Result<Weights> {
        weights::read(&self.program, &self.file, options.params.as_deref())
    }

    pub fn translate(&self, weights: Weights) -> Result<(Graph, Signature)> {
        let graph = self.blame(translator::translate(&self.program, weights))?;
        let signature = Signature::new(&self.program, &graph);
        Ok((graph, signature))
    }

    pub fn compile(&self, graph: Graph, target: &Target) -> Result<Executor> {
        self.blame(compile(graph, target))
    }

    fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.context(|| format!("in {}", self.file.display()))
    }
}

/// The last line of defence: a bug becomes an error instead of taking a service down.
pub(crate) fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
