//! The threads that drive the stores: one each commits batches, values and mail, and two maintain them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use vinelog_store::StoreError;

use crate::node::Node;

const MAINTAIN_EVERY: Duration = Duration::from_secs(1);
const MAINTAIN_MAIL_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Workers {
    node: Arc<Node>,
    threads: [JoinHandle<()>; 5],
    /// Dropping these stops maintenance.
    maintaining: [mpsc::Sender<()>; 2],
}

/// Wakes a thread. Any number of wakings while it is busy count as one.
#[derive(Default)]
pub(crate) struct Signal {
    state: Mutex<State>,
    changed: Condvar,
    /// A task is about to raise it.
    is_near: AtomicBool,
}

#[derive(Default)]
struct State {
    raised: bool,
    closed: bool,
}

impl Workers {
    pub(crate) fn start(node: Arc<Node>) -> Self {
        let committer = |name, due: fn(&Node) -> &Signal, commit: fn(&Node)| {
            let node = node.clone();
            spawn(name, move || {
                while due(&node).wait() {
                    commit(&node);
                }
            })
        };
        let maintainer = |name, every, what, step| {
            let (node, (maintaining, stopped)) = (node.clone(), mpsc::channel());
            (spawn(name, move || maintain(&node, &stopped, every, what, step)), maintaining)
        };
        let (stores, first) =
            maintainer("maintain", MAINTAIN_EVERY, "indexing, trimming and expiry are", maintain_stores);
        let (mail, second) = maintainer("tidy-mail", MAINTAIN_MAIL_EVERY, "freeing the space of mail is", |node| {
            Ok(node.maintain_mail()?)
        });
        let threads = [
            committer("commit", |node| &node.commit_due, |node| node.store.commit()),
            committer("shelve", |node| &node.values.commit_due, |node| node.values.shelf.commit()),
            committer("post", |node| &node.mail.commit_due, Node::commit_mail),
            stores,
            mail,
        ];
        Self { node, threads, maintaining: [first, second] }
    }

    /// Stops the threads and closes the store. This blocks.
    pub(crate) fn stop(self) -> Result<(), StoreError> {
        drop(self.maintaining);
        for due in [&*self.node.commit_due, &self.node.values.commit_due, &self.node.mail.commit_due] {
            due.set(|state| state.closed = true);
        }
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
        self.node.store.close()?;
        self.node.store.save_clock_mark(self.node.clock_mark())
    }
}

fn maintain(
    node: &Node,
    stopped: &mpsc::Receiver<()>,
    every: Duration,
    what: &str,
    step: fn(&Node) -> Result<(), StoreError>,
) {
    let mut last_failure = None;
    loop {
        let failure = step(node).err().map(|error| error.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("{what} held up: {failure}");
        }
        last_failure = failure;
        if stopped.recv_timeout(every) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

fn maintain_stores(node: &Node) -> Result<(), StoreError> {
    let mark = node.clock_mark();
    let is_due = node.store.clock_mark().is_none_or(|saved| mark.outdates(&saved));
    let saved = if is_due { node.store.save_clock_mark(mark) } else { Ok(()) };
    let values = node.maintain_values().map_err(StoreError::from);
    let maintained = node.store.maintain(mark.age_ms).and(saved).and(values);
    node.recount_shares();
    maintained
}

/// A server that had lost one of them would look well and do nothing, so a panic ends the process.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let guarded =
        || std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
    thread::Builder::new().name(name.to_owned()).spawn(guarded).expect("a new process can start a few threads")
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.set(|state| state.raised = true);
    }

    /// The same once the tasks that are ready have run. On a busy server, more small writes then share a sync.
    pub(crate) fn raise_soon(self: &Arc<Self>) {
        if !self.is_near.swap(true, Ordering::SeqCst) {
            let signal = self.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                signal.is_near.store(false, Ordering::SeqCst);
                signal.raise();
            });
        }
    }

    fn set(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_one();
    }

    /// Waits to be woken, and returns whether to go on.
    fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.raised && !state.closed);
        state.raised = false;
        !state.closed
    }
}
