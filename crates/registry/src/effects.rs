//! The rows that a change writes, and those that it removes.

use vinelog_core::epoch::ReaderKey;
use vinelog_core::{LogId, MAIN_REGISTRY, Metadata, Pattern, PublicKey};

use crate::rows::{self, Device, Entry, Epoch, Key, LogEntry, Reach};
use crate::view::parse_name;
use crate::{Caller, Change, Fact, Founding, GV, Id, Kind, Op, Ref, Refusal, Result, Role, Shared, View};

/// Collects the rows of one change.
struct Effects {
    change: Id,
    facts: Vec<Fact>,
}

/// The rows that an answer may cite. They follow from the change alone, so a client can work them out too.
pub(crate) fn facts(change: &Change, id: Id) -> Result<Vec<Fact>> {
    let (mut out, registry, key) = (Effects { change: id, facts: Vec::new() }, change.registry(), change.device);
    let author = || change.user.ok_or_else(Refusal::stranger);
    match change.op.clone() {
        Op::Found { reader, server_name, server: server_key, server_reader } => {
            let Founding { main, admin, server } = Founding::of(id);
            out.entry(admin, format!("admin@{MAIN_REGISTRY}"), None)?;
            out.device(&admin, Device { key, reader, first: key, label: "founder".to_owned() });
            out.server(server, server_name, server_key, server_reader, true)?;
            for (registry, name) in [(id, GV), (main, MAIN_REGISTRY)] {
                out.group(registry.of(Kind::Group, id), format!("{name}@{GV}"), admin, &[server])?;
            }
        }
        Op::CreateRegistry { name, servers } => out.group(id.of(Kind::Group, registry), name, author()?, &servers)?,
        Op::Open { key, .. } => key.iter().for_each(|key| out.set(rows::open(registry), key)),
        Op::AddUser { name, invite, .. } => {
            out.entry(id.of(Kind::User, registry), name, None)?;
            out.set(rows::invite(&id.of(Kind::User, registry)), &invite);
        }
        Op::Invite { user, invite } => out.set(rows::invite(&user), &invite),
        Op::Join { first, reader, label, .. } => out.device(&author()?, Device { key, reader, first, label }),
        Op::Register { name, reader, label, .. } => {
            out.entry(id.of(Kind::User, registry), name, None)?;
            out.device(&id.of(Kind::User, registry), Device { key, reader, first: key, label });
        }
        Op::SetProfile { user, contact, inboxes, forward } => {
            contact.iter().for_each(|contact| out.set(rows::contact(&user), contact));
            inboxes.iter().for_each(|inboxes| out.set(rows::inboxes(&user), inboxes));
            forward.iter().for_each(|forward| out.set(rows::forward(&user), forward));
        }
        Op::SetShare { holder, weight, cap } => {
            weight.iter().for_each(|weight| out.set(rows::weight(&holder), weight));
            cap.iter().for_each(|cap| out.set(rows::cap(&holder), cap));
        }
        Op::CreateGroup { name, .. } => out.group(id.of(Kind::Group, registry), name, author()?, &[])?,
        Op::Add { group, role, members } => out.edges(&group, role, &members),
        Op::CreateLog { descriptor, written_by: writer, writer_key, replicas, .. } => {
            let is_public = Metadata::decode(&descriptor.metadata).map_err(Refusal::invalid)?.public;
            let (at, name) =
                (Id::from(LogId::of(&descriptor.metadata)).of(Kind::Log, registry), descriptor.name.clone());
            out.entry(
                at,
                name,
                Some(LogEntry { descriptor, is_public, owner: author()?, writer, writer_key, replicas }),
            )?;
        }
        Op::Share { what: Shared::Log(log), reader } => out.set(rows::shares(&log).and(&reader), &reader),
        Op::Share { what: Shared::Pattern(_, text), reader } => {
            out.set(rows::pattern(registry, &author()?, &reader, &pattern(&text)?), &(text, reader));
        }
        Op::Keys { log, epoch, new: Some(new), .. } => {
            out.set(rows::epoch(&log), &Epoch { number: epoch, commitment: new.commitment })
        }
        Op::Delete(entry) => out.set(rows::gone(&entry), &()),
        Op::InviteServer(invite) => out.set(rows::server_invite(registry, &id), &invite),
        Op::Enlist { name, reader, stores, addresses, replaces, .. } => {
            let at = id.of(Kind::User, registry);
            out.server(at, name, key, reader, stores)?;
            out.set(rows::reach(&at), &Reach { addresses, run: 0 });
            out.edges(&registry.of(Kind::Group, registry), Role::Member, &[at]);
            replaces.iter().for_each(|old| out.set(rows::gone(old), &()));
        }
        Op::Announce(reach) => out.set(rows::reach(&author()?), &reach),
        Op::Drain(server) => out.set(rows::leaving(&server), &()),
        Op::Dismiss(servers) => servers.iter().for_each(|server| out.set(rows::gone(server), &())),
        Op::Revoke(_)
        | Op::SetPassword { .. }
        | Op::Place { .. }
        | Op::Remove { .. }
        | Op::Unshare { .. }
        | Op::Keys { .. } => {}
    }
    // Whatever a change names, it writes only to its own registry.
    out.facts.retain(|fact| fact.registry == registry || matches!(change.op, Op::Found { .. }));
    Ok(out.facts)
}

