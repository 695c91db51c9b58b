//! Loading NumPy's C interface, at a moment when that cannot hang.
//!
//! The `numpy` crate loads the interface on first use, by running Python code inside once-cells. A signal handler
//! that needed it meanwhile would wait for ever, and so would a child that another thread forked. So nothing uses
//! that crate before [`load`] has filled its cells, under a lock that reports both cases.

use fluid::DType;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray};
use phi::Context;
use phi::sync::{Lock, OnceBox};
use pyo3::prelude::*;

use crate::interrupt::interruptibly;

/// NumPy's descriptor of each element type, in the order of [`DType::ALL`].
type Descriptors = Vec<Py<PyArrayDescr>>;

/// This is filled last, so it also shows that the interface is loaded.
static DESCRIPTORS: OnceBox<Descriptors> = OnceBox::new();
static LOADING: Lock<()> = Lock::new(());

/// Imports NumPy and loads its interface, unless that has been done.
pub(crate) fn load(py: Python<'_>) -> PyResult<&'static Descriptors> {
    if let Some(descriptors) = DESCRIPTORS.get() {
        return Ok(descriptors);
    }
    let _turn = interruptibly(py, || LOADING.lock().context(|| "while loading NumPy".into()))?;
    // The `numpy` crate panics if NumPy is absent, or is only partly imported.
    py.import("numpy")?.getattr("ndarray")?;
    py.get_type::<PyUntypedArray>();
    let mut descriptors = Vec::new();
    for dtype in DType::ALL {
        let descriptor = PyArrayDescr::new(py, format!("{}{}", dtype.numpy_kind(), dtype.size()))?;
        // Reading a size fills the cell that holds NumPy's version.
        descriptor.itemsize();
        descriptors.push(descriptor.unbind());
    }
    Ok(DESCRIPTORS.get_or_init(|| descriptors))
}

/// Loads the interface if the program has imported NumPy, which spares its first call the lock. Importing NumPy
/// here would slow the command down, and would start NumPy's threads.
pub(crate) fn load_if_imported(py: Python<'_>) -> PyResult<()> {
    if py.import("sys")?.getattr("modules")?.contains("numpy")? {
        // A failure is reported again by the first call that needs NumPy.
        let _ = load(py);
    }
    Ok(())
}

/// NumPy's descriptor of an element type.
pub(crate) fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    Ok(load(py)?[dtype as usize].bind(py).clone())
}
