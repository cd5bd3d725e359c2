//! Reading and following logs. Nothing reaches the application before it is verified.

mod audit;
mod chunk;
mod feed;
mod pattern;
mod query;
mod reader;
mod scan;

use std::collections::HashMap;
use std::sync::Arc;

pub use audit::{Audit, check_receipt};
pub use chunk::Record;
use chunk::Sieve;
use feed::Feed;
use pattern::Feeds;
pub use query::Query;
pub use reader::Reader;

use crate::home::Cursor;
use crate::{Client, Error, Log, Notice, Result, blocking};

impl Client {
    /// Reads a log, given its name or id, or all logs that match a name with `*` in it.
    ///
    /// With a pattern, the query's start applies to each log and its count to all together. A follower also gets the
    /// logs that are made later, each from its first record.
    pub async fn read(&self, log_or_pattern: &str, query: Query) -> Result<Reader> {
        query.check()?;
        if !log_or_pattern.contains('*') {
            let log = self.log(log_or_pattern).await?;
            if let Some(owner) = query.owner.as_deref()
                && self.owner(Some(owner)).await? != log.entry().owner
            {
                return Err(Error::NotFound(format!("{} is not a log of {owner}", log.name())));
            }
            return log.read(query).await;
        }
        let (pattern, owner) =
            (self.owners_pattern(log_or_pattern, query.owner.as_deref())?, self.owner(query.owner.as_deref()).await?);
        let cursor =
            query.cursor.as_ref().map(|name| self.home().pattern_cursor(name, &pattern)).transpose()?.map(Arc::new);
        let is_resumed = cursor.as_ref().map(|cursor| cursor.has_started()).transpose()?.unwrap_or(false);
        let is_resumed = is_resumed && !query.resets_cursor;
        let listing = self.listing(&pattern, owner, query.follow).await?;
        if listing.logs.is_empty() && !query.follow && cursor.is_none() {
            return Err(Error::NotFound(format!(
                "no log matches {}\nhint: a pattern matches your own logs, or those of --owner NAME",
                pattern.as_str()
            )));
        }
        let mut feeds = HashMap::new();
        for log in &listing.logs {
            match log.feed(&query, cursor.as_ref(), is_resumed).await {
                Err(Error::NotFound(_)) => {}
                feed => drop(feeds.insert(log.id(), feed?)),
            }
        }
        if let Some(cursor) = cursor.clone().filter(|_| !is_resumed) {
            blocking(move || cursor.mark_started()).await?;
        }
        let mut feeds =
            Feeds { client: self.clone(), pattern, owner, times: query.times(), feeds, skipped: HashMap::new() };
        Ok(Reader::start(query.count, cursor, |events| async move {
            match query.follow {
                true => feeds.follow(listing, query.until, &events).await,
                false => feeds.catch_up(&listing.logs, &events).await,
            }
        }))
    }
}

impl Log {
    /// Reads or follows the log. A follower's start is fixed by the time that this returns.
    pub async fn read(&self, query: Query) -> Result<Reader> {
        query.check()?;
        let cursor =
            query.cursor.as_ref().map(|name| self.home().log_cursor(name, &self.id())).transpose()?.map(Arc::new);
        let mut feed = self.feed(&query, cursor.as_ref(), false).await?;
        match self.keys(|_| true).await {
            // A follower that has records to read says so when it comes to them.
            Err(Error::KeyPending { .. }) if query.follow && feed.head.is_some_and(|head| feed.next < head.size()) => {}
            Err(pending @ Error::KeyPending { .. }) if query.follow => self.client().notify(Notice::Skipped(pending)),
            keys => drop(keys?),
        }
        let size = feed.head.map_or(0, |head| head.size());
        let is_past_end = feed.next >= size && !feed.head.is_some_and(|head| head.severed);
        if is_past_end && query.from.is_some_and(|n| n > 0) && !query.follow && cursor.is_none() {
            return Err(self.no_record(feed.next, size));
        }
        if feed.times.is_none() && !feed.takes_oldest {
            feed.to = feed.next.saturating_add(query.count.unwrap_or(u64::MAX));
        }
        Ok(Reader::start(query.count, cursor, |events| async move {
            match query.follow {
                true => feed.follow(query.until, &events).await,
                false => feed.catch_up(&events).await,
            }
        }))
    }

    /// Record `n`. A negative `n` counts from the end: -1 is the newest.
    pub async fn get(&self, n: i64) -> Result<Record> {
        let chunk = self.fetch(self.index_of(n).await?).await?;
        Ok(chunk.open(Sieve::default())?.next().expect("one record was fetched"))
    }

    async fn index_of(&self, n: i64) -> Result<u64> {
        Query::new().from(n).check()?;
        if n > 0 {
            return Ok(n.unsigned_abs() - 1);
        }
        let (head, _) = self.head().await?;
        let size = head.size();
        if head.severed {
            return Err(self.severed(&head));
        }
        let too_few =
            || Error::NotFound(format!("{} has no record {n}: it has {}", self.name(), crate::error::records(size)));
        size.checked_sub(n.unsigned_abs()).ok_or_else(too_few)
    }

    /// Fixes where a read of this log starts. A log that is new to a resumed cursor starts at its first record.
    async fn feed(&self, query: &Query, cursor: Option<&Arc<Cursor>>, is_resumed: bool) -> Result<Feed> {
        let (head, _) = self.head().await?;
        let saved = cursor.filter(|_| !query.resets_cursor).map(|cursor| cursor.get(&self.id()));
        let saved = saved.transpose()?.flatten().or(is_resumed.then_some(0));
        let next = saved.unwrap_or_else(|| query.start(&head));
        if let Some(cursor) = cursor.filter(|_| saved.is_none()) {
            // What arrives before the next run must not be skipped, even if this one reads nothing.
            let (cursor, id) = (cursor.clone(), self.id());
            blocking(move || cursor.set(&id, next)).await?;
        }
        let takes_oldest = saved.is_none() && query.from.is_none() && next < head.size();
        Ok(Feed { log: self.clone(), next, to: u64::MAX, head: Some(head), times: query.times(), takes_oldest })
    }
}
