//! The RFC 6962 tree over a log's records, and the time index that grows beside it.

mod bulk;
mod frontier;
mod proof;
mod summary;
mod times;

use borsh::{BorshDeserialize, BorshSerialize};

pub(crate) use bulk::hash_each;
pub use frontier::{Frontier, Node, Subtree};
pub use proof::{
    Hashes, check_consistency, check_inclusion, check_range, inclusion_from_range, prove_consistency, prove_range,
};
pub use summary::{Piece, Summary};
pub use times::{TimeNode, TimeProof, TimeRoot, TimeSpan, Times};

use crate::Checkpoint;

/// A SHA-256 hash.
pub type Hash = [u8; 32];

/// The height of a block: the unit in which batches are summarised and times are indexed.
pub const BLOCK_LEVEL: u8 = 8;
/// The records in a block.
pub const BLOCK_RECORDS: u64 = 1 << BLOCK_LEVEL;

/// All that one needs to extend a log and to state its checkpoint. Its size grows with the logarithm of the log's.
#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Tree {
    /// The right edge of the RFC 6962 tree.
    pub hashes: Frontier<Hash>,
    /// The right edge of the time index.
    pub times: Times,
}

/// A node that [`Tree::extend_with`] completed, for a server to keep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Completed {
    /// A subtree of a block or more.
    Hash(Subtree, Hash),
    /// A subtree of the time index.
    Time(Subtree, TimeNode),
}

impl Tree {
    /// The number of records.
    pub fn size(&self) -> u64 {
        self.hashes.size()
    }

    /// Adds a batch, which must start where the tree ends.
    pub fn extend(&mut self, batch: &Summary) {
        self.extend_with(batch, |_| {});
    }

    /// Adds a batch, and reports the nodes that it completes.
    pub fn extend_with(&mut self, batch: &Summary, mut completed: impl FnMut(Completed)) {
        assert_eq!(batch.range().start, self.size(), "a batch starts where the tree ends");
        for (subtree, piece) in batch.pieces() {
            self.hashes.push_with(subtree.level, piece.hash, |subtree, hash| {
                if subtree.level >= BLOCK_LEVEL {
                    completed(Completed::Hash(subtree, hash));
                }
            });
            self.times.push(subtree, piece, |subtree, node| completed(Completed::Time(subtree, node)));
        }
    }

    /// The checkpoint at this size.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { size: self.size(), root: self.hashes.root_hash(), times: self.times.root() }
    }

    /// Whether a tree that came from elsewhere is the one behind `checkpoint`, and can be extended. The last time of
    /// an ordered log is not covered: only its last record shows that.
    #[must_use]
    pub fn matches(&self, checkpoint: &Checkpoint) -> bool {
        self.times.fits(self.size()) && self.checkpoint() == *checkpoint
    }
}

/// The RFC 6962 hash of a leaf.
pub fn leaf_hash(leaf: &[u8]) -> Hash {
    tlog_tiles::record_hash(leaf).0
}

impl Node for Hash {
    fn join(left: &Self, right: &Self) -> Self {
        tlog_tiles::node_hash(tlog_tiles::Hash(*left), tlog_tiles::Hash(*right)).0
    }
}

impl Frontier<Hash> {
    /// The RFC 6962 root.
    pub fn root_hash(&self) -> Hash {
        self.root().unwrap_or(tlog_tiles::EMPTY_HASH.0)
    }
}
