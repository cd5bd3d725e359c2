//! What is in each slot and where it lies, and the room that all of it takes. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use vinelog_core::value::{Slot, Stamp};
use vinelog_fair::{Account, Allocator, Client, Lease, Terms};

use crate::{Denial, Limits, Now, OVERHEAD_BYTES, Page, Summary};

const RESERVED_FOR_MS: u64 = 5000;
const PAGE_SLOTS: usize = 256;
const PAGE_BYTES: u32 = 1 << 20;
/// A page ends after this many slots, even if all have lapsed.
const MAX_SCANNED: usize = 4096;
/// A wall clock that goes back by less than this is not worth charging everything anew.
const SMALL_STEP_MS: u64 = 2000;

pub(crate) struct Index {
    limits: Limits,
    slots: BTreeMap<Slot, Entry>,
    allocator: Allocator,
    /// With when each lapses.
    reservations: HashMap<(Slot, Stamp), (Account, Lease, u64)>,
    /// What the frames of all slots would take if they were written again.
    live_bytes: u64,
    /// Where the next sweep starts.
    sweep_from: Slot,
}

/// Where a frame lies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Location {
    pub(crate) file: u32,
    pub(crate) offset: u32,
    pub(crate) length: u32,
}

#[derive(Clone, Copy)]
struct Entry {
    stamp: Stamp,
    until_ms: u64,
    data_bytes: u32,
    account: Account,
    location: Location,
}

