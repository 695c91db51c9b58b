//! The host for Paddle's device plugins.

mod api;
mod arguments;
mod elf;
mod kernel;
mod registration;
mod runtime;
mod shim;
mod signature;
mod tensor;
mod xccl;

use std::path::PathBuf;

use plugin_abi::{DataType, data_type};
use runtime::Plugin;

use crate::device::Device;
use crate::device::discovery::{Discovery, Vendor};
use crate::{DType, Result};

const ROOT_VARIABLE: &str = "CUSTOM_DEVICE_ROOT";

inventory::submit! { Vendor { kind: "custom", discover } }

/// Loads every library in the folder that `CUSTOM_DEVICE_ROOT` names. One that fails hinders no other.
pub(crate) fn discover(found: &mut Discovery) {
    let libraries = libraries().unwrap_or_else(|why| {
        found.absent.push(("custom".into(), why));
        Vec::new()
    });
    for path in libraries {
        match Plugin::load(&path).and_then(|plugin| devices(plugin, &found.devices)) {
            Ok(devices) => found.devices.extend(devices),
            Err(error) => found.failures.push((path.display().to_string(), error.message().to_owned())),
        }
    }
}

fn libraries() -> Result<Vec<PathBuf>, String> {
    let root = std::env::var_os(ROOT_VARIABLE).filter(|root| !root.is_empty());
    let root = PathBuf::from(root.ok_or(format!("{ROOT_VARIABLE} does not name a folder of plugins"))?);
    let entries = root.read_dir().map_err(|why| format!("{ROOT_VARIABLE} is {}: {why}", root.display()))?;
    let paths = entries.flatten().map(|entry| entry.path());
    let mut libraries: Vec<_> =
        paths.filter(|path| path.extension() == Some("so".as_ref()) && path.is_file()).collect();
    libraries.sort();
    if libraries.is_empty() { Err(format!("{} has no .so file", root.display())) } else { Ok(libraries) }
}

fn devices(plugin: Plugin, earlier: &[Device]) -> Result<Vec<Device>> {
    let first = plugin.place(0);
    let is_taken = earlier.iter().any(|device| crate::Backend::from(device.place()) == (&first).into());
    enforce!(!is_taken, Unavailable, "an earlier plugin has the same device type");
    let indices = plugin.initialize()?;
    let plugin: &'static Plugin = Box::leak(Box::new(plugin));
    Ok(indices.into_iter().map(|index| Device::new(plugin.place(index), plugin)).collect())
}

fn code_of(dtype: DType) -> DataType {
    match dtype {
        DType::Bool => data_type::BOOL,
        DType::U8 => data_type::UINT8,
        DType::I8 => data_type::INT8,
        DType::I16 => data_type::INT16,
        DType::I32 => data_type::INT32,
        DType::I64 => data_type::INT64,
        DType::F16 => data_type::FLOAT16,
        DType::BF16 => data_type::BFLOAT16,
        DType::F32 => data_type::FLOAT32,
        DType::F64 => data_type::FLOAT64,
        DType::C64 => data_type::COMPLEX64,
        DType::C128 => data_type::COMPLEX128,
    }
}

fn dtype_of(code: DataType) -> Option<DType> {
    DType::ALL.iter().copied().find(|&dtype| code_of(dtype) == code)
}
