//! What a registry's leader does for a log whose replicas cannot go on by themselves: their tails conflict, or too many
//! of them are lost.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{Health, Placement, Ref, Roster, Step, Tails};

use crate::node::Node;
use crate::peers::Lane;
use crate::refusal::reason;
use crate::replicas::{is_sound, wire_placed};
use crate::steward::TICK;

const MAX_DISPUTES: usize = 4096;
const DISPUTE_TIMEOUT: Duration = Duration::from_secs(2);

/// The logs whose replicas have asked for help.
#[derive(Default)]
pub(crate) struct Disputes(Mutex<HashSet<Ref>>);

/// What a log's replicas hold.
pub(crate) struct Survey {
    /// It is current, so a server that it lacks was removed.
    roster: Roster,
    answers: HashMap<PublicKey, v1::Holding>,
}

impl Survey {
    /// One that does not answer may well have all that it acknowledged.
    fn is_intact(&self, server: &PublicKey) -> bool {
        self.roster.server(server).is_some() && self.answers.get(server).is_none_or(is_sound)
    }
}

impl Node {
    /// Tells the servers of a log's registry that it needs their help. Whoever finds that goes on finding it.
    pub(crate) fn dispute(self: &Arc<Self>, at: Ref) {
        self.take_dispute(at);
        for server in self.roster().holders(&at.registry).iter().filter(|server| **server != self.key) {
            let (peers, to) = (self.peers.clone(), (*server, Lane::Control));
            let tell = move |mut peer: vinelog_proto::v1::peers_client::PeersClient<_>| async move {
                peer.dispute(wire_placed(at, 0)).await
            };
            self.spawn(async move { drop(peers.call(to, DISPUTE_TIMEOUT, tell).await) });
        }
    }

    pub(crate) fn take_dispute(&self, at: Ref) {
        let mut disputes = self.disputes.0.lock();
        if disputes.len() < MAX_DISPUTES {
            disputes.insert(at);
        }
    }

    /// Disputes have a task of their own, since a writer waits for each and a round can be long.
    pub(crate) async fn judge_disputes(self: Arc<Self>) {
        loop {
            self.registrar.wait_for_others().await;
            tokio::time::sleep(TICK).await;
            let disputes = std::mem::take(&mut *self.disputes.0.lock());
            for at in disputes {
                if self.registrar.leads(&at.registry).await {
                    let _ = self.judge_dispute(at).await;
                }
            }
        }
    }

    /// A log is frozen only for a conflict that is real, and that can be ended.
    async fn judge_dispute(self: &Arc<Self>, at: Ref) -> Option<()> {
        let mut placement = self.placement(at).await.ok()?.value.0;
        let survey = self.survey(at, &placement).await?;
        let is_intact = |server: &PublicKey| survey.is_intact(server);
        let step = placement.rescue(is_intact, is_intact);
        if step.is_none() && !placement.is_frozen {
            self.compare_tails(at, &placement, &survey).await.ok().filter(Tails::conflict)?.judge(&placement)?;
            placement = placement.then(|new| new.is_frozen = true);
            self.place(at.registry, vec![(at.id, placement.clone())]).await?;
        }
        self.place(at.registry, vec![(at.id, self.take_step(at, &placement, step.unwrap_or(Step::Judge)).await?)]).await
    }

    pub(crate) async fn survey(self: &Arc<Self>, at: Ref, placement: &Placement) -> Option<Survey> {
        let roster = self.registrar.read(Roster::read).await;
        let inspect = async |server: &PublicKey| Some((*server, self.inspect(*server, at, placement, 0).await.ok()?));
        let answers = join_all(placement.members().map(inspect)).await.into_iter().flatten().collect();
        Some(Survey { roster: roster.value.ok().filter(|_| roster.stale.is_none())?, answers })
    }

    /// Goes on from the longest whole copy on any server. A server that may be back soon is waited for.
    pub(crate) async fn salvage(self: &Arc<Self>, at: Ref, placement: &Placement) -> Option<Placement> {
        let survey = self.survey(at, placement).await?;
        placement.rescue(|server| survey.is_intact(server), |_| true)?;
        let servers = survey.roster.holders(&self.network);
        let answers = join_all(servers.iter().map(|server| self.inspect(*server, at, placement, 0))).await;
        let (mut copies, mut has_severed) = (Vec::new(), false);
        for (server, answer) in servers.iter().zip(answers) {
            let is_member = placement.has(server);
            match (answer, self.registrar.health(server)) {
                (Ok(holding), _) if holding.is_severed => has_severed = true,
                (Ok(holding), _) => {
                    copies.push((holding.checkpoint.as_ref()?.size, is_member, is_sound(&holding), *server))
                }
                (Err(refusal), _) if reason(&refusal) == Reason::Moved && !is_member => {
                    copies.push((0, false, true, *server))
                }
                (Err(_), Health::Gone) => {}
                (Err(_), _) => return None,
            }
        }
        // A damaged copy is better than none.
        let (size, .., best) =
            copies.into_iter().max().filter(|(size, is_member, ..)| *size > 0 || *is_member || !has_severed)?;
        if placement.voters == [best] {
            return None;
        }
        let name = survey.roster.name_of(&best);
        tracing::warn!("log {} lost a majority of its replicas, and goes on from record {size} on {name}", at.id);
        let others =
            placement.members().copied().filter(|server| *server != best && survey.roster.server(server).is_some());
        Some(placement.then(|new| {
            (new.voters, new.next, new.copies, new.is_frozen) = (vec![best], Vec::new(), others.collect(), false)
        }))
    }

    pub(crate) async fn compare_tails(
        self: &Arc<Self>,
        at: Ref,
        placement: &Placement,
        survey: &Survey,
    ) -> Result<Tails, Status> {
        let size = |server: &PublicKey| match survey.answers.get(server).and_then(|holding| holding.checkpoint.as_ref())
        {
            Some(head) => Some((*server, head.size)),
            None => (!survey.is_intact(server)).then_some((*server, 0)),
        };
        let (servers, sizes): (Vec<PublicKey>, Vec<u64>) = placement.members().filter_map(size).unzip();
        let mut shared: Vec<Vec<u64>> = sizes.iter().map(|size| vec![*size; sizes.len()]).collect();
        for (a, b) in (0..servers.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let common = self.common_size(at, placement, [servers[a], servers[b]], sizes[a].min(sizes[b])).await?;
            (shared[a][b], shared[b][a]) = (common, common);
        }
        Ok(Tails { servers, shared })
    }

    /// How many of their first `most` records two replicas have in common. What either has trimmed counts as common.
    async fn common_size(
        self: &Arc<Self>,
        at: Ref,
        placement: &Placement,
        pair: [PublicKey; 2],
        most: u64,
    ) -> Result<u64, Status> {
        let (mut common, mut other, mut size) = (0, most + 1, most);
        while size > common {
            let roots =
                futures::future::try_join_all(pair.map(|server| self.inspect(server, at, placement, size))).await?;
            let agree = roots[0].root == roots[1].root || roots.iter().any(|holding| holding.root.is_empty());
            (common, other) = if agree { (size, other) } else { (common, size) };
            size = common.midpoint(other);
        }
        Ok(common)
    }
}
