//! Whether a change that its author may make fits the registries as they are.

use vinelog_core::{LogId, PublicKey};

use crate::limits::{
    MAX_DEVICES, MAX_INVITE_SECONDS, MAX_NAMES_AT_ONCE, MAX_REGISTRIES, MAX_SHARES, MAX_TEXT_BYTES, MAX_VOTERS,
    MAX_WRAPS_AT_ONCE,
};
use crate::rows::{self, Key};
use crate::view::{missing, parse_name};
use crate::{
    Caller, Change, Founding, Id, Kind, Op, Ref, Refusal, Result, Role, Shared, View, authority, effects, require,
    servers, shares,
};

/// The checks that read other registries. They are made once, when the change is admitted.
pub(crate) fn across(view: &View<'_>, change: &Change) -> Result<()> {
    exists(view, &view.group_of(change.registry()))?;
    let are_servers = |entries: &[Ref]| {
        let is_server = |entry: &Ref| entry.kind == Kind::User && entry.registry == view.network;
        let other = entries.iter().find(|entry| !is_server(entry));
        other.map_or(Ok(()), |other| Err(Refusal::Invalid(format!("{} is not a server", view.name_of(other)))))
    };
    match &change.op {
        Op::CreateRegistry { servers: holders, .. } => {
            require(!holders.is_empty(), Refusal::Invalid, "a registry needs a server")?;
            are_servers(holders).and_then(|()| principals(view, holders))?;
            servers::check_storing(view, holders)
        }
        Op::Join { invite, .. } | Op::Register { invite, .. } | Op::Enlist { invite, .. } => {
            let made = view.peek(rows::record(change.registry(), invite))?.ok_or_else(authority::spent_invite)?;
            authority::check(view, &made.signed.decode().map_err(Refusal::invalid)?).map_err(
                |refusal| match refusal {
                    Refusal::NotAllowed(_) => Refusal::NotAllowed(
                        "whoever made the invite no longer has the right to\nhint: ask for a new one".to_owned(),
                    ),
                    other => other,
                },
            )?;
            // A registry that cannot be read must not keep everyone out of the others. The key's own is checked later.
            let elsewhere = view.glimpse(|registry| rows::holder(registry, &change.device))?;
            elsewhere.map_or(Ok(()), |registry| check_device(view, registry, &change.device, ""))
        }
        Op::Revoke(lost) if view.keys(&rows::devices(&lost.user), 2)?.len() < 2 => may_leave(view, &lost.user),
        Op::SetProfile { inboxes, forward, .. } => {
            inboxes.iter().try_for_each(|inboxes| are_servers(inboxes))?;
            inboxes.iter().chain(forward).try_for_each(|entries| principals(view, entries))
        }
        Op::Add { group, role, members } => {
            if group.registry == view.network && *role == Role::Member {
                are_servers(members).and_then(|()| principals(view, members))?;
                servers::check_storing(view, members)?;
            }
            principals(view, members)
        }
        Op::Remove { group, role: Role::Owner, members } if group.registry == view.network => {
            keeps_admin(view, group, members)
        }
        Op::Remove { group, role: Role::Member, members } if group.registry == view.network => {
            let stays = view.all(rows::edges(group, Role::Member))?.iter().any(|server| !members.contains(server));
            require(stays, Refusal::NotAllowed, "a registry's last server cannot be removed")?;
            require(
                group.id != view.network,
                Refusal::NotAllowed,
                "gv is on every server\nhint: use `vinelog server remove`",
            )
        }
        Op::CreateLog { written_by: writer, replicas, .. } => {
            let is_odd = replicas.is_none_or(|count| count % 2 == 1 && usize::from(count) <= MAX_VOTERS);
            require(
                is_odd,
                Refusal::Invalid,
                "a log has 1, 3 or 5 replicas; 2 and 4 would survive no more losses than 1 and 3",
            )?;
            require(writer.user.registry != view.network, Refusal::Invalid, "a server cannot write a log")?;
            exists_as(view, &writer.user, Kind::User)?;
            require(view.peek(rows::device(writer))?.is_some(), Refusal::NotFound, "the writer has no such device")
        }
        Op::Share { reader, .. } => {
            let message = format!(
                "{} stands for servers, which never get a log's key\nhint: share with users, or a group of them",
                view.name_of(reader)
            );
            require(reader.registry != view.network, Refusal::Invalid, message)
                .and_then(|()| principals(view, &[*reader]))
        }
        Op::Keys { log, wraps, .. } => {
            require(wraps.len() <= MAX_WRAPS_AT_ONCE, Refusal::Invalid, "the change wraps too many keys")?;
            wraps.iter().try_for_each(|wrap| {
                let may_read = view.peek(rows::device(&wrap.to))?.is_some() && view.may_read(Some(&wrap.to), log)?;
                require(may_read, Refusal::Overtaken, "a reader was removed meanwhile")
            })
        }
        Op::Delete(user @ Ref { kind: Kind::User, .. }) => may_leave(view, user),
        Op::Delete(group) if group.registry == view.network => {
            let is_needed = [view.network, Founding::of(view.network).main].contains(&group.id);
            require(!is_needed, Refusal::NotAllowed, "the registries gv and main cannot be deleted")?;
            // One whose servers were all lost has nothing left to look at.
            if view.keys(&rows::edges(group, Role::Member), 1)?.is_empty() {
                return Ok(());
            }
            Kind::ALL.into_iter().try_for_each(|kind| match view.scan(&rows::names(group.id, kind), &[], 1)?.first() {
                Some(row) => Err(Refusal::NotAllowed(format!(
                    "the registry still has a {kind}, {}\nhint: delete all that it holds first",
                    view.name_of(&row.value)
                ))),
                None => Ok(()),
            })
        }
        _ => Ok(()),
    }
}