/// The rows that only a server needs: keys, and the indexes of `facts`.
pub(crate) fn bookkeeping(change: &Change, id: Id, facts: &[Fact]) -> Result<Vec<Fact>> {
    let mut out = Effects { change: id, facts: facts.iter().flat_map(mirrors).collect() };
    let mut holds = |user: Ref, key| {
        out.set(rows::holder(user.registry, key), &user);
        out.set(rows::had(&user).and(key), &());
    };
    match (&change.op, change.user) {
        (Op::Found { server, .. }, _) => {
            holds(Founding::of(id).admin, &change.device);
            holds(Founding::of(id).server, server);
        }
        (Op::Join { .. }, Some(user)) => holds(user, &change.device),
        (Op::Register { registry, .. }, _) => holds(id.of(Kind::User, *registry), &change.device),
        (Op::Enlist { .. }, _) => holds(id.of(Kind::User, change.network), &change.device),
        (Op::CreateLog { registry, descriptor, written_by: writer, .. }, Some(owner)) => {
            let at = Id::from(LogId::of(&descriptor.metadata)).of(Kind::Log, *registry);
            log_indexes(&at, &descriptor.name, &owner, writer)?.into_iter().for_each(|key| out.set(key, &at));
        }
        (Op::Keys { log, epoch, new, wraps }, _) => {
            if let Some(link) = new.as_ref().and_then(|new| new.link.as_ref()) {
                out.set(rows::links(log).and(&epoch.to_be_bytes()), link);
            }
            wraps.iter().for_each(|wrap| out.set(rows::wraps(log, *epoch).and(&wrap.to), wrap));
        }
        _ => {}
    }
    Ok(out.facts)
}

/// The rows by which an edge is found from its member.
pub(crate) fn mirrors(fact: &Fact) -> Vec<Fact> {
    let Some((group, role, member)) = rows::as_edge(fact.registry, &fact.key) else { return Vec::new() };
    let mut mirrors = vec![rows::parents(group.registry, &member, role).and(&group.id).set(fact.change, &group)];
    if role == Role::Member && member.kind == Kind::Group && member.registry != group.registry {
        mirrors.push(rows::neighbours(group.registry).and(&member.registry).set(fact.change, &member.registry));
    }
    mirrors
}

/// The keys of the rows that a change removes from its registry.
pub(crate) fn removals(view: &View<'_>, change: &Change) -> Result<Vec<Vec<u8>>> {
    let registry = change.registry();
    Ok(match (&change.op, change.user) {
        (Op::Open { key: None, .. }, _) => vec![rows::open(registry).bytes],
        (Op::Join { .. }, Some(user)) => vec![rows::invite(&user).bytes],
        // The lost device may have made the invite.
        (Op::Revoke(lost), _) => {
            vec![rows::device(lost).bytes, rows::holder(registry, &lost.device).bytes, rows::invite(&lost.user).bytes]
        }
        (Op::Remove { group, role, members }, _) => {
            members.iter().flat_map(|member| edge(group, *role, member)).collect()
        }
        (Op::Unshare { what, reader }, Some(owner)) => vec![share_key(what, &owner, reader)?],
        (Op::Add { group, role: Role::Member, members }, _) if registry == view.network => members
            .iter()
            .flat_map(|at| [rows::declined(group).and(at).bytes, rows::heirs(group).and(at).bytes])
            .collect(),
        (Op::Delete(entry), _) => deletion(view, entry)?,
        (Op::Enlist { invite, replaces, .. }, _) => {
            let old = replaces.map(|old| deletion(view, &old)).transpose()?.unwrap_or_default();
            [old, vec![rows::server_invite(registry, invite).bytes]].concat()
        }
        (Op::Dismiss(servers), _) => servers.iter().map(|at| deletion(view, at)).collect::<Result<Vec<_>>>()?.concat(),
        _ => Vec::new(),
    })
}

