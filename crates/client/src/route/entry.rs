//! Finding a first server, and learning the others from it.
//!
//! Whatever answers is accepted only if signed changes lead from the network's founding to its key.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use vinelog_core::{PublicKey, encode};
use vinelog_proto::dial::first_of;
use vinelog_proto::v1;
use vinelog_registry::{Contact, Id, Question, Roster};

use crate::client::Shared;
use crate::link::{ANSWER_TIMEOUT, Backoff, CONNECT_TIMEOUT, Channel, unreachable};
use crate::options::Discover;
use crate::{Client, Error, ErrorKind, Notice, Result, blocking};

/// After a timeout, the steps of one command do not each wait for their own.
const TIMEOUT_STANDS_FOR: Duration = Duration::from_secs(1);
const ROSTER_STANDS_FOR: Duration = Duration::from_secs(60);

/// A client's ways into its network.
pub(crate) struct Doors {
    /// Used in place of those that the home remembers. All other servers are then reached through these.
    pub(crate) given: Vec<String>,
    discover: Option<Discover>,
    /// With when it was asked for.
    roster: Mutex<Option<(Arc<Roster>, Instant)>>,
    watcher: Mutex<Option<JoinHandle<()>>>,
    /// Held while dialling. It holds the last attempt, if that timed out.
    dialling: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl Doors {
    pub(crate) fn new(given: Vec<String>, discover: Option<Discover>) -> Self {
        Self { given, discover, roster: Mutex::default(), watcher: Mutex::default(), dialling: None.into() }
    }

    fn keep_watching(&self, client: &Arc<Shared>) {
        let mut watcher = self.watcher.lock();
        if watcher.as_ref().is_none_or(JoinHandle::is_finished) {
            *watcher = Some(tokio::spawn(watch_roster(Arc::downgrade(client))));
        }
    }

    pub(crate) fn known_roster(&self) -> Option<Arc<Roster>> {
        self.roster.lock().as_ref().map(|(roster, _)| roster.clone())
    }
}

impl Drop for Doors {
    fn drop(&mut self) {
        self.watcher.get_mut().iter().for_each(JoinHandle::abort);
    }
}

impl Client {
    /// A channel to any server of the network.
    pub(crate) async fn entry(&self) -> Result<Channel> {
        let (link, doors) = (&self.0.link, &self.0.doors);
        if let Some(channel) = link.entry() {
            return Ok(channel);
        }
        let mut timed_out = doors.dialling.lock().await;
        if let Some(channel) = link.entry() {
            return Ok(channel);
        }
        if let Some((_, error)) = timed_out.as_ref().filter(|(at, _)| at.elapsed() < TIMEOUT_STANDS_FOR) {
            return Err(error.clone());
        }
        let (started, entered) = (Instant::now(), Box::pin(self.enter()).await);
        *timed_out = entered
            .as_ref()
            .err()
            .filter(|_| started.elapsed() >= CONNECT_TIMEOUT)
            .map(|error| (Instant::now(), error.clone()));
        entered
    }

    /// The network's servers. One that is a minute old will do if no newer can be had.
    pub(crate) async fn roster(&self) -> Result<Arc<Roster>> {
        let known = self.0.doors.roster.lock().clone();
        match known {
            Some((roster, at)) if at.elapsed() < ROSTER_STANDS_FOR => Ok(roster),
            Some((roster, _)) => Ok(Box::pin(self.new_roster()).await.unwrap_or(roster)),
            None => Box::pin(self.new_roster()).await,
        }
    }

