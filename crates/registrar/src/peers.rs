//! Raft's messages, on their way to another node and on their arrival.

use std::collections::HashSet;
use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use borsh::BorshDeserialize;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use redb::ReadableTable;
use tokio::sync::watch;
use vinelog_core::{PublicKey, encode};
use vinelog_registry::{Id, Roster};

use crate::machine::Frozen;
use crate::replica::{Replica, answered};
use crate::types::{INCOMING, ServerKey, Stored, Types, blocking};
use crate::wire::{self, Appended, Network, RaftRequest, Request, Rows, Vote};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Installing a snapshot copies all of its rows.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(600);
const PART_BYTES: usize = 1 << 20;

/// The other nodes of one registry.
#[derive(Clone)]
pub(crate) struct Peers {
    pub(crate) network: Arc<dyn Network>,
    pub(crate) registry: Id,
    pub(crate) roster: watch::Receiver<Arc<Roster>>,
    /// The nodes whose servers say that they no longer have them.
    pub(crate) lost: Arc<Mutex<HashSet<u64>>>,
}

pub(crate) struct Peer {
    peers: Peers,
    node: u64,
    server: PublicKey,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, node: u64, server: &ServerKey) -> Peer {
        Peer { peers: self.clone(), node, server: PublicKey(*server) }
    }
}

impl Peer {
    async fn call<T: BorshDeserialize>(&self, request: RaftRequest) -> Result<T, Unreachable<Types>> {
        let limit = if matches!(request, RaftRequest::Install { .. }) { SNAPSHOT_TIMEOUT } else { CALL_TIMEOUT };
        let (to, request) = ((self.server, self.peers.registry), Request::Raft(self.node, request));
        let reply: Option<T> =
            wire::call(&*self.peers.network, to, &request, limit).await.map_err(|error| Unreachable::new(&error))?;
        reply.ok_or_else(|| {
            self.peers.lost.lock().insert(self.node);
            Unreachable::new(&io::Error::other("the server no longer has this node"))
        })
    }

    /// A router has a copy of `gv`, and its word must move nothing there.
    fn is_router(&self) -> bool {
        !self.peers.roster.borrow().stores(&self.server)
    }

    /// A vote that a node replies with. It may depose this leader, and can make no other.
    fn heard_vote(&self, (term, node, _): Vote) -> Result<VoteOf<Types>, Unreachable<Types>> {
        if self.is_router() { Err(unfounded()) } else { Ok(Stored::from_layout((term, node, false))) }
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (request.vote.layout(), request.last_log_id.layout());
        let request =
            RaftRequest::Vote { is_trial, vote, last, handed_over_by: request.leadership_transfer_from.layout() };
        let (vote, is_granted, last) = self.call(request).await?;
        Ok(VoteResponse::new(VoteOf::<Types>::from_layout(vote), Stored::from_layout(last), is_granted))
    }

