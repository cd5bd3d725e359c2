//! Appending: a batch goes to the other replicas while it is synced here, and is acknowledged once a majority has it.
//!
//! The streams that carry batches promise nothing. One that is slow or broken drops them, so that no replica can hold up a
//! writer. Where that leaves no majority, settling the log does the same work the slow way.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tonic::Status;
use vinelog_core::{Invalid, Leaves, PublicKey, SignedCheckpoint};
use vinelog_disk::QUICK_BYTES;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::Placement;
use vinelog_store::{CheckedBatch, StoreError};

use super::{Replica, frozen, is_majority, wire_placed};
use crate::node::Node;
use crate::peers::Lane;
use crate::refusal::{reason, refuse};
use crate::writes::Owed;

/// What a batch costs besides its records.
const BATCH_OVERHEAD_BYTES: usize = 1024;
/// Batches for one other server are dropped while this much awaits its verdict.
const MAX_UNCOPIED_BYTES: usize = 16 << 20;
/// How long the oldest batch of a stream waits for a majority before the log is settled for it.
const QUICK_MAJORITY: Duration = Duration::from_millis(300);
const OPEN_TIMEOUT: Duration = Duration::from_secs(3);
const REOPEN_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Copiers(Mutex<HashMap<PublicKey, Copier>>);

struct Copier {
    /// `room` bounds it.
    queue: mpsc::UnboundedSender<Parcel>,
    room: Arc<Semaphore>,
}

struct Parcel {
    message: v1::Copied,
    tally: Arc<Tally>,
    room: OwnedSemaphorePermit,
}

/// Counts the replicas that have synced one batch.
struct Tally {
    node: Arc<Node>,
    replica: Arc<Replica>,
    placement: Arc<Placement>,
    checkpoint: SignedCheckpoint,
    holders: Mutex<Vec<PublicKey>>,
}

/// Where a staged batch is synced.
#[derive(Clone, Copy)]
pub(super) enum Commit {
    OnThread,
    /// For a writer of one record at a time, waking the thread and being woken would take as long as the sync.
    HereIfLone,
}

pub(super) trait Check: FnOnce() -> Result<CheckedBatch, Invalid> + Send + 'static {}

impl<F: FnOnce() -> Result<CheckedBatch, Invalid> + Send + 'static> Check for F {}

impl Tally {
    fn count(&self, server: PublicKey) {
        let mut holders = self.holders.lock();
        holders.push(server);
        if holders.contains(&self.node.key) && is_majority(&self.placement, |server| holders.contains(server)) {
            self.node.publish(&self.replica, self.checkpoint);
        }
    }
}

impl Node {
    /// Takes a writer's batch. The inner future completes when a majority has synced it.
    pub(crate) async fn append(
        self: Arc<Self>,
        mut replica: Arc<Replica>,
        batch: v1::Batch,
    ) -> Result<impl Future<Output = Result<v1::Ack, Status>>, Status> {
        let arrived = Instant::now();
        if replica.placement().is_frozen {
            replica = self.adopt(replica.at).await?;
        }
        let placement = Some(replica.placement()).filter(|placement| !placement.is_frozen).ok_or_else(frozen)?;
        let placed = Some(wire_placed(replica.at, placement.generation));
        let message = v1::Copied { placed, records: batch.records, checkpoint: batch.checkpoint };
        let ((check, checkpoint), bytes) = (check(&replica, &message)?, message.records.len());
        // A batch that is here already takes no room, and its writer must get its acknowledgement.
        let is_new = checkpoint.checkpoint.size > replica.log.size();
        let charge = match is_new {
            true => Some(self.admit_batch(&replica, &placement, (bytes + BATCH_OVERHEAD_BYTES) as u64).await),
            false => None,
        };
        let charge = charge.transpose().inspect_err(|_| _ = self.meters.refused_batches.inc())?;
        let (node, holders, size) = (self.clone(), Mutex::default(), checkpoint.checkpoint.size);
        let tally =
            Arc::new(Tally { node, replica: replica.clone(), placement: placement.clone(), checkpoint, holders });
        let (own, life) = (tally.clone(), replica.log.life());
        let count_own = move || {
            drop(charge);
            if own.replica.counts_in(&own.placement) {
                own.count(own.node.key);
            }
        };
        let is_sole_copy = placement.members().count() == 1;
        let commit = if is_sole_copy { Commit::HereIfLone } else { Commit::OnThread };
        let synced = self.stage(check, bytes, self.age_ms(), commit, count_own).await?;
        for server in placement.members().filter(|server| **server != self.key) {
            self.copy_to(*server, &message, &tally);
        }
        if !is_sole_copy {
            self.schedule(replica.at, size);
        }
        Ok(async move {
            synced.await?;
            let is_settled =
                |settled: &Option<SignedCheckpoint>| settled.is_some_and(|settled| settled.checkpoint.size >= size);
            let mut is_quick = is_settled(&replica.settled.borrow());
            if !is_quick && replica.placement() == placement {
                let settled = async { replica.settled.subscribe().wait_for(is_settled).await.is_ok() };
                is_quick = timeout(QUICK_MAJORITY, settled).await == Ok(true);
            }
            if !is_quick {
                self.settle(&replica).await?;
            }
            // After a rewind, what is settled may be another branch.
            if !is_quick || !replica.counts_in(&placement) || replica.log.life() != life {
                let root = self.view(&replica.log, move |view| view.root_at(size)).await?;
                if root != checkpoint.checkpoint.root || !is_settled(&replica.settled.borrow()) {
                    return Err(refuse(StoreError::Conflict { size: replica.log.size() }));
                }
            }
            self.meters.append_seconds.observe(arrived.elapsed().as_secs_f64());
            self.meters.appended_bytes.inc_by(if is_new { bytes as u64 } else { 0 });
            Ok(v1::Ack { size })
        })
    }

