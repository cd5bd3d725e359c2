//! Copying values again as servers come and go.
//!
//! In a round, a server offers each of its values to the other holders. What it no longer should hold it forgets one round
//! later, so that a get which is under way still finds it. A server that starts asks all others for a round.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_core::value::Slot;
use vinelog_kv::{Circle, Summary};

use super::peer::{LeftOut, Request};
use crate::node::Node;

const TICK: Duration = Duration::from_millis(250);
const ROUND_EVERY: Duration = Duration::from_secs(600);
/// After a round that failed, or that needs more.
const FOLLOW_UP_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Rounds(Mutex<State>);

#[derive(Default)]
struct State {
    is_wanted: bool,
    started: u64,
    /// For each server, the last round in which it took all that it should hold.
    handed: HashMap<PublicKey, u64>,
    /// For each server that has asked for a round, its number for that, and the first round that will do.
    asked: HashMap<PublicKey, (u64, u64)>,
    /// The servers that have yet to hand over to this one.
    awaited: HashSet<PublicKey>,
}

/// How a round went.
#[derive(Default)]
struct Outcome {
    failed: HashSet<PublicKey>,
    /// Some values belong elsewhere, or could not be checked there.
    needs_more: bool,
}

impl Rounds {
    pub(super) fn want_unless(&self, is_in_order: bool) {
        if !is_in_order {
            self.0.lock().is_wanted = true;
        }
    }

    /// Whether `server` has had a round since it first asked with this number.
    pub(super) fn ask(&self, server: PublicKey, number: u64) -> bool {
        let state = &mut *self.0.lock();
        if state.asked.get(&server).is_none_or(|(known, _)| *known != number) {
            state.asked.insert(server, (number, state.started + 1));
            state.is_wanted = true;
        }
        state.handed.get(&server).is_some_and(|round| *round >= state.asked[&server].1)
    }
}

impl Node {
    pub(crate) fn start_handing_over(self: &Arc<Self>) {
        if self.roster().stores(&self.key) {
            self.await_all();
            self.spawn(self.clone().run_rounds());
            self.spawn(self.clone().ask_for_rounds());
        }
    }

    /// Whether a server that is there may have values which belong here, and has not yet handed them over.
    pub(super) async fn is_filling(&self) -> bool {
        !self.awaited(&*self.circle().await).is_empty()
    }

    fn await_all(&self) {
        let roster = self.roster();
        let others = roster.servers.iter().filter(|server| server.stores && server.key != self.key);
        self.values.rounds.0.lock().awaited = others.map(|server| server.key).collect();
    }

    fn awaited(&self, circle: &Circle) -> Vec<PublicKey> {
        let is_there = |server: &&PublicKey| circle.present.contains(server) || circle.leaving.contains(server);
        self.values.rounds.0.lock().awaited.iter().filter(is_there).copied().collect()
    }

    async fn ask_for_rounds(self: Arc<Self>) {
        let draw = || u64::from_le_bytes(vinelog_core::random());
        let mut number = draw();
        loop {
            let circle = self.next_circle().await;
            if !circle.is_quorate() {
                self.await_all();
                number = draw();
                continue;
            }
            let ask = async |server: PublicKey| {
                if self.ask(server, Request::HandOver(number)).await.unwrap_or(false) {
                    self.values.rounds.0.lock().awaited.remove(&server);
                }
            };
            join_all(self.awaited(&circle).into_iter().map(ask)).await;
        }
    }

