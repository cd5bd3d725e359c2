//! The shape of an append-only binary tree, whatever its nodes hold.

use std::io;
use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::limits::MAX_LOG_RECORDS;

/// A value that a tree combines upwards.
pub trait Node: Copy {
    /// The parent of two nodes.
    fn join(left: &Self, right: &Self) -> Self;
}

/// The `index`th complete subtree of height `level`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subtree {
    /// Its height; a leaf has 0.
    pub level: u8,
    /// Its place among the subtrees of that height.
    pub index: u64,
}

/// The roots of the complete subtrees that make up a tree, largest first.
#[derive(Debug, Clone, PartialEq, BorshSerialize)]
pub struct Frontier<T> {
    size: u64,
    peaks: Vec<T>,
}

impl Subtree {
    /// The leaves below it.
    pub fn range(self) -> Range<u64> {
        self.index << self.level..(self.index + 1) << self.level
    }

    /// Where those lie in a run that starts at leaf `first`.
    pub(super) fn places_from(self, first: u64) -> Range<usize> {
        (self.range().start - first) as usize..(self.range().end - first) as usize
    }

    /// Its left and right halves.
    pub fn halves(self) -> [Self; 2] {
        [0, 1].map(|side| Self { level: self.level - 1, index: self.index * 2 + side })
    }

    /// The fewest subtrees that make up `range`, from the left.
    pub fn cover(range: Range<u64>) -> impl Iterator<Item = Self> {
        Self::cover_below(range, u8::MAX)
    }

    /// The same, with none higher than `max_level`.
    pub fn cover_below(mut range: Range<u64>, max_level: u8) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let widest = range.end.checked_sub(range.start)?.checked_ilog2()?;
            let level = max_level.min(widest.min(range.start.trailing_zeros()) as u8);
            let subtree = Self { level, index: range.start >> level };
            range.start += 1 << level;
            Some(subtree)
        })
    }
}

impl<T: Node> Frontier<T> {
    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a complete subtree, whose width must divide the size so far.
    pub fn push(&mut self, level: u8, node: T) {
        self.push_with(level, node, |_, _| {});
    }

    /// Adds a complete subtree, and reports it and each subtree that it completes.
    pub fn push_with(&mut self, level: u8, mut node: T, mut completed: impl FnMut(Subtree, T)) {
        assert!(self.size.trailing_zeros() >= level.into(), "a subtree starts at a multiple of its width");
        let mut subtree = Subtree { level, index: self.size >> level };
        completed(subtree, node);
        while subtree.index & 1 == 1 {
            node = T::join(&self.peaks.pop().expect("there is a peak for each bit of the size"), &node);
            subtree = Subtree { level: subtree.level + 1, index: subtree.index / 2 };
            completed(subtree, node);
        }
        self.peaks.push(node);
        self.size += 1 << level;
    }

    /// The root, unless the tree is empty.
    pub fn root(&self) -> Option<T> {
        self.peaks.iter().rev().copied().reduce(|right, left| T::join(&left, &right))
    }

    /// The complete subtrees and their roots, from the left.
    pub fn peaks(&self) -> impl Iterator<Item = (Subtree, T)> {
        Subtree::cover(0..self.size).zip(self.peaks.iter().copied())
    }

    /// The root of `subtree`, if it is one of the peaks.
    pub fn peak(&self, subtree: Subtree) -> Option<T> {
        self.peaks().find_map(|(peak, node)| (peak == subtree).then_some(node))
    }
}

impl<T> Default for Frontier<T> {
    fn default() -> Self {
        Self { size: 0, peaks: Vec::new() }
    }
}

impl<T: BorshDeserialize> BorshDeserialize for Frontier<T> {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        let (size, peaks) = <(u64, Vec<T>)>::deserialize_reader(reader)?;
        if size > MAX_LOG_RECORDS || peaks.len() != size.count_ones() as usize {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frontier has one peak for each bit of its size"));
        }
        Ok(Self { size, peaks })
    }
}
