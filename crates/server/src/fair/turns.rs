//! Serving clients in turns. Whose turn a piece of work takes follows from the connection that its task serves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use vinelog_fair::{Client, Limits, Rota};

use super::account::{Account, OWN};
use crate::node::joined;

const LONGEST_REST: Duration = Duration::from_millis(100);

tokio::task_local!(static ACCOUNT: Arc<Account>);
tokio::task_local!(static PRINCIPAL: Option<Client>);

pub(crate) struct AllTurns {
    /// Checks of values' signatures, by their count.
    pub(crate) checks: Turns,
    /// What is being checked or waits for a sync, by its bytes. All of it goes into one write, which others wait for.
    pub(crate) staging: Turns,
    /// Readers of logs and values, each on a thread.
    pub(crate) disk: Turns,
    /// Readers of the registries, each on a thread.
    pub(crate) registries: Turns,
}

#[derive(Clone)]
pub(crate) struct Turns {
    rota: Arc<Mutex<Rota<oneshot::Sender<()>>>>,
    started: Instant,
    /// A client who crowds another rests for this many times as long as its turn took. Turns alone would share out the
    /// processors, and leave everyone waiting for them.
    rest_factor: u32,
    /// The commit threads end turns too.
    runtime: Handle,
}

/// It ends when it is dropped.
pub(crate) struct Turn {
    turns: Turns,
    client: Client,
    cost: u64,
    started: Instant,
}

/// Starts the tasks of one connection.
#[derive(Clone)]
pub(crate) struct ClientExecutor(pub(crate) Arc<Account>);

impl Default for AllTurns {
    fn default() -> Self {
        let turns = |all, alone, crowded, rest_factor| Turns {
            rota: Arc::new(Rota::new(Limits { all, alone, crowded }).into()),
            started: Instant::now(),
            rest_factor,
            runtime: Handle::current(),
        };
        Self {
            checks: turns(16, 8, 4, 3),
            staging: turns(8 << 20, 6 << 20, 256 << 10, 3),
            disk: turns(16, 12, 4, 0),
            registries: turns(24, 16, 8, 0),
        }
    }
}

impl Turns {
    /// Does `work` in the client's turn, unless the caller has stopped waiting by then.
    ///
    /// The work has a task of its own. A stream is not polled while its reader stalls, and must hold no turn then.
    pub(crate) async fn take<T: Send + 'static, F: Future<Output = T> + Send>(
        &self,
        cost: usize,
        work: impl FnOnce(Turn) -> F + Send + 'static,
    ) -> T {
        let principal = PRINCIPAL.try_with(|principal| *principal).unwrap_or(None);
        let (client, cost) =
            (principal.or(ACCOUNT.try_with(|account| account.client()).ok()).unwrap_or(OWN), cost as u64);
        let called = {
            let mut rota = self.rota.lock();
            (!rota.start(self.now_ms(), &client, cost)).then(|| {
                let (call, called) = oneshot::channel();
                rota.wait(&client, cost, call);
                called
            })
        };
        // What the work holds is freed as soon as the caller, who is charged for it, stops waiting.
        let (turns, work) = (self.clone(), Arc::new(Mutex::new(Some(work))));
        let waiting = Arc::downgrade(&work);
        let task = tokio::spawn(async move {
            if let Some(called) = called {
                called.await.ok()?;
            }
            let Some(work) = waiting.upgrade().and_then(|work| work.lock().take()) else {
                turns.pass_on(|rota, now_ms| rota.finish(now_ms, &client, cost));
                return None;
            };
            Some(work(Turn { turns, client, cost, started: Instant::now() }).await)
        });
        joined(task.await).await.expect("the caller still waits, and the rota outlives it")
    }

    fn pass_on(&self, end: impl FnOnce(&mut Rota<oneshot::Sender<()>>, u64) -> Vec<oneshot::Sender<()>>) {
        let next = end(&mut self.rota.lock(), self.now_ms());
        next.into_iter().for_each(|call| _ = call.send(()));
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Self { turns, client, cost, started } = &*self;
        if turns.rest_factor == 0 || !turns.rota.lock().crowds_another(turns.now_ms(), client) {
            return turns.pass_on(|rota, now_ms| rota.finish(now_ms, client, *cost));
        }
        turns.pass_on(|rota, now_ms| rota.begin_rest(now_ms, *cost));
        let (rest, turns, client, cost) =
            ((started.elapsed() * turns.rest_factor).min(LONGEST_REST), turns.clone(), *client, *cost);
        self.turns.runtime.spawn(async move {
            tokio::time::sleep(rest).await;
            turns.pass_on(|rota, now_ms| rota.end_rest(now_ms, &client, cost));
        });
    }
}

/// Does work in the turns of the client for whom another server asks for it, if that is one.
pub(crate) fn on_behalf<F: Future>(client: Option<Client>, work: F) -> impl Future<Output = F::Output> {
    PRINCIPAL.scope(client, work)
}

impl Account {
    /// Does work in the turns of this connection's client.
    pub(crate) fn serving<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        ACCOUNT.scope(self, work)
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for ClientExecutor {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().serving(task));
    }
}
