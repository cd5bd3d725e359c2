//! What can go wrong in the store.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use vinelog_core::Invalid;

/// Why the store did not do something. Ranges are leaf indexes, and messages give record numbers.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// The request is malformed, or past a limit, or not signed by the log's writer.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The batch does not continue the log.
    #[error("the batch does not continue the log, which has {size} records")]
    Conflict {
        /// The size of the log, with the batches that are about to be synced.
        size: u64,
    },
    /// The log was deleted.
    #[error("the log was deleted")]
    Deleted,
    /// A deleted log had this id, or another log's id starts the same way.
    #[error("this log id cannot be used again")]
    IdUsed,
    /// The records are no longer kept.
    #[error("the records before {} were trimmed", first + 1)]
    Trimmed {
        /// The oldest leaf index that is.
        first: u64,
    },
    /// The records are damaged on the disk.
    #[error("records {} to {} are damaged on the server's disk", .0.start + 1, .0.end)]
    Damaged(Range<u64>),
    /// Damage has cut the log's later batches off from its earlier ones.
    #[error("the records after {0} are damaged on the server's disk")]
    Severed(u64),
    /// There is no room.
    #[error("the server's disk is full")]
    Full,
    /// The index failed, or is wrong.
    #[error("the server's index failed: {0}\nhint: if this lasts, stop the server and run `vinelog fsck`")]
    Index(String),
    /// The disk failed.
    #[error("{0}")]
    Io(Arc<io::Error>),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        if vinelog_disk::is_full(&error) { Self::Full } else { Self::Io(Arc::new(error)) }
    }
}

impl From<redb::Error> for StoreError {
    fn from(error: redb::Error) -> Self {
        match error {
            redb::Error::Io(error) if vinelog_disk::is_full(&error) => Self::Full,
            error => Self::Index(error.to_string()),
        }
    }
}