/// The checks that read only the change's own registry. They are made again when it is applied.
pub(crate) fn within(view: &View<'_>, change: &Change, now_ms: i64) -> Result<()> {
    let registry = change.registry();
    match (&change.op, change.user) {
        (Op::CreateRegistry { name, .. }, _) => {
            below(view, &rows::names(registry, Kind::Group), MAX_REGISTRIES, "registries")?;
            is_free(view, registry, name)
        }
        (Op::AddUser { name, invite, .. }, _) => {
            check_invite(invite.seconds).and_then(|()| is_free(view, registry, name))
        }
        (Op::Invite { user, invite }, _) => {
            exists_as(view, user, Kind::User)?;
            let message = format!(
                "{} has joined\nhint: `vinelog device add` on a device of theirs invites another; \
                 with none left, remove the user and add them anew",
                view.name_of(user)
            );
            require(
                invite.first.is_some() || view.keys(&rows::had(user), 1)?.is_empty(),
                Refusal::NotAllowed,
                message,
            )?;
            has_room_for_device(view, user).and_then(|()| check_invite(invite.seconds))
        }
        (Op::Join { invite, label, .. }, Some(user)) => {
            let terms = view.peek(rows::invite(&user))?.ok_or_else(authority::spent_invite)?;
            check_unexpired(view, registry, invite, terms.seconds, now_ms)?;
            let is_new = view.peek(rows::had(&user).and(&change.device))?.is_none();
            require(is_new, Refusal::NotAllowed, "this home was revoked\nhint: set VINELOG_HOME to a new folder")?;
            has_room_for_device(view, &user)?;
            check_device(view, registry, &change.device, label)
        }
        (Op::Register { name, label, .. }, _) => {
            check_device(view, registry, &change.device, label).and_then(|()| is_free(view, registry, name))
        }
        (Op::Revoke(lost), _) => {
            exists_as(view, &lost.user, Kind::User)?;
            require(view.peek(rows::device(lost))?.is_some(), Refusal::NotFound, "there is no such device")
        }
        (Op::SetPassword { user, .. }, _) => exists_as(view, user, Kind::User),
        (Op::SetProfile { user, contact, .. }, _) => {
            exists_as(view, user, Kind::User)?;
            contact.iter().try_for_each(|contact| check_text(contact, "a contact address"))
        }
        (Op::SetShare { holder, weight, .. }, _) => shares::check(view, holder, *weight),
        (Op::CreateGroup { name, .. }, _) => is_free(view, registry, name),
        (Op::Add { group: entry, .. } | Op::Delete(entry), _) => exists(view, entry),
        (Op::Remove { group, role, members }, _) => are_listed(view, group, *role, members),
        (Op::CreateLog { descriptor, .. }, _) => {
            let at = Id::from(LogId::of(&descriptor.metadata)).of(Kind::Log, registry);
            is_free(view, registry, &descriptor.name)?;
            let is_new = view.peek(rows::entry(&at))?.is_none() && view.peek(rows::gone(&at))?.is_none();
            require(is_new, Refusal::Invalid, "this log id cannot be used again")
        }
        (Op::Share { what, reader }, Some(owner))
            if view.has(&registry, &effects::share_key(what, &owner, reader)?)? =>
        {
            Ok(())
        }
        (Op::Share { what: Shared::Log(log), .. }, _) => {
            below(view, &rows::shares(log), MAX_SHARES, "shares of one log")
        }
        (Op::Share { .. }, Some(owner)) => {
            below(view, &rows::patterns(registry, &owner), MAX_SHARES, "shared patterns")
        }
        (Op::Unshare { what, reader }, Some(owner)) => require(
            view.has(&registry, &effects::share_key(what, &owner, reader)?)?,
            Refusal::NotFound,
            "there is no such share",
        ),
        (Op::Keys { log, epoch, new, wraps }, Some(user)) => {
            require(!view.log(log)?.1.is_public, Refusal::Invalid, "a public log has no key")?;
            let newest = view.peek(rows::epoch(log))?.map(|epoch| epoch.number);
            let builds_on = if new.is_some() { epoch.checked_sub(1) } else { Some(*epoch) };
            require(newest == builds_on, Refusal::Overtaken, "the log has moved to another key meanwhile")?;
            let is_kept = wraps.iter().any(|wrap| wrap.to == Caller { user, device: change.device });
            let is_sound = new.as_ref().is_none_or(|new| is_kept && new.link.is_some() == newest.is_some());
            require(is_sound, Refusal::Invalid, "a new key must be wrapped for its maker, and open the one before")
        }
        _ => servers::check(view, change, now_ms),
    }
}

