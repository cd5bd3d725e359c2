//! Getting each request to a server whose word counts for it, and on to the next when that one fails.
//!
//! Such a server is dialled directly, or else through the entry, which then only passes bytes on.

mod entry;
mod replicas;

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use tonic::{Response, Status};
use vinelog_core::PublicKey;
use vinelog_core::value::Key;
use vinelog_proto::dial::first_of;
use vinelog_proto::v1::Reason;
use vinelog_registry::{Holding, Id, Roster};

pub(crate) use entry::{Doors, is_loopback};
pub use replicas::Replica;
pub(crate) use replicas::Replicas;

use crate::link::{ANSWER_TIMEOUT, CONNECT_TIMEOUT, Channel, Failure};
use crate::{Client, Error, Log, Result};

/// For how long servers that are there, and ask for patience, are asked again. That covers an election.
const PATIENCE: Duration = Duration::from_secs(5);
const LAP_PAUSE: Duration = Duration::from_millis(100);
/// Each lap asks this many more of the servers nearest a key, since those that are down are passed over.
const HOLDERS: usize = 3;

/// Whose word counts for a request.
#[derive(Clone, Copy)]
pub(crate) enum Whom<'a> {
    /// Any server's.
    Entry,
    /// That of the registry's servers.
    Registry(Id),
    /// That of the log's replicas.
    Log(&'a Log),
    /// That of the servers nearest the key.
    Key(Key),
    /// That of the entry if it stores, or of this registry's servers.
    Storing(Id),
}

/// The attempts at one request that is harmless to repeat.
pub(crate) struct Tour<'a> {
    client: &'a Client,
    whom: Whom<'a>,
    started: Instant,
    laps: u32,
    /// Those that this lap has yet to ask. `None` before it starts.
    left: Option<Vec<PublicKey>>,
    /// Whether a server in this lap gave cause for another.
    may_pass: bool,
    failure: Option<Failure>,
}

impl Client {
    /// Makes a request that is harmless to repeat. Returns the answer, and the channel that it came on.
    pub(crate) async fn call<T, F>(
        &self,
        whom: Whom<'_>,
        request: impl Fn(Channel) -> F,
    ) -> Result<(Channel, T), Failure>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_to_change(whom, ANSWER_TIMEOUT, request).await.map_err(|(failure, _)| failure)
    }

    /// The same within `limit`. A failure says whether a server may have done it all the same.
    pub(crate) async fn call_to_change<T, F>(
        &self,
        whom: Whom<'_>,
        limit: Duration,
        request: impl Fn(Channel) -> F,
    ) -> Result<(Channel, T), (Failure, bool)>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (mut tour, mut is_in_doubt) = (self.tour(whom), false);
        loop {
            let channel = tour.next().await.map_err(|failure| (failure, is_in_doubt))?;
            match self.0.link.wait(&channel, limit, request(channel.clone())).await {
                Ok(answer) => return Ok((channel, answer.into_inner())),
                Err(failure) => {
                    is_in_doubt |= failure.reason().is_none();
                    tour.note(failure).map_err(|failure| (failure, is_in_doubt))?;
                }
            }
        }
    }

    pub(crate) fn tour<'a>(&'a self, whom: Whom<'a>) -> Tour<'a> {
        Tour { client: self, whom, started: Instant::now(), laps: 0, left: None, may_pass: false, failure: None }
    }

    /// A channel to one of `servers`: one that is open if possible, and last one that has failed.
    async fn channel_to(&self, servers: &[PublicKey]) -> Result<Channel> {
        let (link, entry, mut servers) = (&self.0.link, self.0.link.entry().map(|entry| entry.key), servers.to_vec());
        servers
            .sort_by_cached_key(|server| (link.failed_at(server), Some(*server) != entry, link.open(server).is_none()));
        if let Some(channel) = servers.first().and_then(|server| link.open(server)) {
            return Ok(channel);
        }
        // Dialling is rare, and its state would make every request's future large.
        Box::pin(self.dial_any(&servers)).await
    }

    async fn dial_any(&self, servers: &[PublicKey]) -> Result<Channel> {
        let (link, roster, network) = (&self.0.link, self.roster().await?, self.network().await?);
        if roster.servers.len() == 1 {
            return self.entry().await.and_then(|entry| {
                if servers.contains(&entry.key) { Ok(entry) } else { Err(entry.lost("it has another key now")) }
            });
        }
        let direct = Roster::contacts(
            servers.iter().filter_map(|server| roster.server(server)).filter(|_| self.0.doors.given.is_empty()),
        );
        let ways = direct
            .into_iter()
            .map(|contact| (contact.key, Some(contact.address)))
            .chain(servers.iter().map(|server| (*server, None)));
        let attempt = async |(server, address): (PublicKey, Option<String>)| {
            let channel = match (link.open(&server), address) {
                (Some(open), _) => return Ok(open),
                (None, Some(address)) => link.dial(&address, None, network).await?,
                (None, None) => match self.entry().await? {
                    entry if entry.key == server => return Ok(entry),
                    entry => link.dial(entry.address(), Some(server), network).await?,
                },
            };
            if channel.key == server { Ok(channel) } else { Err(channel.lost("another server is in its place")) }
        };
        match first_of(ways.map(attempt).collect::<Vec<_>>()).await {
            Ok(channel) if link.open(&channel.key).is_some_and(|open| open.is(&channel)) => Ok(channel),
            Ok(channel) => {
                link.keep(&channel, false);
                Ok(channel)
            }
            Err(_) => {
                link.doubt_entry();
                self.entry().await?;
                let names: Vec<String> = servers.iter().map(|server| roster.name_of(server)).collect();
                Err(Error::Unreachable(format!(
                    "cannot reach {}\nhint: `vinelog server list` shows which servers are down",
                    names.join(", ")
                )))
            }
        }
    }
}