    /// Takes a batch from another replica. A refusal is only a no, since the stream carries other logs too.
    pub(super) async fn take_copy(self: Arc<Self>, sender: PublicKey, message: v1::Copied) -> Owed<v1::Verdict> {
        let stage = async {
            let (replica, placement) = self.placed_with(&sender, message.placed.as_ref()).await?;
            let size = message.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.size);
            self.schedule(replica.at, size);
            let ((check, checkpoint), node, log) = (check(&replica, &message)?, self.clone(), replica.log.clone());
            let synced = self
                .stage(check, message.records.len(), self.age_ms(), Commit::OnThread, move || node.shares.recount(&log))
                .await?;
            Ok::<_, Status>(async move {
                let is_synced = synced.await.is_ok();
                // Word that it is settled may have overtaken the batch.
                if is_synced && *replica.announced.lock() == Some(checkpoint) {
                    replica.note_settled(checkpoint);
                }
                is_synced && replica.counts_in(&placement)
            })
        };
        match stage.await {
            Ok(synced) => synced.map(|is_synced| Ok(v1::Verdict { is_synced })).boxed(),
            Err(refusal) => {
                if reason(&refusal) != Reason::Conflict {
                    tracing::debug!("a batch from another replica was refused: {}", refusal.message());
                }
                futures::future::ok(v1::Verdict { is_synced: false }).boxed()
            }
        }
    }

    /// In the client's turn, checks a batch and has it committed, which calls `then` once it is durable. The inner future
    /// completes after that.
    pub(super) async fn stage<C: Check, F: FnOnce() + Send + 'static>(
        self: &Arc<Self>,
        check: C,
        bytes: usize,
        arrival_ms: u64,
        commit: Commit,
        then: F,
    ) -> Result<impl Future<Output = Result<(), Status>> + use<C, F>, Status> {
        let (node, (sender, outcome)) = (self.clone(), oneshot::channel());
        let stage = move |turn| async move {
            let done = move |result: Result<(), StoreError>| drop((sender.send(result.inspect(|()| then())), turn));
            node.store.stage(check()?, arrival_ms, done)?;
            match commit {
                _ if bytes as u64 > QUICK_BYTES => node.commit_due.raise(),
                Commit::HereIfLone if Handle::current().metrics().num_workers() > 1 && node.store.commit_if_lone() => {}
                _ => node.commit_due.raise_soon(),
            }
            Ok::<_, StoreError>(())
        };
        self.turns.staging.take(bytes + BATCH_OVERHEAD_BYTES, stage).await.map_err(refuse)?;
        Ok(async move { outcome.await.map_err(|_| Reason::Failed.status("the server is stopping"))?.map_err(refuse) })
    }

    fn copy_to(self: &Arc<Self>, server: PublicKey, message: &v1::Copied, tally: &Arc<Tally>) {
        let mut copiers = self.replicas.copiers.0.lock();
        let copier = copiers.entry(server).or_insert_with(|| {
            let (queue, parcels) = mpsc::unbounded_channel();
            self.spawn(self.clone().carry(server, parcels));
            Copier { queue, room: Arc::new(Semaphore::new(MAX_UNCOPIED_BYTES)) }
        });
        if let Ok(room) =
            copier.room.clone().try_acquire_many_owned((message.records.len() + BATCH_OVERHEAD_BYTES) as u32)
        {
            let _ = copier.queue.send(Parcel { message: message.clone(), tally: tally.clone(), room });
        }
    }

    /// Carries batches to one server, for as long as it is a member.
    async fn carry(self: Arc<Self>, server: PublicKey, mut parcels: mpsc::UnboundedReceiver<Parcel>) {
        while let Some(first) = parcels.recv().await.filter(|_| self.roster().server(&server).is_some()) {
            let _ = self.carry_on_stream(server, first, &mut parcels).await;
            tokio::time::sleep(REOPEN_AFTER).await;
            while parcels.try_recv().is_ok() {}
        }
        self.replicas.copiers.0.lock().remove(&server);
    }

    async fn carry_on_stream(
        &self,
        server: PublicKey,
        first: Parcel,
        parcels: &mut mpsc::UnboundedReceiver<Parcel>,
    ) -> Result<(), Status> {
        let ((messages, mut outgoing), mut sent) = (mpsc::unbounded_channel(), VecDeque::new());
        let outgoing = futures::stream::poll_fn(move |context| outgoing.poll_recv(context));
        let open =
            self.peers.call((server, Lane::Records), OPEN_TIMEOUT, |mut peer| async move { peer.copy(outgoing).await });
        let (mut verdicts, mut next) = (open.await?, Some(first));
        loop {
            if let Some(Parcel { message, tally, room }) = next.take() {
                let _ = messages.send(message);
                sent.push_back((tally, room));
            }
            tokio::select! {
                biased;
                verdict = verdicts.message() => match verdict?.zip(sent.pop_front()) {
                    Some((verdict, (tally, _))) if verdict.is_synced => tally.count(server),
                    Some(_) => {}
                    None => return Ok(()),
                },
                parcel = parcels.recv() => next = parcel,
            }
        }
    }
}

/// The costly checks of a batch, and the checkpoint that it claims.
fn check(replica: &Replica, message: &v1::Copied) -> Result<(impl Check + use<>, SignedCheckpoint), Status> {
    let checkpoint = message.checkpoint.clone().unwrap_or_default().parse().map_err(refuse)?;
    let (log, records) = (replica.log.clone(), message.records.clone());
    Ok((move || CheckedBatch::new(log, Leaves::parse(records)?, checkpoint), checkpoint))
}
