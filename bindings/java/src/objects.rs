//! The table of what Java has handles to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use futures::FutureExt;
use parking_lot::{Mutex, RwLock};
use vinelog_client::{Ack, Log};
use vinelog_handles::{Fault, MailboxHandle, Outcome, ReaderHandle, Session, WriterHandle};

static OBJECTS: RwLock<BTreeMap<i64, Arc<Object>>> = RwLock::new(BTreeMap::new());
/// No handle is given twice.
static NEXT: AtomicI64 = AtomicI64::new(1);

pub(crate) enum Object {
    Client(Arc<Session>),
    Log(Arc<Session>, Log),
    /// With the acknowledgements that Java has yet to ask for, the oldest first.
    Writer(Arc<WriterHandle>, Mutex<VecDeque<Owed>>),
    Reader(ReaderHandle),
    Mailbox(MailboxHandle),
}

/// The outcome of one record.
pub(crate) enum Owed {
    Waiting(Ack),
    Failed(Fault),
}

impl Owed {
    /// Its number, if that has come. After a number it is used up.
    pub(crate) fn number(&mut self) -> Option<u64> {
        let Self::Waiting(ack) = self else { return None };
        ack.now_or_never()?.map_err(|error| *self = Self::Failed(error.into())).ok()
    }

    pub(crate) async fn resolved(self) -> Outcome<u64> {
        match self {
            Self::Waiting(ack) => Ok(ack.await?),
            Self::Failed(fault) => Err(fault),
        }
    }
}

pub(crate) fn add(object: Object) -> i64 {
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    OBJECTS.write().insert(handle, Arc::new(object));
    handle
}

pub(crate) fn get(handle: i64) -> Outcome<Arc<Object>> {
    OBJECTS.read().get(&handle).cloned().ok_or(Fault::Closed("object or its client"))
}

pub(crate) fn free(handle: i64) {
    let removed = OBJECTS.write().remove(&handle);
    drop(removed);
}
