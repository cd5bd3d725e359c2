//! This server as a replica of logs.
//!
//! Any replica that counts takes a log's batches and readers; none leads. Replicas only ever add to what they hold, until
//! the registry says otherwise. So a checkpoint is *settled*, for good, once a majority has held it in one generation.

mod adopt;
mod chores;
mod copy;
mod evidence;
mod idle;
mod mend;
mod pull;
mod service;
mod settle;
mod tell;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tonic::Status;
use vinelog_core::{LogId, PublicKey, SignedCheckpoint};
use vinelog_fair::Client;
use vinelog_overlay::Sightings;
use vinelog_proto::array;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{Id, Kind, Placement, Ref};
use vinelog_store::Log;

pub(crate) use service::PeersService;

use crate::node::Node;
use crate::refusal::{later, refuse};

/// The logs that are in use, and the work on them.
#[derive(Default)]
pub(crate) struct Replicas {
    held: RwLock<HashMap<LogId, Arc<Replica>>>,
    copiers: copy::Copiers,
    outboxes: tell::Outboxes,
    chores: chores::Chores,
    pulls: pull::Pulls,
}

/// One log here.
pub(crate) struct Replica {
    pub(crate) at: Ref,
    pub(crate) log: Arc<Log>,
    pub(crate) owner: Client,
    /// The newest checkpoint of this copy that a majority is known to hold. It is also marked as changed when the
    /// placement does, or the copy gets stuck.
    pub(crate) settled: watch::Sender<Option<SignedCheckpoint>>,
    /// The newest that another replica has said is settled.
    announced: Mutex<Option<SignedCheckpoint>>,
    /// Whether the last try to bring it up to that failed, as on a full disk.
    is_stuck: AtomicBool,
    /// Since idle ones were last looked for.
    was_used: AtomicBool,
    /// `None` until one is adopted.
    placement: Mutex<Option<Arc<Placement>>>,
    /// The generation in which it answers. This is raised before anything else when it adopts a new one.
    fence: AtomicU64,
    adopting: tokio::sync::Mutex<()>,
    pulling: Arc<tokio::sync::Mutex<()>>,
}

impl Replicas {
    pub(crate) fn get(&self, id: &LogId) -> Option<Arc<Replica>> {
        let replica = self.held.read().get(id).filter(|replica| replica.placement.lock().is_some())?.clone();
        replica.was_used.store(true, Ordering::Relaxed);
        Some(replica)
    }

    /// How many logs are known to be behind, and by how many records.
    pub(crate) fn lag(&self, me: &PublicKey) -> (u64, u64) {
        let lag = |replica: &Arc<Replica>| {
            let lacking = replica.lacking();
            (replica.placement().has(me) && (lacking > 0 || !replica.is_sound())).then_some(lacking)
        };
        self.held.read().values().filter_map(lag).fold((0, 0), |(logs, records), lacking| (logs + 1, records + lacking))
    }
}

impl Replica {
    pub(crate) fn placement(&self) -> Arc<Placement> {
        self.placement.lock().clone().unwrap_or_default()
    }

    /// Whether it has all that it ever acknowledged.
    fn is_sound(&self) -> bool {
        self.log.is_whole() && !self.log.standing().is_refilling
    }

    /// Whether what it holds now counts in the generation of `placement`. Asked after a batch is synced, this shows that
    /// whoever reads the head in a later generation will see that batch.
    fn counts_in(&self, placement: &Placement) -> bool {
        self.fence.load(Ordering::SeqCst) == placement.generation && !self.log.standing().is_refilling
    }

    /// How many records it lacks that are known to be settled.
    fn lacking(&self) -> u64 {
        self.announced.lock().map_or(0, |known| known.checkpoint.size.saturating_sub(self.log.size()))
    }

    /// Notes how a chore went. Followers are woken, to move on, if it failed.
    fn note_chore(&self, has_failed: bool) {
        self.is_stuck.store(has_failed, Ordering::SeqCst);
        self.settled.send_if_modified(|_| has_failed);
    }

    fn settled_size(&self) -> Option<u64> {
        self.settled.borrow().map(|settled| settled.checkpoint.size)
    }

    /// Returns whether that is news.
    fn note_settled(&self, checkpoint: SignedCheckpoint) -> bool {
        self.settled.send_if_modified(|known| {
            let is_newer = known.is_none_or(|known| known.checkpoint.size < checkpoint.checkpoint.size);
            *known = if is_newer { Some(checkpoint) } else { *known };
            is_newer
        })
    }
}

