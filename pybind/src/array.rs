//! NumPy arrays as tensors and back, without copies where the layout allows.

use std::ptr::{NonNull, null_mut};

use fluid::{DType, Place, Tensor};
use numpy::npyffi::{
    _PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, get_type_object, npy_intp,
};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use phi::memory::Allocation;
use phi::{DenseTensor, error};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;

use crate::raise;

pub(crate) fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static ALL: PyOnceLock<Vec<Py<PyArrayDescr>>> = PyOnceLock::new();
    let make = |dtype: &DType| {
        PyArrayDescr::new(py, format!("{}{}", dtype.numpy_kind(), dtype.size())).map(Bound::unbind)
    };
    let all = ALL.get_or_try_init(py, || DType::ALL.iter().map(make).collect())?;
    Ok(all[dtype as usize].bind(py).clone())
}

/// A read-only tensor over the elements of `value`, which is given for the input `name` of type `wanted`.
pub(crate) fn to_tensor(name: &str, value: &Bound<'_, PyAny>, wanted: Option<DType>) -> PyResult<Tensor> {
    view(name, value, wanted, false)
}

/// A tensor through which the array `value` is written.
pub(crate) fn to_writable_tensor(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    view(name, value, Some(DType::BF16), true)
}

fn view(name: &str, value: &Bound<'_, PyAny>, wanted: Option<DType>, is_written: bool) -> PyResult<Tensor> {
    let py = value.py();
    let mut array = match value.cast::<PyUntypedArray>() {
        Ok(array) => array.clone(),
        Err(_) => {
            let is_dlpack_only = value.hasattr("__dlpack__")? && !value.hasattr("__array__")?;
            py.import("numpy")?
                .call_method1(if is_dlpack_only { "from_dlpack" } else { "asarray" }, (value,))?
                .cast_into()?
        }
    };
    let found = array.dtype();
    let dtype = DType::from_numpy(found.kind().into(), found.itemsize(), wanted);
    let dtype = dtype.ok_or_else(|| {
        raise(error!(InvalidArgument, "the input {name:?} is {found}, which tensors cannot hold"))
    })?;
    // SAFETY: the pointer is to a live array object.
    let address = |array: &Bound<PyUntypedArray>| unsafe {
        (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast::<u8>()
    };
    let is_aligned = address(&array).addr().is_multiple_of(dtype.size());
    if !(array.is_c_contiguous() && is_aligned && found.is_native_byteorder() != Some(false)) {
        let options = [("order", "C")].into_py_dict(py)?;
        array = py
            .import("numpy")?
            .call_method("array", (array, descriptor(py, dtype)?), Some(&options))?
            .cast_into()?;
    }
    // SAFETY: the pointer is to a live array object.
    let flags = unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags };
    if is_written && !(array.is(value) && flags & NPY_ARRAY_WRITEABLE != 0) {
        return Err(raise(error!(
            InvalidArgument,
            "the {name} is written in place, so it must be a Tensor or a writable, contiguous array"
        )));
    }
    let tensor = match NonNull::new(address(&array)).filter(|_| !array.is_empty()) {
        None => DenseTensor::zeros(dtype, array.shape()),
        Some(start) => {
            // SAFETY: the array keeps its contiguous elements alive, and callers are told not to use
            // them from another thread during the call.
            let block = unsafe {
                Allocation::new(
                    start,
                    array.len() * dtype.size(),
                    Place::Cpu,
                    is_written,
                    array.clone().unbind(),
                )
            };
            DenseTensor::over(block, dtype, array.shape())
        }
    };
    tensor.map(Tensor::from_dense).map_err(raise)
}

/// The base of an array that a model returned.
#[pyclass(frozen, module = "oarlock._native")]
struct Elements {
    _tensor: Tensor,
}

/// An array that takes the tensor's elements over.
pub(crate) fn from_tensor(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    over(py, &mut tensor)
}

/// An array that has the tensor's elements too, once no other tensor has them.
pub(crate) fn over<'py>(py: Python<'py>, tensor: &mut Tensor) -> PyResult<Bound<'py, PyAny>> {
    let mut shape: phi::shape::PerAxis<_> = tensor.shape().iter().map(|&extent| extent as npy_intp).collect();
    let (descriptor, start) =
        (descriptor(py, tensor.dtype())?, tensor.bytes_mut().map_err(raise)?.as_mut_ptr());
    let base = Bound::new(py, Elements { _tensor: tensor.clone() })?;
    // SAFETY: the elements fit the shape and type, and live as long as `base`.
    // Both calls take over the reference that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as _,
            shape.as_mut_ptr(),
            null_mut(),
            start.cast(),
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
