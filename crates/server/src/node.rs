//! What all connections share: the store, the registries and the other servers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_mail::Mailroom;
use vinelog_proto::v1::Reason;
use vinelog_registrar::{Reading, Registrar, wall_ms};
use vinelog_registry::{Health, Id, Refusal, Roster};
use vinelog_store::{ClockMark, Log, RetentionClock, Store, StoreError, View};

use crate::Settings;
use crate::disputes::Disputes;
use crate::fair::{AllTurns, Shares};
use crate::mail::Mail;
use crate::metrics::Meters;
use crate::news::News;
use crate::passwords::Passwords;
use crate::peers::Peers;
use crate::refusal::refuse;
use crate::relay::Relays;
use crate::replicas::Replicas;
use crate::signposts::Signposts;
use crate::values::Values;
use crate::workers::Signal;

/// A server that has just started may answer this long before it is seen.
const UNSEEN_FOR: Duration = Duration::from_millis(150);

pub(crate) struct Node {
    pub(crate) key: PublicKey,
    pub(crate) network: Id,
    pub(crate) settings: Settings,
    /// Where the tails that lost are kept.
    pub(crate) evidence: PathBuf,
    pub(crate) store: Store,
    pub(crate) values: Values,
    pub(crate) mail: Mail,
    pub(crate) registrar: Arc<Registrar>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) news: Arc<News>,
    pub(crate) replicas: Replicas,
    pub(crate) relays: Relays,
    pub(crate) signposts: Signposts,
    pub(crate) disputes: Disputes,
    pub(crate) passwords: Passwords,
    pub(crate) shares: Shares,
    pub(crate) turns: AllTurns,
    pub(crate) commit_due: Arc<Signal>,
    pub(crate) meters: Meters,

    clock: RetentionClock,
    started: Instant,
    /// The commit thread starts tasks too.
    runtime: Handle,
    /// `None` once the server stops.
    tasks: Mutex<Option<JoinSet<()>>>,
}

/// What a node is made of.
pub(crate) struct Parts {
    pub(crate) key: PublicKey,
    pub(crate) network: Id,
    pub(crate) evidence: PathBuf,
    pub(crate) store: Store,
    pub(crate) values: Values,
    pub(crate) mail: Mailroom,
    pub(crate) registrar: Registrar,
    pub(crate) peers: Arc<Peers>,
    pub(crate) news: Arc<News>,
}

impl Node {
    pub(crate) fn new(
        Parts { key, network, evidence, store, values, mail, registrar, peers, news }: Parts,
        settings: Settings,
    ) -> Self {
        Self {
            key,
            network,
            settings,
            evidence,
            registrar: Arc::new(registrar),
            peers,
            news,
            replicas: Replicas::default(),
            relays: Relays::default(),
            signposts: Signposts::default(),
            disputes: Disputes::default(),
            passwords: Passwords::default(),
            values,
            mail: Mail::new(mail),
            shares: Shares::default(),
            turns: AllTurns::default(),
            commit_due: Arc::default(),
            meters: Meters::default(),
            clock: RetentionClock::resume(store.clock_mark(), wall_ms()),
            started: Instant::now(),
            runtime: Handle::current(),
            tasks: Some(JoinSet::new()).into(),
            store,
        }
    }

    pub(crate) fn age_ms(&self) -> u64 {
        self.clock.now_ms(self.started.elapsed())
    }

    pub(crate) fn clock_mark(&self) -> ClockMark {
        ClockMark { age_ms: self.age_ms(), wall_ms: wall_ms() }
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.registrar.roster()
    }

    pub(crate) fn is_up(&self, server: &PublicKey) -> bool {
        self.registrar.health(server) == Health::Up
    }

    /// Waits for a server's answer, unless it is known to be silent.
    pub(crate) async fn while_up<T>(
        &self,
        server: PublicKey,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let mut sightings = self.sightings();
        let goes_silent = async {
            tokio::time::sleep(UNSEEN_FOR).await;
            while self.is_up(&server) && sightings.changed().await.is_ok() {}
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            () = goes_silent => Err(Reason::Failed.status(format!("{} is down", self.roster().name_of(&server)))),
        }
    }

    /// Runs a task until the server stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *self.tasks.lock() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn_on(task, &self.runtime);
        }
    }

    pub(crate) async fn end_tasks(&self) {
        let tasks = self.tasks.lock().take();
        tasks.unwrap_or_default().shutdown().await;
    }

    /// Works on the store, off the threads that serve connections.
    pub(crate) async fn with_store<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let node = self.clone();
        self.turns.disk.take(1, |turn| blocking(move || (work(&node.store), turn).0)).await
    }

    /// Reads a log in that way.
    pub(crate) async fn view<T: Send + 'static>(
        self: &Arc<Self>,
        log: &Arc<Log>,
        read: impl FnOnce(&View<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Status> {
        let log = log.clone();
        self.with_store(move |store| read(&store.view(&log)?)).await.map_err(refuse)
    }

    /// Reads the registries. A caller that stops waiting holds its turn until the work is done.
    pub(crate) async fn registries<T: Send + 'static>(
        &self,
        read: impl FnOnce(&vinelog_registry::View<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Reading<Result<T, Refusal>> {
        let registrar = self.registrar.clone();
        self.turns.registries.take(1, |turn| async move { (registrar.read(read).await, turn).0 }).await
    }
}

/// Runs `work` on a thread that may block. A panic in it is a panic here.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

/// The value of a task.
pub(crate) async fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
