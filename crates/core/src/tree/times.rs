//! The time index, which lets a reader check that a server left nothing out of a time range.
//!
//! While a log's times never go back it has no index: the records on either side of an answer prove it complete.
//! From the block in which they first do, a second tree holds each block's earliest and latest time, and checkpoints
//! carry its root. A server then shows which subtrees cannot hold a match.

use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};

use super::{BLOCK_LEVEL, BLOCK_RECORDS, Frontier, Hash, Node, Piece, Subtree};
use crate::{Checkpoint, Invalid};

/// A proof stops being refined at this many nodes. Coarser nodes only make the reader fetch more.
const MAX_PROOF_NODES: usize = 4096;

/// Times from `min` to `max`, both included, in nanoseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct TimeSpan {
    /// The earliest.
    pub min: i64,
    /// The latest.
    pub max: i64,
}

/// A subtree of the time index.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct TimeNode {
    span: TimeSpan,
    /// The hash of the two children; zeros in a leaf.
    children: Hash,
}

/// What a checkpoint says of the time index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct TimeRoot {
    /// The leaf index at which it starts. The records before that are in order.
    pub start: u64,
    /// The hash of its top node.
    pub root: Hash,
}

/// The right edge of a log's time index.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Times {
    /// No time has gone back.
    Ordered {
        /// The time of the last record.
        last_ns: i64,
    },
    /// A time has gone back.
    Indexed {
        /// The first leaf index of the block in which that happened.
        start: u64,
        /// The whole blocks since.
        blocks: Frontier<TimeNode>,
        /// The block that is still filling.
        open: Option<TimeSpan>,
    },
}

/// The whole time index as subtrees from the left, each a height and a node: small ones near the times asked for.
#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct TimeProof(pub Vec<(u8, TimeNode)>);

impl TimeSpan {
    /// Every time.
    pub const ALL: Self = Self { min: i64::MIN, max: i64::MAX };
    /// No time.
    pub const NONE: Self = Self { min: i64::MAX, max: i64::MIN };

    /// One time.
    pub fn at(time_ns: i64) -> Self {
        Self { min: time_ns, max: time_ns }
    }

    /// The shortest span that holds both.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// Whether some time is in both.
    pub fn overlaps(self, other: Self) -> bool {
        self.min.max(other.min) <= self.max.min(other.max)
    }
}

impl TimeNode {
    fn leaf(span: TimeSpan) -> Self {
        Self { span, children: [0; 32] }
    }
}

impl Node for TimeNode {
    fn join(left: &Self, right: &Self) -> Self {
        Self { span: left.span.union(right.span), children: crate::sha256(&crate::encode(&(left, right))) }
    }
}

impl Default for Times {
    fn default() -> Self {
        Self::Ordered { last_ns: i64::MIN }
    }
}

impl Times {
    pub(super) fn push(&mut self, subtree: Subtree, piece: &Piece, completed: impl FnMut(Subtree, TimeNode)) {
        let range = subtree.range();
        if let Self::Ordered { last_ns } = self {
            if piece.ordered && piece.times.min >= *last_ns {
                *last_ns = piece.times.max;
                return;
            }
            // The earlier times of this block were not kept, so it stands for every time.
            let start = range.start - range.start % BLOCK_RECORDS;
            *self = Self::Indexed { start, blocks: Frontier::default(), open: Some(TimeSpan::ALL) };
        }
        if let Self::Indexed { blocks, open, .. } = self {
            let span = open.take().unwrap_or(TimeSpan::NONE).union(piece.times);
            if range.end.is_multiple_of(BLOCK_RECORDS) {
                blocks.push_with(0, TimeNode::leaf(span), completed);
            } else {
                *open = Some(span);
            }
        }
    }

    pub(super) fn root(&self) -> Option<TimeRoot> {
        let Self::Indexed { start, blocks, open } = self else { return None };
        let mut blocks = blocks.clone();
        open.iter().for_each(|span| blocks.push(0, TimeNode::leaf(*span)));
        Some(TimeRoot { start: *start, root: root_hash(&blocks) })
    }

