//! Settling a log: asking a majority, and completing the longest tail that they have on a majority.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::timeout;
use tonic::Status;
use vinelog_core::{PublicKey, SignedCheckpoint};
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{Placement, Ref};
use vinelog_store::{StoreError, Tip, View};

use super::{Replica, frozen, is_majority, moved, parse_placed, wire_placed};
use crate::node::Node;
use crate::peers::Lane;
use crate::refusal::{later, reason};

const MAX_ATTEMPTS: usize = 4;
/// How long a request waits for a replica to catch up. The replica goes on after that.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(1500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(6);

impl Node {
    /// A tip of this copy that a majority holds, and that has all that was acknowledged or read before this call.
    pub(crate) async fn settle(self: &Arc<Self>, replica: &Arc<Replica>) -> Result<Tip, Status> {
        let mut shunned = Vec::new();
        for _ in 0..MAX_ATTEMPTS {
            match self.settle_once(replica, &mut shunned).await {
                Ok(Some(tip)) => {
                    self.publish(replica, tip.head());
                    return Ok(tip);
                }
                Ok(None) => {}
                Err(refusal) if reason(&refusal) == Reason::Moved => drop(self.adopt(replica.at).await?),
                Err(refusal) => return Err(refusal),
            }
        }
        Err(if replica.placement().has(&self.key) { self.no_majority(replica) } else { moved() })
    }

