//! A registry's changes, each checked against its author's signature and rights, in words.

use std::collections::HashMap;

use jiff::Timestamp;
use vinelog_core::PublicKey;
use vinelog_registry::{Claim, Id, Kind, Op, Proved, Question, Ref, Shared};

use super::other_answer;
use crate::{Client, Result};

/// One change.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the registry's history, from 1.
    pub n: u64,
    /// When the server took it, by the server's word.
    pub time: Timestamp,
    /// Its id.
    pub id: Id,
    /// Who signed it.
    pub author: String,
    /// With which key.
    pub device: PublicKey,
    /// What it did.
    pub description: String,
}

/// A registry's history, oldest first.
pub struct History {
    client: Client,
    registry: Id,
    from: Option<Vec<u8>>,
    /// The names of the entries that have come up, deleted ones included.
    names: HashMap<Id, String>,
}

impl Client {
    /// The history of a registry, or else of this user's. Only its administrators may read it.
    pub async fn history(&self, registry: Option<&str>) -> Result<History> {
        let registry = self.find_registry(registry).await?;
        Ok(History { client: self.clone(), registry, from: Some(Vec::new()), names: HashMap::new() })
    }
}

impl History {
    /// The next changes, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Event>>> {
        let Some(from) = self.from.clone() else { return Ok(None) };
        let (client, registry) = (self.client.clone(), self.registry);
        let page = client.ask(&Question::History { registry, from: from.clone() }).await?;
        let Claim::History(places) = page.claim.clone() else { return Err(other_answer()) };
        let (channel, network) = (&page.channel, page.channel.network);
        let proved = client
            .prove(channel, places.iter().map(|(_, id, _)| (registry, *id)).chain([(network, network)]).collect())
            .await?;
        self.learn(proved.values().map(AsRef::as_ref));
        let mentioned = places.iter().flat_map(|(_, id, _)| mentions(&proved[id]));
        // A user or group has the id of the change that made it.
        let unnamed = mentioned.filter(|at| at.kind != Kind::Log && !self.names.contains_key(&at.id));
        let makers = client.prove(channel, unnamed.map(|at| (at.registry, at.id)).collect()).await?;
        self.learn(makers.values().map(AsRef::as_ref));

        let event = |(n, id, time_ms): (u64, Id, i64)| {
            let (change, time) = (&proved[&id], Timestamp::from_millisecond(time_ms).unwrap_or_default());
            let (author, device) = (self.name(&change.author()), change.change().device);
            Event { n, time, id, author, device, description: self.describe(&change.change().op) }
        };
        let events = places.into_iter().map(event).collect();
        self.from = page.next_after(&from)?;
        Ok(Some(events))
    }

    fn learn<'a>(&mut self, changes: impl Iterator<Item = &'a Proved>) {
        self.names.extend(changes.flat_map(Proved::entries).map(|entry| (entry.at.id, entry.name)));
    }

    fn name(&self, at: &Ref) -> String {
        self.names.get(&at.id).cloned().unwrap_or_else(|| at.id.to_string())
    }

    fn describe(&self, op: &Op) -> String {
        let names = |list: &[Ref]| list.iter().map(|at| self.name(at)).collect::<Vec<_>>().join(", ");
        let shared = |what: &Shared| match what {
            Shared::Log(log) => self.name(log),
            Shared::Pattern(_, pattern) => pattern.clone(),
        };
        match op {
            Op::Found { server_name, .. } => format!("founded the network on {server_name}"),
            Op::CreateRegistry { name, .. } => format!("created the registry of {name}"),
            Op::Open { key, .. } => format!("{} the registry", if key.is_some() { "opened" } else { "closed" }),
            Op::AddUser { name, .. } => format!("added the user {name}"),
            Op::Invite { user, .. } => format!("invited a device of {}", self.name(user)),
            Op::Join { label, .. } => format!("joined with the device {label:?}"),
            Op::Register { label, .. } => format!("registered with the device {label:?}"),
            Op::Revoke(lost) => {
                format!("revoked the device {:.16} of {}", lost.device.to_string(), self.name(&lost.user))
            }
            Op::SetPassword { user, .. } => format!("set the password of {}", self.name(user)),
            Op::SetProfile { user, contact, inboxes, forward } => {
                let fields = [
                    contact.as_ref().map(|contact| format!("contact {contact:?}")),
                    inboxes.as_ref().map(|inboxes| format!("inboxes [{}]", names(inboxes))),
                    forward.as_ref().map(|forward| format!("forward [{}]", names(forward))),
                ];
                format!("set for {}: {}", self.name(user), fields.into_iter().flatten().collect::<Vec<_>>().join("; "))
            }
            Op::CreateGroup { name, .. } => format!("created the group {name}"),
            Op::SetShare { holder, weight, cap } => {
                let cap = cap.map(|cap| cap.map_or("no cap".to_owned(), |bytes| format!("a cap of {bytes} bytes")));
                let fields = [weight.map(|weight| format!("weight {weight}")), cap];
                format!(
                    "set for {}: {}",
                    self.name(holder),
                    fields.into_iter().flatten().collect::<Vec<_>>().join("; ")
                )
            }
            Op::Add { group, role, members } => format!("added {} to {} as {role}", names(members), self.name(group)),
            Op::Remove { group, role, members } => {
                format!("removed {} from {} as {role}", names(members), self.name(group))
            }
            Op::CreateLog { descriptor, written_by, .. } => {
                format!("created the log {}, written by {}", descriptor.name, self.name(&written_by.user))
            }
            Op::Share { what, reader } => format!("shared {} with {}", shared(what), self.name(reader)),
            Op::Unshare { what, reader } => format!("unshared {} with {}", shared(what), self.name(reader)),
            Op::Keys { log, epoch, new, wraps } => {
                let users: Vec<Ref> = wraps.iter().map(|wrap| wrap.to.user).collect();
                let verb = if new.is_some() { "made" } else { "handed out" };
                format!("{verb} key {epoch} of {} for {}", self.name(log), names(&users))
            }
            Op::Delete(entry) => format!("deleted the {} {}", entry.kind, self.name(entry)),
            Op::InviteServer(invite) => format!("invited a {}", if invite.stores { "server" } else { "router" }),
            Op::Enlist { addresses, replaces, .. } => {
                let again = if replaces.is_some() { ", in place of the server of that name" } else { "" };
                format!("joined at {}{again}", addresses.join(", "))
            }
            Op::Announce(reach) => format!("started at {}", reach.addresses.join(", ")),
            Op::Drain(server) => format!("began to remove {}", self.name(server)),
            Op::Dismiss(servers) => format!("removed {}", names(servers)),
            Op::Place { logs, .. } => {
                let logs: Vec<String> = logs
                    .iter()
                    .map(|(log, _)| self.names.get(log).cloned().unwrap_or_else(|| log.to_string()))
                    .collect();
                format!("changed the replicas of {}", logs.join(", "))
            }
        }
    }
}

/// The entries of other registries that a change may name.
fn mentions(change: &Proved) -> Vec<Ref> {
    let mut entries = match &change.change().op {
        Op::SetProfile { inboxes, forward, .. } => inboxes.iter().chain(forward).flatten().copied().collect(),
        Op::Add { members, .. } | Op::Remove { members, .. } => members.clone(),
        Op::CreateLog { written_by, .. } => vec![written_by.user],
        Op::Share { reader, .. } | Op::Unshare { reader, .. } => vec![*reader],
        Op::Keys { wraps, .. } => wraps.iter().map(|wrap| wrap.to.user).collect(),
        _ => Vec::new(),
    };
    entries.push(change.author());
    entries
}
