//! What is stored, in the order of its expiry: a B-tree in which each subtree knows how high it would fill the disk.
//!
//! Let new data arrive at a steady rate from time 0. The *level* at a time is that data, and all that has not expired by
//! then. It rises between expiries and falls at them, so it peaks just before one.
//!
//! Nodes are split but never merged: all of them empty out within the longest TTL.

use std::ops::Range;

const MAX_HOLDS: usize = 32;
const MAX_BRANCHES: usize = 16;

pub(crate) struct Timeline {
    root: Node,
    rate: Rate,
}

/// So many bytes in so many milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Rate {
    pub(crate) bytes: u64,
    pub(crate) per_ms: u64,
}

/// Bytes that are stored until some time.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hold {
    pub(crate) until_ms: u64,
    pub(crate) account: u32,
    pub(crate) bytes: u32,
}

enum Node {
    Leaf(Vec<Hold>),
    Fork(Vec<Branch>),
}

/// A subtree that is not empty.
struct Branch {
    first_ms: u64,
    last: Hold,
    tally: Tally,
    node: Node,
}

/// Of some holds, as if there were no others.
#[derive(Clone, Copy, Default)]
struct Tally {
    bytes: u64,
    /// The highest level, in bytes times `Rate::per_ms`.
    peak: u128,
}

impl Timeline {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { root: Node::Leaf(Vec::new()), rate }
    }

    pub(crate) fn insert(&mut self, hold: Hold) {
        if let Some(upper) = self.root.insert(hold, self.rate) {
            let lower = std::mem::replace(&mut self.root, Node::Leaf(Vec::new()));
            self.root = Node::Fork(vec![Branch::of(lower, self.rate), Branch::of(upper, self.rate)]);
        }
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, hold: Hold) -> bool {
        let was_there = self.root.remove(hold, self.rate);
        self.lower_root();
        was_there
    }

    /// Removes all that is held until `now_ms` or less, and tells of each.
    pub(crate) fn expire(&mut self, now_ms: u64, mut expired: impl FnMut(Hold)) {
        self.root.expire(now_ms, self.rate, &mut expired);
        self.lower_root();
    }

    /// The most that would be stored at any time in `during`, with new data arriving from its start.
    pub(crate) fn peak_bytes(&self, during: Range<u64>) -> u64 {
        let mut tally = Tally { bytes: 0, peak: self.rate.level(0, during.end) };
        self.root.climb(&during, self.rate, &mut tally);
        let peak = (tally.peak - self.rate.level(0, during.start)).div_ceil(self.rate.per_ms.into());
        peak.try_into().unwrap_or(u64::MAX)
    }

    fn lower_root(&mut self) {
        while let Node::Fork(branches) = &mut self.root
            && branches.len() <= 1
        {
            self.root = branches.pop().map_or(Node::Leaf(Vec::new()), |only| only.node);
        }
    }
}

impl Node {
    /// Returns the upper half, if it had to split.
    fn insert(&mut self, hold: Hold, rate: Rate) -> Option<Self> {
        match self {
            Self::Leaf(holds) => {
                holds.insert(holds.partition_point(|other| *other < hold), hold);
                split(holds, MAX_HOLDS).map(Self::Leaf)
            }
            Self::Fork(branches) => {
                let at = branches.partition_point(|branch| branch.last < hold).min(branches.len() - 1);
                if let Some(upper) = branches[at].node.insert(hold, rate) {
                    branches.insert(at + 1, Branch::of(upper, rate));
                }
                renew(branches, at, rate);
                split(branches, MAX_BRANCHES).map(Self::Fork)
            }
        }
    }

    fn remove(&mut self, hold: Hold, rate: Rate) -> bool {
        match self {
            Self::Leaf(holds) => {
                let was_there = holds.binary_search(&hold).map(|at| holds.remove(at)).is_ok();
                holds.shrink_to(4 * holds.len());
                was_there
            }
            Self::Fork(branches) => {
                let at = branches.partition_point(|branch| branch.last < hold).min(branches.len() - 1);
                let was_there = branches[at].node.remove(hold, rate);
                renew(branches, at, rate);
                was_there
            }
        }
    }

    fn expire(&mut self, now_ms: u64, rate: Rate, expired: &mut impl FnMut(Hold)) {
        match self {
            Self::Leaf(holds) => holds.drain(..holds.partition_point(|hold| hold.until_ms <= now_ms)).for_each(expired),
            Self::Fork(branches) => {
                while let Some(first) = branches.first_mut().filter(|first| first.first_ms <= now_ms) {
                    first.node.expire(now_ms, rate, expired);
                    renew(branches, 0, rate);
                }
            }
        }
    }

    /// Adds to `later`, from the last hold back, those that outlast the start of `during`.
    fn climb(&self, during: &Range<u64>, rate: Rate, later: &mut Tally) {
        match self {
            Self::Leaf(holds) => {
                for hold in holds.iter().rev().take_while(|hold| hold.until_ms > during.start) {
                    later.prepend(rate.tally(hold.bytes.into(), hold.until_ms.min(during.end)), rate);
                }
            }
            Self::Fork(branches) => {
                for branch in branches.iter().rev().take_while(|branch| branch.last.until_ms > during.start) {
                    if branch.first_ms >= during.end {
                        later.prepend(rate.tally(branch.tally.bytes, during.end), rate);
                    } else if branch.first_ms > during.start && branch.last.until_ms <= during.end {
                        later.prepend(branch.tally, rate);
                    } else {
                        branch.node.climb(during, rate, later);
                    }
                }
            }
        }
    }

    /// Its first expiry and its last hold, unless it is empty.
    fn ends(&self) -> Option<(u64, Hold)> {
        match self {
            Self::Leaf(holds) => Some((holds.first()?.until_ms, *holds.last()?)),
            Self::Fork(branches) => Some((branches.first()?.first_ms, branches.last()?.last)),
        }
    }

    fn tally(&self, rate: Rate) -> Tally {
        let mut tally = Tally::default();
        self.climb(&(0..u64::MAX), rate, &mut tally);
        tally
    }
}

impl Branch {
    fn of(node: Node, rate: Rate) -> Self {
        let (first_ms, last) = node.ends().unwrap_or_default();
        Self { first_ms, last, tally: node.tally(rate), node }
    }
}

impl Tally {
    fn prepend(&mut self, earlier: Self, rate: Rate) {
        self.peak = self.peak.max(earlier.peak + rate.level(self.bytes, 0));
        self.bytes += earlier.bytes;
    }
}

impl Rate {
    fn level(self, stored_bytes: u64, at_ms: u64) -> u128 {
        u128::from(stored_bytes) * u128::from(self.per_ms) + u128::from(at_ms) * u128::from(self.bytes)
    }

    fn tally(self, bytes: u64, until_ms: u64) -> Tally {
        Tally { bytes, peak: self.level(bytes, until_ms) }
    }
}

/// Brings a branch in line with its node, or drops it if that is empty.
fn renew(branches: &mut Vec<Branch>, at: usize, rate: Rate) {
    let branch = &mut branches[at];
    match branch.node.ends() {
        Some(ends) => ((branch.first_ms, branch.last), branch.tally) = (ends, branch.node.tally(rate)),
        None => drop(branches.remove(at)),
    }
}

fn split<T>(items: &mut Vec<T>, most: usize) -> Option<Vec<T>> {
    let upper = (items.len() >= most).then(|| items.split_off(most / 2))?;
    // Most expiries come after all others, so the lower half is unlikely to grow.
    items.shrink_to_fit();
    Some(upper)
}
