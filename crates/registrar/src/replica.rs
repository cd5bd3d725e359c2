//! One registry on this server: its file and its Raft node.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Raft, RaftMetrics, ServerState, SnapshotPolicy};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use vinelog_core::PublicKey;
use vinelog_disk::Disk;
use vinelog_registry::{Command, Id, Refusal};
use vinelog_tables::Tables;

use crate::fresh::{CONFIRMED, Confirmed};
use crate::log::Log;
use crate::machine::Machine;
use crate::peers::Peers;
use crate::types::{LOG, MARKS, Proposal, ROWS, Types, mark, set_mark};
use crate::{Hearsay, Place, SubmitError};

const CACHE_BYTES: usize = 16 << 20;
/// How long a change waits for a majority before its outcome is called unknown.
const MAJORITY_TIMEOUT: Duration = Duration::from_secs(4);
/// A node whose disk has failed it leaves elections to the others for this long, which is more than they take.
const STAND_BACK_FOR: Duration = Duration::from_secs(8);
const NODE: &str = "node";
const VERSION: u32 = 1;

pub(crate) type Node = Raft<Types, Machine>;

pub(crate) struct Replica {
    pub(crate) machine: Machine,
    pub(crate) node: u64,
    pub(crate) peers: Peers,
    pub(crate) confirmed: parking_lot::Mutex<Confirmed>,
    /// The snapshot that is being received.
    pub(crate) incoming: Mutex<Option<u64>>,
    raft: Mutex<Slot>,
}

enum Slot {
    /// Raft stops for good when a write fails, so it is started anew for the next use.
    Open(Option<Node>),
    Closed,
}

impl Replica {
    /// Makes an empty copy of a registry, durably. This blocks.
    pub(crate) fn create(place: &Place, hearsay: &Arc<Hearsay>, registry: Id) -> Result<Self, redb::Error> {
        let tables = Tables::open(place.disk.create(&file_name(registry))?, CACHE_BYTES)?;
        tables.write(|transaction| {
            transaction.open_table(LOG)?;
            transaction.open_table(MARKS)?;
            transaction.open_table(ROWS)?;
            set_mark(transaction, NODE, &u64::from_le_bytes(vinelog_core::random()))
        })?;
        place.disk.sync_names()?;
        Self::new(place, hearsay, registry, Arc::new(tables))
    }

    /// Opens a registry and checks all of its checksums. This blocks.
    pub(crate) fn open(place: &Place, hearsay: &Arc<Hearsay>, registry: Id) -> Result<Self, redb::Error> {
        Self::new(
            place,
            hearsay,
            registry,
            Arc::new(Tables::open(place.disk.open(&file_name(registry))?, CACHE_BYTES)?),
        )
    }

    /// The same for a copy that was [set aside](set_aside).
    pub(crate) fn open_kept(place: &Place, hearsay: &Arc<Hearsay>, registry: Id) -> Result<Self, redb::Error> {
        place.disk.rename(&kept_name(registry), &file_name(registry))?;
        place.disk.sync_names()?;
        Self::open(place, hearsay, registry)
    }

    /// One that can run, in place of this one, which was stopped. This blocks.
    pub(crate) fn reopen(&self, place: &Place, hearsay: &Arc<Hearsay>) -> Result<Self, redb::Error> {
        Self::new(place, hearsay, self.machine.registry, self.machine.tables.clone())
    }

    /// Starts the registry's Raft group with this node as its voter, unless it is started.
    pub(crate) async fn found(&self, server: PublicKey) -> io::Result<()> {
        let raft = self.running().await?;
        if !answered(&raft, raft.is_initialized()).await? {
            answered(&raft, raft.initialize(BTreeMap::from([(self.node, server.0)]))).await?;
        }
        self.lead(&raft).await
    }

    /// Has a command agreed on and applied.
    pub(crate) async fn write(&self, command: Command) -> Result<(), SubmitError> {
        let raft = self.running().await.map_err(takes_no_changes)?;
        let limit = if self.is_alone() { Duration::MAX } else { MAJORITY_TIMEOUT };
        let written = timeout(limit, answered(&raft, raft.client_write(Proposal(command)))).await;
        let written = written.map_err(|_| SubmitError::InDoubt("no majority of its servers answered".to_owned()))?;
        Ok(written.map_err(|error| SubmitError::InDoubt(error.to_string()))?.data?)
    }

