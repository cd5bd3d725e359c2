//! From names to inboxes, through groups and forwarding lists in any registry.

use std::collections::{BTreeSet, HashMap};

use vinelog_core::LogId;

use super::Addressee;
use crate::view::parse_name;
use crate::{Id, Kind, Op, Ref, Refusal, Result, Role, View, rows};

/// How far a copy of a registry that may be behind is believed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trust {
    /// In what it has, and not in what it lacks.
    Stale,
    /// Not at all.
    TooOld,
}

/// A reading of the registries for mail.
pub struct Postal<'a> {
    /// The rows.
    pub view: &'a View<'a>,
    /// The registries that are not current.
    pub behind: &'a HashMap<Id, Trust>,
}

/// A user or group that takes mail.
#[derive(Debug, Clone, PartialEq)]
pub struct Found {
    /// Its entry.
    pub at: Ref,
    /// Its full name.
    pub name: String,
}

/// A user, as far as their inbox goes.
#[derive(Debug, Clone, PartialEq)]
pub struct Home {
    /// Their full name.
    pub name: String,
    /// The names of the inbox servers that were chosen for them.
    pub chosen: Vec<String>,
    /// Whether their registry's copy was current.
    pub is_current: bool,
}

/// An entry on a list that takes no mail, or no longer exists.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BadName {
    /// The group, or the user who forwards.
    pub list: Ref,
    /// The entry.
    pub member: Ref,
}

/// Whom an addressee leads to.
#[derive(Debug, Default, PartialEq)]
pub struct Expansion {
    /// The addressee's own name.
    pub name: String,
    /// Those whose inboxes it goes to.
    pub users: BTreeSet<Ref>,
    /// What the owners of lists should hear of.
    pub bad: BTreeSet<BadName>,
    /// Why there may be more users than these.
    pub doubt: Option<String>,
    /// How many users and groups were met.
    pub entries: usize,
}

/// A list that is being followed.
struct Visit {
    list: Ref,
    /// Those that are left.
    members: Vec<Ref>,
    place: usize,
    /// The earliest place of an open list that it leads back to.
    reaches: Option<usize>,
}

impl Visit {
    fn reach(&mut self, place: usize) {
        self.reaches = Some(self.reaches.map_or(place, |known| known.min(place)));
    }
}

