//! Reading.

use vinelog_client::{Query, Reader, Record, Timestamp};

use crate::{Fault, Outcome, Source, Supply};

/// The parts of a [`Query`], as plain values. Times are in nanoseconds since 1970.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "each is as in a query")]
pub struct Range {
    pub from: Option<i64>,
    pub count: Option<u64>,
    pub since_ns: Option<i64>,
    pub until_ns: Option<i64>,
    pub follows: bool,
    pub cursor: Option<String>,
    pub owner: Option<String>,
}

/// A reader.
pub type ReaderHandle = Source<Reader>;

impl From<Range> for Query {
    fn from(Range { from, count, since_ns, until_ns, follows, cursor, owner }: Range) -> Self {
        let time =
            |ns: i64| Timestamp::from_nanosecond(ns.into()).expect("64 bits of nanoseconds are within the range");
        let query = if follows { Self::new().follow() } else { Self::new() };
        let query = count.into_iter().fold(from.into_iter().fold(query, Self::from), Self::count);
        let query =
            until_ns.map(time).into_iter().fold(since_ns.map(time).into_iter().fold(query, Self::since), Self::until);
        owner.into_iter().fold(cursor.into_iter().fold(query, Self::cursor), Self::owner)
    }
}

impl From<Reader> for ReaderHandle {
    fn from(reader: Reader) -> Self {
        Self::new(reader)
    }
}

impl ReaderHandle {
    /// As [`Reader::commit`], for a reader that has a cursor.
    pub async fn commit(&self) -> Outcome<()> {
        let reader = self.supply.clone();
        crate::detached(async move {
            let mut reader = reader.at_once().await?;
            if !reader.has_cursor() {
                return Err(Fault::bad_input("the reader has no cursor to commit\nhint: name one when you open it"));
            }
            Ok(reader.commit().await?)
        })
        .await
    }
}

impl Supply for Reader {
    type Item = Record;
    const NAME: &str = "reader";

    async fn fill(&mut self) -> vinelog_client::Result<bool> {
        self.ready().await
    }

    fn has_item(&self) -> bool {
        self.is_ready()
    }

    fn take(&mut self) -> Option<Record> {
        self.next_ready()
    }
}
