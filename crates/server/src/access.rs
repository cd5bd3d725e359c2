//! Who is at the other end of a connection, and which logs they may use.
//!
//! What the registries allow is remembered for each connection until any right changes, so a stream that is under way
//! pays one comparison for each batch or chunk.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;
use tonic::{Request, Status};
use vinelog_core::{LogId, PublicKey};
use vinelog_registrar::Reading;
use vinelog_registry::{Caller, Id, Kind, Ref, Refusal, View};

use crate::fair::{Account, Use};
use crate::logs::Reply;
use crate::node::Node;
use crate::refusal::{refuse, registry_refusal};

/// The listings that one connection has under way. Others wait.
const MAX_LISTINGS: usize = 128;
const MAX_REMEMBERED_RIGHTS: usize = 4096;
/// A server that is cut off from a registry hears of no change, so a right is also looked up again after this long.
const RIGHT_STANDS_FOR: Duration = Duration::from_secs(60);

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) key: Option<PublicKey>,
    pub(crate) account: Arc<Account>,
    pub(crate) listings: Arc<Semaphore>,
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
    /// Each log, and until when the right stands.
    logs: HashMap<(LogId, Right), (Ref, Instant)>,
    /// The user, the change that gave them the device, and until when that stands.
    user: Option<(Caller, Id, Instant)>,
}

impl Peer {
    pub(crate) fn new(key: Option<PublicKey>, account: Arc<Account>) -> Self {
        Self { key, account, listings: Arc::new(Semaphore::new(MAX_LISTINGS)), allowed: Arc::default() }
    }

    /// The same connection, for a question whose answer does not depend on who asks.
    pub(crate) fn nameless(self) -> Self {
        Self { key: None, ..self }
    }

    /// A reply of about this size, which counts against the client until it has taken it.
    pub(crate) fn reply<T>(&self, bytes: usize, message: T) -> Reply<T> {
        Ok(self.account.hold(Use::Other, bytes)?.lasting_for(message))
    }

    /// What is remembered, if it was found out at this count of rights.
    fn allowed(&self, rights_count: u64) -> MutexGuard<'_, Allowed> {
        let mut allowed = self.allowed.lock();
        if allowed.rights_count != rights_count || allowed.logs.len() >= MAX_REMEMBERED_RIGHTS {
            *allowed = Allowed { rights_count, ..Allowed::default() };
        }
        allowed
    }

    pub(crate) fn of<T>(request: Request<T>) -> (Self, T) {
        let (_, mut extensions, message) = request.into_parts();
        (extensions.remove().expect("each connection tags its requests"), message)
    }
}

impl Node {
    /// Reads the registries as the user who has the peer's key. If nobody can tell who that is, the peer gets what a
    /// stranger would, and is not told that it lacks a right.
    pub(crate) async fn read_as<T: Send + 'static>(
        &self,
        peer: &Peer,
        read: impl FnOnce(&View<'_>, Option<&Caller>) -> Result<T, Refusal> + Send + 'static,
    ) -> Reading<Result<T, Refusal>> {
        let (key, account) = (peer.key, peer.account.clone());
        self.registries(move |view| match key.map_or(Ok(None), |key| view.caller(key)) {
            Ok(caller) => {
                key.iter().for_each(|_| account.identify(caller.as_ref().map(|caller| &caller.user)));
                read(view, caller.as_ref())
            }
            Err(unknown) => read(view, None)
                .map_err(|refusal| if matches!(refusal, Refusal::NotAllowed(_)) { unknown } else { refusal }),
        })
        .await
    }

    /// The same, for what honours a right.
    pub(crate) async fn as_caller<T: Send + 'static>(
        &self,
        peer: &Peer,
        read: impl FnOnce(&View<'_>, Option<&Caller>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        self.read_as(peer, read).await.within(self.settings.stale_limit).map_err(registry_refusal)
    }

    /// The user who has the peer's key now, and the change that gave it to them.
    pub(crate) async fn registered(&self, peer: &Peer) -> Result<(Caller, Id), Status> {
        let (started, rights_count) = (Instant::now(), self.news.rights_count());
        if let Some((caller, joining, _)) = peer.allowed(rights_count).user.filter(|(.., until)| started < *until) {
            return Ok((caller, joining));
        }
        let reading = self.read_as(peer, |view, caller| {
            let caller = caller.ok_or_else(Refusal::stranger)?;
            Ok((*caller, view.joining(caller)?))
        });
        let (reading, limit) = (reading.await, self.settings.stale_limit);
        let until = started + stands_for(&reading, limit);
        let (caller, joining) = reading.within(limit).map_err(registry_refusal)?;
        peer.allowed(rights_count).user = Some((caller, joining, until));
        Ok((caller, joining))
    }

    /// The log with this id, if `peer` has the right now.
    pub(crate) async fn allow(&self, id: &[u8], peer: &Peer, right: Right) -> Result<Ref, Status> {
        let (id, rights_count) = (vinelog_proto::log_id(id).map_err(refuse)?, self.news.rights_count());
        let (known, is_current) = {
            let allowed = peer.allowed.lock();
            (allowed.logs.get(&(id, right)).copied(), allowed.rights_count == rights_count)
        };
        if let Some((at, _)) = known.filter(|(_, until)| is_current && Instant::now() < *until) {
            return Ok(at);
        }
        let (started, known) = (Instant::now(), known.map(|(at, _)| at).or(self.replicas.get(&id).map(|held| held.at)));
        let reading = self.read_as(peer, move |view, caller| {
            let at = known.map_or_else(|| view.with_id(id.into()), |at| view.within(at.registry, at.id))?;
            let at = at
                .filter(|at| at.kind == Kind::Log)
                .ok_or_else(|| Refusal::NotFound(format!("there is no log {id}")))?;
            if right == Right::Read { view.check_reads(caller, &at) } else { view.check_writes(caller, &at) }?;
            Ok((at, right == Right::Read && view.log(&at)?.1.is_public))
        });
        let reading = reading.await;
        // Reading a public log rests on no right that could have been taken away.
        let limit = if matches!(reading.value, Ok((_, true))) { Duration::MAX } else { self.settings.stale_limit };
        let until = started + stands_for(&reading, limit);
        let (at, _) = reading.within(limit).map_err(registry_refusal)?;
        peer.allowed(rights_count).logs.insert((id, right), (at, until));
        Ok(at)
    }
}

/// For how long a right that was just read may be remembered.
fn stands_for<T>(reading: &Reading<T>, stale_limit: Duration) -> Duration {
    stale_limit.saturating_sub(reading.stale.unwrap_or_default()).min(RIGHT_STANDS_FOR)
}
