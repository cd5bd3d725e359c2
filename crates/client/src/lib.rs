//! The Vinelog client. It signs and encrypts what you append, and verifies all that you read.
//!
//! ```no_run
//! use vinelog_client::{Client, NewLog, Query};
//!
//! # async fn run() -> Result<(), vinelog_client::Error> {
//! let client = Client::open()?;
//! let log = client.create("room/temp", NewLog::default()).await?;
//!
//! let writer = log.writer().await?;
//! let n = writer.append(b"21.5").await?;
//! writer.close().await?;
//!
//! let mut reader = log.read(Query::new().from(-10).follow()).await?;
//! while let Some(record) = reader.next().await? {
//!     println!("{} at {}: {:?}", record.n, record.time(), record.data);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! It runs on Tokio. A [`Client`] and its [`Log`]s are cheap to clone and can be shared by any number of tasks, and
//! any number of processes can use one [`Home`] at once. This crate knows nothing of how servers store logs.

mod client;
mod error;
mod head;
mod home;
mod journal;
mod link;
mod log;
mod mail;
mod notice;
mod options;
mod read;
mod registry;
mod route;
mod values;
mod write;

pub use client::Client;
pub use error::{Error, ErrorKind};
pub use home::Home;
pub use jiff::Timestamp;
pub use journal::{Backlog, Bookmark, Bookmarks};
pub use link::Backoff;
pub use log::{Info, Log};
pub use mail::{Mailbox, Message, Queued};
pub use notice::Notice;
pub use options::{NewLog, Options};
pub use read::{Audit, Query, Reader, Record, check_receipt};
pub use registry::{
    Access, Device, Entry, Event, History, Joining, Member, PatternShare, Profile, Readers, RegistryCopy, Server,
    ServerReport, User, is_local_invite,
};
pub use route::Replica;
pub use values::{Announcement, NewShare, Provider, ServerUsage, Service, Usage, Value, Values};
pub use vinelog_core::receipt::Proven;
pub use vinelog_core::{LogId, Metadata, Name, Pattern, PublicKey, Retention, limits};
pub use vinelog_fair::Allowance;
pub use vinelog_registry::mail::MessageId;
pub use vinelog_registry::{Id, Kind, Role};
pub use write::{Ack, Writer};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

/// The result of a client's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Runs `work` on a thread that may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

/// The value of a task. A panic in it is a panic here.
async fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
