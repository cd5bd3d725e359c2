//! Going on after a majority of a registry's voters is lost for good.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::EntryPayload;
use openraft::type_config::alias::{StoredMembershipOf, VoteOf};
use redb::{ReadTransaction, ReadableTable};
use vinelog_core::PublicKey;
use vinelog_registry::{Id, Refusal};

use crate::Registrar;
use crate::log::VOTE;
use crate::machine::{APPLIED, MEMBERSHIP};
use crate::replica::{Replica, takes_no_changes};
use crate::types::{Entry, LOG, LogId, Membership, Stored, Types, blocking, mark, set_mark};
use crate::wire::{Place, Request};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Pre-votes keep a minority from raising its term, so this is above that of any survivor.
const TERM_LEAP: u64 = 1000;

/// What [`Registrar::recover`] did.
#[derive(Debug, Default)]
pub struct Recovery {
    /// The servers that did not answer, and the routers that are ahead of what is left.
    pub lost: Vec<PublicKey>,
    /// The groups of the registries that now go on from this server's copy.
    pub taken_over: Vec<String>,
    /// Those of which another survivor has a newer copy, each with that server's name.
    pub newer_elsewhere: Vec<(String, String)>,
    /// Those that were only on the lost servers.
    pub stranded: Vec<String>,
}

impl Registrar {
    /// Makes this server the only voter of each of its registries whose voters have no majority among the servers that
    /// answer now. The registrar must not have been started.
    pub async fn recover(&self) -> io::Result<Recovery> {
        let (roster, me, mut recovery) = (self.roster(), self.key(), Recovery::default());
        let others: Vec<PublicKey> = roster.servers.iter().map(|server| server.key).filter(|key| *key != me).collect();
        let pings =
            join_all(others.iter().map(|key| self.call::<()>(*key, self.place.network, &Request::Ping, CALL_TIMEOUT)));
        recovery.lost = others.iter().zip(pings.await).filter(|(_, ping)| ping.is_err()).map(|(key, _)| *key).collect();
        let survives = |key: &PublicKey| *key == me || (others.contains(key) && !recovery.lost.contains(key));
        let mut outrun = Vec::<PublicKey>::new();
        for holding in &roster.registries {
            if !holding.servers.iter().any(survives) {
                recovery.stranded.push(holding.name.clone());
            }
            let Ok(Some(replica)) = self.replica(&holding.id) else { continue };
            let tables = replica.machine.tables.clone();
            let (membership, last, term) = blocking(move || tables.read(log_end)).await?;
            let is_left = |node: &&u64| membership.get_node(node).is_some_and(|key| survives(&PublicKey(*key)));
            if has_majority(&membership, survives) || !self.holds(&holding.id) {
                continue;
            }
            let others = membership.nodes().map(|(_, key)| PublicKey(*key)).filter(|key| *key != me && survives(key));
            let ask = async |key| {
                (self.call::<Place>(key, holding.id, &Request::LastEntry, CALL_TIMEOUT).await.ok().flatten(), key)
            };
            let ahead = join_all(others.map(ask)).await.into_iter().filter(|(theirs, _)| *theirs > last.layout());
            let (rivals, routers): (Vec<_>, Vec<_>) = ahead.partition(|(_, key)| holding.servers.contains(key));
            match rivals.iter().max() {
                Some((_, newer)) => recovery.newer_elsewhere.push((holding.name.clone(), roster.name_of(newer))),
                None => {
                    // A router that has applied changes which are now lost cannot take them back, and must join anew.
                    let routers: Vec<PublicKey> = routers.into_iter().map(|(_, key)| key).collect();
                    outrun.extend(routers.iter().filter(|_| holding.id == self.place.network));
                    let nodes = membership
                        .nodes()
                        .filter(|(node, key)| is_left(node) && !routers.contains(&PublicKey(**key)))
                        .map(|(node, key)| (*node, *key));
                    let nodes = nodes.chain([(replica.node, me.0)]).collect();
                    let membership = Membership::from_layout((vec![BTreeSet::from([replica.node])], nodes));
                    blocking(move || take_over(&replica, membership, last, term + TERM_LEAP)).await?;
                    recovery.taken_over.push(holding.name.clone());
                }
            }
        }
        recovery.lost.append(&mut outrun);
        Ok(recovery)
    }

