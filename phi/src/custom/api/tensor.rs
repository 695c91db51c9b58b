//! The functions of `PD_Tensor`. Their contract is that of [the interface](super).

use std::ffi::c_void;
use std::ptr::null_mut;

use plugin_abi::kernel::{List, Object};
use plugin_abi::{DataLayout, DataType, Status};

use super::report::report;
use crate::custom::list;
use crate::custom::tensor::PluginTensor;
use crate::{DenseTensor, Result};

pub(super) extern "C" fn new() -> Object {
    Box::into_raw(Box::new(PluginTensor::empty())).cast()
}

pub(super) unsafe extern "C" fn delete(tensor: Object) {
    // SAFETY: the plugin gives up a tensor that `new` made.
    drop(unsafe { Box::from_raw(tensor.cast::<PluginTensor>()) });
}

/// Defines functions that read a tensor and cannot fail. Each also takes a place for its status, as its last argument.
macro_rules! getters {
    ($(fn $name:ident($tensor:pat $(, $argument:ident: $type:ty)?) -> $result:ty $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name(tensor: Object, $($argument: $type,)? status: *mut Status) -> $result {
            // SAFETY: the plugin passes a live tensor, and a place for the status.
            let $tensor = unsafe {
                report(status, Ok(()));
                &*tensor.cast::<PluginTensor>()
            };
            $body
        }
    )*};
}

getters! {
    fn dtype(tensor) -> DataType { tensor.dtype }
    fn layout(tensor) -> DataLayout { tensor.layout }
    fn byte_size(tensor) -> i64 { tensor.memory.as_ref().map_or(0, DenseTensor::byte_len) as i64 }
    fn address(tensor) -> *mut c_void { tensor.address().cast() }
    fn element_count(tensor) -> i64 { tensor.element_count() }
    fn rank(tensor) -> i64 { tensor.dims.len() as i64 }
    fn extent(tensor, axis: usize) -> i64 { tensor.dims.get(axis).copied().unwrap_or(0) }
    fn stride_count(tensor) -> i64 { tensor.strides().len() as i64 }
    fn stride(tensor, axis: usize) -> i64 { tensor.strides().get(axis).copied().unwrap_or(0) }
    fn is_initialized(tensor) -> bool { tensor.memory.is_some() }
    fn is_valid(_) -> bool { true }
    fn offset(tensor) -> usize { tensor.offset }
    fn holder(tensor) -> *mut c_void {
        match tensor.memory.as_ref().map(DenseTensor::address) {
            Some(Ok(start)) => start.cast(),
            _ => null_mut(),
        }
    }
}

/// Borrows a tensor for a change that cannot fail, and reports success.
///
/// # Safety
/// `tensor` must be a live tensor that nothing else uses during `'a`, and `status` must be null or writable.
unsafe fn to_change<'a>(tensor: Object, status: *mut Status) -> &'a mut PluginTensor {
    // SAFETY: the caller promises both.
    unsafe {
        report(status, Ok(()));
        &mut *tensor.cast()
    }
}

pub(super) unsafe extern "C" fn set_dims(tensor: Object, rank: i64, dims: *const i64, status: *mut Status) {
    // SAFETY: the plugin passes a live tensor, a place for the status, and `rank` extents.
    unsafe {
        let tensor = to_change(tensor, status);
        tensor.dims = list::copied(dims, rank.max(0) as usize);
        tensor.strides = None;
    }
}

pub(super) unsafe extern "C" fn set_strides(
    tensor: Object,
    rank: i64,
    strides: *const i64,
    status: *mut Status,
) {
    // SAFETY: the plugin passes a live tensor, a place for the status, and `rank` strides.
    unsafe { to_change(tensor, status).strides = Some(list::copied(strides, rank.max(0) as usize)) };
}

pub(super) unsafe extern "C" fn set_offset(tensor: Object, offset: i64, status: *mut Status) {
    // SAFETY: the plugin passes a live tensor, and a place for the status.
    unsafe { to_change(tensor, status) }.offset = offset as usize;
}

pub(super) unsafe extern "C" fn set_dtype(tensor: Object, dtype: DataType, status: *mut Status) {
    // SAFETY: the plugin passes a live tensor, and a place for the status.
    unsafe { to_change(tensor, status) }.dtype = dtype;
}

pub(super) unsafe extern "C" fn set_layout(tensor: Object, layout: DataLayout, status: *mut Status) {
    // SAFETY: the plugin passes a live tensor, and a place for the status.
    unsafe { to_change(tensor, status) }.layout = layout;
}

