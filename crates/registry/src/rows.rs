//! The rows of a registry: the key of each, and what it holds.
//!
//! All rows about one entry share a prefix, and are deleted with it. A stored value is the id of the change that wrote
//! it, then the row's own encoding.

use std::marker::PhantomData;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::epoch::{Link, ReaderKey, Wrapped};
use vinelog_core::password::Verifier;
use vinelog_core::{Descriptor, Name, Pattern, PublicKey, encode};

use crate::{Caller, Fact, Id, Kind, Placement, Record, Ref, Role, Wrap};

const ABOUT: u8 = b'e';
const EDGE: u8 = b'm';
const PASSWORD: u8 = b'p';

/// Where a row that holds a `T` is. A key that leaves out its last part is the prefix of all such rows.
pub struct Key<T> {
    pub(crate) registry: Id,
    pub(crate) bytes: Vec<u8>,
    holds: PhantomData<T>,
}

/// A user, a group or a log.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Entry {
    /// Which.
    pub at: Ref,
    /// Its full name, as it was spelt.
    pub name: String,
    /// The rest, for a log.
    pub log: Option<LogEntry>,
}

/// What the registry has of a log.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct LogEntry {
    /// Its metadata.
    pub descriptor: Descriptor,
    /// Whether anyone may read it.
    pub is_public: bool,
    /// Who shares and deletes it.
    pub owner: Ref,
    /// The one device that writes it.
    pub writer: Caller,
    /// The log's key, wrapped for that device unless that made the log.
    pub writer_key: Option<Wrapped>,
    /// How many replicas its owner asked for, unless the default.
    pub replicas: Option<u8>,
}

/// One of a user's devices.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Device {
    /// The key that it signs with.
    pub key: PublicKey,
    /// The key that secrets are wrapped to.
    pub reader: ReaderKey,
    /// The user's first device. Each later one was invited by one before it.
    pub first: PublicKey,
    /// What its user calls it.
    pub label: String,
}

/// An invite that works once.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Invite {
    /// The public half of its key.
    pub key: PublicKey,
    /// For how long it is valid.
    pub seconds: u64,
    /// The user's first device, if this is for another.
    pub first: Option<PublicKey>,
}

/// An invite for one server.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct ServerInvite {
    /// The public half of its key.
    pub key: PublicKey,
    /// For how long it is valid.
    pub seconds: u64,
    /// Whether the server may store logs and registries, and not only route.
    pub stores: bool,
}

/// Where a server is.
#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize, serde::Serialize, serde::Deserialize)]
pub struct Reach {
    /// Each as `HOST:PORT`.
    pub addresses: Vec<String>,
    /// Drawn at each start, and kept in its data folder. A folder that lacks it is an old copy.
    pub run: u64,
}

/// A log's newest epoch.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Epoch {
    /// Its number, from 0.
    pub number: u32,
    /// Tells its key from any other.
    pub commitment: [u8; 32],
}

impl<T> Key<T> {
    fn new(registry: Id, tag: u8) -> Self {
        Self { registry, bytes: vec![tag], holds: PhantomData }
    }

    fn about(entry: &Ref, tag: u8) -> Self {
        Self::new(entry.registry, ABOUT).and(&entry.id).and(&tag)
    }

    /// Adds a part.
    #[must_use]
    pub fn and(self, part: &impl BorshSerialize) -> Self {
        self.and_raw(&encode(part))
    }

    pub(crate) fn and_raw(mut self, part: &[u8]) -> Self {
        self.bytes.extend_from_slice(part);
        self
    }
}

impl<T: BorshSerialize> Key<T> {
    /// The row, as `change` would write it.
    pub fn set(self, change: Id, value: &T) -> Fact {
        Fact { registry: self.registry, key: self.bytes, change, value: encode(value) }
    }
}

/// The entry itself.
pub fn entry(entry: &Ref) -> Key<Entry> {
    Key::about(entry, b'.')
}

/// A user's devices, by their keys.
pub fn devices(user: &Ref) -> Key<Device> {
    Key::about(user, b'd')
}

/// One of them.
pub fn device(caller: &Caller) -> Key<Device> {
    devices(&caller.user).and(&caller.device)
}

/// A user's invite.
pub fn invite(user: &Ref) -> Key<Invite> {
    Key::about(user, b'i')
}

/// A user's contact address.
pub fn contact(user: &Ref) -> Key<String> {
    Key::about(user, b'c')
}

/// A user's inbox servers, in order.
pub fn inboxes(user: &Ref) -> Key<Vec<Ref>> {
    Key::about(user, b'b')
}

/// A user's forwarding list.
pub fn forward(user: &Ref) -> Key<Vec<Ref>> {
    Key::about(user, b'f')
}

/// For how many a user counts, or the registry of a group in `gv`.
pub(crate) fn weight(holder: &Ref) -> Key<u32> {
    Key::about(holder, b'W')
}

/// The most that it may hold on one server.
pub(crate) fn cap(holder: &Ref) -> Key<Option<u64>> {
    Key::about(holder, b'C')
}

/// What checks a user's password. It is in no answer.
pub fn password(user: &Ref) -> Key<Verifier> {
    Key::about(user, PASSWORD)
}

/// One of a group's lists, by the entries on it.
pub fn edges(group: &Ref, role: Role) -> Key<Ref> {
    Key::about(group, EDGE).and(&role)
}

