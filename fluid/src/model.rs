//! A loaded model.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use phi::{Context, DeviceContext, Error, Place, Result};

use crate::executor::Executor;
use crate::format::weights::{self, Weights};
use crate::format::{Program, find_program};
use crate::ir::Graph;
use crate::lower::lower;
use crate::signature::Signature;
use crate::{Options, Profile, Tensor, TensorSpec, passes, translator};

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
            let context = options.context()?;
            let source = Source::read(path.as_ref())?;
            let (graph, signature) = source.translate(source.weights(options)?)?;
            Ok(Self { signature, executor: source.compile(graph, context, options)? })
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
    /// A tensor must have its input's rank. Floats of another width are converted, and so are integers if
    /// none of them changes.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.call(inputs, None)
    }

    /// Like [`Self::run`], and times each kernel.
    pub fn profile(&self, inputs: &[(&str, &Tensor)]) -> Result<(Vec<Tensor>, Profile)> {
        let mut profile = Profile { start: Instant::now(), duration: Duration::ZERO, events: Vec::new() };
        let outputs = self.call(inputs, Some(&mut profile))?;
        profile.duration = profile.start.elapsed();
        Ok((outputs, profile))
    }

    fn call(&self, inputs: &[(&str, &Tensor)], profile: Option<&mut Profile>) -> Result<Vec<Tensor>> {
        without_panics(|| {
            let outputs = self.executor.run(self.signature.bind(inputs)?, profile);
            Ok(outputs
                .map_err(|error| self.signature.explain(error, inputs))?
                .into_iter()
                .map(Tensor)
                .collect())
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

    pub fn compile(&self, mut graph: Graph, context: DeviceContext, options: &Options) -> Result<Executor> {
        self.blame(passes::run(&mut graph, if options.optimize { passes::PIPELINE } else { &[] }))?;
        Ok(Executor::new(self.blame(lower(graph, &context, options.optimize))?, context))
    }

    fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.context(|| format!("in {}", self.file.display()))
    }
}

/// The last line of defence: a bug becomes an error instead of taking a service down.
pub(crate) fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
