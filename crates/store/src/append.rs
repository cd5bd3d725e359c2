//! Appending: check a batch, stage it, and let one sync commit all that is staged.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use parking_lot::MutexGuard;
use vinelog_core::limits::{MAX_BATCH_BYTES, MAX_BATCH_RECORDS};
use vinelog_core::tree::{Summary, Tree};
use vinelog_core::{Invalid, Leaves, Signature, SignedCheckpoint, VerifiedCheckpoint};
use vinelog_disk::{Appender, Group, QUICK_BYTES};

use crate::format::{self, Extent, LogKey, Place, SegmentId, Stamp};
use crate::index::Position;
use crate::{Log, Store, StoreError};

/// Appends are refused while this many batches wait for the index, which happens only if it keeps failing.
const MAX_UNINDEXED_BATCHES: usize = 200_000;

/// A batch within the limits, hashed, with a checkpoint that the log's writer signed.
pub struct CheckedBatch {
    log: Arc<Log>,
    leaves: Leaves,
    summary: Summary,
    checkpoint: VerifiedCheckpoint,
}

type Done = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

/// The batches that the next commit will write.
#[derive(Default)]
pub(crate) struct Staging {
    group: Group,
    batches: Vec<Staged>,
    /// The trees of the logs that have batches staged or being written.
    trees: HashMap<LogKey, Tree>,
}

struct Staged {
    log: Arc<Log>,
    checkpoint: VerifiedCheckpoint,
    /// Its place is within the group. A batch that the log already reaches has none.
    extent: Option<Extent>,
    done: Done,
}

/// The end of the segments.
#[derive(Default)]
pub(crate) struct Writer {
    /// The segment at `position`, unless it is finished or not yet made.
    pub(crate) active: Option<Appender>,
    pub(crate) position: Position,
    pub(crate) unindexed: Unindexed,
    /// Keeps its memory from one commit to the next.
    spare: Group,
    /// The log of the last commit, if that was of one small record.
    lone: Option<LogKey>,
}

/// What the index has yet to hear of.
#[derive(Default)]
pub(crate) struct Unindexed {
    pub(crate) logs: HashMap<LogKey, Arc<Log>>,
    pub(crate) batches: usize,
    pub(crate) dead_bytes: BTreeMap<SegmentId, u64>,
}

impl CheckedBatch {
    /// Does the costly checks, which need no lock.
    pub fn new(log: Arc<Log>, leaves: Leaves, checkpoint: SignedCheckpoint) -> Result<Self, Invalid> {
        check_limits(&leaves)?;
        let checkpoint = checkpoint.verify(&log.id(), &log.writer)?;
        let first = checkpoint.size.checked_sub(leaves.count());
        let first = first.ok_or(Invalid::Content("the batch has more records than its checkpoint"))?;
        Ok(Self { summary: Summary::of(first, &leaves), log, leaves, checkpoint })
    }

    /// The same for a batch from another replica, whose checkpoint is that of `tree` with the batch added to it.
    pub fn after(log: Arc<Log>, tree: &mut Tree, leaves: Leaves, signature: Signature) -> Result<Self, Invalid> {
        check_limits(&leaves)?;
        let summary = Summary::of(tree.size(), &leaves);
        tree.extend(&summary);
        let checkpoint =
            SignedCheckpoint { checkpoint: tree.checkpoint(), signature }.verify(&log.id(), &log.writer)?;
        Ok(Self { log, leaves, summary, checkpoint })
    }
}

fn check_limits(leaves: &Leaves) -> Result<(), Invalid> {
    let fits = (1..=MAX_BATCH_RECORDS).contains(&leaves.count()) && leaves.bytes().len() <= MAX_BATCH_BYTES;
    fits.then_some(()).ok_or(Invalid::Content("a batch has from 1 to 4,096 records, and room for one of 1 MiB"))
}

impl Store {
    /// Queues a batch for the next [`Store::commit`], which calls `done` once the batch is durable or has failed.
    /// A batch that the log already has succeeds without being stored again. The caller bounds how much it stages.
    pub fn stage(
        &self,
        batch: CheckedBatch,
        arrival_ms: u64,
        done: impl FnOnce(Result<(), StoreError>) + Send + 'static,
    ) -> Result<(), StoreError> {
        let CheckedBatch { log, leaves, summary, checkpoint } = batch;
        let mut staging = self.staging.lock();
        let (life, mut tree) = match (log.state.lock(), staging.trees.get(&log.key)) {
            (state, _) if state.deleted => return Err(StoreError::Deleted),
            (state, _) if !state.is_whole() => return Err(StoreError::Severed(state.tip.tree.size())),
            (state, staged) => (state.tip.life, staged.unwrap_or(&state.tip.tree).clone()),
        };
        let (range, conflict) = (summary.range(), StoreError::Conflict { size: tree.size() });
        let mut extent = None;
        if range.end > tree.size() {
            if range.start != tree.size() {
                return Err(conflict);
            }
            tree.extend(&summary);
            if tree.checkpoint() != *checkpoint {
                return Err(conflict);
            }
            let signature = checkpoint.signed().signature;
            let stamp = Stamp { log: log.key, life, first: range.start, end: range.end, arrival_ms, signature };
            let place = format::push_batch(&mut staging.group, &stamp, &leaves, &summary);
            staging.trees.insert(log.key, tree);
            extent = Some(Extent { place, arrival_ms, summary });
        }
        staging.batches.push(Staged { log, checkpoint, extent, done: Box::new(done) });
        Ok(())
    }