    async fn run_rounds(self: Arc<Self>) {
        // Who was present in the last round, when it ended, and when the next is due.
        let (mut present, mut ended, mut due) = (Vec::new(), Instant::now(), Instant::now());
        let (mut was_whole, mut rested) = (false, Instant::now());
        loop {
            let circle = self.next_circle().await;
            let (rounds, is_same) = (&self.values.rounds.0, circle.present == present);
            // Someone waits for a server that is leaving, so it neither rests nor stops until it is empty.
            let is_leaving = circle.leaving.contains(&self.key);
            let rests = Instant::now() < rested && !is_leaving;
            if rests
                || !circle.is_quorate()
                || !(std::mem::take(&mut rounds.lock().is_wanted) || !is_same || due <= Instant::now())
            {
                continue;
            }
            let (started, round) = (Instant::now(), rounds.lock().started + 1);
            rounds.lock().started = round;
            let forgets = is_same && was_whole && ended.elapsed() >= FOLLOW_UP_AFTER;
            let Outcome { failed, needs_more } = self.hand_over(&circle, forgets).await;
            {
                let (mut state, roster) = (rounds.lock(), self.roster());
                let handed = circle.present.iter().chain(&circle.leaving).filter(|server| !failed.contains(server));
                state.handed = handed.map(|server| (*server, round)).collect();
                state.asked.retain(|server, _| roster.server(server).is_some());
            }
            ended = if is_same && was_whole && !forgets { ended } else { Instant::now() };
            (present, was_whole) = (circle.present.clone(), failed.is_empty());
            let is_unfinished = needs_more || !was_whole || (is_leaving && self.values.shelf.count() > 0);
            due = Instant::now() + if is_unfinished { FOLLOW_UP_AFTER } else { ROUND_EVERY };
            // Rounds that follow one another take no more than a third of the time.
            rested = Instant::now() + (2 * started.elapsed()).min(10 * FOLLOW_UP_AFTER);
        }
    }

    /// A lone server has nothing to do.
    async fn next_circle(&self) -> Arc<Circle> {
        self.registrar.wait_for_others().await;
        tokio::time::sleep(TICK).await;
        self.circle().await
    }

    async fn hand_over(self: &Arc<Self>, circle: &Circle, forgets: bool) -> Outcome {
        let (mut outcome, mut from) = (Outcome::default(), Some(Slot::FIRST));
        while let Some(start) = from {
            let (page, mut offers) =
                (self.values.shelf.list(self.now(), start..=Slot::LAST), HashMap::<_, Vec<Summary>>::new());
            let holders: Vec<Vec<PublicKey>> =
                page.summaries.iter().map(|version| circle.holders(&version.slot.key)).collect();
            for (version, holders) in page.summaries.iter().zip(&holders) {
                let others = holders.iter().filter(|server| **server != self.key && !outcome.failed.contains(server));
                others.for_each(|server| offers.entry(*server).or_default().push(*version));
            }
            let offer = async |(server, versions)| (server, self.offer(server, versions).await);
            let mut is_checked = true;
            for (server, offered) in join_all(offers.into_iter().map(offer)).await {
                match offered {
                    Ok(left_out) => is_checked &= left_out != LeftOut::Unchecked,
                    Err(refusal) => {
                        tracing::debug!("values wait to be handed over: {}", refusal.message());
                        outcome.failed.insert(server);
                    }
                }
            }
            outcome.needs_more |= !is_checked;
            for (version, holders) in
                page.summaries.iter().zip(&holders).filter(|(_, holders)| !holders.contains(&self.key))
            {
                let is_safe =
                    circle.is_majority(holders) && !holders.iter().any(|server| outcome.failed.contains(server));
                if forgets && is_safe && is_checked {
                    self.values.shelf.forget(version)
                } else {
                    outcome.needs_more = true
                }
            }
            from = page.next;
            tokio::task::yield_now().await;
        }
        outcome
    }

    async fn offer(self: &Arc<Self>, server: PublicKey, versions: Vec<Summary>) -> Result<LeftOut, Status> {
        let (count, mut wanted): (_, Vec<Slot>) =
            (versions.len(), self.ask(server, Request::Offer(versions.clone())).await?);
        wanted.truncate(count);
        let bytes = versions
            .iter()
            .filter(|version| wanted.contains(&version.slot))
            .map(|version| version.bytes() as usize)
            .sum();
        let versions = self.load(wanted).await?;
        if versions.is_empty() {
            return Ok(LeftOut::Nothing);
        }
        self.pace_repair(bytes).await;
        self.ask(server, Request::Keep(versions)).await
    }
}
