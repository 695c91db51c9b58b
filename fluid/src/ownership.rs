//! Making the results of a call safe to hand out or to keep.

use phi::{DenseTensor, Place, Result};

/// The tensor at `place`, in memory that nothing else has.
///
/// An executor's output may be one of its inputs, a constant, or another output. Whoever gets it may write it, or
/// keep it after the caller has reused the input, so such an output is copied.
pub(crate) fn into_owned(mut tensor: DenseTensor, place: &Place) -> Result<DenseTensor> {
    let is_exclusive = tensor.is_writable() && !tensor.is_shared();
    if is_exclusive && tensor.place() == place { Ok(tensor) } else { tensor.copy_to(place, None) }
}
