//! Listing an owner's logs that match a pattern, and watching them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;
use tonic::Status;
use vinelog_core::{LogId, Pattern, encode};
use vinelog_proto::v1;
use vinelog_registry::{Answer, Claim, Id, Kind, Ref};

use crate::access::Peer;
use crate::fair::Use;
use crate::logs::Replies;
use crate::node::Node;
use crate::refusal::{later, registry_refusal};

/// With the longest metadata, a page still fits a message.
const LOGS_PER_PAGE: usize = 64;
/// After a change of rights all logs are looked at again, so changes that come together wait for one look.
const RIGHTS_SETTLE: Duration = Duration::from_millis(200);
const CUT_OFF_AFTER: Duration = Duration::from_secs(8);

struct Lister {
    node: Arc<Node>,
    peer: Peer,
    owner: Ref,
    pattern: Pattern,
    mentioned: HashSet<LogId>,
}

pub(crate) fn stream(node: Arc<Node>, peer: Peer, owner: Ref, pattern: Pattern, watch: bool) -> Replies<v1::Listing> {
    // Subscribing first means that no change can fall between the listing and the watch.
    let (mut changes, mut rights) = (node.news.changes.subscribe(), node.news.rights());
    let mut lister = Lister { node, peer: peer.clone(), owner, pattern, mentioned: HashSet::new() };
    Box::pin(async_stream::try_stream! {
        let place = peer.listings.acquire().await;
        for ids in lister.readable().await?.chunks(LOGS_PER_PAGE) {
            let page = lister.page(ids).await?;
            let _held = peer.account.hold(Use::Other, page.answer.len() + size_of_val(ids))?;
            yield page;
        }
        yield v1::Listing { answer: encode(&Answer::default()).into(), complete: true, changed: Vec::new() };
        drop(place);
        if !watch {
            return;
        }
        loop {
            let (mut ids, mut has_lagged, mut has_new_rights) = (Vec::new(), false, false);
            while ids.len() < LOGS_PER_PAGE && !has_lagged && !has_new_rights && (ids.is_empty() || !changes.is_empty()) {
                let mut lost = None;
                tokio::select! {
                    change = changes.recv() => match change {
                        Ok(id) => ids.push(id),
                        Err(RecvError::Lagged(_)) => has_lagged = true,
                        Err(RecvError::Closed) => return,
                    },
                    _ = rights.changed() => has_new_rights = true,
                    cut_off = lister.node.cut_off_from(lister.pattern.registry()) => lost = Some(cut_off),
                }
                lost.map_or(Ok(()), Err)?;
            }
            if has_lagged {
                changes = changes.resubscribe();
                ids.extend(&lister.mentioned);
            }
            if has_lagged || has_new_rights {
                tokio::time::sleep(RIGHTS_SETTLE).await;
                rights.mark_unchanged();
                let readable: HashSet<LogId> = lister.readable().await?.into_iter().collect();
                let lost: Vec<LogId> = lister.mentioned.extract_if(|id| !readable.contains(id)).collect();
                for lost in lost.chunks(LOGS_PER_PAGE) {
                    yield v1::Listing { answer: encode(&Answer::default()).into(), changed: wire(lost), complete: false };
                }
                ids.extend(readable.difference(&lister.mentioned));
            }
            ids.sort_unstable();
            ids.dedup();
            for ids in ids.chunks(LOGS_PER_PAGE) {
                let (known, page) = (lister.mentioned.len(), lister.page(ids).await?);
                if !page.changed.is_empty() || lister.mentioned.len() > known {
                    yield page;
                }
            }
        }
    })
}

impl Node {
    /// Completes when this server would no longer hear of all of a registry's logs, so that a watcher goes to another.
    async fn cut_off_from(&self, registry: &str) -> Status {
        loop {
            self.registrar.wait_for_others().await;
            tokio::time::sleep(CUT_OFF_AFTER / 4).await;
            let Some(id) = self.roster().registry_named(registry).map(|holding| holding.id) else { continue };
            if !self.registrar.holds(&id) || self.registrar.age(&id).is_none_or(|age| age > CUT_OFF_AFTER) {
                return later("this server no longer hears of the registry's logs");
            }
        }
    }
}

impl Lister {
    async fn readable(&self) -> Result<Vec<LogId>, Status> {
        let (owner, pattern) = (self.owner, self.pattern.clone());
        let key = self.peer.key;
        // A reader who cannot be identified gets no listing, since it would pass for all that they may read.
        let logs = self.node.registries(move |view| {
            let caller = key.map_or(Ok(None), |key| view.caller(key))?;
            vinelog_registry::listing(view, caller.as_ref(), &owner, &pattern)
        });
        Ok(logs.await.within(Duration::MAX).map_err(registry_refusal)?.into_iter().map(|log| log.id.into()).collect())
    }

    /// Reports the logs that were mentioned before as changed, and describes those of the others that belong here.
    async fn page(&mut self, ids: &[LogId]) -> Result<v1::Listing, Status> {
        let (changed, new): (Vec<LogId>, Vec<LogId>) = ids.iter().partition(|id| self.mentioned.contains(id));
        let (owner, pattern, mut answer) = (self.owner, self.pattern.clone(), Answer::default());
        if !new.is_empty() {
            let describe = self.node.read_as(&self.peer, move |view, caller| {
                let Some(registry) = view.aside().registry_named(pattern.registry())? else {
                    return Ok(Answer::default());
                };
                let mut logs = Vec::new();
                for at in new.into_iter().map(|id| Id::from(id).of(Kind::Log, registry)) {
                    let aside = view.aside();
                    let belongs = aside.entry(&at)?.is_some() && {
                        let (name, log) = aside.log(&at)?;
                        log.owner == owner && pattern.matches(&name)
                    };
                    if belongs && aside.may_read(caller, &at)? {
                        logs.push(view.entry(&at)?.map(|entry| entry.at));
                    }
                }
                Ok(Answer { facts: view.take_cited(), claim: Claim::Entries(logs), next: None })
            });
            answer = describe.await.value.map_err(registry_refusal)?;
        }
        if let Claim::Entries(logs) = &answer.claim {
            self.mentioned.extend(logs.iter().flatten().map(|log| LogId::from(log.id)));
        }
        Ok(v1::Listing { answer: encode(&answer).into(), changed: wire(&changed), complete: false })
    }
}

fn wire(ids: &[LogId]) -> Vec<tonic::codegen::Bytes> {
    ids.iter().map(|id| id.0.to_vec().into()).collect()
}
