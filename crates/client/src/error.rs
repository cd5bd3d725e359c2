//! What can go wrong in the client.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use vinelog_core::{Name, SignedCheckpoint};

/// Why an operation failed. Each `log` is the log's full name.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is malformed or past a limit.
    #[error("{0}")]
    BadInput(String),
    /// What was served is not what the log's writer signed.
    #[error("{log} failed verification{}: {detail}", at_record(*record))]
    Altered {
        /// The log.
        log: String,
        /// The first record that could not be verified, if the fault is in the records.
        record: Option<u64>,
        /// What is wrong.
        detail: String,
    },
    /// The server has fewer records than this home has seen.
    #[error(
        "{log} was rolled back: this home has seen {seen} records, and the server has {served}\n{}",
        trust_hint(log)
    )]
    RolledBack {
        /// The log.
        log: String,
        /// The size that this home has seen.
        seen: u64,
        /// The size on the server.
        served: u64,
    },
    /// A name no longer stands for what this home knows by it, and no signed change has deleted that.
    #[error("{name} was rolled back: the server {}, and nobody deleted it\n{}", vanished(*is_replaced), trust_hint(name))]
    Vanished {
        /// The full name.
        name: String,
        /// Whether the server has another entry under the name.
        is_replaced: bool,
    },
    /// The server's history does not extend the one that this home has seen.
    #[error(
        "{log} has forked: the server's {} records do not extend the {} that this home has seen\n{}",
        served.checkpoint.size, seen.checkpoint.size, trust_hint(log)
    )]
    Forked {
        /// The log.
        log: String,
        /// The checkpoint that this home has seen.
        seen: Box<SignedCheckpoint>,
        /// The checkpoint that the server gave.
        served: Box<SignedCheckpoint>,
    },
    /// What answers at an address is not a server of this home's network.
    #[error(
        "the server at {address} is not one of the network that this home has pinned\n\
         hint: check the address; to use another network, set VINELOG_HOME to another folder"
    )]
    WrongServer {
        /// The address.
        address: String,
    },
    /// There is no such log or record.
    #[error("{0}")]
    NotFound(String),
    /// Records were trimmed before they were read. A [`Reader`](crate::Reader) can go on after this error.
    #[error("missed records {} to {} of {log}: they were trimmed", missed.start(), missed.end())]
    Trimmed {
        /// The log.
        log: String,
        /// The numbers of the records.
        missed: RangeInclusive<u64>,
    },
    /// This home lacks the right, or a passphrase is wrong.
    #[error("{0}")]
    NotAllowed(String),
    /// This device may read the log, and has not been given its key yet.
    #[error(
        "this device has no key to {log} yet\n\
         hint: it gets one when the log's owner or writer next runs; `vinelog sync` there will do"
    )]
    KeyPending {
        /// The log.
        log: String,
    },
    /// Another change came first, and this one was not made.
    #[error("{0}\nhint: try again")]
    Overtaken(String),
    /// The server is busy, or could not find out. This is not a no.
    #[error("{0}")]
    TryLater(String),
    /// Another user, group or log has the name.
    #[error("{0} exists already\nhint: choose another name; letter case does not matter")]
    NameTaken(String),
    /// No server answered.
    #[error("{0}")]
    Unreachable(String),
    /// The server has no room.
    #[error("the server's disk is full")]
    ServerFull,
    /// The user has had their share of a server, and nothing was done.
    #[error("{message}{}", retry_hint(*retry_after))]
    OverShare {
        /// Of what, and on which server.
        message: String,
        /// After how long it may fit, if waiting can help.
        retry_after: Option<Duration>,
    },
    /// The journal has no room, and did not take the record.
    #[error(
        "the journal of {log} is full: {detail}\n\
         hint: `vinelog status` shows what waits, and `vinelog sync` sends it"
    )]
    JournalFull {
        /// The log.
        log: String,
        /// Which bound was reached.
        detail: String,
    },
    /// Records are safe in the journal, and no server has acknowledged them yet. Do not append them again.
    #[error(
        "{} of {log} saved in the journal, not yet acknowledged: {}\n\
         hint: do not append again; the next `vinelog append` or `vinelog sync` sends what waits",
        records(*waiting), cause.first_line()
    )]
    Journaled {
        /// The log.
        log: String,
        /// How many records wait.
        waiting: u64,
        /// Why they do.
        cause: Box<Error>,
    },
    /// Another copy of the log's key has written to it, so the records that waited here were set aside.
    #[error(
        "{} of {log} set aside: another writer has this log's key (a copied or restored home), and may have sent \
         them\nhint: look at the log, then run `vinelog sync --resend` or `vinelog sync --discard`",
        records(*count)
    )]
    SetAside {
        /// The log.
        log: String,
        /// How many records are set aside.
        count: u64,
    },
    /// A request was sent, and no answer came.
    #[error("{0}")]
    Unknown(String),
    /// A file of the home cannot be used.
    #[error("{}: {error}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong.
        error: Arc<io::Error>,
    },
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