    /// Reads a log as it is once it is settled.
    pub(crate) async fn view_settled<T: Send + 'static>(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        read: impl Fn(&View<'_>) -> Result<T, StoreError> + Clone + Send + 'static,
    ) -> Result<T, Status> {
        loop {
            let tip = self.settle(replica).await?;
            match self.view_mending(replica, Some(tip.clone()), read.clone()).await {
                // All of that tip may have been trimmed meanwhile.
                Err(refusal) if reason(&refusal) == Reason::Conflict && self.is_past(replica, &tip).await => {}
                outcome => return outcome,
            }
        }
    }

    /// Has one of a log's replicas settle it in this generation, and returns the size.
    pub(crate) async fn settle_at(
        self: &Arc<Self>,
        server: PublicKey,
        at: Ref,
        placement: &Placement,
    ) -> Result<u64, Status> {
        let placed = wire_placed(at, placement.generation);
        if server == self.key {
            return Ok(self.settle_placed(placed).await?.size);
        }
        Ok(self
            .peers
            .call((server, Lane::Control), SETTLE_TIMEOUT, |mut peer| async move { peer.settle(placed).await })
            .await?
            .size)
    }

    pub(super) async fn settle_placed(self: &Arc<Self>, placed: v1::Placed) -> Result<v1::Checkpoint, Status> {
        let (replica, _) = self.placed(Some(&placed)).await?;
        let tip = self.settle(&replica).await?;
        if replica.is_sound() { Ok(tip.head().into()) } else { Err(later("this replica is being repaired")) }
    }

    /// Tells followers and other servers that a checkpoint is settled.
    pub(super) fn publish(self: &Arc<Self>, replica: &Replica, checkpoint: SignedCheckpoint) {
        if replica.note_settled(checkpoint) {
            self.news.announce(replica.log.id());
            self.tell(replica.at, &replica.placement(), true);
        }
    }

    /// Answers another replica that wants this one to hold its checkpoint.
    pub(super) async fn hold(
        self: &Arc<Self>,
        sender: PublicKey,
        request: v1::HoldRequest,
    ) -> Result<v1::Holding, Status> {
        let (replica, placement) = self.placed_with(&sender, request.placed.as_ref()).await?;
        let size = request.checkpoint.unwrap_or_default().size;
        if !replica.is_sound() {
            self.schedule(replica.at, u64::MAX);
            return Err(later("this replica is being repaired"));
        }
        if replica.log.size() < size {
            self.schedule(replica.at, size);
            self.catch_up(&replica, &placement, sender, size).await?;
        }
        let holding = self.holding(&replica, size).await?;
        if replica.counts_in(&placement) { Ok(holding) } else { Err(moved()) }
    }

    /// What a server has of a log, and the root at `size`. One that is a replica enters the generation first.
    pub(crate) async fn inspect(
        self: &Arc<Self>,
        server: PublicKey,
        at: Ref,
        placement: &Placement,
        size: u64,
    ) -> Result<v1::Holding, Status> {
        let request = v1::InspectRequest { placed: Some(wire_placed(at, placement.generation)), size };
        if server == self.key {
            return self.answer_inspection(request).await;
        }
        self.peers
            .call((server, Lane::Control), ANSWER_TIMEOUT / 2, |mut peer| async move { peer.inspect(request).await })
            .await
    }

    pub(super) async fn answer_inspection(
        self: &Arc<Self>,
        request: v1::InspectRequest,
    ) -> Result<v1::Holding, Status> {
        let replica = match self.placed(request.placed.as_ref()).await {
            Ok((replica, _)) => replica,
            // A server that came back from a backup may have a copy that the registry does not know of.
            Err(refusal) => {
                let known = self.replicas.get(&parse_placed(request.placed.as_ref())?.0.id.into());
                known.filter(|replica| !replica.placement().has(&self.key)).ok_or(refusal)?
            }
        };
        if !replica.log.is_whole() {
            return Ok(v1::Holding { is_severed: true, ..Default::default() });
        }
        Ok(v1::Holding { is_refilling: !replica.is_sound(), ..self.holding(&replica, request.size).await? })
    }

    /// `None` means that it may work without the server that was added to `shunned`.
    async fn settle_once(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        shunned: &mut Vec<PublicKey>,
    ) -> Result<Option<Tip>, Status> {
        let (placement, tip) = (replica.placement(), replica.log.tip());
        if !placement.has(&self.key) {
            return Err(moved());
        }
        if placement.is_frozen {
            return Err(frozen());
        }
        if !replica.log.is_whole() && !placement.is_majority(|server| *server == self.key) {
            self.schedule(replica.at, u64::MAX);
            return Err(later("this replica is being repaired"));
        }
        let Some((longest, size)) = self.poll(replica, &placement, tip.head(), shunned).await? else {
            return Ok(Some(tip));
        };
        match self.catch_up(replica, &placement, longest, size).await {
            Ok(()) => {}
            Err(refusal) if matches!(reason(&refusal), Reason::Moved | Reason::TryLater | Reason::Full) => {
                return Err(refusal);
            }
            Err(_) => {
                shunned.push(longest);
                return Ok(None);
            }
        }
        let tip = replica.log.tip();
        self.poll(replica, &placement, tip.head(), shunned).await.map(|_| Some(tip))
    }

    /// Has a majority hold `own`. Returns the one of them that has the most, and its size, if any has more.
    async fn poll(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        placement: &Arc<Placement>,
        own: SignedCheckpoint,
        shunned: &[PublicKey],
    ) -> Result<Option<(PublicKey, u64)>, Status> {
        let (size, mut holders) = (own.checkpoint.size, Vec::<(PublicKey, u64)>::new());
        let has_majority = |holders: &[(PublicKey, u64)]| {
            let holds = |server: &PublicKey| holders.iter().any(|(holder, _)| holder == server);
            is_majority(
                placement,
                |server| if *server == self.key { replica.counts_in(placement) } else { holds(server) },
            )
        };
        let is_worth_asking = |server: &PublicKey| *server != self.key && !shunned.contains(server);
        let needs_all = !placement.is_majority(|server| self.is_up(server) && !shunned.contains(server));
        let asked = placement.counting().filter(|server| is_worth_asking(server) && (needs_all || self.is_up(server)));
        let ask = |server: &PublicKey| {
            let request = v1::HoldRequest {
                placed: Some(wire_placed(replica.at, placement.generation)),
                checkpoint: Some(own.into()),
            };
            let (peers, to) = (self.peers.clone(), (*server, Lane::Control));
            // The slower ones are left to answer. HTTP/2 takes many cancelled requests for an attack.
            tokio::spawn(async move {
                (to.0, peers.call(to, ANSWER_TIMEOUT, |mut peer| async move { peer.hold(request).await }).await)
            })
        };
        let mut answers: FuturesUnordered<_> =
            if has_majority(&holders) { FuturesUnordered::new() } else { asked.map(ask).collect() };
        let mut has_moved = false;
        while !has_majority(&holders) {
            match answers.next().await {
                Some(Ok((server, Ok(v1::Holding { checkpoint: Some(theirs), root, .. })))) => {
                    // What has been trimmed can no longer be compared, and need no longer be kept.
                    if root[..] == own.checkpoint.root || (root.is_empty() && theirs.size > size) {
                        holders.push((server, theirs.size));
                    } else {
                        self.dispute(replica.at);
                    }
                }
                Some(Ok((_, Err(refusal)))) => has_moved |= reason(&refusal) == Reason::Moved,
                Some(_) => {}
                None if has_moved || replica.placement() != *placement => return Err(moved()),
                None if !replica.counts_in(placement) && replica.is_sound() => return Err(moved()),
                None => return Err(self.no_majority(replica)),
            }
        }
        Ok(holders.into_iter().filter(|(_, theirs)| *theirs > size).max_by_key(|(_, theirs)| *theirs))
    }

    async fn catch_up(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        placement: &Arc<Placement>,
        from: PublicKey,
        size: u64,
    ) -> Result<(), Status> {
        let pulled = timeout(CATCH_UP_TIMEOUT, self.pull(replica, placement, from, size)).await;
        pulled
            .unwrap_or_else(|_| Err(later(format!("{} is catching up with the log", self.roster().name_of(&self.key)))))
    }

    async fn holding(self: &Arc<Self>, replica: &Arc<Replica>, size: u64) -> Result<v1::Holding, Status> {
        let head = replica.log.head();
        let root = match size.cmp(&head.checkpoint.size) {
            std::cmp::Ordering::Less => self.view_mending(replica, None, move |view| root_at(view, size)).await?,
            std::cmp::Ordering::Equal => head.checkpoint.root.to_vec(),
            std::cmp::Ordering::Greater => Vec::new(),
        };
        Ok(v1::Holding { checkpoint: Some(head.into()), root: root.into(), ..Default::default() })
    }

    async fn is_past(self: &Arc<Self>, replica: &Replica, tip: &Tip) -> bool {
        let (log, tip) = (replica.log.clone(), tip.clone());
        self.with_store(move |store| store.view_at(&log, tip).map(drop)).await.is_err()
    }
}

/// Empty if the tree is trimmed beyond that size.
pub(super) fn root_at(view: &View<'_>, size: u64) -> Result<Vec<u8>, StoreError> {
    match view.root_at(size) {
        Err(StoreError::Trimmed { .. }) => Ok(Vec::new()),
        root => Ok(root?.to_vec()),
    }
}
