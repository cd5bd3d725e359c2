//! The index: all that the journal says but the letters, and what is due to be looked at. It can be rebuilt.

use std::collections::HashMap;
use std::ops::Bound;

use borsh::{BorshDeserialize, BorshSerialize};
use redb::{ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction};
use vinelog_core::encode;
use vinelog_fair::Client;
use vinelog_registry::Ref;
use vinelog_registry::mail::{Addressee, Listed, MessageId};

use super::journal::{Frame, Location, Tail};
use crate::{OVERHEAD_BYTES, Parcel, Row};

/// New rows in an inbox are checked after this long, in case their sender failed midway or had an old list of servers.
pub(super) const CHECK_AFTER_MS: u64 = 2000;

/// No id sorts before this.
pub(super) const FIRST: MessageId = MessageId([0; 16]);
const ALL: TableDefinition<Bytes, Bytes> = TableDefinition::new("mail");

pub(super) type Bytes = &'static [u8];
pub(super) type Result<T, E = redb::Error> = std::result::Result<T, E>;
pub(super) type Reader = Index<redb::ReadOnlyTable<Bytes, Bytes>>;
pub(super) type Writer<'a> = Index<Table<'a, Bytes, Bytes>>;

pub(super) struct Index<T> {
    table: T,
    /// What each payer whose charge has changed now owes.
    pub(super) charges: HashMap<Client, u64>,
    totals: Option<Totals>,
}

/// Times are big-endian, so that they sort.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) enum Key {
    Totals,
    Charge(Client),
    /// What a user's inbox holds, from one sender or from all.
    Use([u8; 32], Option<[u8; 32]>),
    /// A message's [`Meta`], and after that the [`State`] of each of its rows.
    Message(MessageId, Option<Addressee>),
    /// A row that waits in an inbox, and its presented length.
    Inbox([u8; 32], [u8; 8], MessageId),
    /// A message that has rows to check.
    Due([u8; 8], MessageId),
    /// One that has only receipts.
    Lapses([u8; 8], MessageId),
}

#[derive(Clone, Copy, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Totals {
    /// The file and offset up to which the journal is indexed.
    pub(super) end: (u32, u64),
    pub(super) charged_bytes: u64,
    /// The messages that have a row which waits.
    pub(super) waiting: u64,
}

#[derive(Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) struct Meta {
    pub(super) payer: Client,
    /// No frame in an earlier file is needed to know the message.
    pub(super) first_file: u32,
    /// Unless no row waits, or it is damaged.
    pub(super) location: Option<Location>,
    /// Those of its letter, from the first copy that came.
    pub(super) time_us: u64,
    pub(super) presented_bytes: u32,
    pub(super) letter_bytes: u32,
    pub(super) is_notice: bool,
    pub(super) rows: u32,
    pub(super) waiting: u32,
    /// Of those that wait, the ones that are in no inbox.
    pub(super) queued: u32,
    pub(super) unchecked: u32,
    /// Counts the times that rows came, so that a review can tell whether it saw them all.
    pub(super) version: u32,
    pub(super) until_ms: u64,
    /// Since when it has had rows to check, and when that is due.
    pub(super) since_ms: u64,
    pub(super) due_ms: u64,
    pub(super) cause: String,
}

#[derive(Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) struct State {
    pub(super) is_done: bool,
    /// Whether it was found to be on the right servers.
    pub(super) is_checked: bool,
}

impl Reader {
    pub(super) fn read(transaction: &ReadTransaction) -> Result<Self> {
        Ok(Self { table: transaction.open_table(ALL)?, charges: HashMap::new(), totals: None })
    }
}

impl<T: ReadableTable<Bytes, Bytes>> Index<T> {
    pub(super) fn get<V: BorshDeserialize>(&self, key: &Key) -> Result<Option<V>> {
        Ok(self.table.get(&encode(key)[..])?.map(|value| V::try_from_slice(value.value())).transpose()?)
    }

    pub(super) fn totals(&self) -> Result<Totals> {
        self.totals.map_or_else(|| Ok(self.get(&Key::Totals)?.unwrap_or_default()), Ok)
    }

    pub(super) fn amount(&self, key: &Key) -> Result<u64> {
        Ok(self.get(key)?.unwrap_or(0))
    }

    pub(super) fn meta(&self, id: MessageId) -> Result<Option<Meta>> {
        self.get(&Key::Message(id, None))
    }

    pub(super) fn state(&self, id: MessageId, to: &Addressee) -> Result<Option<State>> {
        self.get(&Key::Message(id, Some(to.clone())))
    }

