//! Opening a store: cut any torn tail, then replay what the index has not seen.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use vinelog_core::Leaves;
use vinelog_core::tree::Summary;
use vinelog_disk::{Appender, Disk, FileName, FrameFile, Item};

use crate::catalog::Catalog;
use crate::format::{self, Body, Extent, Place, RECORDS_OFFSET, SegmentId, Stamp};
use crate::index::{Index, Position};
use crate::maintain::Chores;
use crate::segments::Segments;
use crate::{Finding, Log, Sizes, Store, StoreError};

/// A replay lets the index catch up when it has this many batches in memory.
const REPLAY_FLUSH_BATCHES: usize = 20_000;

impl Store {
    /// Opens the store on `disk`, or starts one there, and returns it with the damage that it came across.
    /// Nobody else may be using the disk.
    pub fn open(disk: Arc<dyn Disk>, sizes: Sizes) -> Result<(Self, Vec<Finding>), StoreError> {
        Self::open_with(disk, sizes, Index::open)
    }

    /// Opens the store with an index that is made anew from the segments.
    pub fn rebuild(disk: Arc<dyn Disk>, sizes: Sizes) -> Result<(Self, Vec<Finding>), StoreError> {
        Self::open_with(disk, sizes, Index::create)
    }

    fn open_with(
        disk: Arc<dyn Disk>,
        sizes: Sizes,
        open_index: fn(&dyn Disk) -> Result<Index, StoreError>,
    ) -> Result<(Self, Vec<Finding>), StoreError> {
        let segments = Segments::open(disk.clone())?;
        let mut findings = Vec::new();
        let catalog = Catalog::open(disk.clone(), &mut findings)?;
        FileName::remove_drafts(&*disk)?;
        // A process that was killed may have left a name unsynced.
        disk.sync_names()?;

        let mut index = open_index(&*disk)?;
        if !index_fits(&index, &segments.ids())? {
            tracing::warn!("rebuilding the index, which was made from other segments");
            drop(index);
            index = Index::create(&*disk)?;
        }
        let (mut tips, mut logs) = (index.tips()?, HashMap::new());
        let mut chores = Chores::default();
        for (key, descriptor, cut) in catalog.logs() {
            chores.unswept.extend(cut.is_some().then_some(key));
            let (mut tip, rewind) = (tips.remove(&key), catalog.last_rewind(key));
            // A crash may have come between the catalog and the index.
            if let Some((tip, rewind)) = tip.as_mut().zip(rewind).filter(|(tip, rewind)| tip.life < rewind.tip.life) {
                index.rewind(key, rewind)?;
                *tip = rewind.tip.clone();
            }
            let mut log = Log::new(descriptor, cut, tip)?;
            let state = log.state.get_mut();
            (state.tip.life, state.standing) = (rewind.map_or(0, |rewind| rewind.tip.life), catalog.standing(key).1);
            logs.insert(key, Arc::new(log));
        }
        chores.unswept.extend(tips.into_keys().filter(|key| catalog.is_deleted(*key)));

        let store = Self {
            disk,
            sizes,
            chores: Mutex::new(chores),
            catalog: Mutex::new(catalog),
            writer: Mutex::default(),
            staging: Mutex::default(),
            views: RwLock::default(),
            logs: RwLock::new(logs),
            index,
            segments,
        };
        store.replay(&mut findings)?;
        Ok((store, findings))
    }

    fn replay(&self, findings: &mut Vec<Finding>) -> Result<(), StoreError> {
        let indexed = self.index.position()?;
        self.writer.lock().position = indexed;
        // Two generations of a segment have the same live batches, and the later one is the one to keep.
        let newest: BTreeMap<u32, SegmentId> = self.segments.ids().into_iter().map(|id| (id.number, id)).collect();
        for id in newest.range(indexed.segment..).map(|(_, id)| *id) {
            let Some(file) = self.segments.file(id)? else { continue };
            let from = if id.number == indexed.segment { indexed.offset } else { 0 };
            // Every other segment was finished before the next was made, and so was one that has been compacted.
            let is_active = id.generation == 0 && newest.range(id.number + 1..).next().is_none();
            let active = is_active.then(|| Appender::resume(file.clone(), from)).transpose()?;
            let end = active.as_ref().map_or(u64::MAX, Appender::end);
            self.writer.lock().unindexed.dead_bytes.entry(id).or_default();
            self.replay_segment(&file, from, end, findings)?;

            let mut writer = self.writer.lock();
            writer.position = match active {
                Some(_) => Position { segment: id.number, offset: end },
                None => Position { segment: id.number + 1, offset: 0 },
            };
            writer.active = active;
            if writer.unindexed.batches >= REPLAY_FLUSH_BATCHES {
                drop(writer);
                // On a full disk, the batches stay in memory and are served from there.
                let _ = self.flush_index();
            }
        }
        let mut writer = self.writer.lock();
        if writer.active.is_none() && writer.position.offset > 0 {
            writer.close_segment()?;
        }
        Ok(())
    }

