//! The summary of a batch: enough to add it to a tree without its records.

use std::io;
use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use smallvec::SmallVec;

use super::{BLOCK_LEVEL, Hash, Subtree, TimeSpan, bulk};
use crate::limits::MAX_LOG_RECORDS;
use crate::{Leaf, Leaves};

/// A batch, cut into the fewest complete subtrees that are no larger than a block.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    first: u64,
    end: u64,
    /// A log of single appends has a summary for each record, and a replay decodes them all.
    pieces: SmallVec<[Piece; 1]>,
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
        let (end, leaves) = (first + leaves.count(), leaves.to_vec());
        let hashes = bulk::leaf_hashes(&leaves);
        let piece =
            |subtree: Subtree| Piece::new(&leaves[subtree.places_from(first)], &hashes[subtree.places_from(first)]);
        let pieces = Subtree::cover_below(first..end, BLOCK_LEVEL).map(piece).collect();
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
    pub fn of(leaves: &Leaves) -> Self {
        let leaves = leaves.to_vec();
        Self::new(&leaves, &bulk::leaf_hashes(&leaves))
    }

    fn new(leaves: &[Leaf<'_>], hashes: &[Hash]) -> Self {
        let times = leaves.iter().map(|leaf| TimeSpan::at(leaf.time_ns())).fold(TimeSpan::NONE, TimeSpan::union);
        Self { hash: bulk::root(hashes), times, ordered: leaves.is_sorted_by_key(|leaf| leaf.time_ns()) }
    }
}

impl BorshSerialize for Summary {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        (self.first, self.end, &self.pieces[..]).serialize(writer)
    }
}

impl BorshDeserialize for Summary {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        let ((first, end, count), mut pieces) = (<(u64, u64, u32)>::deserialize_reader(reader)?, SmallVec::new());
        for _ in 0..count {
            pieces.push(Piece::deserialize_reader(reader)?);
        }
        let needed = Subtree::cover_below(first..end, BLOCK_LEVEL).take(pieces.len() + 1);
        if first > end || end > MAX_LOG_RECORDS || needed.count() != pieces.len() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a summary's pieces do not cover its range"));
        }
        Ok(Self { first, end, pieces })
    }
}