    /// The Raft node. If it votes alone, it leads and has applied all that is in its log.
    pub(crate) async fn running(&self) -> io::Result<Node> {
        let Slot::Open(slot) = &mut *self.raft.lock().await else {
            return Err(io::Error::other("the server is stopping"));
        };
        if let Some(raft) = slot.as_ref().filter(|raft| raft.metrics().borrow_watched().running_state.is_ok()) {
            return Ok(raft.clone());
        }
        // A full disk may still take a vote, so its node could win each election and then fail at the first change.
        let stands_back = slot.is_some() && !self.is_alone();
        shut_down(slot).await;
        let (log, machine) = (Log(self.machine.tables.clone()), self.machine.clone());
        let raft = Raft::new(self.node, config(!stands_back)?, self.peers.clone(), log, machine);
        let raft = slot.insert(raft.await.map_err(io::Error::other)?).clone();
        if stands_back {
            tokio::spawn(stand_again(raft.clone()));
        }
        let voters = raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect::<Vec<_>>());
        let start =
            async { if answered(&raft, voters).await? == [self.node] { self.lead(&raft).await } else { Ok(()) } };
        if let Err(error) = start.await {
            shut_down(slot).await;
            return Err(error);
        }
        Ok(raft)
    }

    /// Stops Raft for good.
    pub(crate) async fn stop(&self) {
        if let Slot::Open(slot) = std::mem::replace(&mut *self.raft.lock().await, Slot::Closed) {
            shut_down(&slot).await;
        }
    }

    /// Whether no other node votes, so that no other can have a newer change.
    pub(crate) fn is_alone(&self) -> bool {
        *self.machine.voters.borrow() == [BTreeSet::from([self.node])]
    }

    pub(crate) fn votes(&self) -> bool {
        matches!(&self.machine.voters.borrow()[..], [voters] | [voters, _] if voters.contains(&self.node))
    }

    async fn lead(&self, raft: &Node) -> io::Result<()> {
        if !answered(raft, raft.with_raft_state(|state| state.server_state.is_leader())).await? {
            answered(raft, raft.trigger().elect(false)).await?;
        }
        let is_ready = |metrics: &RaftMetrics<Types>| {
            let is_applied = metrics.last_applied.map(|applied| applied.index()) == metrics.last_log_index;
            metrics.state == ServerState::Leader && is_applied
        };
        answered(raft, raft.wait(None).metrics(is_ready, "start")).await.map(drop)
    }

    fn new(place: &Place, hearsay: &Arc<Hearsay>, registry: Id, tables: Arc<Tables>) -> Result<Self, redb::Error> {
        // Of a file that was emptied, redb makes a new database, which has no tables.
        let (node, confirmed) =
            tables.read(|transaction| Ok((mark(transaction, NODE)?, mark(transaction, CONFIRMED)?)))?;
        let voters = watch::Sender::default();
        let machine = Machine { tables, network: place.network, registry, hearsay: hearsay.clone(), voters };
        machine.publish();
        Ok(Self {
            machine,
            node: node.ok_or_else(|| redb::Error::Corrupted("it names no node".to_owned()))?,
            peers: Peers {
                network: place.peers.clone(),
                registry,
                roster: place.roster.subscribe(),
                lost: Arc::default(),
            },
            confirmed: Confirmed::saved(confirmed).into(),
            incoming: Mutex::default(),
            raft: Slot::Open(None).into(),
        })
    }
}

/// The result of a call to Raft, unless Raft stops first. A message that is sent at the moment when it stops can stay
/// in Tokio's channel, neither answered nor dropped.
pub(crate) async fn answered<T, E: ToString>(raft: &Node, call: impl Future<Output = Result<T, E>>) -> io::Result<T> {
    let waiter = raft.wait(None);
    tokio::select! {
        biased;
        result = call => result.map_err(|error| io::Error::other(error.to_string())),
        stopped = waiter.metrics(|metrics| metrics.running_state.is_err(), "stop") => {
            let cause = stopped.ok().and_then(|metrics| metrics.running_state.err());
            Err(io::Error::other(cause.map_or_else(|| "Raft has stopped".to_owned(), |cause| cause.to_string())))
        }
    }
}

pub(crate) fn takes_no_changes(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unknown(format!("the registry takes no changes now: {cause}"))
}

async fn stand_again(raft: Node) {
    let waiter = raft.wait(Some(STAND_BACK_FOR));
    let _ = waiter.metrics(|metrics| metrics.running_state.is_err(), "stop").await;
    raft.runtime_config().elect(true);
}

async fn shut_down(slot: &Option<Node>) {
    if let Some(raft) = slot {
        let _ = raft.shutdown().await;
    }
}

/// The registries that have a file. One that a later release wrote is an error.
pub(crate) fn list(disk: &dyn Disk) -> io::Result<Vec<Id>> {
    let mut registries = Vec::new();
    for name in disk.list()? {
        let parts = name
            .split_once(".v")
            .and_then(|(id, version)| id.parse::<vinelog_core::LogId>().ok().zip(version.parse::<u32>().ok()));
        match parts {
            Some((id, VERSION)) => registries.push(id.into()),
            Some((_, version)) => {
                let message = format!(
                    "{name} has format version {version}, and this release reads {VERSION}\nhint: upgrade vinelog"
                );
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            None => {}
        }
    }
    Ok(registries)
}

/// Takes all registries out of use, since they hold another node's votes. One that has no server left can be revived.
pub fn set_aside(disk: &dyn Disk) -> io::Result<()> {
    list(disk)?.into_iter().try_for_each(|registry| disk.rename(&file_name(registry), &kept_name(registry)))?;
    disk.sync_names()
}

pub(crate) fn kept_name(registry: Id) -> String {
    file_name(registry) + ".kept"
}

pub(crate) fn file_name(registry: Id) -> String {
    format!("{registry}.v{VERSION}")
}

fn config(may_lead: bool) -> io::Result<Arc<Config>> {
    let config = Config {
        heartbeat_interval: 200,
        election_timeout_min: 1000,
        election_timeout_max: 2000,
        // Otherwise one learner that says it has lost entries stops the leader.
        allow_log_reversion: Some(true),
        // Each has up to 160 KiB, and a message 4 MiB.
        max_payload_entries: 16,
        backoff: Some("100ms 250ms 500ms 500ms".to_owned()),
        enable_pre_vote: Some(true),
        enable_elect: may_lead,
        enable_leader_restore: Some(may_lead),
        // A snapshot costs nothing, and lets the log be purged.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(1000),
        ..Config::default()
    };
    config.validate().map(Arc::new).map_err(io::Error::other)
}
