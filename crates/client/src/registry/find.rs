//! From names and ids to entries. A name must stand for what it did before, unless that was deleted.

use std::collections::BTreeMap;

use vinelog_core::{LogId, Name, Pattern};
use vinelog_proto::v1;
use vinelog_registry::limits::MAX_SOUGHT;
use vinelog_registry::{GV, Id, Kind, Question, Ref, Sought, Target, rows};

use super::{Proven, forged, other_answer};
use crate::link::Channel;
use crate::route::Whom;
use crate::{Client, Error, ErrorKind, Log, Notice, Result, blocking};

/// A user, a group or a log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its full name.
    pub name: String,
    /// Its id, which is accepted wherever its name is, and never stands for anything else.
    pub id: Id,
    /// What it is.
    pub kind: Kind,
}

/// What is looked for, and the name that its pin is under.
#[derive(Clone)]
pub(super) struct Search {
    pub(super) sought: Sought,
    pinned_name: Option<Name>,
}

impl Client {
    /// Finds the user, group or log that has a name or id.
    pub async fn lookup(&self, name_or_id: &str) -> Result<Entry> {
        Ok(self.find(name_or_id, &[Kind::User, Kind::Group, Kind::Log]).await?.into())
    }

    /// Opens a log that this home has used before, without asking a server.
    pub fn known_log(&self, name_or_id: &str) -> Result<Option<Log>> {
        let pinned = self.search(name_or_id)?.sought.pinned;
        let known = pinned.map(|at| self.home().known_log(&at.id.into())).transpose()?.flatten();
        known.map(|entry| Log::new(self, entry)).transpose()
    }

    /// An entry that must exist, and be of one of these kinds.
    pub(crate) async fn find(&self, name_or_id: &str, kinds: &[Kind]) -> Result<rows::Entry> {
        Ok(self.find_all(&[name_or_id], kinds).await?.remove(0))
    }

    pub(super) async fn find_all(&self, names: &[impl AsRef<str>], kinds: &[Kind]) -> Result<Vec<rows::Entry>> {
        let mut entries = Vec::new();
        for names in names.chunks(MAX_SOUGHT) {
            let searches = names.iter().map(|name| self.search(name.as_ref())).collect::<Result<Vec<_>>>()?;
            for (name, found) in names.iter().zip(self.run_searches(&searches).await?) {
                entries.push(of_kind(name.as_ref(), found, kinds)?);
            }
        }
        Ok(entries)
    }

    /// The entry that has a name or id, if any does.
    pub(crate) async fn try_find(&self, name_or_id: &str) -> Result<Option<rows::Entry>> {
        Ok(self.run_searches(&[self.search(name_or_id)?]).await?.remove(0))
    }

    /// The name of an entry, unless it is gone or its registry cannot be read.
    pub(crate) async fn name_at(&self, at: Ref) -> Result<Option<String>> {
        let search = Search { sought: Sought { target: Target::At(at), pinned: None }, pinned_name: None };
        match self.search_in(at.registry, &[search]).await {
            Err(error) if error.kind() == ErrorKind::TryLater => Ok(None),
            found => Ok(found?.remove(0).map(|entry| entry.name)),
        }
    }

    /// Whether a signed change has deleted an entry.
    pub(crate) async fn is_deleted(&self, at: Ref) -> Result<bool> {
        let answer = self
            .ask_in(at.registry, &Question::Find(vec![Sought { target: Target::At(at), pinned: Some(at) }]))
            .await?;
        let is_deleted = answer.read(|view| view.peek(rows::gone(&at)))?.is_some();
        if answer.stale.is_some() && !is_deleted { Err(stale_copy()) } else { Ok(is_deleted) }
    }

    /// The registry that has a name, or else this home's own.
    pub(crate) async fn find_registry(&self, name: Option<&str>) -> Result<Id> {
        let group = self.registry_group(name)?;
        let found = self.try_find(group.as_str()).await?.filter(|entry| entry.at.kind == Kind::Group);
        let missing = || {
            Error::NotFound(format!("there is no registry {}\nhint: `vinelog registry list` shows them", group.local()))
        };
        found.map(|entry| entry.at.id).ok_or_else(missing)
    }

