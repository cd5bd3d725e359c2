//! ReDiR, from RFC 7374: finding the provider that succeeds a key, with puts and gets alone. No I/O.
//!
//! Each level of a tree divides the ring into more intervals than the one above, and a node lists the providers in a run
//! of them. A provider is listed where it is the lowest or highest in its interval.

use std::collections::VecDeque;

use crate::Result;

/// Where providers register, and where a first lookup starts.
const START_LEVEL: u32 = 2;
const REMEMBERED_LOOKUPS: usize = 16;
/// Lookups start a level further up or down once this many of those had to go that way.
const MOVES_TO_FOLLOW: usize = 6;

/// The shape of a tree. Positions on the ring have 64 bits.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) branching: u64,
    pub(super) deepest_level: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Node {
    pub(super) level: u32,
    pub(super) number: u64,
}

/// The nodes of one tree.
pub(super) trait Nodes {
    /// What is listed for a provider.
    type Entry;

    /// A node's entries, with their positions, the one to prefer at a position first.
    async fn fetch(&mut self, node: Node) -> Result<Vec<(u64, Self::Entry)>>;

    /// Whether an entry is a provider's. This is asked only of those that would matter.
    async fn counts(&mut self, entry: &Self::Entry) -> Result<bool>;

    /// Lists the provider that is registering.
    async fn store(&mut self, node: Node) -> Result<()>;
}

/// Where lookups start, from where the last ones ended.
pub(super) struct Start {
    level: u32,
    ends: VecDeque<u32>,
}

/// What one node says of a position.
struct Neighbours<E> {
    /// The first provider at or after it.
    successor: Option<(u64, E)>,
    /// Whether its interval has a provider before it, and one after it.
    has_lower: bool,
    has_higher: bool,
}

impl Shape {
    fn node(self, level: u32, position: u64) -> Node {
        Node { level, number: ((u128::from(position) * u128::from(self.branching.pow(level))) >> 64) as u64 }
    }

    /// Lists the provider at `position` in each node that needs it.
    pub(super) async fn register(self, nodes: &mut impl Nodes, position: u64) -> Result<()> {
        // Storing first means that of two providers that register at once, one sees the other.
        nodes.store(self.node(START_LEVEL, position)).await?;
        let at_start = self.others(nodes, START_LEVEL, position).await?;
        let (mut level, mut around) = (START_LEVEL, at_start);
        while level > 0 && around != (true, true) {
            level -= 1;
            nodes.store(self.node(level, position)).await?;
            around = if level > 0 { self.others(nodes, level, position).await? } else { around };
        }
        (level, around) = (START_LEVEL, at_start);
        while level < self.deepest_level && around != (false, false) {
            level += 1;
            around = self.others(nodes, level, position).await?;
            if around != (true, true) {
                nodes.store(self.node(level, position)).await?;
            }
        }
        Ok(())
    }

    /// The first provider at or after `key`, or else the first of all, and the level at which the lookup ended.
    pub(super) async fn lookup<N: Nodes>(
        self,
        nodes: &mut N,
        key: u64,
        mut level: u32,
    ) -> Result<(Option<N::Entry>, u32)> {
        // The best that the nodes so far have listed. Providers may have yet to list themselves in the node below, and
        // going back up from there would never end.
        let (mut cached, mut has_gone_up) = (None::<(u64, N::Entry)>, false);
        loop {
            let entries = nodes.fetch(self.node(level, key)).await?;
            let (before, after): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(position, _)| *position < key);
            let found = self.neighbours(nodes, level, key, &before, after).await?;
            let is_between = found.has_lower && found.has_higher;
            cached = cached.into_iter().chain(found.successor).min_by_key(|(position, _)| *position);
            match cached {
                Some(_) if is_between && !has_gone_up && level < self.deepest_level => level += 1,
                Some((_, provider)) => return Ok((Some(provider), level)),
                None if level > 0 => (level, has_gone_up) = (level - 1, true),
                None => return Ok((first(nodes, before).await?.map(|(_, provider)| provider), level)),
            }
        }
    }

    /// Whether other providers are before and after a position in its interval.
    async fn others(self, nodes: &mut impl Nodes, level: u32, position: u64) -> Result<(bool, bool)> {
        let mut entries = nodes.fetch(self.node(level, position)).await?;
        entries
            .retain(|(other, _)| *other != position && self.node(level + 1, *other) == self.node(level + 1, position));
        let (before, after): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(other, _)| *other < position);
        self.neighbours(nodes, level, position, &before, after).await.map(|found| (found.has_lower, found.has_higher))
    }

    async fn neighbours<N: Nodes>(
        self,
        nodes: &mut N,
        level: u32,
        key: u64,
        before: &[(u64, N::Entry)],
        after: Vec<(u64, N::Entry)>,
    ) -> Result<Neighbours<N::Entry>> {
        let shares_interval = |position: u64| self.node(level + 1, position) == self.node(level + 1, key);
        let (successor, mut has_lower) = (first(nodes, after).await?, false);
        for (_, entry) in before.iter().filter(|(position, _)| shares_interval(*position)) {
            has_lower = has_lower || nodes.counts(entry).await?;
        }
        let has_higher = successor.as_ref().is_some_and(|(position, _)| *position > key && shares_interval(*position));
        Ok(Neighbours { successor, has_lower, has_higher })
    }
}