impl Postal<'_> {
    /// The user or group that has a full name or an id. If that cannot be found out, it is [`Refusal::Unknown`].
    pub fn find(&self, name_or_id: &str) -> Result<Found> {
        let (found, registry) = match name_or_id.parse::<LogId>() {
            Ok(id) => (self.view.with_id(id.into())?, None),
            Err(_) => {
                let name = parse_name(name_or_id)?;
                let registry = self.view.aside().registry_named(name.registry())?;
                (self.view.aside().named(&name)?, Some(registry.unwrap_or(self.view.network)))
            }
        };
        match found {
            Some(at) if self.takes_mail(&at) => self.entry(&at),
            Some(_) => {
                Err(Refusal::NotFound(format!("{name_or_id} is a log, a server or a registry, which get no mail")))
            }
            None if self.behind.keys().any(|id| registry.is_none_or(|own| own == *id)) => Err(out_of_reach(name_or_id)),
            None => Err(Refusal::NotFound(format!("there is no user or group {name_or_id}"))),
        }
    }

    /// Follows all lists. Whoever forwards in a circle keeps the message. It fails for good if the addressee does not
    /// exist, or leads to more than `limit` entries.
    pub fn expand(&self, addressee: &Addressee, limit: usize) -> Result<Expansion> {
        let (root, first) = match addressee {
            Addressee::Inbox(user) => return Ok(Expansion { users: [*user].into(), ..Expansion::default() }),
            Addressee::Owners(group) => (*group, self.edges(&self.entry(group)?.at, Role::Owner, limit)?),
            Addressee::Entry(at) => (*at, vec![self.entry(at)?.at]),
            Addressee::Name(name) => self.find(name).map(|found| (found.at, vec![found.at]))?,
        };
        let mut expansion = Expansion { name: self.name(&root), ..Expansion::default() };
        // Tarjan's search for circles. An entry has its place in `open` until it is known which circle it is on.
        let (mut met, mut open) = (HashMap::<Ref, Option<usize>>::new(), Vec::<Ref>::new());
        let mut path = vec![Visit { list: root, members: first, place: 0, reaches: None }];
        while let Some(visit) = path.last_mut() {
            let (list, Some(member)) = (visit.list, visit.members.pop()) else {
                let Some((Visit { list, place, reaches, .. }, parent)) = path.pop().zip(path.last_mut()) else { break };
                expansion.users.extend((list.kind == Kind::User && reaches.is_some()).then_some(list));
                match reaches.filter(|earlier| *earlier < place) {
                    Some(earlier) => parent.reach(earlier),
                    None => met.extend(open.drain(place..).map(|closed| (closed, None))),
                }
                continue;
            };
            if let Some(place) = met.get(&member) {
                place.iter().for_each(|place| visit.reach(*place));
                continue;
            }
            met.insert(member, None);
            match self.members(&member, limit) {
                _ if met.len() > limit => return Err(too_many()),
                Ok(members) if member.kind == Kind::User && members.is_empty() => _ = expansion.users.insert(member),
                Ok(members) => {
                    met.insert(member, Some(open.len()));
                    path.push(Visit { list: member, members, place: open.len(), reaches: None });
                    open.push(member);
                }
                Err(Refusal::NotFound(_)) => _ = expansion.bad.insert(BadName { list, member }),
                Err(Refusal::Unknown(cause)) => expansion.doubt = Some(cause),
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(Expansion { entries: met.len(), ..expansion })
    }

    /// Where a user's mail goes.
    pub fn home(&self, user: &Ref) -> Result<Home> {
        let (name, chosen) = (self.entry(user)?.name, self.view.peek(rows::inboxes(user))?.unwrap_or_default());
        let chosen = chosen.iter().map(|server| self.name(server)).collect();
        Ok(Home { name, chosen, is_current: !self.behind.contains_key(&user.registry) })
    }

    /// What an entry is or was called, or else its id.
    pub fn name(&self, at: &Ref) -> String {
        let founding = || (*at == crate::Founding::of(self.view.network).server).then_some(self.view.network);
        let former = || {
            let record = self.view.peek(rows::record(at.registry, &founding().unwrap_or(at.id))).ok()??;
            match record.signed.decode().ok()?.op {
                Op::Found { server_name: name, .. }
                | Op::AddUser { name, .. }
                | Op::Register { name, .. }
                | Op::CreateGroup { name, .. }
                | Op::Enlist { name, .. } => Some(name),
                _ => None,
            }
        };
        let entry = self.view.peek(rows::entry(at)).ok().flatten();
        entry.map(|entry| entry.name).or_else(former).unwrap_or_else(|| at.id.to_string())
    }

    /// Who answers for a list: a group's owners, or else the administrators of its registry.
    pub fn keepers_of(&self, list: &Ref) -> Addressee {
        let has_owners =
            list.kind == Kind::Group && !self.edges(list, Role::Owner, 0).is_ok_and(|owners| owners.is_empty());
        Addressee::Owners(if has_owners { *list } else { self.view.group_of(list.registry) })
    }

    fn members(&self, at: &Ref, limit: usize) -> Result<Vec<Ref>> {
        if !self.takes_mail(at) {
            return Err(crate::view::missing(at));
        }
        match self.entry(at)?.at.kind {
            Kind::Group => self.edges(at, Role::Member, limit),
            _ => Ok(self.view.peek(rows::forward(at))?.unwrap_or_default()),
        }
    }

    fn edges(&self, group: &Ref, role: Role, most: usize) -> Result<Vec<Ref>> {
        let rows = self.view.scan(&rows::edges(group, role), &[], most + 1)?;
        if rows.len() > most { Err(too_many()) } else { Ok(rows.into_iter().map(|row| row.value).collect()) }
    }

    fn entry(&self, at: &Ref) -> Result<Found> {
        let entry = self.view.peek(rows::entry(at))?.filter(|entry| entry.at == *at);
        match (entry, self.behind.get(&at.registry)) {
            (Some(entry), None | Some(Trust::Stale)) => Ok(Found { at: *at, name: entry.name }),
            (None, None) => Err(Refusal::NotFound(format!("{} was removed", self.name(at)))),
            _ => Err(out_of_reach(&self.name(at))),
        }
    }

    fn takes_mail(&self, at: &Ref) -> bool {
        at.kind != Kind::Log && at.registry != self.view.network
    }
}

fn out_of_reach(name: &str) -> Refusal {
    Refusal::Unknown(format!("the registry of {name} is out of reach"))
}

/// Why mail to more users and groups is returned.
pub fn too_many() -> Refusal {
    Refusal::Invalid(format!("the names on a message may lead to {} users and groups at most", super::MAX_REACHED))
}
