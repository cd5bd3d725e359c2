//! A server's registries. Each is one Raft group, whose log and rows share one redb file on each of its servers.
//!
//! The rules are in `vinelog-registry`. This crate knows nothing of connections, or of logs' records.

mod answer;
mod files;
mod fresh;
mod log;
mod machine;
mod peers;
mod recover;
mod remote;
mod replica;
mod snapshot;
mod steer;
mod submit;
#[cfg(test)]
mod tests;
mod types;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use borsh::BorshDeserialize;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use vinelog_core::{PublicKey, SigningKey};
use vinelog_disk::Disk;
use vinelog_registry::{Change, Health, Id, Refusal, Roster, View};

pub use recover::Recovery;
pub use replica::set_aside;
pub use submit::SubmitError;
pub use wire::Network;

use crate::remote::Remote;
use crate::replica::Replica;
use crate::snapshot::{Snapshot, unreadable};
use crate::wire::Request;

/// Each change that is being admitted takes a thread.
const MAX_ADMITTING: usize = 4;
const MAX_UNDER_WAY: usize = 256;

/// Is called after a change was applied or refused, and on its registry's leader before its author is told. `None`
/// says that anything may have changed. It must not block.
pub type OnChange = Arc<dyn Fn(Option<&Change>) + Send + Sync>;

/// Where a server's registries are, and whose.
#[derive(Clone)]
pub struct Place {
    /// Their folder.
    pub disk: Arc<dyn Disk>,
    /// The network's id.
    pub network: Id,
    /// This server's key.
    pub key: Arc<SigningKey>,
    /// The other servers.
    pub peers: Arc<dyn Network>,
    /// Is given each newer roster. It starts out with the last that was known.
    pub roster: watch::Sender<Arc<Roster>>,
    /// Hears of each change.
    pub on_change: OnChange,
    /// For how long the rights in a copy that cannot be confirmed are honoured.
    pub stale_limit: Duration,
}

/// The registries, as one server has or reaches them.
pub struct Registrar {
    place: Place,
    hearsay: Arc<Hearsay>,
    /// A registry that cannot be opened has the reason in its place. A deleted one stays, for the proofs that it holds.
    replicas: RwLock<HashMap<Id, Result<Arc<Replica>, String>>>,
    remotes: Mutex<HashMap<Id, Arc<Remote>>>,
    /// Held while a file is made or dropped.
    filing: tokio::sync::Mutex<()>,
    /// Held from the admission of a change until it is applied, and alone by one that removes. So what a change found in
    /// another registry that this server leads still holds when it takes effect.
    order: tokio::sync::RwLock<()>,
    admitting: Semaphore,
    under_way: Arc<Semaphore>,
    believed_ms: OnceLock<Box<dyn Fn() -> i64 + Send + Sync>>,
    /// `None` unless the registrar is started.
    tasks: Mutex<Option<JoinSet<()>>>,
}

/// What was read, and whether it was current.
#[derive(Debug)]
pub struct Reading<T> {
    /// What was read.
    pub value: T,
    /// If a registry's majority could not be reached, for how long its copy may have been behind.
    pub stale: Option<Duration>,
}

/// Passes on what the registries say.
struct Hearsay {
    on_change: OnChange,
    roster: watch::Sender<Arc<Roster>>,
}

impl Registrar {
    /// Starts Raft, which applies what a crash left in its logs. Where it cannot, the next use tries again.
    pub async fn start(self: &Arc<Self>) {
        *self.tasks.lock() = Some(JoinSet::new());
        for replica in self.all() {
            if let Err(error) = replica.running().await {
                tracing::warn!("a registry takes no changes for now: {error}");
            }
            self.spawn(self.clone().tend(replica));
        }
    }

    /// Gives it the wall clock without the jumps that are still doubted, so that none of those ends an invite.
    pub fn set_believed_clock(&self, now_ms: impl Fn() -> i64 + Send + Sync + 'static) {
        let _ = self.believed_ms.set(Box::new(now_ms));
    }

    /// Stops Raft.
    pub async fn stop(&self) {
        let tasks = self.tasks.lock().take();
        tasks.unwrap_or_default().shutdown().await;
        for replica in self.all() {
            replica.stop().await;
        }
    }