async fn first<N: Nodes>(nodes: &mut N, mut entries: Vec<(u64, N::Entry)>) -> Result<Option<(u64, N::Entry)>> {
    entries.sort_by_key(|(position, _)| *position);
    for (position, entry) in entries {
        if nodes.counts(&entry).await? {
            return Ok(Some((position, entry)));
        }
    }
    Ok(None)
}

impl Default for Start {
    fn default() -> Self {
        Self { level: START_LEVEL, ends: VecDeque::new() }
    }
}

impl Start {
    pub(super) fn level(&self) -> u32 {
        self.level
    }

    pub(super) fn note_end(&mut self, level: u32) {
        self.ends.push_front(level);
        self.ends.truncate(REMEMBERED_LOOKUPS);
        if level != self.level
            && self.ends.iter().filter(|end| (**end).cmp(&self.level) == level.cmp(&self.level)).count()
                >= MOVES_TO_FOLLOW
        {
            *self =
                Self { level: if level < self.level { self.level - 1 } else { self.level + 1 }, ends: VecDeque::new() };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use futures::FutureExt;

    use super::*;

    /// The tree of the RFC's example: ids of 4 bits, and two intervals in each node.
    const SMALL: Shape = Shape { branching: 2, deepest_level: 3 };

    #[derive(Default)]
    struct Memory {
        nodes: BTreeMap<Node, BTreeSet<u64>>,
        registering: u64,
        impostors: BTreeSet<u64>,
        fetches: u32,
    }

    impl Nodes for Memory {
        type Entry = u64;

        async fn fetch(&mut self, node: Node) -> Result<Vec<(u64, u64)>> {
            self.fetches += 1;
            Ok(self.nodes.get(&node).into_iter().flatten().map(|position| (*position, *position)).collect())
        }

        async fn counts(&mut self, entry: &u64) -> Result<bool> {
            Ok(!self.impostors.contains(entry))
        }

        async fn store(&mut self, node: Node) -> Result<()> {
            self.nodes.entry(node).or_default().insert(self.registering);
            Ok(())
        }
    }

    impl Memory {
        fn register(&mut self, shape: Shape, positions: impl IntoIterator<Item = u64>) {
            for position in positions {
                self.registering = position;
                shape.register(self, position).now_or_never().unwrap().unwrap();
            }
        }

        /// For a small id: its successor, and how many fetches that took.
        fn find(&mut self, id: u64, level: u32) -> (Option<u64>, u32) {
            self.fetches = 0;
            let (found, _) = SMALL.lookup(self, id << 60, level).now_or_never().unwrap().unwrap();
            (found.map(|position| position >> 60), self.fetches)
        }
    }

    #[test]
    fn the_worked_example_of_the_rfc() {
        let mut tree = Memory::default();
        tree.register(SMALL, [2, 3, 7, 4].map(|id| id << 60));
        let listed =
            |(node, ids): (&Node, &BTreeSet<u64>)| (node.level, node.number, ids.iter().map(|id| id >> 60).collect());
        assert_eq!(
            tree.nodes.iter().map(listed).collect::<Vec<_>>(),
            [
                (0, 0, vec![2, 3, 4, 7]),
                (1, 0, vec![2, 3, 4, 7]),
                (2, 0, vec![2, 3]),
                (2, 1, vec![4, 7]),
                (3, 1, vec![3])
            ]
        );
        assert_eq!((tree.find(5, 2), tree.find(5, 3)), ((Some(7), 1), (Some(7), 2)));
        assert_eq!((tree.find(4, 2), tree.find(8, 2)), ((Some(4), 1), (Some(2), 3)));
    }

    #[test]
    fn a_lookup_ends_although_providers_have_yet_to_list_themselves_below() {
        let (mut tree, eighth) = (Memory::default(), 1 << 57);
        // The first was alone, and so stayed at the start level.
        tree.register(SMALL, [(5 << 60) + eighth, 4 << 60]);
        assert_eq!(tree.find(5, 2), (Some(5), 2));
    }

    #[test]
    fn every_key_finds_its_successor_from_every_level_whatever_impostors_have_listed() {
        let shape = Shape { branching: 10, deepest_level: 18 };
        vinelog_testkit::for_seeds(12, |rng| {
            let (mut tree, count) = (Memory::default(), 1 << rng.u32(..10));
            let providers: BTreeSet<u64> = std::iter::repeat_with(|| rng.u64(..)).take(count).collect();
            tree.impostors = std::iter::repeat_with(|| rng.u64(..)).take(50).collect();
            let mut order: Vec<u64> = providers.iter().chain(&tree.impostors).copied().collect();
            for _refresh in 0..4 {
                rng.shuffle(&mut order);
                tree.register(shape, order.iter().copied());
            }
            for key in std::iter::repeat_with(|| rng.u64(..)).take(100).chain([0, u64::MAX, order[0]]) {
                for level in 0..=4 {
                    let found = shape.lookup(&mut tree, key, level).now_or_never().unwrap().unwrap().0;
                    assert_eq!(found.as_ref(), providers.range(key..).next().or(providers.first()));
                }
            }
        });
    }
}
