//! Answering another server's registrar.

use std::sync::Arc;

use borsh::BorshDeserialize;
use vinelog_core::{PublicKey, encode};
use vinelog_registry::{Id, Refusal, Result, Rows as _, rows};

use crate::Registrar;
use crate::fresh::read_index;
use crate::recover::log_end;
use crate::remote::POLL_FOR;
use crate::replica::Replica;
use crate::snapshot::{OneRegistry, unreadable};
use crate::types::{Stored, blocking};
use crate::wire::{Request, Rows};

const PAGE_ROWS: usize = 1024;
const PAGE_BYTES: usize = 1 << 20;
const CHANGES_PER_REPLY: usize = 16;

impl Registrar {
    /// The reply to what another registrar sent. The caller vouches that `sender` is a server of the network.
    pub async fn answer(self: &Arc<Self>, sender: PublicKey, request: &[u8]) -> Vec<u8> {
        encode(&match <(Id, Request)>::try_from_slice(request) {
            Ok((registry, request)) => self.reply(sender, registry, request).await,
            Err(_) => Err(Refusal::Invalid("the request is malformed, or from a later release".to_owned())),
        })
    }

    async fn reply(self: &Arc<Self>, sender: PublicKey, registry: Id, request: Request) -> Result<Vec<u8>> {
        let (roster, gv) = (self.roster(), self.place.network);
        let replica = || self.replica(&registry)?.ok_or_else(|| unreadable("it is not on that server"));
        let only_if = |is_allowed: bool| {
            is_allowed
                .then_some(())
                .ok_or_else(|| Refusal::NotAllowed("the sender does not hold the registry".to_owned()))
        };
        Ok(match request {
            Request::Raft(node, request) => {
                let Some(replica) = self.replica(&registry).ok().flatten().filter(|replica| replica.node == node)
                else {
                    return Ok(encode(&None::<()>));
                };
                only_if(self.may_lead(sender, registry, Some(&replica)).await)?;
                replica.receive(request).await.map_err(unreadable)?
            }
            Request::Found => {
                only_if(roster.holders(&gv).contains(&sender) && roster.registry(&registry).is_none())?;
                encode(&self.found_registry(registry).await?)
            }
            Request::Revive => {
                only_if(roster.holders(&gv).contains(&sender))?;
                encode(&self.revive(registry).await?)
            }
            Request::Enrol => {
                only_if((registry == gv || self.holds(&registry)) && self.may_lead(sender, registry, None).await)?;
                encode(&self.enrol(registry).await?.node)
            }
            Request::ReadIndex => encode(&read_index(&replica()?.running().await.map_err(unreadable)?).await?),
            Request::Submit(signed, password) => {
                let is_own = signed.decode().is_ok_and(|change| change.device == sender);
                only_if(is_own || roster.holders(&registry).contains(&sender))?;
                encode(&self.make_if_leading(registry, signed, password, false).await)
            }
            Request::Standing => encode(&replica()?.standing().await?),
            Request::Rows { prefix, from, limit } => {
                let replica = replica()?;
                encode(&blocking(move || Ok(page(&replica, &prefix, &from, limit))).await.map_err(unreadable)??)
            }
            Request::Changes(after) => {
                let replica = replica()?;
                let (mut applied, machine) = (replica.machine.voters.subscribe(), replica.machine.clone());
                let mut standing = replica.standing().await?;
                if standing.position == after && standing.stale_ms.is_none() {
                    let _ = tokio::time::timeout(POLL_FOR, applied.changed()).await;
                    standing = replica.standing().await?;
                }
                let limit = CHANGES_PER_REPLY.min(standing.position.saturating_sub(after) as usize);
                let changes = blocking(move || Ok(machine.read(|view| view.changes_after(registry, after, limit))));
                encode(&(standing, changes.await.map_err(unreadable)??))
            }
            Request::LastEntry => {
                let tables = replica()?.machine.tables.clone();
                encode(&blocking(move || tables.read(log_end)).await.map_err(unreadable)?.1.layout())
            }
            Request::Ping => encode(&()),
        })
    }

    /// Whether a server holds a registry, or did and has yet to hand it over.
    async fn may_lead(self: &Arc<Self>, sender: PublicKey, registry: Id, replica: Option<&Replica>) -> bool {
        let roster = self.roster();
        let Some(server) = roster.server(&sender).filter(|server| server.stores).map(|server| server.at) else {
            return false;
        };
        if roster.holders(&registry).contains(&sender) {
            return true;
        }
        if let Some(replica) = replica
            && replica.running().await.is_ok_and(|raft| crate::steer::servers(&raft).any(|(_, key)| key == sender))
        {
            return true;
        }
        let was_holder =
            move |view: &vinelog_registry::View<'_>| view.peek(rows::declined(&view.group_of(registry)).and(&server));
        !self.has_filled(&registry) && matches!(self.read(was_holder).await.value, Ok(Some(_)))
    }
}

/// Some rows, and whether more were asked for and may be there. This blocks.
fn page(replica: &Replica, prefix: &[u8], from: &[u8], limit: Option<u64>) -> Result<(Rows, bool)> {
    let (registry, table) = (replica.machine.registry, replica.machine.rows()?);
    let (source, wanted) =
        (OneRegistry { registry, table: &table }, limit.unwrap_or(1).min(usize::MAX as u64) as usize);
    let mut found = match limit {
        Some(_) => source.scan(&registry, prefix, from, wanted.min(PAGE_ROWS))?,
        None => source.get(&registry, prefix)?.map(|value| (prefix.to_vec(), value)).into_iter().collect(),
    };
    if found.iter().any(|(key, _)| rows::is_secret(key)) {
        return Err(Refusal::NotAllowed("passwords stay on their registry's servers".to_owned()));
    }
    let (count, mut bytes) = (found.len(), 0);
    found.retain(|(key, value)| {
        bytes += key.len() + value.len();
        bytes <= PAGE_BYTES
    });
    let has_more = found.len() < count || (count == PAGE_ROWS && count < wanted);
    Ok((found, has_more))
}
