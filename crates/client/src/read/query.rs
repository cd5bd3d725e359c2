//! Which records a read wants.

use jiff::Timestamp;
use vinelog_core::tree::TimeSpan;

use crate::head::Head;
use crate::{Error, Result};

/// Which records to read. The default is all that are kept.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub(super) from: Option<i64>,
    pub(super) count: Option<u64>,
    since: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
    pub(super) follow: bool,
    pub(super) cursor: Option<String>,
    pub(super) resets_cursor: bool,
    pub(super) owner: Option<String>,
}

impl Query {
    /// All records that are kept.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts at record `n`. A negative `n` counts from the end: -1 is the newest record.
    #[must_use]
    pub fn from(self, n: i64) -> Self {
        Self { from: Some(n), ..self }
    }

    /// Ends after this many records. Those that were missed because of trimming count.
    #[must_use]
    pub fn count(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    /// Takes only records of this time or later.
    #[must_use]
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Takes only records before this time. Following ends when this machine's clock reaches it.
    #[must_use]
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Waits for new records. Without [`from`](Self::from) or [`since`](Self::since), it starts after the newest.
    #[must_use]
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }

    /// Goes on from where the cursor of this name was last [committed](crate::Reader::commit). Only a new cursor starts
    /// where the rest of the query says.
    #[must_use]
    pub fn cursor(self, name: impl Into<String>) -> Self {
        Self { cursor: Some(name.into()), ..self }
    }

    /// Makes the cursor start where the rest of the query says, as a new one does.
    #[must_use]
    pub fn reset_cursor(self) -> Self {
        Self { resets_cursor: true, ..self }
    }

    /// Makes a pattern match this user's logs, in place of your own.
    #[must_use]
    pub fn owner(self, name: impl Into<String>) -> Self {
        Self { owner: Some(name.into()), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.from == Some(0) {
            return Err(Error::bad_input("there is no record 0\nhint: the first record is 1, and the newest is -1"));
        }
        if self.cursor.is_some() && self.until.is_some() {
            return Err(Error::bad_input(
                "a cursor cannot go with an end time: it would move past the later records for good\n\
                 hint: end the read with a count, or go on from that time without a cursor",
            ));
        }
        match self.since.zip(self.until) {
            Some((since, until)) if until < since => {
                Err(Error::BadInput(format!("the time range ends ({until}) before it starts ({since})")))
            }
            _ => Ok(()),
        }
    }

    /// The leaf index at which the read starts.
    pub(super) fn start(&self, head: &Head) -> u64 {
        match self.from {
            Some(n @ 1..) => n.unsigned_abs() - 1,
            Some(back) => head.size().saturating_sub(back.unsigned_abs()).max(head.first),
            None if self.follow && self.since.is_none() => head.size(),
            None => head.first,
        }
    }

    /// The times that are wanted, unless all are.
    pub(super) fn times(&self) -> Option<TimeSpan> {
        self.since.or(self.until)?;
        let min = self.since.map_or(i128::MIN, Timestamp::as_nanosecond).max(i64::MIN.into());
        let max = self.until.map_or(i128::MAX, |until| until.as_nanosecond() - 1).min(i64::MAX.into());
        let span = i64::try_from(min).ok().zip(i64::try_from(max).ok());
        Some(span.map_or(TimeSpan::NONE, |(min, max)| TimeSpan { min, max }))
    }
}