impl Tour<'_> {
    /// The next server to ask, or else why the request has failed.
    pub(crate) async fn next(&mut self) -> Result<Channel, Failure> {
        loop {
            let left = match self.left.take() {
                Some(left) => left,
                None => match self.servers().await {
                    Ok(servers) => servers,
                    Err(error) => return Err(self.failure.take().unwrap_or(Failure::Lost(error))),
                },
            };
            if !left.is_empty() {
                match self.client.channel_to(&left).await {
                    Ok(channel) => {
                        self.left = Some(left.into_iter().filter(|server| *server != channel.key).collect());
                        return Ok(channel);
                    }
                    Err(error) => {
                        // What is known of them may be out of date.
                        self.may_pass |= self.laps == 0 && self.client.0.link.entry().is_some();
                        self.failure.get_or_insert(Failure::Lost(error));
                    }
                }
            }
            // A connection that died while it was idle shows that only when it is used, so even a lone server gets a second try.
            let limit = if self.client.0.link.has_several() {
                PATIENCE
            } else if self.laps == 0 {
                CONNECT_TIMEOUT
            } else {
                Duration::ZERO
            };
            if !std::mem::take(&mut self.may_pass) || self.started.elapsed() >= limit {
                let none =
                    || Failure::Lost(Error::TryLater("no server that holds it is left in the network".to_owned()));
                return Err(self.failure.take().unwrap_or_else(none));
            }
            tokio::time::sleep(LAP_PAUSE * self.laps.min(3)).await;
            self.laps += 1;
        }
    }

    /// Notes how the last server failed. It fails itself unless another might do better.
    pub(crate) fn note(&mut self, failure: Failure) -> Result<(), Failure> {
        let is_unknown_log = matches!(self.whom, Whom::Log(_)) && failure.reason() == Some(Reason::NotFound);
        if !failure.is_the_servers() && !is_unknown_log {
            return Err(failure);
        }
        self.may_pass |= match failure.reason() {
            None | Some(Reason::Moved) => true,
            Some(reason) => reason == Reason::TryLater && self.client.0.link.has_several(),
        };
        // A refusal says more than a lost connection, and any other more than that the log is elsewhere.
        let rank = |failure: &Failure| failure.reason().map_or(1, |reason| if reason == Reason::Moved { 0 } else { 2 });
        if self.failure.as_ref().is_none_or(|before| rank(before) <= rank(&failure)) {
            self.failure = Some(failure);
        }
        Ok(())
    }

    /// Asks for another lap, as a server's plea for patience does.
    pub(crate) fn insist(&mut self) {
        self.may_pass = true;
    }

    /// Finding a log's replicas is a request too, so this future has to be boxed.
    fn servers(&self) -> BoxFuture<'_, Result<Vec<PublicKey>>> {
        let (client, is_again) = (self.client, self.laps > 0);
        async move {
            let roster = if is_again { Box::pin(client.new_roster()).await? } else { client.roster().await? };
            match self.whom {
                Whom::Entry => Ok(vec![client.entry().await?.key]),
                Whom::Log(log) => Box::pin(log.trusted_replicas(is_again)).await,
                Whom::Key(key) => {
                    let storing = roster.servers.iter().filter(|server| server.takes_data());
                    let mut nearest: Vec<PublicKey> = storing.map(|server| server.key).collect();
                    nearest.sort_by_cached_key(|server| key.distance(server));
                    nearest.truncate(HOLDERS * (1 + self.laps as usize));
                    Ok(nearest)
                }
                Whom::Storing(registry) => {
                    let (entry, holders) = (client.entry().await?.key, roster.holders(&registry));
                    let is_more = roster.stores(&entry) && !holders.contains(&entry);
                    Ok(holders.iter().copied().chain(is_more.then_some(entry)).collect())
                }
                Whom::Registry(id) => {
                    let roster = if roster.registry(&id).is_none() && !is_again {
                        Box::pin(client.new_roster()).await?
                    } else {
                        roster
                    };
                    // What became of a registry that is not listed is for gv to say.
                    let id = if roster.registry(&id).is_some() { id } else { client.network().await? };
                    let lost = roster.registry(&id).and_then(Holding::lost);
                    lost.map_or_else(|| Ok(roster.holders(&id).to_vec()), |lost| Err(Error::TryLater(lost)))
                }
            }
        }
        .boxed()
    }
}
