//! Turns the status codes of foreign libraries into errors.

use crate::error::{Error, ErrorKind, Result};

/// What a foreign function returns to say whether it worked. [`enforce_success!`] takes any of them.
pub trait Status: Copy {
    /// The number in the library's documentation.
    fn code(self) -> i64;

    /// The library's name for it and what it means, as far as they are known.
    fn meaning(self) -> String;

    /// Whether the call worked.
    fn is_success(self) -> bool {
        self.code() == 0
    }

    /// The category of the failure.
    fn kind(self) -> ErrorKind {
        ErrorKind::External
    }

    /// An error that names the call, the code and its meaning, unless the call worked.
    fn check(self, call: &str) -> Result<()> {
        if self.is_success() {
            return Ok(());
        }
        Err(Error::new(self.kind(), format!("{call} returned {} ({})", self.code(), self.meaning())))
    }
}
