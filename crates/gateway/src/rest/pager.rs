//! A range of records as pages. While a client is slow to take one, nothing else is held for it.
//!
//! A reader fetches megabytes ahead. So each page gets a new reader, unless the log's shared tail has its records.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use vinelog_client::{Error, ErrorKind, Info, Log, Query, Record};
use vinelog_export::Format;

use super::caller::Caller;
use super::live::Tail;
use super::problem::{Kind, Problem};
use super::stream::{Framing, Pages};
use super::{Gateway, Reply};

const PAGE_BYTES: usize = 256 << 10;
const FIRST_PAGE_RECORDS: u64 = 64;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The wall clock may be set while a follower waits for a time.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// Which records are wanted, as in a [`Query`].
pub(super) struct Range {
    pub(super) from: Option<i64>,
    pub(super) count: Option<u64>,
    pub(super) since: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
    pub(super) follows: bool,
    /// Whether `from` comes after a record that the client says it has had.
    pub(super) resumes: bool,
}

pub(super) struct Pager {
    gateway: Arc<Gateway>,
    caller: Caller,
    log: Log,
    range: Range,
    format: Format,
    next: u64,
    left: u64,
    /// The last record that the log is known to have.
    end: u64,
    /// Whether whatever is kept was asked for, and nothing has been sent yet.
    takes_oldest: bool,
    page_records: u64,
    /// While it waits for new records.
    tail: Option<Tail>,
    /// What comes after the page that it cut short.
    failure: Option<Error>,
}

impl Range {
    /// Goes on after record `last`. What a count has left is known only if it started at a fixed record.
    pub(super) fn resume_after(&mut self, last: u64) -> Reply<()> {
        let next = i64::try_from(last).ok().and_then(|last| last.checked_add(1));
        let next = next.ok_or_else(|| Problem::bad_input("Last-Event-ID is no record's number"))?;
        if let (Some(from @ 1..), Some(count), None) = (self.from, &mut self.count, self.since.or(self.until)) {
            *count = count.saturating_sub((next - from).max(0) as u64);
        }
        (self.from, self.resumes) = (Some(next), true);
        Ok(())
    }

    /// All that a reader needs but where it starts.
    pub(super) fn query(&self) -> Reply<Query> {
        if self.from == Some(0) {
            return Err(Problem::bad_input("there is no record 0\nhint: the first record is 1, and the newest is -1"));
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| until < since) {
            return Err(Problem::bad_input("the time range ends before it starts"));
        }
        Ok(self.until.into_iter().fold(self.since.into_iter().fold(Query::new(), Query::since), Query::until))
    }
}

impl Pager {
    pub(super) async fn open(
        gateway: Arc<Gateway>,
        caller: Caller,
        log: Log,
        range: Range,
        framing: Framing,
    ) -> Reply<Self> {
        range.query()?;
        let info = log.info().await?;
        let missing = |n, hint| {
            Problem::new(Kind::NotFound, format!("{} has no record {n}: it has {}{hint}", log.name(), info.size))
        };
        let next = match range.from {
            Some(n @ 1..) if info.is_severed => n.unsigned_abs().min(end_of(&info)),
            Some(n @ 1..) if n.unsigned_abs() > info.size && !range.follows => return Err(missing(n, "")),
            Some(n @ 1..) if n.unsigned_abs() > info.size + 1 && range.resumes => {
                return Err(missing(
                    n - 1,
                    "\nhint: it may be a new log under the old name; follow it without Last-Event-ID",
                ));
            }
            Some(n @ 1..) => n.unsigned_abs(),
            Some(back) => (info.size.saturating_sub(back.unsigned_abs()) + 1).max(info.first),
            None if range.follows && range.since.is_none() => info.size + 1,
            None => info.first,
        };
        Ok(Self {
            tail: range.follows.then(|| gateway.tails.of(&log)),
            gateway,
            caller,
            log,
            format: if framing == Framing::Csv { Format::Csv(None) } else { Format::Json },
            next,
            left: range.count.unwrap_or(u64::MAX),
            end: end_of(&info),
            takes_oldest: range.from.is_none_or(|n| n < 0) && next <= info.size,
            range,
            page_records: FIRST_PAGE_RECORDS,
            failure: None,
        })
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next
    }

