//! Families of kernels, and the places that they serve.

use std::fmt;
use std::sync::Arc;

use crate::Place;

/// A family of kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// Kernels that serve every place, and operands that may be anywhere.
    Any,
    /// Kernels on the host.
    Cpu,
    /// Kernels on a CUDA device.
    Gpu,
    /// Kernels on a GPU's library for neural networks.
    GpuDnn,
    /// Kernels on a Kunlun device.
    Xpu,
    /// Kernels on Paddle's kernel primitives, for an XPU.
    Kps,
    /// Kernels on a Graphcore device. There are none, but programs can name it.
    Ipu,
    /// The kernels of the plugin with this device type.
    Custom(Arc<str>),
    /// As the target of an operand: any plugin's device.
    AnyCustom,
}

impl From<&Place> for Backend {
    fn from(place: &Place) -> Self {
        match place {
            Place::Cpu | Place::GpuPinned => Self::Cpu,
            Place::Gpu(_) => Self::Gpu,
            Place::Xpu(_) => Self::Xpu,
            Place::Ipu(_) => Self::Ipu,
            Place::Custom(kind, _) => Self::Custom(kind.clone()),
        }
    }
}

impl Backend {
    /// The accelerator's backend, if the place is one. Paddle fixes this when it is compiled; taking it
    /// from the place lets one build hold several.
    pub fn accelerator(place: &Place) -> Option<Self> {
        if place.is_accelerator() { Some(place.into()) } else { None }
    }

    /// The backends whose kernels run at a place, the preferred one first.
    pub fn serving(place: &Place) -> Vec<Self> {
        match place.into() {
            Self::Gpu => vec![Self::GpuDnn, Self::Gpu],
            Self::Xpu => vec![Self::Kps, Self::Xpu],
            only => vec![only],
        }
    }

    /// Whether a tensor at `source` has to move before a kernel can take it as an operand of this backend.
    pub fn needs_move_from(&self, source: &Place) -> bool {
        match self {
            // Pinned memory is scarce, so a tensor leaves it whoever reads it.
            _ if *source == Place::GpuPinned => true,
            Self::Any => false,
            Self::AnyCustom => !matches!(source, Place::Custom(..)),
            _ => !Self::serving(source).contains(self),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Custom(kind) => f.write_str(kind),
            builtin => f.write_str(&format!("{builtin:?}").to_uppercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_accelerators_have_an_accelerator_backend() {
        let name = |place: &str| match Backend::accelerator(&place.parse().unwrap()) {
            Some(backend) => backend.to_string(),
            None => "-".into(),
        };
        let found = ["cpu", "gpu_pinned", "gpu:1", "xpu:0", "ipu:0", "sim:2"].map(name);
        assert_eq!(found, ["-", "-", "GPU", "XPU", "IPU", "sim"]);
    }

    #[test]
    fn an_operand_moves_only_if_it_must() {
        let sim = Backend::Custom("sim".into());
        let cases = [
            ("gpu_pinned", Backend::Gpu, true),
            ("gpu_pinned", Backend::Any, true),
            ("gpu:0", Backend::GpuDnn, false),
            ("cpu", Backend::GpuDnn, true),
            ("xpu:0", Backend::Kps, false),
            ("gpu:0", Backend::Cpu, true),
            ("sim:0", Backend::Any, false),
            ("sim:1", Backend::AnyCustom, false),
            ("gpu:0", Backend::AnyCustom, true),
            ("sim:1", sim.clone(), false),
            ("npu:0", sim, true),
        ];
        for (source, target, moves) in cases {
            assert_eq!(target.needs_move_from(&source.parse().unwrap()), moves, "{source} to {target}");
        }
    }
}
