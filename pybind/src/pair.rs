//! Python's `ProgramPair`, which runs a forward and a backward block on a dict of tensors.

use fluid::{Options, Scope};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::interrupt::interruptibly;
use crate::place::Place;
use crate::tensor::{self, Tensor};

/// The two blocks of a differentiable function, each a serialised `ProgramDesc` without feeds or fetches.
///
/// A program is made around a block from the tensors of a call, at their own places, and is cached.
#[pyclass(frozen, weakref, module = "oarlock")]
pub(crate) struct ProgramPair(fluid::ProgramPair);

#[pymethods]
impl ProgramPair {
    #[new]
    #[pyo3(signature = (forward, backward, place = Place::default()), text_signature = "(forward, backward, place='cpu')")]
    fn new(py: Python<'_>, forward: &[u8], backward: &[u8], place: Place) -> PyResult<Self> {
        let options = Options::new().place(place.0);
        interruptibly(py, || fluid::ProgramPair::new(forward, backward, &options)).map(Self)
    }

    /// Runs the forward block on a dict of its inputs and parameters. Adds to the dict, as tensors, the
    /// `outputs`, all that the backward block reads, and any new values of parameters.
    fn forward(&self, scope: &Bound<'_, PyDict>, outputs: Vec<String>) -> PyResult<()> {
        update(scope, &outputs, |scope, names| self.0.forward(scope, names))
    }

    /// Runs the backward block on what the dict has, and adds the `gradients` to it.
    fn backward(&self, scope: &Bound<'_, PyDict>, gradients: Vec<String>) -> PyResult<()> {
        update(scope, &gradients, |scope, names| self.0.backward(scope, names))
    }

    /// The text of each program that has been made so far, in no order.
    fn programs(&self, py: Python<'_>) -> Vec<String> {
        py.detach(|| self.0.programs())
    }
}

/// Runs a block on the values in `dict`, and writes the resulting scope back, with every value as a `Tensor`.
///
/// Arrays and exported tensors are copied, because a result may be a view of one, and the backward block must see
/// what the forward block saw.
fn update(
    dict: &Bound<'_, PyDict>,
    names: &[String],
    run: impl FnOnce(&mut Scope, &[&str]) -> fluid::Result<()> + Send,
) -> PyResult<()> {
    let mut scope = Scope::new();
    // Another thread may change the dict while a value is copied, so the loop walks a copy of the dict.
    for (name, value) in dict.copy()? {
        let name: String = name.extract()?;
        let tensor = tensor::snapshot(&name, &value)?;
        scope.insert(name, tensor);
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    interruptibly(dict.py(), || run(&mut scope, &names))?;
    for (name, tensor) in scope {
        dict.set_item(name, Tensor::from(tensor))?;
    }
    Ok(())
}