    /// Reads any registries, on a thread that may block, with every change that was answered if their majorities can
    /// be reached.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&View<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Reading<Result<T, Refusal>> {
        let (value, stale) = self.read_each(read).await;
        Reading { value, stale: stale.into_values().max() }
    }

    /// The same, with the age of each registry that was not current.
    pub async fn read_each<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&View<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> (Result<T, Refusal>, HashMap<Id, Duration>) {
        let (registrar, runtime, network) = (self.clone(), Handle::current(), self.place.network);
        let reading = tokio::task::spawn_blocking(move || {
            let snapshot = Snapshot::new(registrar, runtime);
            let value = read(&View::new(&snapshot, network));
            (value, snapshot.stale())
        });
        reading.await.unwrap_or_else(|error| (Err(unreadable(error)), HashMap::new()))
    }

    /// The newest roster that this server has heard of.
    pub fn roster(&self) -> Arc<Roster> {
        self.place.roster.borrow().clone()
    }

    /// The same, as it changes.
    pub fn watch_roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.place.roster.subscribe()
    }

    /// Waits until the network has more than one server.
    pub async fn wait_for_others(&self) {
        let _ = self.watch_roster().wait_for(|roster| roster.servers.len() > 1).await;
    }

    /// Takes a roster from another server, if it is newer. That tells a server that was away whom to listen to.
    pub fn hear_roster(&self, roster: Roster) {
        self.hearsay.hear(roster);
    }

    /// Whether this server's word counts for a registry.
    pub fn holds(&self, registry: &Id) -> bool {
        self.place.roster.borrow().holders(registry).contains(&self.key())
    }

    /// Whether this server leads a registry.
    pub async fn leads(&self, registry: &Id) -> bool {
        let Ok(Some(replica)) = self.replica(registry) else { return false };
        replica.is_alone() || replica.running().await.is_ok_and(|raft| raft.is_leader())
    }

    /// For how long this server's copy of a registry may have been behind, if it has one that was ever current.
    pub fn age(&self, registry: &Id) -> Option<Duration> {
        let replica = self.replica(registry).ok().flatten()?;
        if replica.is_alone() { Some(Duration::ZERO) } else { replica.age() }
    }

    /// For each registry here, how many changes it has, and whether this server votes in it. This blocks.
    pub fn copies(&self) -> Vec<(Id, u64, bool)> {
        let describe = |replica: &Arc<Replica>| {
            let registry = replica.machine.registry;
            Some((registry, replica.machine.read(|view| view.position(registry)).ok()?, replica.votes()))
        };
        self.all().iter().filter_map(describe).collect()
    }

    /// How a server seems.
    pub fn health(&self, server: &PublicKey) -> Health {
        if *server == self.key() { Health::Up } else { self.place.peers.health(server) }
    }

    fn empty(place: Place) -> Self {
        Self {
            hearsay: Arc::new(Hearsay { on_change: place.on_change.clone(), roster: place.roster.clone() }),
            place,
            replicas: RwLock::default(),
            remotes: Mutex::default(),
            filing: Default::default(),
            order: Default::default(),
            admitting: Semaphore::new(MAX_ADMITTING),
            under_way: Arc::new(Semaphore::new(MAX_UNDER_WAY)),
            believed_ms: OnceLock::new(),
            tasks: Mutex::default(),
        }
    }

    fn key(&self) -> PublicKey {
        self.place.key.public()
    }

    fn replica(&self, registry: &Id) -> Result<Option<Arc<Replica>>, Refusal> {
        self.replicas.read().get(registry).cloned().transpose().map_err(unreadable)
    }

    /// Whether this server should have a registry, and has a copy that was once current.
    fn has_filled(&self, registry: &Id) -> bool {
        self.age(registry).is_some() && (*registry == self.place.network || self.holds(registry))
    }

    fn remote(&self, registry: Id) -> Arc<Remote> {
        self.remotes.lock().entry(registry).or_insert_with(|| Arc::new(Remote::new(registry))).clone()
    }

    fn all(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().flatten().cloned().collect()
    }

    /// Runs a task until the registrar stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *self.tasks.lock() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        }
    }

    async fn call<T: BorshDeserialize>(
        &self,
        server: PublicKey,
        registry: Id,
        request: &Request,
        limit: Duration,
    ) -> Result<T, Refusal> {
        wire::call(&*self.place.peers, (server, registry), request, limit).await
    }
}

impl<T> Reading<Result<T, Refusal>> {
    /// What was read, unless it may be older than `limit`. A no from a copy that is not current is no answer.
    pub fn within(self, limit: Duration) -> Result<T, Refusal> {
        let Some(age) = self.stale else { return self.value };
        let cut_off = "this server cannot reach a majority of a registry's servers";
        match self.value {
            Err(Refusal::NotFound(no) | Refusal::NotAllowed(no)) => {
                Err(Refusal::Unknown(format!("{cut_off}, and by its own copy {no}")))
            }
            Ok(_) if age > limit => Err(Refusal::Unknown(format!("{cut_off}, and its own copy is too old to trust"))),
            value => value,
        }
    }
}

impl Hearsay {
    fn hear(&self, roster: Roster) {
        self.roster.send_if_modified(|known| {
            let is_newer = roster.position > known.position;
            if is_newer {
                *known = Arc::new(roster);
            }
            is_newer
        });
    }
}

/// Milliseconds since 1970.
pub fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
