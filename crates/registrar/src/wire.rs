//! What registrars say to one another. Their server carries it, and vouches for who sent it.

use std::io;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use futures::future::BoxFuture;
use openraft::type_config::alias::{StoredMembershipOf, VoteOf};
use vinelog_core::password::Verifier;
use vinelog_core::{PublicKey, encode};
use vinelog_registry::{Health, Id, Refusal, SignedChange};

use crate::SubmitError;
use crate::snapshot::unreadable;
use crate::types::{Entry, Laid, LogId, Types};

/// The other servers, as a registrar reaches them.
pub trait Network: Send + Sync {
    /// Has a server's registrar [answer](crate::Registrar::answer) a request. Raft's own must not queue behind others.
    fn call(&self, server: PublicKey, is_raft: bool, request: Vec<u8>) -> BoxFuture<'_, io::Result<Vec<u8>>>;
    /// How a server seems.
    fn health(&self, server: &PublicKey) -> Health;
}

pub(crate) type Vote = Laid<VoteOf<Types>>;
pub(crate) type Place = Laid<Option<LogId>>;
pub(crate) type Rows = Vec<(Vec<u8>, Vec<u8>)>;

/// A request about one registry. Each variant's comment ends with its reply.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) enum Request {
    /// For the node with this id. Its reply as an option, which is `None` if this server does not have that node.
    Raft(u64, RaftRequest),
    /// Starts a new registry's Raft group, with this server as its voter. Nothing.
    Found,
    /// Makes a file for the registry, unless there is a sound one. The id of its node.
    Enrol,
    /// For the leader. The index up to which a copy must be applied to be current.
    ReadIndex,
    /// For the leader. An [`Outcome`].
    Submit(SignedChange, Option<Verifier>),
    /// A [`Standing`].
    Standing,
    /// Rows from a key on, or the one with that key alone. Those, and whether there are more.
    Rows { prefix: Vec<u8>, from: Vec<u8>, limit: Option<u64> },
    /// Waits a while for changes after a position. The [`Standing`], and the first few.
    Changes(u64),
    /// The last entry in its log.
    LastEntry,
    /// Lets a registry that has no server go on from the copy that this one has kept. Nothing.
    Revive,
    /// Nothing.
    Ping,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) enum RaftRequest {
    /// An [`Appended`].
    Append { vote: Vote, previous: Place, entries: Vec<Laid<Entry>>, committed: Place },
    /// The node's vote, whether it grants this one, and its last entry.
    Vote { is_trial: bool, vote: Vote, last: Place, handed_over_by: Option<Vote> },
    /// Part of the snapshot that `transfer` tells from any other. Nothing.
    Part { transfer: u64, is_first: bool, rows: Rows },
    /// Ends that snapshot. The node's vote.
    Install { transfer: u64, vote: Vote, last: Place, membership: Laid<StoredMembershipOf<Types>> },
    /// Nothing.
    HandOver { vote: Vote, to: u64, last: Place },
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) enum Appended {
    Matches(Place),
    Conflict(Laid<LogId>, Option<Vec<Laid<LogId>>>),
    HigherVote(Vote),
}

/// The registry's position after the change, or `None` if the server does not lead.
pub(crate) type Outcome = Option<Result<u64, SubmitError>>;

/// How a server's copy of a registry stands.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub(crate) struct Standing {
    /// How many changes it has.
    pub(crate) position: u64,
    /// Unless it is current, for how long it may have been behind.
    pub(crate) stale_ms: Option<u64>,
    /// The nodes of its Raft group.
    pub(crate) nodes: Vec<u64>,
}

/// A refusal comes from the server, or is [`Refusal::Unknown`] if that gave no answer within `limit`.
pub(crate) async fn call<T: BorshDeserialize>(
    network: &dyn Network,
    (server, registry): (PublicKey, Id),
    request: &Request,
    limit: Duration,
) -> Result<T, Refusal> {
    let is_raft = matches!(request, Request::Raft(..) | Request::ReadIndex);
    let reply = tokio::time::timeout(limit, network.call(server, is_raft, encode(&(registry, request)))).await;
    let reply = reply.map_err(|_| unreadable("its server does not answer"))?.map_err(unreadable)?;
    let reply = Result::<Vec<u8>, Refusal>::try_from_slice(&reply).map_err(unreadable)??;
    T::try_from_slice(&reply).map_err(unreadable)
}
