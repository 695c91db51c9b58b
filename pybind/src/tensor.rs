//! A tensor at any place.

use std::sync::{Mutex, MutexGuard, PoisonError};

use fluid::DType;
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyDict, PyTuple};

use crate::device::Stream;
use crate::place::Place;
#[cfg(target_os = "linux")]
use crate::sharing;
use crate::{array, raise};

/// A copy of an array at a place. `Model.run` takes one where it takes an array.
///
/// multiprocessing sends it as the same memory, so that each side sees what the other writes. Pickle copies it.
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

    /// Lets `work` change it, while other Python threads run.
    fn update<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut fluid::Tensor) -> fluid::Result<T> + Send,
    ) -> PyResult<T> {
        let tensor = &mut *self.lock(py);
        py.detach(|| work(tensor)).map_err(raise)
    }

    #[cfg(target_os = "linux")]
    fn opened(
        py: Python<'_>,
        open: impl FnOnce() -> fluid::Result<phi::DenseTensor> + Send,
    ) -> PyResult<Self> {
        py.detach(open).map(|tensor| fluid::Tensor::from_dense(tensor).into()).map_err(raise)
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
        crate::interrupt::interruptibly(value.py(), || work(target))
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
    #[pyo3(signature = (array = None, place = Place::default()), text_signature = "(array=None, place='cpu')")]
    fn new(py: Python<'_>, array: Option<&Bound<'_, PyAny>>, place: Place) -> PyResult<Self> {
        let empty = || fluid::Tensor::zeros(DType::F32, &[0]).map_err(raise);
        copied(py, &array.map_or_else(empty, |array| Self::borrow_any("array", array))?, &place.0)
            .map(Self::from)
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

    /// Lends a host tensor's elements through DLPack, without a copy.
    #[pyo3(signature = (**options))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.__dlpack_device__(py)?;
        let lent = array::over(py, &mut self.lock(py))?;
        lent.call_method("__dlpack__", (), options)
    }

    /// DLPack's name for the host. Other places, and `bfloat16`, are refused.
    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        let tensor = self.lock(py);
        match *tensor.place() == fluid::Place::Cpu && tensor.dtype() != DType::BF16 {
            true => Ok((1, 0)),
            false => Err(PyBufferError::new_err(format!(
                "DLPack is for host tensors of NumPy's types, not {tensor:?}"
            ))),
        }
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
        let stream = stream.map(|stream| &stream.0);
        self.update(py, |target| target.copy_from(&source, stream))
    }

    /// Paddle's LoD: levels of offsets that divide the first axis into sequences, outermost first.
    fn lod(&self, py: Python<'_>) -> phi::Lod {
        self.lock(py).lod().to_vec()
    }

    /// Sets the LoD. Each level rises from 0 to the number of items in the level below.
    fn set_lod(&self, py: Python<'_>, lod: phi::Lod) -> PyResult<()> {
        self.update(py, |tensor| tensor.clone().with_lod(lod).map(|changed| *tensor = changed))
    }

    /// Whether other processes may have its memory.
    #[getter]
    fn is_shared(&self, py: Python<'_>) -> bool {
        self.lock(py).as_dense().is_shared()
    }

    /// A ticket with which another process can `open_shared` the same memory. It keeps the memory until it is
    /// opened. The processes must take turns: none may write the elements while another uses them.
    #[cfg(target_os = "linux")]
    fn share(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        // SAFETY: see the comment of the module `sharing`.
        self.update(py, |tensor| unsafe { tensor.share() })
    }

    /// The tensor of a ticket from `share`.
    #[cfg(target_os = "linux")]
    #[staticmethod]
    fn open_shared(py: Python<'_>, ticket: &[u8]) -> PyResult<Self> {
        // SAFETY: as above.
        py.detach(|| unsafe { fluid::Tensor::open_shared(ticket) }).map(Self::from).map_err(raise)
    }

    /// Shares a GPU's tensor as (handle, offset, size, dtype, dims, lod, device).
    #[cfg(target_os = "linux")]
    fn _share_cuda(&self, py: Python<'_>) -> PyResult<sharing::DeviceTuple> {
        self.update(py, |tensor| sharing::export_device(tensor.as_dense_mut(), fluid::Place::Gpu))
    }

    /// Like `_share_cuda`, for an XPU.
    #[cfg(target_os = "linux")]
    fn _share_xpu(&self, py: Python<'_>) -> PyResult<sharing::DeviceTuple> {
        self.update(py, |tensor| sharing::export_device(tensor.as_dense_mut(), fluid::Place::Xpu))
    }

    /// Shares a host tensor as (name, descriptor, size, dtype, dims, lod, use_file_descriptor).
    #[cfg(target_os = "linux")]
    #[pyo3(signature = (use_file_descriptor = false))]
    fn _share_filename(&self, py: Python<'_>, use_file_descriptor: bool) -> PyResult<sharing::FileTuple> {
        py.import("oarlock._sharing")?.call_method0("remove_names_at_exit")?;
        self.update(py, |tensor| sharing::export_file(tensor.as_dense_mut(), use_file_descriptor))
    }

    /// Opens the tuple of `_share_cuda`.
    #[cfg(target_os = "linux")]
    #[staticmethod]
    fn _new_shared_cuda(py: Python<'_>, fields: &Bound<'_, PyAny>) -> PyResult<Self> {
        let fields = sharing::fields(fields, 7)?;
        Self::opened(py, || sharing::import_device(fields, fluid::Place::Gpu))
    }

    /// Opens the tuple of `_share_xpu`.
    #[cfg(target_os = "linux")]
    #[staticmethod]
    fn _new_shared_xpu(py: Python<'_>, fields: &Bound<'_, PyAny>) -> PyResult<Self> {
        let fields = sharing::fields(fields, 7)?;
        Self::opened(py, || sharing::import_device(fields, fluid::Place::Xpu))
    }

    /// Opens the tuple of `_share_filename`. A descriptor in it remains the caller's to close.
    #[cfg(target_os = "linux")]
    #[staticmethod]
    fn _new_shared_filename(py: Python<'_>, fields: &Bound<'_, PyAny>) -> PyResult<Self> {
        let fields = sharing::fields(fields, 7)?;
        Self::opened(py, || sharing::import_file(fields))
    }

    /// Becomes a view of an imported tensor's memory, as (size, dtype, dims, lod, device) describes.
    #[cfg(target_os = "linux")]
    fn _share_buffer_with(&self, py: Python<'_>, source: &Self, fields: &Bound<'_, PyAny>) -> PyResult<()> {
        let (fields, source) = (sharing::fields(fields, 5)?, source.lock(py).clone());
        self.update(py, |tensor| {
            sharing::over_buffer(source.as_dense(), fields).map(|view| *tensor.as_dense_mut() = view)
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, tensor) = (this.py(), this.get());
        (this.get_type(), (tensor.numpy(py)?, tensor.place(py).0.to_string()), tensor.lod(py))
            .into_pyobject(py)
    }

    fn __setstate__(&self, py: Python<'_>, lod: phi::Lod) -> PyResult<()> {
        self.set_lod(py, lod)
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
