//! One log's journal, which the processes of a home take in turns.
//!
//! Whoever writes holds `lock`. Whoever waits for it holds `turn`, which tells the holder to let go and keeps it from
//! taking the lock straight back. `lock` holds a token of its last user, so that one who comes back and finds its own
//! token need not read the journal again.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use vinelog_disk::Folder;

use crate::journal::{Journal, State};
use crate::{Error, Log, Notice, Result, blocking};

const POLL_EVERY: Duration = Duration::from_millis(2);
const NOTICE_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Lease {
    log: Log,
    folder: PathBuf,
    lock: Arc<File>,
    turn: File,
    token: [u8; 16],
    is_held: bool,
    journal: Option<Box<Journal>>,
}

impl Lease {
    pub(super) async fn new(log: &Log) -> Result<Self> {
        if !log.is_written_here() {
            return Err(Error::NotAllowed(format!(
                "only one device may write to {}, and it is not this one",
                log.name()
            )));
        }
        let (log, folder) = (log.clone(), log.home().journal_folder(&log.id()));
        blocking(move || {
            vinelog_disk::create_private_folder(&folder).map_err(Error::at(&folder))?;
            let open = |name| vinelog_disk::open_private(&folder.join(name)).map_err(Error::at(&folder));
            let (lock, turn) = (Arc::new(open("lock")?), open("turn")?);
            Ok(Self { log, folder, lock, turn, token: vinelog_core::random(), is_held: false, journal: None })
        })
        .await
    }

    /// Takes the journal. Returns whether it had to be read, because someone else has had it or this is the first time.
    pub(super) async fn hold(&mut self) -> Result<bool> {
        let mut token = self.token;
        if !self.is_held {
            wait_for(&self.turn, &self.log).await.map_err(Error::at(&self.folder))?;
            let locked = wait_for(&self.lock, &self.log).await;
            self.turn.unlock().and(locked).map_err(Error::at(&self.folder))?;
            self.is_held = true;
            self.lock.read_at(&mut token, 0).map_err(Error::at(&self.folder))?;
        }
        if token == self.token && self.journal.is_some() {
            return Ok(false);
        }
        self.journal = None;
        self.lock.write_all_at(&self.token, 0).map_err(|error| self.failed(error))?;
        let folder = self.folder.clone();
        let opened = blocking(move || Journal::open(Arc::new(Folder::create(folder)?))).await;
        self.journal = Some(Box::new(opened.map_err(|error| self.failed(error))?));
        self.report_damage();
        Ok(true)
    }

    /// Lets others have the journal.
    pub(super) async fn release(&mut self, is_closing: bool) {
        if self.is_held && self.journal.is_some() {
            // What this fails to write is learnt from the server again.
            let _ = self.work(move |journal| journal.settle(is_closing)).await;
        }
        self.is_held = self.is_held && self.lock.unlock().is_err();
    }

    /// Whether another process waits for the journal.
    pub(super) fn is_wanted(&self) -> bool {
        self.turn.try_lock().is_err() || self.turn.unlock().is_err()
    }

    /// The state of the journal when it was last held, unless work on it has failed since.
    pub(super) fn last_state(&self) -> Option<&State> {
        self.journal.as_deref().map(Journal::state)
    }

    pub(super) fn journal(&mut self) -> &mut Journal {
        self.journal.as_mut().expect("the journal is held, and no work on it has failed")
    }

    /// Works on the journal, on a thread that may block. After a failure it must be taken again.
    pub(super) async fn work<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Journal) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut journal = self.journal.take().expect("the journal is held, and no work on it has failed");
        // If this task is dropped meanwhile, the copy keeps the lock until the work is done.
        let lock = self.lock.clone();
        let done = blocking(move || (work(&mut journal).map(|value| (journal, value)), lock).0).await;
        let (journal, value) = done.map_err(|error| self.failed(error))?;
        self.journal = Some(journal);
        self.report_damage();
        Ok(value)
    }

    fn report_damage(&mut self) {
        if let Some(lost) = self.journal().take_damage() {
            self.log.client().notify(Notice::JournalDamaged { log: self.log.name().to_string(), lost });
        }
    }

    fn failed(&self, error: io::Error) -> Error {
        if vinelog_disk::is_full(&error) {
            let detail = format!("the disk of {} has no room", self.log.home().path().display());
            return Error::JournalFull { log: self.log.name().to_string(), detail };
        }
        Error::at(&self.folder)(error)
    }
}

/// Locks `file`, however long that takes, without holding up a thread.
pub(super) async fn wait_for(file: &File, log: &Log) -> io::Result<()> {
    let mut since = Some(Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL_EVERY).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
        if since.take_if(|since| since.elapsed() > NOTICE_AFTER).is_some() {
            log.client().notify(Notice::Waiting { log: log.name().to_string() });
        }
    }
}
