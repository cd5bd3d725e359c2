//! Looking for a file's rows among a log's records.

use std::collections::BTreeMap;

use jiff::Timestamp;
use vinelog_client::{Error, Log, Query, Reader, Record, Writer};
use vinelog_import::Row;

use crate::failure::Outcome;

/// Finds a record for each row that it is given, and never the same one twice.
pub(super) struct Search<'a> {
    log: &'a Log,
    /// Goes on after the record that was found last, where the next row most likely is.
    reader: Option<Reader>,
    /// The first and last number of each run of records that were found.
    found: BTreeMap<u64, u64>,
}

impl<'a> Search<'a> {
    /// Sends what waits in the journal first, so that the log has all that was imported.
    pub(super) async fn start(log: &'a Log, writer: &Writer) -> Outcome<Self> {
        match writer.flush().await {
            Ok(()) => Ok(Self { log, reader: None, found: BTreeMap::new() }),
            Err(Error::Journaled { cause, .. }) => Err((*cause).into()),
            Err(error) => Err(error.into()),
        }
    }

    /// A row with a time is looked for at that time, and one without after the last that was found.
    pub(super) async fn finds(&mut self, row: &Row) -> Outcome<bool> {
        let mut reader = match self.reader.take() {
            Some(reader) => Some(reader),
            None if row.time_ns.is_none() && self.found.is_empty() => Some(self.log.read(Query::new()).await?),
            None => None,
        };
        if let Some(next) = &mut reader
            && self.take(next, row, if row.time_ns.is_some() { 1 } else { u64::MAX }).await?.is_some()
        {
            self.reader = reader;
            return Ok(true);
        }
        let Some(time_ns) = row.time_ns.map(i128::from) else { return Ok(false) };
        let time = |ns| Timestamp::from_nanosecond(ns).expect("64 bits of nanoseconds are within jiff's range");
        let mut then = self.log.read(Query::new().since(time(time_ns)).until(time(time_ns + 1))).await?;
        let Some(n) = self.take(&mut then, row, u64::MAX).await? else { return Ok(false) };
        self.reader = match self.log.read(Query::new().from(n as i64 + 1)).await {
            Err(Error::NotFound(_)) => None,
            reader => Some(reader?),
        };
        Ok(true)
    }

    /// The number of the first of the next `limit` records that holds `row` and was not found before.
    async fn take(&mut self, reader: &mut Reader, row: &Row, limit: u64) -> Outcome<Option<u64>> {
        for _ in 0..limit {
            let Some(record) = reader.next().await? else { break };
            let (n, run) = (record.n, self.found.range_mut(..=record.n).next_back().map(|(_, last)| last));
            match run {
                _ if !holds(&record, row) => continue,
                Some(last) if *last >= n => continue,
                Some(last) if *last + 1 == n => *last = n,
                _ => drop(self.found.insert(n, n)),
            }
            return Ok(Some(n));
        }
        Ok(None)
    }
}

pub(super) fn holds(record: &Record, row: &Row) -> bool {
    record.data == row.json && row.time_ns.is_none_or(|time_ns| time_ns == record.time_ns)
}
