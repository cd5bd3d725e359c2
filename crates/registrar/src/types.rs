//! openraft's types, and how they are stored. The layouts are ours, so that a new openraft changes no file.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use borsh::{BorshDeserialize, BorshSerialize};
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use redb::{ReadableTable, TableDefinition, WriteTransaction};
use vinelog_core::encode;
use vinelog_registry::{Command, Refusal};

openraft::declare_raft_types!(
    /// The types of a registry's Raft group.
    pub(crate) Types: D = Proposal, R = Result<(), Refusal>, Node = ServerKey
);

pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Entry = EntryOf<Types>;
/// A node's id is drawn for each file, so a server that lost a file never votes as the node that had it.
pub(crate) type Membership = openraft::Membership<u64, ServerKey>;
/// The key of the server that a node is on.
pub(crate) type ServerKey = [u8; 32];

/// Raft's log, by index.
pub(crate) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// The node's id, its vote, and how far the log is purged and applied.
pub(crate) const MARKS: TableDefinition<&str, &[u8]> = TableDefinition::new("marks");
/// The registry itself.
pub(crate) const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("rows");
/// The rows of a snapshot that is being received.
pub(crate) const INCOMING: TableDefinition<&[u8], &[u8]> = TableDefinition::new("incoming");

/// The layout of a value.
pub(crate) type Laid<T> = <T as Stored>::Layout;

#[derive(Debug, Clone)]
pub(crate) struct Proposal(pub(crate) Command);

/// A value with a layout of our own.
pub(crate) trait Stored: Sized {
    type Layout: BorshSerialize + BorshDeserialize;

    fn layout(&self) -> Self::Layout;
    fn from_layout(layout: Self::Layout) -> Self;

    fn pack(&self) -> Vec<u8> {
        encode(&self.layout())
    }

    fn unpack(bytes: &[u8]) -> Result<Self, redb::Error> {
        Self::Layout::try_from_slice(bytes)
            .map(Self::from_layout)
            .map_err(|error| redb::Error::Corrupted(error.to_string()))
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) enum Payload {
    Blank,
    Command(Box<Command>),
    Membership(<Membership as Stored>::Layout),
}

impl Stored for u64 {
    type Layout = Self;

    fn layout(&self) -> Self {
        *self
    }

    fn from_layout(number: Self) -> Self {
        number
    }
}

impl<T: Stored> Stored for Option<T> {
    type Layout = Option<T::Layout>;

    fn layout(&self) -> Self::Layout {
        self.as_ref().map(T::layout)
    }

    fn from_layout(layout: Self::Layout) -> Self {
        layout.map(T::from_layout)
    }
}

impl Stored for LogId {
    /// The leader's term and id, then the index.
    type Layout = (u64, u64, u64);

    fn layout(&self) -> Self::Layout {
        (self.committed_leader_id().term, self.committed_leader_id().node_id, self.index())
    }

    fn from_layout((term, node_id, index): Self::Layout) -> Self {
        Self::new(LeaderId { term, node_id }, index)
    }
}

impl Stored for VoteOf<Types> {
    type Layout = (u64, u64, bool);

    fn layout(&self) -> Self::Layout {
        (self.leader_id.term, self.leader_id.node_id, self.committed)
    }

    fn from_layout((term, node_id, committed): Self::Layout) -> Self {
        Self { leader_id: LeaderId { term, node_id }, committed }
    }
}

impl Stored for Membership {
    /// The sets of voters, then all nodes.
    type Layout = (Vec<BTreeSet<u64>>, BTreeMap<u64, ServerKey>);

    fn layout(&self) -> Self::Layout {
        (self.get_joint_config().clone(), self.nodes().map(|(id, server)| (*id, *server)).collect())
    }

    fn from_layout((voters, nodes): Self::Layout) -> Self {
        Self::new(voters, nodes).unwrap_or_default()
    }
}

impl Stored for Entry {
    type Layout = (<LogId as Stored>::Layout, Payload);

    fn layout(&self) -> Self::Layout {
        let payload = match &self.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(proposal) => Payload::Command(Box::new(proposal.0.clone())),
            EntryPayload::Membership(membership) => Payload::Membership(membership.layout()),
        };
        (self.log_id.layout(), payload)
    }

    fn from_layout((log_id, payload): Self::Layout) -> Self {
        let payload = match payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Command(command) => EntryPayload::Normal(Proposal(*command)),
            Payload::Membership(membership) => EntryPayload::Membership(Membership::from_layout(membership)),
        };
        Self { log_id: LogId::from_layout(log_id), payload }
    }
}

impl Stored for StoredMembershipOf<Types> {
    type Layout = (Option<<LogId as Stored>::Layout>, <Membership as Stored>::Layout);

    fn layout(&self) -> Self::Layout {
        (self.log_id().as_ref().map(Stored::layout), self.membership().layout())
    }

    fn from_layout((log_id, membership): Self::Layout) -> Self {
        Self::new(log_id.map(LogId::from_layout), Membership::from_layout(membership))
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a change")
    }
}

pub(crate) fn mark<T: Stored>(transaction: &redb::ReadTransaction, name: &str) -> Result<Option<T>, redb::Error> {
    ReadableTable::get(&transaction.open_table(MARKS)?, name)?.map(|value| T::unpack(value.value())).transpose()
}

pub(crate) fn set_mark(transaction: &WriteTransaction, name: &str, value: &impl Stored) -> Result<(), redb::Error> {
    transaction.open_table(MARKS)?.insert(name, &value.pack()[..])?;
    Ok(())
}

/// Works on the database on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, redb::Error> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(vinelog_tables::io_error)
}