    pub(crate) async fn new_roster(&self) -> Result<Arc<Roster>> {
        let (doors, started) = (&self.0.doors, Instant::now());
        let newer = || doors.roster.lock().clone().filter(|(_, at)| *at >= started).map(|(roster, _)| roster);
        loop {
            let channel = self.entry().await?;
            if let Some(roster) = newer() {
                return Ok(roster);
            }
            match self.ask_roster(&channel).await {
                Ok(roster) => return self.learn(channel, roster, started).await.map(|(_, roster)| roster),
                // The next entry comes with a roster.
                Err(Error::Unreachable(_) | Error::WrongServer { .. }) if started.elapsed() < ANSWER_TIMEOUT => {
                    self.0.link.doubt_entry()
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn enter(&self) -> Result<Channel> {
        let (network, doors, started) = (self.home().network()?, &self.0.doors, Instant::now());
        let mut contacts = network.as_ref().map(|network| network.servers.clone()).unwrap_or_default();
        contacts.sort_by_cached_key(|contact| self.0.link.failed_at(&contact.key));
        let remembered = contacts.iter().map(|contact| contact.address.clone());
        let addresses: Vec<String> = if doors.given.is_empty() { remembered.collect() } else { doors.given.clone() };
        let (id, known): (_, Vec<PublicKey>) =
            (network.map(|network| network.id), contacts.iter().map(|contact| contact.key).collect());
        let mut entered = self.knock_on_all(&addresses, id, &known).await;
        // A network that is all on this machine cannot have moved to another.
        let may_have_moved = addresses.is_empty() || !addresses.iter().all(|address| is_loopback(address));
        if let Some(discover) =
            doors.discover.as_ref().filter(|_| entered.is_err() && doors.given.is_empty() && may_have_moved)
        {
            entered = self.knock_on_all(&discover().await, id, &known).await.or(entered);
        }
        let (channel, roster) = entered?;
        if id.is_none() {
            let (home, network) = (self.home().clone(), channel.network);
            let contact = Contact { address: channel.address().to_owned(), key: channel.key };
            blocking(move || home.record_servers(network, vec![contact])).await?;
            self.notify(Notice::Pinned { address: channel.address().to_owned(), network: network.to_string() });
        }
        Ok(self.learn(channel, roster, started).await?.0)
    }

    async fn knock_on_all(
        &self,
        addresses: &[String],
        network: Option<Id>,
        known: &[PublicKey],
    ) -> Result<(Channel, Roster)> {
        let knock = async |address: &String| {
            // A name may stand for several servers.
            let lookup = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::lookup_host(address)).await;
            let found = lookup.map_err(Into::into).flatten().map_err(|error| unreachable(address, &error))?;
            let found: Vec<String> = found.map(|found| found.to_string()).collect();
            let has_other_doors = self.0.doors.given.is_empty() || addresses.len() > 1 || found.len() > 1;
            let knock = async |at: &String| {
                let mut channel = self
                    .0
                    .link
                    .dial(if found.len() > 1 { at } else { address }, None, network.unwrap_or_default())
                    .await?;
                channel.has_other_doors = has_other_doors;
                self.greet(channel, network.is_some(), known).await
            };
            first_of(found.iter().map(knock).collect::<Vec<_>>()).await.map_err(|errors| self.gravest(errors))
        };
        first_of(addresses.iter().map(knock).collect::<Vec<_>>()).await.map_err(|errors| self.gravest(errors))
    }

    /// Checks that a server is of the home's network. A home that has none takes the server's.
    async fn greet(&self, mut channel: Channel, has_network: bool, known: &[PublicKey]) -> Result<(Channel, Roster)> {
        if !has_network || !known.contains(&channel.key) {
            let hello =
                self.0.link.wait(&channel, ANSWER_TIMEOUT, channel.registry().hello(v1::HelloRequest {})).await?;
            let theirs = vinelog_proto::array(&hello.get_ref().network)
                .map_err(|_| channel.lost("its greeting is malformed"))?;
            if has_network && Id(theirs) != channel.network {
                return Err(Error::WrongServer { address: channel.address().to_owned() });
            }
            channel.network = Id(theirs);
        }
        let roster = self.ask_roster(&channel).await?;
        Ok((channel, roster))
    }

    async fn ask_roster(&self, channel: &Channel) -> Result<Roster> {
        let request = v1::AskRequest { question: encode(&Question::Servers).into(), ..Default::default() };
        let reply = self.0.link.wait(channel, ANSWER_TIMEOUT, channel.registry().ask(request)).await?.into_inner();
        let roster = self.prove_answer(channel, &reply.answer).await?.read(Roster::read)?;
        roster.server(&channel.key).ok_or_else(|| Error::WrongServer { address: channel.address().to_owned() })?;
        Ok(Roster { position: reply.position, ..roster })
    }

    async fn learn(&self, channel: Channel, roster: Roster, asked_at: Instant) -> Result<(Channel, Arc<Roster>)> {
        let (roster, home) = (Arc::new(roster), self.home().clone());
        self.0.link.count_servers(roster.servers.len());
        self.0.doors.keep_watching(&self.0);
        *self.0.doors.roster.lock() = Some((roster.clone(), asked_at));
        self.0.link.keep(&channel, true);
        let contacts = Roster::contacts(&roster.servers);
        // A home on a full disk must still read.
        let _ = blocking(move || home.learn_servers(contacts)).await;
        Ok((channel, roster))
    }

    /// One of the errors of all attempts. An impostor matters only if no server of the network was there to fail.
    fn gravest(&self, errors: Vec<Error>) -> Error {
        let rank = |error: &Error| match error {
            Error::WrongServer { .. } => 0,
            error if error.kind() == ErrorKind::TryLater => 1,
            _ => 2,
        };
        errors.into_iter().rev().max_by_key(rank).unwrap_or_else(|| {
            Error::Unreachable(format!(
                "{} knows no server\n\
                 hint: start one with `vinelog serve`, join one with `vinelog join INVITE`, or name one with --server",
                self.home().path().display()
            ))
        })
    }
}

/// Learns of new servers while the client is connected, so that one which has long been running knows where else to go.
/// It asks for the roster, which starts it, so it has to be boxed.
fn watch_roster(client: Weak<Shared>) -> BoxFuture<'static, ()> {
    let upgrade = move || client.upgrade().map(Client);
    let watch = async move {
        let mut backoff = Backoff::default();
        loop {
            tokio::time::sleep(backoff.pause()).await;
            let Some(client) = upgrade().filter(|client| client.0.link.is_in_use()) else { return };
            let Ok(entry) = client.entry().await else { continue };
            let position = client.0.doors.known_roster().map_or(0, |roster| roster.position);
            drop(client);
            let Ok(mut changes) = entry.network().watch(v1::Known { position }).await else { continue };
            while let Ok(Some(_)) = changes.get_mut().message().await {
                // All clients hear of it at once.
                tokio::time::sleep(Backoff::default().pause()).await;
                let Some(client) = upgrade() else { return };
                let _ = client.new_roster().await;
            }
        }
    };
    Box::pin(watch)
}

/// Whether `HOST:PORT` means something only on this machine.
pub(crate) fn is_loopback(address: &str) -> bool {
    address.starts_with("localhost:") || address.parse::<std::net::SocketAddr>().is_ok_and(|at| at.ip().is_loopback())
}
