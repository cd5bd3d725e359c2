//! Groups, and who is in them.

use std::collections::HashSet;

use vinelog_core::LogId;
use vinelog_registry::limits::MAX_NAMES_AT_ONCE;
use vinelog_registry::{GV, Id, Kind, Op, Question, Ref, Role, Sought, Target, rows};

use super::Entry;
use super::find::of_kind;
use crate::{Client, Error, Result};

const PRINCIPALS: [Kind; 2] = [Kind::User, Kind::Group];

/// A user or group on one of a group's lists.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Member {
    /// Who.
    pub entry: Entry,
    /// A user's contact address. A service is a group whose members have these.
    pub contact: Option<String>,
}

impl Client {
    /// Makes a group that this user owns. A group in `gv` is a registry.
    pub async fn create_group(&self, name: &str) -> Result<Entry> {
        let name = self.parse_name(name)?;
        if name.is_in(GV) {
            return self.create_registry(name.as_str()).await;
        }
        let registry = self.find_registry(Some(name.registry())).await?;
        let id = self
            .create_entry(&name, Kind::Group, registry, Op::CreateGroup { registry, name: name.to_string() })
            .await?;
        Ok(Entry { name: name.to_string(), id, kind: Kind::Group })
    }

    /// Deletes a group, and so ends all that was shared with it.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        self.delete_entry(&self.find(name, &[Kind::Group]).await?).await
    }

    /// Adds users and groups to one of a group's lists: all of them, or none.
    pub async fn add_to_group(&self, group: &str, role: Role, names: &[impl AsRef<str>]) -> Result<()> {
        let (group, members) = (self.find(group, &[Kind::Group]).await?.at, self.find_principals(names).await?);
        self.submit(Op::Add { group, role, members }, "added to the group").await.map(drop)
    }

    /// Removes them: all of them, or none. One that another registry has deleted is given by its id.
    pub async fn remove_from_group(&self, group: &str, role: Role, names: &[impl AsRef<str>]) -> Result<()> {
        let (group, mut members) = (self.find(group, &[Kind::Group]).await?.at, Vec::new());
        let mut names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        let ids: HashSet<Id> = names.iter().filter_map(|name| name.parse::<LogId>().ok()).map(Id::from).collect();
        if !ids.is_empty() {
            let take = |page: &super::Proven| {
                page.read(|view| view.all(rows::edges(&group, role))).map(|page| members.extend(page))
            };
            self.ask_pages(|from| Question::List { group, role, from }, take).await?;
            members.retain(|at| ids.contains(&at.id));
            names.retain(|name| !name.parse::<LogId>().is_ok_and(|id| members.iter().any(|at| at.id == id.into())));
        }
        let named = self.find_principals(&names).await?;
        members.retain(|at| !named.contains(at));
        members.extend(named);
        self.submit(Op::Remove { group, role, members }, "removed from the group").await.map(drop)
    }

    /// Whether a user or group is a member, directly or through nested groups. If that cannot be found out, it is an
    /// error and never `false`.
    pub async fn group_has(&self, group: &str, member: &str) -> Result<bool> {
        let searches = [self.search(group)?, self.search(member)?];
        let question = Question::Has { group: searches[0].sought.clone(), member: searches[1].sought.clone() };
        let registry = match self.registry_for(&searches[0]).await? {
            Some(registry) => registry,
            None => self.find(group, &[Kind::Group]).await?.at.registry,
        };
        let answer = self.ask_in(registry, &question).await?;
        let mut found = self.judge(&searches, &answer).await?;
        let group = of_kind(group, found.remove(0), &[Kind::Group])?.at;
        let member = of_kind(member, found.remove(0), &PRINCIPALS)?.at;
        answer.read(|view| view.holds(&member, &group, Role::Member))
    }

    /// The same for entries that are known. A deleted user is no member.
    pub(crate) async fn has_member(&self, group: Ref, user: Ref) -> Result<bool> {
        let sought = |at| Sought { target: Target::At(at), pinned: None };
        let answer = self.ask_in(group.registry, &Question::Has { group: sought(group), member: sought(user) }).await?;
        answer.read(|view| Ok(view.entry(&user)?.is_some() && view.holds(&user, &group, Role::Member)?))
    }

    /// The users and groups that are on one of a group's lists, by name.
    pub async fn members(&self, group: &str, role: Role) -> Result<Vec<Member>> {
        Ok(by_name(self.list_of(self.find(group, &[Kind::Group]).await?.at, role).await?))
    }

    /// The users who are on one of a group's lists or in the groups on it, at any depth, by name.
    pub async fn all_members(&self, group: &str, role: Role) -> Result<Vec<Member>> {
        let mut queue = vec![(self.find(group, &[Kind::Group]).await?.at, role)];
        let (mut met, mut users) = (HashSet::new(), Vec::new());
        while let Some((group, role)) = queue.pop() {
            for (at, member) in self.list_of(group, role).await?.into_iter().filter(|(at, _)| met.insert(*at)) {
                if at.kind == Kind::Group { queue.push((at, Role::Member)) } else { users.push((at, member)) }
            }
        }
        Ok(by_name(users))
    }

    /// Users and groups, each once, in the order given.
    pub(super) async fn find_principals(&self, names: &[impl AsRef<str>]) -> Result<Vec<Ref>> {
        if names.len() > MAX_NAMES_AT_ONCE {
            return Err(Error::BadInput(format!(
                "one change takes up to {MAX_NAMES_AT_ONCE} names\nhint: give them in parts"
            )));
        }
        let mut met = HashSet::new();
        Ok(self
            .find_all(names, &PRINCIPALS)
            .await?
            .into_iter()
            .map(|entry| entry.at)
            .filter(|at| met.insert(*at))
            .collect())
    }

    async fn list_of(&self, group: Ref, role: Role) -> Result<Vec<(Ref, Member)>> {
        let mut members = Vec::new();
        let take = |page: &super::Proven| {
            page.read(|view| {
                for at in view.all(rows::edges(&group, role))? {
                    let contact = view.peek(rows::contact(&at))?.filter(|contact| !contact.is_empty());
                    members.extend(view.entry(&at)?.map(|entry| (at, Member { entry: entry.into(), contact })));
                }
                Ok(())
            })
        };
        self.ask_pages(|from| Question::List { group, role, from }, take).await?;
        Ok(members)
    }
}

fn by_name(members: Vec<(Ref, Member)>) -> Vec<Member> {
    let mut members: Vec<Member> = members.into_iter().map(|(_, member)| member).collect();
    members.sort_by_cached_key(|member| member.entry.name.to_lowercase());
    members
}
