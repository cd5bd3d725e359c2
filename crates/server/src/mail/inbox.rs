//! A user's inboxes as one, for a server of their registry.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use borsh::BorshDeserialize;
use futures::future::join_all;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_fair::Client;
use vinelog_mail::Plan;
use vinelog_proto::v1::Reason;
use vinelog_registry::Ref;
use vinelog_registry::mail::{Addressee, Letter, Listed, MAX_PAGE, MessageId, Order, Queued, Sorter};

use super::peer::{Fit, Request};
use super::place::{Cargo, Consignment};
use crate::node::Node;
use crate::refusal::{invalid, later, registry_refusal};

const ALL_DOWN: &str = "no server that has your inbox answers\nhint: `vinelog server list` shows which are down";

/// Where one user's mail may be.
pub(super) struct Inboxes<'a> {
    node: &'a Arc<Node>,
    pub(super) user: Ref,
    order: Order,
    /// Whether this server is in touch with a majority of the user's registry.
    pub(super) is_current: bool,
}

impl Node {
    pub(super) async fn inboxes(self: &Arc<Self>, user: Ref) -> Result<Inboxes<'_>, Status> {
        if !self.registrar.holds(&user.registry) {
            return Err(Reason::Moved.status("this server does not hold your registry"));
        }
        let home = self.postal(move |postal| postal.home(&user)).await.map_err(registry_refusal)?;
        Ok(Inboxes {
            node: self,
            user,
            order: Sorter::new(&self.roster()).order(&user.id.0, &home.chosen),
            is_current: home.is_current,
        })
    }

    /// The oldest of a user's messages that have yet to reach an inbox, or of all for the network's administrators.
    pub(super) async fn queue_of(self: &Arc<Self>, user: Ref) -> Result<Vec<Queued>, Status> {
        let (network, roster) = (self.network, self.roster());
        let is_admin =
            self.registries(move |view| view.administers(&user, network)).await.within(self.settings.stale_limit);
        let request = Request::Queue((!is_admin.map_err(registry_refusal)?).then(|| user.client()));
        let servers = roster.servers.iter().filter(|server| server.stores && self.is_up(&server.key));
        let pages =
            join_all(servers.map(|server| self.ask_about_mail::<Vec<Queued>>(server.key, request.clone()))).await;
        let mut all: Vec<Queued> = pages.into_iter().flatten().flatten().collect();
        // Only the server that tries a message knows what it waits for.
        all.sort_by_key(|queued| (queued.id, queued.cause.is_empty()));
        all.dedup_by_key(|queued| queued.id);
        all.sort_by_key(|queued| queued.time_us);
        all.truncate(MAX_PAGE);
        let named = self.postal(move |postal| {
            Ok(all.iter().map(|queued| Queued { from: postal.name(&queued.payer.into()), ..queued.clone() }).collect())
        });
        named.await.map_err(registry_refusal)
    }
}

