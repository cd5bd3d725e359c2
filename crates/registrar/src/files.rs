//! The registries' files: opening, making and dropping them.

use std::io;
use std::sync::Arc;

use vinelog_registry::{Id, Refusal};

use crate::replica::{self, Replica};
use crate::types::blocking;
use crate::{Place, Registrar};

impl Registrar {
    /// Opens the registries. One that is damaged fails only the questions that need it, and is fetched anew if other
    /// servers have it. This blocks.
    pub fn open(place: Place) -> io::Result<Self> {
        let registrar = Self::empty(place);
        let (place, mut replicas) = (&registrar.place, registrar.replicas.write());
        for id in replica::list(&*place.disk)? {
            replicas.insert(
                id,
                Replica::open(place, &registrar.hearsay, id).map(Arc::new).map_err(|error| error.to_string()),
            );
        }
        let (roster, missing) = (registrar.roster(), || Err("it is missing".to_owned()));
        if roster.servers.len() <= 1
            && let Err(cause) = replicas.entry(place.network).or_insert_with(missing)
        {
            return Err(io::Error::other(format!("gv: a registry cannot be read: {cause}\nhint: restore a backup")));
        }
        // A crash may have left half the file of a registry that was never made.
        replicas.retain(|id, replica| replica.is_ok() || roster.registry(id).is_some());
        for holding in &roster.registries {
            if holding.servers == [registrar.key()] {
                replicas.entry(holding.id).or_insert_with(missing);
            }
            if let Some(Err(cause)) = replicas.get_mut(&holding.id) {
                *cause = format!("the file of {} is damaged ({cause})", holding.name);
            }
        }
        drop(replicas);
        Ok(registrar)
    }

    /// What is wrong with the registries that could not be opened.
    pub fn faults(&self) -> Vec<String> {
        self.replicas.read().values().filter_map(|replica| replica.as_ref().err().cloned()).collect()
    }

    /// The groups of the registries that have no server left, and of which this one has kept a copy. This blocks.
    pub fn revivable(&self) -> Vec<String> {
        let (roster, files) = (self.roster(), self.place.disk.list().unwrap_or_default());
        let lost = roster.registries.iter().filter(|holding| holding.servers.is_empty());
        lost.filter(|holding| files.contains(&replica::kept_name(holding.id)))
            .map(|holding| holding.name.clone())
            .collect()
    }

    /// Starts a new registry's Raft group here.
    pub(crate) async fn found_registry(self: &Arc<Self>, registry: Id) -> Result<(), Refusal> {
        self.enrol(registry).await?.found(self.key()).await.map_err(cannot_make)
    }

    /// This server's copy of a registry, which is an empty one unless it had a sound one. A damaged file is set aside.
    pub(crate) async fn enrol(self: &Arc<Self>, registry: Id) -> Result<Arc<Replica>, Refusal> {
        let registrar = self.clone();
        let make = async move {
            let _filing = registrar.filing.lock().await;
            if let Ok(Some(replica)) = registrar.replica(&registry) {
                return Ok(replica);
            }
            let (place, hearsay, name) =
                (registrar.place.clone(), registrar.hearsay.clone(), replica::file_name(registry));
            let created = blocking(move || {
                let _ = place.disk.rename(&name, &format!("{name}.damaged"));
                Replica::create(&place, &hearsay, registry)
            });
            let replica = Arc::new(created.await.map_err(cannot_make)?);
            registrar.replicas.write().insert(registry, Ok(replica.clone()));
            registrar.spawn(registrar.clone().tend(replica.clone()));
            Ok(replica)
        };
        // A caller that stops waiting must not leave a file that nobody has open.
        tokio::spawn(make).await.map_err(cannot_make)?
    }

    pub(crate) async fn drop_replica(&self, replica: &Replica) {
        let (_filing, registry, disk) = (self.filing.lock().await, replica.machine.registry, self.place.disk.clone());
        self.replicas.write().remove(&registry);
        replica.stop().await;
        let _ = blocking(move || Ok(disk.remove(&replica::file_name(registry))?)).await;
        (self.hearsay.on_change)(None);
    }
}

fn cannot_make(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unknown(format!("the registry cannot be made: {cause}"))
}
