//! How an operation fails.

use std::fmt;
use std::time::Duration;

use vinelog_client::{Error, ErrorKind};

use crate::Outcome;

/// Why an operation failed.
#[derive(Debug, Clone)]
pub enum Fault {
    /// The client's own error.
    Client(Box<Error>),
    /// A log that may exist does, and is not the one that the caller meant.
    OtherLog {
        /// Its full name.
        name: String,
        /// Whether the caller asked for a public log.
        wants_public: bool,
    },
    /// This kind of handle was closed.
    Closed(&'static str),
    /// The handle was made before a fork, and its threads stayed with the parent.
    Forked,
    /// The time that the caller gave is over.
    TimedOut,
}

/// What a caller should make of a fault. Those from 1 to 8 are the exit statuses of the `vinelog` command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each language describes them in its own terms")]
pub enum Status {
    Failed = 1,
    BadInput,
    Verification,
    NotFound,
    NotAllowed,
    TryLater,
    Journaled,
    Unknown,
    Trimmed,
    NameTaken,
    TimedOut,
    Closed,
}

impl Fault {
    /// For an argument.
    pub fn bad_input(message: impl ToString) -> Self {
        Error::BadInput(message.to_string()).into()
    }

    /// For a bug.
    pub fn panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let words = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Error::Failed(format!("the library has a bug: {}", words.unwrap_or("a panic"))).into()
    }

    /// Its kind.
    pub fn status(&self) -> Status {
        let error = match self {
            Self::Client(error) => &**error,
            Self::OtherLog { .. } => return Status::NameTaken,
            Self::Closed(_) | Self::Forked => return Status::Closed,
            Self::TimedOut => return Status::TimedOut,
        };
        match (error, error.kind()) {
            (Error::Trimmed { .. }, _) => Status::Trimmed,
            (Error::NameTaken(_), _) => Status::NameTaken,
            (_, ErrorKind::Other) => Status::Failed,
            (_, ErrorKind::BadInput) => Status::BadInput,
            (_, ErrorKind::Verification) => Status::Verification,
            (_, ErrorKind::NotFound) => Status::NotFound,
            (_, ErrorKind::NotAllowed) => Status::NotAllowed,
            (_, ErrorKind::TryLater) => Status::TryLater,
            (_, ErrorKind::Journaled) => Status::Journaled,
            (_, ErrorKind::Unknown) => Status::Unknown,
        }
    }

    /// How many records wait in the journal, or the first and the last that were trimmed. Otherwise they are 0.
    pub fn numbers(&self) -> (u64, u64) {
        match if let Self::Client(error) = self { Some(&**error) } else { None } {
            Some(Error::Journaled { waiting, .. }) => (*waiting, 0),
            Some(Error::Trimmed { missed, .. }) => (*missed.start(), *missed.end()),
            _ => (0, 0),
        }
    }

    /// Gives `work` up after `limit`, if there is one.
    pub async fn within<T>(limit: Option<Duration>, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        match limit {
            Some(limit) => tokio::time::timeout(limit, work).await.unwrap_or(Err(Self::TimedOut)),
            None => work.await,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Client(Box::new(error))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client(error) => error.fmt(f),
            Self::OtherLog { name, wants_public } => {
                let how = if *wants_public { "private" } else { "public" };
                write!(f, "{name} exists already, and is {how} or another's\nhint: choose another name")
            }
            Self::Closed(what) => write!(f, "the {what} is closed"),
            Self::Forked => {
                write!(f, "this was opened before the process forked\nhint: open a new client in the child")
            }
            Self::TimedOut => write!(f, "the time is over"),
        }
    }
}
