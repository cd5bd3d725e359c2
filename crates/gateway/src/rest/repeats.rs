//! The idempotency keys of the last day, and how far each one's record has come.
//!
//! One thread writes all that waits with one sync. The gateways of one home share the file.

use std::path::{Path, PathBuf};
use std::sync::mpsc;

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use parking_lot::Mutex;
use redb::{ConcurrencyMode, Database, ReadableTable, ReadableTableMetadata, TableDefinition};
use tokio::sync::oneshot;
use vinelog_core::{FORMAT_VERSION, encode};

use super::Reply;
use super::problem::{Kind, Problem};
use crate::files::make_parent;

const ATTEMPTS: TableDefinition<Key, &[u8]> = TableDefinition::new("attempts");
/// The same keys, after the second in which each was first seen.
const AGES: TableDefinition<(i64, Key), ()> = TableDefinition::new("ages");
const KEPT_SECONDS: i64 = 86_400;
const MAX_KEYS: u64 = 10_000_000;
const MAX_JOBS_AT_ONCE: usize = 4096;
const CACHE_BYTES: usize = 16 << 20;

/// The hash of a token's name, a log and a key; or of a log and a number, to note whose record that is.
type Key = [u8; 32];

pub(super) struct Repeats {
    jobs: mpsc::Sender<Job>,
    last_time_ns: Mutex<i64>,
}

#[derive(Debug, Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Attempt {
    /// The hash of the request's time and body.
    pub(super) request: [u8; 32],
    pub(super) time_ns: i64,
    /// In seconds since 1970.
    pub(super) first_seen: i64,
    pub(super) stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) enum Stage {
    /// The record may or may not have reached the journal.
    Begun,
    Journaled,
    Stored(u64),
}

enum Job {
    Begin(Key, Attempt, oneshot::Sender<Reply<Option<Attempt>>>),
    Finish(Key, Attempt),
    /// Is dropped once all before it is done.
    Close(#[expect(dead_code, reason = "dropping it is the signal")] oneshot::Sender<()>),
}

impl Repeats {
    pub(super) fn start(path: PathBuf) -> Self {
        let (jobs, waiting) = mpsc::channel();
        std::thread::spawn(move || work(&path, &waiting));
        Self { jobs, last_time_ns: Mutex::default() }
    }

    /// Now, or just after the last time that this gave, if the clock has not moved on.
    pub(super) fn unique_time_ns(&self) -> i64 {
        let (mut last, now) = (self.last_time_ns.lock(), Timestamp::now().as_nanosecond() as i64);
        *last = if (0..1_000_000_000).contains(&(*last - now)) { *last + 1 } else { now };
        *last
    }

    /// Notes an attempt durably, unless the key has one, which it then returns.
    pub(super) async fn begin(&self, key: Key, attempt: Attempt) -> Reply<Option<Attempt>> {
        let (sender, earlier) = oneshot::channel();
        let _ = self.jobs.send(Job::Begin(key, attempt, sender));
        let failed = "the gateway cannot note idempotency keys\nhint: its log says why";
        earlier.await.map_err(|_| Problem::new(Kind::TryLater, failed))?
    }

    /// Notes how it ended, and returns the record's number. What a crash loses of this is found out from the log.
    pub(super) fn finish(&self, key: Key, attempt: Attempt) -> Option<u64> {
        let _ = self.jobs.send(Job::Finish(key, attempt));
        if let Stage::Stored(n) = attempt.stage { Some(n) } else { None }
    }