    /// `lab@gv`, given `lab` or `lab@gv`.
    pub(super) fn registry_group(&self, name: Option<&str>) -> Result<Name> {
        let group = Name::parse(name.unwrap_or(&self.own_registry()?), GV).map_err(Error::bad_input)?;
        if group.is_in(GV) {
            Ok(group)
        } else {
            Err(Error::BadInput(format!("{group} is not a registry's name, which has no @")))
        }
    }

    /// The full form of a name. A bare one is in this user's registry.
    pub fn parse_name(&self, text: &str) -> Result<Name> {
        Name::parse(text, &self.own_registry()?).map_err(Error::bad_input)
    }

    /// The same for a pattern.
    pub fn parse_pattern(&self, text: &str) -> Result<Pattern> {
        Pattern::parse(text, &self.own_registry()?).map_err(Error::bad_input)
    }

    pub(crate) async fn pin(&self, entry: &rows::Entry) -> Result<()> {
        let (home, entry) = (self.home().clone(), entry.clone());
        blocking(move || home.remember(&entry)).await
    }

    pub(super) fn search(&self, name_or_id: &str) -> Result<Search> {
        if let Ok(id) = name_or_id.parse::<LogId>() {
            let known = self.home().known_log(&id)?;
            let pinned_name = known.as_ref().map(|entry| self.parse_name(&entry.name)).transpose()?;
            return Ok(Search {
                sought: Sought { target: Target::Id(id.into()), pinned: known.map(|entry| entry.at) },
                pinned_name,
            });
        }
        let name = self.parse_name(name_or_id)?;
        let sought =
            Sought { target: Target::Name(name.to_string()), pinned: self.home().pinned(&name)?.map(|pin| pin.at) };
        Ok(Search { sought, pinned_name: Some(name) })
    }

    /// Checks that the server found what was sought, and moves the pins that have cause to move.
    pub(super) async fn judge(&self, searches: &[Search], answer: &Proven) -> Result<Vec<Option<rows::Entry>>> {
        let found = Some(answer.entries()?).filter(|found| found.len() == searches.len()).ok_or_else(other_answer)?;
        for (Search { sought, pinned_name }, found) in searches.iter().zip(&found) {
            let is_right = |entry: &rows::Entry| match &sought.target {
                Target::Name(_) => self.parse_name(&entry.name).ok() == *pinned_name,
                Target::Id(id) | Target::Within(_, id) => entry.at.id == *id,
                Target::At(at) => entry.at == *at,
            };
            if let Some(other) = found.as_ref().filter(|entry| !is_right(entry)) {
                return Err(forged(format!("the server answered with {}", other.name)));
            }
            let is_same = sought.pinned.is_some() && sought.pinned == found.as_ref().map(|entry| entry.at);
            if let Some((pinned, name)) = sought.pinned.zip(pinned_name.as_ref()).filter(|_| !is_same) {
                if answer.read(|view| view.peek(rows::gone(&pinned)))?.is_none() {
                    let vanished = Error::Vanished { name: name.to_string(), is_replaced: found.is_some() };
                    return Err(if answer.stale.is_some() { stale_copy() } else { vanished });
                }
                // A server that is replaced keeps its place.
                if let Some(new) = found.as_ref().filter(|new| new.at.kind != Kind::User || !name.is_in(GV)) {
                    self.notify(Notice::Renewed { name: new.name.clone(), kind: new.at.kind });
                }
                // A user or group keeps its pin until the name is taken again, so that this is told then.
                if found.is_some() || pinned.kind == Kind::Log {
                    self.home().unpin(name, &pinned)?;
                }
            }
            if let Some(entry) =
                found.as_ref().filter(|entry| entry.log.is_some() || (pinned_name.is_some() && !is_same))
            {
                self.pin(entry).await?;
            }
        }
        Ok(found)
    }

    /// The registry whose servers can say whether there is what is sought. For a bare id that is not known.
    pub(super) async fn registry_for(&self, search: &Search) -> Result<Option<Id>> {
        match (&search.sought.target, &search.pinned_name) {
            (Target::Name(_), Some(name)) => self.registry_of(name.registry()).await.map(Some),
            _ if self.roster().await?.servers.len() == 1 => self.network().await.map(Some),
            _ => Ok(search.sought.pinned.map(|pinned| pinned.registry)),
        }
    }

