//! A server's registries. Each is one Raft group, whose log and rows share one redb file.
//!
//! The rules are in `vinelog-registry`. This crate knows nothing of connections, or of logs' records.

mod log;
mod machine;
mod peers;
mod replica;
mod snapshot;
#[cfg(test)]
mod tests;
mod types;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use vinelog_core::password::Verifier;
use vinelog_disk::Disk;
use vinelog_registry::{Change, Command, Founding, Id, Kind, Op, Refusal, SignedChange, View, rows};

use crate::replica::Replica;
use crate::snapshot::{Snapshot, unreadable};
use crate::types::blocking;

/// Each change that is being admitted takes a thread.
const MAX_ADMITTING: usize = 4;
const MAX_UNDER_WAY: usize = 256;

/// Is called, on a thread that may block, after a change was applied or refused and before its author is told.
pub type OnChange = Arc<dyn Fn(&Change) + Send + Sync>;

/// Where a server's registries are, and whose.
#[derive(Clone)]
pub struct Place {
    /// Their folder.
    pub disk: Arc<dyn Disk>,
    /// The network's id.
    pub network: Id,
    /// This server's id in Raft.
    pub node: u64,
    /// Hears of each change.
    pub on_change: OnChange,
}

/// The registries that a server holds.
pub struct Registrar {
    place: Place,
    /// A registry that cannot be opened has the reason in its place. A deleted one stays, for the proofs that it holds.
    replicas: RwLock<HashMap<Id, Result<Arc<Replica>, String>>>,
    /// Held from the admission of a change until it is applied, and alone by one that removes. So what a change found in
    /// another registry still holds when it takes effect.
    order: tokio::sync::RwLock<()>,
    admitting: Semaphore,
    under_way: Arc<Semaphore>,
}

/// Why a change was not made, or may not have been.
#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    /// It was not made.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// It may still take effect. Submitting it again is harmless, and tells.
    #[error("the registry failed while it made the change: {0}")]
    InDoubt(String),
}

impl Registrar {
    /// Makes the registries `gv` and `main` of the network that `founding` founds.
    pub async fn found(place: &Place, founding: SignedChange, time_ms: i64) -> io::Result<()> {
        for registry in [place.network, Founding::of(place.network).main] {
            let place = place.clone();
            let replica = blocking(move || Replica::create(&place, registry)).await?;
            let written = replica.write(Command::founding(founding.clone(), time_ms)).await;
            replica.stop().await;
            written.map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Opens the registries for reading. One that is damaged fails only the questions that need it. This blocks.
    pub fn open(place: Place) -> io::Result<Self> {
        let open = |id| (id, Replica::open(&place, id).map(Arc::new).map_err(|error| error.to_string()));
        let mut replicas: HashMap<_, _> = replica::list(&*place.disk)?.into_iter().map(open).collect();
        let missing = || Err("it is missing".to_owned());
        replicas.entry(place.network).or_insert_with(missing);
        let registrar = Self {
            place,
            replicas: replicas.into(),
            order: Default::default(),
            admitting: Semaphore::new(MAX_ADMITTING),
            under_way: Arc::new(Semaphore::new(MAX_UNDER_WAY)),
        };
        let listed = registrar.read(|view| view.all(rows::names(registrar.place.network, Kind::Group)));
        let listed = listed.map_err(|cause| io::Error::other(format!("gv: {cause}\nhint: restore a backup")))?;
        let names: Vec<_> = listed.iter().map(|group| (group.id, registrar.read(|view| view.name_of(group)))).collect();
        let mut replicas = registrar.replicas.write();
        // A crash may have left half the file of a registry that was never made.
        replicas.retain(|id, replica| replica.is_ok() || listed.iter().any(|group| group.id == *id));
        for (registry, name) in names {
            if let Err(cause) = replicas.entry(registry).or_insert_with(missing) {
                *cause = format!("the file of {name} is damaged ({cause})");
            }
        }
        drop(replicas);
        Ok(registrar)
    }

    /// All registries that this server has, deleted ones included.
    pub fn registries(&self) -> Vec<Id> {
        self.replicas.read().keys().copied().collect()
    }

    /// What is wrong with the registries that could not be opened.
    pub fn faults(&self) -> Vec<String> {
        self.replicas.read().values().filter_map(|replica| replica.as_ref().err().cloned()).collect()
    }

    /// Starts Raft, which applies what a crash left in its logs. Where it cannot, the next change tries again.
    pub async fn start(&self) {
        for replica in self.all() {
            if let Err(error) = replica.running().await {
                tracing::warn!("a registry takes no changes for now: {error}");
            }
        }
    }

    /// Stops Raft.
    pub async fn stop(&self) {
        for replica in self.all() {
            replica.stop().await;
        }
    }

    /// Reads the registries, with every change that was answered. This blocks.
    pub fn read<T>(&self, read: impl FnOnce(&View<'_>) -> T) -> T {
        read(&View::new(&Snapshot { registrar: self, frozen: Default::default() }, self.place.network))
    }

    /// Makes a change, durably. It goes on to the end even if the caller stops waiting.
    pub async fn submit(
        self: &Arc<Self>,
        signed: SignedChange,
        password: Option<Verifier>,
        time_ms: i64,
    ) -> Result<(), SubmitError> {
        let busy = |_| Refusal::Unknown("it is busy with other changes".to_owned());
        let (registrar, place) = (self.clone(), self.under_way.clone().try_acquire_owned().map_err(busy)?);
        let submitted = tokio::spawn(async move { (registrar.make(signed, password, time_ms).await, place).0 }).await;
        submitted.unwrap_or_else(|error| Err(SubmitError::InDoubt(error.to_string())))
    }

    async fn make(
        self: Arc<Self>,
        signed: SignedChange,
        password: Option<Verifier>,
        time_ms: i64,
    ) -> Result<(), SubmitError> {
        let (id, change) = (signed.id(), signed.decode().map_err(|invalid| Refusal::Invalid(invalid.to_string()))?);
        let is_alone = change.op.removes() || matches!(change.op, Op::CreateRegistry { .. } | Op::Join { .. });
        let admit = async || {
            let (registrar, signed, _turn) = (self.clone(), signed.clone(), self.admitting.acquire().await);
            let admit = move || Ok(registrar.read(|view| vinelog_registry::admit(view, signed, password, time_ms)));
            blocking(admit).await.map_err(unreadable)?
        };
        let _order = if is_alone {
            // Only a change that is likely to be made may hold up all others.
            admit().await?;
            (None, Some(self.order.write().await))
        } else {
            (Some(self.order.read().await), None)
        };
        let Some(command) = admit().await? else { return Ok(()) };
        // The file comes first, so a registry without one is known to be damaged and not just new.
        if matches!(change.op, Op::CreateRegistry { .. }) && self.replica(&id).ok().flatten().is_none() {
            let place = self.place.clone();
            let created = blocking(move || {
                let _ = place.disk.remove(&replica::file_name(id));
                Replica::create(&place, id)
            });
            let replica =
                created.await.map_err(|error| Refusal::Unknown(format!("the registry cannot be made: {error}")))?;
            self.replicas.write().insert(id, Ok(Arc::new(replica)));
        }
        self.replica(&change.registry())?.ok_or_else(|| unreadable("it is not on this server"))?.write(command).await
    }

    fn replica(&self, registry: &Id) -> Result<Option<Arc<Replica>>, Refusal> {
        self.replicas.read().get(registry).cloned().transpose().map_err(unreadable)
    }

    fn all(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().flatten().cloned().collect()
    }
}
