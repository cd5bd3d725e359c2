//! Records on their way from callers to the journal. Whatever arrives while the journal syncs shares the next sync,
//! so batches form by themselves and a lone record waits for nothing.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::Shared;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use vinelog_core::leaves::{LeavesBuilder, encoded_bytes};
use vinelog_core::limits::MAX_BATCH_RECORDS;

use crate::journal::{BATCH_BYTES, ENTRY_OVERHEAD_BYTES, Parcel};
use crate::{Backlog, Bookmark, Error, Result};

/// Callers wait while this much has yet to reach the journal.
const MAX_WAITING_BYTES: u64 = 2 << 20;

/// Is told the number of a parcel's first record.
pub(super) type Outcome = oneshot::Sender<Result<u64>>;

/// Completes with a record's number once the server has synced it.
///
/// While no server can be reached it fails with [`Error::Journaled`]: the record is safe, and will be sent. Dropping
/// an `Ack` does not take the record back.
#[derive(Debug)]
#[must_use = "await it, or call `Writer::flush`, to learn whether the record was stored"]
pub struct Ack {
    first: Shared<oneshot::Receiver<Result<u64>>>,
    offset: u64,
}

pub(super) struct Inbox {
    log: String,
    limit_bytes: u64,
    state: Mutex<State>,
    /// Wakes the driver.
    pub(super) filled: Notify,
    /// Wakes the callers that wait for room.
    emptied: Notify,
}

#[derive(Default)]
struct State {
    parcels: Vec<Filling>,
    waiting_bytes: u64,
    /// What the journal holds, with what it is taking.
    journal_bytes: u64,
    is_online: bool,
    is_draining: bool,
    is_closed: bool,
    /// Why no more records are taken.
    refusal: Option<Error>,
}

struct Filling {
    /// None, in a flush.
    records: LeavesBuilder,
    bookmark: Option<Bookmark>,
    outcome: Outcome,
    first: Shared<oneshot::Receiver<Result<u64>>>,
}

impl Inbox {
    pub(super) fn new(log: String, limit_bytes: u64) -> Self {
        Self { log, limit_bytes, state: Mutex::default(), filled: Notify::new(), emptied: Notify::new() }
    }

    /// Takes a record once there is room. Without a time, it gets that of its place in the order.
    pub(super) async fn put(&self, time_ns: Option<i64>, data: &[u8], bookmark: Option<Bookmark>) -> Result<Ack> {
        if let Some(ack) = self.try_put(time_ns, data, bookmark)? {
            return Ok(ack);
        }
        loop {
            let emptied = self.emptied.notified();
            match self.try_put(time_ns, data, bookmark)? {
                Some(ack) => return Ok(ack),
                None => emptied.await,
            }
        }
    }

    /// An acknowledgement of all that came before.
    pub(super) fn flush(&self) -> Result<Ack> {
        let mut state = self.state.lock();
        state.refusal.clone().map_or(Ok(()), Err)?;
        self.filled.notify_one();
        Ok(Ack { first: state.start_parcel(0).first.clone(), offset: 0 })
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.filled.notify_one();
    }

    /// Whether the writer is gone and has left nothing here.
    pub(super) fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.is_closed && state.parcels.is_empty()
    }

    pub(super) fn is_online(&self) -> bool {
        self.state.lock().is_online
    }

    pub(super) fn refuses(&self) -> bool {
        self.state.lock().refusal.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().parcels.is_empty()
    }

    pub(super) fn take(&self) -> Vec<(Parcel, Outcome)> {
        let mut state = self.state.lock();
        state.journal_bytes += std::mem::take(&mut state.waiting_bytes);
        let parcels = std::mem::take(&mut state.parcels);
        drop(state);
        if !parcels.is_empty() {
            self.emptied.notify_waiters();
        }
        let finish =
            |Filling { records, bookmark, outcome, .. }| (Parcel { records: records.finish(), bookmark }, outcome);
        parcels.into_iter().map(finish).collect()
    }

    /// Tells callers what the journal holds. At its limit they wait if it is draining, and are refused if it is not.
    pub(super) fn report(&self, backlog: Backlog, is_online: bool) {
        let mut state = self.state.lock();
        (state.journal_bytes, state.is_online) = (backlog.bytes, is_online);
        state.is_draining = is_online && (backlog.set_aside == 0 || backlog.waiting > 0);
        drop(state);
        self.emptied.notify_waiters();
    }

    /// Takes no more records.
    pub(super) fn refuse(&self, error: &Error) {
        self.state.lock().refusal = Some(error.clone());
        self.emptied.notify_waiters();
    }

    fn try_put(&self, time_ns: Option<i64>, data: &[u8], bookmark: Option<Bookmark>) -> Result<Option<Ack>> {
        let (mut state, length) = (self.state.lock(), encoded_bytes(data.len()));
        state.refusal.clone().map_or(Ok(()), Err)?;
        let joins = state.parcels.last().is_some_and(|last| last.takes(length, bookmark));
        let cost_bytes = length as u64 + if joins { 0 } else { ENTRY_OVERHEAD_BYTES };
        let held_bytes = state.journal_bytes + state.waiting_bytes;
        let is_full = held_bytes + cost_bytes > self.limit_bytes && (held_bytes > 0 || !state.is_draining);
        if is_full && !state.is_draining {
            let limit = bytesize::ByteSize(self.limit_bytes).display().si();
            let detail = format!("it may hold {limit} (VINELOG_JOURNAL_LIMIT)");
            return Err(Error::JournalFull { log: self.log.clone(), detail });
        }
        if is_full || state.waiting_bytes >= MAX_WAITING_BYTES {
            return Ok(None);
        }
        let was_empty = state.parcels.is_empty();
        state.waiting_bytes += cost_bytes;
        let parcel = match state.parcels.last_mut() {
            Some(last) if joins => last,
            _ => state.start_parcel(if was_empty { length } else { BATCH_BYTES }),
        };
        let ack = Ack { first: parcel.first.clone(), offset: parcel.records.count() };
        parcel.records.push(time_ns.unwrap_or_else(super::now_ns), data);
        parcel.bookmark = bookmark.or(parcel.bookmark);
        drop(state);
        if was_empty {
            self.filled.notify_one();
        }
        Ok(Some(ack))
    }
}

impl State {
    fn start_parcel(&mut self, capacity_bytes: usize) -> &mut Filling {
        let (outcome, first) = oneshot::channel();
        let records = LeavesBuilder::with_capacity(capacity_bytes);
        self.parcels.push_mut(Filling { records, bookmark: None, outcome, first: first.shared() })
    }
}

impl Filling {
    fn takes(&self, length: usize, bookmark: Option<Bookmark>) -> bool {
        (1..MAX_BATCH_RECORDS).contains(&self.records.count())
            && self.records.len_bytes() + length <= BATCH_BYTES
            && self.bookmark.zip(bookmark).is_none_or(|(own, new)| own.source == new.source)
    }
}

impl Future for Ack {
    type Output = Result<u64>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<u64>> {
        let stopped = |_| Err(Error::Unknown("the writer stopped before the record was acknowledged".to_owned()));
        self.first.poll_unpin(context).map(|first| Ok(first.unwrap_or_else(stopped)? + self.offset))
    }
}