    async fn run_searches(&self, searches: &[Search]) -> Result<Vec<Option<rows::Entry>>> {
        let (mut found, mut by_registry) = (vec![None; searches.len()], BTreeMap::<Id, Vec<usize>>::new());
        for (place, search) in searches.iter().enumerate() {
            match (self.registry_for(search).await?, &search.sought.target) {
                (Some(registry), _) => by_registry.entry(registry).or_default().push(place),
                (None, &Target::Id(id)) => found[place] = self.search_everywhere(id).await?,
                (None, _) => {}
            }
        }
        for (registry, places) in by_registry {
            let part: Vec<Search> = places.iter().map(|place| searches[*place].clone()).collect();
            for (place, entry) in places.into_iter().zip(self.search_in(registry, &part).await?) {
                found[place] = entry;
            }
        }
        Ok(found)
    }

    /// The entry's signpost only says which registry to ask first, so it can hide nothing.
    async fn search_everywhere(&self, id: Id) -> Result<Option<rows::Entry>> {
        let (network, mut signpost) = (self.network().await?, None);
        if self.roster().await?.registries.len() > 2 {
            let request = |channel: Channel| async move {
                channel.network().whereis(v1::Signpost { log: id.0.to_vec().into(), ..Default::default() }).await
            };
            signpost = self
                .call(Whom::Entry, request)
                .await
                .ok()
                .and_then(|(_, reply)| vinelog_proto::array(&reply.registry).ok().map(Id));
        }
        let (mut asked, mut outcome) = (Vec::new(), Ok(None));
        for is_again in [false, true] {
            let roster = if is_again { self.new_roster().await? } else { self.roster().await? };
            let mut registries: Vec<Id> =
                roster.registries.iter().map(|registry| registry.id).filter(|id| !asked.contains(id)).collect();
            registries.sort_by_key(|registry| (Some(*registry) != signpost, *registry == network));
            for registry in registries {
                let search =
                    Search { sought: Sought { target: Target::Within(registry, id), pinned: None }, pinned_name: None };
                match self.search_in(registry, &[search]).await.map(|mut found| found.remove(0)) {
                    Ok(None) => {}
                    Err(error) if error.kind() == ErrorKind::TryLater => outcome = Err(error),
                    found => return found,
                }
                asked.push(registry);
            }
        }
        outcome
    }

    async fn search_in(&self, registry: Id, searches: &[Search]) -> Result<Vec<Option<rows::Entry>>> {
        match self
            .ask_in(registry, &Question::Find(searches.iter().map(|search| search.sought.clone()).collect()))
            .await
        {
            // Only a signed deletion shows that.
            Err(Error::NotFound(_)) => Err(other_answer()),
            answer => self.judge(searches, &answer?).await,
        }
    }
}

impl From<rows::Entry> for Entry {
    fn from(entry: rows::Entry) -> Self {
        Self { name: entry.name, id: entry.at.id, kind: entry.at.kind }
    }
}

pub(super) fn of_kind(name: &str, found: Option<rows::Entry>, kinds: &[Kind]) -> Result<rows::Entry> {
    let wanted = || kinds.iter().map(Kind::to_string).collect::<Vec<_>>().join(" or ");
    match found {
        Some(entry) if kinds.contains(&entry.at.kind) => Ok(entry),
        Some(other) => {
            Err(Error::NotFound(format!("there is no {} {name}: {} is a {}", wanted(), other.name, other.at.kind)))
        }
        None => {
            let hint = match kinds[0] {
                Kind::Log if name.split('/').any(|level| matches!(level, "#" | "+")) => {
                    "in a pattern, * stands for any text"
                }
                Kind::Log => "`vinelog list` shows your logs, and `vinelog create` makes one",
                Kind::User => "`vinelog user list` shows them with their registries",
                Kind::Group => "`vinelog group list` shows them with their registries",
            };
            Err(Error::NotFound(format!("there is no {} {name}\nhint: {hint}", wanted())))
        }
    }
}

fn stale_copy() -> Error {
    Error::TryLater("no majority of the registry's servers answers, and the copy that does lacks the entry".to_owned())
}