impl Index {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            slots: BTreeMap::new(),
            allocator: Allocator::new(limits.capacity_bytes, limits.longest_ttl_ms),
            reservations: HashMap::new(),
            live_bytes: 0,
            sweep_from: Slot::FIRST,
        }
    }

    pub(crate) fn get(&self, slot: &Slot) -> Option<Summary> {
        Some(self.locate(slot)?.0)
    }

    pub(crate) fn locate(&self, slot: &Slot) -> Option<(Summary, Location)> {
        self.slots.get(slot).map(|entry| (entry.summary(slot), entry.location))
    }

    pub(crate) fn count(&self) -> u64 {
        self.slots.len() as u64
    }

    pub(crate) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// The allocator, at the wall clock's time.
    pub(crate) fn allocator(&mut self, now: Now) -> &mut Allocator {
        if now.wall_ms + SMALL_STEP_MS < self.allocator.now_ms() {
            let new = Allocator::new(self.limits.capacity_bytes, self.limits.longest_ttl_ms);
            let old = std::mem::replace(&mut self.allocator, new);
            self.reservations.clear();
            for entry in self.slots.values_mut() {
                entry.account = self.allocator.account(&old.client(entry.account));
                entry.hold(&mut self.allocator);
            }
        }
        self.allocator.advance(now.wall_ms);
        &mut self.allocator
    }

    pub(crate) fn reserve(&mut self, now: Now, client: &Client, terms: Terms, new: &Summary) -> Result<u64, Denial> {
        self.allocator(now);
        let old = self.slots.get(&new.slot).copied();
        let until_ms = old.map_or(0, |old| old.until_ms).max(new.until_ms);
        match old {
            Some(old) if old.stamp > new.stamp => return Err(Denial::Newer(old.stamp.version)),
            Some(old) if old.stamp == new.stamp => return Ok(until_ms),
            _ if self.reservations.contains_key(&(new.slot, new.stamp)) => return Ok(until_ms),
            _ => {}
        }
        // A renewal is judged without the version that it replaces.
        let (allocator, lease) = (&mut self.allocator, Lease { bytes: new.bytes(), until_ms: new.stamp.expires_ms });
        old.iter().for_each(|old| old.release(allocator));
        let refusal =
            (!allocator.admit(now.wall_ms, client, terms, lease)).then(|| allocator.refusal(client, terms, lease));
        old.iter().for_each(|old| old.hold(allocator));
        refusal.map_or(Ok(()), |refusal| Err(Denial::Room(refusal)))?;
        let reservation = (allocator.account(client), lease, now.wall_ms + RESERVED_FOR_MS);
        self.reservations.insert((new.slot, new.stamp), reservation);
        Ok(until_ms)
    }

    pub(crate) fn cancel(&mut self, version: &Summary) {
        if let Some((account, lease, _)) = self.reservations.remove(&(version.slot, version.stamp)) {
            self.allocator.release(account, lease);
        }
    }

    /// Merges a version that is durable. Of two frames with one stamp, the later is used.
    pub(crate) fn merge(&mut self, client: &Client, version: &Summary, location: Location) {
        let (Summary { slot, stamp, until_ms, data_bytes }, account) = (*version, self.allocator.account(client));
        let mut new = Entry { stamp, until_ms, data_bytes, account, location };
        let stored = self.slots.entry(slot);
        let old = if let std::collections::btree_map::Entry::Occupied(old) = &stored { Some(*old.get()) } else { None };
        if let Some(old) = old {
            new = Entry { until_ms: until_ms.max(old.until_ms), ..if old.stamp > stamp { old } else { new } };
        }
        stored.insert_entry(new);
        self.live_bytes += new.bytes();
        // A reservation that is just what the version needs becomes its lease.
        let is_reserved = self.reservations.get(&(slot, stamp)).is_some_and(|(_, lease, _)| *lease == new.leases()[0]);
        if is_reserved && new.leases()[1].bytes == 0 {
            self.reservations.remove(&(slot, stamp));
        } else {
            new.hold(&mut self.allocator);
            self.cancel(version);
        }
        old.iter().for_each(|old| self.uncount(old));
    }

    pub(crate) fn remove(&mut self, slot: &Slot) {
        self.slots.remove(slot).iter().for_each(|old| self.uncount(old));
    }

    pub(crate) fn list(&self, now: Now, range: RangeInclusive<Slot>) -> Page {
        let (mut page, mut bytes) = (Page::default(), 0);
        if range.is_empty() {
            return page;
        }
        for (scanned, (slot, entry)) in self.slots.range(range).enumerate() {
            if page.summaries.len() == PAGE_SLOTS || bytes >= PAGE_BYTES || scanned == MAX_SCANNED {
                page.next = Some(*slot);
                break;
            }
            if entry.until_ms > now.floor_ms {
                bytes += page.summaries.push_mut(entry.summary(slot)).bytes();
            }
        }
        page
    }

    /// Drops what has lapsed among the next `count` slots, and returns whether those were the last.
    pub(crate) fn sweep(&mut self, now: Now, count: usize) -> bool {
        let (mut lapsed, mut slots) = (Vec::new(), self.slots.range_mut(self.sweep_from..));
        for (slot, entry) in slots.by_ref().take(count) {
            if entry.until_ms <= now.floor_ms {
                lapsed.push(*slot);
            } else if entry.stamp.expires_ms <= now.floor_ms {
                self.live_bytes -= u64::from(std::mem::take(&mut entry.data_bytes));
            }
        }
        let next = slots.next().map(|(slot, _)| *slot);
        self.sweep_from = next.unwrap_or(Slot::FIRST);
        lapsed.iter().for_each(|slot| self.remove(slot));
        next.is_none()
    }

    /// Frees the room of puts that were neither made nor cancelled.
    pub(crate) fn end_reservations(&mut self, now: Now) {
        self.allocator(now);
        for (_, (account, lease, _)) in self.reservations.extract_if(|_, (.., lapses_ms)| *lapses_ms <= now.wall_ms) {
            self.allocator.release(account, lease);
        }
    }

    fn uncount(&mut self, entry: &Entry) {
        self.live_bytes -= entry.bytes();
        entry.release(&mut self.allocator);
    }
}

impl Entry {
    fn summary(&self, slot: &Slot) -> Summary {
        Summary { slot: *slot, stamp: self.stamp, until_ms: self.until_ms, data_bytes: self.data_bytes }
    }

    fn bytes(&self) -> u64 {
        u64::from(self.data_bytes + OVERHEAD_BYTES)
    }

    /// A slot may outlast its data.
    fn leases(&self) -> [Lease; 2] {
        let early_bytes = if self.stamp.expires_ms < self.until_ms { self.data_bytes } else { 0 };
        [
            Lease { bytes: self.data_bytes + OVERHEAD_BYTES - early_bytes, until_ms: self.until_ms },
            Lease { bytes: early_bytes, until_ms: self.stamp.expires_ms },
        ]
    }

    fn hold(&self, allocator: &mut Allocator) {
        self.leases().into_iter().for_each(|lease| allocator.hold(self.account, lease));
    }

    fn release(&self, allocator: &mut Allocator) {
        self.leases().into_iter().for_each(|lease| allocator.release(self.account, lease));
    }
}
