//! What all connections share: the store, who may do what, and word of changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, broadcast, watch};
use tonic::{Request, Status};
use vinelog_core::{Deletion, LogId, PublicKey, VerifiedLog, encode};
use vinelog_proto::v1::{Reason, Refusal};
use vinelog_store::{ClockMark, Log, RetentionClock, Store, StoreError, View};

use crate::names::Names;
use crate::refusal::refuse;
use crate::workers::Signal;

/// Batches that are checked and wait for a sync take up no more than this.
const MAX_STAGED_BYTES: usize = 8 << 20;
const MAX_READERS_ON_DISK: usize = 16;
/// A watcher that falls this far behind looks at all of its logs again.
const MAX_QUEUED_CHANGES: usize = 4096;
/// Chunks that one connection has been handed and has not yet taken.
const MAX_UNSENT_CHUNKS: usize = 128;

pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) founder: PublicKey,
    pub(crate) names: RwLock<Names>,
    /// Held while a name is given or taken away.
    naming: Mutex<()>,
    pub(crate) staged_bytes: Arc<Semaphore>,
    pub(crate) commit_due: Signal,
    readers: Semaphore,
    followed: Mutex<HashMap<LogId, watch::Sender<()>>>,
    pub(crate) changes: broadcast::Sender<LogId>,
    clock: RetentionClock,
    started: Instant,
}

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) key: Option<PublicKey>,
    pub(crate) unsent_chunks: Arc<Semaphore>,
}

impl Peer {
    pub(crate) fn new(key: Option<PublicKey>) -> Self {
        Self { key, unsent_chunks: Arc::new(Semaphore::new(MAX_UNSENT_CHUNKS)) }
    }

    pub(crate) fn of<T>(request: Request<T>) -> (Self, T) {
        let (_, mut extensions, message) = request.into_parts();
        (extensions.remove().expect("each connection tags its requests"), message)
    }

    pub(crate) fn may_read(&self, log: &Log) -> bool {
        log.is_public() || self.key == Some(log.owner())
    }
}

impl Node {
    pub(crate) fn new(store: Store, founder: PublicKey) -> Self {
        let mut names = Names::default();
        store.logs().iter().for_each(|log| names.insert(&log.descriptor().name, log.id()));
        Self {
            founder,
            names: RwLock::new(names),
            naming: Mutex::default(),
            staged_bytes: Arc::new(Semaphore::new(MAX_STAGED_BYTES)),
            commit_due: Signal::default(),
            readers: Semaphore::new(MAX_READERS_ON_DISK),
            followed: Mutex::default(),
            changes: broadcast::Sender::new(MAX_QUEUED_CHANGES),
            clock: RetentionClock::resume(store.clock_mark(), wall_ms()),
            started: Instant::now(),
            store,
        }
    }

    pub(crate) fn age_ms(&self) -> u64 {
        self.clock.now_ms(self.started.elapsed())
    }

    pub(crate) fn clock_mark(&self) -> ClockMark {
        ClockMark { age_ms: self.age_ms(), wall_ms: wall_ms() }
    }

    /// The log with this id, if `peer` may read it.
    pub(crate) fn log(&self, id: &[u8], peer: &Peer) -> Result<Arc<Log>, Status> {
        let id = vinelog_proto::log_id(id).map_err(refuse)?;
        let log = self.store.log(&id).ok_or_else(|| self.not_found(&id))?;
        if !peer.may_read(&log) {
            return Err(Reason::NotAllowed.status("the log is private, and this home is not its owner"));
        }
        Ok(log)
    }

    /// A refusal that, if the log is gone, carries the order by which it was deleted.
    pub(crate) fn refuse_for(&self, id: &LogId, error: StoreError) -> Status {
        if matches!(error, StoreError::Deleted) { self.not_found(id) } else { refuse(error) }
    }

    fn not_found(&self, id: &LogId) -> Status {
        let deletion = self.store.deletion(id).map(|deletion| encode(&deletion)).unwrap_or_default().into();
        Refusal { reason: Reason::NotFound.into(), index: 0, deletion }.status(format!("there is no log {id}"))
    }

    /// Reads a log, off the threads that serve connections.
    pub(crate) async fn view<T: Send + 'static>(
        self: &Arc<Self>,
        log: &Arc<Log>,
        read: impl FnOnce(&View<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Status> {
        let _turn = self.readers.acquire().await;
        let (node, log) = (self.clone(), log.clone());
        blocking(move || {
            let result = node.store.view(&log).and_then(|view| read(&view));
            result.map_err(|error| node.refuse_for(&log.id(), error))
        })
        .await
    }

    /// Adds a log under a name that is free. This blocks.
    pub(crate) fn create(&self, log: &VerifiedLog) -> Result<(), Status> {
        let _naming = self.naming.lock();
        if self.names.read().id(log.name()).is_some_and(|id| id != log.id()) {
            return Err(Reason::NameTaken.status(format!("{} exists already", log.name())));
        }
        self.store.create(log).map_err(refuse)?;
        self.names.write().insert(log.name().as_str(), log.id());
        self.announce(log.id());
        Ok(())
    }

    /// Deletes a log and frees its name. This blocks.
    pub(crate) fn delete(&self, deletion: Deletion) -> Result<(), Status> {
        let _naming = self.naming.lock();
        self.store.delete(deletion).map_err(|error| self.refuse_for(&deletion.log, error))?;
        self.names.write().remove(&deletion.log);
        self.announce(deletion.log);
        self.followed.lock().remove(&deletion.log);
        Ok(())
    }

    /// Marked as changed whenever the log grows, and closed when it is deleted.
    pub(crate) fn follow(&self, id: LogId) -> watch::Receiver<()> {
        self.followed.lock().entry(id).or_default().subscribe()
    }

    /// Tells followers and watchers that a log appeared, grew or was deleted. It never waits for them.
    pub(crate) fn announce(&self, id: LogId) {
        let mut followed = self.followed.lock();
        if followed.get(&id).is_some_and(|followers| followers.send(()).is_err()) {
            followed.remove(&id);
        }
        drop(followed);
        let _ = self.changes.send(id);
    }
}

/// Runs `work` on a thread that may block. A panic in it is a panic here.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
