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
