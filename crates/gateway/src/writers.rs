//! Writers that are opened when a log is first written, and closed when it no longer is.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use vinelog_client::{Ack, Client, Error, ErrorKind, Log, Result, Writer};

use crate::health::Health;

/// A writer has about four files open, and half of all are left for the rest.
const FILES_EACH: u64 = 8;
/// Each also takes one of the 4,096 streams of a connection.
const MAX_OPEN: u64 = 2000;
const IDLE_AFTER: Duration = Duration::from_secs(300);
const TEND_EVERY: Duration = Duration::from_secs(3);

pub(crate) struct Writers {
    slots: Mutex<HashMap<String, Slot>>,
    max_open: usize,
    /// Whether any journal may hold records that no open writer is sending.
    may_have_backlog: AtomicBool,
}

pub(crate) struct Open {
    pub(crate) log: Log,
    pub(crate) writer: Writer,
}

struct Slot {
    open: Arc<OnceCell<Arc<Open>>>,
    used: Instant,
}

impl Writers {
    pub(crate) fn new() -> Self {
        let max_open = (vinelog_http::open_files_limit() / FILES_EACH).clamp(1, MAX_OPEN) as usize;
        Self { slots: Mutex::default(), max_open, may_have_backlog: AtomicBool::new(true) }
    }

    /// The writer that is open under `key`, or else a new one for the log that `find` gives.
    pub(crate) async fn get<F: Future<Output = Result<Log>>>(
        &self,
        key: &str,
        find: impl FnOnce() -> F,
    ) -> Result<Arc<Open>> {
        let cell = {
            let mut slots = self.slots.lock();
            match slots.get_mut(key).filter(|slot| slot.open.get().is_none_or(|open| !open.writer.has_stopped())) {
                Some(slot) => {
                    slot.used = Instant::now();
                    slot.open.clone()
                }
                None => {
                    let open = Arc::<OnceCell<_>>::default();
                    slots.insert(key.to_owned(), Slot { open: open.clone(), used: Instant::now() });
                    open
                }
            }
        };
        if let Some(open) = cell.get() {
            return Ok(open.clone());
        }
        let open = || {
            Box::pin(async {
                let log = find().await?;
                let writer = log.writer().await?;
                self.make_room().await;
                Ok(Arc::new(Open { log, writer }))
            })
        };
        let opened = cell.get_or_try_init(open).await.cloned();
        if opened.is_err() && Arc::strong_count(&cell) <= 2 {
            self.slots.lock().retain(|_, slot| !Arc::ptr_eq(&slot.open, &cell));
        }
        opened
    }

    /// A record's number, or `None` if it is safe in the journal and yet to be acknowledged.
    pub(crate) async fn settled(&self, ack: Ack) -> Result<Option<u64>> {
        match ack.await {
            Err(Error::Journaled { .. }) => {
                self.may_have_backlog.store(true, Ordering::Relaxed);
                Ok(None)
            }
            n => n.map(Some),
        }
    }

    /// Closes idle writers, sends what was left in journals, and tells `health` and `on_fault` if the servers do not take it.
    pub(crate) async fn tend(
        &self,
        client: &Client,
        health: &Health,
        on_fault: impl Fn(Error),
    ) -> std::convert::Infallible {
        loop {
            self.slots.lock().retain(|_, slot| slot.used.elapsed() < IDLE_AFTER);
            let mut outcome = client.ping().await.map(drop);
            if outcome.is_ok() && self.may_have_backlog.swap(false, Ordering::Relaxed) {
                outcome = send_backlogs(client).await;
                self.may_have_backlog.fetch_or(outcome.is_err(), Ordering::Relaxed);
            }
            health.set("the servers", outcome.as_ref().err().map(Error::first_line));
            outcome.unwrap_or_else(&on_fault);
            tokio::time::sleep(TEND_EVERY).await;
        }
    }

    /// Waits until all that was given is acknowledged, or in a journal.
    pub(crate) async fn flush(&self) {
        let all: Vec<Arc<Open>> = self.slots.lock().values().filter_map(|slot| slot.open.get().cloned()).collect();
        join_all(all.iter().map(|open| open.writer.flush())).await;
    }

    /// A writer that goes is flushed first, so that the next one of its log cannot overtake it.
    async fn make_room(&self) {
        let oldest = {
            let mut slots = self.slots.lock();
            let open = slots.iter().filter(|(_, slot)| slots.len() > self.max_open && slot.open.initialized());
            open.min_by_key(|(_, slot)| slot.used).map(|(key, _)| key.clone()).and_then(|key| slots.remove(&key))
        };
        if let Some(open) = oldest.as_ref().and_then(|slot| slot.open.get()) {
            self.may_have_backlog.fetch_or(open.writer.flush().await.is_err(), Ordering::Relaxed);
        }
    }
}

/// The backlog of a log that is deleted, closed or set aside is for its owner to decide on, and is no failure.
async fn send_backlogs(client: &Client) -> Result<()> {
    let mut outcome = Ok(());
    for (log, backlog) in tokio::task::block_in_place(|| client.backlogs())? {
        match if backlog.waiting > 0 { log.sync().await } else { Ok(()) } {
            Err(Error::Journaled { cause, .. }) => outcome = Err(*cause),
            Err(error) if matches!(error.kind(), ErrorKind::TryLater | ErrorKind::Verification | ErrorKind::Other) => {
                outcome = Err(error)
            }
            Err(error) => {
                tracing::warn!(log = log.name().as_str(), cause = error.first_line(), "a backlog cannot be sent")
            }
            Ok(()) => {}
        }
    }
    outcome
}