pub(super) unsafe extern "C" fn share_data(target: Object, source: Object, status: *mut Status) {
    // SAFETY: the plugin passes two live tensors, and a place for the status. They are borrowed together only if they
    // are not the same one.
    unsafe {
        let changed = to_change(target, status);
        if source != target {
            changed.share_data(&*source.cast());
        }
    }
}

/// Gives all the levels of a tensor's LoD in one list, and the bounds of each level within that list in another.
pub(super) unsafe extern "C" fn lod(
    tensor: Object,
    offsets: *mut List,
    bounds: *mut List,
    status: *mut Status,
) {
    // SAFETY: the plugin passes a live tensor.
    let lod = &unsafe { &*tensor.cast::<PluginTensor>() }.lod;
    let mut all_offsets = Vec::new();
    let mut level_bounds = vec![0];
    for level in lod {
        all_offsets.extend(level);
        level_bounds.push(all_offsets.len());
    }
    // SAFETY: the plugin passes places for two lists and for the status.
    unsafe {
        offsets.write(list::given(&all_offsets));
        bounds.write(list::given(&level_bounds));
        report(status, Ok(()));
    }
}

/// A plugin's results cannot carry a LoD, so a tensor may only be given none. `function` is the one that was called.
fn set_lod(tensor: &mut PluginTensor, levels: usize, function: &str) -> Result<()> {
    enforce!(
        levels == 0,
        Unimplemented,
        "the plugin's kernel gives a tensor a LoD with {function}, which is not supported: run this model on the CPU"
    );
    tensor.lod.clear();
    Ok(())
}

/// Takes a LoD in the form that [`lod`] gives.
pub(super) unsafe extern "C" fn reset_lod(tensor: Object, _offsets: List, bounds: List, status: *mut Status) {
    let levels = bounds.size.saturating_sub(1);
    // SAFETY: the plugin passes a live tensor, and a place for the status.
    unsafe { report(status, set_lod(&mut *tensor.cast(), levels, "PD_TensorResetLoD")) };
}

pub(super) unsafe extern "C" fn share_lod(target: Object, source: Object, status: *mut Status) {
    // SAFETY: the plugin passes two live tensors, and a place for the status. They may be the same one, so the source
    // is read before the target is borrowed.
    unsafe {
        let levels = (&*source.cast::<PluginTensor>()).lod.len();
        report(status, set_lod(&mut *target.cast(), levels, "PD_TensorShareLoDWith"));
    }
}

#[cfg(test)]
mod tests {
    use plugin_abi::status;

    use super::*;
    use crate::custom::invocation::take_failure;
    use crate::{DType, ErrorKind, Lod};

    fn operand(lod: Lod) -> PluginTensor {
        PluginTensor::input(&DenseTensor::zeros(DType::F32, &[5]).unwrap().with_lod(lod).unwrap())
    }

    fn object(tensor: &mut PluginTensor) -> Object {
        std::ptr::from_mut(tensor).cast()
    }

    /// Checks what a setter that was asked for this many levels has reported.
    fn assert_only_none_is_set(levels: usize, reported: Status, function: &str) {
        if levels == 0 {
            assert_eq!(reported, status::SUCCESS);
            assert!(take_failure().is_none());
            return;
        }
        assert_eq!(reported, status::FAILED);
        let failure = take_failure().unwrap();
        assert_eq!(failure.kind(), ErrorKind::Unimplemented);
        assert!(failure.message().contains(function), "{failure}");
    }

    #[test]
    fn a_lod_can_be_read_but_not_set() {
        for given in [vec![], vec![vec![0, 2], vec![0, 1, 5]]] {
            let mut source = operand(given.clone());
            let mut target = PluginTensor::empty();
            let mut offsets = list::EMPTY;
            let mut bounds = list::EMPTY;
            let mut reported = status::ERROR;
            // SAFETY: the tensors are alive, and the lists are those that `lod` gives.
            unsafe {
                lod(object(&mut source), &mut offsets, &mut bounds, &mut reported);
                assert_eq!(list::copied(offsets.data.cast::<usize>(), offsets.size), given.concat());
                assert_eq!(list::copied(bounds.data.cast::<usize>(), bounds.size), [0, 2, 5][..=given.len()]);

                reset_lod(object(&mut target), offsets, bounds, &mut reported);
                assert_only_none_is_set(given.len(), reported, "PD_TensorResetLoD");
                share_lod(object(&mut target), object(&mut source), &mut reported);
                assert_only_none_is_set(given.len(), reported, "PD_TensorShareLoDWith");
                list::delete(offsets);
                list::delete(bounds);
            }
        }
    }
}
