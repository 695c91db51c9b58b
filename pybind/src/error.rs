//! Errors as Python exceptions. The classes are in `oarlock._errors`.

use pyo3::prelude::*;

/// The exception for an error's kind, which is also an `OSError` if the operating system reported it.
pub(crate) fn raise(error: fluid::Error) -> PyErr {
    Python::attach(|py| match make_exception(py, &error) {
        Ok(exception) => PyErr::from_value(exception),
        Err(failure) => failure,
    })
}

fn make_exception<'py>(py: Python<'py>, error: &fluid::Error) -> PyResult<Bound<'py, PyAny>> {
    let kind = format!("{:?}", error.kind());
    py.import("oarlock._errors")?.call_method1("from_kind", (kind, error.to_string(), error.raw_os_error()))
}
