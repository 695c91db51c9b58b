//! How exact the arithmetic of a kernel has to be.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// How much accuracy a model may give up for speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Each operator computes in the type that the program gives it.
    #[default]
    Exact,
    /// An operator may compute in a narrower type, where its device has a kernel that gains by it.
    Fast,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exact => "exact",
            Self::Fast => "fast",
        })
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "exact" => Ok(Self::Exact),
            "fast" => Ok(Self::Fast),
            _ => bail!(InvalidArgument, "the precision {name:?} is not one of exact, fast"),
        }
    }
}