    /// Makes this server the only voter of a registry that has no server left, from the copy that it has or has kept.
    pub(crate) async fn revive(self: &Arc<Self>, registry: Id) -> Result<(), Refusal> {
        let (registrar, roster) = (self.clone(), self.roster());
        let holding = roster.registry(&registry).filter(|holding| holding.servers.is_empty());
        let name =
            holding.ok_or_else(|| Refusal::Overtaken("the registry has a server by now".to_owned()))?.name.clone();
        let revive = async move {
            let _filing = registrar.filing.lock().await;
            let running = registrar.replicas.write().remove(&registry).and_then(Result::ok);
            if let Some(replica) = &running {
                replica.stop().await;
            }
            let (place, hearsay, me) = (registrar.place.clone(), registrar.hearsay.clone(), registrar.key());
            let replica = blocking(move || {
                let replica = match running {
                    Some(stopped) => stopped.reopen(&place, &hearsay)?,
                    None => Replica::open_kept(&place, &hearsay, registry)?,
                };
                let (_, last, term) = replica.machine.tables.read(log_end)?;
                let alone = (vec![BTreeSet::from([replica.node])], [(replica.node, me.0)].into());
                take_over(&replica, Membership::from_layout(alone), last, term + TERM_LEAP)?;
                Ok(Arc::new(replica))
            });
            let replica = replica.await.map_err(|_| {
                let server = roster.name_of(&me);
                Refusal::Invalid(format!(
                    "{name} has no server left, and {server} has no sound copy of it to go on from"
                ))
            })?;
            registrar.replicas.write().insert(registry, Ok(replica.clone()));
            registrar.spawn(registrar.clone().tend(replica.clone()));
            replica.running().await.map(drop).map_err(takes_no_changes)
        };
        // A caller that stops waiting must not leave a file that nobody has open.
        tokio::spawn(revive).await.map_err(takes_no_changes)?
    }

    /// Why a registry has no leader, as far as this server can tell.
    pub(crate) async fn why_leaderless(&self, registry: Id) -> String {
        let (roster, replica) = (self.roster(), self.replica(&registry).ok().flatten());
        let end = blocking(move || replica.map(|replica| replica.machine.tables.read(log_end)).transpose()).await;
        let is_lost = end
            .ok()
            .flatten()
            .is_some_and(|(membership, ..)| !has_majority(&membership, |key| roster.server(key).is_some()));
        match roster.registry(&registry).filter(|_| is_lost) {
            Some(holding) => format!(
                "a majority of the voters of {} were removed or replaced\n\
                 hint: stop {}, run `vinelog server recover` on its folder, and start it again",
                holding.name,
                roster.name_of(&self.key())
            ),
            None => "this server cannot reach a majority of its servers".to_owned(),
        }
    }
}

fn has_majority(membership: &Membership, counts: impl Fn(&PublicKey) -> bool) -> bool {
    let counts = |node: &&u64| membership.get_node(node).is_some_and(|key| counts(&PublicKey(*key)));
    membership.get_joint_config().iter().all(|voters| 2 * voters.iter().filter(counts).count() > voters.len())
}

/// The newest membership, the last entry and the term.
pub(crate) fn log_end(transaction: &ReadTransaction) -> Result<(Membership, Option<LogId>, u64), redb::Error> {
    let applied = mark::<StoredMembershipOf<Types>>(transaction, MEMBERSHIP)?.unwrap_or_default();
    let (mut membership, mut last) = (applied.membership().clone(), mark::<LogId>(transaction, APPLIED)?);
    for row in ReadableTable::range(&transaction.open_table(LOG)?, last.map_or(0, |last| last.index() + 1)..)? {
        let entry = Entry::unpack(row?.1.value())?;
        last = Some(entry.log_id);
        if let EntryPayload::Membership(newer) = entry.payload {
            membership = newer;
        }
    }
    Ok((membership, last, mark::<VoteOf<Types>>(transaction, VOTE)?.map_or(0, |vote| vote.layout().0)))
}

/// Writes the entry that this node would have, had it been elected in `term`.
fn take_over(replica: &Replica, membership: Membership, last: Option<LogId>, term: u64) -> Result<(), redb::Error> {
    let log_id = LogId::from_layout((term, replica.node, last.map_or(0, |last| last.index() + 1)));
    replica.machine.tables.write(|transaction| {
        let entry = Entry { log_id, payload: EntryPayload::Membership(membership) };
        transaction.open_table(LOG)?.insert(log_id.index(), &entry.pack()[..])?;
        set_mark(transaction, VOTE, &VoteOf::<Types>::from_layout((term + 1, replica.node, false)))
    })
}
