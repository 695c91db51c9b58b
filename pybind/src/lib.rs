//! `oarlock._native`. The package around it is in `pybind/python`.

mod array;
mod device;
mod distributed;
mod interrupt;
mod model;
mod pair;
mod place;
#[cfg(target_os = "linux")]
mod sharing;
mod tensor;

use std::ffi::OsString;

use pyo3::prelude::*;

/// The exception of `oarlock._errors` for an error's kind.
fn raise(error: fluid::Error) -> PyErr {
    Python::attach(|py| {
        let arguments = (format!("{:?}", error.kind()), error.to_string());
        let made =
            py.import("oarlock._errors").and_then(|module| module.call_method1("from_kind", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// Carries out a command line, and returns the exit status.
#[pyfunction]
fn main(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| oarlock::main(args))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        device::{
            Event, Stream, current_place, current_stream, empty_cache, memory_stats, places,
            set_current_place, synchronize, usable_cores,
        },
        distributed::{Group, Task, init},
        main,
        model::{Model, TensorSpec, load, load_bytes},
        pair::ProgramPair,
        place::spell,
        tensor::Tensor,
    };

    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use super::sharing::remove_shared_names;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
