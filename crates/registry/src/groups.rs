//! Searching through nested groups, which may span registries and form cycles.
//!
//! A user may be in thousands of groups, and a group may hold thousands. So the search goes up from the member and down
//! from the groups in turns, with a growing budget, and costs little if either way is short.

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet, VecDeque};

use crate::limits::MAX_SEARCHED_ROWS;
use crate::{Id, Kind, Ref, Refusal, Result, Role, View, rows};

const FIRST_BUDGET_ROWS: usize = 256;

/// How a search ended.
enum Search {
    /// The member, the groups between, and the target.
    Found(Vec<Ref>),
    Absent,
    /// It is absent from all that could be read.
    Blind(Refusal),
    OverBudget,
}

/// A walk that meets each entry once, and remembers from where.
pub(crate) struct Walk {
    came_from: HashMap<Ref, Option<Ref>>,
    queue: VecDeque<Ref>,
    blind: Option<Refusal>,
}

impl View<'_> {
    /// Whether `member` is on one of a group's lists, or in a group that is. The way there is cited.
    pub fn holds(&self, member: &Ref, group: &Ref, role: Role) -> Result<bool> {
        if self.get(rows::edges(group, role).and(member))?.is_some() {
            return Ok(true);
        }
        if role == Role::Member && member != group {
            return Ok(self.reach(member, &[*group])?.is_some());
        }
        let listed = self.scan(&rows::edges(group, role).and(&Kind::Group), &[], MAX_SEARCHED_ROWS)?;
        let Some(through) = self.reach(member, &listed.iter().map(|row| row.value).collect::<Vec<_>>())? else {
            return Ok(false);
        };
        Ok(self.get(rows::edges(group, role).and(&through))?.is_some())
    }

    /// Whether `user` administers a registry.
    pub fn administers(&self, user: &Ref, registry: Id) -> Result<bool> {
        self.holds(user, &self.group_of(registry), Role::Owner)
    }

    /// One of `targets` that `member` is, or is in. The way there is cited.
    pub(crate) fn reach(&self, member: &Ref, targets: &[Ref]) -> Result<Option<Ref>> {
        if targets.contains(member) {
            return Ok(Some(*member));
        }
        let groups: HashSet<Ref> = targets.iter().filter(|target| target.kind == Kind::Group).copied().collect();
        let mut budget = FIRST_BUDGET_ROWS;
        while budget <= MAX_SEARCHED_ROWS {
            let search = match self.up(member, &groups, budget) {
                // The registry that could not be read may have nothing to do with these groups.
                Search::Blind(_) | Search::OverBudget => self.down(member, &groups, budget),
                search => search,
            };
            match search {
                Search::Found(path) => return self.cite_path(&path).map(|()| path.last().copied()),
                Search::Absent => return Ok(None),
                Search::Blind(unknown) => return Err(unknown),
                Search::OverBudget => budget *= 8,
            }
        }
        Err(too_many())
    }

    /// Meets all that the walk's groups hold, at any depth.
    pub(crate) fn expand(&self, walk: &mut Walk) -> Result<()> {
        let mut budget = MAX_SEARCHED_ROWS;
        while let Some(group) = walk.queue.pop_front() {
            if group.kind == Kind::Group {
                let members = self.scan(&rows::edges(&group, Role::Member), &[], budget + 1)?;
                budget = budget.checked_sub(members.len()).ok_or_else(too_many)?;
                members.iter().for_each(|row| walk.meet(row.value, group));
            }
        }
        Ok(())
    }

    /// Cites each step from a member up to the groups that hold it.
    pub(crate) fn cite_path(&self, path: &[Ref]) -> Result<()> {
        path.windows(2).try_for_each(|step| self.get(rows::edges(&step[1], Role::Member).and(&step[0])).map(drop))
    }

    fn up(&self, member: &Ref, groups: &HashSet<Ref>, mut budget: usize) -> Search {
        let mut walk = Walk::from([*member]);
        let mut registries: Vec<Id> =
            groups.iter().map(|group| group.registry).collect::<HashSet<_>>().into_iter().collect();
        for at in 0.. {
            let Some(registry) = registries.get(at) else { break };
            let neighbours = walk.or_blind(self.scan(&rows::neighbours(*registry), &[], usize::MAX));
            let new: Vec<Id> = neighbours.iter().map(|row| row.value).filter(|id| !registries.contains(id)).collect();
            registries.extend(new);
        }
        while let Some(entry) = walk.queue.pop_front() {
            for registry in &registries {
                let parents = walk.or_blind(self.scan(&rows::parents(*registry, &entry, Role::Member), &[], budget));
                for parent in &parents {
                    walk.meet(parent.value, entry);
                    if groups.contains(&parent.value) {
                        return Search::Found(walk.back_from(parent.value).into_iter().rev().collect());
                    }
                }
                let Some(left) = budget.checked_sub(parents.len() + 1) else { return Search::OverBudget };
                budget = left;
            }
        }
        walk.blind.map_or(Search::Absent, Search::Blind)
    }

    fn down(&self, member: &Ref, groups: &HashSet<Ref>, mut budget: usize) -> Search {
        let mut walk = Walk::from(groups.iter().copied());
        while let Some(group) = walk.queue.pop_front() {
            if walk.or_blind(self.peek(rows::edges(&group, Role::Member).and(member))).is_some() {
                return Search::Found([*member].into_iter().chain(walk.back_from(group)).collect());
            }
            let nested = walk.or_blind(self.scan(&rows::edges(&group, Role::Member).and(&Kind::Group), &[], budget));
            nested.iter().for_each(|row| walk.meet(row.value, group));
            let Some(left) = budget.checked_sub(nested.len() + 1) else { return Search::OverBudget };
            budget = left;
        }
        walk.blind.map_or(Search::Absent, Search::Blind)
    }
}

impl Walk {
    pub(crate) fn from(starts: impl IntoIterator<Item = Ref>) -> Self {
        let came_from: HashMap<Ref, Option<Ref>> = starts.into_iter().map(|start| (start, None)).collect();
        Self { queue: came_from.keys().copied().collect(), came_from, blind: None }
    }

    pub(crate) fn met(&self) -> impl Iterator<Item = &Ref> {
        self.came_from.keys()
    }

    /// The entries from `end` back to where the walk started.
    pub(crate) fn back_from(&self, end: Ref) -> Vec<Ref> {
        std::iter::successors(Some(end), |entry| *self.came_from.get(entry)?).collect()
    }

    fn meet(&mut self, entry: Ref, from: Ref) {
        if let Slot::Vacant(slot) = self.came_from.entry(entry) {
            slot.insert(Some(from));
            self.queue.push_back(entry);
        }
    }

    /// Another way may still lead there, so the walk goes on past what it cannot read.
    fn or_blind<T: Default>(&mut self, read: Result<T>) -> T {
        read.map_err(|unknown| self.blind = Some(unknown)).unwrap_or_default()
    }
}

fn too_many() -> Refusal {
    Refusal::Unknown(format!("the groups to search have more than {MAX_SEARCHED_ROWS} entries"))
}