fn exists(view: &View<'_>, at: &Ref) -> Result<()> {
    view.entry(at)?.map(drop).ok_or_else(|| missing(at))
}

pub(crate) fn exists_as(view: &View<'_>, at: &Ref, kind: Kind) -> Result<()> {
    require(at.kind == kind, Refusal::Invalid, format!("that is a {}, and not a {kind}", at.kind))
        .and_then(|()| exists(view, at))
}

fn principals(view: &View<'_>, entries: &[Ref]) -> Result<()> {
    require(
        entries.len() <= MAX_NAMES_AT_ONCE,
        Refusal::Invalid,
        format!("one change takes up to {MAX_NAMES_AT_ONCE} names"),
    )?;
    entries.iter().try_for_each(|entry| match entry.kind {
        Kind::Log => Err(Refusal::Invalid(format!("{} is a log, and not a user or group", view.name_of(entry)))),
        _ => exists(view, entry),
    })
}

fn are_listed(view: &View<'_>, group: &Ref, role: Role, members: &[Ref]) -> Result<()> {
    members.iter().try_for_each(|member| match view.peek(rows::edges(group, role).and(member))? {
        Some(_) => Ok(()),
        None => Err(Refusal::NotFound(format!(
            "{} is not a direct {role} of {}",
            view.name_of(member),
            view.name_of(group)
        ))),
    })
}

pub(crate) fn is_free(view: &View<'_>, registry: Id, name: &str) -> Result<()> {
    let name = parse_name(name)?;
    Kind::ALL.into_iter().try_for_each(|kind| match view.peek(rows::named(registry, kind, &name))? {
        Some(entry) => Err(Refusal::Taken(view.name_of(&entry))),
        None => Ok(()),
    })
}

fn has_room_for_device(view: &View<'_>, user: &Ref) -> Result<()> {
    below(view, &rows::devices(user), MAX_DEVICES, "devices for one user")
}

pub(crate) fn below<T>(view: &View<'_>, prefix: &Key<T>, limit: usize, what: &str) -> Result<()> {
    require(view.keys(prefix, limit)?.len() < limit, Refusal::Invalid, format!("the limit is {limit} {what}"))
}

pub(crate) fn check_invite(seconds: u64) -> Result<()> {
    require(
        (1..=MAX_INVITE_SECONDS).contains(&seconds),
        Refusal::Invalid,
        "an invite is valid for 1 second to 365 days",
    )
}

/// Fails if the invite that the change `invite` made is older than `seconds`.
pub(crate) fn check_unexpired(view: &View<'_>, registry: Id, invite: &Id, seconds: u64, now_ms: i64) -> Result<()> {
    let made = view.peek(rows::record(registry, invite))?.ok_or_else(authority::spent_invite)?;
    let is_valid = now_ms.saturating_sub(made.time_ms) <= seconds as i64 * 1000;
    require(is_valid, Refusal::NotAllowed, "the invite has expired\nhint: ask for a new one")
}

pub(crate) fn check_device(view: &View<'_>, registry: Id, key: &PublicKey, label: &str) -> Result<()> {
    check_text(label, "a device's label")?;
    view.peek(rows::holder(registry, key))?.map_or(Ok(()), |user| Err(key_in_use(view, &user)))
}

pub(crate) fn check_text(text: &str, what: &str) -> Result<()> {
    let is_plain = text.len() <= MAX_TEXT_BYTES && !text.contains(vinelog_core::name::disrupts);
    require(is_plain, Refusal::Invalid, format!("{what} has up to {MAX_TEXT_BYTES} bytes, and no control character"))
}

fn key_in_use(view: &View<'_>, user: &Ref) -> Refusal {
    Refusal::Invalid(format!("this home is {} already\nhint: set VINELOG_HOME to a new folder", view.name_of(user)))
}

/// Fails if `user` is a server, or a registry's last administrator.
fn may_leave(view: &View<'_>, user: &Ref) -> Result<()> {
    require(user.registry != view.network, Refusal::NotAllowed, "a server cannot be removed or revoked as a user")?;
    let groups = view.all(rows::parents(view.network, user, Role::Owner))?;
    groups.iter().try_for_each(|group| keeps_admin(view, group, &[*user]))
}

/// Only a user who is listed directly and has a device counts. A group could be emptied from another registry.
fn keeps_admin(view: &View<'_>, group: &Ref, leaving: &[Ref]) -> Result<()> {
    for owner in view.all(rows::edges(group, Role::Owner).and(&Kind::User))? {
        if !leaving.contains(&owner) && !view.keys(&rows::devices(&owner), 1)?.is_empty() {
            return Ok(());
        }
    }
    Err(Refusal::NotAllowed(format!(
        "the last administrator cannot be removed\nhint: first make another user who has joined an owner of {}",
        view.name_of(group)
    )))
}
