//! A range of records as pages. While a client is slow to take one, nothing else is held for it.
//!
//! A reader fetches megabytes ahead. So what the log has already is read with a new reader for each page, and only a
//! follower that has caught up keeps one.

use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use vinelog_client::{Error, Log, Query, Reader, Record};
use vinelog_export::Format;

use super::problem::{Kind, Problem};
use super::stream::{Framing, Pages};
use super::{Gateway, Reply};

const PAGE_BYTES: usize = 256 << 10;
const FIRST_PAGE_RECORDS: u64 = 64;

/// Which records are wanted, as in a [`Query`].
pub(super) struct Range {
    pub(super) from: Option<i64>,
    pub(super) count: Option<u64>,
    pub(super) since: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
    pub(super) follows: bool,
}

pub(super) struct Pager {
    gateway: Arc<Gateway>,
    log: Log,
    range: Range,
    format: Format,
    next: u64,
    left: u64,
    /// The size that the log was last known to have.
    end: u64,
    /// Whether whatever is kept was asked for, and nothing has been sent yet.
    takes_oldest: bool,
    page_records: u64,
    follower: Option<Reader>,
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
        self.from = Some(next);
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
    pub(super) async fn open(gateway: Arc<Gateway>, log: Log, range: Range, framing: Framing) -> Reply<Self> {
        range.query()?;
        let info = log.info().await?;
        let next = match range.from {
            Some(n @ 1..) if n.unsigned_abs() > info.size && !range.follows => {
                return Err(Problem::new(
                    Kind::NotFound,
                    format!("{} has no record {n}: it has {}", log.name(), info.size),
                ));
            }
            Some(n @ 1..) => n.unsigned_abs(),
            Some(back) => (info.size.saturating_sub(back.unsigned_abs()) + 1).max(info.first),
            None if range.follows && range.since.is_none() => info.size + 1,
            None => info.first,
        };
        Ok(Self {
            gateway,
            log,
            format: if framing == Framing::Csv { Format::Csv(None) } else { Format::Json },
            next,
            left: range.count.unwrap_or(u64::MAX),
            end: info.size,
            takes_oldest: range.from.is_none_or(|n| n < 0) && next <= info.size,
            range,
            page_records: FIRST_PAGE_RECORDS,
            follower: None,
            failure: None,
        })
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next
    }

    async fn catch_up(&mut self, query: Query, page: &mut Vec<u8>) -> Result<(), Error> {
        let gateway = self.gateway.clone();
        let (_turn, count) = (gateway.fetches.acquire().await, self.page_records.min(self.left));
        let (mut reader, mut taken) = (self.log.read(query.count(count)).await?, 0);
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

    async fn follow(&mut self, query: Query, page: &mut Vec<u8>) -> Result<(), Error> {
        let mut reader = match self.follower.take() {
            Some(reader) => reader,
            None => self.log.read(query.follow()).await?,
        };
        let mut next = reader.next().await?;
        if next.is_none() {
            self.left = 0;
        }
        while let Some(record) = next {
            self.add(&record, page);
            next = (page.len() < PAGE_BYTES && self.left > 0).then(|| reader.next_ready()).flatten();
        }
        if page.len() < PAGE_BYTES {
            self.follower = Some(reader);
        } else {
            self.end = self.log.info().await.map_or(self.end, |info| info.size);
        }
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
    async fn next_page(&mut self) -> Reply<Option<Vec<u8>>> {
        let mut page = Vec::new();
        while page.is_empty() {
            match self.failure.take() {
                Some(Error::Trimmed { missed, .. }) if self.takes_oldest => self.next = missed.end() + 1,
                Some(Error::Trimmed { missed, .. }) if self.range.follows => {
                    let (first, last) = missed.into_inner();
                    let _ = write!(page, "event: missed\nid: {last}\ndata: {{\"first\":{first},\"last\":{last}}}\n\n");
                    (self.next, self.left) = (last + 1, self.left.saturating_sub(last + 1 - first));
                }
                Some(error) => return Err(error.into()),
                None if self.left == 0 || (self.next > self.end && !self.range.follows) => {
                    self.format.finish(&mut page);
                    return Ok(Some(page).filter(|page| !page.is_empty()));
                }
                None => {
                    let query = self.range.query()?.from(self.next as i64);
                    let outcome = match self.next <= self.end {
                        true => self.catch_up(query, &mut page).await,
                        false => self.follow(query, &mut page).await,
                    };
                    self.failure = outcome.err();
                }
            }
        }
        Ok(Some(page))
    }

    fn rest(&mut self) {
        self.follower = None;
    }
}
