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

use tokio::runtime::Handle;
use vinelog_core::SignedCheckpoint;
use vinelog_disk::{Folder, QUICK_BYTES};

use super::crowd::Busy;
use super::signing::Signing;
use crate::home::Cell;
use crate::journal::{Journal, Outgoing, Parcel, Staged, State};
use crate::{Error, Log, Notice, Result, blocking};

const POLL_EVERY: Duration = Duration::from_millis(2);
const NOTICE_AFTER: Duration = Duration::from_secs(3);
const HELD: &str = "the journal is held, and no work on it has failed";

pub(super) struct Lease {
    log: Log,
    folder: PathBuf,
    lock: Arc<File>,
    turn: File,
    token: [u8; 16],
    held: Option<Busy>,
    journal: Option<Box<Journal>>,
    /// Open only while the journal is held.
    seen: Option<Cell<SignedCheckpoint>>,
}

/// Records on their way into a journal.
pub(super) struct Commit {
    parcels: Vec<Parcel>,
    keys: Option<Signing>,
    /// If the writer is dropped meanwhile, this keeps the lock until the work is done.
    _lock: Arc<File>,
}

impl Commit {
    pub(super) fn stage(&mut self, journal: &mut Journal) -> io::Result<Staged> {
        journal.stage(std::mem::take(&mut self.parcels), self.keys.as_ref().map(Signing::signer).as_ref())
    }

    fn make(mut self, journal: &mut Journal) -> io::Result<Vec<Outgoing>> {
        self.stage(journal).and_then(|staged| journal.finish(staged))
    }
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
            Ok(Self { log, folder, lock, turn, token: vinelog_core::random(), held: None, journal: None, seen: None })
        })
        .await
    }

    /// Takes the journal. Returns whether it had to be read, because someone else has had it or this is the first time.
    pub(super) async fn hold(&mut self) -> Result<bool> {
        let mut token = self.token;
        if self.held.is_none() {
            wait_for(&self.turn, &self.log).await.map_err(Error::at(&self.folder))?;
            let locked = wait_for(&self.lock, &self.log).await;
            self.turn.unlock().and(locked).map_err(Error::at(&self.folder))?;
            self.held = Some(self.log.client().0.crowd.enter());
            self.lock.read_at(&mut token, 0).map_err(Error::at(&self.folder))?;
        }
        if token == self.token && self.journal.is_some() {
            return Ok(false);
        }
        self.journal = None;
        self.lock.write_all_at(&self.token, 0).map_err(|error| self.failed(error))?;
        let (log, folder) = (self.log.clone(), self.folder.clone());
        let opened = blocking(move || {
            log.home().replay_redos(&log.id()).and_then(|()| Journal::open(Arc::new(Folder::create(folder)?)))
        })
        .await;
        self.journal = Some(Box::new(opened.map_err(|error| self.failed(error))?));
        self.report_damage();
        Ok(true)
    }

    /// Lets others have the journal.
    pub(super) async fn release(&mut self, is_closing: bool) {
        if self.held.is_some() && self.journal.is_some() {
            // What this fails to write is learnt from the server again.
            let _ = self.work(move |journal| journal.settle(is_closing)).await;
        }
        self.seen = None;
        self.held.take_if(|_| self.lock.unlock().is_ok());
        if is_closing {
            self.log.client().0.crowd.disperse().await;
        }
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
        self.journal.as_mut().expect(HELD)
    }

    /// The journal's state, and the newest checkpoint that the home has seen.
    pub(super) fn state_and_seen(&mut self) -> (&State, &mut Cell<SignedCheckpoint>) {
        let seen = self.seen.get_or_insert_with(|| self.log.home().seen(&self.log.id()));
        (self.journal.as_ref().expect(HELD).state(), seen)
    }

    /// Journals records and, given keys, signs the oldest. After a failure the journal must be taken again.
    pub(super) async fn commit(&mut self, parcels: Vec<Parcel>, keys: Option<Signing>) -> Result<Vec<Outgoing>> {
        let (log, mut journal) = (self.log.clone(), self.take_journal());
        let (crowd, bytes) = (&log.client().0.crowd, parcels.iter().map(|parcel| parcel.records.bytes().len()));
        let is_small = bytes.sum::<usize>() as u64 <= QUICK_BYTES && journal.is_light(keys.is_some());
        let is_lone = matches!(&parcels[..], [only] if only.records.count() == 1) && journal.state().signed.is_empty();
        let commit = Commit { parcels, keys, _lock: self.lock.clone() };
        let done = if is_small && crowd.is_large() {
            crowd.commit(log.home(), log.id(), journal, commit).await
        } else if is_small && is_lone && crowd.has_one() && journal.active().is_quick() && has_other_threads() {
            // The caller waits for nothing else, and waking a thread for it would take about as long as the sync.
            commit.make(&mut journal).map(|outgoing| (journal, outgoing))
        } else {
            blocking(move || commit.make(&mut journal).map(|outgoing| (journal, outgoing))).await
        };
        self.take_back(done)
    }

    /// Works on the journal, on a thread that may block. After a failure it must be taken again.
    pub(super) async fn work<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Journal) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        // If this task is dropped meanwhile, the copy keeps the lock until the work is done.
        let (mut journal, lock) = (self.take_journal(), self.lock.clone());
        let done = blocking(move || (work(&mut journal).map(|value| (journal, value)), lock).0).await;
        self.take_back(done)
    }

    fn take_journal(&mut self) -> Box<Journal> {
        self.journal.take().expect(HELD)
    }

    fn take_back<T>(&mut self, done: io::Result<(Box<Journal>, T)>) -> Result<T> {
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

fn has_other_threads() -> bool {
    Handle::current().metrics().num_workers() > 1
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
