//! Finding damage on this server's disk, and repairing it from the other replicas.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tonic::Status;
use vinelog_core::{Leaves, Metadata, PublicKey, Signature};
use vinelog_proto::array;
use vinelog_registry::{Id, Kind};
use vinelog_store::{Log, Standing, StoreError, Tip, View};

use super::{Replica, is_sound};
use crate::node::{Node, blocking};
use crate::refusal::{invalid, later, refuse};

const FIRST_SCRUB_AFTER: Duration = Duration::from_secs(3);
/// Between two passes, a scrub rests a hundred times as long as one took, within these bounds.
const SCRUB_REST: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(86_400)];

impl Node {
    /// Reads a log, as of `tip` if one is given. Damage that the read meets is mended first, if it can be.
    pub(crate) async fn view_mending<T: Send + 'static>(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        tip: Option<Tip>,
        read: impl Fn(&View<'_>) -> Result<T, StoreError> + Clone + Send + 'static,
    ) -> Result<T, Status> {
        let mut mended = None;
        loop {
            let (log, tip, read) = (replica.log.clone(), tip.clone(), read.clone());
            let view = move |store: &vinelog_store::Store| {
                read(&tip.map_or_else(|| store.view(&log), |tip| store.view_at(&log, tip))?)
            };
            match self.with_store(view).await {
                Err(StoreError::Damaged(hit))
                    if mended.replace(hit.start) != Some(hit.start) && self.mend(replica, hit.start).await => {}
                outcome => return outcome.map_err(refuse),
            }
        }
    }

    /// Drops what this copy has after `keep` records, which damage has put beyond mending, and has it fetched again.
    /// That needs a majority without this server, since only then is all that was acknowledged sure to be elsewhere.
    pub(super) async fn refill(self: &Arc<Self>, replica: &Arc<Replica>, keep: u64) -> Result<(), Status> {
        let placement = replica.placement();
        if placement.members().count() == 1 {
            return Ok(());
        }
        let inspect = async |server: &PublicKey| {
            self.inspect(*server, replica.at, &placement, 0)
                .await
                .is_ok_and(|holding| is_sound(&holding))
                .then_some(*server)
        };
        let sound = join_all(placement.counting().filter(|server| **server != self.key).map(inspect)).await;
        if !placement.is_majority(|server| sound.contains(&Some(*server))) {
            return Err(later("too few other replicas answer"));
        }
        tracing::warn!(
            "{} is damaged here after record {keep}, and is fetched again from there",
            replica.log.descriptor().name
        );
        self.set_refilling(replica, true).await?;
        replica.settled.send_replace(None);
        let (node, log) = (self.clone(), replica.log.clone());
        blocking(move || node.rewind_past_damage(&log, keep)).await.map_err(refuse)?;
        self.schedule(replica.at, u64::MAX);
        Ok(())
    }

    /// Rewinds a log. Where damage has taken the batch that it would end with, it goes back further, to be refilled.
    pub(super) fn rewind_past_damage(&self, log: &Log, mut keep: u64) -> Result<(), StoreError> {
        loop {
            match self.store.rewind(log, keep) {
                Err(StoreError::Damaged(hit)) => keep = hit.start / 2,
                outcome => return outcome,
            }
            self.store.set_standing(log, Standing { is_refilling: true, ..log.standing() })?;
        }
    }

    pub(super) async fn scrub_for_ever(self: Arc<Self>) {
        tokio::time::sleep(FIRST_SCRUB_AFTER).await;
        loop {
            let (started, mut is_clean) = (Instant::now(), true);
            for log in self.store.logs() {
                is_clean &= self.scrub(log).await;
            }
            let rest = started.elapsed() * if is_clean { 100 } else { 1 };
            tokio::time::sleep(rest.clamp(SCRUB_REST[0], SCRUB_REST[1])).await;
        }
    }

    /// Returns whether no damage is left that another replica might yet mend.
    async fn scrub(self: &Arc<Self>, log: Arc<Log>) -> bool {
        let (mut next, mut is_clean, size) = (0, true, log.size());
        while next < size {
            let scrubbed = log.clone();
            match self.with_store(move |store| store.view(&scrubbed)?.scrub(next)).await {
                Ok((end, bytes)) if end > next => {
                    // A scrub takes a quarter of the rate at most.
                    self.pace_repair(bytes as usize).await;
                    tokio::time::sleep(Duration::from_secs_f64(
                        3.0 * bytes as f64 / self.settings.repair_bytes_per_second as f64,
                    ))
                    .await;
                    next = end;
                }
                Err(StoreError::Damaged(hit)) => {
                    let replica = self.replica_of(&log).await;
                    if !matches!(&replica, Some(replica) if self.mend(replica, hit.start).await) {
                        tracing::error!("{}: {}", log.descriptor().name, StoreError::Damaged(hit.clone()));
                        is_clean &= replica.is_some_and(|replica| replica.placement().members().count() == 1);
                    }
                    next = hit.end;
                }
                _ => break,
            }
        }
        is_clean
    }

    fn refill_soon(self: &Arc<Self>, replica: Arc<Replica>, keep: u64) {
        let node = self.clone();
        let Ok(pulling) = replica.pulling.clone().try_lock_owned() else { return };
        self.spawn(async move { drop((node.refill(&replica, keep).await, pulling)) });
    }

    async fn replica_of(self: &Arc<Self>, log: &Log) -> Option<Arc<Replica>> {
        let registry = self.roster().registry_named(&Metadata::decode(&log.descriptor().metadata).ok()?.registry)?.id;
        self.adopt(Id::from(log.id()).of(Kind::Log, registry)).await.ok()
    }

    /// Returns whether the batch that holds leaf index `index` is whole again.
    async fn mend(self: &Arc<Self>, replica: &Arc<Replica>, index: u64) -> bool {
        let placement = replica.placement();
        for server in placement.members().filter(|server| **server != self.key && self.is_up(server)) {
            match self.mend_from(replica, *server, index).await {
                Ok(is_mended) => return is_mended,
                Err(refusal) => tracing::debug!("a replica could not mend this one: {}", refusal.message()),
            }
        }
        false
    }

    async fn mend_from(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        server: PublicKey,
        index: u64,
    ) -> Result<bool, Status> {
        let range = self.view(&replica.log, move |view| view.batch_around(index)).await?;
        let reply = self.ask_batches(replica, &replica.placement(), server, range.start).await?;
        let batch = reply.batches.into_iter().next().ok_or_else(|| invalid("it lacks the batch"))?;
        let (leaves, signature) =
            (Leaves::parse(batch.records).map_err(refuse)?, Signature(array(&batch.signature).map_err(refuse)?));
        let (node, log) = (self.clone(), replica.log.clone());
        if !blocking(move || node.store.mend(&log, range.start, &leaves, signature)).await.map_err(refuse)? {
            self.refill_soon(replica.clone(), range.start);
            return Ok(false);
        }
        let (name, from) = (&replica.log.descriptor().name, self.roster().name_of(&server));
        tracing::warn!(
            "records {} to {} of {name} were damaged here, and are mended from {from}",
            range.start + 1,
            range.end
        );
        Ok(true)
    }
}
