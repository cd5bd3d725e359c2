//! Connections to servers, waiting for their answers, and noticing one that has gone silent.

use std::collections::HashMap;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Code, Status};
use vinelog_core::{PublicKey, SigningKey};
use vinelog_proto::dial::{Connection, Dialer};
use vinelog_proto::v1::{self, Reason, Refusal};
use vinelog_registry::Id;

use crate::values::PutStream;
use crate::{Error, Result};

/// How long a server has to answer a request that needs little work.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A connection that has no alternative is given up after this long without a sign of life.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Where there is one, a server is asked whether it is there once it owes an answer for this long.
const PROBE_AFTER: Duration = Duration::from_millis(300);
/// The same for a follower, which is owed nothing.
const IDLE_PROBE_AFTER: Duration = Duration::from_secs(2);
/// It has this long to reply. That doubles with each recent failure, so that a slow link comes to be waited for.
const PROBE_TIMEOUT: Duration = Duration::from_millis(700);
/// A server that has failed is tried last for this long.
const SHUNNED_FOR: Duration = Duration::from_secs(30);
/// A connection through a router costs the router two, so it is let go once it is no longer used.
const ROUTED_LINGER: Duration = Duration::from_secs(2);
const MAX_SERVER_MESSAGE_CHARS: usize = 600;

pub(crate) struct Link {
    dialer: Dialer,
    pool: Arc<Mutex<Pool>>,
    /// Whether the network has more than one server, as far as is known.
    has_several: watch::Sender<bool>,
}

#[derive(Default)]
struct Pool {
    open: HashMap<PublicKey, Channel>,
    /// The server that routes, and says who the others are.
    entry: Option<Channel>,
    /// When each server last failed, and how often in a row it went silent.
    failures: HashMap<PublicKey, (Instant, u32)>,
}

/// A connection to a server of the home's network.
#[derive(Clone)]
pub(crate) struct Channel {
    connection: Connection,
    /// Where it was dialled, which for a routed one is the router.
    address: Arc<str>,
    pulse: Arc<Pulse>,
    pub(crate) puts: Arc<PutStream>,
    pub(crate) network: Id,
    pub(crate) is_routed: bool,
    /// Whether the client may dial other addresses than this one.
    pub(crate) has_other_doors: bool,
}

struct Pulse {
    /// When the server was last heard, and whether a probe is under way.
    heard: Mutex<(Instant, bool)>,
    patience: Duration,
    is_silent: watch::Sender<bool>,
}

/// Why a request failed.
pub(crate) enum Failure {
    /// The server said no, in these words.
    Refused(Refusal, String),
    /// No answer came.
    Lost(Error),
}

/// The pauses between attempts to reach a server.
pub struct Backoff(Duration);

impl Link {
    pub(crate) fn new(key: &SigningKey) -> Self {
        Self { dialer: Dialer::new(key), pool: Arc::default(), has_several: watch::Sender::new(false) }
    }

    pub(crate) fn has_several(&self) -> bool {
        *self.has_several.borrow()
    }

    pub(crate) fn count_servers(&self, count: usize) {
        self.has_several.send_if_modified(|has_several| std::mem::replace(has_several, count > 1) != *has_several);
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.pool.lock().open.values().any(Channel::is_open)
    }

    /// Connects to whatever is at `address`, or through it to the server `beyond`.
    pub(crate) async fn dial(&self, address: &str, beyond: Option<PublicKey>, network: Id) -> Result<Channel> {
        let (started, dial) = (Instant::now(), self.dialer.dial(address, beyond, LONGEST_SILENCE));
        let connection = timeout(CONNECT_TIMEOUT, dial).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let connection = connection.map_err(|error| unreachable(address, &error))?;
        let strikes =
            self.pool.lock().recent_failure(&connection.key).map_or(0, |(_, strikes)| strikes.saturating_sub(1));
        let patience = PROBE_TIMEOUT.max(2 * started.elapsed()) * (1 << strikes.min(5));
        let pulse =
            Arc::new(Pulse { heard: (Instant::now(), false).into(), patience, is_silent: watch::Sender::new(false) });
        Ok(Channel {
            connection,
            address: address.into(),
            pulse,
            puts: Arc::default(),
            network,
            is_routed: beyond.is_some(),
            has_other_doors: true,
        })
    }