/// Those whom a log is shared with.
pub fn shares(log: &Ref) -> Key<Ref> {
    Key::about(log, b's')
}

/// A log's newest epoch.
pub fn epoch(log: &Ref) -> Key<Epoch> {
    Key::about(log, b'n')
}

/// The patterns that an owner shares, by their readers and then the patterns.
pub fn patterns(registry: Id, owner: &Ref) -> Key<(String, Ref)> {
    Key::new(registry, b'p').and(&owner.id)
}

/// The entries of one kind, by their folded names.
pub fn names(registry: Id, kind: Kind) -> Key<Ref> {
    Key::new(registry, b'n').and(&kind)
}

/// A registry's standing invite.
pub fn open(registry: Id) -> Key<PublicKey> {
    Key::new(registry, b'O')
}

/// Says that an entry was deleted.
pub fn gone(entry: &Ref) -> Key<()> {
    Key::new(entry.registry, b'g').and(&entry.id)
}

/// Where each of a registry's logs is, by its id.
pub fn placements(registry: Id) -> Key<(Id, Placement)> {
    Key::new(registry, b'P')
}

/// Where one is.
pub fn placement(log: &Ref) -> Key<(Id, Placement)> {
    placements(log.registry).and(&log.id)
}

/// The servers that a user took out of a registry's group, and that it does not spread to again.
pub fn declined(group: &Ref) -> Key<Ref> {
    Key::about(group, b'x')
}

/// The servers that replaced one in a registry's group, and that its servers have yet to add.
pub fn heirs(group: &Ref) -> Key<Ref> {
    Key::about(group, b'y')
}

/// The invite for a server that a change made.
pub(crate) fn server_invite(network: Id, change: &Id) -> Key<ServerInvite> {
    Key::new(network, b'I').and(change)
}

pub(crate) fn reach(server: &Ref) -> Key<Reach> {
    Key::about(server, b'a')
}

/// Says that a server is more than a router.
pub(crate) fn stores(server: &Ref) -> Key<()> {
    Key::about(server, b'S')
}

/// Says that a server is being drained.
pub(crate) fn leaving(server: &Ref) -> Key<()> {
    Key::about(server, b'L')
}

pub(crate) fn all_about(entry: &Ref) -> Key<()> {
    Key::new(entry.registry, ABOUT).and(&entry.id)
}

/// The keys that a user has ever had.
pub(crate) fn had(user: &Ref) -> Key<()> {
    Key::about(user, b'h')
}

/// Each epoch's link to the one before, by its big-endian number.
pub(crate) fn links(log: &Ref) -> Key<Link> {
    Key::about(log, b'l')
}

/// An epoch's key, by the devices that were given it. Old ones stay, so that a writer who makes a bad key spoils no other.
pub(crate) fn wraps(log: &Ref, epoch: u32) -> Key<Wrap> {
    Key::about(log, b'w').and(&epoch)
}

pub(crate) fn named(registry: Id, kind: Kind, name: &Name) -> Key<Ref> {
    names(registry, kind).and_raw(name.folded().as_bytes())
}

pub(crate) fn pattern(registry: Id, owner: &Ref, reader: &Ref, pattern: &Pattern) -> Key<(String, Ref)> {
    patterns(registry, owner).and(reader).and_raw(pattern.folded().as_bytes())
}

/// The user who has a device's key.
pub(crate) fn holder(registry: Id, key: &PublicKey) -> Key<Ref> {
    Key::new(registry, b'k').and(key)
}

/// The groups of a registry that have an entry on one of their lists, by their ids.
pub(crate) fn parents(registry: Id, member: &Ref, role: Role) -> Key<Ref> {
    Key::new(registry, b'u').and(member).and(&role)
}

/// The other registries whose groups have ever been members of this one's.
pub(crate) fn neighbours(registry: Id) -> Key<Id> {
    Key::new(registry, b'r')
}

/// An owner's logs, by their folded names.
pub(crate) fn owned(registry: Id, owner: &Ref) -> Key<Ref> {
    Key::new(registry, b'o').and(&owner.id)
}

/// The logs that a user owns or writes, by their ids.
pub(crate) fn kept(registry: Id, user: &Ref) -> Key<Ref> {
    Key::new(registry, b'w').and(&user.id)
}

pub(crate) fn record(registry: Id, change: &Id) -> Key<Record> {
    Key::new(registry, b'c').and(change)
}

/// The time of each change, by its big-endian place in the order.
pub(crate) fn history(registry: Id) -> Key<i64> {
    Key::new(registry, b'h')
}

/// The bytes that all changes have added, and by a user's id those that theirs have.
pub(crate) fn written(registry: Id) -> Key<u64> {
    Key::new(registry, b'W')
}

pub(crate) fn history_length(registry: Id) -> Key<u64> {
    Key::new(registry, b'H')
}

/// Whether a row is for its registry's own servers alone.
pub fn is_secret(key: &[u8]) -> bool {
    matches!(<(u8, Id, u8)>::try_from_slice(key), Ok((ABOUT, _, PASSWORD)))
}

/// The group, list and member of a row that is an edge.
pub(crate) fn as_edge(registry: Id, key: &[u8]) -> Option<(Ref, Role, Ref)> {
    let (ABOUT, group, EDGE, role, member) = <(u8, Id, u8, Role, Ref)>::try_from_slice(key).ok()? else { return None };
    Some((group.of(Kind::Group, registry), role, member))
}
