//! Keeping mail on a disk. It has no threads and no clock. Waits start at `now_ms`, so after a jump of the clock that is
//! the latest that the time may be.

mod change;
mod index;
mod journal;
mod read;
mod upkeep;

use std::collections::HashMap;
use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use borsh::BorshDeserialize;
use parking_lot::Mutex;
use vinelog_disk::Disk;
use vinelog_fair::Client;
use vinelog_tables::{Tables, io_error};

pub use change::{Change, Review};
pub use read::{Case, Which};

use self::index::{Key, Reader, Result, Writer};
use self::journal::{Journal, Tail};
use crate::Verdict;

const INDEX_FILE: &str = "index.v1";
const CACHE_BYTES: usize = 16 << 20;
const FRAMES_PER_TRANSACTION: usize = 20_000;
const SMALLEST_FILE_BYTES: u64 = 256 << 10;
const LARGEST_FILE_BYTES: u64 = 1 << 30;

/// What an operator may set.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most that may wait in one inbox.
    pub inbox_bytes: u64,
}

/// One server's mail. Its methods block, except for [`stage`](Self::stage).
pub struct Mailroom {
    journal: Journal,
    tables: Tables,
    limits: Limits,
    may_lack: bool,
    tail: Mutex<Option<Tail>>,
    staged: Mutex<Vec<(Vec<Change>, Done)>>,
    /// How far readers have been shown the journal. A failure takes the index back to when it was last synced, and nothing
    /// is read from it until it is here again.
    shown: Mutex<(u32, u64)>,
    is_unsynced: AtomicBool,
    /// What each payer owes, of those whose charge has changed since they were last taken.
    charges: Mutex<HashMap<Client, u64>>,
}

type Done = Box<dyn FnOnce(io::Result<Vec<Vec<Verdict>>>) + Send>;

impl Mailroom {
    /// Opens the mail on `disk`, or starts there, and returns it with the damage that it came across.
    pub fn open(disk: Arc<dyn Disk>, limits: Limits, now_ms: u64) -> io::Result<(Self, Vec<String>)> {
        let anew = || {
            let _ = disk.remove(INDEX_FILE);
            let tables = Tables::open(disk.create(INDEX_FILE)?, CACHE_BYTES)?;
            tables.write(|transaction| Writer::write(transaction).map(drop)).map(|()| ((0, 0), tables))
        };
        let old =
            || Tables::open(disk.open(INDEX_FILE)?, CACHE_BYTES).and_then(|tables| Ok((indexed(&tables)?, tables)));
        let old = old();
        let (mut may_lack, (end, mut tables)) = (old.is_err(), old.or_else(|_| anew()).map_err(io_error)?);
        let ((journal, tail), mut faults) = (Journal::open(disk.clone(), end)?, Vec::new());
        if end > journal.end() {
            faults.push("the end of the mail's journal is missing".to_owned());
            drop(tables);
            (tables, may_lack) = (anew().map_err(io_error)?.1, true);
        }
        let ((staged, is_unsynced, charges), shown) = (Default::default(), journal.end().into());
        let mut room =
            Self { journal, tables, limits, may_lack, tail: tail.into(), staged, shown, is_unsynced, charges };
        match room.catch_up(now_ms, &mut faults).map_err(io_error) {
            // The server must start, so that space can be freed.
            Err(full) if vinelog_disk::is_full(&full) => {
                faults.push(format!("mail waits for room on the disk: {full}"))
            }
            caught_up => caught_up?,
        }
        room.may_lack |= !faults.is_empty();
        Ok((room, faults))
    }

    /// Whether it may have lost messages that left no trace, since it opened without its index or with damage.
    pub fn may_lack(&self) -> bool {
        self.may_lack
    }

    /// Whether a body of this length is short enough for an empty inbox.
    pub fn could_take(&self, bytes: usize) -> bool {
        bytes as u64 <= vinelog_fair::room(Default::default(), Default::default(), self.limits.inbox_bytes)
    }

    /// Has the next commit make changes, in order. `done` is given the verdicts on each one's rows.
    pub fn stage(&self, changes: Vec<Change>, done: impl FnOnce(io::Result<Vec<Vec<Verdict>>>) + Send + 'static) {
        self.staged.lock().push((changes, Box::new(done)));
    }