    /// Gives the keys from `start` on to `take`, with their values, for as long as that wants more.
    pub(super) fn walk(&self, start: Bound<&Key>, mut take: impl FnMut(Key, &[u8]) -> Result<bool>) -> Result<()> {
        let start = start.map(encode);
        for entry in self.table.range((start.as_ref().map(Vec::as_slice), Bound::<&[u8]>::Unbounded))? {
            let (key, value) = entry?;
            if !take(Key::try_from_slice(key.value())?, value.value())? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn rows(&self, id: MessageId) -> Result<Vec<(Addressee, State)>> {
        let mut rows = Vec::new();
        self.walk(Bound::Excluded(&Key::Message(id, None)), |key, value| {
            let Key::Message(_, Some(to)) = key else { return Ok(false) };
            rows.push((to, State::try_from_slice(value)?));
            Ok(true)
        })?;
        Ok(rows)
    }

    pub(super) fn inbox(&self, user: &Ref, after: Option<Listed>, limit: usize) -> Result<Vec<Listed>> {
        let (mut page, first) = (Vec::new(), Key::Inbox(user.id.0, [0; 8], FIRST));
        let after = after.map(|after| Key::Inbox(user.id.0, after.time_us.to_be_bytes(), after.id));
        self.walk(after.as_ref().map_or(Bound::Included(&first), Bound::Excluded), |key, value| {
            let Key::Inbox(owner, time, id) = key else { return Ok(false) };
            let listed = Listed { time_us: u64::from_be_bytes(time), id, presented_bytes: u32::try_from_slice(value)? };
            page.extend((owner == user.id.0).then_some(listed));
            Ok(owner == user.id.0 && page.len() < limit)
        })?;
        Ok(page)
    }
}

impl<'a> Writer<'a> {
    pub(super) fn write(transaction: &'a WriteTransaction) -> Result<Self> {
        let mut index = Self { table: transaction.open_table(ALL)?, charges: HashMap::new(), totals: None };
        index.totals = Some(index.totals()?);
        Ok(index)
    }

    /// Notes that the journal is indexed up to `end`, and returns the charges that have changed.
    pub(super) fn finish(mut self, end: (u32, u64)) -> Result<HashMap<Client, u64>> {
        self.put(&Key::Totals, Some(Totals { end, ..self.totals()? }))?;
        for (payer, bytes) in self.charges.clone() {
            self.put(&Key::Charge(payer), (bytes > 0).then_some(bytes))?;
        }
        Ok(self.charges)
    }

    pub(super) fn charge(&self, payer: &Client) -> Result<u64> {
        self.charges.get(payer).map_or_else(|| self.amount(&Key::Charge(*payer)), |bytes| Ok(*bytes))
    }

    /// Adds a frame to the journal, and takes it. A letter shares its frame with one row, since each reader reads all of that.
    pub(super) fn record(&mut self, tail: &mut Tail, mut frame: Frame, now_ms: u64) -> Result<()> {
        let rest = match &mut frame {
            Frame::Keep(parcel) | Frame::Whole(parcel) if parcel.letter.is_some() && parcel.rows.len() > 1 => {
                parcel.rows.sort_by_key(|row| row.is_done);
                let rows = parcel.rows.split_off(1);
                Some(Frame::Keep(Parcel { rows, letter: None, ..*parcel }))
            }
            _ => None,
        };
        [frame].iter().chain(&rest).try_for_each(|frame| self.apply(frame, tail.push(frame), now_ms))
    }

    /// Takes a frame of the journal, which lies at `location`.
    pub(super) fn apply(&mut self, frame: &Frame, location: Location, now_ms: u64) -> Result<()> {
        match frame {
            Frame::Keep(parcel) | Frame::Whole(parcel) => {
                self.merge(parcel, location, matches!(frame, Frame::Whole(_)), now_ms)
            }
            Frame::Drop(id, rows) => {
                self.change(*id, |index, meta| rows.iter().try_for_each(|to| index.set_row(*id, meta, to, None)))
            }
        }
    }

    /// Changes a message, if there is one, and all that follows from it.
    pub(super) fn change(
        &mut self,
        id: MessageId,
        change: impl FnOnce(&mut Self, &mut Meta) -> Result<()>,
    ) -> Result<()> {
        let Some(old) = self.meta(id)? else { return Ok(()) };
        let mut new = old.clone();
        change(self, &mut new)?;
        self.save(id, Some(&old), new)
    }

    pub(super) fn set_row(&mut self, id: MessageId, meta: &mut Meta, to: &Addressee, new: Option<State>) -> Result<()> {
        let old: Option<State> = self.put(&Key::Message(id, Some(to.clone())), new)?;
        let moved = |counts: fn(State) -> bool| i32::from(new.is_some_and(counts)) - i32::from(old.is_some_and(counts));
        let waiting = moved(|state| !state.is_done);
        meta.rows = meta.rows.wrapping_add_signed(moved(|_| true));
        meta.unchecked = meta.unchecked.wrapping_add_signed(moved(|state| !state.is_checked));
        meta.waiting = meta.waiting.wrapping_add_signed(waiting);
        match to {
            Addressee::Inbox(user) if waiting != 0 => {
                self.put(
                    &Key::Inbox(user.id.0, meta.time_us.to_be_bytes(), id),
                    (waiting > 0).then_some(meta.presented_bytes),
                )?;
                for key in [None, Some(meta.payer.user)].map(|sender| Key::Use(user.id.0, sender)) {
                    let bytes = self
                        .amount(&key)?
                        .saturating_add_signed(i64::from(waiting) * inbox_bytes(meta.letter_bytes) as i64);
                    self.put(&key, (bytes > 0).then_some(bytes))?;
                }
            }
            Addressee::Inbox(_) => {}
            _ => meta.queued = meta.queued.wrapping_add_signed(waiting),
        }
        Ok(())
    }

    fn merge(&mut self, parcel: &Parcel, location: Location, is_whole: bool, now_ms: u64) -> Result<()> {
        let (id, old) = (parcel.id, self.meta(parcel.id)?);
        let mut meta = old.clone().unwrap_or_else(|| Meta::new(parcel.payer, location.file));
        meta.until_ms = meta.until_ms.max(parcel.until_ms);
        if is_whole {
            (meta.first_file, meta.location) = (location.file, None);
        }
        if let Some(letter) = &parcel.letter {
            let about = (letter.envelope.time_us, letter.envelope.presented_bytes, location.length);
            if meta.letter_bytes == 0 {
                // Rows that came while the letter was lost are filed again under its time.
                let rows = if meta.waiting > 0 { self.rows(id)? } else { Vec::new() };
                rows.iter().try_for_each(|(to, _)| self.set_row(id, &mut meta, to, None))?;
                (meta.time_us, meta.presented_bytes, meta.letter_bytes) = about;
                rows.iter().try_for_each(|(to, state)| self.set_row(id, &mut meta, to, Some(*state)))?;
            }
            meta.is_notice = letter.envelope.form.is_notice();
            meta.location = Some(location);
        }
        for Row { to, is_done } in &parcel.rows {
            if self.state(id, to)?.is_none_or(|state| *is_done && !state.is_done) {
                let is_urgent = !matches!(to, Addressee::Inbox(_));
                meta.wake(now_ms, if is_urgent { 0 } else { now_ms + CHECK_AFTER_MS });
                self.set_row(id, &mut meta, to, Some(State { is_done: *is_done, is_checked: false }))?;
            }
        }
        self.save(id, old.as_ref(), meta)
    }

    fn save(&mut self, id: MessageId, old: Option<&Meta>, mut new: Meta) -> Result<()> {
        if new.waiting == 0 {
            (new.location, new.letter_bytes) = (None, 0);
        }
        if old == Some(&new) {
            return Ok(());
        }
        let (before, after) = (old.and_then(|old| old.timer(id)), new.timer(id));
        if before.as_ref().map(encode) != after.as_ref().map(encode) {
            before.iter().try_for_each(|key| self.put::<()>(key, None).map(drop))?;
            after.iter().try_for_each(|key| self.put(key, Some(())).map(drop))?;
        }
        let (more, mut totals) = (new.charge() as i64 - old.map_or(0, Meta::charge) as i64, self.totals()?);
        self.charges.insert(new.payer, self.charge(&new.payer)?.saturating_add_signed(more));
        totals.charged_bytes = totals.charged_bytes.saturating_add_signed(more);
        totals.waiting =
            totals.waiting + u64::from(new.waiting > 0) - u64::from(old.is_some_and(|old| old.waiting > 0));
        self.totals = Some(totals);
        self.put(&Key::Message(id, None), (new.rows > 0).then_some(new)).map(drop)
    }

    /// Sets or removes a value, and returns the old one.
    fn put<V: BorshSerialize + BorshDeserialize>(&mut self, key: &Key, value: Option<V>) -> Result<Option<V>> {
        let old = match value {
            Some(value) => self.table.insert(&encode(key)[..], &encode(&value)[..])?,
            None => self.table.remove(&encode(key)[..])?,
        };
        Ok(old.map(|old| V::try_from_slice(old.value())).transpose()?)
    }
}

impl Meta {
    fn new(payer: Client, first_file: u32) -> Self {
        Self {
            payer,
            first_file,
            location: None,
            time_us: 0,
            presented_bytes: 0,
            letter_bytes: 0,
            is_notice: false,
            rows: 0,
            waiting: 0,
            queued: 0,
            unchecked: 0,
            version: 0,
            until_ms: 0,
            since_ms: 0,
            due_ms: 0,
            cause: String::new(),
        }
    }

    /// Is called before a row becomes unchecked.
    pub(super) fn wake(&mut self, now_ms: u64, due_ms: u64) {
        if self.unchecked == 0 {
            (self.since_ms, self.due_ms) = (now_ms, due_ms);
        }
        (self.due_ms, self.version) = (self.due_ms.min(due_ms), self.version.wrapping_add(1));
    }

    fn charge(&self) -> u64 {
        if self.rows == 0 { 0 } else { u64::from(self.letter_bytes) + OVERHEAD_BYTES * (1 + u64::from(self.rows)) }
    }

    fn timer(&self, id: MessageId) -> Option<Key> {
        if self.unchecked > 0 {
            Some(Key::Due(self.due_ms.to_be_bytes(), id))
        } else {
            (self.rows > 0 && self.waiting == 0).then(|| Key::Lapses(self.until_ms.to_be_bytes(), id))
        }
    }
}

/// What a letter counts for in an inbox.
pub(super) fn inbox_bytes(letter_bytes: u32) -> u64 {
    u64::from(letter_bytes) + OVERHEAD_BYTES
}
