//! Running a collective on a stream. The elements go from the device to the host, between the ranks through
//! oarlock's shared memory, and back to the device.

use std::ffi::c_void;
use std::sync::Arc;

use phi::comm::{Collective, Group};
use phi::{DType, DenseTensor};
use plugin_abi::runtime::Stream as StreamHandle;
use plugin_abi::xccl::Comm;
use plugin_abi::{DataType, data_type};

use crate::control::count_and_should_fail;
use crate::fault::Fault;
use crate::memory;
use crate::runtime::stream_of;

/// Some elements in a device's memory.
#[derive(Clone, Copy)]
pub struct Buffer {
    address: usize,
    pub count: usize,
}

impl Buffer {
    pub fn new(address: *mut c_void, count: usize) -> Self {
        Self { address: address as usize, count }
    }
}

/// The arguments that every collective has.
#[derive(Clone, Copy, PartialEq)]
pub struct Call {
    pub dtype: DataType,
    pub comm: Comm,
    pub stream: StreamHandle,
}

/// The group that a communicator's handle stands for. The handle is a boxed `Arc<Group>`.
///
/// # Safety
/// The communicator must not be destroyed during `'a`.
pub unsafe fn group_of<'a>(comm: Comm) -> &'a Arc<Group> {
    // SAFETY: the handle was made from a box of this type.
    unsafe { &*comm.cast() }
}

/// Queues a collective whose input is all of `inputs` joined, and whose output is split among `outputs`.
///
/// # Safety
/// The call's communicator must be live, and its stream live or null.
pub unsafe fn submit(
    collective: Collective,
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    call: Call,
) -> Result<(), Fault> {
    // SAFETY: the caller vouches for the communicator.
    let group = Arc::clone(unsafe { group_of(call.comm) });
    // SAFETY: the caller vouches for the stream.
    let stream = unsafe { stream_of(call.stream) }.ok_or(Fault)?;
    let staging = Staging { device: stream.device, dtype: dtype_from_code(call.dtype)? };
    let should_fail = count_and_should_fail(collective.name());
    stream.submit(move || {
        let input = staging.download(&inputs)?;
        let mut output = staging.tensor_for(&outputs)?;
        if let Err(why) = group.run(&collective, Some(&input), Some(&mut output), None) {
            // The interface has no room for the reason, so it goes where a driver's log would.
            eprintln!("sim: {why}");
            return Err(Fault);
        }
        // A failure that was asked for comes only now, so that the other ranks are not left waiting.
        if should_fail {
            return Err(Fault);
        }
        staging.upload(&output, &outputs)
    });
    Ok(())
}

/// Moves elements between a device's buffers and one flat tensor on the host.
struct Staging {
    device: usize,
    dtype: DType,
}

impl Staging {
    fn tensor_for(&self, buffers: &[Buffer]) -> Result<DenseTensor, Fault> {
        let count = buffers.iter().map(|buffer| buffer.count).sum();
        DenseTensor::zeros(self.dtype, &[count]).map_err(|_| Fault)
    }

    fn download(&self, buffers: &[Buffer]) -> Result<DenseTensor, Fault> {
        let mut tensor = self.tensor_for(buffers)?;
        let mut rest = tensor.bytes_mut().map_err(|_| Fault)?;
        for buffer in buffers {
            let part = rest.split_off_mut(..buffer.count * self.dtype.size()).ok_or(Fault)?;
            memory::access(self.device, buffer.address, part.len(), |range| part.copy_from_slice(range))?;
        }
        Ok(tensor)
    }

    fn upload(&self, tensor: &DenseTensor, buffers: &[Buffer]) -> Result<(), Fault> {
        let mut rest = tensor.bytes().map_err(|_| Fault)?;
        for buffer in buffers {
            let part = rest.split_off(..buffer.count * self.dtype.size()).ok_or(Fault)?;
            memory::access(self.device, buffer.address, part.len(), |range| range.copy_from_slice(part))?;
        }
        Ok(())
    }
}

fn dtype_from_code(code: DataType) -> Result<DType, Fault> {
    match code {
        data_type::BOOL => Ok(DType::Bool),
        data_type::UINT8 => Ok(DType::U8),
        data_type::INT8 => Ok(DType::I8),
        data_type::INT16 => Ok(DType::I16),
        data_type::INT32 => Ok(DType::I32),
        data_type::INT64 => Ok(DType::I64),
        data_type::FLOAT16 => Ok(DType::F16),
        data_type::BFLOAT16 => Ok(DType::BF16),
        data_type::FLOAT32 => Ok(DType::F32),
        data_type::FLOAT64 => Ok(DType::F64),
        data_type::COMPLEX64 => Ok(DType::C64),
        data_type::COMPLEX128 => Ok(DType::C128),
        _ => Err(Fault),
    }
}
