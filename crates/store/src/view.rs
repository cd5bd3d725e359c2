//! Reading: records, and the proofs that go with them.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLockReadGuard;
use vinelog_core::tree::{
    self, BLOCK_LEVEL, Completed, Frontier, Hash, Hashes, Node, Piece, Subtree, TimeNode, TimeProof, TimeSpan, Tree,
};
use vinelog_core::{Invalid, Leaves, SignedCheckpoint};

use crate::format::{Extent, RECORDS_OFFSET};
use crate::log::{Cut, Tip};
use crate::{Log, Store, StoreError};

/// A chunk takes whole batches until it is this long.
pub(crate) const CHUNK_BYTES: u64 = 256 << 10;

/// One log at one moment. Trimming waits for it, so it should be dropped soon, and a thread should hold only one.
pub struct View<'a> {
    pub(crate) store: &'a Store,
    pub(crate) log: &'a Log,
    pub(crate) tip: Tip,
    pub(crate) cut: Arc<Cut>,
    /// The batches at the ends of the last chunk, from which the ends of its proof are hashed.
    edges: RefCell<Vec<Batch>>,
    _guard: RwLockReadGuard<'a, ()>,
}

/// A run of records and its range proof.
#[derive(Debug)]
pub struct Chunk {
    /// The records.
    pub leaves: Leaves,
    /// See [`tree::check_range`].
    pub proof: Vec<Hash>,
}

/// A batch as it was read.
#[derive(Clone)]
pub(crate) struct Batch {
    range: Range<u64>,
    leaves: Leaves,
    /// The pieces that no longer have their hash.
    damaged: Vec<Range<u64>>,
}

impl Store {
    /// Starts reading a log.
    pub fn view<'a>(&'a self, log: &'a Log) -> Result<View<'a>, StoreError> {
        let view = self.any_view(log)?;
        if view.tip.tree.size() != view.tip.head.checkpoint.size || log.state.lock().is_rewinding {
            return Err(StoreError::Severed(view.tip.tree.size()));
        }
        Ok(view)
    }

    /// Starts reading a log as it was at an earlier tip, unless that has been trimmed or rewound.
    pub fn view_at<'a>(&'a self, log: &'a Log, tip: Tip) -> Result<View<'a>, StoreError> {
        let view = self.view(log)?;
        if tip.life != view.tip.life || tip.tree.size() < view.cut.first {
            return Err(StoreError::Conflict { size: view.tip.tree.size() });
        }
        Ok(View { tip, ..view })
    }

    /// A view even of a log whose tree falls short of its head.
    pub(crate) fn any_view<'a>(&'a self, log: &'a Log) -> Result<View<'a>, StoreError> {
        let guard = self.views.read();
        let state = log.state.lock();
        if state.deleted {
            return Err(StoreError::Deleted);
        }
        let (tip, cut) = (state.tip.clone(), log.cut(&state));
        Ok(View { store: self, log, tip, cut, edges: RefCell::default(), _guard: guard })
    }
}

