//! Work that waits for no request: indexing, and trimming by retention.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use vinelog_core::{Retention, leaves};

use crate::catalog::Change;
use crate::compact::Watched;
use crate::format::{Extent, LogKey, SegmentId};
use crate::index::Growth;
use crate::log::Cut;
use crate::{Log, Store, StoreError, View};

/// One round trims no more batches of a log than this, so that the others get their turn.
const MAX_TRIMMED_AT_ONCE: usize = 50_000;
const BATCHES_PER_LOOK: usize = 1000;

/// What maintenance remembers from one round to the next.
#[derive(Default)]
pub(crate) struct Chores {
    /// Trimmed or deleted logs whose old entries may still be in the index.
    pub(crate) unswept: HashSet<LogKey>,
    pub(crate) segments: HashMap<SegmentId, Watched>,
}

impl Store {
    /// Indexes, trims and frees space. Call it about once a second, with the time on the retention clock.
    /// After an error, the next call goes on from where this one stopped.
    pub fn maintain(&self, now_ms: u64) -> Result<(), StoreError> {
        let mut chores = self.chores.lock();
        let trimmed = self.trim(now_ms, &mut chores);
        chores.unswept.extend(self.flush_index()?);
        self.sweep(&mut chores)?;
        self.compact(now_ms, &mut chores)?;
        self.catalog.lock().tidy()?;
        trimmed
    }

    /// Moves what is in memory into the index, and returns the deleted logs among it.
    pub(crate) fn flush_index(&self) -> Result<Vec<LogKey>, StoreError> {
        let writer = self.writer.lock();
        let (position, batches, found) =
            (writer.position, writer.unindexed.batches, writer.unindexed.dead_bytes.clone());
        let logs: Vec<Arc<Log>> = writer.unindexed.logs.values().cloned().collect();
        let growth = logs.iter().map(|log| {
            let state = log.state.lock();
            Growth { key: log.key, tip: state.tip.clone(), extents: state.extents.clone(), nodes: state.nodes.clone() }
        });
        let growth: Vec<Growth> = growth.collect();
        drop(writer);
        if growth.is_empty() && found.is_empty() && position == self.index.position()? {
            return Ok(Vec::new());
        }
        self.index.flush(position, &growth, &found)?;

        let (mut writer, mut deleted) = (self.writer.lock(), Vec::new());
        writer.unindexed.batches -= batches;
        writer.unindexed.dead_bytes.clear();
        for (log, flushed) in logs.iter().zip(growth) {
            let mut state = log.state.lock();
            state.extents = state.extents.split_off(flushed.extents.len());
            state.nodes = state.nodes.split_off(flushed.nodes.len());
            if state.extents.is_empty() {
                writer.unindexed.logs.remove(&log.key);
            }
            deleted.extend(state.deleted.then_some(log.key));
        }
        Ok(deleted)
    }

    fn trim(&self, now_ms: u64, chores: &mut Chores) -> Result<(), StoreError> {
        let is_due = |log: &&Arc<Log>| {
            let state = log.state.lock();
            let settled =
                state.trimmed_at.is_some_and(|(size, due_ms)| size == state.tip.tree.size() && now_ms < due_ms);
            state.is_whole() && !settled
        };
        let due: Vec<_> =
            self.logs.read().values().filter(|log| log.keep != Retention::All).filter(is_due).cloned().collect();
        let (mut outcome, mut plans) = (Ok(()), Vec::new());
        for log in &due {
            match self.view(log).and_then(|view| plan_trim(&view, log.keep, now_ms)) {
                Ok(plan) => plans.push((log, plan)),
                Err(StoreError::Deleted) => {}
                Err(error) => outcome = Err(error),
            }
        }
        let cuts = plans.iter().filter_map(|(log, plan)| Some(Change::Trim(log.key, plan.cut.clone()?)));
        let cuts: Vec<Change> = cuts.collect();
        if !cuts.is_empty() {
            self.catalog.lock().record(cuts)?;
        }
        for (log, plan) in plans {
            let mut state = log.state.lock();
            state.trimmed_at = Some((plan.size, plan.again_ms));
            if plan.cut.is_some() {
                state.cut = plan.cut;
                chores.unswept.insert(log.key);
            }
        }
        outcome
    }

    fn sweep(&self, chores: &mut Chores) -> Result<(), StoreError> {
        if chores.unswept.is_empty() {
            return Ok(());
        }
        let base = |key: &LogKey| self.logs.read().get(key).map(|log| log.cut(&log.state.lock()).base.tree.clone());
        let mut logs: Vec<_> = chores.unswept.iter().map(|key| (*key, base(key))).collect();
        drop(self.views.write());
        while !logs.is_empty() {
            let finished = self.index.sweep(&logs)?;
            logs.drain(..finished).for_each(|(key, _)| _ = chores.unswept.remove(&key));
        }
        Ok(())
    }
}

struct Plan {
    cut: Option<Arc<Cut>>,
    /// The log's size when the plan was made.
    size: u64,
    /// When there will be more to trim, even if the log does not grow.
    again_ms: u64,
}

fn plan_trim(view: &View<'_>, keep: Retention, now_ms: u64) -> Result<Plan, StoreError> {
    let (size, mut base) = (view.tree().size(), view.cut.base.clone());
    let (keep_ms, surplus_end) = match keep {
        Retention::All => (u64::MAX, 0),
        Retention::Seconds(seconds) => (seconds.saturating_mul(1000), 0),
        Retention::Bytes(bytes) => (u64::MAX, view.tip.total_bytes.saturating_sub(bytes)),
    };
    let expiry_ms = |extent: &Extent| extent.arrival_ms.saturating_add(keep_ms);
    let (mut oldest_kept, mut last_dropped, mut dropped) = (None, None, 0);
    while oldest_kept.is_none() && base.tree.size() < size && dropped < MAX_TRIMMED_AT_ONCE {
        // Most rounds drop little, so each look is only as long as all before it.
        let left = std::cell::Cell::new(dropped.min(BATCHES_PER_LOOK));
        let last = |extent: &Extent| left.replace(left.get().saturating_sub(1)) == 0 || extent.range().end >= size;
        for extent in view.extents(base.tree.size(), last)? {
            if expiry_ms(&extent) > now_ms && base.total_bytes + extent.place.records_bytes() > surplus_end {
                oldest_kept = Some(extent);
                break;
            }
            base.tree.extend(&extent.summary);
            base.count(&extent);
            (last_dropped, dropped) = (Some(extent), dropped + 1);
        }
    }
    let mut first = base.tree.size();
    if let Some(extent) = oldest_kept.as_ref().filter(|_| base.total_bytes < surplus_end) {
        let records =
            view.load(std::slice::from_ref(extent))?.remove(0).whole_from(first, u64::MAX).unwrap_or_default();
        let mut end = base.total_bytes;
        let surplus = records.iter().take_while(|leaf| {
            end += leaves::encoded_bytes(leaf.stored().len()) as u64;
            end <= surplus_end
        });
        first += surplus.count() as u64;
    }
    let again_ms = oldest_kept.as_ref().map_or(if first < size { now_ms } else { u64::MAX }, expiry_ms);
    (base.head, base.life) = (view.head(), view.tip.life);
    let signature = last_dropped.map_or(Ok(view.cut.signature), |last| view.signature(&last))?;
    Ok(Plan { cut: (first > view.first()).then(|| Arc::new(Cut { first, base, signature })), size, again_ms })
}
