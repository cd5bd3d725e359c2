//! Word of changes, for those who wait for them. Telling never waits for anyone.

use std::sync::Arc;

use tokio::sync::{broadcast, watch};
use vinelog_core::LogId;
use vinelog_registrar::OnChange;
use vinelog_registry::{Id, Kind, Op, Ref};

/// A watcher that falls this far behind looks at all of its logs again.
const MAX_QUEUED_CHANGES: usize = 4096;

pub(crate) struct News {
    /// The logs that appear, grow or get keys.
    pub(crate) changes: broadcast::Sender<LogId>,
    /// What becomes of logs' entries.
    pub(crate) fates: broadcast::Sender<Fate>,
    /// The users whose mail may have to move, or `None` if anyone's may.
    pub(crate) users: broadcast::Sender<Option<Ref>>,
    /// Counts the changes of rights. It starts anywhere, so that no value means two things across a restart.
    rights: watch::Sender<u64>,
}

/// What a registry may have done with a log. A change that was refused is told of too.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fate {
    Made(Ref),
    Moved(Ref),
    Deleted(Ref),
    /// Anything, with any log.
    Unknown,
}

impl Default for News {
    fn default() -> Self {
        Self {
            changes: broadcast::Sender::new(MAX_QUEUED_CHANGES),
            fates: broadcast::Sender::new(MAX_QUEUED_CHANGES),
            users: broadcast::Sender::new(MAX_QUEUED_CHANGES),
            rights: watch::Sender::new(u64::from_le_bytes(vinelog_core::random())),
        }
    }
}

impl News {
    /// What the registries tell of their changes.
    pub(crate) fn listener(self: &Arc<Self>) -> OnChange {
        let news = self.clone();
        Arc::new(move |change| {
            if change.is_none_or(|change| change.op.moves_rights()) {
                news.rights.send_modify(|count| *count = count.wrapping_add(1));
            }
            let tell = |fate| _ = news.fates.send(fate);
            match change.map(|change| &change.op) {
                Some(Op::CreateLog { registry, descriptor, .. }) => {
                    let id = LogId::of(&descriptor.metadata);
                    news.announce(id);
                    tell(Fate::Made(Id::from(id).of(Kind::Log, *registry)));
                }
                Some(Op::Keys { log, .. }) => news.announce(log.id.into()),
                Some(Op::Place { registry, logs }) => {
                    logs.iter().for_each(|(id, _)| tell(Fate::Moved(id.of(Kind::Log, *registry))));
                }
                Some(Op::Delete(log)) if log.kind == Kind::Log => tell(Fate::Deleted(*log)),
                Some(Op::Delete(user) | Op::SetProfile { user, inboxes: Some(_), .. }) if user.kind == Kind::User => {
                    let _ = news.users.send(Some(*user));
                    // Receipts must move too, and are not filed by their user.
                    if change.is_some_and(|change| !change.op.removes()) {
                        let _ = news.users.send(None);
                    }
                }
                Some(_) => {}
                None => {
                    tell(Fate::Unknown);
                    let _ = news.users.send(None);
                }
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

    pub(crate) fn announce(&self, id: LogId) {
        let _ = self.changes.send(id);
    }
}