    /// Whether the index has the shape that a log of `size` gives it.
    pub(super) fn fits(&self, size: u64) -> bool {
        let Self::Indexed { start, blocks, open } = self else { return true };
        start.is_multiple_of(BLOCK_RECORDS)
            && size.checked_sub(*start).is_some_and(|indexed| indexed >> BLOCK_LEVEL == blocks.size())
            && open.is_none() == size.is_multiple_of(BLOCK_RECORDS)
    }

    /// The node of `subtree`, if it is on the edge.
    pub fn peak(&self, subtree: Subtree) -> Option<TimeNode> {
        let Self::Indexed { blocks, .. } = self else { return None };
        blocks.peak(subtree)
    }

    /// Shows where records from leaf index `from` on may have a time in `wanted`. `node` gives completed nodes.
    pub fn prove<E>(
        &self,
        from: u64,
        wanted: TimeSpan,
        mut node: impl FnMut(Subtree) -> Result<TimeNode, E>,
    ) -> Result<TimeProof, E> {
        let Self::Indexed { start, blocks, open } = self else { return Ok(TimeProof::default()) };
        let mut nodes: Vec<(Subtree, TimeNode)> = blocks.peaks().collect();
        let mut room = MAX_PROOF_NODES - nodes.len() - 1;
        // Splitting one level at a time spreads the bound evenly over the log.
        for level in (1..=nodes.first().map_or(0, |(subtree, _)| subtree.level)).rev() {
            for (subtree, found) in std::mem::take(&mut nodes) {
                let straddles = found.span.overlaps(wanted) && found.span.union(wanted) != wanted;
                if subtree.level == level && straddles && records(*start, subtree).end > from && room > 0 {
                    room -= 1;
                    for half in subtree.halves() {
                        nodes.push((half, node(half)?));
                    }
                } else {
                    nodes.push((subtree, found));
                }
            }
        }
        let nodes = nodes.into_iter().map(|(subtree, node)| (subtree.level, node));
        Ok(TimeProof(nodes.chain(open.map(|span| (0, TimeNode::leaf(span)))).collect()))
    }
}

impl TimeProof {
    /// Checks the proof, and returns the runs of leaf indexes outside which the indexed part of the log has no time
    /// in `wanted`.
    pub fn check(&self, checkpoint: &Checkpoint, wanted: TimeSpan) -> Result<Vec<Range<u64>>, Invalid> {
        let wrong = Invalid::Content("the time index is not the one that the writer signed");
        let Some(TimeRoot { start, root }) = checkpoint.times else { return Ok(Vec::new()) };
        let block_count = checkpoint.size.saturating_sub(start).div_ceil(BLOCK_RECORDS);
        let mut blocks = Frontier::default();
        let mut runs: Vec<Range<u64>> = Vec::new();
        for &(level, node) in &self.0 {
            let width = 1_u64.checked_shl(level.into()).ok_or(wrong.clone())?;
            if !blocks.size().is_multiple_of(width) || width > block_count - blocks.size() {
                return Err(wrong);
            }
            let run = records(start, Subtree { level, index: blocks.size() >> level });
            blocks.push(level, node);
            if node.span.overlaps(wanted) {
                let end = run.end.min(checkpoint.size);
                match runs.last_mut() {
                    Some(last) if last.end == run.start => last.end = end,
                    _ => runs.push(run.start..end),
                }
            }
        }
        if blocks.size() == block_count && root_hash(&blocks) == root { Ok(runs) } else { Err(wrong) }
    }
}

/// The leaf indexes below a subtree of the index that starts at `start`.
fn records(start: u64, subtree: Subtree) -> Range<u64> {
    let blocks = subtree.range();
    start + blocks.start * BLOCK_RECORDS..start + blocks.end * BLOCK_RECORDS
}

fn root_hash(blocks: &Frontier<TimeNode>) -> Hash {
    crate::sha256(&crate::encode(&blocks.root().unwrap_or(TimeNode::leaf(TimeSpan::NONE))))
}
