//! The reader that an application holds.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use vinelog_core::LogId;

use super::chunk::{Record, Records};
use super::feed::{self, Content, Event, Events};
use crate::home::Cursor;
use crate::{Error, Result, blocking, joined};

/// How many chunks are fetched and opened ahead of the application.
const CHUNKS_AHEAD: usize = 8;

/// The records that a [`Query`](crate::Query) wants, each verified, and in each log's order.
pub struct Reader {
    events: mpsc::Receiver<Result<Event>>,
    task: JoinHandle<()>,
    /// An event whose records are still being opened.
    opening: Option<Event>,
    records: Option<Records>,
    /// The log of `records`, and the leaf index that it is read up to once they are all taken.
    current: Option<(LogId, u64)>,
    left: u64,
    failure: Option<Error>,
    cursor: Option<Arc<Cursor>>,
    /// For each log that has moved since the last commit, the leaf index to go on from.
    moved: HashMap<LogId, u64>,
}

impl Reader {
    pub(super) fn start<F>(count: Option<u64>, cursor: Option<Arc<Cursor>>, feed: impl FnOnce(Events) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, events) = mpsc::channel(CHUNKS_AHEAD);
        let feeding = feed(sender.clone());
        Self {
            events,
            task: tokio::spawn(async move { feed::finish(feeding.await, &sender).await }),
            opening: None,
            records: None,
            current: None,
            left: count.unwrap_or(u64::MAX),
            failure: None,
            cursor,
            moved: HashMap::new(),
        }
    }

    /// The next record, or `None` at the end. Cancelling this loses no record.
    ///
    /// After [`Error::Trimmed`] the reader goes on with what is kept. Any other error is final, and is returned again
    /// by each later call, so that it cannot pass for the end.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        Ok(if self.ready().await? { self.next_ready() } else { None })
    }

    /// Waits as [`Self::next`] does, and says whether there is a record, without taking it.
    pub async fn ready(&mut self) -> Result<bool> {
        loop {
            if self.is_ready() {
                return Ok(true);
            }
            self.failure.clone().map_or(Ok(()), Err)?;
            if self.left == 0 {
                return Ok(false);
            }
            match self.refill().await {
                Ok(true) => {}
                Ok(false) => self.left = 0,
                Err(error @ Error::Trimmed { .. }) => return Err(error),
                Err(error) => self.failure = Some(error),
            }
        }
    }

    /// Whether the next record is already here.
    pub fn is_ready(&self) -> bool {
        self.left > 0 && self.untaken().is_some()
    }

    /// That record.
    pub fn next_ready(&mut self) -> Option<Record> {
        let record = (self.left > 0).then(|| self.records.as_mut()?.next())??;
        self.left -= 1;
        Some(record)
    }

    /// Whether its query named a cursor. Without one, [`Self::commit`] does nothing.
    pub fn has_cursor(&self) -> bool {
        self.cursor.is_some()
    }

    /// Saves, durably, that the query's cursor has dealt with every record that was returned so far.
    pub async fn commit(&mut self) -> Result<()> {
        self.note_place();
        let Some(cursor) = self.cursor.clone().filter(|_| !self.moved.is_empty()) else { return Ok(()) };
        let moved = self.moved.clone();
        blocking(move || moved.iter().try_for_each(|(log, next)| cursor.set(log, *next))).await?;
        self.moved.clear();
        Ok(())
    }

    /// Waits for the next event, and returns whether there was one.
    async fn refill(&mut self) -> Result<bool> {
        self.note_place();
        if self.opening.is_none() {
            self.opening = self.events.recv().await.transpose()?;
        }
        let Some(event) = &mut self.opening else {
            joined((&mut self.task).await).await;
            return Ok(false);
        };
        let (log, end) = (event.log.id(), event.end);
        let records = match &mut event.content {
            Content::Records(records) => Ok(std::mem::replace(records, Records::none(&event.log))),
            Content::Opening(opening) => joined(opening.await).await,
            Content::Missed(from) => {
                let missed = *from..end.min(from.saturating_add(self.left));
                (self.left, self.current) = (self.left - (missed.end - missed.start), Some((log, missed.end)));
                Err(event.log.trimmed(missed))
            }
        };
        self.opening = None;
        (self.records, self.current) = (Some(records?), Some((log, end)));
        Ok(true)
    }

    /// The leaf index of the next record that is here.
    fn untaken(&self) -> Option<u64> {
        self.records.as_ref()?.next_index()
    }

    fn note_place(&mut self) {
        let Some((log, end)) = self.current.filter(|_| self.cursor.is_some()) else { return };
        let untaken = self.untaken();
        self.moved.insert(log, untaken.unwrap_or(end));
        self.current.take_if(|_| untaken.is_none());
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.task.abort();
    }
}
