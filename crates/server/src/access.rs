//! Who is at the other end of a connection, and which logs they may use.
//!
//! What the registries allow is remembered for each connection until any right changes, so a stream that is under way
//! pays one comparison for each batch or chunk.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tonic::{Request, Status};
use vinelog_core::{LogId, PublicKey};
use vinelog_registry::{Caller, Kind, Refusal, View};
use vinelog_store::Log;

use crate::node::{Node, blocking};
use crate::refusal::{refuse, registry_refusal};

/// Chunks that one connection has been handed and has not yet taken.
const MAX_UNSENT_CHUNKS: usize = 128;
const MAX_REMEMBERED_RIGHTS: usize = 4096;

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) key: Option<PublicKey>,
    pub(crate) unsent_chunks: Arc<Semaphore>,
    allowed: Arc<Mutex<Allowed>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Right {
    Read,
    Write,
}

#[derive(Default)]
struct Allowed {
    rights_count: u64,
    logs: HashMap<(LogId, Right), Arc<Log>>,
}

impl Peer {
    pub(crate) fn new(key: Option<PublicKey>) -> Self {
        Self { key, unsent_chunks: Arc::new(Semaphore::new(MAX_UNSENT_CHUNKS)), allowed: Arc::default() }
    }

    pub(crate) fn of<T>(request: Request<T>) -> (Self, T) {
        let (_, mut extensions, message) = request.into_parts();
        (extensions.remove().expect("each connection tags its requests"), message)
    }
}

impl Node {
    /// Reads the registries as the user who has the peer's key. If nobody can tell who that is, the peer gets what a
    /// stranger would, and is not told that it lacks a right.
    pub(crate) async fn as_caller<T: Send + 'static>(
        self: &Arc<Self>,
        peer: &Peer,
        read: impl FnOnce(&View<'_>, Option<&Caller>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        let key = peer.key;
        let outcome = self.registries(move |view| match key.map_or(Ok(None), |key| view.caller(key)) {
            Ok(caller) => read(view, caller.as_ref()),
            Err(unknown) => read(view, None)
                .map_err(|refusal| if matches!(refusal, Refusal::NotAllowed(_)) { unknown } else { refusal }),
        });
        outcome.await.map_err(registry_refusal)
    }

    pub(crate) async fn check_registered(self: &Arc<Self>, peer: &Peer) -> Result<(), Status> {
        self.as_caller(peer, |_, caller| caller.map(drop).ok_or_else(Refusal::stranger)).await
    }

    /// The log with this id, if `peer` has the right now.
    pub(crate) async fn log(self: &Arc<Self>, id: &[u8], peer: &Peer, right: Right) -> Result<Arc<Log>, Status> {
        let (id, rights_count) = (vinelog_proto::log_id(id).map_err(refuse)?, self.news.rights_count());
        let remembered = |allowed: &Allowed| {
            allowed.logs.get(&(id, right)).filter(|_| allowed.rights_count == rights_count).cloned()
        };
        if let Some(log) = remembered(&peer.allowed.lock()) {
            return Ok(log);
        }
        let entry = self.as_caller(peer, move |view, caller| {
            let at = view.with_id(id.into())?.filter(|at| at.kind == Kind::Log);
            let at = at.ok_or_else(|| Refusal::NotFound(format!("there is no log {id}")))?;
            if right == Right::Read { view.check_reads(caller, &at) } else { view.check_writes(caller, &at) }?;
            Ok(view.log(&at)?.1)
        });
        let descriptor = entry.await?.descriptor;
        let log = match (self.store.log(&id), self.clone()) {
            (Some(log), _) => log,
            // The store gets a log when it is first used.
            (None, node) => blocking(move || node.store.create(&descriptor.verify()?)).await.map_err(refuse)?,
        };
        let mut allowed = peer.allowed.lock();
        if allowed.rights_count != rights_count || allowed.logs.len() >= MAX_REMEMBERED_RIGHTS {
            *allowed = Allowed { rights_count, logs: HashMap::new() };
        }
        allowed.logs.insert((id, right), log.clone());
        Ok(log)
    }
}
