//! Staying a member: keeping up with the roster, saying where this server is, and stopping if it must.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use vinelog_overlay::Member;
use vinelog_registry::limits::{MAX_VOTERS, USUAL_VOTERS};
use vinelog_registry::rows::Reach;
use vinelog_registry::{Founding, Op, Roster, Server};

use crate::data::Charter;
use crate::join::ask_roster;
use crate::node::{Node, blocking};
use crate::peers::Lane;
use crate::{DataDir, ServerError};

const TICK: Duration = Duration::from_secs(1);
/// A server whose copy of `gv` is older than this asks others for the roster.
const OUT_OF_TOUCH: Duration = Duration::from_secs(3);
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const ASKED_AT_ONCE: usize = 3;
const SETTLE_IN_TIMEOUT: Duration = Duration::from_secs(10);
const SETTLE_IN_POLL: Duration = Duration::from_millis(25);

impl Node {
    /// Asks a few other servers for the roster.
    pub(crate) async fn refresh_roster(&self) {
        let roster = self.roster();
        let mut others: Vec<_> = roster.holders(&self.network).iter().filter(|server| **server != self.key).collect();
        others.sort_by_cached_key(|_| vinelog_core::random::<4>());
        let ask = async |server: &&vinelog_core::PublicKey| {
            let ask = async { ask_roster(&self.peers.connect(**server, Lane::Control).await?, self.network).await };
            if let Ok(Ok(roster)) = timeout(ASK_TIMEOUT, ask).await {
                self.registrar.hear_roster(roster);
            }
        };
        join_all(others.iter().take(ASKED_AT_ONCE).map(ask)).await;
    }

    /// Passes each roster on to the overlay and the disk. It ends when one says that this server must stop.
    pub(crate) async fn follow_roster(self: &Arc<Self>, data: &Arc<DataDir>, charter: &Charter) -> ServerError {
        let mut rosters = self.registrar.watch_roster();
        loop {
            let (roster, data) = (rosters.borrow_and_update().clone(), data.clone());
            if let Err(error) = charter.check(&roster) {
                return error;
            }
            self.peers.overlay.get().iter().for_each(|overlay| overlay.set_members(members(&roster)));
            self.peers.prune();
            if let Err(error) = blocking(move || data.save_roster(&roster)).await {
                tracing::warn!("{error}");
            }
            let _ = rosters.changed().await;
        }
    }

    pub(crate) async fn keep_in_touch(self: Arc<Self>) {
        loop {
            self.registrar.wait_for_others().await;
            tokio::time::sleep(TICK).await;
            if self.registrar.age(&self.network).is_none_or(|age| age > OUT_OF_TOUCH) {
                self.refresh_roster().await;
            }
        }
    }

    /// Says where this server is, if that is news. A lone server's starts are of use to nobody.
    pub(crate) async fn announce(&self, reach: &Reach) -> bool {
        let roster = self.roster();
        let is_known =
            |known: &Reach| known.addresses == reach.addresses && (known.run == reach.run || roster.servers.len() == 1);
        roster.server(&self.key).is_none_or(|me| is_known(&me.reach))
            || self.registrar.submit_own(Op::Announce(reach.clone())).await.is_ok()
    }

    pub(crate) async fn keep_announced(self: Arc<Self>, reach: Reach) {
        let mut rosters = self.registrar.watch_roster();
        loop {
            while !self.announce(&reach).await {
                tokio::time::sleep(TICK).await;
            }
            let _ = rosters.changed().await;
        }
    }

    /// Takes out of the network the servers that a recovery found lost.
    pub(crate) async fn dismiss_lost(&self, lost: &[vinelog_core::PublicKey]) -> Result<(), ServerError> {
        let servers: Vec<_> =
            self.roster().servers.iter().filter(|server| lost.contains(&server.key)).map(|server| server.at).collect();
        if servers.is_empty() {
            return Ok(());
        }
        let dismissed = self.registrar.submit_own(Op::Dismiss(servers)).await;
        dismissed.map_err(|error| ServerError::TryLater(format!("the lost servers could not be removed: {error}")))
    }

    /// Waits a while until a new server has the registries and the votes that it is about to get. So the loss of another
    /// server costs nothing from the moment when the third is ready.
    pub(crate) async fn settle_in(self: &Arc<Self>) {
        let wait = async {
            loop {
                let node = self.clone();
                if blocking(move || node.has_settled_in(&node.roster())).await {
                    return;
                }
                tokio::time::sleep(SETTLE_IN_POLL).await;
            }
        };
        let _ = timeout(SETTLE_IN_TIMEOUT, wait).await;
    }

    fn has_settled_in(&self, roster: &Roster) -> bool {
        let (main, stores) = (Founding::of(self.network).main, self.registrar.holds(&self.network));
        let is_done = |registry, most| {
            let count = roster.holders(registry).len();
            let is_needed = self.registrar.holds(registry) && count % 2 == 1 && count <= most;
            let votes = || self.registrar.copies().iter().any(|(id, _, votes)| id == registry && *votes);
            self.registrar.age(registry).is_some()
                && (!is_needed || votes() || !roster.holders(registry).iter().all(|server| self.is_up(server)))
        };
        let has_main = if self.registrar.holds(&main) {
            is_done(&main, USUAL_VOTERS)
        } else {
            !stores || roster.holders(&main).len() >= USUAL_VOTERS
        };
        is_done(&self.network, MAX_VOTERS) && has_main
    }
}

pub(crate) fn members(roster: &Roster) -> Vec<Member> {
    let member =
        |server: &Server| Member { key: server.key, addresses: server.reach.addresses.clone(), stores: server.stores };
    roster.servers.iter().map(member).collect()
}