    async fn send_snapshot(
        &self,
        vote: VoteOf<Types>,
        SnapshotOf::<Types, Frozen> { meta, snapshot }: SnapshotOf<Types, Frozen>,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let (transfer, table, mut after) = (u64::from_le_bytes(vinelog_core::random()), Arc::new(snapshot), None);
        loop {
            let (is_first, table) = (after.is_none(), table.clone());
            let rows = blocking(move || part(&table, after)).await.map_err(|error| Unreachable::new(&error))?;
            after = rows.last().map(|(key, _)| key.clone());
            self.call::<()>(RaftRequest::Part { transfer, is_first, rows }).await?;
            if after.is_none() {
                let (vote, last, membership) =
                    (vote.layout(), meta.last_log_id.layout(), meta.last_membership.layout());
                let theirs = self.call(RaftRequest::Install { transfer, vote, last, membership }).await?;
                return Ok(SnapshotResponse::new(if theirs == vote {
                    Stored::from_layout(vote)
                } else {
                    self.heard_vote(theirs)?
                }));
            }
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Frozen;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let (previous, last) =
            (request.prev_log_id, request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id));
        let request = RaftRequest::Append {
            vote: request.vote.layout(),
            previous: request.prev_log_id.layout(),
            entries: request.entries.iter().map(Stored::layout).collect(),
            committed: request.leader_commit.layout(),
        };
        Ok(match self.call(request).await? {
            Appended::Matches(theirs) if self.is_router() && theirs != last.layout() => return Err(unfounded().into()),
            Appended::Matches(last) => Ok(Stored::from_layout(last)),
            Appended::Conflict(..) if self.is_router() => {
                Err(AppendError::Conflict { log_id: previous.ok_or_else(unfounded)?, hint: None })
            }
            Appended::Conflict(at, hint) => Err(AppendError::Conflict {
                log_id: Stored::from_layout(at),
                hint: hint.map(|ids| ConflictHint::new(ids.into_iter().map(Stored::from_layout).collect())),
            }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(self.heard_vote(vote)?)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Frozen>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => Ok(sent?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, last) = (request.from_leader().layout(), request.last_log_id().copied().layout());
        Ok(Ok(self.call(RaftRequest::HandOver { vote, to: *request.to_node_id(), last }).await?))
    }
}

impl Replica {
    /// The encoded reply of this node.
    pub(crate) async fn receive(&self, request: RaftRequest) -> io::Result<Vec<u8>> {
        let raft = self.running().await?;
        Ok(match request {
            RaftRequest::Append { vote, previous, entries, committed } => {
                let request = AppendEntriesRequest {
                    vote: Stored::from_layout(vote),
                    prev_log_id: Stored::from_layout(previous),
                    entries: entries.into_iter().map(Stored::from_layout).collect(),
                    leader_commit: Stored::from_layout(committed),
                };
                encode(&Some(match answered(&raft, raft.append_entries(request)).await? {
                    Ok(last) => Appended::Matches(last.layout()),
                    Err(AppendError::Conflict { log_id, hint }) => Appended::Conflict(
                        log_id.layout(),
                        hint.map(|hint| hint.log_ids.iter().map(Stored::layout).collect()),
                    ),
                    Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.layout()),
                }))
            }
            RaftRequest::Vote { is_trial, vote, last, handed_over_by } => {
                let request = VoteRequest {
                    vote: Stored::from_layout(vote),
                    last_log_id: Stored::from_layout(last),
                    leadership_transfer_from: Stored::from_layout(handed_over_by),
                };
                let vote = async { if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await } };
                let reply = answered(&raft, vote).await?;
                encode(&Some((reply.vote.layout(), reply.vote_granted, reply.last_log_id.layout())))
            }
            RaftRequest::Part { transfer, is_first, rows } => {
                self.receive_part(transfer, is_first, rows).await?;
                encode(&Some(()))
            }
            RaftRequest::Install { transfer, vote, last, membership } => {
                let (mut incoming, tables) = (self.incoming.lock().await, self.machine.tables.clone());
                incoming.take_if(|known| *known == transfer).ok_or_else(overtaken)?;
                let snapshot =
                    blocking(move || tables.read(|transaction| Ok(transaction.open_table(INCOMING)?))).await?;
                let (last_log_id, last_membership) = (Stored::from_layout(last), Stored::from_layout(membership));
                let snapshot =
                    SnapshotOf::<Types, _> { meta: SnapshotMetaOf::<Types> { last_log_id, last_membership }, snapshot };
                let reply = answered(&raft, raft.install_full_snapshot(Stored::from_layout(vote), snapshot)).await?;
                encode(&Some(reply.vote.layout()))
            }
            RaftRequest::HandOver { vote, to, last } => {
                let request = TransferLeaderRequest::new(Stored::from_layout(vote), to, Stored::from_layout(last));
                answered(&raft, raft.handle_transfer_leader(request)).await?.map_err(io::Error::other)?;
                encode(&Some(()))
            }
        })
    }

    async fn receive_part(&self, transfer: u64, is_first: bool, rows: Rows) -> io::Result<()> {
        let (mut incoming, tables) = (self.incoming.lock().await, self.machine.tables.clone());
        // Until the part is stored, no transfer is whole.
        if incoming.take_if(|known| is_first || *known == transfer).is_none() && !is_first {
            return Err(overtaken());
        }
        let store = move |transaction: &redb::WriteTransaction| {
            if is_first {
                transaction.delete_table(INCOMING)?;
            }
            let mut table = transaction.open_table(INCOMING)?;
            rows.iter().try_for_each(|(key, value)| Ok(table.insert(&key[..], &value[..]).map(drop)?))
        };
        blocking(move || tables.write(store)).await?;
        *incoming = Some(transfer);
        Ok(())
    }
}

/// The next rows of a snapshot, which are none at its end.
fn part(table: &Frozen, after: Option<Vec<u8>>) -> Result<Rows, redb::Error> {
    let (start, mut rows, mut bytes) = (after.as_deref().map_or(Bound::Unbounded, Bound::Excluded), Rows::new(), 0);
    for row in table.range((start, Bound::Unbounded))? {
        let (key, value) = row?;
        bytes += key.value().len() + value.value().len();
        rows.push((key.value().to_vec(), value.value().to_vec()));
        if bytes >= PART_BYTES {
            break;
        }
    }
    Ok(rows)
}

fn overtaken() -> io::Error {
    io::Error::other("another snapshot is being received")
}

fn unfounded() -> Unreachable<Types> {
    Unreachable::new(&io::Error::other("a router gave a reply that only a voter could"))
}