    /// Keeps a channel to a server that is known to be of the network.
    pub(crate) fn keep(&self, channel: &Channel, is_entry: bool) {
        let mut pool = self.pool.lock();
        pool.open.insert(channel.key, channel.clone());
        if is_entry {
            pool.entry = Some(channel.clone());
        }
        if channel.is_routed {
            let (pool, pulse, key) = (Arc::downgrade(&self.pool), channel.pulse.clone(), channel.key);
            tokio::spawn(async move {
                while pulse.heard.lock().0.elapsed() < ROUTED_LINGER {
                    tokio::time::sleep(ROUTED_LINGER / 2).await;
                }
                let Some(pool) = pool.upgrade() else { return };
                pool.lock().open.retain(|server, channel| *server != key || !Arc::ptr_eq(&channel.pulse, &pulse));
            });
        }
    }

    pub(crate) fn entry(&self) -> Option<Channel> {
        self.pool.lock().entry.clone().filter(Channel::is_open)
    }

    /// The next use dials the entry again, since it may be what has failed.
    pub(crate) fn doubt_entry(&self) {
        self.pool.lock().entry = None;
    }

    pub(crate) fn open(&self, server: &PublicKey) -> Option<Channel> {
        self.pool.lock().open.get(server).cloned().filter(Channel::is_open)
    }

    /// When a server last failed, if that was lately.
    pub(crate) fn failed_at(&self, server: &PublicKey) -> Option<Instant> {
        self.pool.lock().recent_failure(server).map(|(at, _)| at)
    }

