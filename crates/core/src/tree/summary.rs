//! The summary of a batch: enough to add it to a tree without its records.

use std::io;
use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};

use super::{BLOCK_LEVEL, Frontier, Hash, Subtree, TimeSpan, leaf_hash};
use crate::limits::MAX_LOG_RECORDS;
use crate::{Leaf, Leaves};

/// A batch, cut into the fewest complete subtrees that are no larger than a block.
#[derive(Debug, Clone, PartialEq, BorshSerialize)]
pub struct Summary {
    first: u64,
    end: u64,
    pieces: Vec<Piece>,
}

/// One complete subtree of a batch.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Piece {
    /// Its root.
    pub hash: Hash,
    /// Its earliest and latest times.
    pub times: TimeSpan,
    /// Whether no time in it is earlier than the one before.
    pub ordered: bool,
}

impl Summary {
    /// Hashes records that stand from leaf index `first`.
    pub fn of(first: u64, leaves: &Leaves) -> Self {
        let end = first + leaves.count();
        let mut leaves = leaves.iter();
        let pieces = Subtree::cover_below(first..end, BLOCK_LEVEL)
            .map(|subtree| Piece::of(leaves.by_ref().take(1 << subtree.level)))
            .collect();
        Self { first, end, pieces }
    }

    /// The leaf indexes of the batch.
    pub fn range(&self) -> Range<u64> {
        self.first..self.end
    }

    /// The pieces and where they stand.
    pub fn pieces(&self) -> impl Iterator<Item = (Subtree, &Piece)> {
        Subtree::cover_below(self.range(), BLOCK_LEVEL).zip(&self.pieces)
    }
}

impl Piece {
    /// Hashes the leaves of a complete subtree.
    pub fn of<'a>(leaves: impl Iterator<Item = Leaf<'a>>) -> Self {
        let mut hashes = Frontier::default();
        let (mut times, mut ordered) = (TimeSpan::NONE, true);
        for leaf in leaves {
            hashes.push(0, leaf_hash(leaf.bytes()));
            ordered &= leaf.time_ns() >= times.max;
            times = times.union(TimeSpan::at(leaf.time_ns()));
        }
        Self { hash: hashes.root_hash(), times, ordered }
    }
}

impl BorshDeserialize for Summary {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        let (first, end, pieces) = <(u64, u64, Vec<Piece>)>::deserialize_reader(reader)?;
        let needed = Subtree::cover_below(first..end, BLOCK_LEVEL).take(pieces.len() + 1);
        if first > end || end > MAX_LOG_RECORDS || needed.count() != pieces.len() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a summary's pieces do not cover its range"));
        }
        Ok(Self { first, end, pieces })
    }
}
