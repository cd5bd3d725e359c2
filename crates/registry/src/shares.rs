//! What servers need of the registries to give each client a fair share, and to tell who signed a value.

use vinelog_core::PublicKey;
use vinelog_fair::{Allowance, Both, Client, Terms};

use crate::checks::exists_as;
use crate::limits::MAX_WEIGHT;
use crate::{Caller, Change, Fact, Id, Kind, Ref, Refusal, Result, View, proof, require, rows};

impl Ref {
    /// This user, as one who has a share.
    pub fn client(&self) -> Client {
        Client { registry: self.registry.0, user: self.id.0 }
    }
}

impl From<Client> for Ref {
    fn from(client: Client) -> Self {
        Id(client.user).of(Kind::User, Id(client.registry))
    }
}

impl View<'_> {
    /// What administrators have set for a client, and for their registry.
    pub fn terms(&self, client: &Client) -> Result<Terms> {
        let (user, group) = (Ref::from(*client), self.group_of(Id(client.registry)));
        Ok(Both { user: self.allowance(&user)?, registry: self.allowance(&group)? })
    }

    /// The bytes that a user's changes have added to a registry, and those that all have. Its history is kept for good.
    pub fn written(&self, registry: Id, user: Option<Ref>) -> Result<Both<u64>> {
        let own = user.map(|user| self.peek(rows::written(registry).and(&user.id))).transpose()?.flatten();
        Ok(Both { user: own.unwrap_or(0), registry: self.peek(rows::written(registry))?.unwrap_or(0) })
    }

    /// The id of the change that gave a user a device that they have.
    pub fn joining(&self, caller: &Caller) -> Result<Id> {
        Ok(self.row(rows::device(caller))?.ok_or_else(Refusal::stranger)?.fact.change)
    }

    /// Whether the change `joining` gave a user this device, even if they have lost it since.
    pub fn has_joined(&self, user: &Ref, device: &PublicKey, joining: Id) -> Result<bool> {
        let Some(record) = self.peek(rows::record(user.registry, &joining))? else { return Ok(false) };
        let change = record.signed.decode().map_err(Refusal::invalid)?;
        Ok(proof::newcomer(joining, &change) == Some(Caller { user: *user, device: *device }))
    }

    fn allowance(&self, holder: &Ref) -> Result<Allowance> {
        let (weight, cap) = (self.peek(rows::weight(holder))?, self.peek(rows::cap(holder))?);
        Ok(Allowance { weight: weight.unwrap_or(1), cap: cap.flatten() })
    }
}

/// Whether a share can be set so.
pub(crate) fn check(view: &View<'_>, holder: &Ref, weight: Option<u32>) -> Result<()> {
    let is_valid = weight.is_none_or(|weight| (1..=MAX_WEIGHT).contains(&weight));
    require(is_valid, Refusal::Invalid, format!("a weight is from 1 to {MAX_WEIGHT}"))?;
    exists_as(view, holder, if holder.registry == view.network { Kind::Group } else { Kind::User })
}

/// The rows that count a change's `facts` against its author.
pub(crate) fn bookkeeping(view: &View<'_>, registry: Id, change: &Change, id: Id, facts: &[Fact]) -> Result<Vec<Fact>> {
    let bytes: u64 = facts.iter().map(|fact| (fact.key.len() + size_of::<Id>() + fact.value.len()) as u64).sum();
    let before = view.written(registry, change.user)?;
    let own = change.user.map(|user| rows::written(registry).and(&user.id).set(id, &(before.user + bytes)));
    Ok(own.into_iter().chain([rows::written(registry).set(id, &(before.registry + bytes))]).collect())
}
