//! Learning from the registry where a log is, and doing what its new generation asks of this copy.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tonic::Status;
use vinelog_fair::Client;
use vinelog_registrar::Reading;
use vinelog_registry::rows::LogEntry;
use vinelog_registry::{Placement, Ref, Refusal, Rewind, rows};
use vinelog_store::{Log, Standing, Store, StoreError};

use super::{Replica, moved};
use crate::node::{Node, blocking};
use crate::refusal::{later, refuse, registry_refusal};

impl Node {
    /// A log's placement and entry. An old copy of the registry will do, since replicas refuse an old generation.
    pub(crate) async fn placement(&self, at: Ref) -> Result<Reading<(Placement, LogEntry)>, Status> {
        let reading = self.registries(move |view| {
            let entry = view.log(&at)?.1;
            let placed =
                view.peek(rows::placement(&at))?.ok_or(Refusal::Unknown("the log has no replicas".to_owned()))?;
            Ok((placed.1, entry))
        });
        let reading = reading.await;
        Ok(Reading { stale: reading.stale, value: reading.within(Duration::MAX).map_err(registry_refusal)? })
    }

    /// This server's copy of a log, in the newest generation that it can learn of. The store gets a log in this way,
    /// when it is first used.
    pub(super) async fn adopt(self: &Arc<Self>, at: Ref) -> Result<Arc<Replica>, Status> {
        let (mut placement, LogEntry { descriptor, owner, .. }) = self.placement(at).await?.value;
        let log = match self.store.log(&at.id.into()) {
            Some(log) => log,
            None if !placement.has(&self.key) => return Err(moved()),
            None => self.with_store(move |store| store.create(&descriptor.verify()?)).await.map_err(refuse)?,
        };
        self.shares.enter(&log, owner.client());
        let replica = self
            .replicas
            .held
            .write()
            .entry(log.id())
            .or_insert_with(|| Arc::new(new(at, log, owner.client())))
            .clone();
        let node = self.clone();
        // A caller that stops waiting must not leave this half done.
        let adopt = async move {
            let adopting = replica.adopting.lock().await;
            if placement.generation < replica.log.standing().generation {
                // Unless that reading was merely overtaken, the registry was recovered from an older copy.
                let reading = node.placement(at).await?;
                if reading.stale.is_some() && reading.value.0.generation < replica.log.standing().generation {
                    return Err(later("this server's copy of the registry is behind the log's replicas"));
                }
                placement = reading.value.0;
            }
            if replica.placement.lock().as_deref() != Some(&placement) {
                node.enter(&replica, placement).await?;
            }
            drop(adopting);
            Ok(replica)
        };
        tokio::spawn(adopt).await.map_err(|_| later("the server is stopping"))?
    }

    async fn enter(self: &Arc<Self>, replica: &Arc<Replica>, placement: Placement) -> Result<(), Status> {
        replica.fence.store(placement.generation, Ordering::SeqCst);
        let (standing, generation) = (replica.log.standing(), placement.generation);
        let is_due = |rewind: &&Rewind| rewind.server == self.key && rewind.generation > standing.generation;
        let rewind = placement.rewinds.iter().find(is_due).copied();
        if generation != standing.generation {
            let (node, replica) = (self.clone(), replica.clone());
            let promise = move |store: &Store| {
                rewind.map_or(Ok(()), |rewind| node.give_up_tail(&replica, rewind))?;
                store.set_standing(&replica.log, Standing { generation, ..replica.log.standing() })
            };
            self.with_store(promise).await.map_err(refuse)?;
        }
        *replica.placement.lock() = Some(Arc::new(placement));
        replica.settled.send_modify(|_| ());
        Ok(())
    }

    fn give_up_tail(&self, replica: &Replica, rewind: Rewind) -> Result<(), StoreError> {
        let (log, name) = (&replica.log, &replica.log.descriptor().name);
        if log.size() > rewind.keep && log.is_whole() {
            tracing::warn!(
                "{name} was written with two copies of its key, and records {} to {} here lost; they are kept in {}",
                rewind.keep + 1,
                log.size(),
                self.evidence.display()
            );
            if let Err(error) = self.keep_evidence(log, rewind) {
                tracing::error!("not all of them could be kept: {error}");
            }
        }
        replica.settled.send_modify(|settled| _ = settled.take_if(|settled| settled.checkpoint.size > rewind.keep));
        self.rewind_past_damage(log, rewind.keep)
    }

    /// Changes whether a copy is being refilled, durably.
    pub(super) async fn set_refilling(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        is_refilling: bool,
    ) -> Result<(), Status> {
        let (node, replica) = (self.clone(), replica.clone());
        let set = move || {
            let _adopting = replica.adopting.blocking_lock();
            node.store.set_standing(&replica.log, Standing { is_refilling, ..replica.log.standing() })
        };
        blocking(set).await.map_err(refuse)
    }
}

fn new(at: Ref, log: Arc<Log>, owner: Client) -> Replica {
    Replica {
        at,
        owner,
        settled: Default::default(),
        announced: Default::default(),
        is_stuck: false.into(),
        was_used: true.into(),
        placement: Default::default(),
        fence: log.standing().generation.into(),
        adopting: Default::default(),
        pulling: Arc::default(),
        log,
    }
}
