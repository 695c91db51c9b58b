//! Where tensors live.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Error, Result};

/// A device, or the host. It parses from and prints as `cpu`, `gpu:0`, `xpu:1` or `<plugin type>:N`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// The host.
    #[default]
    Cpu,
    /// A CUDA device.
    Gpu(u32),
    /// Host memory that a CUDA device can reach, spelt `gpu_pinned`.
    GpuPinned,
    /// A Kunlun device.
    Xpu(u32),
    /// A Graphcore device. Programs can name one, but no backend runs there.
    Ipu(u32),
    /// A device of a plugin: its type and index.
    Custom(Arc<str>, u32),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu(index) => write!(f, "gpu:{index}"),
            Self::GpuPinned => f.write_str("gpu_pinned"),
            Self::Ipu(index) => write!(f, "ipu:{index}"),
            Self::Xpu(index) => write!(f, "xpu:{index}"),
            Self::Custom(kind, index) => write!(f, "{kind}:{index}"),
        }
    }
}

impl FromStr for Place {
    type Err = Error;

    /// Without an index, an accelerator is this rank's, or the first if this process is not a rank.
    fn from_str(text: &str) -> Result<Self> {
        let malformed =
            || error!(InvalidArgument, "{text:?} is not a place: write cpu, gpu:N, xpu:N or <plugin type>:N");
        let Some((kind, index)) = text.split_once(':') else {
            let first: Self = format!("{text}:0").parse().map_err(|_| malformed())?;
            return if first.is_accelerator() {
                format!("{text}:{}", crate::comm::local_index(text, &first)).parse()
            } else {
                Ok(first)
            };
        };
        let index = index.parse().map_err(|_| malformed())?;
        let is_name = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match kind {
            "cpu" if index == 0 => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu(index)),
            "gpu_pinned" if index == 0 => Ok(Self::GpuPinned),
            "ipu" => Ok(Self::Ipu(index)),
            "xpu" => Ok(Self::Xpu(index)),
            _ if is_name && !["cpu", "gpu_pinned"].contains(&kind) => Ok(Self::Custom(kind.into(), index)),
            _ => Err(malformed()),
        }
    }
}

impl Place {
    /// Whether it computes on its own. Pinned memory is only the host's.
    pub fn is_accelerator(&self) -> bool {
        !matches!(self, Self::Cpu | Self::GpuPinned)
    }

    /// Which device of its kind it is, if it is an accelerator.
    pub fn index(&self) -> Option<u32> {
        match *self {
            Self::Cpu | Self::GpuPinned => None,
            Self::Gpu(index) | Self::Xpu(index) | Self::Ipu(index) | Self::Custom(_, index) => Some(index),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_print_as_they_parse() {
        for text in ["cpu", "gpu:3", "gpu_pinned", "xpu:0", "ipu:1", "custom_cpu:12"] {
            assert_eq!(text.parse::<Place>().unwrap().to_string(), text);
        }
        assert_eq!("gpu".parse::<Place>().unwrap(), Place::Gpu(0));
    }

    #[test]
    fn malformed_places_are_refused() {
        for text in ["", ":1", "gpu:", "gpu:-1", "cpu:1", "a b:0", "gpu:0:1"] {
            assert!(text.parse::<Place>().is_err(), "{text}");
        }
    }
}
