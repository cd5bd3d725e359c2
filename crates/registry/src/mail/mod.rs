//! What mail is made of, whom it goes to, and which servers hold it.

mod expand;
mod order;

use std::collections::BTreeSet;
use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use vinelog_core::{encode, sha256};

pub use expand::{BadName, Expansion, Found, Home, Postal, Trust, too_many};
pub use order::{Order, Sorter};
pub use vinelog_core::limits::MAX_BODY_BYTES;

use crate::Ref;

/// The most names that one message is addressed to.
pub const MAX_NAMES: usize = 1000;
/// The most users and groups that those may lead to, each name counted apart.
pub const MAX_REACHED: usize = 200_000;
/// The most ids in one request or reply about an inbox.
pub const MAX_PAGE: usize = 1000;
/// A reply with letters ends with the one that takes it past this.
pub const MAX_PAGE_BYTES: usize = 4 << 20;

/// The same on every server, and for every retry.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize, Serialize, Deserialize,
)]
pub struct MessageId(#[serde(with = "hex")] pub [u8; 16]);

/// What a message is on its way to. Stored data depends on the order of the variants.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub enum Addressee {
    /// A user's own inbox. All others lead to such, and are in the queue until they have.
    Inbox(Ref),
    /// A group, or a user who may have a forwarding list.
    Entry(Ref),
    /// A full name or an id that could not be looked up yet.
    Name(String),
    /// A group's owners.
    Owners(Ref),
}

/// Where a body came from. Stored data depends on the order of the variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Form {
    /// From a client.
    Opaque,
    /// From a mail program.
    Internet,
    /// A server returns this message.
    Return(MessageId),
    /// A server reports on something else.
    Report,
}

/// What a server adds to a body.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Envelope {
    /// The sender's full name.
    pub from: String,
    /// The names that it was sent to.
    pub to: Vec<String>,
    /// Whom it goes to if it cannot be delivered.
    pub return_to: Option<Addressee>,
    /// The server that accepted it.
    pub server: String,
    /// When, in microseconds since 1970.
    pub time_us: u64,
    /// Where the body came from.
    pub form: Form,
    /// How long it is as a mail program gets it.
    pub presented_bytes: u32,
}

/// A message.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Letter {
    /// Its envelope.
    pub envelope: Envelope,
    /// Its body.
    pub body: Vec<u8>,
}

/// A message in an inbox. They sort in the order of their postmarks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Listed {
    /// Its envelope's time.
    pub time_us: u64,
    /// Its id.
    pub id: MessageId,
    /// As in its envelope.
    pub presented_bytes: u32,
}

/// A message that has yet to reach some inbox.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Queued {
    /// Its envelope's time.
    pub time_us: u64,
    /// Its id.
    pub id: MessageId,
    /// Whose share it counts against.
    pub payer: vinelog_fair::Client,
    /// That user's name, once it has been looked up.
    pub from: String,
    /// What it waits for, once it has been tried.
    pub cause: String,
}

impl MessageId {
    /// The id of what is described so. Since a message's description has its sender and body, nobody can take another's id.
    pub fn of(description: &impl BorshSerialize) -> Self {
        let hash = sha256(&encode(&("vinelog mail v1", description)));
        Self(std::array::from_fn(|at| hash[at]))
    }

    /// The id of a message from a user, who picks `token`. The order and spelling of the names do not matter.
    pub fn sent(sender: &Ref, token: &[u8], to: &[String], body: &[u8]) -> Self {
        let fold = |name: &String| {
            crate::view::parse_name(name).map_or_else(|_| name.to_lowercase(), |name| name.folded().to_owned())
        };
        Self::of(&("sent", sender, token, to.iter().map(fold).collect::<BTreeSet<_>>(), sha256(body)))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Addressee {
    /// The user, if this is an inbox.
    pub fn inbox(&self) -> Option<Ref> {
        if let Self::Inbox(user) = self { Some(*user) } else { None }
    }
}

impl Form {
    /// Whether a server wrote it.
    pub fn is_notice(self) -> bool {
        matches!(self, Self::Return(_) | Self::Report)
    }
}
