//! The one error type of the library.

use std::fmt::Display;

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wrong shape, type, index or other argument.
    Invalid,
    /// An unknown option, or a bad value for one.
    InvalidOption,
    /// A valid request that the device or importer cannot meet.
    Unsupported,
    /// Something is past one of the stated [`limits`](crate::limits).
    Limit,
    /// The graph does not fit the memory of the device or of the host.
    OutOfMemory,
    /// A file could not be read or written.
    Io,
    /// A user's codelet or callback failed or panicked.
    Failed,
    /// The caller asked a run to stop.
    Interrupted,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::InvalidOption`].
    pub fn invalid_option(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidOption, message)
    }

    /// An error of kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An error of kind [`ErrorKind::Limit`].
    pub fn limit(message: impl Display) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    /// An error of kind [`ErrorKind::OutOfMemory`].
    pub fn out_of_memory(message: impl Display) -> Self {
        Self::new(ErrorKind::OutOfMemory, message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, with `context` and a colon before its message.
    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self::new(self.kind, format_args!("{context}: {}", self.message))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

/// Returns an [`ErrorKind::Invalid`] error with the formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::invalid(format_args!($($message)+)).into()),
        }
    };
}

/// Runs a user's codelet or callback, and turns its panic into an [`ErrorKind::Failed`] error.
pub fn catch_panic<T>(user_code: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(user_code)).unwrap_or_else(|payload| {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned
            .or(payload.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        Err(Error::new(
            ErrorKind::Failed,
            format_args!("panicked: {message}"),
        ))
    })
}
