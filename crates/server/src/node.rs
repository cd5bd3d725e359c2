//! What all connections share: the store and the registries.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use tokio::sync::Semaphore;
use tonic::Status;
use vinelog_core::LogId;
use vinelog_registrar::Registrar;
use vinelog_registry::{Id, Kind, rows};
use vinelog_store::{ClockMark, Log, RetentionClock, Store, StoreError, View};

use crate::news::News;
use crate::passwords::Passwords;
use crate::refusal::refuse;
use crate::workers::Signal;

/// Batches that are checked and wait for a sync take up no more than this.
const MAX_STAGED_BYTES: usize = 8 << 20;
const MAX_READERS_ON_DISK: usize = 16;
const MAX_READERS_OF_REGISTRIES: usize = 8;

pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) registrar: Arc<Registrar>,
    pub(crate) network: Id,
    pub(crate) news: Arc<News>,
    pub(crate) passwords: Passwords,
    pub(crate) staged_bytes: Arc<Semaphore>,
    pub(crate) commit_due: Signal,
    readers: Semaphore,
    registry_readers: Arc<Semaphore>,
    clock: RetentionClock,
    started: Instant,
}

impl Node {
    pub(crate) fn new(store: Store, registrar: Registrar, network: Id, news: Arc<News>) -> Self {
        // A crash may have come between a deletion in the registry and that in the store.
        news.doomed.lock().extend(store.logs().iter().map(|log| log.id()));
        Self {
            registrar: Arc::new(registrar),
            network,
            news,
            passwords: Passwords::default(),
            staged_bytes: Arc::new(Semaphore::new(MAX_STAGED_BYTES)),
            commit_due: Signal::default(),
            readers: Semaphore::new(MAX_READERS_ON_DISK),
            registry_readers: Arc::new(Semaphore::new(MAX_READERS_OF_REGISTRIES)),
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

    /// Reads a log, off the threads that serve connections.
    pub(crate) async fn view<T: Send + 'static>(
        self: &Arc<Self>,
        log: &Arc<Log>,
        read: impl FnOnce(&View<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Status> {
        let _turn = self.readers.acquire().await;
        let (node, log) = (self.clone(), log.clone());
        blocking(move || node.store.view(&log).and_then(|view| read(&view)).map_err(refuse)).await
    }

    /// The same for the registries. A caller that stops waiting holds its turn until the work is done.
    pub(crate) async fn registries<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&vinelog_registry::View<'_>) -> T + Send + 'static,
    ) -> T {
        let (turn, node) = (self.registry_readers.clone().acquire_owned().await, self.clone());
        blocking(move || (node.registrar.read(read), turn).0).await
    }

    /// Deletes the records of logs that a registry says are deleted. A log that it merely lacks is kept. This blocks.
    pub(crate) fn drop_deleted(&self) -> Result<(), StoreError> {
        let mut doomed = std::mem::take(&mut *self.news.doomed.lock());
        while let Some(id) = doomed.last().copied() {
            if self.is_deleted(id) {
                match self.store.delete(&id) {
                    Ok(()) | Err(StoreError::Deleted) => self.news.forget(&id),
                    Err(error) => {
                        self.news.doomed.lock().append(&mut doomed);
                        return Err(error);
                    }
                }
            }
            doomed.pop();
        }
        Ok(())
    }

    fn is_deleted(&self, id: LogId) -> bool {
        let registries = self.registrar.registries();
        let is_gone =
            |view: &vinelog_registry::View<'_>, registry| view.peek(rows::gone(&Id::from(id).of(Kind::Log, registry)));
        self.registrar.read(|view| registries.into_iter().any(|registry| is_gone(view, registry) == Ok(Some(()))))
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

pub(crate) fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
