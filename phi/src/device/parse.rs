//! Reading a place from text. It is here because a place without an index depends on the devices found.

use std::str::FromStr;

use super::discovery::of_this_rank;
use crate::{Error, Place, Result};

impl FromStr for Place {
    type Err = Error;

    /// Without an index, an accelerator is this rank's, or the first if this process is not a rank.
    fn from_str(text: &str) -> Result<Self> {
        let malformed =
            || error!(InvalidArgument, "{text:?} is not a place: write cpu, gpu:N, xpu:N or <plugin type>:N");
        if let Some((kind, index)) = text.split_once(':') {
            let index = index.parse().map_err(|_| malformed())?;
            return Self::of_kind(kind, index).ok_or_else(malformed);
        }
        let first = Self::of_kind(text, 0).ok_or_else(malformed)?;
        if first.is_accelerator() { of_this_rank(first) } else { Ok(first) }
    }
}