    pub(super) async fn close(&self) {
        let (sender, closed) = oneshot::channel();
        let _ = self.jobs.send(Job::Close(sender));
        let _ = closed.await;
    }
}

/// The file is opened when the first key comes, and again after a failure.
fn work(path: &Path, waiting: &mpsc::Receiver<Job>) {
    let mut database = None;
    while let Ok(first) = waiting.recv() {
        let (closing, jobs): (Vec<Job>, Vec<Job>) = std::iter::once(first)
            .chain(waiting.try_iter().take(MAX_JOBS_AT_ONCE))
            .partition(|job| matches!(job, Job::Close(_)));
        if !jobs.is_empty() {
            let done =
                database.take().map_or_else(|| open(path), Ok).and_then(|open| commit(&open, jobs).map(|()| open));
            let tell = |error: &redb::Error| tracing::error!(file = %path.display(), cause = %error, "cannot note idempotency keys");
            database = done.inspect_err(tell).ok();
        }
        drop(database.take_if(|_| !closing.is_empty()));
    }
}

fn open(path: &Path) -> Result<Database, redb::Error> {
    make_parent(path).and_then(|()| vinelog_disk::open_private(path))?;
    Ok(Database::builder()
        .set_cache_size(CACHE_BYTES)
        .set_concurrency_mode(ConcurrencyMode::MultiWriter)
        .create(path)?)
}

fn commit(database: &Database, jobs: Vec<Job>) -> Result<(), redb::Error> {
    let (transaction, now, mut replies) = (database.begin_write()?, Timestamp::now().as_second(), Vec::new());
    let (mut attempts, mut ages) = (transaction.open_table(ATTEMPTS)?, transaction.open_table(AGES)?);
    for job in jobs {
        match job {
            Job::Begin(key, attempt, sender) => {
                // Two for each that is new keep up with any rate, and a jump of the clock costs few.
                for _ in 0..2 {
                    let oldest = ages.first()?.map(|(oldest, _)| oldest.value());
                    let Some((second, old)) = oldest.filter(|(second, _)| *second < now - KEPT_SECONDS) else { break };
                    ages.remove((second, old))?;
                    attempts.remove(old)?;
                }
                let mut earlier = attempts.get(key)?.map(|row| decode(row.value())).transpose()?;
                if let Some(expired) = earlier.take_if(|earlier| earlier.first_seen < now - KEPT_SECONDS) {
                    ages.remove((expired.first_seen, key))?;
                    attempts.remove(key)?;
                }
                if earlier.is_none() && attempts.len()? >= MAX_KEYS {
                    let full = "the gateway has been given 10 million idempotency keys in a day";
                    replies.push((sender, Err(Problem::new(Kind::OverShare, full))));
                    continue;
                }
                if earlier.is_none() {
                    attempts.insert(key, &*encode(&(FORMAT_VERSION, attempt)))?;
                    ages.insert((attempt.first_seen, key), ())?;
                }
                replies.push((sender, Ok(earlier)));
            }
            Job::Finish(key, attempt) if attempts.get(key)?.is_some() => {
                attempts.insert(key, &*encode(&(FORMAT_VERSION, attempt)))?;
            }
            Job::Finish(..) | Job::Close(_) => {}
        }
    }
    drop((attempts, ages));
    transaction.commit()?;
    replies.into_iter().for_each(|(sender, reply)| drop(sender.send(reply)));
    Ok(())
}

fn decode(row: &[u8]) -> std::io::Result<Attempt> {
    match row {
        [FORMAT_VERSION, attempt @ ..] => borsh::from_slice(attempt),
        _ => Err(std::io::Error::other("a later release wrote it")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_key_is_kept_for_a_day_and_no_longer() {
        let folder = tempfile::tempdir().unwrap();
        let repeats = Repeats::start(folder.path().join("keys.redb"));
        let aged = |seconds| Attempt {
            request: [0; 32],
            time_ns: seconds,
            first_seen: Timestamp::now().as_second() - seconds,
            stage: Stage::Begun,
        };
        for (key, seconds, is_kept) in [(1, KEPT_SECONDS - 60, true), (2, KEPT_SECONDS + 60, false)] {
            assert!(repeats.begin([key; 32], aged(seconds)).await.unwrap().is_none());
            assert_eq!(repeats.begin([key; 32], aged(0)).await.unwrap().is_some(), is_kept);
            assert_eq!(
                repeats.begin([key; 32], aged(1)).await.unwrap().unwrap().time_ns,
                if is_kept { seconds } else { 0 }
            );
        }
    }
}
