//! Places cross as their spelling. The classes are in `oarlock._places`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::raise;

/// A place from a string or a place object.
#[derive(Default)]
pub(crate) struct Place(pub fluid::Place);

impl<'py> FromPyObject<'_, 'py> for Place {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if !value.is_instance_of::<PyString>()
            && !value.is_instance(&value.py().import("oarlock._places")?.getattr("Place")?)?
        {
            return Err(PyTypeError::new_err(format!(
                "a place is a string such as \"gpu:0\" or a Place, not {}",
                value.repr()?
            )));
        }
        value.str()?.to_cow()?.parse().map(Self).map_err(raise)
    }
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