    /// Waits for an answer on `channel`, which is given up if none comes.
    pub(crate) async fn wait<T>(
        &self,
        channel: &Channel,
        limit: Duration,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Failure> {
        self.wait_since(channel, Instant::now(), limit, answer).await
    }

    /// The same, for an answer that has been owed `since` then.
    pub(crate) async fn wait_since<T>(
        &self,
        channel: &Channel,
        since: Instant,
        limit: Duration,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Failure> {
        let probe_after = if limit == Duration::MAX { IDLE_PROBE_AFTER } else { PROBE_AFTER };
        // A server is given up early only for another.
        let goes_silent = async {
            let _ = self.has_several.subscribe().wait_for(|has_several| *has_several).await;
            channel.goes_silent(since, probe_after).await;
        };
        let answer = tokio::select! {
            biased;
            answer = timeout(limit.saturating_sub(since.elapsed()), answer) => answer.ok(),
            () = goes_silent, if channel.has_other_doors => None,
        };
        let cause = match answer {
            Some(Ok(answer)) => {
                channel.pulse.heard.lock().0 = Instant::now();
                return Ok(answer);
            }
            Some(Err(status)) if Refusal::of(&status).reason() != Reason::Failed => {
                let refusal = Refusal::of(&status);
                if matches!(refusal.reason(), Reason::TryLater | Reason::Full | Reason::Damaged | Reason::Moved) {
                    self.pool.lock().note_failure(channel.key, false);
                }
                return Err(Failure::Refused(refusal, printable(status.message())));
            }
            Some(Err(status)) if status.code() == Code::Unavailable => printable(status.message()),
            Some(Err(_)) => "the connection broke".to_owned(),
            None => "it stopped answering".to_owned(),
        };
        let mut pool = self.pool.lock();
        pool.note_failure(channel.key, *channel.pulse.is_silent.borrow());
        pool.open.retain(|_, open| !open.is(channel));
        pool.entry.take_if(|entry| entry.is(channel) || channel.is_routed);
        Err(Failure::Lost(channel.lost(&cause)))
    }
}

impl Pool {
    fn recent_failure(&self, server: &PublicKey) -> Option<(Instant, u32)> {
        self.failures.get(server).copied().filter(|(at, _)| at.elapsed() < SHUNNED_FOR)
    }

    fn note_failure(&mut self, server: PublicKey, was_silent: bool) {
        let strikes = self.recent_failure(&server).map_or(0, |(_, strikes)| strikes);
        self.failures.retain(|_, (at, _)| at.elapsed() < SHUNNED_FOR);
        self.failures.insert(server, (Instant::now(), strikes + u32::from(was_silent)));
    }
}

impl Channel {
    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn lost(&self, cause: &str) -> Error {
        let place = if self.is_routed { "behind" } else { "at" };
        Error::Unreachable(format!("lost the server {place} {}: {cause}\nhint: try again", self.address))
    }

    fn is_open(&self) -> bool {
        !self.is_closed() && !*self.pulse.is_silent.borrow()
    }

    /// Completes when the server has failed a probe. One probe serves all who wait, and outlasts them.
    async fn goes_silent(&self, since: Instant, probe_after: Duration) {
        let mut is_silent = self.pulse.is_silent.subscribe();
        loop {
            let mut due = since.max(self.pulse.heard.lock().0) + probe_after;
            if due <= Instant::now() {
                self.probe();
                due = Instant::now() + probe_after;
            }
            if timeout_at(due, async { is_silent.wait_for(|is_silent| *is_silent).await.is_ok() }).await.is_ok() {
                return;
            }
        }
    }

    fn probe(&self) {
        if std::mem::replace(&mut self.pulse.heard.lock().1, true) {
            return;
        }
        let (pulse, mut registry) = (self.pulse.clone(), self.registry());
        tokio::spawn(async move {
            let has_replied = timeout(pulse.patience, registry.hello(v1::HelloRequest {})).await.is_ok();
            // Other answers show as well that it is there, where the probe waits behind records.
            if has_replied || pulse.heard.lock().0.elapsed() < pulse.patience {
                *pulse.heard.lock() = (Instant::now(), false);
            } else {
                pulse.is_silent.send_replace(true);
            }
        });
    }
}

impl Deref for Channel {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Failure {
    pub(crate) fn reason(&self) -> Option<Reason> {
        if let Self::Refused(refusal, _) = self { Some(refusal.reason()) } else { None }
    }

    /// Whether another server might do better.
    pub(crate) fn is_the_servers(&self) -> bool {
        self.reason()
            .is_none_or(|reason| matches!(reason, Reason::TryLater | Reason::Moved | Reason::Full | Reason::Damaged))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Lost(error) => error,
            Failure::Refused(refusal, message) => match refusal.reason() {
                Reason::NotAllowed => Self::NotAllowed(message),
                Reason::NotFound => Self::NotFound(message),
                Reason::TryLater | Reason::Moved => Self::TryLater(message),
                Reason::Full => Self::ServerFull,
                Reason::OverShare => {
                    Self::OverShare { message, retry_after: refusal.retry_ms.map(Duration::from_millis) }
                }
                _ => Self::Failed(format!("the server refused: {message}")),
            },
        }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(50))
    }
}

impl Backoff {
    /// The next pause. Each is longer, up to 2 s, and partly random so that clients do not return in step.
    pub fn pause(&mut self) -> Duration {
        self.0 = (self.0 * 2).min(Duration::from_secs(2));
        self.0 / 2 + self.0 * u32::from(vinelog_core::random::<1>()[0]) / 512
    }
}

pub(crate) fn unreachable(address: &str, error: &io::Error) -> Error {
    let hint = match error.kind() {
        io::ErrorKind::UnexpectedEof => "it hung up at once, as a server does that has too many connections",
        _ => "check that `vinelog serve` is running there",
    };
    Error::Unreachable(format!("cannot reach {address}: {error}\nhint: {hint}"))
}

/// A server's words, without what could take over a terminal.
pub(crate) fn printable(message: &str) -> String {
    message.chars().filter(|c| *c == '\n' || !c.is_control()).take(MAX_SERVER_MESSAGE_CHARS).collect()
}
