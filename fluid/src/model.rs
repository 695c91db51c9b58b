//! A loaded model.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use phi::scope::Budget;
use phi::{Context, DenseTensor, Error, Fact, Place, Result};

use crate::executor::{Executor, Request};
use crate::format::weights::{self, Weights};
use crate::format::{Program, VariableId, find_program};
use crate::ir::Graph;
use crate::lower::{Target, compile};
use crate::parameters::{Parameters, Stored};
use crate::signature::Signature;
use crate::translator::{GraphIo, Input, Output, Translation, Wanted};
use crate::{Options, Profile, Tensor, TensorSpec, translator};

/// A program with its weights, optimised and ready to run.
///
/// Any number of threads may run one model at once. If its program updates parameters, as a training step
/// does, calls take turns, and one that fails changes nothing.
pub struct Model {
    signature: Signature,
    executor: Executor,
    parameters: Parameters,
    budget: Option<Arc<Budget>>,
}

impl Model {
    /// Loads the model whose program file, folder or export prefix is `path`, in either of Paddle's formats.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::build(options, || {
            let source = ModelFile::read(path.as_ref())?;
            let path = source.weights_path(options)?;
            let stamp = weights::stamp(&source.program, &path);
            let weights = weights::read(&source.program, &path)?;
            Ok((source, weights, Some(Stored::OnDisk(std::path::absolute(path)?, stamp))))
        })
    }

    /// Loads a model from the contents of its program file and of its `.pdiparams` file.
    ///
    /// It keeps a copy of the weights for [`Self::parameters`], so it takes more memory than one from files.
    ///
    /// ```
    /// # std::env::set_current_dir("..")?;
    /// let program = std::fs::read("examples/digits/model.json")?;
    /// let params = std::fs::read("examples/digits/model.pdiparams")?;
    /// let model = fluid::Model::from_bytes(&program, &params, &fluid::Options::new())?;
    /// assert_eq!(model.inputs()[0].name, "image");
    /// # Ok::<(), fluid::Error>(())
    /// ```
    pub fn from_bytes(program: &[u8], params: &[u8], options: &Options) -> Result<Self> {
        Self::build(options, || {
            let source = ModelFile::new(Program::parse(program)?, "the program".into())?;
            let weights = weights::decode(&source.program, params)?;
            Ok((source, weights, None))
        })
    }

    /// `read` also tells where the weights can be found again, if anywhere.
    fn build(
        options: &Options,
        read: impl FnOnce() -> Result<(ModelFile, Weights, Option<Stored>)>,
    ) -> Result<Self> {
        let budget = options.memory_limit.map(Budget::new);
        guarded(budget.as_ref(), || {
            let (target, (source, weights, on_disk)) = (options.target()?, read()?);
            let (graph, signature, updated) = source.translate(&weights)?;
            let (state, constant): (Weights, Weights) =
                weights.into_iter().partition(|(id, _)| updated.contains(id));
            let state = state
                .iter()
                .map(|(_, tensor)| tensor.at(target.context.place(), None))
                .collect::<Result<Vec<_>>>()?;
            // If the originals are not needed they go now, and do not outlive their packing.
            let stored = on_disk.filter(|_| updated.is_empty()).unwrap_or(Stored::InMemory(constant));
            let (executor, program) =
                (source.compile(graph, &target)?, Program { blocks: Vec::new(), ..source.program });
            let parameters = Parameters { program, source: stored, updated, state: state.into() };
            Ok(Self { signature, executor, parameters, budget: budget.clone() })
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

    /// The current values of the parameters, on the host.
    ///
    /// A model for inference keeps only folded and packed copies, so it reads its weights again. That fails if
    /// the file has changed.
    pub fn parameters(&self) -> Result<BTreeMap<String, Tensor>> {
        Ok(self.parameters.current()?.into_iter().map(|(name, tensor)| (name, Tensor(tensor))).collect())
    }

    /// Writes the current parameters as a `.pdiparams` file. A failure leaves an existing file as it was.
    pub fn save_parameters(&self, path: impl AsRef<Path>) -> Result<()> {
        crate::atomic::write_all(&[(path.as_ref(), weights::encode(self.parameters.current()?.values())?)])
    }

    /// Frees the working memory that earlier calls have left for later ones. The next call takes it again.
    pub fn release_memory(&self) {
        self.executor.release_memory();
        phi::memory::return_free_pages();
    }

    fn call(&self, inputs: &[(&str, &Tensor)], mut request: Request) -> Result<Vec<Tensor>> {
        guarded(self.budget.as_ref(), || {
            let (mut operands, count) =
                (self.signature.bind(inputs, self.place())?, self.signature.outputs.len());
            let mut state = (!self.parameters.updated.is_empty()).then(|| self.parameters.state());
            operands.extend(state.iter().flat_map(|state| state.iter().cloned()));
            let mut outputs = self
                .executor
                .run(operands, &mut request)
                .map_err(|error| self.signature.explain(error, inputs))?;
            let updated = outputs.split_off(count);
            let is_kept = state
                .iter()
                .flat_map(|state| state.iter())
                .zip(&updated)
                .all(|(old, new)| (old.dtype(), old.dims()) == (new.dtype(), new.dims()));
            phi::enforce!(is_kept, InvalidArgument, "the call would change the type or shape of a parameter");
            let place = if request.keeps_outputs { self.place() } else { &Place::Cpu };
            // An output may be an input, a constant or another output, and the caller is free to write it.
            let own = |mut output: DenseTensor| match output.is_writable()
                && !output.is_shared()
                && output.place() == place
            {
                true => Ok(Tensor(output)),
                false => output.copy_to(place, None).map(Tensor),
            };
            let outputs = outputs.into_iter().map(own).collect::<Result<_>>()?;
            if let Some(state) = state.as_deref_mut() {
                *state = updated;
            }
            Ok(outputs)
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
pub(crate) struct ModelFile {
    pub file: PathBuf,
    pub program: Program,
}

impl ModelFile {
    pub fn read(path: &Path) -> Result<Self> {
        let file = find_program(path)?;
        Self::new(Program::read(&file)?, file)
    }

    fn new(program: Program, file: PathBuf) -> Result<Self> {
        let source = Self { program, file };
        source.blame(translator::check_support(&source.program))?;
        Ok(source)
    }

    fn weights_path(&self, options: &Options) -> Result<PathBuf> {
        options.params.clone().map_or_else(|| weights::locate(&self.program, &self.file), Ok)
    }

    pub fn weights(&self, options: &Options) -> Result<Weights> {
        weights::read(&self.program, &self.weights_path(options)?)
    }

    /// Also tells which parameters the program updates. They become the graph's last inputs and outputs.
    pub fn translate(&self, weights: &Weights) -> Result<(Graph, Signature, Vec<VariableId>)> {
        let mut ends = self.blame(GraphIo::declared(&self.program))?;
        let Translation { mut graph, updated } =
            self.blame(translator::translate(&self.program, weights, &ends))?;
        let signature = Signature::new(&self.program, &graph);
        for (variable, tensor) in weights.iter().filter(|(id, _)| updated.contains(id)) {
            ends.inputs.push(Input {
                variable: *variable,
                fact: Fact::sized(tensor.dtype(), tensor.dims()),
                place: None,
            });
            ends.outputs.push(Output {
                name: self.program.variables[*variable].name.clone(),
                variable: *variable,
                wanted: Wanted::OnAccelerator,
            });
        }
        if !updated.is_empty() {
            graph = self.blame(translator::translate(&self.program, weights, &ends))?.graph;
        }
        Ok((graph, signature, updated))
    }

    pub fn compile(&self, graph: Graph, target: &Target) -> Result<Executor> {
        self.blame(compile(graph, target))
    }

    fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.context(|| format!("in {}", self.file.display()))
    }
}

fn guarded<T>(budget: Option<&Arc<Budget>>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    Budget::apply(budget, || without_panics(work))
}

/// The last line of defence: a bug becomes an error instead of taking a service down.
pub(crate) fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
