//! Word of changes, for those who wait for them. Telling never waits for anyone.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use vinelog_core::LogId;
use vinelog_registrar::OnChange;
use vinelog_registry::{Kind, Op};

/// A watcher that falls this far behind looks at all of its logs again.
const MAX_QUEUED_CHANGES: usize = 4096;

pub(crate) struct News {
    followed: Mutex<HashMap<LogId, watch::Sender<()>>>,
    /// The logs that appear, grow or get keys.
    pub(crate) changes: broadcast::Sender<LogId>,
    /// Counts the changes of rights. It starts anywhere, so that no value means two things across a restart.
    rights: watch::Sender<u64>,
    /// Logs that the registry may have deleted, and that the store may still have.
    pub(crate) doomed: Mutex<Vec<LogId>>,
}

impl Default for News {
    fn default() -> Self {
        Self {
            followed: Mutex::default(),
            changes: broadcast::Sender::new(MAX_QUEUED_CHANGES),
            rights: watch::Sender::new(u64::from_le_bytes(vinelog_core::random())),
            doomed: Mutex::default(),
        }
    }
}

impl News {
    /// What the registries tell of their changes.
    pub(crate) fn listener(self: &Arc<Self>) -> OnChange {
        let news = self.clone();
        Arc::new(move |change| {
            if change.op.moves_rights() {
                news.rights.send_modify(|count| *count = count.wrapping_add(1));
            }
            match &change.op {
                Op::CreateLog { descriptor, .. } => news.announce(LogId::of(&descriptor.metadata)),
                Op::Keys { log, .. } => news.announce(log.id.into()),
                Op::Delete(log) if log.kind == Kind::Log => news.doomed.lock().push(log.id.into()),
                _ => {}
            }
        })
    }

    /// Whatever is read from the registries after this is at least as new as the count.
    pub(crate) fn rights_count(&self) -> u64 {
        *self.rights.borrow()
    }

    pub(crate) fn rights(&self) -> watch::Receiver<u64> {
        self.rights.subscribe()
    }

    /// Marked as changed whenever the log grows.
    pub(crate) fn follow(&self, id: LogId) -> watch::Receiver<()> {
        self.followed.lock().entry(id).or_default().subscribe()
    }

    pub(crate) fn announce(&self, id: LogId) {
        let mut followed = self.followed.lock();
        if followed.get(&id).is_some_and(|followers| followers.send(()).is_err()) {
            followed.remove(&id);
        }
        drop(followed);
        let _ = self.changes.send(id);
    }

    pub(crate) fn forget(&self, id: &LogId) {
        self.followed.lock().remove(id);
    }
}
