//! Finds the plugins in `CUSTOM_DEVICE_ROOT`, and lists their devices.

use std::path::{Path, PathBuf};

use super::plugin::Plugin;
use crate::device::Device;
use crate::device::discovery::{Discovery, Vendor};
use crate::{Backend, Result};

const ROOT_VARIABLE: &str = "CUSTOM_DEVICE_ROOT";

inventory::submit! { Vendor { kind: "custom", discover } }

/// Loads every library in the folder. One that fails hinders no other.
fn discover(found: &mut Discovery) {
    let libraries = match libraries() {
        Ok(libraries) => libraries,
        Err(why) => return found.add("custom", Err(why)),
    };
    for path in libraries {
        match load_devices(&path, &found.devices) {
            Ok(devices) => found.devices.extend(devices),
            Err(error) => found.failures.push((path.display().to_string(), error.message().to_owned())),
        }
    }
}

/// The `.so` files in the folder, sorted by name.
fn libraries() -> Result<Vec<PathBuf>> {
    let root = PathBuf::from(std::env::var_os(ROOT_VARIABLE).unwrap_or_default());
    enforce!(!root.as_os_str().is_empty(), Unavailable, "{ROOT_VARIABLE} does not name a folder of plugins");
    let entries =
        root.read_dir().map_err(|why| error!(Unavailable, "{ROOT_VARIABLE} is {}: {why}", root.display()))?;
    let paths = entries.flatten().map(|entry| entry.path());
    let mut libraries: Vec<_> =
        paths.filter(|path| path.extension() == Some("so".as_ref()) && path.is_file()).collect();
    enforce!(!libraries.is_empty(), Unavailable, "{} has no .so file", root.display());
    libraries.sort();
    Ok(libraries)
}

/// Loads and starts one plugin, which then lives as long as the process.
fn load_devices(path: &Path, earlier: &[Device]) -> Result<Vec<Device>> {
    let plugin = Plugin::load(path)?;
    let backend = Backend::from(&plugin.place(0));
    let is_taken = earlier.iter().any(|device| Backend::from(device.place()) == backend);
    enforce!(!is_taken, Unavailable, "an earlier plugin has the same device type");
    let indices = plugin.initialize()?;
    let plugin: &'static Plugin = Box::leak(Box::new(plugin));
    Ok(indices.into_iter().map(|index| Device::new(plugin.place(index), plugin)).collect())
}