    /// Makes all that is staged with one sync, shows it to readers, and only then reports on it. Before that, `count` is
    /// told what each payer owes, of those whose charge may have changed since the last commit.
    pub fn commit(&self, now_ms: u64, count: impl FnOnce(HashMap<Client, u64>)) {
        let (batches, waiting): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.staged.lock()).into_iter().unzip();
        let make = |index: &mut Writer<'_>, tail: &mut Tail| {
            let mut make = |change: Change| change.make(index, tail, self.limits, now_ms);
            batches.into_iter().map(|batch| batch.into_iter().map(&mut make).collect()).collect::<Result<Vec<_>>>()
        };
        let written = if waiting.is_empty() { Ok(Vec::new()) } else { self.write(now_ms, make) };
        count(std::mem::take(&mut self.charges.lock()));
        match written {
            Ok(verdicts) => waiting.into_iter().zip(verdicts).for_each(|(done, verdicts)| done(Ok(verdicts))),
            Err(error) => {
                waiting.into_iter().for_each(|done| done(Err(io::Error::new(error.kind(), error.to_string()))))
            }
        }
    }

    /// The index is changed first, since each change must see those before. It is committed only after the journal.
    fn write<T>(&self, now_ms: u64, write: impl FnOnce(&mut Writer<'_>, &mut Tail) -> Result<T>) -> io::Result<T> {
        let mut tail = self.tail.lock();
        if indexed(&self.tables).map_err(io_error)? < self.journal.end() {
            self.catch_up(now_ms, &mut Vec::new()).map_err(io_error)?;
        }
        let full_bytes = (self.journal.bytes() / 16).clamp(SMALLEST_FILE_BYTES, LARGEST_FILE_BYTES);
        if tail.is_none() || self.journal.end().1 >= full_bytes {
            self.journal.roll(&mut tail)?;
        }
        let tail = tail.as_mut().expect("a file was just started");
        let written = self.tables.write_unsynced(|transaction| {
            let mut index = Writer::write(transaction)?;
            let value = write(&mut index, tail)?;
            self.journal.commit(tail)?;
            Ok((value, index.finish(self.journal.end())?))
        });
        self.is_unsynced.store(true, Ordering::SeqCst);
        let (value, charges) = written.map_err(io_error).inspect_err(|_| {
            tail.discard();
            let _ = self.catch_up(now_ms, &mut Vec::new());
        })?;
        *self.shown.lock() = self.journal.end();
        self.charges.lock().extend(charges);
        Ok(value)
    }

    /// Indexes the rest of the journal.
    fn catch_up(&self, now_ms: u64, faults: &mut Vec<String>) -> Result<()> {
        while indexed(&self.tables)? < self.journal.end() {
            self.tables.write(|transaction| {
                let (mut index, mut count) = (Writer::write(transaction)?, 0);
                let end = self.journal.walk(index.totals()?.end, faults, |frame, location| {
                    count += 1;
                    index.apply(&frame, location, now_ms).map(|()| count < FRAMES_PER_TRANSACTION)
                })?;
                index.finish(end)
            })?;
        }
        self.tables.read(|transaction| {
            let first = Key::Charge(Client { registry: [0; 32], user: [0; 32] });
            Reader::read(transaction)?.walk(Bound::Included(&first), |key, value| {
                let Key::Charge(payer) = key else { return Ok(false) };
                self.charges.lock().insert(payer, u64::try_from_slice(value)?);
                Ok(true)
            })
        })?;
        *self.shown.lock() = self.journal.end();
        Ok(())
    }

    fn read<T>(&self, read: impl Fn(&Reader) -> Result<T>) -> io::Result<T> {
        let shown = *self.shown.lock();
        let value = self.tables.read(|transaction| {
            let index = Reader::read(transaction)?;
            (index.totals()?.end >= shown).then(|| read(&index)).transpose()
        });
        value
            .map_err(io_error)?
            .ok_or_else(|| io::Error::other("the mail's index is behind, since it could not be written"))
    }
}

fn indexed(tables: &Tables) -> Result<(u32, u64)> {
    tables.read(|transaction| Ok(Reader::read(transaction)?.totals()?.end))
}
