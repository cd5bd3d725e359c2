//! What mail programs speak: SMTP to send, POP3 to fetch, and messages in their format.

mod data;
mod line;
mod pop3;
mod present;
mod smtp;

use std::sync::Arc;

use vinelog_registry::mail::{Found, Letter, Listed, MessageId};

pub use line::Door;
pub use pop3::serve as serve_pop3;
pub use present::{host, present, presented_bytes};
pub use smtp::serve as serve_smtp;

/// Why the server will not do something.
#[derive(Debug, Clone, PartialEq)]
pub enum No {
    /// Trying again will not help.
    Never(String),
    /// It may.
    Later(String),
}

/// The rest of the server, as one connection sees it.
pub trait Desk: Send + Sync {
    /// A user whose password was checked. What is done as one fails once they are removed, or have another password.
    type User: AsRef<Found> + Send + Sync;
    /// Counts memory against the client until it is dropped.
    type Held: Send;

    /// Checks a password.
    fn log_in(&self, name: &str, password: &str) -> impl Future<Output = Result<Self::User, No>> + Send;
    /// Asks for memory.
    fn hold(&self, bytes: usize) -> Result<Self::Held, No>;
    /// Fails if there is no such recipient.
    fn check(&self, user: &Self::User, name: &str) -> impl Future<Output = Result<(), No>> + Send;
    /// Accepts a message, durably.
    fn send(
        &self,
        user: &Self::User,
        to: Vec<String>,
        body: Vec<u8>,
    ) -> impl Future<Output = Result<MessageId, No>> + Send;
    /// The next page of the user's mail, which is empty at the end.
    fn list(&self, user: &Self::User, after: Option<Listed>) -> impl Future<Output = Result<Vec<Listed>, No>> + Send;
    /// One message, unless it is gone.
    fn load(&self, user: &Self::User, id: MessageId) -> impl Future<Output = Result<Option<Arc<Letter>>, No>> + Send;
    /// Acknowledges the receipt of messages.
    fn receive(&self, user: &Self::User, ids: &[MessageId]) -> impl Future<Output = Result<(), No>> + Send;
}

/// An envelope's time.
pub fn timestamp(time_us: u64) -> jiff::Timestamp {
    let time = i64::try_from(time_us).ok().and_then(|time_us| jiff::Timestamp::from_microsecond(time_us).ok());
    time.unwrap_or(jiff::Timestamp::UNIX_EPOCH)
}
