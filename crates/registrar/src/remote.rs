//! A registry that this server does not hold: rows fetched from those that do, and word of its changes.
//!
//! Rows are kept with the position at which they were read. They serve while the registry stays there, and after that
//! only while none of its servers answers and no right is known to have ended since.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use vinelog_core::PublicKey;
use vinelog_registry::{Health, Id, Refusal, SignedChange};

use crate::Registrar;
use crate::fresh::Confirmed;
use crate::snapshot::unreadable;
use crate::wire::{Request, Rows, Standing};

const MAX_CACHED_BYTES: usize = 16 << 20;
/// The next server is asked as well once one has been silent for this long.
const HEDGE_AFTER: Duration = Duration::from_millis(150);
const STANDING_TIMEOUT: Duration = Duration::from_millis(1500);
const ROWS_TIMEOUT: Duration = Duration::from_secs(3);
/// After no server answered, none is waited for during this long.
const CUT_OFF_STANDS_FOR: Duration = Duration::from_secs(2);
/// How long a server waits for a change before it says that there is none.
pub(crate) const POLL_FOR: Duration = Duration::from_secs(2);
/// A watcher that is further behind takes it that anything has changed.
const MAX_REPLAYED: u64 = 1000;

pub(crate) struct Remote {
    pub(crate) registry: Id,
    state: Mutex<State>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub(crate) prefix: Vec<u8>,
    pub(crate) from: Vec<u8>,
    /// `None` asks for the one row whose key is `prefix`.
    pub(crate) limit: Option<u64>,
}

#[derive(Default)]
struct State {
    position: u64,
    /// The server that has that position.
    server: Option<PublicKey>,
    confirmed: Confirmed,
    cut_off_at: Option<Instant>,
    /// The position up to which the changes are known, once they are watched.
    watched: Option<u64>,
    /// That of the last one that may have ended a right.
    last_removal: u64,
    cache: HashMap<Query, (u64, Rows)>,
    cached_bytes: usize,
}

impl Remote {
    pub(crate) fn new(registry: Id) -> Self {
        Self { registry, state: Mutex::default() }
    }

    /// Learns the registry's position. Returns how old the rows may be, unless they will be current.
    pub(crate) async fn confirm(self: Arc<Self>, registrar: &Arc<Registrar>) -> Result<Option<Duration>, Refusal> {
        let is_cut_off = self.state.lock().cut_off_at.is_some_and(|at| at.elapsed() < CUT_OFF_STANDS_FOR);
        let found = if is_cut_off { None } else { self.best_standing(registrar).await };
        let mut state = self.state.lock();
        let Some((server, standing)) = found else {
            if !is_cut_off && state.server.is_some() {
                state.cut_off_at = Some(Instant::now());
            }
            return state.confirmed.age().map(Some).ok_or_else(|| self.unreachable(registrar));
        };
        if state.watched.is_none() {
            state.watched = Some(standing.position);
            registrar.spawn(self.clone().watch(registrar.clone(), standing.position));
        }
        state.hear(server, &standing);
        Ok(standing.stale_ms.and(state.confirmed.age()))
    }

    pub(crate) fn cached(&self, query: &Query) -> Option<Rows> {
        let state = self.state.lock();
        state.cache.get(query).filter(|(position, _)| *position == state.position).map(|(_, rows)| rows.clone())
    }

    /// The rows, and their age if they had to be taken from before.
    pub(crate) async fn fetch(&self, registrar: &Registrar, query: Query) -> Result<(Rows, Option<Duration>), Refusal> {
        let (position, server) = {
            let state = self.state.lock();
            (state.position, state.server.filter(|_| state.cut_off_at.is_none()))
        };
        let fetched = match server {
            Some(server) => self.all_pages(registrar, server, &query).await.ok(),
            None => None,
        };
        let mut state = self.state.lock();
        let Some(rows) = fetched else {
            let oldest = if state.watched >= Some(state.position) { state.last_removal } else { state.position };
            let kept = state.cache.get(&query).filter(|(position, _)| *position >= oldest);
            return kept
                .map(|(_, rows)| (rows.clone(), state.confirmed.age()))
                .ok_or_else(|| self.unreachable(registrar));
        };
        let length = |rows: &Rows| rows.iter().map(|(key, value)| key.len() + value.len() + 64).sum::<usize>() + 256;
        if state.cached_bytes + length(&rows) > MAX_CACHED_BYTES {
            (state.cache, state.cached_bytes) = Default::default();
        }
        state.cached_bytes += length(&rows);
        state.cached_bytes -= state.cache.insert(query, (position, rows.clone())).map_or(0, |(_, old)| length(&old));
        Ok((rows, None))
    }

