//! The rules of the changes that add and remove servers, and of those that servers make.

use crate::checks::{below, check_device, check_invite, check_text, check_unexpired, exists_as, is_free};
use crate::limits::{MAX_ADDRESSES, MAX_PLACED_AT_ONCE, MAX_SERVERS};
use crate::view::parse_name;
use crate::{Change, Fact, Founding, Id, Kind, Op, Ref, Refusal, Result, Role, Roster, View, authority, require, rows};

/// Fails unless a server may make a change. What gives it the right is cited.
pub(crate) fn may(view: &View<'_>, server: &Ref, op: &Op) -> Result<()> {
    let holds = |registry: Id| -> Result<bool> {
        let edge = rows::edges(&view.group_of(registry), Role::Member).and(server);
        Ok(registry != view.network && view.get(edge)?.is_some())
    };
    let is_allowed = match op {
        Op::Announce(_) => true,
        Op::Dismiss(_) => view.get(rows::stores(server))?.is_some(),
        Op::Place { registry, .. } => holds(*registry)?,
        Op::Add { group, role: Role::Member, .. } | Op::Remove { group, role: Role::Member, .. } => {
            *group == view.group_of(group.id) && holds(group.id)?
        }
        _ => false,
    };
    require(is_allowed, Refusal::NotAllowed, "a server may not do that")
}

/// Whether such a change fits its own registry.
pub(crate) fn check(view: &View<'_>, change: &Change, now_ms: i64) -> Result<()> {
    let gv = view.network;
    match &change.op {
        Op::InviteServer(invite) => check_invite(invite.seconds),
        Op::Enlist { invite, name, stores, addresses, replaces, .. } => {
            let terms = view.peek(rows::server_invite(gv, invite))?.ok_or_else(authority::spent_invite)?;
            check_unexpired(view, gv, invite, terms.seconds, now_ms)?;
            check_addresses(addresses).and_then(|()| check_device(view, gv, &change.device, ""))?;
            let Some(old) = replaces else {
                return below(view, &rows::names(gv, Kind::User), MAX_SERVERS, "servers")
                    .and_then(|()| is_free(view, gv, name));
            };
            let is_demotion = !stores && view.peek(rows::stores(old))?.is_some();
            require(
                !is_demotion,
                Refusal::NotAllowed,
                format!("a router cannot take the place of {name}, which stores"),
            )?;
            let named = view.peek(rows::named(gv, Kind::User, &parse_name(name)?))?;
            require(named == Some(*old), Refusal::Overtaken, format!("{name} is another server by now"))
        }
        Op::Announce(reach) => check_addresses(&reach.addresses),
        Op::Drain(server) => {
            let roster = check_others_stay(view, &[*server])?;
            let stays = |key| roster.server(key).is_some_and(|other| other.at != *server && !other.is_leaving);
            let is_held = |key| roster.server(key).is_some_and(|holder| holder.at == *server);
            let stranded = roster.registries.iter().find(|registry| {
                let spreads = [gv, Founding::of(gv).main].contains(&registry.id);
                !spreads && registry.servers.iter().any(is_held) && !registry.servers.iter().any(stays)
            });
            stranded.map_or(Ok(()), |registry| {
                Err(Refusal::NotAllowed(format!(
                    "it is the last server of the registry {0}\nhint: first run `vinelog group add {0} SERVER@gv`",
                    registry.name
                )))
            })
        }
        Op::Dismiss(servers) => check_others_stay(view, servers).map(drop),
        Op::Place { registry, logs } => {
            require(logs.len() <= MAX_PLACED_AT_ONCE, Refusal::Invalid, "the change places too many logs")?;
            logs.iter().try_for_each(|(log, new)| {
                let old = view.peek(rows::placements(*registry).and(log))?;
                let follows = old.is_some_and(|(_, old)| old.generation + 1 == new.generation);
                require(follows && !new.voters.is_empty(), Refusal::Overtaken, "a log was moved or deleted meanwhile")
            })
        }
        _ => Ok(()),
    }
}

/// Fails if any of these servers is a router, or is leaving.
pub(crate) fn check_storing(view: &View<'_>, servers: &[Ref]) -> Result<()> {
    servers.iter().try_for_each(|server| {
        let stores = view.peek(rows::stores(server))?.is_some() && view.peek(rows::leaving(server))?.is_none();
        require(stores, Refusal::Invalid, format!("{} is a router, or is being removed", view.name_of(server)))
    })
}

/// The rows of such a change that only servers need.
pub(crate) fn bookkeeping(view: &View<'_>, change: &Change, id: Id) -> Result<Vec<Fact>> {
    let gv = view.network;
    Ok(match (&change.op, change.user) {
        (Op::Place { registry, logs }, _) => {
            logs.iter().map(|placed| rows::placements(*registry).and(&placed.0).set(id, placed)).collect()
        }
        (Op::Remove { group, role: Role::Member, members }, Some(author))
            if group.registry == gv && author.registry != gv =>
        {
            members.iter().map(|server| rows::declined(group).and(server).set(id, server)).collect()
        }
        (Op::Enlist { replaces: Some(old), .. }, _) => {
            let (heir, groups) = (id.of(Kind::User, gv), view.aside().all(rows::parents(gv, old, Role::Member))?);
            groups
                .iter()
                .filter(|group| group.id != gv)
                .map(|group| rows::heirs(group).and(&heir).set(id, &heir))
                .collect()
        }
        _ => Vec::new(),
    })
}

fn check_others_stay(view: &View<'_>, leaving: &[Ref]) -> Result<Roster> {
    for server in leaving {
        require(server.registry == view.network, Refusal::Invalid, "that is not a server")?;
        exists_as(view, server, Kind::User)?;
    }
    let roster = Roster::read(&view.aside())?;
    let stays = roster.servers.iter().any(|server| server.takes_data() && !leaving.contains(&server.at));
    require(stays, Refusal::NotAllowed, "the last server that stores cannot be removed").map(|()| roster)
}

/// Fails unless a server can announce these.
pub fn check_addresses(addresses: &[String]) -> Result<()> {
    let message = format!("a server has from 1 to {MAX_ADDRESSES} addresses");
    require((1..=MAX_ADDRESSES).contains(&addresses.len()), Refusal::Invalid, message)?;
    addresses.iter().try_for_each(|address| check_text(address, "an address"))
}
