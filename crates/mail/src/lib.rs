//! The mail of one server. It knows nothing of other servers' connections, and reads no registry.
//!
//! A message has one *row* for each of its addressees, which waits and is then done. Rows merge in any order, so a
//! server may be sent one any number of times, and copies need no consensus. A row that is done is a receipt.

pub mod internet;
pub mod notice;
mod plan;
mod store;

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_fair::Client;
use vinelog_registry::mail::{Addressee, Letter, MessageId};

pub use plan::{Plan, Sky};
pub use store::{Case, Change, Limits, Mailroom, Review, Which};

/// What a message is charged beyond its letter, and each of its rows, until its receipts lapse.
pub const OVERHEAD_BYTES: u64 = 256;

/// One addressee of a message, and whether it is done with.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Row {
    /// The addressee.
    pub to: Addressee,
    /// Whether it was received, passed on or returned.
    pub is_done: bool,
}

/// Some of a message's rows, for a server to keep.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Parcel {
    /// The message.
    pub id: MessageId,
    /// Whose share it counts against.
    pub payer: Client,
    /// Until when its receipts are kept, at least, in milliseconds since 1970.
    pub until_ms: u64,
    /// The rows.
    pub rows: Vec<Row>,
    /// Left out if the server may have it.
    pub letter: Option<Arc<Letter>>,
}

/// What a server says of a row that it was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Verdict {
    /// It has it, durably.
    Waits,
    /// It has its receipt, durably.
    Done,
    /// It needs the letter.
    Lacks,
    /// The inbox has no room for this sender.
    InboxFull,
    /// The sender has had their share of the disk.
    OverShare,
}
