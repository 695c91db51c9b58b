//! Places, which pass between Python and Rust as their spelling, such as `gpu:0`. The classes are in `oarlock._places`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::error::raise;

/// A place from a string or a place object.
#[derive(Default)]
pub(crate) struct Place(pub fluid::Place);

impl<'py> FromPyObject<'_, 'py> for Place {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if !is_string_or_place(&value)? {
            let message = format!("a place is a string such as \"gpu:0\" or a Place, not {}", value.repr()?);
            return Err(PyTypeError::new_err(message));
        }
        value.str()?.to_cow()?.parse().map(Self).map_err(raise)
    }
}

fn is_string_or_place(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    if value.is_instance_of::<PyString>() {
        return Ok(true);
    }
    value.is_instance(&value.py().import("oarlock._places")?.getattr("Place")?)
}

impl<'py> IntoPyObject<'py> for Place {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        py.import("oarlock._places")?.call_method1("from_spelling", (self.0.to_string(),))
    }
}

/// The usual spelling of a place, which need not exist.
#[pyfunction]
pub(crate) fn spell(place: Place) -> String {
    place.0.to_string()
}
