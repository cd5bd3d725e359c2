//! Log storage: segments that all logs share, one sync for many writers, and an index that can be rebuilt.
//!
//! The catalog (which logs exist, and where they are trimmed) and the segments (their batches) are the truth. The
//! index follows them at a distance, and what it has not caught up with is held in memory.
//!
//! The store starts no thread and reads no clock. Its owner calls [`Store::commit`] and [`Store::maintain`].

mod append;
mod audit;
mod catalog;
mod clock;
mod compact;
mod copy;
mod error;
mod format;
mod index;
mod log;
mod maintain;
mod recover;
mod rewind;
mod segments;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use vinelog_core::{LogId, VerifiedLog};
use vinelog_disk::Disk;

pub use append::CheckedBatch;
pub use audit::{Audit, Finding};
pub use clock::{ClockMark, RetentionClock};
pub use copy::{Base, StoredBatch};
pub use error::StoreError;
pub use log::{Log, Standing, Tip};
pub use view::{Chunk, View};

use crate::append::{Staging, Writer};
use crate::catalog::{Catalog, Change};
use crate::format::LogKey;
use crate::index::Index;
use crate::maintain::Chores;
use crate::segments::Segments;

/// All the logs of one server.
///
/// Locks are taken in the order of the fields, and a log's own lock last.
pub struct Store {
    disk: Arc<dyn Disk>,
    sizes: Sizes,
    chores: Mutex<Chores>,
    catalog: Mutex<Catalog>,
    writer: Mutex<Writer>,
    staging: Mutex<Staging>,
    /// Held by each [`View`]. Whoever removes data takes it for a moment first, to see the older views out.
    views: RwLock<()>,
    logs: RwLock<HashMap<LogKey, Arc<Log>>>,
    index: Index,
    segments: Segments,
}

/// The sizes that depend on the disk's.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// A segment is closed once it is this long.
    pub segment_bytes: u64,
    /// Appends are refused when less than this is free, which leaves room to index, trim and delete.
    pub reserve_bytes: u64,
}

impl Sizes {
    /// The sizes for a file system of `total_bytes`. The reserve has room for the rewriting of one segment.
    pub fn for_disk(total_bytes: u64) -> Self {
        Self {
            segment_bytes: (total_bytes / 32).clamp(256 << 10, 64 << 20),
            reserve_bytes: (total_bytes / 16).clamp(1 << 20, 96 << 20),
        }
    }
}

impl Store {
    /// Adds a log, durably. Adding it again changes nothing.
    pub fn create(&self, log: &VerifiedLog) -> Result<Arc<Log>, StoreError> {
        let mut catalog = self.catalog.lock();
        if let Some(existing) = self.log(&log.id()) {
            return Ok(existing);
        }
        let key = LogKey::of(&log.id());
        if catalog.knows(key) {
            return Err(StoreError::IdUsed);
        }
        self.check_room(0)?;
        let descriptor = Arc::new(log.descriptor().clone());
        let log = Arc::new(Log::new(descriptor.clone(), None, None)?);
        catalog.record(vec![Change::Create(descriptor)])?;
        self.logs.write().insert(key, log.clone());
        Ok(log)
    }

    /// Deletes a log, durably. [`Store::maintain`] frees its space.
    pub fn delete(&self, id: &LogId) -> Result<(), StoreError> {
        let mut catalog = self.catalog.lock();
        let log = self.log(id).ok_or(StoreError::Deleted)?;
        catalog.record(vec![Change::Delete(log.key)])?;
        self.logs.write().remove(&log.key);
        log.state.lock().deleted = true;
        self.writer.lock().unindexed.logs.insert(log.key, log);
        Ok(())
    }

    /// Records what this replica promises about a log, durably.
    pub fn set_standing(&self, log: &Log, standing: Standing) -> Result<(), StoreError> {
        let mut catalog = self.catalog.lock();
        let count = catalog.standing(log.key).0 + 1;
        catalog.record(vec![Change::Standing(log.key, count, standing)])?;
        log.state.lock().standing = standing;
        Ok(())
    }

    /// Records of every log that it may lack records, durably.
    pub fn doubt_all(&self) -> Result<(), StoreError> {
        let (mut catalog, logs) = (self.catalog.lock(), self.logs());
        let doubt = |log: &Arc<Log>| {
            let (count, standing) = catalog.standing(log.key);
            Change::Standing(log.key, count + 1, Standing { is_refilling: true, ..standing })
        };
        let changes = logs.iter().map(doubt).collect();
        catalog.record(changes)?;
        logs.iter().for_each(|log| log.state.lock().standing.is_refilling = true);
        Ok(())
    }

    /// The log with this id.
    pub fn log(&self, id: &LogId) -> Option<Arc<Log>> {
        self.logs.read().get(&LogKey::of(id)).filter(|log| log.id() == *id).cloned()
    }

    /// All logs, in no order.
    pub fn logs(&self) -> Vec<Arc<Log>> {
        self.logs.read().values().cloned().collect()
    }

    /// The last reading of the retention clock that was saved.
    pub fn clock_mark(&self) -> Option<ClockMark> {
        self.catalog.lock().clock_mark()
    }

    /// Saves a reading of the retention clock.
    pub fn save_clock_mark(&self, mark: ClockMark) -> Result<(), StoreError> {
        Ok(self.catalog.lock().record(vec![Change::Clock(mark)])?)
    }

    /// Commits and indexes everything, so that the next start has nothing to replay.
    pub fn close(&self) -> Result<(), StoreError> {
        self.commit();
        let _chores = self.chores.lock();
        self.writer.lock().finish()?;
        self.flush_index().map(drop)
    }

    /// What the disk has free, beyond its reserve.
    pub fn room_bytes(&self) -> Result<u64, StoreError> {
        Ok(self.disk.space()?.free_bytes.saturating_sub(self.sizes.reserve_bytes))
    }

    /// Fails unless the disk has room for `bytes` more, beyond its reserve.
    pub fn check_room(&self, bytes: u64) -> Result<(), StoreError> {
        if self.disk.space()?.free_bytes < self.sizes.reserve_bytes + bytes { Err(StoreError::Full) } else { Ok(()) }
    }
}