impl Inboxes<'_> {
    /// The next page of what waits, which is empty at the end. A server that was away may have what another has the receipt of.
    pub(super) async fn list(&self, mut after: Option<Listed>) -> Result<Vec<Listed>, Status> {
        loop {
            let pages: Vec<(PublicKey, Vec<Listed>)> = self.ask_all(Request::List(self.user, after)).await;
            let is_blind = !pages.iter().any(|(server, _)| self.order.inbox_servers().contains(server));
            let (has_several, mut met) = (pages.len() > 1, HashSet::new());
            let mut page: Vec<Listed> = pages.into_iter().flat_map(|(_, page)| page).collect();
            page.sort();
            page.retain(|listed| met.insert(listed.id));
            page.truncate(MAX_PAGE);
            let Some(last) = page.last().copied() else {
                return if is_blind { Err(later(ALL_DOWN)) } else { Ok(page) };
            };
            if has_several {
                let found = self.look(page.iter().map(|listed| listed.id).collect()).await?;
                page.retain(|listed| found.get(&listed.id).is_some_and(|(_, is_done)| !is_done));
            }
            if !page.is_empty() {
                return Ok(page);
            }
            after = Some(last);
        }
    }

    /// Those of the messages that still wait, in the same order. All come if they have no more than 4 MiB before the last.
    pub(super) async fn load(&self, ids: Vec<MessageId>) -> Result<Vec<(MessageId, Arc<Letter>)>, Status> {
        let (mut found, mut failure, mut servers) = (HashMap::new(), None, self.servers());
        servers.sort_by_key(|server| *server != self.node.key);
        for server in servers {
            let missing: Vec<MessageId> = ids.iter().filter(|id| !found.contains_key(*id)).copied().collect();
            if missing.is_empty() {
                break;
            }
            match self
                .node
                .ask_about_mail::<Vec<(MessageId, Arc<Letter>)>>(server, Request::Load(self.user, missing))
                .await
            {
                Ok(letters) => found.extend(letters),
                Err(status) => failure = Some(later(status.message())),
            }
        }
        let failure = failure.filter(|_| found.len() < ids.len());
        failure.map_or_else(|| Ok(ids.iter().filter_map(|id| found.remove_entry(id)).collect()), Err)
    }

    /// Stores receipts on two servers, and returns for which messages: those that a server which answers knows of.
    pub(super) async fn receive(&self, ids: Vec<MessageId>) -> Result<Vec<MessageId>, Status> {
        let until_ms = self.node.receipts_until_ms();
        let receipt = |(id, (payer, _))| Consignment {
            cargo: Cargo { id, payer, until_ms, letter: None, fit: Fit::Always },
            plans: vec![(Addressee::Inbox(self.user), Plan::moving(self.order.clone(), true, None))],
        };
        let mut receipts: Vec<Consignment> = self.look(ids).await?.into_iter().map(receipt).collect();
        self.node.place_mail(&mut receipts).await;
        // With one server left, a receipt there is still better than the same mail again.
        let is_enough = |plan: &Plan| plan.is_safe() || (plan.is_held() && self.servers().len() == 1);
        match receipts.iter().flat_map(|receipt| &receipt.plans).all(|(_, plan)| is_enough(plan)) {
            true => Ok(receipts.iter().map(|receipt| receipt.cargo.id).collect()),
            false => Err(later("too few servers took the receipt")),
        }
    }

    /// For each message that any server knows of, its payer and whether it was received.
    async fn look(&self, ids: Vec<MessageId>) -> Result<BTreeMap<MessageId, (Client, bool)>, Status> {
        if ids.len() > MAX_PAGE {
            return Err(invalid(format!("a request names up to {MAX_PAGE} messages")));
        }
        let (count, mut found) = (ids.len(), BTreeMap::new());
        let answers = self.ask_all::<Vec<(MessageId, Client, bool)>>(Request::Look(self.user, ids)).await;
        let is_blind = !answers.iter().any(|(server, _)| self.order.inbox_servers().contains(server));
        for (id, payer, is_done) in answers.into_iter().flat_map(|(_, known)| known) {
            found.entry(id).or_insert((payer, is_done)).1 |= is_done;
        }
        if is_blind && found.len() < count { Err(later(ALL_DOWN)) } else { Ok(found) }
    }

    /// The inbox servers that are up, a stand-in for each other one, and one that may have stood in lately.
    fn servers(&self) -> Vec<PublicKey> {
        self.order
            .servers
            .iter()
            .copied()
            .filter(|server| self.node.is_up(server))
            .take(self.order.inboxes + 1)
            .collect()
    }

    async fn ask_all<T: BorshDeserialize>(&self, request: Request) -> Vec<(PublicKey, T)> {
        let ask = |server| {
            let answer = self.node.ask_about_mail(server, request.clone());
            async move { Some((server, answer.await.ok()?)) }
        };
        join_all(self.servers().into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}