    /// Writes all that is staged with one sync, shows it to readers, and only then reports on each batch.
    pub fn commit(&self) {
        let writer = self.writer.lock();
        self.commit_with(writer, self.staging.lock());
    }

    /// Commits only if that will not keep the caller long, and no other log seems to have a use for the same sync: one
    /// small record is staged, of the log that had the last commit to itself, and the disk has been quick.
    pub fn commit_if_lone(&self) -> bool {
        let Some(writer) = self.writer.try_lock() else { return false };
        let staging = self.staging.lock();
        let is_due = writer.active.as_ref().is_some_and(Appender::is_quick)
            && writer.position.offset < self.sizes.segment_bytes
            && writer.lone.is_some_and(|log| lone(&staging.batches) == Some(log));
        if is_due {
            self.commit_with(writer, staging);
        }
        is_due
    }

    fn commit_with(&self, mut writer: MutexGuard<'_, Writer>, mut staging: MutexGuard<'_, Staging>) {
        let mut group = std::mem::replace(&mut staging.group, std::mem::take(&mut writer.spare));
        let mut batches = std::mem::take(&mut staging.batches);
        drop(staging);
        let written = if group.is_empty() { Ok(()) } else { self.write(&mut writer, &mut group, &batches) };
        group.clear();
        writer.spare = group;
        writer.lone = if batches.is_empty() { writer.lone } else { lone(&batches) };
        {
            let mut staging = self.staging.lock();
            if written.is_err() {
                // What was staged meanwhile builds on what was just lost.
                batches.append(&mut std::mem::take(&mut *staging).batches);
            }
            for batch in &batches {
                if staging.trees.get(&batch.log.key).is_some_and(|tree| tree.size() == batch.log.size()) {
                    staging.trees.remove(&batch.log.key);
                }
            }
        }
        drop(writer);
        for batch in batches {
            let repeated = |()| if batch.extent.is_some() { Ok(()) } else { self.check_repeat(&batch) };
            let outcome = written.clone().and_then(repeated);
            (batch.done)(outcome);
        }
    }

    fn write(&self, writer: &mut Writer, group: &mut Group, batches: &[Staged]) -> Result<(), StoreError> {
        if writer.unindexed.batches > MAX_UNINDEXED_BATCHES {
            return Err(StoreError::Index("it has fallen too far behind".to_owned()));
        }
        if writer.position.offset >= self.sizes.segment_bytes {
            writer.close_segment()?;
        }
        if writer.active.as_ref().is_none_or(|active| active.would_grow(group.len_bytes())) {
            self.check_room(group.len_bytes())?;
        }
        let active = match &mut writer.active {
            Some(active) => active,
            none => {
                let name = SegmentId { number: writer.position.segment, generation: 0 }.new_name()?;
                let active = none.insert(Appender::create(&*self.disk, name, |_| Ok(()))?);
                self.segments.add(name);
                active
            }
        };
        let offset = active.commit(group)?;
        let segment = SegmentId::of(active.file().name());
        writer.position.offset = active.end();
        for batch in batches {
            let Some(extent) = &batch.extent else { continue };
            let place = Place { segment, offset: offset + extent.place.offset, ..extent.place };
            batch.log.state.lock().link(Extent { place, ..extent.clone() }, batch.checkpoint.signed().signature);
            writer.unindexed.add(&batch.log);
        }
        Ok(())
    }

    fn check_repeat(&self, batch: &Staged) -> Result<(), StoreError> {
        let view = self.view(&batch.log)?;
        match view.root_at(batch.checkpoint.size) {
            Ok(root) if root == batch.checkpoint.root => Ok(()),
            Ok(_) | Err(StoreError::Trimmed { .. }) => Err(StoreError::Conflict { size: view.head().checkpoint.size }),
            Err(error) => Err(error),
        }
    }
}

fn lone(batches: &[Staged]) -> Option<LogKey> {
    let [Staged { log, extent: Some(extent), .. }] = batches else { return None };
    (extent.range().end - extent.range().start == 1 && extent.place.records_bytes() <= QUICK_BYTES).then_some(log.key)
}

impl Writer {
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.active.as_mut().map_or(Ok(()), Appender::finish)
    }

    /// Ends the active segment. The next commit makes another.
    pub(crate) fn close_segment(&mut self) -> io::Result<()> {
        self.finish()?;
        self.active = None;
        self.position = Position { segment: self.position.segment + 1, offset: 0 };
        Ok(())
    }
}

impl Unindexed {
    pub(crate) fn add(&mut self, log: &Arc<Log>) {
        self.logs.entry(log.key).or_insert_with(|| log.clone());
        self.batches += 1;
    }
}
