//! A tensor at any place.

use std::sync::{Mutex, MutexGuard, PoisonError};

use fluid::DType;
use numpy::PyArrayDescr;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyTuple;

use crate::device::Stream;
use crate::place::Place;
use crate::{array, raise};

/// A copy of an array at a place. `Model.run` takes one where it takes an array.
#[pyclass(frozen, weakref, module = "oarlock")]
pub(crate) struct Tensor(Mutex<fluid::Tensor>);

impl From<fluid::Tensor> for Tensor {
    fn from(tensor: fluid::Tensor) -> Self {
        Self(tensor.into())
    }
}

impl Tensor {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, fluid::Tensor> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// The elements of a `Tensor`, or those of anything like an array, read in place.
    pub fn borrow(what: &str, value: &Bound<'_, PyAny>, wanted: Option<DType>) -> PyResult<fluid::Tensor> {
        match value.cast_exact::<Self>() {
            Ok(tensor) => Ok(tensor.get().lock(value.py()).clone()),
            Err(_) => array::to_tensor(what, value, wanted),
        }
    }

    /// Like [`Self::borrow`] where no type is declared, so that `uint16` means `bfloat16`.
    pub fn borrow_any(what: &str, value: &Bound<'_, PyAny>) -> PyResult<fluid::Tensor> {
        Self::borrow(what, value, Some(DType::BF16))
    }

    /// The elements of a `Tensor`, or a copy of those of an array, which its owner may write at any time.
    pub fn owned(what: &str, value: &Bound<'_, PyAny>) -> PyResult<fluid::Tensor> {
        let tensor = Self::borrow_any(what, value)?;
        if value.is_instance_of::<Self>() {
            Ok(tensor)
        } else {
            copied(value.py(), &tensor, &fluid::Place::Cpu)
        }
    }

    /// Lets `work` write a `Tensor` or an array in place, while other Python threads run.
    pub fn write<T: Send>(
        what: &str,
        value: &Bound<'_, PyAny>,
        work: impl FnOnce(&mut fluid::Tensor) -> fluid::Result<T> + Send,
    ) -> PyResult<T> {
        let target = match value.cast_exact::<Self>() {
            Ok(tensor) => &mut *tensor.get().lock(value.py()),
            Err(_) => &mut array::to_writable_tensor(what, value)?,
        };
        value.py().detach(|| work(target)).map_err(raise)
    }
}

/// A copy that shares nothing with its source, even at the same place.
fn copied(py: Python<'_>, source: &fluid::Tensor, place: &fluid::Place) -> PyResult<fluid::Tensor> {
    let dense = source.as_dense();
    py.detach(|| dense.wait(None).and_then(|()| dense.copy_to(place, None)))
        .map(fluid::Tensor::from_dense)
        .map_err(raise)
}

#[pymethods]
impl Tensor {
    #[new]
    #[pyo3(signature = (array, place = Place::default()), text_signature = "(array, place='cpu')")]
    fn new(py: Python<'_>, array: &Bound<'_, PyAny>, place: Place) -> PyResult<Self> {
        copied(py, &Self::borrow_any("array", array)?, &place.0).map(Self::from)
    }

    /// Where the elements are.
    #[getter]
    fn place(&self, py: Python<'_>) -> Place {
        Place(self.lock(py).place().clone())
    }

    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let shape = self.lock(py).shape().to_vec();
        PyTuple::new(py, shape)
    }

    /// The element type. `bfloat16` travels as `uint16`, as it does in Paddle.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        let dtype = self.lock(py).dtype();
        array::descriptor(py, dtype)
    }

    /// A new array with the elements.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.lock(py).clone();
        array::from_tensor(py, copied(py, &tensor, &fluid::Place::Cpu)?)
    }

    /// A tensor with these elements at a place. Writing one of the two never changes the other.
    ///
    /// With a stream the copy is queued, and whatever next uses either tensor waits for it.
    #[pyo3(signature = (place, stream = None))]
    fn to(&self, py: Python<'_>, place: Place, stream: Option<&Stream>) -> PyResult<Self> {
        let (tensor, stream) = (self.lock(py).clone(), stream.map(|stream| &stream.0));
        py.detach(|| tensor.to(&place.0, stream)).map(Self::from).map_err(raise)
    }

    /// Takes the elements of an array or a tensor with the same type and shape. A stream acts as in `to`.
    #[pyo3(signature = (array, stream = None))]
    fn copy_from(&self, py: Python<'_>, array: &Bound<'_, PyAny>, stream: Option<&Stream>) -> PyResult<()> {
        let source =
            if stream.is_some() { Self::owned("array", array) } else { Self::borrow_any("array", array) }?;
        let (target, stream) = (&mut *self.lock(py), stream.map(|stream| &stream.0));
        py.detach(|| target.copy_from(&source, stream)).map_err(raise)
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err("a Tensor becomes an array only by a copy"));
        }
        let array = self.numpy(py)?;
        dtype.map_or(Ok(array.clone()), |dtype| array.call_method1("astype", (dtype,)))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let tensor = self.lock(py);
        format!("<oarlock.Tensor {}{:?} on {}>", tensor.dtype(), tensor.shape(), tensor.place())
    }
}
