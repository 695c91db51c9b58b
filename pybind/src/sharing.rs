//! Paddle's tuples for shared tensors.
//!
//! The functions that export and import are unsafe because processes must take turns on the memory. A Python
//! caller is told so, and gets no reference into it, so a race gives mixed elements and nothing worse.

use fluid::{DType, Place, Result};
use phi::share::{self, Message, View, named};
use phi::{DenseTensor, Lod, enforce, error};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::raise;

/// The numbers of phi's `DataType`.
const DTYPES: [(i64, DType); 12] = [
    (1, DType::Bool),
    (2, DType::U8),
    (3, DType::I8),
    (5, DType::I16),
    (7, DType::I32),
    (9, DType::I64),
    (10, DType::F32),
    (11, DType::F64),
    (12, DType::C64),
    (13, DType::C128),
    (15, DType::F16),
    (16, DType::BF16),
];

/// Handle, offset, size, dtype, dims, LoD and device.
pub(crate) type DeviceTuple = (Vec<u8>, usize, usize, i64, Vec<usize>, Lod, u32);
/// Name, descriptor, size, dtype, dims, LoD, and whether it is the descriptor that counts.
pub(crate) type FileTuple = (String, i32, usize, i64, Vec<usize>, Lod, bool);
/// Size, dtype, dims, LoD and device.
pub(crate) type BufferTuple = (usize, i64, Vec<usize>, Lod, u32);
/// A kind of device, as its place for each index.
pub(crate) type Kind = fn(u32) -> Place;

/// Says what is wrong with a tuple as for any other bad input.
pub(crate) fn fields<'py, T: FromPyObjectOwned<'py>>(tuple: &Bound<'py, PyAny>, len: usize) -> PyResult<T> {
    let malformed = |why: String| raise(error!(InvalidArgument, "the tuple of a shared tensor {why}"));
    let tuple = tuple.cast::<PyTuple>().map_err(|_| malformed(format!("is a {}", tuple.get_type())))?;
    if tuple.len() != len {
        return Err(malformed(format!("has {} fields, not {len}", tuple.len())));
    }
    tuple.as_any().extract::<T>().map_err(|why| malformed(format!("has a bad field: {}", why.into())))
}

fn view(offset: usize, size: usize, code: i64, dims: Vec<usize>, lod: Lod) -> Result<View> {
    let found = DTYPES.into_iter().find(|known| known.0 == code);
    let (_, dtype) =
        found.ok_or_else(|| error!(InvalidArgument, "{code} is not the number of an element type"))?;
    Ok(View { offset, size, dtype, dims, lod })
}

fn code_of(dtype: DType) -> i64 {
    DTYPES.into_iter().find(|known| known.1 == dtype).map_or(0, |known| known.0)
}

pub(crate) fn export_device(tensor: &mut DenseTensor, kind: Kind) -> Result<DeviceTuple> {
    let (place, index) = (tensor.place(), tensor.place().index().unwrap_or(0));
    enforce!(
        *place == kind(index),
        InvalidArgument,
        "the tensor is on {place}, not on a device like {}",
        kind(0)
    );
    // SAFETY: see the module's comment.
    let Message { handle, view, .. } = unsafe { share::export(tensor)? };
    Ok((handle, view.offset, view.size, code_of(view.dtype), view.dims, view.lod, index))
}

pub(crate) fn import_device(
    (handle, offset, size, code, dims, lod, index): DeviceTuple,
    kind: Kind,
) -> Result<DenseTensor> {
    let message = Message { place: kind(index), handle, view: view(offset, size, code, dims, lod)? };
    // SAFETY: see the module's comment.
    unsafe { share::import(&message) }
}

pub(crate) fn export_file(tensor: &mut DenseTensor, uses_descriptor: bool) -> Result<FileTuple> {
    // SAFETY: see the module's comment.
    let (name, descriptor, view) = unsafe {
        match uses_descriptor {
            true => named::export_by_descriptor(tensor)
                .map(|(descriptor, view)| (String::new(), descriptor, view)),
            false => named::export_by_name(tensor).map(|(name, view)| (name, -1, view)),
        }
    }?;
    enforce!(view.offset == 0, InvalidArgument, "the tuple cannot hold the offset of a part of a block");
    Ok((name, descriptor, view.size, code_of(view.dtype), view.dims, view.lod, uses_descriptor))
}

pub(crate) fn import_file(
    (name, descriptor, size, code, dims, lod, uses_descriptor): FileTuple,
) -> Result<DenseTensor> {
    let view = view(0, size, code, dims, lod)?;
    // SAFETY: see the module's comment.
    unsafe {
        if uses_descriptor {
            named::import_by_descriptor(descriptor, &view)
        } else {
            named::import_by_name(&name, &view)
        }
    }
}

pub(crate) fn over_buffer(
    source: &DenseTensor,
    (size, code, dims, lod, index): BufferTuple,
) -> Result<DenseTensor> {
    let (tensor, place) =
        (share::view_of_imported(source, &view(0, size, code, dims, lod)?)?, source.place());
    enforce!(
        place.index().is_none_or(|own| own == index),
        InvalidArgument,
        "the tensor is on {place}, not on device {index}"
    );
    Ok(tensor)
}

/// Removes the shared memory that this process has named.
#[pyfunction]
pub(crate) fn remove_shared_names() {
    named::remove_names();
}
