//! The values of one server: their files, an index of them in memory, and the room for more.
//!
//! Versions merge in any order, to the one with the greatest stamp. So the files are read back by merging all frames, and
//! so is a value that another server hands over.
//!
//! This crate checks no signature, starts no thread and reads no clock. Its owner calls [`Shelf::commit`] and
//! [`Shelf::maintain`].

mod circle;
mod clock;
mod files;
mod index;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::{Mutex, RwLock};
use vinelog_core::value::{Author, Kept, Signed, Slot, Stamp};
use vinelog_disk::Disk;
use vinelog_fair::{Both, Client, Refusal, Terms};

pub use circle::{COPIES, Circle};
pub use clock::{ExpiryClock, Now};

use crate::files::{Names, Writer};
use crate::index::Index;

/// What a value is charged besides its bytes: all else that is in its frame.
pub const OVERHEAD_BYTES: u32 = 293;

/// The values on one server. Locks are taken in the order of the fields.
pub struct Shelf {
    disk: Arc<dyn Disk>,
    limits: Limits,
    writer: Mutex<Writer>,
    /// A file is removed only while nobody holds this.
    names: RwLock<Names>,
    index: Mutex<Index>,
    staged: Mutex<Vec<(Vec<Kept>, Done)>>,
}

type Done = Box<dyn FnOnce(Result<(), Arc<io::Error>>) + Send>;

/// What an operator sets.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How much is admitted. The files may take [`Limits::disk_bytes`].
    pub capacity_bytes: u64,
    /// The longest TTL.
    pub longest_ttl_ms: u64,
}

/// A version without its content.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Summary {
    /// Its slot.
    pub slot: Slot,
    /// Its stamp.
    pub stamp: Stamp,
    /// Until when the slot is kept.
    pub until_ms: u64,
    /// The length of its data, while it has any.
    pub data_bytes: u32,
}

/// The start of a range of slots.
#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Page {
    /// In order.
    pub summaries: Vec<Summary>,
    /// Where the rest of the range starts, if there is more.
    pub next: Option<Slot>,
}

/// Why room was not reserved.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Denial {
    /// The slot has this later version.
    Newer(u64),
    /// It would not be fair.
    Room(Refusal),
}

impl Limits {
    /// The most that the files take while values keep within the capacity.
    pub fn disk_bytes(&self) -> u64 {
        self.capacity_bytes / 3 * 5
    }
}

impl Summary {
    /// That of a version which is kept until `until_ms`.
    pub fn of(signed: &Signed, until_ms: u64) -> Self {
        let data_bytes = signed.content.data().map_or(0, |data| data.len() as u32);
        Self { slot: signed.slot(), stamp: signed.stamp, until_ms: until_ms.max(signed.stamp.expires_ms), data_bytes }
    }

    /// What it is charged.
    pub fn bytes(&self) -> u32 {
        self.data_bytes.saturating_add(OVERHEAD_BYTES)
    }

    /// Whether merging it into `known` would change that.
    pub(crate) fn adds_to(&self, known: &Self) -> bool {
        self.stamp > known.stamp || self.until_ms > known.until_ms
    }
}

/// Whom an author's values are charged to.
pub fn client_of(author: &Author) -> Client {
    Client { registry: author.registry, user: author.user }
}

impl Shelf {
    /// Sets room aside for a few seconds, if that is fair. Returns until when the slot must then be kept.
    pub fn reserve(&self, now: Now, client: &Client, terms: Terms, version: &Summary) -> Result<u64, Denial> {
        self.index.lock().reserve(now, client, terms, version)
    }

    /// Gives that room back.
    pub fn cancel(&self, version: &Summary) {
        self.index.lock().cancel(version);
    }

    /// Queues versions for the next [`Shelf::commit`], which calls `done` once they are durable or have failed. They are
    /// taken whether or not that is fair. The caller bounds how much it stages.
    pub fn stage(&self, versions: Vec<Kept>, done: impl FnOnce(Result<(), Arc<io::Error>>) + Send + 'static) {
        self.staged.lock().push((versions, Box::new(done)));
    }

    /// The slots in a range that are still kept, as many as fit one message with their data.
    pub fn list(&self, now: Now, range: RangeInclusive<Slot>) -> Page {
        self.index.lock().list(now, range)
    }

    /// Whether a version would change anything here.
    pub fn lacks(&self, now: Now, version: &Summary) -> bool {
        version.until_ms > now.floor_ms && self.index.lock().get(&version.slot).is_none_or(|own| version.adds_to(&own))
    }

    /// Drops a version that nearer servers have, unless its slot has changed since. A restart may bring it back.
    pub fn forget(&self, version: &Summary) {
        let mut index = self.index.lock();
        if index.get(&version.slot).is_some_and(|own| !own.adds_to(version)) {
            index.remove(&version.slot);
        }
    }

    /// What a client is charged for.
    pub fn held(&self, now: Now, client: &Client) -> Both<u64> {
        self.index.lock().allocator(now).ledger().held(client)
    }

    /// The same of those who are charged most, in the wanted registries.
    pub fn heaviest(&self, now: Now, count: usize, is_wanted: impl Fn(&[u8; 32]) -> bool) -> Vec<(Client, u64)> {
        self.index.lock().allocator(now).ledger().heaviest(count, is_wanted)
    }

    /// What it can hold in the long run, if the others want no more than they have.
    pub fn share(&self, now: Now, client: &Client, terms: Terms) -> u64 {
        self.index.lock().allocator(now).share(client, terms)
    }

    /// How many slots are kept. One that has lapsed is counted until maintenance finds it.
    pub fn count(&self) -> u64 {
        self.index.lock().count()
    }

    /// What was set.
    pub fn limits(&self) -> Limits {
        self.limits
    }
}