    fn replay_segment(&self, file: &FrameFile, from: u64, to: u64, found: &mut Vec<Finding>) -> Result<(), StoreError> {
        let segment = SegmentId::of(file.name());
        let mut scanner = file.scan(from, to)?;
        // The last records frame, until its summary follows.
        let mut unsummarised: Option<(Stamp, Place)> = None;
        while let Some(item) = scanner.next_item()? {
            let (bytes, frame) = match item {
                Item::Frame { place, body } => (place, format::parse_frame(body)),
                Item::Gap(bytes) => (bytes, None),
            };
            let length = (bytes.end - bytes.start) as u32;
            let records = unsummarised.take();
            if !matches!(frame, Some((_, Body::Summary { .. }))) {
                records.map_or(Ok(()), |(stamp, place)| self.replay_records(file, &stamp, place))?;
            }
            match frame {
                Some((stamp, Body::Records)) => {
                    let (offset, records_frame_bytes, both_frames_bytes) = (bytes.start, length, length);
                    unsummarised = Some((stamp, Place { segment, offset, records_frame_bytes, both_frames_bytes }));
                }
                Some((stamp, Body::Summary { records_frame_bytes, summary })) => {
                    let offset = bytes.start.saturating_sub(records_frame_bytes.into());
                    let both_frames_bytes = records_frame_bytes.saturating_add(length);
                    self.replay_batch(
                        &stamp,
                        Place { segment, offset, records_frame_bytes, both_frames_bytes },
                        summary,
                    );
                }
                None => found.push(Finding::Bytes { file: file.name().to_string(), bytes }),
            }
        }
        unsummarised.map_or(Ok(()), |(stamp, place)| self.replay_records(file, &stamp, place))
    }

    /// Replays a batch whose summary is damaged, by hashing its records again.
    fn replay_records(&self, file: &FrameFile, stamp: &Stamp, place: Place) -> Result<(), StoreError> {
        let records = file.read(place.offset + RECORDS_OFFSET as u64, place.records_bytes() as usize)?;
        if let Some(leaves) =
            Leaves::parse(records.into()).ok().filter(|leaves| leaves.count() == stamp.end - stamp.first)
        {
            self.replay_batch(stamp, place, Summary::of(stamp.first, &leaves));
        }
        Ok(())
    }

    fn replay_batch(&self, stamp: &Stamp, place: Place, summary: Summary) {
        let is_dead = self.catalog.lock().is_dead(stamp);
        let mut writer = self.writer.lock();
        if is_dead {
            *writer.unindexed.dead_bytes.entry(place.segment).or_default() += u64::from(place.both_frames_bytes);
        } else if let Some(log) = self.logs.read().get(&stamp.log) {
            let mut state = log.state.lock();
            if stamp.first == state.tip.tree.size() {
                state.link(Extent { place, arrival_ms: stamp.arrival_ms, summary }, stamp.signature);
            } else if stamp.first > state.tip.tree.size() {
                state.tip.severed = true;
            }
            writer.unindexed.add(log);
        }
    }
}

/// Whether each segment that the index has been through is there in the generation that it knows, if at all.
fn index_fits(index: &Index, segments: &[SegmentId]) -> Result<bool, StoreError> {
    let (rows, position) = (index.segments()?, index.position()?);
    let fits = |versions: &[SegmentId]| {
        let number = versions[0].number;
        let known = SegmentId { number, generation: rows.get(&number).map_or(0, |row| row.generation) };
        (number, 0) >= (position.segment, position.offset) || versions.contains(&known)
    };
    Ok(segments.chunk_by(|a, b| a.number == b.number).all(fits))
}
