//! The other servers: connections to them, and how they seem.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::{Response, Status};
use vinelog_core::{PublicKey, SigningKey};
use vinelog_overlay::Overlay;
use vinelog_proto::dial::{Connection, Dialer, first_of};
use vinelog_proto::v1::peers_client::PeersClient;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{Health, Roster};

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

/// Each lane has a connection of its own, so that Raft's heartbeats never wait behind records.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Raft,
    Control,
    Records,
    Values,
    Mail,
}

type Dial = Shared<BoxFuture<'static, Result<Connection, String>>>;

pub(crate) struct Peers {
    pub(crate) roster: watch::Receiver<Arc<Roster>>,
    /// Empty until the server runs.
    pub(crate) overlay: OnceLock<Overlay>,
    dialer: Dialer,
    gone_after: Duration,
    dials: Mutex<HashMap<(PublicKey, Lane), Dial>>,
}

impl Peers {
    pub(crate) fn new(key: &SigningKey, roster: watch::Receiver<Arc<Roster>>, gone_after: Duration) -> Self {
        Self { roster, overlay: OnceLock::new(), dialer: Dialer::new(key), gone_after, dials: Mutex::default() }
    }

    /// Where a member may be. A key that is no member's has no address.
    pub(crate) fn addresses(&self, server: &PublicKey) -> Vec<String> {
        let Some(mut addresses) = self.roster.borrow().server(server).map(|found| found.reach.addresses.clone()) else {
            return Vec::new();
        };
        let mut heard = self.overlay.get().map(|overlay| overlay.addresses(server)).unwrap_or_default();
        heard.retain(|address| !addresses.contains(address));
        addresses.append(&mut heard);
        addresses
    }

    /// Makes a request. One that gets no answer within `limit` fails as if the connection had broken.
    pub(crate) async fn call<T, F>(
        &self,
        (server, lane): (PublicKey, Lane),
        limit: Duration,
        request: impl FnOnce(PeersClient<Connection>) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let call = async { Ok(request(self.connect(server, lane).await?.peers()).await?.into_inner()) };
        timeout(limit, call).await.unwrap_or_else(|_| Err(self.lost(&server, "it does not answer")))
    }

    pub(crate) async fn connect(&self, server: PublicKey, lane: Lane) -> Result<Connection, Status> {
        let dial = {
            let mut dials = self.dials.lock();
            let is_usable =
                |dial: &&Dial| dial.peek().is_none_or(|made| made.as_ref().is_ok_and(|made| !made.is_closed()));
            match dials.get(&(server, lane)).filter(is_usable) {
                Some(dial) => dial.clone(),
                None => dials.entry((server, lane)).insert_entry(self.dial(server, lane)).get().clone(),
            }
        };
        dial.await.map_err(|cause| self.lost(&server, &cause))
    }

    /// Drops the connections to servers that are no longer members.
    pub(crate) fn prune(&self) {
        let roster = self.roster.borrow().clone();
        self.dials.lock().retain(|(server, _), _| roster.server(server).is_some());
    }

    fn dial(&self, server: PublicKey, lane: Lane) -> Dial {
        let (dialer, addresses) = (self.dialer.clone(), self.addresses(&server));
        let silence = Duration::from_secs(if matches!(lane, Lane::Records | Lane::Mail) { 6 } else { 3 });
        let dial = async move {
            let attempt = |address: String| {
                let dialer = dialer.clone();
                async move {
                    let made = dialer.dial(&address, None, silence).await.map_err(|error| error.to_string())?;
                    if made.key == server { Ok(made) } else { Err(format!("another server is at {address}")) }
                }
            };
            let made = timeout(DIAL_TIMEOUT, first_of(addresses.into_iter().map(attempt))).await;
            made.unwrap_or_else(|_| Err(Vec::new()))
                .map_err(|mut errors| errors.pop().unwrap_or("it does not answer".into()))
        };
        // It goes on when its caller gives up, for the next.
        let dial = dial.boxed().shared();
        tokio::spawn(dial.clone());
        dial
    }

    fn lost(&self, server: &PublicKey, cause: &str) -> Status {
        Reason::Failed.status(format!("cannot reach {}: {cause}", self.roster.borrow().name_of(server)))
    }
}

impl vinelog_registrar::Network for Peers {
    fn call(&self, server: PublicKey, is_raft: bool, request: Vec<u8>) -> BoxFuture<'_, io::Result<Vec<u8>>> {
        let to = (server, if is_raft { Lane::Raft } else { Lane::Control });
        let send = |mut peer: PeersClient<Connection>| async move {
            peer.registrar(v1::Packet { content: request.into() }).await
        };
        let reply = self.call(to, Duration::MAX, send);
        Box::pin(async {
            Ok(reply.await.map_err(|status| io::Error::other(status.message().to_owned()))?.content.into())
        })
    }

    /// A server whose address another has taken is not waited for.
    fn health(&self, server: &PublicKey) -> Health {
        let Some(overlay) = self.overlay.get() else { return Health::Down };
        let Some(silence) = overlay.silence(server) else { return Health::Up };
        let roster = self.roster.borrow().clone();
        let addresses = roster.server(server).map(|found| &found.reach.addresses);
        let is_heir = |other: &vinelog_registry::Server| {
            other.key != *server && Some(&other.reach.addresses) == addresses && overlay.silence(&other.key).is_none()
        };
        if silence > self.gone_after || roster.servers.iter().any(is_heir) { Health::Gone } else { Health::Down }
    }
}