/// What a caller should make of an [`Error`]. Each value is the exit status of the `vinelog` command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum ErrorKind {
    /// Any other failure.
    Other = 1,
    /// Bad usage or bad input.
    BadInput = 2,
    /// Verification failed: altered, rolled back or forked.
    Verification = 3,
    /// Not found, or trimmed.
    NotFound = 4,
    /// Not allowed, or a wrong passphrase.
    NotAllowed = 5,
    /// Nothing was done; try later.
    TryLater = 6,
    /// Saved in the journal, and not yet acknowledged.
    Journaled = 7,
    /// Sent, with an unknown outcome.
    Unknown = 8,
}

impl Error {
    /// The kind of the error.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::BadInput(_) => ErrorKind::BadInput,
            Self::Altered { .. }
            | Self::RolledBack { .. }
            | Self::Vanished { .. }
            | Self::Forked { .. }
            | Self::WrongServer { .. } => ErrorKind::Verification,
            Self::NotFound(_) | Self::Trimmed { .. } => ErrorKind::NotFound,
            Self::NotAllowed(_) => ErrorKind::NotAllowed,
            Self::KeyPending { .. }
            | Self::Overtaken(_)
            | Self::TryLater(_)
            | Self::Unreachable(_)
            | Self::ServerFull
            | Self::OverShare { .. }
            | Self::JournalFull { .. } => ErrorKind::TryLater,
            Self::Journaled { .. } => ErrorKind::Journaled,
            Self::SetAside { .. } | Self::Unknown(_) => ErrorKind::Unknown,
            Self::NameTaken(_) | Self::File { .. } | Self::Failed(_) => ErrorKind::Other,
        }
    }

    /// The first line of the message, which gives the cause without any hint.
    pub fn first_line(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().to_owned()
    }

    /// The error for the end of a log that [is severed](crate::Info::is_severed) after `size` records.
    pub fn severed(log: &Name, size: u64) -> Self {
        let detail = "the rest of the log is damaged on the server's disk".to_owned();
        Self::Altered { log: log.to_string(), record: Some(size.saturating_add(1)), detail }
    }

    pub(crate) fn bad_input(error: impl ToString) -> Self {
        Self::BadInput(error.to_string())
    }

    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::File { path: path.to_owned(), error: Arc::new(error) }
    }
}

pub(crate) fn records(count: u64) -> String {
    format!("{count} record{}", if count == 1 { "" } else { "s" })
}

fn retry_hint(after: Option<Duration>) -> String {
    let words = |after: Duration| humantime::format_duration(Duration::from_secs(after.as_secs().saturating_add(1)));
    after
        .map(|after| format!("\nhint: try again in {}; `vinelog usage` shows where you stand", words(after)))
        .unwrap_or_default()
}

fn vanished(is_replaced: bool) -> &'static str {
    if is_replaced { "has another id under that name than the one that this home knows" } else { "no longer has it" }
}

fn at_record(record: Option<u64>) -> String {
    record.map(|n| format!(" at record {n}")).unwrap_or_default()
}

pub(crate) fn trust_hint(log: &str) -> String {
    format!(
        "hint: if the server was restored from a backup, accept what it has with `vinelog trust -- {}`",
        quoted(log)
    )
}

/// One word for a shell, so that pasting a hint runs nothing else.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
