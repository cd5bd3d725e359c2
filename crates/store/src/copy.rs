//! Batches as they were signed, for another replica, and mending this one's with theirs.

use std::cell::Cell;
use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::tree::{Summary, Tree};
use vinelog_core::{Invalid, Leaves, Signature};
use vinelog_disk::{FRAME_HEADER_BYTES, Group};

use crate::format::{self, Extent, Stamp};
use crate::view::CHUNK_BYTES;
use crate::{Log, Store, StoreError, View};

/// The records up to one of the writer's signatures.
#[derive(Debug, Clone)]
pub struct StoredBatch {
    /// The records.
    pub leaves: Leaves,
    /// The signature on the checkpoint at their end.
    pub signature: Signature,
    /// When they arrived, on the retention clock.
    pub arrival_ms: u64,
}

/// Where a replica that has fallen behind a trim starts anew.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Base {
    pub(crate) tree: Tree,
    pub(crate) signature: Signature,
}

impl View<'_> {
    /// The tree below the oldest batch, if the batch that holds leaf index `from` is trimmed.
    pub fn base_after(&self, from: u64) -> Result<Option<Base>, StoreError> {
        let tree = &self.cut.base.tree;
        if from >= tree.size() {
            return Ok(None);
        }
        let signature = self.cut.signature.ok_or(StoreError::Damaged(tree.size() - 1..tree.size()))?;
        Ok(Some(Base { tree: tree.clone(), signature }))
    }

    /// About a chunk's worth of batches from leaf index `from`, and none if the log ends there.
    pub fn batches(&self, from: u64) -> Result<Vec<StoredBatch>, StoreError> {
        let (extents, mut batches) = (self.next_extents(from)?, Vec::new());
        for (extent, batch) in extents.iter().zip(self.load(&extents)?) {
            let (range, start) = (extent.range(), from.max(extent.range().start));
            let leaves = batch.whole_from(start, range.end).ok().filter(|leaves| leaves.count() == range.end - start);
            match leaves.zip(self.signature(extent)?) {
                Some((leaves, signature)) => {
                    batches.push(StoredBatch { leaves, signature, arrival_ms: extent.arrival_ms })
                }
                None if batches.is_empty() => return Err(StoreError::Damaged(range)),
                None => break,
            }
        }
        Ok(batches)
    }

    /// Checks the frames of about a chunk's worth of batches from leaf index `from`, or from the oldest. Returns where
    /// they end and their length, or else names the first damaged batch.
    pub fn scrub(&self, from: u64) -> Result<(u64, u64), StoreError> {
        let (mut end, mut bytes) = (from.max(self.cut.base.tree.size()), 0);
        for extent in self.next_extents(end)? {
            for frame in frames(&extent) {
                self.stamp(&extent, &frame)?.ok_or(StoreError::Damaged(extent.range()))?;
                bytes += frame.end - frame.start;
            }
            end = extent.range().end;
        }
        Ok((end, bytes))
    }

    /// The leaf indexes of the batch that holds `index`.
    pub fn batch_around(&self, index: u64) -> Result<Range<u64>, StoreError> {
        Ok(self.extents(index, |_| true)?[0].range())
    }

    /// The signature on the checkpoint at a batch's end, unless both of its frames are damaged.
    pub(crate) fn signature(&self, extent: &Extent) -> Result<Option<Signature>, StoreError> {
        let mut stamps = frames(extent).into_iter().rev().filter_map(|frame| self.stamp(extent, &frame).transpose());
        Ok(stamps.next().transpose()?.map(|stamp| stamp.signature))
    }

    fn stamp(&self, extent: &Extent, frame: &Range<u64>) -> Result<Option<Stamp>, StoreError> {
        let Some(file) = self.store.segments.file(extent.place.segment)? else { return Ok(None) };
        let bytes = file.read(frame.start, (frame.end - frame.start) as usize)?;
        let body = file.is_intact(frame.start, &bytes).then(|| &bytes[FRAME_HEADER_BYTES..]);
        Ok(body.and_then(format::parse_frame).map(|(stamp, _)| stamp))
    }

    fn next_extents(&self, from: u64) -> Result<Vec<Extent>, StoreError> {
        let (bytes, size) = (Cell::new(0), self.tip.tree.size());
        if from >= size {
            return Ok(Vec::new());
        }
        if from < self.cut.base.tree.size() {
            return Err(StoreError::Trimmed { first: self.cut.first });
        }
        self.extents(from, |extent| {
            bytes.set(bytes.get() + u64::from(extent.place.both_frames_bytes));
            extent.range().end >= size || bytes.get() >= CHUNK_BYTES
        })
    }
}

impl Store {
    /// Writes the batch that starts at leaf index `first` again where it lay, if these are its records. Returns whether
    /// it could, which it cannot if the segment is gone.
    pub fn mend(&self, log: &Log, first: u64, leaves: &Leaves, signature: Signature) -> Result<bool, StoreError> {
        let mut chores = self.chores.lock();
        let view = self.any_view(log)?;
        let extent = view.extents(first, |_| true)?.remove(0);
        if Summary::of(first, leaves) != extent.summary {
            return Err(Invalid::Content("these are not the records of the damaged batch").into());
        }
        let Some(file) = self.segments.file(extent.place.segment)? else { return Ok(false) };
        let (signature, end) = (view.signature(&extent)?.unwrap_or(signature), extent.range().end);
        let stamp = Stamp { log: log.key, life: view.tip.life, first, end, arrival_ms: extent.arrival_ms, signature };
        let mut group = Group::default();
        format::push_batch(&mut group, &stamp, leaves, &extent.summary);
        file.mend(extent.place.offset, &mut group)?;
        // Compaction may have given up on the segment.
        chores.segments.remove(&extent.place.segment);
        Ok(true)
    }
}

/// Where a batch's records lie in their segment, and where its summary does.
fn frames(extent: &Extent) -> [Range<u64>; 2] {
    let middle = extent.place.offset + u64::from(extent.place.records_frame_bytes);
    [extent.place.offset..middle, middle..middle + extent.summary_frame_bytes() as u64]
}
