//! Checks that return an [`Error`](crate::Error) of a named [`ErrorKind`](crate::ErrorKind).

/// Builds an error: `error!(NotFound, "no input {name:?}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an error from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+).into())
    };
}

/// Returns an error unless the condition holds.
#[macro_export]
macro_rules! enforce {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}

/// Returns an error that shows both values unless the first, which was found, equals the second.
///
/// ```
/// fn check(channels: usize) -> phi::Result<()> {
///     phi::enforce_eq!(channels, 3, InvalidArgument, "input channels do not fit the filter");
///     Ok(())
/// }
/// let message = "InvalidArgument: input channels do not fit the filter (got 4, expected 3)";
/// assert_eq!(check(4).unwrap_err().to_string(), message);
/// ```
#[macro_export]
macro_rules! enforce_eq {
    ($got:expr, $expected:expr, $($error:tt)+) => {
        $crate::enforce_that!($got, ==, "", $expected, $($error)+)
    };
}

/// Like [`enforce_eq!`], for a lower bound.
#[macro_export]
macro_rules! enforce_ge {
    ($got:expr, $bound:expr, $($error:tt)+) => {
        $crate::enforce_that!($got, >=, "at least ", $bound, $($error)+)
    };
}

/// Like [`enforce_eq!`], for an upper bound.
#[macro_export]
macro_rules! enforce_le {
    ($got:expr, $bound:expr, $($error:tt)+) => {
        $crate::enforce_that!($got, <=, "at most ", $bound, $($error)+)
    };
}

/// The common part of the comparing checks. The `match` evaluates each value once, and keeps its temporaries.
#[doc(hidden)]
#[macro_export]
macro_rules! enforce_that {
    ($got:expr, $relation:tt, $words:literal, $other:expr, $kind:ident, $($message:tt)+) => {
        match (&$got, &$other) {
            (got, other) => {
                $crate::enforce!(
                    *got $relation *other,
                    $kind,
                    "{} (got {got}, expected {}{other})",
                    format_args!($($message)+),
                    $words
                );
            }
        }
    };
}

/// Calls a foreign function, and gives an error that names it, its [`Status`](crate::Status) and what that
/// means, unless it worked.
///
/// ```
/// #[derive(Clone, Copy)]
/// struct Errno(i32);
///
/// impl phi::Status for Errno {
///     fn code(self) -> i64 {
///         self.0.into()
///     }
///     fn meaning(self) -> String {
///         "busy".into()
///     }
/// }
///
/// fn reset(device: i32) -> Errno {
///     Errno(16 * device)
/// }
///
/// assert!(phi::enforce_success!(reset(0)).is_ok());
/// assert_eq!(phi::enforce_success!(reset(1)).unwrap_err().to_string(), "External: reset returned 16 (busy)");
/// ```
#[macro_export]
macro_rules! enforce_success {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::enforce_success!(stringify!($function), $function($($argument),*))
    };
    ($call:expr, $status:expr) => {
        $crate::Status::check($status, $call)
    };
}
