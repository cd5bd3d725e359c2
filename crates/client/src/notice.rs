//! What the user should know, although nothing failed.

use std::fmt;
use std::time::Duration;

use crate::error::records;
use crate::{Error, Kind};

/// An event that [`Options::on_notice`](crate::Options::on_notice) is told of. Each `log` is the log's full name.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Notice {
    /// A home without a network has pinned that of the first server that it met.
    Pinned {
        /// The server's address.
        address: String,
        /// The network's id.
        network: String,
    },
    /// No majority of a registry's servers could be reached, so an answer came from a copy that may be behind.
    Stale {
        /// For how long it may have been, if the server can tell.
        age: Option<Duration>,
    },
    /// What one server sent failed verification, and another replica was used in its place.
    BadReplica {
        /// The server's name.
        server: String,
        /// What was wrong.
        cause: Error,
    },
    /// A writer or a follower lost its server, and keeps trying.
    Offline(Error),
    /// It has a server again.
    Online,
    /// Trimming has taken the proof that the log extends what this home saw before.
    Unprovable {
        /// The log.
        log: String,
        /// The size that this home saw.
        seen: u64,
    },
    /// The server has records that this home did not sign, and the writer goes on after them.
    CaughtUp {
        /// The log.
        log: String,
        /// Its size on the server.
        size: u64,
        /// How many records that waited here were set aside.
        set_aside: u64,
    },
    /// The journal is damaged on this machine's disk.
    JournalDamaged {
        /// The log.
        log: String,
        /// How many records were lost, if any are known to be.
        lost: u64,
    },
    /// Another process has been writing to the log for a while, and this one waits for its turn.
    Waiting {
        /// The log.
        log: String,
    },
    /// A restored log was trusted, and nothing can show where its new records start.
    CursorsInDoubt {
        /// The log.
        log: String,
    },
    /// What a name stood for was deleted, and another entry has taken the name. It has none of the old one's rights.
    Renewed {
        /// The full name.
        name: String,
        /// What it stands for now.
        kind: Kind,
    },
    /// A restored server was trusted, although it lacks removals that this home made.
    RemovalsLost,
    /// One of several logs was left out for this reason. A follower keeps trying it.
    Skipped(Error),
    /// Values were left out, since the registry of their authors cannot be read for this reason.
    Unverified(Error),
    /// A server's clock and this machine's are far apart. Values are taken to expire by the latter.
    ClocksDiffer {
        /// By how much.
        by: Duration,
    },
    /// A log that a pattern followed was deleted.
    Deleted {
        /// The log.
        log: String,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pinned { address, network } => {
                write!(f, "first contact with {address}; its network {network} is now pinned")
            }
            Self::Stale { age } => {
                write!(f, "possibly stale: no majority of the registry's servers answers")?;
                age.map_or(Ok(()), |age| write!(f, ", and this copy was last current {} s ago", age.as_secs()))
            }
            Self::BadReplica { server, cause } => write!(f, "not using {server}: {}", cause.first_line()),
            Self::Offline(cause) => write!(f, "{}; trying again", cause.first_line()),
            Self::Online => write!(f, "connected to a server again"),
            Self::Unprovable { log, seen } => write!(
                f,
                "{log} is trimmed past the {} that this home saw, so it can no longer be proved to extend them",
                records(*seen)
            ),
            Self::CaughtUp { log, size, set_aside } => {
                write!(f, "{log} has records that this home did not write; going on after record {size}")?;
                if *set_aside > 0 {
                    write!(f, "\n{}", Error::SetAside { log: log.clone(), count: *set_aside })?;
                }
                Ok(())
            }
            Self::JournalDamaged { log, lost: 0 } => write!(f, "the journal of {log} is damaged; check this disk"),
            Self::JournalDamaged { log, lost } => {
                write!(f, "the journal of {log} is damaged, and has lost {}; check this disk", records(*lost))
            }
            Self::Waiting { log } => write!(f, "waiting for another process that is writing to {log}"),
            Self::CursorsInDoubt { log } => write!(
                f,
                "a cursor of {log} may be past records that were appended since the restore\n\
                 hint: `vinelog read LOG --cursor NAME --reset --since TIME` moves it to the time of the restore"
            ),
            Self::Renewed { name, kind } => {
                write!(f, "the {name} that this home knew was deleted; the name is now another {kind}'s")
            }
            Self::RemovalsLost => write!(
                f,
                "the restore undid removals that this home made; any that you have not made again stay undone"
            ),
            Self::Skipped(cause) => cause.fmt(f),
            Self::Unverified(cause) => {
                write!(f, "left out values whose authors cannot be checked now: {}", cause.first_line())
            }
            Self::ClocksDiffer { by } => write!(
                f,
                "this machine's clock is {} s off the server's, so values may seem to expire early",
                by.as_secs()
            ),
            Self::Deleted { log } => write!(f, "{log} was deleted"),
        }
    }
}
