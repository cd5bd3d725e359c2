//! How a command fails.

use std::fmt::Display;
use std::io;
use std::path::Path;

use vinelog_client::{Error, ErrorKind};
use vinelog_http::BadCertificate;
use vinelog_server::ServerError;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    Error(ErrorKind, String),
    /// The user was told what went wrong while the command went on.
    Told(ErrorKind),
    /// Nobody reads the output any more, as after `| head`.
    OutputClosed,
}

impl Failure {
    pub(crate) fn bad_input(message: impl Display) -> Self {
        Self::Error(ErrorKind::BadInput, message.to_string())
    }

    pub(crate) fn other(message: impl Display) -> Self {
        Self::Error(ErrorKind::Other, message.to_string())
    }

    /// For a file that the user named.
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        use io::ErrorKind::{AlreadyExists, InvalidData, IsADirectory, NotADirectory, NotFound};
        move |error| match error.kind() {
            NotFound | IsADirectory | NotADirectory | AlreadyExists | InvalidData => {
                Self::bad_input(format!("{}: {error}", path.display()))
            }
            _ => Self::other(format!("{}: {error}", path.display())),
        }
    }

    /// For a command that has kept some records. Trying it again as it is could repeat them.
    pub(crate) fn after_some(self, advice: &str) -> Self {
        match self {
            Self::Error(ErrorKind::TryLater, cause) => Self::other(cause).after_some(advice),
            Self::Error(kind, cause) => Self::Error(kind, format!("{cause}\nnote: {advice}")),
            told => told,
        }
    }

    pub(crate) fn output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::other(format!("cannot write the output: {error}")),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error.kind(), error.to_string())
    }
}

impl From<BadCertificate> for Failure {
    fn from(BadCertificate(cause): BadCertificate) -> Self {
        Self::bad_input(cause)
    }
}

impl From<ServerError> for Failure {
    fn from(error: ServerError) -> Self {
        let kind = match error {
            ServerError::Empty(_) | ServerError::BadInput(_) => ErrorKind::BadInput,
            ServerError::NotAllowed(_) | ServerError::Removed => ErrorKind::NotAllowed,
            ServerError::TryLater(_) => ErrorKind::TryLater,
            _ => ErrorKind::Other,
        };
        Self::Error(kind, error.to_string())
    }
}
