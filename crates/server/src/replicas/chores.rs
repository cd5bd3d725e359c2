//! Bringing copies in line without being asked: those that are behind, unsettled, damaged, moved away or deleted.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Notify, Semaphore, broadcast};
use tokio::time::Instant;
use tonic::Status;
use vinelog_core::{LogId, Metadata};
use vinelog_proto::v1::Reason;
use vinelog_registry::{Id, Kind, Placement, Ref, Refusal, View, rows};
use vinelog_store::{Log, StoreError};

use super::Replica;
use crate::news::Fate;
use crate::node::{Node, blocking};
use crate::refusal::{later, reason, refuse, registry_refusal};

/// Most of what is noticed is a batch on its way, and needs no chore by then.
const CHORE_DELAY: Duration = Duration::from_millis(300);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(5);
const MAX_CHORES_AT_ONCE: usize = 8;
const MAX_WAITING_CHORES: usize = 1 << 20;
const SWEEP_EVERY: Duration = Duration::from_secs(600);
const SWEEP_RETRY: Duration = Duration::from_secs(2);
const LOGS_PER_LOOK: usize = 256;

#[derive(Default)]
pub(super) struct Chores {
    queue: Mutex<Queue>,
    added: Notify,
}

#[derive(Default)]
struct Queue {
    /// For each log, the size that should be here and settled by then, and the pause that it was given.
    wanted: HashMap<Ref, (u64, Duration)>,
    due: BTreeSet<(Instant, Ref)>,
}

/// What a registry says of a log that the store has.
enum Verdict {
    Placed(Ref, Placement),
    Deleted(Ref),
    /// A log that the registries merely lack is kept.
    Unknown,
}

impl Node {
    /// Looks soon whether a log is here and settled up to `size`. With `u64::MAX` it is looked at in full.
    pub(super) fn schedule(&self, at: Ref, size: u64) {
        self.schedule_in(at, size, CHORE_DELAY);
    }

    fn schedule_in(&self, at: Ref, size: u64, pause: Duration) {
        let queue = &mut *self.replicas.chores.queue.lock();
        if let Some((wanted, _)) = queue.wanted.get_mut(&at) {
            *wanted = if size == u64::MAX { size } else { *wanted };
        } else if queue.wanted.len() < MAX_WAITING_CHORES {
            queue.wanted.insert(at, (size, pause));
            queue.due.insert((Instant::now() + pause, at));
            self.replicas.chores.added.notify_one();
        }
    }

    pub(super) async fn run_chores(self: Arc<Self>) {
        let (chores, turns) = (&self.replicas.chores, Arc::new(Semaphore::new(MAX_CHORES_AT_ONCE)));
        loop {
            let first = chores.queue.lock().due.first().copied();
            let Some((due, at)) = first.filter(|(due, _)| *due <= Instant::now()) else {
                let wake = first.map_or(Instant::now() + SWEEP_EVERY, |(due, _)| due);
                let _ = tokio::time::timeout_at(wake, chores.added.notified()).await;
                continue;
            };
            let (turn, node) = (turns.clone().acquire_owned().await, self.clone());
            let chore = {
                let mut queue = chores.queue.lock();
                queue.due.remove(&(due, at));
                queue.wanted.remove(&at)
            };
            let Some((size, pause)) = chore else { continue };
            self.spawn(async move {
                let done = node.do_chore(at, size).await;
                node.replicas.get(&at.id.into()).iter().for_each(|replica| replica.note_chore(done.is_err()));
                if let Err(refusal) = done {
                    tracing::debug!("log {} waits for repair: {}", at.id, refusal.message());
                    node.schedule_in(at, u64::MAX, (pause * 2).min(LONGEST_RETRY_PAUSE));
                }
                drop(turn);
            });
        }
    }

    async fn do_chore(self: &Arc<Self>, at: Ref, size: u64) -> Result<(), Status> {
        if let Some(replica) = self.replicas.get(&at.id.into()).filter(|replica| replica.has_reached(size)) {
            let newest = replica.log.size().max(replica.announced.lock().map_or(0, |known| known.checkpoint.size));
            if !replica.has_reached(newest) {
                self.schedule(at, newest);
            }
            return Ok(());
        }
        let replica = match self.adopt(at).await {
            Err(refusal) if reason(&refusal) == Reason::Moved => return Ok(()),
            Err(refusal) if reason(&refusal) == Reason::NotFound => return self.drop_if_deleted(at).await,
            replica => replica?,
        };
        if !replica.placement().has(&self.key) {
            return self.evict(&replica).await;
        }
        let repaired = self.repair(&replica).await;
        if repaired.is_err() && !replica.is_sound() {
            // Too few sound copies may be left for it ever to work.
            self.dispute(at);
        }
        repaired
    }

    async fn repair(self: &Arc<Self>, replica: &Arc<Replica>) -> Result<(), Status> {
        if !replica.log.is_whole() {
            return self.refill(replica, replica.log.tip().tree().size()).await;
        }
        if replica.log.standing().is_refilling && replica.placement().voters == [self.key] {
            self.set_refilling(replica, false).await?;
        }
        let (was_refilling, life) = (replica.log.standing().is_refilling, replica.log.life());
        self.settle(replica).await?;
        if was_refilling && replica.log.life() == life { self.set_refilling(replica, false).await } else { Ok(()) }
    }

