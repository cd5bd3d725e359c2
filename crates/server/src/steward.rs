//! What a registry's leader does for its logs: it moves them to where they should be.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use vinelog_core::PublicKey;
use vinelog_registry::limits::MAX_PLACED_AT_ONCE;
use vinelog_registry::{Health, Id, Kind, Op, Outlook, Placement, Ref, Step};

use crate::node::Node;

pub(crate) const TICK: Duration = Duration::from_millis(200);
/// All logs are looked at when a server comes or goes, and otherwise this often.
const ROUND_EVERY: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const MAX_STEPS_AT_ONCE: usize = 16;
/// A copy, a joint generation and the last one.
const STEPS_OF_A_MOVE: usize = 3;

/// What all steps depend on.
pub(crate) type Weather = (u64, Vec<Health>);

impl Node {
    pub(crate) fn weather(&self) -> Weather {
        let roster = self.roster();
        (roster.position, roster.servers.iter().map(|server| self.registrar.health(&server.key)).collect())
    }

    /// The registries of logs that this server leads.
    pub(crate) async fn led_registries(&self) -> Vec<Id> {
        let mut led = Vec::new();
        for holding in self.roster().registries.iter().filter(|holding| holding.id != self.network) {
            led.extend(self.registrar.leads(&holding.id).await.then_some(holding.id));
        }
        led
    }

    pub(crate) async fn keep_logs_placed(self: Arc<Self>) {
        let mut rounds = HashMap::<Id, (Weather, Option<Instant>)>::new();
        loop {
            let (weather, led) = (self.weather(), self.led_registries().await);
            rounds.retain(|registry, _| led.contains(registry));
            for registry in led {
                let is_due = |(then, again): &(Weather, Option<Instant>)| {
                    *then != weather || again.is_some_and(|at| at <= Instant::now())
                };
                if rounds.get(&registry).is_none_or(is_due) {
                    let is_done = self.round(registry).await.unwrap_or(false);
                    let pause = if is_done { ROUND_EVERY } else { RETRY_AFTER };
                    rounds.insert(
                        registry,
                        (weather.clone(), (!is_done || weather.1.len() > 1).then(|| Instant::now() + pause)),
                    );
                }
            }
            tokio::time::sleep(if weather.1.len() > 1 { TICK } else { RETRY_AFTER }).await;
        }
    }

    /// Takes all of a registry's logs as far as they can go now. Returns whether all are where they should be.
    async fn round(self: &Arc<Self>, registry: Id) -> Option<bool> {
        let (mut after, mut is_done) = (None, true);
        loop {
            let page = self.registrar.read(move |view| view.placements(registry, after, MAX_PLACED_AT_ONCE)).await;
            let mut logs = page.value.ok().filter(|_| page.stale.is_none())?;
            let Some((last, _)) = logs.last() else { return Some(is_done) };
            after = Some(*last);
            for _ in 0..=STEPS_OF_A_MOVE {
                let (roster, health) = (self.roster(), |server: &PublicKey| self.registrar.health(server));
                let plan = |(id, placement): (Id, Placement)| {
                    Some((
                        id,
                        placement.next_step(&id, &Outlook { roster: &roster, health: &health, leader: self.key })?,
                        placement,
                    ))
                };
                let steps: Vec<(Id, Step, Placement)> = logs.into_iter().filter_map(plan).collect();
                let (count, take) = (steps.len(), |(id, step, placement): (Id, Step, Placement)| async move {
                    Some((id, self.take_step(id.of(Kind::Log, registry), &placement, step).await?))
                });
                let taken: Vec<_> =
                    futures::stream::iter(steps).map(take).buffer_unordered(MAX_STEPS_AT_ONCE).collect().await;
                logs = taken.into_iter().flatten().collect();
                is_done &= logs.len() == count;
                if !logs.is_empty() {
                    self.place(registry, logs.clone()).await?;
                }
            }
            is_done &= logs.is_empty();
        }
    }

    pub(crate) async fn place(&self, registry: Id, logs: Vec<(Id, Placement)>) -> Option<()> {
        let placed = self.registrar.submit_own(Op::Place { registry, logs }).await;
        placed.inspect_err(|error| tracing::debug!("logs stay where they are for now: {error}")).ok()
    }

    /// The next generation, if what it waits for has come about.
    pub(crate) async fn take_step(self: &Arc<Self>, at: Ref, placement: &Placement, step: Step) -> Option<Placement> {
        match step {
            Step::Now(next) => Some(next),
            Step::Once(servers, next) => {
                let settled = join_all(servers.iter().map(|server| self.settle_at(*server, at, placement))).await;
                if settled.iter().any(Result::is_err) && !placement.next.is_empty() {
                    self.take_dispute(at);
                }
                settled.iter().all(Result::is_ok).then_some(next)
            }
            Step::Judge => {
                self.compare_tails(at, placement, &self.survey(at, placement).await?).await.ok()?.judge(placement)
            }
            Step::Salvage => self.salvage(at, placement).await,
        }
    }
}
