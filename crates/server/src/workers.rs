//! The two threads that drive the store: one commits, the other maintains.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use vinelog_store::StoreError;

use crate::node::Node;

const MAINTAIN_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Workers {
    node: Arc<Node>,
    threads: [JoinHandle<()>; 2],
    /// Dropping it stops maintenance.
    maintaining: mpsc::Sender<()>,
}

/// Wakes a thread. Any number of wakings while it is busy count as one.
#[derive(Default)]
pub(crate) struct Signal {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    raised: bool,
    closed: bool,
}

impl Workers {
    pub(crate) fn start(node: Arc<Node>) -> Self {
        let (maintaining, stopped) = mpsc::channel();
        let (committer, maintainer) = (node.clone(), node.clone());
        let commit = spawn("commit", move || {
            while committer.commit_due.wait() {
                committer.store.commit();
            }
        });
        Self { node, threads: [commit, spawn("maintain", move || maintain(&maintainer, &stopped))], maintaining }
    }

    /// Stops the threads and closes the store. This blocks.
    pub(crate) fn stop(self) -> Result<(), StoreError> {
        drop(self.maintaining);
        self.node.commit_due.set(|state| state.closed = true);
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
        self.node.store.close()?;
        self.node.store.save_clock_mark(self.node.clock_mark())
    }
}

fn maintain(node: &Node, stopped: &mpsc::Receiver<()>) {
    let mut last_failure = None;
    loop {
        let mark = node.clock_mark();
        let is_due = node.store.clock_mark().is_none_or(|saved| mark.outdates(&saved));
        let saved = if is_due { node.store.save_clock_mark(mark) } else { Ok(()) };
        let failure =
            node.drop_deleted().and(node.store.maintain(mark.age_ms)).and(saved).err().map(|error| error.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("indexing and trimming are held up: {failure}");
        }
        last_failure = failure;
        if stopped.recv_timeout(MAINTAIN_EVERY) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

/// A server that had lost either thread would look well and do nothing, so a panic ends the process.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let guarded =
        || std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
    thread::Builder::new().name(name.to_owned()).spawn(guarded).expect("a new process can start two threads")
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.set(|state| state.raised = true);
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
