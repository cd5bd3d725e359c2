//! Telling other servers how far logs have come: a log's other replicas, and the servers of its registry.
//!
//! What a server is yet to be told is a set of logs, so one that is away costs no more however much they grow.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use vinelog_core::{LogId, PublicKey};
use vinelog_proto::v1;
use vinelog_registry::{Placement, Ref};

use super::{parse_placed, wire_placed};
use crate::node::Node;
use crate::peers::Lane;

const LOGS_PER_MESSAGE: usize = 2000;
/// Word of a busy log goes out no more often than this. A quiet one's goes out at once.
const PAUSE: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const TELL_TIMEOUT: Duration = Duration::from_secs(10);

/// A server has an outbox while a task is emptying it.
#[derive(Default)]
pub(super) struct Outboxes(Mutex<HashMap<PublicKey, HashMap<Ref, Due>>>);

#[derive(Clone, Copy)]
struct Due {
    is_for_replica: bool,
    /// Otherwise the tip is told, whether or not a majority has it.
    is_settled: bool,
}

impl Node {
    pub(super) fn tell(self: &Arc<Self>, at: Ref, placement: &Placement, is_settled: bool) {
        let roster = self.roster();
        for server in placement.members().chain(roster.holders(&at.registry)).filter(|server| **server != self.key) {
            let mut outboxes = self.replicas.outboxes.0.lock();
            let outbox = outboxes.entry(*server).or_insert_with(|| {
                self.spawn(self.clone().empty_outbox(*server));
                HashMap::new()
            });
            outbox.insert(at, Due { is_for_replica: placement.has(server), is_settled });
        }
    }

    /// Acts on what another server says, and returns word of the logs in which this one is further.
    pub(super) async fn hear(self: &Arc<Self>, sender: PublicKey, tidings: v1::Tidings) -> v1::Tidings {
        let mut logs = Vec::new();
        for tiding in tidings.logs {
            logs.extend(self.hear_one(sender, tiding).await);
        }
        v1::Tidings { logs }
    }

    async fn hear_one(self: &Arc<Self>, sender: PublicKey, tiding: v1::Tiding) -> Option<v1::Tiding> {
        let ((at, generation), theirs) = (parse_placed(tiding.placed.as_ref()).ok()?, tiding.checkpoint?.parse().ok()?);
        let (id, size) = (LogId::from(at.id), theirs.checkpoint.size);
        self.news.announce(id);
        if !tiding.is_for_replica {
            return None;
        }
        let is_peer = |placement: Arc<Placement>| placement.generation == generation && placement.has(&sender);
        let Some(replica) = self.replicas.get(&id).filter(|replica| tiding.is_settled && is_peer(replica.placement()))
        else {
            let own = self.store.log(&id).map(|log| log.head());
            if own.is_some_and(|own| own.checkpoint.size > size) && !tiding.is_settled {
                return self.tiding(at, Due { is_for_replica: true, is_settled: false });
            }
            if own.map_or(size > 0, |own| own != theirs) {
                self.schedule(at, u64::MAX);
            }
            return None;
        };
        {
            let mut announced = replica.announced.lock();
            *announced = announced.filter(|known| known.checkpoint.size > size).or(Some(theirs));
        }
        let (own, is_followed) = (replica.log.head(), replica.settled.receiver_count() > 0);
        let is_ancestor = async || {
            let root = self.view(&replica.log, move |view| view.root_at(size)).await;
            root.is_ok_and(|root| root == theirs.checkpoint.root) && theirs.verify(&id, replica.log.writer()).is_ok()
        };
        if own == theirs
            || (is_followed && size < own.checkpoint.size && replica.settled_size() < Some(size) && is_ancestor().await)
        {
            replica.note_settled(theirs);
        } else {
            self.schedule(at, size);
        }
        None
    }

    async fn empty_outbox(self: Arc<Self>, server: PublicKey) {
        loop {
            let is_member = self.roster().server(&server).is_some();
            let due: Vec<(Ref, Due)> = {
                let mut outboxes = self.replicas.outboxes.0.lock();
                let Some(outbox) = outboxes.get_mut(&server).filter(|outbox| is_member && !outbox.is_empty()) else {
                    return drop(outboxes.remove(&server));
                };
                outbox.extract_if(|_, _| true).take(LOGS_PER_MESSAGE).collect()
            };
            let tidings = v1::Tidings { logs: due.iter().filter_map(|(at, due)| self.tiding(*at, *due)).collect() };
            let told = self
                .peers
                .call((server, Lane::Control), TELL_TIMEOUT, |mut peer| async move { peer.tell(tidings).await });
            match told.await {
                Ok(further) => {
                    self.hear(server, further).await;
                    tokio::time::sleep(PAUSE).await;
                }
                Err(_) => {
                    if let Some(outbox) = self.replicas.outboxes.0.lock().get_mut(&server) {
                        due.into_iter().for_each(|(at, due)| _ = outbox.entry(at).or_insert(due));
                    }
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    fn tiding(&self, at: Ref, Due { is_for_replica, is_settled }: Due) -> Option<v1::Tiding> {
        let log = self.store.log(&at.id.into())?;
        let settled = self.replicas.get(&log.id()).filter(|_| is_settled).and_then(|replica| *replica.settled.borrow());
        Some(v1::Tiding {
            placed: Some(wire_placed(at, log.standing().generation)),
            checkpoint: Some(settled.unwrap_or_else(|| log.head()).into()),
            is_settled: settled.is_some(),
            is_for_replica,
        })
    }
}