impl View<'_> {
    /// The newest checkpoint.
    pub fn head(&self) -> SignedCheckpoint {
        self.tip.head
    }

    /// The tree behind the newest checkpoint.
    pub fn tree(&self) -> &Tree {
        &self.tip.tree
    }

    /// The oldest leaf index that is kept.
    pub fn first(&self) -> u64 {
        self.cut.first
    }

    /// Whether the log had later batches, which damage has cut off.
    pub fn is_severed(&self) -> bool {
        self.tip.severed
    }

    /// The proof that size `new` extends size `old`, unless trimming has taken what it needs.
    pub fn consistency(&self, old: u64, new: u64) -> Result<Option<Vec<Hash>>, StoreError> {
        self.check_size(new)?;
        match tree::prove_consistency(self, old, new) {
            Err(StoreError::Trimmed { .. }) => Ok(None),
            proof => proof.map(Some),
        }
    }

    /// At least one record from the start of `range`, with the proof that they are in the tree of `size`.
    pub fn read(&self, range: Range<u64>, size: u64) -> Result<Chunk, StoreError> {
        self.check_size(size)?;
        if range.is_empty() || range.end > size {
            return Err(Invalid::Content("the range is not within the tree").into());
        }
        if range.start < self.cut.first {
            return Err(StoreError::Trimmed { first: self.cut.first });
        }
        let bytes = std::cell::Cell::new(0);
        let extents = self.extents(range.start, |extent| {
            bytes.set(bytes.get() + extent.place.records_bytes());
            // A proof that ends with a block needs no look at the batches beyond, of which there may be hundreds.
            let ends_block = extent.range().end.is_multiple_of(1 << BLOCK_LEVEL);
            extent.range().end >= range.end || bytes.get() >= if ends_block { CHUNK_BYTES * 3 / 4 } else { CHUNK_BYTES }
        })?;
        let batches = self.load(&extents)?;
        let (mut runs, mut end) = (Vec::with_capacity(batches.len()), range.start);
        self.edges.replace(vec![batches[0].clone(), batches[batches.len() - 1].clone()]);
        for batch in batches {
            let batch_end = batch.range.end;
            match batch.whole_from(end, range.end) {
                Ok(run) => {
                    end += run.count();
                    runs.push(run);
                }
                Err(error) if runs.is_empty() => return Err(error),
                Err(_) => break,
            }
            if end < batch_end {
                break;
            }
        }
        Ok(Chunk { leaves: Leaves::concat(runs), proof: tree::prove_range(self, range.start..end, size)? })
    }

    /// Where the records from leaf index `from` on may have a time in `wanted`: a run of the part of the log that is
    /// in order, and a proof for the rest.
    pub fn locate(&self, from: u64, wanted: TimeSpan) -> Result<(Range<u64>, TimeProof), StoreError> {
        let from = from.max(self.cut.first);
        let checkpoint = self.tip.head.checkpoint;
        let ordered = from..checkpoint.times.map_or(checkpoint.size, |times| times.start).max(from);
        let start = self.first_batch_where(ordered.clone(), |latest_ns| latest_ns >= wanted.min)?.start;
        let end = self.first_batch_where(start..ordered.end, |latest_ns| latest_ns > wanted.max)?.end;
        Ok((start..end, self.tip.tree.times.prove(from, wanted, |subtree| self.time_node(subtree))?))
    }

    /// The root that the tree had at `size`.
    pub fn root_at(&self, size: u64) -> Result<Hash, StoreError> {
        self.check_size(size)?;
        let mut frontier = Frontier::default();
        for subtree in Subtree::cover(0..size) {
            frontier.push(subtree.level, self.hash(subtree)?);
        }
        Ok(frontier.root_hash())
    }

    /// At least the batch that holds leaf index `from`, and at most those up to the first that is `last`.
    pub(crate) fn extents(&self, from: u64, last: impl Fn(&Extent) -> bool) -> Result<Vec<Extent>, StoreError> {
        let state = self.log.state.lock();
        let mut extents = Vec::new();
        if state.extents.first().is_some_and(|oldest| oldest.range().start <= from) {
            for extent in &state.extents[state.extents.partition_point(|extent| extent.range().end <= from)..] {
                extents.push(extent.clone());
                if last(extent) {
                    break;
                }
            }
        } else {
            // The index commits a batch before memory lets go of it, so whatever is not here is there.
            drop(state);
            extents = self.store.index.extents(self.log.key, from, &last)?;
        }
        let linked = extents.windows(2).all(|pair| pair[0].range().end == pair[1].range().start);
        if linked && extents.first().is_some_and(|extent| extent.range().contains(&from)) {
            Ok(extents)
        } else {
            Err(StoreError::Index(format!("the batch of record {} is missing", from + 1)))
        }
    }

    /// Reads batches, with one call for each run of them that lies together.
    pub(crate) fn load(&self, extents: &[Extent]) -> Result<Vec<Batch>, StoreError> {
        let mut batches = Vec::with_capacity(extents.len());
        for run in extents.chunk_by(|a, b| (a.place.segment, a.place.end()) == (b.place.segment, b.place.offset)) {
            let (start, end) = (run[0].place.offset, run[run.len() - 1].place.end());
            let Some(file) = self.store.segments.file(run[0].place.segment)? else {
                batches.extend(run.iter().map(|extent| Batch::salvage(extent, Leaves::default())));
                continue;
            };
            let bytes = Bytes::from(file.read(start, (end - start) as usize)?);
            for extent in run {
                let at = (extent.place.offset - start) as usize;
                let frame = at..at + extent.place.records_frame_bytes as usize;
                let records = bytes.slice(at + RECORDS_OFFSET..frame.end);
                let (range, is_intact) = (extent.range(), file.is_intact(extent.place.offset, &bytes[frame]));
                let leaves = Leaves::salvage(records);
                batches.push(if is_intact && leaves.count() == range.end - range.start {
                    Batch { range, leaves, damaged: Vec::new() }
                } else {
                    tracing::error!("{} is damaged at byte {}", file.name(), extent.place.offset);
                    Batch::salvage(extent, leaves)
                });
            }
        }
        Ok(batches)
    }

    fn check_size(&self, size: u64) -> Result<(), StoreError> {
        if size > self.tip.tree.size() { Err(StoreError::Conflict { size: self.tip.tree.size() }) } else { Ok(()) }
    }

    /// The part of `within` that its first batch with a `late` latest time has; empty, at its end, if none does.
    fn first_batch_where(&self, within: Range<u64>, late: impl Fn(i64) -> bool) -> Result<Range<u64>, StoreError> {
        let (mut low, mut found) = (within.start, within.end..within.end);
        while low < found.start {
            let extent = self.extents(low.midpoint(found.start - 1), |_| true)?.remove(0);
            if late(extent.latest_ns()) {
                found = extent.range().start.max(within.start)..extent.range().end.min(within.end);
            } else {
                low = extent.range().end;
            }
        }
        Ok(found)
    }

    fn time_node(&self, subtree: Subtree) -> Result<TimeNode, StoreError> {
        let recent = self.log.state.lock().nodes.iter().find_map(|node| match node {
            Completed::Time(found, node) if *found == subtree => Some(*node),
            _ => None,
        });
        let known = recent.or_else(|| self.cut.base.tree.times.peak(subtree));
        known.map_or_else(|| self.store.index.time_node(self.log.key, subtree), Ok)
    }

    /// The root of a subtree below a block, from the batches that overlap it.
    fn compose(&self, subtree: Subtree, extents: &[Extent]) -> Result<Hash, StoreError> {
        let range = subtree.range();
        if range.end <= self.cut.base.tree.size() {
            return self.hash(subtree);
        }
        let extent = &extents[extents.partition_point(|extent| extent.range().end < range.end)];
        match extent.summary.pieces().find(|(piece, _)| piece.range().end >= range.end) {
            Some((found, piece)) if found == subtree => Ok(piece.hash),
            Some((found, _)) if found.level > subtree.level => {
                let edge = self.edges.borrow().iter().find(|batch| batch.range == extent.range()).cloned();
                let batch = match edge {
                    Some(batch) => batch,
                    None => self.load(std::slice::from_ref(extent))?.remove(0),
                };
                Ok(Piece::of(&batch.whole_from(range.start, range.end)?).hash)
            }
            _ => {
                let [left, right] = subtree.halves();
                Ok(Hash::join(&self.compose(left, extents)?, &self.compose(right, extents)?))
            }
        }
    }
}