    /// Waits until the log has more, or the time range is over.
    async fn wait(&mut self, mut tail: Tail) -> Reply<()> {
        loop {
            if let Some(newest) = tail.borrow_and_update().as_ref().map_err(Error::clone)?.last() {
                self.end = self.end.max(newest.n);
            }
            let left = self.range.until.map(|until| Duration::try_from(until.duration_since(Timestamp::now())));
            if matches!(left, Some(Err(_))) {
                self.end = end_of(&self.log.info().await?);
                return Ok(());
            }
            if self.next <= self.end {
                self.tail = Some(tail);
                return Ok(());
            }
            let pause = left.and_then(Result::ok).map_or(Duration::MAX, |left| left.min(CLOCK_CHECK));
            let _ = tokio::time::timeout(pause, tail.changed()).await;
        }
    }

    /// Takes the next records from the tail, and returns whether that has them.
    fn take_from_tail(&mut self, page: &mut Vec<u8>) -> bool {
        let Some(Ok(newest)) = self.tail.as_ref().map(|tail| tail.borrow().clone()) else { return false };
        let Ok(first) = newest.binary_search_by_key(&self.next, |record| record.n) else { return false };
        for record in &newest[first..] {
            if page.len() >= PAGE_BYTES || self.left == 0 {
                break;
            }
            let (time, Range { since, until, .. }) = (record.time(), &self.range);
            if since.is_none_or(|since| since <= time) && until.is_none_or(|until| time < until) {
                self.add(record, page);
            }
            self.next = record.n + 1;
        }
        true
    }

    async fn fetch(&mut self, query: Query, page: &mut Vec<u8>) -> Result<(), Error> {
        let count = self.page_records.min(self.left);
        let (mut reader, mut taken) = (self.log.read(query.from(self.next as i64).count(count)).await?, 0);
        while page.len() < PAGE_BYTES && taken < count {
            match reader.next().await?.filter(|record| record.n <= self.end) {
                Some(record) => self.add(&record, page),
                None => {
                    self.next = self.end + 1;
                    break;
                }
            }
            taken += 1;
        }
        self.page_records = (taken * PAGE_BYTES as u64 / page.len().max(1) as u64).max(1);
        Ok(())
    }

    /// A reader tells of no more than its count, so this asks where the gap ends.
    async fn pass_gap(&mut self, missed: RangeInclusive<u64>, page: &mut Vec<u8>) -> Reply<()> {
        let (first, mut last) = (*missed.start(), (self.log.info().await?.first - 1).max(*missed.end()));
        if !self.takes_oldest {
            last = last.min(first.saturating_add(self.left - 1));
            if !self.range.follows {
                return Err(Error::Trimmed { log: self.log.name().to_string(), missed: first..=last }.into());
            }
            let _ = write!(page, "event: missed\nid: {last}\ndata: {{\"first\":{first},\"last\":{last}}}\n\n");
            self.left -= last + 1 - first;
        }
        self.next = last + 1;
        Ok(())
    }

    fn add(&mut self, record: &Record, page: &mut Vec<u8>) {
        if self.range.follows {
            let _ = write!(page, "id: {}\ndata: ", record.n);
        }
        self.format.write(&record.into(), page);
        page.extend(self.range.follows.then_some(b'\n'));
        (self.next, self.left, self.takes_oldest) = (record.n + 1, self.left - 1, false);
    }
}

impl Pages for Pager {
    async fn next_page(&mut self) -> Reply<Option<Bytes>> {
        let (gateway, caller) = (self.gateway.clone(), self.caller.clone());
        loop {
            let is_caught_up = self.failure.is_none() && self.next > self.end;
            if let Some(tail) = self.tail.take_if(|_| is_caught_up && self.left > 0) {
                self.wait(tail).await?;
                continue;
            }
            let (turn, mut page) = (caller.fetching(&gateway).await, Vec::new());
            match self.failure.take() {
                Some(Error::Trimmed { missed, .. }) => self.pass_gap(missed, &mut page).await?,
                Some(error) => return Err(error.into()),
                None if is_caught_up || self.left == 0 => {
                    self.format.finish(&mut page);
                    if page.is_empty() {
                        return Ok(None);
                    }
                }
                None if self.take_from_tail(&mut page) => {}
                None => {
                    let query = self.range.query()?;
                    // A follower rides out the loss of a server, as the tail does.
                    match self.fetch(query, &mut page).await {
                        Err(error) if self.range.follows && error.kind() == ErrorKind::TryLater && page.is_empty() => {
                            drop(turn);
                            tokio::time::sleep(RETRY_PAUSE).await;
                            continue;
                        }
                        Err(error) if self.range.follows && error.kind() == ErrorKind::TryLater => {}
                        outcome => self.failure = outcome.err(),
                    }
                }
            }
            if !page.is_empty() {
                return caller.hold(page).await.map(Some);
            }
        }
    }
}

/// Where damage has cut a log short, a read must go on to that and fail.
fn end_of(info: &Info) -> u64 {
    info.size + u64::from(info.is_severed)
}
