//! The index: where each batch lies, and the upper nodes of each tree. It can be rebuilt from the segments.

use std::collections::{BTreeMap, HashMap};
use std::io;

use borsh::{BorshDeserialize, BorshSerialize};
use redb::{ReadableTable, TableDefinition, WriteTransaction};
use vinelog_core::encode;
use vinelog_core::tree::{Completed, Hash, Subtree, TimeNode, Times, Tree};
use vinelog_disk::Disk;
use vinelog_tables::Tables;

use crate::StoreError;
use crate::catalog::Rewind;
use crate::format::{Extent, LogKey, Place, SegmentId};
use crate::log::Tip;

const FILE: &str = "index.v1";
const CACHE_BYTES: usize = 8 << 20;
const MAX_SWEPT_AT_ONCE: usize = 20_000;

type Value = &'static [u8];
/// Keyed by log, then by where the subtree ends, so that a trim removes a range; then by its height.
type NodeTable = TableDefinition<'static, (u64, u64, u8), Value>;

const POSITION: TableDefinition<(), Value> = TableDefinition::new("position");
const SEGMENTS: TableDefinition<u32, Value> = TableDefinition::new("segments");
const TIPS: TableDefinition<u64, Value> = TableDefinition::new("tips");
/// Keyed by log, then by where the batch ends.
const EXTENTS: TableDefinition<(u64, u64), Value> = TableDefinition::new("extents");
const HASHES: NodeTable = TableDefinition::new("hashes");
const TIMES: NodeTable = TableDefinition::new("times");

pub(crate) struct Index(Tables);

/// The index has everything before this point in the segments.
#[derive(Debug, Clone, Copy, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Position {
    pub(crate) segment: u32,
    pub(crate) offset: u64,
}

/// What the index knows of a segment. One that has no row is in generation 0, with nothing dead.
#[derive(Debug, Clone, Copy, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct SegmentRow {
    pub(crate) generation: u32,
    /// Only a hint: compaction judges each frame by the catalog.
    pub(crate) dead_bytes: u64,
}

/// What one log has gained since the index last caught up.
pub(crate) struct Growth {
    pub(crate) key: LogKey,
    pub(crate) tip: Tip,
    pub(crate) extents: Vec<Extent>,
    pub(crate) nodes: Vec<Completed>,
}

/// A batch that compaction copied.
pub(crate) struct Move {
    pub(crate) key: LogKey,
    pub(crate) end: u64,
    pub(crate) old_offset: u64,
    pub(crate) new_offset: u64,
}

impl Index {
    /// Opens the index, or starts an empty one if it is missing or damaged.
    pub(crate) fn open(disk: &dyn Disk) -> Result<Self, StoreError> {
        let opened = match disk.open(FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::create(disk),
            file => Tables::open(file?, CACHE_BYTES),
        };
        match opened.map(Self).and_then(|index| index.0.read(position).map(|_| index)) {
            Ok(index) => Ok(index),
            Err(error) if vinelog_tables::is_disk_failure(&error) => Err(error.into()),
            Err(error) => {
                tracing::warn!("rebuilding the index, which is unusable: {error}");
                Self::create(disk)
            }
        }
    }

    /// Starts an empty index in place of any other.
    pub(crate) fn create(disk: &dyn Disk) -> Result<Self, StoreError> {
        disk.remove(FILE).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        let index = Self(Tables::open(disk.create(FILE)?, CACHE_BYTES)?);
        disk.sync_names()?;
        index.flush(Position::default(), &[], &BTreeMap::new())?;
        Ok(index)
    }

    pub(crate) fn position(&self) -> Result<Position, StoreError> {
        Ok(self.0.read(position)?)
    }

    pub(crate) fn segments(&self) -> Result<BTreeMap<u32, SegmentRow>, StoreError> {
        Ok(self.0.read(|transaction| {
            let mut segments = BTreeMap::new();
            for row in transaction.open_table(SEGMENTS)?.iter()? {
                let (number, row) = row?;
                segments.insert(number.value(), unpack(row.value())?);
            }
            Ok(segments)
        })?)
    }

