//! Loading and running a model.

use std::path::PathBuf;

use fluid::Options;
use numpy::PyArrayDescr;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyDict, PyMapping, PyTuple};

use crate::interrupt::interruptibly;
use crate::place::Place;
use crate::tensor::Tensor;
use crate::{array, raise};

/// Loads a model in either of Paddle's formats.
///
/// `path` is the program file, its folder, or the prefix given at export. The weights are found beside the
/// program unless `params` names them. `threads` bounds the threads of a call, and defaults to the cores
/// that the process may use. With `fallback=False`, an operator that has no kernel on the accelerator is an
/// error instead of running on the CPU. `tf32=True` lets a GPU trade precision for speed in products.
///
/// `memory_limit` bounds the bytes of the model's tensors. `optimize=False` runs the program as it is written, on
/// slow reference kernels.
#[pyfunction]
#[pyo3(
    signature = (path, params = None, place = Place::default(), threads = None, **options),
    text_signature = "(path, params=None, place='cpu', threads=None, **options)"
)]
pub(crate) fn load(
    py: Python<'_>,
    path: PathBuf,
    params: Option<PathBuf>,
    place: Place,
    threads: Option<i64>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<Model> {
    let options = params.into_iter().fold(parse_options(place, threads, options)?, Options::params);
    interruptibly(py, || fluid::Model::load(path, &options)).map(Model)
}

/// Like `load`, from the contents of the program file and of the `.pdiparams` file.
#[pyfunction]
#[pyo3(
    signature = (program, params = None, place = Place::default(), threads = None, **options),
    text_signature = "(program, params=None, place='cpu', threads=None, **options)"
)]
pub(crate) fn load_bytes(
    py: Python<'_>,
    program: PyBackedBytes,
    params: Option<PyBackedBytes>,
    place: Place,
    threads: Option<i64>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<Model> {
    let options = parse_options(place, threads, options)?;
    interruptibly(py, || fluid::Model::from_bytes(&program, params.as_deref().unwrap_or_default(), &options))
        .map(Model)
}

fn parse_options(
    place: Place,
    threads: Option<i64>,
    keywords: Option<&Bound<'_, PyDict>>,
) -> PyResult<Options> {
    let threads = threads.map(|count| count.max(0) as usize);
    let options = threads.into_iter().fold(Options::new().place(place.0), Options::threads);
    keywords.into_iter().flatten().try_fold(options, |options, (name, value)| {
        Ok(match &*name.extract::<PyBackedStr>()? {
            "fallback" => options.fallback(value.extract()?),
            "tf32" => options.tf32(value.extract()?),
            "optimize" => options.optimize(value.extract()?),
            "memory_limit" => {
                value.extract::<Option<usize>>()?.into_iter().fold(options, Options::memory_limit)
            }
            other => {
                return Err(PyTypeError::new_err(format!("got an unexpected keyword argument '{other}'")));
            }
        })
    })
}

/// A loaded model. Any number of threads may run it at once.
#[pyclass(frozen, weakref, module = "oarlock")]
pub(crate) struct Model(fluid::Model);

#[pymethods]
impl Model {
    /// The inputs, in the file's order.
    #[getter]
    fn inputs(&self) -> Vec<TensorSpec> {
        self.0.inputs().iter().cloned().map(TensorSpec).collect()
    }

    /// The outputs, in the order that `run` returns them.
    #[getter]
    fn outputs(&self) -> Vec<TensorSpec> {
        self.0.outputs().iter().cloned().map(TensorSpec).collect()
    }

    /// Where it runs.
    #[getter]
    fn place(&self) -> Place {
        Place(self.0.place().clone())
    }

    /// The most threads that a call uses.
    #[getter]
    fn threads(&self) -> usize {
        self.0.threads()
    }

    /// Computes the outputs from a mapping of input names to arrays or tensors, and returns a list of arrays.
    /// With `on_device=True` it returns tensors at the model's place instead.
    ///
    /// Other Python threads run meanwhile. The arrays are read in place, so do not write them until it returns.
    #[pyo3(signature = (inputs, *, on_device = false))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: &Bound<'py, PyAny>,
        on_device: bool,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let items: Vec<(PyBackedStr, Bound<PyAny>)> = match inputs.cast::<PyDict>() {
            Ok(dict) => {
                dict.iter().map(|(name, value)| Ok((name.extract()?, value))).collect::<PyResult<_>>()?
            }
            Err(_) => inputs.cast::<PyMapping>().map_err(|_| self.not_a_mapping())?.items()?.extract()?,
        };
        let wanted =
            |name: &str| self.0.inputs().iter().find(|spec| spec.name == name).map(|spec| spec.dtype);
        let tensors = items.iter().map(|(name, value)| Tensor::borrow(name, value, wanted(name)));
        let tensors = tensors.collect::<PyResult<Vec<_>>>()?;
        let named: Vec<_> = items.iter().map(|(name, _)| &**name).zip(&tensors).collect();
        if on_device {
            let outputs = interruptibly(py, || self.0.run_on_device(&named))?;
            return outputs
                .into_iter()
                .map(|output| Ok(Bound::new(py, Tensor::from(output))?.into_any()))
                .collect();
        }
        let outputs = interruptibly(py, || self.0.run(&named))?;
        outputs.into_iter().map(|output| array::from_tensor(py, output)).collect()
    }

    /// The current parameters, as a dict of new arrays. A training program changes them with each run.
    fn parameters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let arrays = PyDict::new(py);
        for (name, tensor) in py.detach(|| self.0.parameters()).map_err(raise)? {
            arrays.set_item(name, array::from_tensor(py, tensor)?)?;
        }
        Ok(arrays)
    }

    /// Writes the current parameters as a `.pdiparams` file. A failure leaves an existing file as it was.
    fn save_parameters(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save_parameters(path)).map_err(raise)
    }

    /// Frees the working memory that earlier calls have left for later ones. The next call takes it again.
    fn release_memory(&self, py: Python<'_>) {
        py.detach(|| self.0.release_memory());
    }

    fn __repr__(&self) -> String {
        let list = |specs: &[fluid::TensorSpec]| {
            specs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
        };
        format!(
            "<oarlock.Model ({}) -> ({}) on {}>",
            list(self.0.inputs()),
            list(self.0.outputs()),
            self.0.place()
        )
    }
}

impl Model {
    fn not_a_mapping(&self) -> PyErr {
        let names: Vec<_> = self.0.inputs().iter().map(|spec| format!("{:?}: array", spec.name)).collect();
        PyTypeError::new_err(format!("run takes a mapping of names to arrays: {{{}}}", names.join(", ")))
    }
}

/// An input or an output, as the model's file declares it.
#[pyclass(frozen, eq, module = "oarlock")]
#[derive(PartialEq)]
pub(crate) struct TensorSpec(fluid::TensorSpec);

#[pymethods]
impl TensorSpec {
    /// The name.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The element type. `bfloat16` travels as `uint16`, as it does in Paddle.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        array::descriptor(py, self.0.dtype)
    }

    /// The extents, with `None` for those left open. They are hints: many models take other sizes too.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.shape)
    }

    fn __repr__(&self) -> String {
        format!("<oarlock.TensorSpec {}>", self.0)
    }
}
