//! The error type.

use std::fmt::{self, Write};

/// The result of anything in oarlock that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, with the names that Paddle uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, input or option is malformed, or does not fit the model.
    InvalidArgument,
    /// A file or an input is missing.
    NotFound,
    /// An index is outside its tensor.
    OutOfRange,
    /// An allocation failed, or a limit was exceeded.
    ResourceExhausted,
    /// Something was used in a state that does not allow it.
    PreconditionNotMet,
    /// The operating system refused access.
    PermissionDenied,
    /// The model needs something that oarlock does not have.
    Unimplemented,
    /// A wait passed its deadline.
    ExecutionTimeout,
    /// A rank or a device is absent or cannot be used.
    Unavailable,
    /// The operating system or a device's library reported a failure.
    External,
    /// A bug in oarlock.
    Fatal,
    /// The caller asked to stop.
    Interrupted,
}

/// A failure: its kind, its cause, and where it happened.
///
/// It prints as one line for the cause and an indented line for each layer of context.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    context: Vec<String>,
}

impl Error {
    /// An error without context.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), context: Vec::new() }))
    }

    /// The category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without kind or context.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Adds a line of context.
    pub fn context(mut self, line: impl Into<String>) -> Self {
        self.0.context.push(line.into());
        self
    }

    /// Describes a caught panic.
    #[doc(hidden)]
    pub fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        error!(Fatal, "this is a bug in oarlock, please report it: {text}")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, Printable(&self.0.message))?;
        self.0.context.iter().try_for_each(|line| write!(f, "\n  {}", Printable(line)))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            std::io::ErrorKind::OutOfMemory => ErrorKind::ResourceExhausted,
            _ => ErrorKind::External,
        };
        Self::new(kind, error.to_string())
    }
}

/// Adds context to the error of a result.
pub trait Context<T> {
    /// Adds a line, which is built only on failure.
    fn context(self, line: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, line: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| error.into().context(line()))
    }
}

/// Displays text with its control characters escaped, so that a name from a file cannot drive a terminal.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_debug()) } else { f.write_char(c) }
        })
    }
}
