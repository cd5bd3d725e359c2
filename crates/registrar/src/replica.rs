//! One registry on this server: its file and its Raft node.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Raft, ServerState, SnapshotPolicy};
use tokio::sync::Mutex;
use tokio::time::timeout;
use vinelog_disk::Disk;
use vinelog_registry::{Command, Id, Refusal};
use vinelog_tables::Tables;

use crate::log::Log;
use crate::machine::{APPLIED, Machine};
use crate::peers::NoPeers;
use crate::types::{LOG, LogId, MARKS, Proposal, ROWS, Types, mark};
use crate::{Place, SubmitError};

const CACHE_BYTES: usize = 16 << 20;
/// How long any call to Raft is waited for. After a failed write, one may never be answered.
const RAFT_TIMEOUT: Duration = Duration::from_secs(30);
const VERSION: u32 = 1;

pub(crate) struct Replica {
    pub(crate) tables: Arc<Tables>,
    machine: Machine,
    node: u64,
    /// Raft stops for good when a write fails, so it is started anew for the next change.
    raft: Mutex<Option<Raft<Types, Machine>>>,
}

impl Replica {
    /// Makes an empty registry, durably. This blocks.
    pub(crate) fn create(place: &Place, registry: Id) -> Result<Self, redb::Error> {
        let tables = Tables::open(place.disk.create(&file_name(registry))?, CACHE_BYTES)?;
        tables.write(|transaction| {
            transaction.open_table(LOG)?;
            transaction.open_table(MARKS)?;
            Ok(transaction.open_table(ROWS).map(drop)?)
        })?;
        place.disk.sync_names()?;
        Ok(Self::new(place, registry, tables))
    }

    /// Opens a registry and checks all of its checksums. This blocks.
    pub(crate) fn open(place: &Place, registry: Id) -> Result<Self, redb::Error> {
        let file = place.disk.open(&file_name(registry))?;
        let tables = Tables::open(file, CACHE_BYTES)?;
        // Of a file that was emptied, redb makes a new database, which has no tables.
        tables.read(|transaction| mark::<LogId>(transaction, APPLIED))?;
        Ok(Self::new(place, registry, tables))
    }

    /// Has a command agreed on and applied.
    pub(crate) async fn write(&self, command: Command) -> Result<(), SubmitError> {
        let raft = self
            .running()
            .await
            .map_err(|error| Refusal::Unknown(format!("the registry takes no changes now: {error}")))?;
        let Ok(written) = timeout(RAFT_TIMEOUT, raft.client_write(Proposal(command))).await else {
            self.stop().await;
            return Err(SubmitError::InDoubt("Raft did not answer".to_owned()));
        };
        let written = written.map_err(|error| SubmitError::InDoubt(error.to_string()))?;
        Ok(written.data?)
    }

    /// The Raft node, once it leads and has applied all that is in its log.
    pub(crate) async fn running(&self) -> io::Result<Raft<Types, Machine>> {
        let mut slot = self.raft.lock().await;
        if let Some(raft) = slot.as_ref().filter(|raft| raft.metrics().borrow_watched().running_state.is_ok()) {
            return Ok(raft.clone());
        }
        shut_down(&mut slot).await?;
        let raft = Raft::new(self.node, config()?, NoPeers, Log(self.tables.clone()), self.machine.clone()).await;
        let raft = raft.map_err(io::Error::other)?;
        let led = timeout(RAFT_TIMEOUT, self.lead(slot.insert(raft.clone()))).await;
        if let Err(error) = led.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            shut_down(&mut slot).await?;
            return Err(io::Error::other(error));
        }
        Ok(raft)
    }

    pub(crate) async fn stop(&self) {
        let _ = shut_down(&mut *self.raft.lock().await).await;
    }

    async fn lead(&self, raft: &Raft<Types, Machine>) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        if !raft.is_initialized().await? {
            raft.initialize(BTreeSet::from([self.node])).await?;
        } else if !raft.with_raft_state(|state| state.server_state.is_leader()).await? {
            raft.trigger().elect(false).await?;
        }
        let is_ready = |metrics: &openraft::RaftMetrics<Types>| {
            let is_applied = metrics.last_applied.map(|applied| applied.index()) == metrics.last_log_index;
            metrics.running_state.is_err() || (metrics.state == ServerState::Leader && is_applied)
        };
        Ok(raft.wait(Some(RAFT_TIMEOUT)).metrics(is_ready, "start").await?.running_state?)
    }

    fn new(place: &Place, registry: Id, tables: Tables) -> Self {
        let (tables, on_change) = (Arc::new(tables), place.on_change.clone());
        let machine = Machine { tables: tables.clone(), network: place.network, registry, on_change };
        Self { tables, machine, node: place.node, raft: Mutex::default() }
    }
}

/// A node that does not stop stays in its slot, so that no second one is started on the same file.
async fn shut_down(slot: &mut Option<Raft<Types, Machine>>) -> io::Result<()> {
    if let Some(raft) = slot {
        let _ = timeout(RAFT_TIMEOUT, raft.shutdown()).await?;
    }
    *slot = None;
    Ok(())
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

pub(crate) fn file_name(registry: Id) -> String {
    format!("{registry}.v{VERSION}")
}

fn config() -> io::Result<Arc<Config>> {
    let config = Config {
        heartbeat_interval: 500,
        election_timeout_min: 1500,
        election_timeout_max: 3000,
        enable_pre_vote: Some(true),
        // A snapshot costs nothing, and lets the log be purged.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(1000),
        ..Config::default()
    };
    config.validate().map(Arc::new).map_err(io::Error::other)
}