    pub(crate) fn tips(&self) -> Result<HashMap<LogKey, Tip>, StoreError> {
        Ok(self.0.read(|transaction| {
            let mut tips = HashMap::new();
            for row in transaction.open_table(TIPS)?.iter()? {
                let (key, tip) = row?;
                tips.insert(LogKey(key.value()), unpack(tip.value())?);
            }
            Ok(tips)
        })?)
    }

    /// A log's batches from the one that holds leaf index `from`, up to the first that is `last`.
    pub(crate) fn extents(
        &self,
        key: LogKey,
        from: u64,
        last: &dyn Fn(&Extent) -> bool,
    ) -> Result<Vec<Extent>, StoreError> {
        Ok(self.0.read(|transaction| {
            let mut extents = Vec::new();
            for row in transaction.open_table(EXTENTS)?.range((key.0, from + 1)..=(key.0, u64::MAX))? {
                extents.push(unpack(row?.1.value())?);
                if extents.last().is_some_and(last) {
                    break;
                }
            }
            Ok(extents)
        })?)
    }

    pub(crate) fn hash(&self, key: LogKey, subtree: Subtree) -> Result<Hash, StoreError> {
        self.node(HASHES, key, subtree)
    }

    pub(crate) fn time_node(&self, key: LogKey, subtree: Subtree) -> Result<TimeNode, StoreError> {
        self.node(TIMES, key, subtree)
    }

    fn node<T: BorshDeserialize>(&self, table: NodeTable, key: LogKey, subtree: Subtree) -> Result<T, StoreError> {
        let node = self.0.read(|transaction| {
            transaction.open_table(table)?.get(node_key(key, subtree))?.map(|node| unpack(node.value())).transpose()
        })?;
        node.ok_or(StoreError::Index("a node of a tree is missing".to_owned()))
    }

    /// Catches up to `position`. `found` has the segments that a replay went through, and the dead bytes it met.
    pub(crate) fn flush(
        &self,
        position: Position,
        growth: &[Growth],
        found: &BTreeMap<SegmentId, u64>,
    ) -> Result<(), StoreError> {
        Ok(self.0.write(|transaction| {
            transaction.open_table(POSITION)?.insert((), &*pack(&position))?;
            add_dead_bytes(transaction, found)?;
            let (mut tips, mut extents) = (transaction.open_table(TIPS)?, transaction.open_table(EXTENTS)?);
            let (mut hashes, mut times) = (transaction.open_table(HASHES)?, transaction.open_table(TIMES)?);
            for log in growth {
                tips.insert(log.key.0, &*pack(&log.tip))?;
                for extent in &log.extents {
                    extents.insert((log.key.0, extent.range().end), &*pack(extent))?;
                }
                for node in &log.nodes {
                    match node {
                        Completed::Hash(subtree, hash) => hashes.insert(node_key(log.key, *subtree), &*pack(hash))?,
                        Completed::Time(subtree, node) => times.insert(node_key(log.key, *subtree), &*pack(node))?,
                    };
                }
            }
            Ok(())
        })?)
    }

    /// Forgets each log up to its tree, or wholly where there is none. Returns how many of them it finished.
    pub(crate) fn sweep(&self, logs: &[(LogKey, Option<Tree>)]) -> Result<usize, StoreError> {
        Ok(self.0.write(|transaction| {
            let (mut dead_bytes, mut room, mut finished) = (BTreeMap::new(), MAX_SWEPT_AT_ONCE, 0);
            let mut extents = transaction.open_table(EXTENTS)?;
            for (LogKey(key), base) in logs {
                let size = base.as_ref().map_or(u64::MAX, Tree::size);
                for row in extents.extract_if((*key, 0)..=(*key, size), |_, _| true)?.take(room) {
                    let place = unpack::<Extent>(row?.1.value())?.place;
                    *dead_bytes.entry(place.segment).or_default() += u64::from(place.both_frames_bytes);
                    room -= 1;
                }
                if room == 0 {
                    break;
                }
                let blocks = base.as_ref().map_or(u64::MAX, |base| match &base.times {
                    Times::Ordered { .. } => 0,
                    Times::Indexed { blocks, .. } => blocks.size(),
                });
                transaction.open_table(HASHES)?.retain_in((*key, 0, 0)..=(*key, size, u8::MAX), |_, _| false)?;
                transaction.open_table(TIMES)?.retain_in((*key, 0, 0)..=(*key, blocks, u8::MAX), |_, _| false)?;
                if base.is_none() {
                    transaction.open_table(TIPS)?.remove(key)?;
                }
                finished += 1;
            }
            add_dead_bytes(transaction, &dead_bytes)?;
            Ok(finished)
        })?)
    }

