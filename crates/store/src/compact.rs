//! Compaction: rewriting a segment without its trimmed and deleted batches.
//!
//! The copy keeps the segment's number, so batches stay in order for a replay. It takes over when the index points to
//! it; until then a crash leaves two whole generations, and the one that the index does not know is removed.

use std::collections::HashSet;
use std::io;

use vinelog_disk::{Appender, FrameFile, Group, Item};

use crate::format::{self, Body, LogKey, SegmentId};
use crate::index::Move;
use crate::maintain::Chores;
use crate::{Store, StoreError};

/// A segment is rewritten once half of it is dead, or a tenth is and no more has died for this long.
const QUIET_MS: u64 = 10_000;
/// The active segment is closed for compaction only if that frees this much, or once it is quiet.
const MIN_ACTIVE_DEAD_BYTES: u64 = 1 << 20;
const COPY_GROUP_BYTES: u64 = 1 << 20;

/// A segment that has dead bytes.
pub(crate) struct Watched {
    dead_bytes: u64,
    since_ms: u64,
    size_bytes: u64,
    /// What is damaged cannot be judged dead, so the segment is left as it is.
    damaged: bool,
}

impl Store {
    pub(crate) fn compact(&self, now_ms: u64, chores: &mut Chores) -> Result<(), StoreError> {
        self.remove_superseded()?;
        let mut outcome = Ok(());
        for (number, row) in self.index.segments()?.into_iter().filter(|(_, row)| row.dead_bytes > 0) {
            let id = SegmentId { number, generation: row.generation };
            let position = self.writer.lock().position;
            let is_active = number == position.segment;
            if chores.segments.get(&id).is_none_or(|watched| watched.dead_bytes != row.dead_bytes) {
                let Some(file) = self.segments.file(id)? else {
                    self.index.forget_segment(number)?;
                    continue;
                };
                let watched =
                    Watched { dead_bytes: row.dead_bytes, since_ms: now_ms, size_bytes: file.size()?, damaged: false };
                chores.segments.insert(id, watched);
            }
            let Some(watched) = chores.segments.get_mut(&id).filter(|watched| !watched.damaged) else { continue };
            if is_active {
                watched.size_bytes = position.offset;
            }
            let mostly_dead =
                row.dead_bytes * 2 >= watched.size_bytes && (!is_active || row.dead_bytes >= MIN_ACTIVE_DEAD_BYTES);
            let settled =
                row.dead_bytes * 10 >= watched.size_bytes && now_ms.saturating_sub(watched.since_ms) >= QUIET_MS;
            if mostly_dead || settled {
                // A later segment may be wholly dead, and need no room to free.
                match self.compact_segment(id, &mut chores.unswept) {
                    Ok(true) => _ = chores.segments.remove(&id),
                    Ok(false) => watched.damaged = true,
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }

    /// Returns whether the segment was whole, and so was compacted.
    fn compact_segment(&self, id: SegmentId, unswept: &mut HashSet<LogKey>) -> Result<bool, StoreError> {
        {
            let mut writer = self.writer.lock();
            if writer.position.segment == id.number {
                writer.close_segment()?;
            }
        }
        unswept.extend(self.flush_index()?);
        let Some(file) = self.segments.file(id)? else { return Ok(true) };
        let mut has_live = false;
        let whole = self.for_live_frames(&file, |_, _| {
            has_live = true;
            Ok(())
        })?;
        if !whole {
            tracing::error!("{} is damaged, so its space cannot be freed", file.name());
            return Ok(false);
        }
        if has_live {
            self.rewrite(&file)?;
            self.remove_superseded()?;
        } else {
            drop(self.views.write());
            self.segments.remove(id)?;
            self.disk.sync_names()?;
            self.index.forget_segment(id.number)?;
        }
        Ok(true)
    }

    fn rewrite(&self, file: &FrameFile) -> Result<(), StoreError> {
        let old = SegmentId::of(file.name());
        let new = SegmentId { generation: old.generation + 1, ..old };
        let (name, mut moves) = (new.new_name()?, Vec::new());
        Appender::create(&*self.disk, name, |copy| {
            let mut group = Group::default();
            let whole = self.for_live_frames(file, |old_offset, body| {
                let new_offset = copy.end() + group.push(&[body]);
                if let Some((stamp, Body::Records)) = format::parse_frame(body) {
                    moves.push(Move { key: stamp.log, end: stamp.end, old_offset, new_offset });
                }
                if group.len_bytes() >= COPY_GROUP_BYTES {
                    copy.append(&mut group)?;
                    group.clear();
                }
                Ok(())
            })?;
            if !whole {
                return Err(io::Error::other(format!("{} is damaged", file.name())));
            }
            copy.append(&mut group)?;
            copy.finish()
        })?;
        self.segments.add(name);
        self.index.relocate(old, new, &moves)
    }

    /// Visits the offset and body of each frame that the catalog does not say is dead, unless it meets damage.
    fn for_live_frames(
        &self,
        file: &FrameFile,
        mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut scanner = file.scan(0, u64::MAX)?;
        while let Some(item) = scanner.next_item()? {
            let Item::Frame { place, body } = item else { return Ok(false) };
            let Some((stamp, _)) = format::parse_frame(body) else { return Ok(false) };
            if !self.catalog.lock().is_dead(&stamp) {
                visit(place.start, body)?;
            }
        }
        Ok(true)
    }

    /// Where a segment has two generations, removes the one that the index does not point to.
    fn remove_superseded(&self) -> Result<(), StoreError> {
        let ids = self.segments.ids();
        for versions in ids.chunk_by(|a, b| a.number == b.number).filter(|versions| versions.len() > 1) {
            let current = self.index.segments()?.get(&versions[0].number).map_or(0, |row| row.generation);
            if versions.iter().any(|id| id.generation == current) {
                drop(self.views.write());
                versions.iter().filter(|id| id.generation != current).try_for_each(|id| self.segments.remove(*id))?;
                self.disk.sync_names()?;
            }
        }
        Ok(())
    }
}
