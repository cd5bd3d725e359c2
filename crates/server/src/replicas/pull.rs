//! Fetching from another replica the batches that this one lacks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tonic::Status;
use vinelog_core::{Leaves, PublicKey, Signature, encode};
use vinelog_proto::array;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::Placement;
use vinelog_store::{CheckedBatch, StoreError, View};

use super::copy::Commit;
use super::settle::root_at;
use super::{Replica, wire_placed};
use crate::node::{Node, blocking};
use crate::peers::Lane;
use crate::refusal::{decode, later, refuse};

/// A reply takes batches until it is this long.
const REPLY_BYTES: usize = 1 << 20;
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// What a batch costs besides its records.
const BATCH_OVERHEAD_BYTES: usize = 256;
const MAX_PULLS: usize = 8;

pub(super) struct Pulls {
    turns: Semaphore,
    /// When repair may fetch again.
    free_at: Mutex<Instant>,
}

impl Default for Pulls {
    fn default() -> Self {
        Self { turns: Semaphore::new(MAX_PULLS), free_at: Instant::now().into() }
    }
}

impl Node {
    /// Makes this copy at least `size` long. It goes on if the caller stops waiting.
    pub(super) async fn pull(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        placement: &Arc<Placement>,
        from: PublicKey,
        size: u64,
    ) -> Result<(), Status> {
        let pulling = replica.pulling.clone().lock_owned().await;
        let (node, replica, placement) = (self.clone(), replica.clone(), placement.clone());
        let (sender, outcome) = tokio::sync::oneshot::channel();
        self.spawn(async move {
            let pull = async {
                while replica.log.size() < size {
                    let bytes = node.pull_once(&replica, &placement, from).await?;
                    // A replica that counts may be all that a writer waits for.
                    if !placement.counts(&node.key) || !replica.is_sound() {
                        node.pace_repair(bytes).await;
                    }
                }
                Ok(())
            };
            drop((sender.send(pull.await), pulling));
        });
        outcome.await.map_err(|_| later("the server is stopping"))?
    }

    /// Waits until all repair together is within its rate again.
    pub(crate) async fn pace_repair(&self, bytes: usize) {
        let cost = Duration::from_secs_f64(bytes as f64 / self.settings.repair_bytes_per_second as f64);
        let until = {
            let mut free_at = self.replicas.pulls.free_at.lock();
            *free_at = (*free_at).max(Instant::now()) + cost;
            *free_at
        };
        tokio::time::sleep_until(until).await;
    }

    pub(super) async fn ask_batches(
        &self,
        replica: &Replica,
        placement: &Placement,
        server: PublicKey,
        from: u64,
    ) -> Result<v1::PullReply, Status> {
        let request = v1::PullRequest { placed: Some(wire_placed(replica.at, placement.generation)), from };
        let _turn = self.replicas.pulls.turns.acquire().await;
        self.peers
            .call((server, Lane::Records), REPLY_TIMEOUT, |mut peer| async move { peer.pull(request).await })
            .await
    }

    pub(super) async fn give_batches(
        self: &Arc<Self>,
        sender: PublicKey,
        request: v1::PullRequest,
    ) -> Result<v1::PullReply, Status> {
        let ((replica, _), now_ms) = (self.placed_with(&sender, request.placed.as_ref()).await?, self.age_ms());
        // Two replicas with the same damage must not wait for each other, so this does not mend.
        self.view(&replica.log, move |view| reply(view, request.from, now_ms)).await
    }

    /// Returns how many bytes came.
    async fn pull_once(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        placement: &Placement,
        from: PublicKey,
    ) -> Result<usize, Status> {
        let (log, tip) = (replica.log.clone(), replica.log.tip());
        let reply = self.ask_batches(replica, placement, from, tip.tree().size()).await?;
        let useless = |why: &str| Reason::Conflict.status(format!("{} {why}", self.roster().name_of(&from)));
        if !reply.base.is_empty() {
            let (node, base) = (self.clone(), decode(&reply.base)?);
            return blocking(move || node.store.restart_at(&log, base)).await.map(|()| 0).map_err(refuse);
        }
        if reply.root[..] != tip.head().checkpoint.root {
            self.dispute(replica.at);
            return Err(useless("has another branch of the log"));
        }
        let (bytes, now_ms) =
            (reply.batches.iter().map(|batch| batch.records.len() + BATCH_OVERHEAD_BYTES).sum(), self.age_ms());
        let check = move || {
            let mut tree = tip.tree().clone();
            let check = |v1::Pulled { records, signature, age_ms }| {
                let batch = CheckedBatch::after(
                    log.clone(),
                    &mut tree,
                    Leaves::parse(records)?,
                    Signature(array(&signature)?),
                )?;
                Ok((batch, now_ms.saturating_sub(age_ms)))
            };
            reply.batches.into_iter().map(check).collect::<Result<Vec<_>, StoreError>>()
        };
        let mut staged = Vec::new();
        for (batch, arrival_ms) in blocking(check).await.map_err(refuse)? {
            staged.push(self.stage(|| Ok(batch), 0, arrival_ms, Commit::OnThread, || ()).await?);
        }
        if staged.is_empty() {
            return Err(useless("has fewer records than it said"));
        }
        futures::future::try_join_all(staged).await.map(|_| bytes)
    }
}

fn reply(view: &View<'_>, mut from: u64, now_ms: u64) -> Result<v1::PullReply, StoreError> {
    if let Some(base) = view.base_after(from)? {
        return Ok(v1::PullReply { base: encode(&base).into(), ..Default::default() });
    }
    let (mut reply, mut bytes) = (v1::PullReply { root: root_at(view, from)?.into(), ..Default::default() }, 0);
    while bytes < REPLY_BYTES && from < view.tree().size() {
        let batches = match view.batches(from) {
            Err(_) if !reply.batches.is_empty() => break,
            batches => batches?,
        };
        for batch in batches {
            (from, bytes) = (from + batch.leaves.count(), bytes + batch.leaves.bytes().len() + BATCH_OVERHEAD_BYTES);
            let (records, signature) = (batch.leaves.bytes().clone(), batch.signature.0.to_vec().into());
            reply.batches.push(v1::Pulled { records, signature, age_ms: now_ms.saturating_sub(batch.arrival_ms) });
        }
    }
    Ok(reply)
}