    /// Frees the space of a log that has moved away, once its replicas have at least as much.
    async fn evict(self: &Arc<Self>, replica: &Arc<Replica>) -> Result<(), Status> {
        if replica.log.size() == 0 {
            return Ok(());
        }
        let reading = self.placement(replica.at).await?;
        let placement = Some(reading.value.0).filter(|placement| reading.stale.is_none() && !placement.has(&self.key));
        let placement = placement.ok_or_else(|| later("the registry has yet to confirm the move"))?;
        let voter = placement.counting().find(|server| self.is_up(server)).ok_or_else(|| self.no_majority(replica))?;
        if self.settle_at(*voter, replica.at, &placement).await? < replica.log.size() {
            return Ok(());
        }
        let (node, replica) = (self.clone(), replica.clone());
        let evict = move || {
            // Until the lock is free, no generation that has this server again can be entered.
            let _adopting = replica.adopting.blocking_lock();
            if replica.placement().has(&node.key) {
                return Ok(());
            }
            replica.settled.send_replace(None);
            node.store.rewind(&replica.log, 0)
        };
        blocking(evict).await.map_err(refuse)
    }

    async fn drop_if_deleted(self: &Arc<Self>, at: Ref) -> Result<(), Status> {
        if self.registries(move |view| view.peek(rows::gone(&at))).await.value.map_err(registry_refusal)?.is_none() {
            return Ok(());
        }
        let (node, id) = (self.clone(), LogId::from(at.id));
        let delete = move || {
            node.prune_evidence(&id, 0)?;
            node.store.delete(&id)
        };
        match blocking(delete).await {
            Ok(()) | Err(StoreError::Deleted) => drop(self.replicas.held.write().remove(&id)),
            Err(error) => return Err(refuse(error)),
        }
        self.shares.forget(&id);
        Ok(())
    }

    /// Acts on the registries' changes, and sweeps all logs at the start, now and then, and when word may have been lost.
    pub(super) async fn follow_fates(self: Arc<Self>, mut fates: broadcast::Receiver<Fate>) {
        let sweep_due = Arc::new(Notify::new());
        self.spawn(self.clone().sweep_for_ever(sweep_due.clone()));
        loop {
            match fates.recv().await {
                Ok(Fate::Moved(at) | Fate::Deleted(at)) if self.store.log(&at.id.into()).is_some() => {
                    self.schedule_in(at, u64::MAX, Duration::from_millis(10));
                }
                Ok(Fate::Unknown) | Err(RecvError::Lagged(_)) => sweep_due.notify_one(),
                Ok(_) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    async fn sweep_for_ever(self: Arc<Self>, due: Arc<Notify>) {
        let mut logs = self.store.logs();
        loop {
            let mut unread = Vec::new();
            for logs in logs.chunks(LOGS_PER_LOOK) {
                unread.extend(self.sweep(logs.to_vec()).await);
            }
            tokio::time::sleep(SWEEP_RETRY).await;
            let pause = if unread.is_empty() { SWEEP_EVERY } else { Duration::ZERO };
            let is_due = tokio::time::timeout(pause, due.notified()).await.is_ok();
            logs = if is_due || unread.is_empty() { self.store.logs() } else { unread };
        }
    }

    /// Returns the logs whose registries could not be read.
    async fn sweep(self: &Arc<Self>, logs: Vec<Arc<Log>>) -> Vec<Arc<Log>> {
        let (node, asked) = (self.clone(), logs.clone());
        let judge_all = move |view: &View<'_>| {
            let here: Vec<Id> = node.registrar.copies().into_iter().map(|(registry, ..)| registry).collect();
            let look = |log: &Arc<Log>| {
                let verdict = judge(view, log, &here)?;
                if let Verdict::Placed(at, _) = &verdict
                    && !node.shares.has(&log.id())
                {
                    node.shares.enter(log, view.aside().log(at)?.1.owner.client());
                }
                Ok::<_, Refusal>(verdict)
            };
            Ok(asked.iter().map(look).collect::<Vec<_>>())
        };
        let Ok(verdicts) = self.registrar.read(judge_all).await.value else { return logs };
        let mut unread = Vec::new();
        for (log, verdict) in logs.into_iter().zip(verdicts) {
            match verdict {
                Ok(Verdict::Placed(at, placement)) => {
                    let is_in_order = log.is_whole()
                        && !log.standing().is_refilling
                        && log.standing().generation == placement.generation;
                    if !is_in_order || (!placement.has(&self.key) && log.size() > 0) {
                        self.schedule(at, u64::MAX);
                    }
                    if placement.has(&self.key) {
                        self.tell(at, &placement, false);
                    }
                }
                Ok(Verdict::Deleted(at)) => self.schedule(at, u64::MAX),
                Ok(Verdict::Unknown) => {}
                Err(_) => unread.push(log),
            }
        }
        unread
    }
}

impl Replica {
    /// Whether the log is here up to `size`, that is known to be settled, and any follower has been told.
    fn has_reached(&self, size: u64) -> bool {
        let (head, announced) = (self.log.head(), *self.announced.lock());
        let agrees = announced.is_none_or(|known| known.checkpoint.size != head.checkpoint.size || known == head);
        let is_told =
            self.settled.receiver_count() == 0 && announced.is_some_and(|known| known.checkpoint.size >= size);
        head.checkpoint.size >= size && agrees && (is_told || self.settled_size() >= Some(size))
    }
}

/// A log's registry may have been deleted, and its name taken again, so the registries that are `here` are asked too.
fn judge(view: &View<'_>, log: &Log, here: &[Id]) -> Result<Verdict, Refusal> {
    let named = Metadata::decode(&log.descriptor().metadata)
        .ok()
        .map(|metadata| view.aside().registry_named(&metadata.registry));
    for registry in named.transpose()?.flatten().iter().chain(here) {
        let at = Id::from(log.id()).of(Kind::Log, *registry);
        if let Some((_, placement)) = view.peek(rows::placement(&at))? {
            return Ok(Verdict::Placed(at, placement));
        }
        if view.peek(rows::gone(&at))?.is_some() {
            return Ok(Verdict::Deleted(at));
        }
    }
    Ok(Verdict::Unknown)
}