impl Node {
    /// Starts the work that keeps this server's copies whole and in their places.
    pub(crate) fn start_repair(self: &Arc<Self>) {
        self.spawn(self.clone().run_chores());
        self.spawn(self.clone().follow_fates(self.news.fates.subscribe()));
        self.spawn(self.clone().scrub_for_ever());
        self.spawn(self.clone().release_idle_logs());
    }

    /// This server's copy of a log, if it is one of those that clients may use.
    pub(crate) async fn voter(self: &Arc<Self>, at: Ref) -> Result<Arc<Replica>, Status> {
        let replica = match self.replicas.get(&at.id.into()).filter(|replica| replica.placement().counts(&self.key)) {
            Some(replica) => replica,
            None => self.adopt(at).await?,
        };
        if replica.placement().counts(&self.key) { Ok(replica) } else { Err(moved()) }
    }

    /// Fails if a follower would do better at another replica.
    pub(crate) fn check_serving(&self, replica: &Replica) -> Result<(), Status> {
        let placement = replica.placement();
        if !placement.counts(&self.key) {
            return Err(moved());
        }
        if replica.is_stuck.load(Ordering::SeqCst) && replica.lacking() > 0 {
            return Err(later("this replica is behind, and cannot catch up"));
        }
        if placement.is_majority(|server| self.is_up(server)) { Ok(()) } else { Err(self.no_majority(replica)) }
    }

    pub(crate) fn sightings(&self) -> watch::Receiver<Sightings> {
        self.peers.overlay.get().expect("the overlay starts before any request is served").watch()
    }

    /// The copy that another server's request is about, in that request's generation.
    async fn placed(self: &Arc<Self>, placed: Option<&v1::Placed>) -> Result<(Arc<Replica>, Arc<Placement>), Status> {
        let (at, generation) = parse_placed(placed)?;
        let replica = match self.replicas.get(&at.id.into()).filter(|known| known.placement().generation >= generation)
        {
            Some(replica) => replica,
            None => self.adopt(at).await?,
        };
        let placement = replica.placement();
        match placement.generation.cmp(&generation) {
            std::cmp::Ordering::Equal if placement.has(&self.key) => Ok((replica, placement)),
            std::cmp::Ordering::Less => Err(later("this server has yet to hear of the log's new replicas")),
            _ => Err(moved()),
        }
    }

    /// The same, for a request that only another of the log's replicas may make.
    async fn placed_with(
        self: &Arc<Self>,
        sender: &PublicKey,
        placed: Option<&v1::Placed>,
    ) -> Result<(Arc<Replica>, Arc<Placement>), Status> {
        let (replica, placement) = self.placed(placed).await?;
        match (placement.has(sender), placement.is_frozen) {
            (false, _) => Err(Reason::NotAllowed.status("the sender is not a replica of the log")),
            (_, true) => Err(frozen()),
            _ => Ok((replica, placement)),
        }
    }

    fn no_majority(&self, replica: &Replica) -> Status {
        let (roster, placement) = (self.roster(), replica.placement());
        let names: Vec<String> = placement.counting().map(|server| roster.name_of(server)).collect();
        later(format!(
            "no majority of the replicas of {} answers; it is on {}\nhint: `vinelog server list` shows which servers are down",
            replica.log.descriptor().name,
            names.join(", ")
        ))
    }
}

/// Whether a replica says that it has all that it ever acknowledged.
pub(crate) fn is_sound(holding: &v1::Holding) -> bool {
    !holding.is_refilling && !holding.is_severed
}

pub(crate) fn wire_placed(at: Ref, generation: u64) -> v1::Placed {
    v1::Placed { log: at.id.0.to_vec().into(), registry: at.registry.0.to_vec().into(), generation }
}

fn parse_placed(placed: Option<&v1::Placed>) -> Result<(Ref, u64), Status> {
    let placed = placed.cloned().unwrap_or_default();
    let (id, registry) = (Id(array(&placed.log).map_err(refuse)?), Id(array(&placed.registry).map_err(refuse)?));
    Ok((id.of(Kind::Log, registry), placed.generation))
}

/// Whether the servers for which `holds` is true settle a checkpoint.
fn is_majority(placement: &Placement, holds: impl Fn(&PublicKey) -> bool) -> bool {
    // The fault checker shows with this that it can fail. A release build does not have it.
    #[cfg(debug_assertions)]
    if std::env::var_os("VINELOG_TEST_BREAK_QUORUM").is_some() {
        return placement.counting().any(holds);
    }
    placement.is_majority(holds)
}

fn moved() -> Status {
    Reason::Moved.status("this server is not a replica of the log, or no longer")
}

fn frozen() -> Status {
    later("the log's replicas conflict, and its registry is choosing between them")
}
