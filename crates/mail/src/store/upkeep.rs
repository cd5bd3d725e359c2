//! Forgetting old receipts, freeing space, and finding damage.
//!
//! Space is freed by writing again each message that the oldest file has a part of, and removing that file. Always taking
//! the oldest means that no row outlasts its receipt.

use std::io;
use std::ops::Bound;
use std::sync::atomic::Ordering;

use borsh::BorshDeserialize;
use vinelog_registry::mail::MessageId;
use vinelog_tables::io_error;

use super::index::{FIRST, Key, Meta, Writer};
use super::journal::{Frame, Tail};
use super::{Mailroom, SMALLEST_FILE_BYTES};
use crate::{Parcel, Row};

/// Senders wait for no more than this of the work.
const MESSAGES_AT_ONCE: usize = 1000;
const BYTES_AT_ONCE: u64 = 1 << 20;

impl Mailroom {
    /// Call it every few seconds. It makes the index durable, so that a start has little to read. Receipts
    /// lapse by `floor_ms`, which is the earliest that the time may be.
    pub fn maintain(&self, now_ms: u64, floor_ms: u64) -> io::Result<()> {
        if self.read(|_| Ok(())).is_err() {
            self.write(now_ms, |_, _| Ok(()))?;
        }
        while self.forget_lapsed(now_ms, floor_ms)? {}
        let newest = self.journal.end().0;
        while self.journal.bytes() > self.read(|index| index.totals())?.charged_bytes / 2 * 3 + SMALLEST_FILE_BYTES
            && let Some(oldest) = self.journal.oldest().filter(|name| name.number <= newest)
        {
            let is_damaged = self.move_out_of(oldest.number, now_ms)?;
            self.sync(now_ms)?;
            self.journal.retire(oldest, is_damaged)?;
        }
        self.sync(now_ms)
    }

    /// Reads the whole journal, and returns what is damaged.
    pub fn audit(&self) -> io::Result<Vec<String>> {
        let mut faults = Vec::new();
        self.journal.walk((0, 0), &mut faults, |_, _| io::Result::Ok(true)).map(|_| faults)
    }

    fn sync(&self, now_ms: u64) -> io::Result<()> {
        let _writing = self.tail.lock();
        if !self.is_unsynced.swap(false, Ordering::SeqCst) {
            return Ok(());
        }
        self.tables.write(|_| Ok(())).map_err(io_error).inspect_err(|_| drop(self.catch_up(now_ms, &mut Vec::new())))
    }

    /// Returns whether there may be more.
    fn forget_lapsed(&self, now_ms: u64, floor_ms: u64) -> io::Result<bool> {
        let lapsed = self.read(|index| {
            let mut lapsed = Vec::new();
            index.walk(Bound::Included(&Key::Lapses([0; 8], FIRST)), |key, _| match key {
                Key::Lapses(until_ms, id) if u64::from_be_bytes(until_ms) <= floor_ms => {
                    lapsed.push(id);
                    Ok(lapsed.len() < MESSAGES_AT_ONCE)
                }
                _ => Ok(false),
            })?;
            Ok(lapsed)
        })?;
        let forget = |index: &mut Writer<'_>, tail: &mut Tail, id: MessageId| match index.meta(id)? {
            Some(meta) if meta.waiting == 0 && meta.until_ms <= floor_ms => {
                index.record(tail, Frame::Drop(id, index.rows(id)?.into_iter().map(|(to, _)| to).collect()), now_ms)
            }
            _ => Ok(()),
        };
        if !lapsed.is_empty() {
            self.write(now_ms, |index, tail| lapsed.iter().try_for_each(|id| forget(index, tail, *id)))?;
        }
        Ok(lapsed.len() == MESSAGES_AT_ONCE)
    }

    /// Returns whether a letter was found damaged.
    fn move_out_of(&self, file: u32, now_ms: u64) -> io::Result<bool> {
        let mut tail = self.tail.lock();
        if self.journal.end().0 == file {
            self.journal.roll(&mut tail)?;
        }
        drop(tail);
        let (mut start, mut is_damaged) = (Some(FIRST), false);
        while let Some(from) = start {
            let mut found = self.read(|index| {
                let mut found = Vec::new();
                index.walk(Bound::Included(&Key::Message(from, None)), |key, value| {
                    let Key::Message(id, row) = key else { return Ok(false) };
                    found.extend((row.is_none() && Meta::try_from_slice(value)?.first_file <= file).then_some(id));
                    Ok(found.len() <= MESSAGES_AT_ONCE)
                })?;
                Ok(found)
            })?;
            start = found.get(MESSAGES_AT_ONCE).copied();
            found.truncate(MESSAGES_AT_ONCE);
            while !found.is_empty() {
                self.write(now_ms, |index, tail| {
                    while let Some(id) = found.pop_if(|_| tail.pushed_bytes() < BYTES_AT_ONCE) {
                        let Some(meta) = index.meta(id)? else { continue };
                        let letter = meta.location.map(|location| self.journal.letter(location)).transpose()?.flatten();
                        is_damaged |= letter.is_none() && meta.waiting > 0;
                        let rows =
                            index.rows(id)?.into_iter().map(|(to, state)| Row { to, is_done: state.is_done }).collect();
                        let frame =
                            Frame::Whole(Parcel { id, payer: meta.payer, until_ms: meta.until_ms, rows, letter });
                        index.record(tail, frame, now_ms)?;
                    }
                    Ok(())
                })?;
            }
        }
        Ok(is_damaged)
    }
}