    /// Forgets what a rewind drops. Nodes of the time index that it drops are overwritten before they are read again.
    pub(crate) fn rewind(&self, LogKey(key): LogKey, rewind: &Rewind) -> Result<(), StoreError> {
        Ok(self.0.write(|transaction| {
            let (mut dead_bytes, from) = (BTreeMap::new(), rewind.keep + 1);
            for row in transaction.open_table(EXTENTS)?.extract_if((key, from)..=(key, u64::MAX), |_, _| true)? {
                let place = unpack::<Extent>(row?.1.value())?.place;
                *dead_bytes.entry(place.segment).or_default() += u64::from(place.both_frames_bytes);
            }
            transaction.open_table(HASHES)?.retain_in((key, from, 0)..=(key, u64::MAX, u8::MAX), |_, _| false)?;
            transaction.open_table(TIPS)?.insert(key, &*pack(&rewind.tip))?;
            add_dead_bytes(transaction, &dead_bytes)
        })?)
    }

    /// Points the batches of a segment to its next generation.
    pub(crate) fn relocate(&self, old: SegmentId, new: SegmentId, moves: &[Move]) -> Result<(), StoreError> {
        Ok(self.0.write(|transaction| {
            let mut extents = transaction.open_table(EXTENTS)?;
            for moved in moves {
                let key = (moved.key.0, moved.end);
                let Some(extent) = extents.get(key)?.map(|row| unpack::<Extent>(row.value())).transpose()? else {
                    continue;
                };
                if (extent.place.segment, extent.place.offset) == (old, moved.old_offset) {
                    let place = Place { segment: new, offset: moved.new_offset, ..extent.place };
                    extents.insert(key, &*pack(&Extent { place, ..extent }))?;
                }
            }
            let row = SegmentRow { generation: new.generation, dead_bytes: 0 };
            transaction.open_table(SEGMENTS)?.insert(new.number, &*pack(&row))?;
            Ok(())
        })?)
    }

    pub(crate) fn forget_segment(&self, number: u32) -> Result<(), StoreError> {
        Ok(self.0.write(|transaction| Ok(transaction.open_table(SEGMENTS)?.remove(number).map(drop)?))?)
    }
}

fn position(transaction: &redb::ReadTransaction) -> Result<Position, redb::Error> {
    transaction.open_table(POSITION)?.get(())?.map_or(Ok(Position::default()), |row| unpack(row.value()))
}

fn add_dead_bytes(transaction: &WriteTransaction, added: &BTreeMap<SegmentId, u64>) -> Result<(), redb::Error> {
    let mut table = transaction.open_table(SEGMENTS)?;
    for (segment, bytes) in added {
        let row = table.get(segment.number)?.map(|row| unpack::<SegmentRow>(row.value())).transpose()?;
        let row = row.unwrap_or(SegmentRow { generation: segment.generation, dead_bytes: 0 });
        table.insert(segment.number, &*pack(&SegmentRow { dead_bytes: row.dead_bytes + bytes, ..row }))?;
    }
    Ok(())
}

fn node_key(key: LogKey, subtree: Subtree) -> (u64, u64, u8) {
    (key.0, subtree.range().end, subtree.level)
}

/// redb checks its own checksums only when it opens, and trimming acts on what it reads here.
fn pack(value: &impl BorshSerialize) -> Vec<u8> {
    let mut bytes = encode(value);
    bytes.extend_from_slice(&crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn unpack<T: BorshDeserialize>(bytes: &[u8]) -> Result<T, redb::Error> {
    let checked = bytes.split_last_chunk().filter(|(value, crc)| crc32fast::hash(value).to_le_bytes() == **crc);
    let value = checked.and_then(|(value, _)| T::try_from_slice(value).ok());
    value.ok_or_else(|| redb::Error::Corrupted("an entry fails its checksum".to_owned()))
}
