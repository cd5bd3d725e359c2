//! Raft's log and vote. Each write is synced before its call returns, which also keeps them in order.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::VoteOf;
use openraft::{LogState, RaftLogReader};
use redb::{ReadTransaction, ReadableTable, WriteTransaction};
use vinelog_tables::Tables;

use crate::types::{Entry, LOG, LogId, Stored, Types, blocking, mark, set_mark};

pub(crate) const VOTE: &str = "vote";
const PURGED: &str = "purged";

#[derive(Clone)]
pub(crate) struct Log(pub(crate) Arc<Tables>);

impl Log {
    async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&ReadTransaction) -> Result<T, redb::Error> + Send + 'static,
    ) -> io::Result<T> {
        let tables = self.0.clone();
        blocking(move || tables.read(read)).await
    }

    async fn write(
        &self,
        write: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error> + Send + 'static,
    ) -> io::Result<()> {
        let tables = self.0.clone();
        blocking(move || tables.write(write)).await
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        self.read(move |transaction| {
            transaction.open_table(LOG)?.range(bounds)?.map(|row| Entry::unpack(row?.1.value())).collect()
        })
        .await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.read(|transaction| mark(transaction, VOTE)).await
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.read(|transaction| {
            let last =
                transaction.open_table(LOG)?.last()?.map(|(_, entry)| Entry::unpack(entry.value())).transpose()?;
            let last_purged_log_id = mark(transaction, PURGED)?;
            Ok(LogState { last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id), last_purged_log_id })
        })
        .await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = *vote;
        self.write(move |transaction| set_mark(transaction, VOTE, &vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.write(move |transaction| {
            let mut log = transaction.open_table(LOG)?;
            entries.iter().try_for_each(|entry| Ok(log.insert(entry.log_id.index(), &entry.pack()[..]).map(drop)?))
        })
        .await?;
        callback.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index() + 1);
        self.write(move |transaction| Ok(transaction.open_table(LOG)?.retain_in(from.., |_, _| false)?)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.write(move |transaction| {
            transaction.open_table(LOG)?.retain_in(..=last.index(), |_, _| false)?;
            set_mark(transaction, PURGED, &last)
        })
        .await
    }
}
