//! Where tensors live, and which family of kernels serves them.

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
    /// A Kunlun device.
    Xpu(u32),
    /// A device of a plugin: its type and index.
    Custom(Arc<str>, u32),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu(index) => write!(f, "gpu:{index}"),
            Self::Xpu(index) => write!(f, "xpu:{index}"),
            Self::Custom(kind, index) => write!(f, "{kind}:{index}"),
        }
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed =
            || error!(InvalidArgument, "{text:?} is not a place: write cpu, gpu:N, xpu:N or <plugin type>:N");
        let (kind, index) = match text.split_once(':') {
            Some((kind, index)) => (kind, index.parse().map_err(|_| malformed())?),
            None => (text, 0),
        };
        let is_name = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match kind {
            "cpu" if index == 0 => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu(index)),
            "xpu" => Ok(Self::Xpu(index)),
            _ if is_name && kind != "cpu" => Ok(Self::Custom(kind.into(), index)),
            _ => Err(malformed()),
        }
    }
}

/// A family of kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Backend {
    Cpu,
    Gpu,
    Xpu,
    /// The kernels of the plugin with this device type.
    Custom(Arc<str>),
}

impl From<&Place> for Backend {
    fn from(place: &Place) -> Self {
        match place {
            Place::Cpu => Self::Cpu,
            Place::Gpu(_) => Self::Gpu,
            Place::Xpu(_) => Self::Xpu,
            Place::Custom(kind, _) => Self::Custom(kind.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_print_as_they_parse() {
        for text in ["cpu", "gpu:3", "xpu:0", "custom_cpu:12"] {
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