pub(crate) fn share_key(what: &Shared, owner: &Ref, reader: &Ref) -> Result<Vec<u8>> {
    Ok(match what {
        Shared::Log(log) => rows::shares(log).and(reader).bytes,
        Shared::Pattern(registry, text) => rows::pattern(*registry, owner, reader, &pattern(text)?).bytes,
    })
}

/// Shares, and lists in other registries, may still name the entry. Nobody can have its id again.
fn deletion(view: &View<'_>, at: &Ref) -> Result<Vec<Vec<u8>>> {
    let entry = view.peek(rows::entry(at))?.ok_or_else(|| crate::view::missing(at))?;
    let mut keys = view.keys(&rows::all_about(at), usize::MAX)?;
    let edges: Vec<_> = keys.iter().filter_map(|key| rows::as_edge(at.registry, key)).collect();
    keys.extend(edges.iter().flat_map(|(group, role, member)| edge(group, *role, member)));
    for role in [Role::Member, Role::Owner, Role::Friend] {
        let parents = view.scan(&rows::parents(at.registry, at, role), &[], usize::MAX)?;
        keys.extend(parents.iter().flat_map(|parent| edge(&parent.value, role, at)));
    }
    let devices = view.scan(&rows::devices(at), &[], usize::MAX)?;
    keys.extend(devices.iter().map(|device| rows::holder(at.registry, &device.value.key).bytes));
    keys.push(rows::named(at.registry, at.kind, &parse_name(&entry.name)?).bytes);
    if let Some(log) = &entry.log {
        keys.extend(log_indexes(at, &entry.name, &log.owner, &log.writer)?.map(|key| key.bytes));
        keys.push(rows::placement(at).bytes);
    }
    Ok(keys)
}

fn edge(group: &Ref, role: Role, member: &Ref) -> [Vec<u8>; 2] {
    [rows::edges(group, role).and(member).bytes, rows::parents(group.registry, member, role).and(&group.id).bytes]
}

fn log_indexes(at: &Ref, name: &str, owner: &Ref, writer: &Caller) -> Result<[Key<Ref>; 3]> {
    let by_name = rows::owned(at.registry, owner).and_raw(parse_name(name)?.folded().as_bytes());
    Ok([by_name, rows::kept(at.registry, owner).and(&at.id), rows::kept(at.registry, &writer.user).and(&at.id)])
}

fn pattern(text: &str) -> Result<Pattern> {
    Pattern::parse(text, MAIN_REGISTRY).map_err(Refusal::invalid)
}

impl Effects {
    fn set<T: borsh::BorshSerialize>(&mut self, key: Key<T>, value: &T) {
        self.facts.push(key.set(self.change, value));
    }

    fn entry(&mut self, at: Ref, name: String, log: Option<LogEntry>) -> Result<()> {
        self.set(rows::named(at.registry, at.kind, &parse_name(&name)?), &at);
        self.set(rows::entry(&at), &Entry { at, name, log });
        Ok(())
    }

    fn device(&mut self, user: &Ref, device: Device) {
        self.set(rows::devices(user).and(&device.key), &device);
    }

    fn server(&mut self, at: Ref, name: String, key: PublicKey, reader: ReaderKey, stores: bool) -> Result<()> {
        self.device(&at, Device { key, reader, first: key, label: String::new() });
        if stores {
            self.set(rows::stores(&at), &());
        }
        self.entry(at, name, None)
    }

    fn group(&mut self, at: Ref, name: String, owner: Ref, members: &[Ref]) -> Result<()> {
        self.edges(&at, Role::Owner, &[owner]);
        self.edges(&at, Role::Member, members);
        self.entry(at, name, None)
    }

    fn edges(&mut self, group: &Ref, role: Role, members: &[Ref]) {
        members.iter().for_each(|member| self.set(rows::edges(group, role).and(member), member));
    }
}
