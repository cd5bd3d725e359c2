//! The log of results. It is the aggregate's only state; a file in the home only saves reading it all at each start.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use vinelog_client::{Error, Log, Query, Result, Writer};

use super::Settings;
use super::done::Done;
use super::result::Summary;
use crate::digest;
use crate::files::{load, lock_alone, save};

const SAVE_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Output {
    pub(super) log: Log,
    writer: Writer,
    pub(super) done: Done,
    file: PathBuf,
    /// The number of the result at which the file stands, and when it was written.
    saved: (u64, Instant),
    has_unflushed: bool,
    /// Whether a result was closed and not taken, or finding out what is done has failed.
    is_torn: bool,
    _sole: File,
}

impl Output {
    pub(super) async fn open(log: Log, home: &vinelog_client::Home) -> Result<Self> {
        let file = home.path().join("aggregates").join(log.id().to_string());
        let taken = || format!("another aggregate is writing to {}\nhint: give each its own log", log.name());
        let (_sole, writer) = (lock_alone(&file.with_extension("lock"), taken)?, log.writer().await?);
        Ok(Self {
            log,
            writer,
            done: Done::default(),
            file,
            saved: (0, Instant::now()),
            has_unflushed: false,
            is_torn: false,
            _sole,
        })
    }

    /// Finds out what the results account for, those that waited in the journal included.
    pub(super) async fn recover(&mut self, settings: &Settings) -> Result<()> {
        self.is_torn = true;
        if self.writer.has_stopped() {
            self.writer = self.log.writer().await?;
        }
        self.writer.flush().await?;
        (self.done, self.has_unflushed) = (self.saved_state().await?.unwrap_or_default(), false);
        if self.done.n < self.log.info().await?.size {
            self.replay().await?;
        }
        self.is_torn = false;
        match &self.done.last {
            Some((field, every, _)) if *field != settings.field || every.unsigned_abs() != settings.every => {
                Err(Error::BadInput(format!(
                    "{} holds results for --field {field:?} --every {}\nhint: give another log for others",
                    self.log.name(),
                    humantime::format_duration(every.unsigned_abs())
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether only [`Self::recover`] can tell how to go on.
    pub(super) fn is_torn(&self) -> bool {
        self.is_torn || self.writer.has_stopped()
    }

    pub(super) async fn write(&mut self, summary: Summary) -> Result<()> {
        let json = serde_json::to_vec(&summary).expect("a result has only text keys");
        drop(self.writer.send_at(summary.start, &json).await.inspect_err(|_| self.is_torn = true)?);
        (self.done.n, self.done.check, self.has_unflushed) = (self.done.n + 1, digest(&[&json]), true);
        self.done.add(summary);
        Ok(())
    }

    /// Waits until all that was written is acknowledged.
    pub(super) async fn flush(&mut self, is_ending: bool) -> Result<()> {
        if self.has_unflushed {
            self.writer.flush().await?;
            self.has_unflushed = false;
        }
        if self.saved.0 != self.done.n && (is_ending || self.saved.1.elapsed() > SAVE_EVERY) {
            block_in_place(|| save(&self.file, &self.done))?;
            self.saved = (self.done.n, Instant::now());
        }
        Ok(())
    }

    /// The file's, unless it is damaged or the log has gone another way, as after a restore.
    async fn saved_state(&self) -> Result<Option<Done>> {
        let Ok(Some(done)) = load::<Done>(&self.file) else { return Ok(None) };
        match self.log.get(done.n as i64).await {
            Ok(record) => Ok((digest(&[&record.data]) == done.check).then_some(done)),
            Err(Error::Trimmed { .. }) => Ok(Some(done)),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn replay(&mut self) -> Result<()> {
        let mut reader = self.log.read(Query::new().from(self.done.n as i64 + 1)).await?;
        loop {
            let record = match reader.next().await {
                Err(Error::Trimmed { missed, .. }) => {
                    tracing::warn!(
                        "results were trimmed before they were noted, so their records may be counted as late"
                    );
                    self.done.n = *missed.end();
                    continue;
                }
                record => record?,
            };
            let Some(record) = record else { return Ok(()) };
            let foreign = |_| {
                let (n, log) = (record.n, self.log.name());
                Error::BadInput(format!(
                    "record {n} of {log} is no aggregate's result\nhint: give the results a log of their own"
                ))
            };
            self.done.add(serde_json::from_slice(&record.data).map_err(foreign)?);
            (self.done.n, self.done.check) = (record.n, digest(&[&record.data]));
        }
    }
}
