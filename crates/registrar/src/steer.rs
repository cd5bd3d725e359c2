//! Keeping each registry on the right servers. Its group in `gv` says which, and its leader moves Raft there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, join_all};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use vinelog_core::PublicKey;
use vinelog_registry::limits::{MAX_VOTERS, USUAL_VOTERS};
use vinelog_registry::{Founding, Health, Id, Kind, Op, Role, Roster, Server, View, choose_voters, rows};

use crate::Registrar;
use crate::replica::{Node, Replica, answered};
use crate::types::ServerKey;
use crate::wire::{Request, Standing};

const TICK: Duration = Duration::from_millis(100);
const CONFIRM_EVERY: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// No server can keep the leader busy by losing its node again and again.
const ENROL_AGAIN_AFTER: Duration = Duration::from_secs(3);
/// A learner may vote once it is no more entries behind than this.
const CAUGHT_UP_ENTRIES: u64 = 16;

impl Registrar {
    /// Looks after one registry for as long as this server has it.
    pub(crate) fn tend(self: Arc<Self>, replica: Arc<Replica>) -> BoxFuture<'static, ()> {
        Box::pin(self.keep_tending(replica))
    }

    async fn keep_tending(self: Arc<Self>, replica: Arc<Replica>) {
        let registry = replica.machine.registry;
        let (mut confirmed_at, mut enrolled_at) = (None::<Instant>, HashMap::new());
        loop {
            if replica.is_alone() {
                self.wait_for_others().await;
            }
            tokio::time::sleep(TICK).await;
            let Ok(raft) = replica.running().await else {
                if !self.all().iter().any(|current| Arc::ptr_eq(current, &replica)) {
                    return;
                }
                tokio::time::sleep(CONFIRM_EVERY).await;
                continue;
            };
            if confirmed_at.is_none_or(|at| at.elapsed() > CONFIRM_EVERY) || replica.age().is_none() {
                confirmed_at = Some(Instant::now());
                if replica.confirm().await {
                    replica.save_confirmation().await;
                }
                if self.has_handed_over(&replica).await {
                    return self.drop_replica(&replica).await;
                }
            }
            if raft.is_leader() && self.roster().registry(&registry).is_some() {
                let step = async {
                    self.steer(&replica, &raft, &mut enrolled_at).await?;
                    self.keep_group(registry, &raft).await
                };
                if let Ok(Err(error)) = tokio::time::timeout(STEP_TIMEOUT, step).await {
                    tracing::debug!("the servers of a registry stay as they are for now: {error}");
                }
            }
        }
    }

    /// Makes one change to Raft's membership, if any is due.
    async fn steer(
        &self,
        replica: &Replica,
        raft: &Node,
        enrolled_at: &mut HashMap<PublicKey, Instant>,
    ) -> io::Result<()> {
        let (metrics, roster) = (raft.metrics().borrow_watched().clone(), self.roster());
        let (membership, registry) = (metrics.membership_config.membership(), replica.machine.registry);
        let change = async |change: ChangeMembers<u64, ServerKey>| {
            answered(raft, raft.change_membership(change, true)).await.map(drop)
        };
        if let [_, goal] = &membership.get_joint_config()[..] {
            return change(ChangeMembers::ReplaceAllVoters(goal.clone())).await;
        }
        let (voters, lost): (Vec<u64>, _) = (membership.voter_ids().collect(), replica.peers.lost.lock().clone());
        if !voters.contains(&replica.node) {
            let successor = servers(raft).find(|(node, key)| voters.contains(node) && self.health(key) == Health::Up);
            let Some((successor, _)) = successor else { return Ok(()) };
            return answered(raft, raft.trigger().transfer_leader(successor)).await;
        }
        let is_wanted = |server: &&Server| {
            registry == self.place.network || (server.takes_data() && roster.holders(&registry).contains(&server.key))
        };
        let node_of = |server: &Server| servers(raft).find(|(node, key)| *key == server.key && !lost.contains(node));
        let wanted: Vec<_> =
            roster.servers.iter().filter(is_wanted).map(|at| (at, node_of(at).map(|found| found.0))).collect();

        let has_caught_up = |node: u64| {
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&node)?);
            matched.is_some_and(|matched| Some(matched.index() + CAUGHT_UP_ENTRIES) >= metrics.last_log_index)
        };
        let candidate = |(server, node): &(&Server, Option<u64>)| {
            let is_ready = node.is_some_and(|node| voters.contains(&node) || has_caught_up(node));
            (*node, self.health(&server.key).max(if is_ready { Health::Up } else { Health::Down }))
        };
        let mut candidates: Vec<_> = wanted.iter().filter(|(server, _)| server.takes_data()).map(candidate).collect();
        candidates.extend(self.newcomers(registry, &roster).iter().map(|_| (None, Health::Down)));
        candidates.sort_by_key(|(node, _)| *node != Some(replica.node));
        // Of two servers, the one that counts for gv counts for all, so that the other can be lost.
        let anchor = self.gv_leader().await.filter(|_| roster.holders(&self.place.network).len() == 2);
        let anchor =
            servers(raft).find(|(node, key)| Some(*key) == anchor && candidates.contains(&(Some(*node), Health::Up)));
        let target = match anchor {
            Some((node, _)) => vec![Some(node)],
            None => choose_voters(&voters.iter().copied().map(Some).collect::<Vec<_>>(), &candidates, MAX_VOTERS),
        };
        let up = candidates.iter().filter(|(node, health)| target.contains(node) && *health == Health::Up).count();
        let target: BTreeSet<u64> = target.into_iter().flatten().collect();
        if !target.iter().eq(&voters) && 2 * up > target.len() {
            return change(ChangeMembers::ReplaceAllVoters(target)).await;
        }
        let is_kept = |node: &u64| voters.contains(node) || wanted.iter().any(|(_, kept)| *kept == Some(*node));
        let surplus: BTreeSet<u64> = servers(raft).map(|(node, _)| node).filter(|node| !is_kept(node)).collect();
        if !surplus.is_empty() {
            return change(ChangeMembers::RemoveNodes(surplus)).await;
        }

        enrolled_at.retain(|_, at| at.elapsed() < ENROL_AGAIN_AFTER);
        let is_due = |key: &PublicKey| self.health(key) == Health::Up && !enrolled_at.contains_key(key);
        let lacking = wanted.iter().filter(|(server, node)| node.is_none() && is_due(&server.key));
        let enrol = async |(server, _): &(&Server, _)| {
            Some((self.call::<u64>(server.key, registry, &Request::Enrol, CALL_TIMEOUT).await.ok()?, server.key.0))
        };
        let mut enrolled: BTreeMap<u64, ServerKey> = join_all(lacking.map(enrol)).await.into_iter().flatten().collect();
        enrolled_at.extend(enrolled.values().map(|key| (PublicKey(*key), Instant::now())));
        enrolled.retain(|node, _| membership.get_node(node).is_none());
        replica.peers.lost.lock().retain(|node| membership.get_node(node).is_some());
        if enrolled.is_empty() { Ok(()) } else { change(ChangeMembers::AddNodes(enrolled)).await }
    }

    async fn gv_leader(&self) -> Option<PublicKey> {
        let gv = self.replica(&self.place.network).ok()??;
        Some(gv.leader(&gv.running().await.ok()?)?.1)
    }

    /// Adds the heirs of replaced servers to a registry's group, spreads `main`, and takes out servers that have left.
    async fn keep_group(self: &Arc<Self>, registry: Id, raft: &Node) -> io::Result<()> {
        let (gv, roster) = (self.place.network, self.roster());
        let (group, holders) = (registry.of(Kind::Group, gv), roster.holders(&registry));
        let has_left = |server: &&Server| {
            registry != gv
                && server.is_leaving
                && holders.contains(&server.key)
                && servers(raft).all(|(_, key)| key != server.key)
        };
        let op = match roster.servers.iter().find(has_left) {
            Some(server) => Op::Remove { group, role: Role::Member, members: vec![server.at] },
            None => {
                let is_up = |server: &&Server| self.health(&server.key) == Health::Up;
                let Some(server) = self.newcomers(registry, &roster).into_iter().find(is_up) else { return Ok(()) };
                Op::Add { group, role: Role::Member, members: vec![server.at] }
            }
        };
        self.submit_own(op).await.map_err(io::Error::other)
    }

    /// The servers that a registry's group may get next, in the order of preference.
    fn newcomers<'a>(&self, registry: Id, roster: &'a Roster) -> Vec<&'a Server> {
        let (gv, holders) = (self.place.network, roster.holders(&registry));
        let able =
            roster.servers.iter().filter(|server| server.takes_data() && self.health(&server.key) != Health::Gone);
        let (inside, mut outside): (Vec<&Server>, Vec<&Server>) =
            able.partition(|server| holders.contains(&server.key));
        let lists = |view: &View<'_>| {
            Ok((view.all(rows::heirs(&view.group_of(registry)))?, view.all(rows::declined(&view.group_of(registry)))?))
        };
        // These few rows are nearly always in the cache.
        let local = self.replica(&gv).ok().flatten().filter(|_| !outside.is_empty());
        let Some((heirs, declined)) = local.and_then(|gv| gv.machine.read(lists).ok()) else { return Vec::new() };
        let spreads = registry == Founding::of(gv).main && inside.len() < USUAL_VOTERS;
        outside.retain(|server| {
            heirs.contains(&server.at) || (spreads && (inside.is_empty() || !declined.contains(&server.at)))
        });
        outside.sort_by_key(|server| !heirs.contains(&server.at));
        outside
    }

    /// Whether the registry is on other servers, one of which says for certain that this node is no longer in it.
    async fn has_handed_over(&self, replica: &Replica) -> bool {
        let (registry, roster) = (replica.machine.registry, self.roster());
        if registry == self.place.network || self.holds(&registry) {
            return false;
        }
        let ask = |server: &PublicKey| self.call::<Standing>(*server, registry, &Request::Standing, CALL_TIMEOUT);
        let standings = join_all(roster.holders(&registry).iter().map(ask)).await;
        standings
            .iter()
            .flatten()
            .any(|standing| standing.stale_ms.is_none() && !standing.nodes.contains(&replica.node))
    }
}

/// The nodes of a Raft group, and their servers.
pub(crate) fn servers(raft: &Node) -> impl Iterator<Item = (u64, PublicKey)> + use<> {
    let membership = raft.metrics().borrow_watched().membership_config.clone();
    membership.nodes().map(|(node, key)| (*node, PublicKey(*key))).collect::<Vec<_>>().into_iter()
}
