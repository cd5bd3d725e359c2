//! Appending to a log.

mod crowd;
mod driver;
mod inbox;
mod lease;
mod reconcile;
mod signing;
mod stream;

use std::fs::File;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;
use tokio::task::JoinHandle;
use vinelog_core::LogId;
use vinelog_core::limits::MAX_RECORD_BYTES;
use vinelog_disk::Folder;

pub(crate) use crowd::Crowd;
use driver::Driver;
pub use inbox::Ack;
use inbox::Inbox;
use lease::Lease;
pub(crate) use reconcile::trust;

use crate::journal::{Journal, State};
use crate::{Backlog, Bookmark, Bookmarks, Error, Home, Log, Result};

/// Appends to one log, through the home's journal. Share it between tasks with an [`Arc`].
///
/// Records are stored in the order in which they are given, each once. While no server can be reached they wait in
/// the journal, and the writer keeps trying. Call [`Writer::close`] before the program ends: a record that has not
/// reached the journal by then is lost.
pub struct Writer {
    inbox: Arc<Inbox>,
    driver: JoinHandle<()>,
    bookmarks: Arc<Bookmarks>,
    /// Keeps other writers that go by bookmarks waiting.
    _sole: Option<File>,
}

impl Log {
    /// Opens the log for appending. This works offline too.
    pub async fn writer(&self) -> Result<Writer> {
        self.open_writer(None).await
    }

    /// Opens a writer that goes on from [`Writer::bookmarks`]. It waits until no other such writer of the log is open.
    pub async fn resuming_writer(&self) -> Result<Writer> {
        let path = self.home().log_folder(&self.id()).join("bookmarks.lock");
        let sole = vinelog_disk::open_private(&path).map_err(Error::at(&path))?;
        lease::wait_for(&sole, self).await.map_err(Error::at(&path))?;
        self.open_writer(Some(sole)).await
    }

    /// What waits in the journal. This asks no server, and blocks.
    pub fn backlog(&self) -> Result<Backlog> {
        backlog(self.home(), &self.id())
    }

    /// Sends what waits in the journal.
    pub async fn sync(&self) -> Result<()> {
        self.writer().await?.close().await
    }

    /// Queues the records that were set aside. The next writer or [`Log::sync`] sends them.
    pub async fn resend_set_aside(&self) -> Result<()> {
        self.rewrite(State::resend_aside).await
    }

    /// Drops the records that were set aside, for good.
    pub async fn discard_set_aside(&self) -> Result<()> {
        self.rewrite(|state| state.aside.clear()).await
    }

    /// Drops all that the home keeps of a log that was deleted, or that this device was revoked from, its backlog included.
    pub async fn discard_deleted(&self) -> Result<()> {
        match self.head().await {
            Err(Error::NotFound(_) | Error::NotAllowed(_)) => self.forget().await,
            Err(error) => Err(error),
            Ok(_) if self.client().ask_me().await?.is_none() => self.forget().await,
            Ok(_) => Err(Error::BadInput(format!("{} is not deleted", self.name()))),
        }
    }

    async fn open_writer(&self, sole: Option<File>) -> Result<Writer> {
        if self.is_written_here() {
            if !self.is_accepted()? {
                return Err(Error::NotAllowed(format!(
                    "{} belongs to another user, who would read what this home writes\n\
                     hint: see who with `vinelog info`; if that is right, agree with `vinelog accept {}`",
                    self.name(),
                    self.id()
                )));
            }
            // On a full disk, what waits must still drain.
            let _ = self.accept_owner();
        }
        let inbox = Arc::new(Inbox::new(self.name().to_string(), self.client().0.journal_limit_bytes));
        let (driver, bookmarks) = Driver::start(self, inbox.clone()).await?;
        Ok(Writer { inbox, driver, bookmarks, _sole: sole })
    }

    async fn rewrite(&self, change: fn(&mut State)) -> Result<()> {
        let mut lease = Lease::new(self).await?;
        lease.hold().await?;
        lease.work(move |journal| journal.rewrite(change)).await?;
        lease.release(true).await;
        Ok(())
    }
}

impl Writer {
    /// Appends a record, and returns its number once the server has synced it.
    ///
    /// [`Error::Journaled`] means that the record is safe and will be sent: do not append it again.
    pub async fn append(&self, data: impl AsRef<[u8]>) -> Result<u64> {
        self.send(data).await?.await
    }

    /// Queues a record without waiting for the server. It waits only while the queue is full.
    pub async fn send(&self, data: impl AsRef<[u8]>) -> Result<Ack> {
        self.send_with(data, None, None).await
    }

    /// Queues a record that has a time of its own, which may be earlier than the last one's.
    pub async fn send_at(&self, time: Timestamp, data: impl AsRef<[u8]>) -> Result<Ack> {
        let out_of_range = |_| Error::BadInput(format!("{time} is not between the years 1678 and 2261"));
        self.send_with(data, Some(time.as_nanosecond().try_into().map_err(out_of_range)?), None).await
    }

    /// Queues a record with a time in nanoseconds since 1970, a bookmark, or both.
    pub async fn send_with(
        &self,
        data: impl AsRef<[u8]>,
        time_ns: Option<i64>,
        bookmark: Option<Bookmark>,
    ) -> Result<Ack> {
        check_length(data.as_ref().len())?;
        self.inbox.put(time_ns, data.as_ref(), bookmark).await
    }

    /// The bookmarks that the journal had when this writer was opened.
    pub fn bookmarks(&self) -> &Bookmarks {
        &self.bookmarks
    }

    /// Whether the writer had a server that took its records, when it last tried.
    pub fn is_online(&self) -> bool {
        self.inbox.is_online()
    }

    /// Whether an error has ended the writer, so that only a new one can go on.
    pub fn has_stopped(&self) -> bool {
        self.inbox.refuses()
    }

    /// Waits until the server has every record that was given so far, and all that waited from before.
    pub async fn flush(&self) -> Result<()> {
        self.inbox.flush()?.await.map(drop)
    }

    /// Flushes the writer and ends it.
    pub async fn close(mut self) -> Result<()> {
        let flushed = self.flush().await;
        self.inbox.close();
        crate::joined((&mut self.driver).await).await;
        flushed
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

pub(crate) fn backlog(home: &Home, id: &LogId) -> Result<Backlog> {
    let path = home.journal_folder(id);
    if !path.is_dir() {
        return Ok(Backlog::default());
    }
    let state = home.replay_redos(id).and_then(|()| Journal::peek(&Folder::create(&path)?));
    Ok(state.map_err(Error::at(&path))?.backlog())
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_RECORD_BYTES {
        return Err(Error::BadInput(format!(
            "the record has {bytes} bytes, and the limit is {MAX_RECORD_BYTES} (1 MiB)\nhint: split it"
        )));
    }
    Ok(())
}

pub(crate) fn now_ns() -> i64 {
    match SystemTime::UNIX_EPOCH.elapsed() {
        Ok(since) => since.as_nanos().try_into().unwrap_or(i64::MAX),
        Err(before) => -before.duration().as_nanos().try_into().unwrap_or(i64::MAX),
    }
}