impl Hashes for View<'_> {
    type Error = StoreError;

    fn hash(&self, subtree: Subtree) -> Result<Hash, StoreError> {
        let (range, base) = (subtree.range(), &self.cut.base.tree);
        if let Some(hash) = self.tip.tree.hashes.peak(subtree) {
            return Ok(hash);
        }
        if range.end <= base.size() {
            return base.hashes.peak(subtree).ok_or(StoreError::Trimmed { first: self.cut.first });
        }
        if subtree.level >= BLOCK_LEVEL {
            let recent = self.log.state.lock().nodes.iter().rev().find_map(|node| match node {
                Completed::Hash(found, hash) if *found == subtree => Some(*hash),
                _ => None,
            });
            return recent.map_or_else(|| self.store.index.hash(self.log.key, subtree), Ok);
        }
        let (mut extents, mut from) = (Vec::new(), range.start.max(base.size()));
        while from < range.end {
            extents.extend(self.extents(from, |extent| extent.range().end >= range.end)?);
            from = extents[extents.len() - 1].range().end;
        }
        self.compose(subtree, &extents)
    }
}

impl Batch {
    /// Keeps the pieces of a damaged batch that still have their hash.
    fn salvage(extent: &Extent, leaves: Leaves) -> Self {
        let (mut rest, mut damaged) = (leaves.clone(), Vec::<Range<u64>>::new());
        for (subtree, piece) in extent.summary.pieces() {
            if Piece::of(&rest.split_to(1 << subtree.level)).hash != piece.hash {
                match damaged.last_mut() {
                    Some(last) if last.end == subtree.range().start => last.end = subtree.range().end,
                    _ => damaged.push(subtree.range()),
                }
            }
        }
        Self { range: extent.range(), leaves, damaged }
    }

    /// The records from leaf index `from`, up to `to`, the batch's end or damage.
    pub(crate) fn whole_from(mut self, from: u64, to: u64) -> Result<Leaves, StoreError> {
        let to = match self.damaged.iter().find(|damaged| damaged.end > from) {
            Some(damaged) if damaged.start <= from => return Err(StoreError::Damaged(damaged.clone())),
            Some(damaged) => to.min(damaged.start),
            None => to.min(self.range.end),
        };
        self.leaves.split_to(from - self.range.start);
        Ok(self.leaves.split_to(to - from))
    }
}
