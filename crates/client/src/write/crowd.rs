//! The writers of one client that are busy at once. Their small commits share a thread and a sync, through a redo file.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use vinelog_core::LogId;

use super::lease::Commit;
use crate::Home;
use crate::home::HeldRedo;
use crate::journal::{Journal, Outgoing};

/// Fewer writers than this sync their own journals, side by side.
const CROWD: usize = 4;
/// More would keep the server waiting for the first of them.
const MAX_SHARING_A_SYNC: usize = 64;
/// The redo file is retired once it is this long or this old.
const REDO_BYTES: u64 = 16 << 20;
const REDO_AGE: Duration = Duration::from_secs(10);
/// The thread ends, and retires it, after this long without a job.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Crowd {
    /// Each busy writer has a clone.
    busy: Arc<()>,
    queue: Arc<Mutex<Option<Queue>>>,
}

/// The way to the thread.
struct Queue {
    /// Each writer has one job at most.
    jobs: mpsc::Sender<Job>,
    /// Closes when the thread ends.
    ended: oneshot::Receiver<()>,
}

/// Counts a writer as busy until it is dropped.
pub(super) struct Busy {
    _counted: Arc<()>,
}

/// A journal, and the batches that it has made durable.
pub(super) type Committed = io::Result<(Box<Journal>, Vec<Outgoing>)>;

struct Job {
    log: LogId,
    journal: Box<Journal>,
    commit: Commit,
    done: oneshot::Sender<Committed>,
}

impl Crowd {
    pub(super) fn enter(&self) -> Busy {
        Busy { _counted: self.busy.clone() }
    }

    pub(super) fn has_one(&self) -> bool {
        self.count() == 1
    }

    pub(super) fn is_large(&self) -> bool {
        self.count() >= CROWD
    }

    pub(super) async fn commit(&self, home: &Home, log: LogId, journal: Box<Journal>, commit: Commit) -> Committed {
        let (done, committed) = oneshot::channel();
        self.send(home, Job { log, journal, commit, done })?;
        committed.await.unwrap_or_else(|_| Err(io::Error::other("the thread that writes the journals has failed")))
    }

    /// Retires the redo file unless a writer is busy, so that a program that ends leaves no records in it.
    pub(super) async fn disperse(&self) {
        let ended = self.queue.lock().take_if(|_| self.count() == 0).map(|queue| queue.ended);
        OptionFuture::from(ended).await;
    }

    fn count(&self) -> usize {
        Arc::strong_count(&self.busy) - 1
    }

    fn send(&self, home: &Home, mut job: Job) -> io::Result<()> {
        let mut queue = self.queue.lock();
        loop {
            if let Some(queue) = &*queue {
                let Err(mpsc::SendError(unsent)) = queue.jobs.send(job) else { return Ok(()) };
                job = unsent;
            }
            let ((jobs, waiting), (running, ended)) = (mpsc::channel(), oneshot::channel());
            let (home, shared) = (home.clone(), self.queue.clone());
            let run = move || {
                work(&home, &waiting, &shared);
                drop(running);
            };
            std::thread::Builder::new().name("journals".to_owned()).spawn(run)?;
            *queue = Some(Queue { jobs, ended });
        }
    }
}

fn work(home: &Home, jobs: &mpsc::Receiver<Job>, queue: &Mutex<Option<Queue>>) {
    let mut redo = None;
    let next = || match jobs.recv_timeout(LINGER) {
        Err(RecvTimeoutError::Timeout) => {
            let mut queue = queue.lock();
            jobs.try_recv().inspect_err(|_| *queue = None).ok()
        }
        job => job.ok(),
    };
    while let Some(first) = next() {
        commit_all(home, &mut redo, [first].into_iter().chain(jobs.try_iter()).take(MAX_SHARING_A_SYNC));
        let is_due = |held: &mut HeldRedo| held.redo.len_bytes() > REDO_BYTES || held.made_at.elapsed() > REDO_AGE;
        redo.take_if(is_due).into_iter().for_each(HeldRedo::retire);
    }
    redo.into_iter().for_each(HeldRedo::retire);
}

fn commit_all(home: &Home, redo: &mut Option<HeldRedo>, jobs: impl Iterator<Item = Job>) {
    let mut all = Vec::new();
    for Job { log, mut journal, mut commit, done } in jobs {
        match commit.stage(&mut journal) {
            Ok(staged) => all.push((log, journal, staged, done, commit)),
            Err(error) => drop(done.send(Err(error))),
        }
    }
    if all.len() > 1 && redo.is_none() {
        *redo = home.create_redo().ok();
    }
    // Where there is no redo file, as on a full disk, each journal syncs itself below.
    if let Some(held) = redo.as_mut().filter(|_| all.len() > 1) {
        let files = all.iter_mut().map(|(log, journal, ..)| (Home::journal_path(log), journal.active()));
        if held.redo.sync(&mut Vec::from_iter(files)).is_err() {
            redo.take().into_iter().for_each(HeldRedo::retire);
        }
    }
    for (_, mut journal, staged, done, _keeps_the_lock) in all {
        drop(done.send(journal.finish(staged).map(|outgoing| (journal, outgoing))));
    }
}