    async fn all_pages(&self, registrar: &Registrar, server: PublicKey, query: &Query) -> Result<Rows, Refusal> {
        let (mut rows, mut from) = (Rows::new(), query.from.clone());
        loop {
            let limit = query.limit.map(|limit| limit.saturating_sub(rows.len() as u64));
            let request = Request::Rows { prefix: query.prefix.clone(), from, limit };
            let (page, has_more): (Rows, bool) = registrar.call(server, self.registry, &request, ROWS_TIMEOUT).await?;
            let next = page.last().filter(|_| has_more).map(|(key, _)| [&key[..], &[0]].concat());
            rows.extend(page);
            let Some(next) = next else { return Ok(rows) };
            from = next;
        }
    }

    /// The first current answer, or else the least stale one that is not behind what is known.
    async fn best_standing(&self, registrar: &Registrar) -> Option<(PublicKey, Standing)> {
        let (known, mut best) = (self.state.lock().position, None::<(PublicKey, Standing)>);
        let ask = |server| async move {
            (server, registrar.call::<Standing>(server, self.registry, &Request::Standing, STANDING_TIMEOUT).await)
        };
        let (mut servers, mut asked) = (self.servers(registrar).into_iter(), FuturesUnordered::new());
        loop {
            asked.extend(servers.next().map(ask));
            match tokio::time::timeout(HEDGE_AFTER, asked.next()).await {
                Ok(Some((server, Ok(standing)))) if standing.stale_ms.is_none() => return Some((server, standing)),
                Ok(Some((server, Ok(standing)))) => {
                    if standing.position >= best.as_ref().map_or(known, |(_, best)| best.position) {
                        best = Some((server, standing));
                    }
                }
                Ok(None) => return best,
                Err(_) if best.is_some() && servers.len() == 0 => return best,
                Ok(Some(_)) | Err(_) => {}
            }
        }
    }

    /// Tells of each change after `position`, until the registry is held here or is deleted.
    async fn watch(self: Arc<Self>, registrar: Arc<Registrar>, mut position: u64) {
        let on_change = &registrar.hearsay.on_change;
        while registrar.roster().registry(&self.registry).is_some() && !registrar.has_filled(&self.registry) {
            let (server, request) = (self.state.lock().server, Request::Changes(position));
            let reply = match server {
                Some(server) => registrar.call(server, self.registry, &request, POLL_FOR + STANDING_TIMEOUT).await.ok(),
                None => None,
            };
            let current = reply.filter(|(standing, _): &(Standing, Vec<SignedChange>)| standing.stale_ms.is_none());
            let Some((server, (standing, changes))) = server.zip(current) else {
                if let Some((server, standing)) = self.best_standing(&registrar).await {
                    self.state.lock().hear(server, &standing);
                }
                tokio::time::sleep(HEDGE_AFTER * 2).await;
                continue;
            };
            self.state.lock().hear(server, &standing);
            if (position..position + MAX_REPLAYED).contains(&standing.position) {
                for change in changes.iter().map(|signed| signed.decode().ok()) {
                    position += 1;
                    let mut state = self.state.lock();
                    state.watched = Some(position);
                    if change.as_ref().is_none_or(|change| change.op.removes()) {
                        state.last_removal = position;
                    }
                    drop(state);
                    on_change(change.as_ref());
                }
            } else {
                let mut state = self.state.lock();
                (position, state.position, state.cache, state.cached_bytes) =
                    (standing.position, standing.position, HashMap::new(), 0);
                (state.watched, state.last_removal) = (Some(position), position);
                drop(state);
                on_change(None);
            }
        }
        registrar.remotes.lock().remove(&self.registry);
        on_change(None);
    }

    /// Those worth asking, the likeliest first. Any server may still have a deleted registry, for its proofs.
    fn servers(&self, registrar: &Registrar) -> Vec<PublicKey> {
        let (roster, last) = (registrar.roster(), self.state.lock().server);
        let holders = roster.registry(&self.registry).or(roster.registry(&registrar.place.network));
        let mut servers: Vec<_> = holders.iter().flat_map(|holding| &holding.servers).copied().collect();
        servers.retain(|server| *server != registrar.key());
        servers
            .sort_by_cached_key(|server| (registrar.place.peers.health(server) != Health::Up, Some(*server) != last));
        servers
    }

    fn unreachable(&self, registrar: &Registrar) -> Refusal {
        let roster = registrar.roster();
        let name = roster.registry(&self.registry).map_or("a deleted registry", |holding| &holding.name);
        unreadable(format!("no server of {name} answers"))
    }
}

impl State {
    fn hear(&mut self, server: PublicKey, standing: &Standing) {
        self.confirmed.set(Duration::from_millis(standing.stale_ms.unwrap_or(0)));
        (self.position, self.server, self.cut_off_at) = (self.position.max(standing.position), Some(server), None);
    }
}
