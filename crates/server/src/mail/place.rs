//! Sending rows to the servers that their plans want, until no plan wants another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_fair::Client;
use vinelog_mail::{OVERHEAD_BYTES, Parcel, Plan, Row, Verdict};
use vinelog_proto::v1::Reason;
use vinelog_registry::Health;
use vinelog_registry::mail::{Addressee, Letter, MessageId};

use super::peer::{Fit, Request};
use crate::node::Node;
use crate::refusal::{invalid, reason};

/// A server that fails costs one round, and so does a refusal.
const MAX_ROUNDS: usize = 20;
/// A request has this much, and one more parcel.
const REQUEST_BYTES: usize = 1 << 20;
/// The most in one parcel.
pub(super) const ROWS_AT_ONCE: usize = 2500;

/// A message, without its rows.
#[derive(Clone)]
pub(super) struct Cargo {
    pub(super) id: MessageId,
    pub(super) payer: Client,
    pub(super) until_ms: u64,
    /// A new one goes with the rows. Otherwise it is read from the disk for a server that lacks it.
    pub(super) letter: Option<Arc<Letter>>,
    /// That of the rows which no server has yet.
    pub(super) fit: Fit,
}

pub(super) struct Consignment {
    pub(super) cargo: Cargo,
    pub(super) plans: Vec<(Addressee, Plan)>,
}

/// Some rows of one consignment, by their places, on their way to one server.
struct Trip {
    of: usize,
    rows: Vec<usize>,
    fit: Fit,
    parcel: Parcel,
    verdicts: Vec<Verdict>,
}

impl Node {
    /// Returns why servers failed. One that got no answer may have been stored all the same.
    pub(super) async fn place_mail(self: &Arc<Self>, all: &mut [Consignment]) -> Vec<Status> {
        let (mut health, mut failures) = (self.healths(), Vec::new());
        // The servers that were sent a letter, and those that could not be.
        let (mut sent, mut lacking) = (HashSet::new(), HashSet::new());
        for _ in 0..MAX_ROUNDS {
            let mut trips = HashMap::<PublicKey, Vec<Trip>>::new();
            for (of, Consignment { cargo, plans }) in all.iter().enumerate() {
                let sky = |server: &PublicKey| match health.get(server) {
                    Some(health) if !lacking.contains(&(of, *server)) => *health,
                    _ => Health::Down,
                };
                let mut groups = HashMap::<_, Vec<usize>>::new();
                for (at, (_, plan)) in plans.iter().enumerate() {
                    let fit = if plan.may_be_refused() { cargo.fit } else { Fit::Always };
                    plan.wanted(&sky).into_iter().for_each(|server| groups.entry((server, fit)).or_default().push(at));
                }
                let parts = groups
                    .iter()
                    .flat_map(|(way, rows)| rows.chunks(ROWS_AT_ONCE).map(move |rows| (*way, rows.to_vec())));
                for ((server, fit), rows) in parts {
                    let row = |at: &usize| Row { to: plans[*at].0.clone(), is_done: plans[*at].1.is_done() };
                    let letter = cargo.letter.clone().filter(|_| sent.insert((of, server)));
                    let is_fresh = rows.iter().any(|at| plans[*at].1.has_met_receipt());
                    let until_ms = if is_fresh { self.receipts_until_ms() } else { cargo.until_ms };
                    let parcel = Parcel {
                        id: cargo.id,
                        payer: cargo.payer,
                        until_ms,
                        rows: rows.iter().map(row).collect(),
                        letter,
                    };
                    trips.entry(server).or_default().push(Trip { of, rows, fit, parcel, verdicts: Vec::new() });
                }
            }
            if trips.is_empty() {
                break;
            }
            let cargoes: &[Consignment] = all;
            let travel = async |(server, mut trips): (PublicKey, Vec<Trip>)| {
                let outcome = self.travel(server, &mut trips, cargoes).await;
                (server, trips, outcome)
            };
            for (server, trips, outcome) in join_all(trips.into_iter().map(travel)).await {
                for Trip { of, rows, verdicts, .. } in trips {
                    lacking.extend(verdicts.contains(&Verdict::Lacks).then_some((of, server)));
                    rows.into_iter().zip(verdicts).for_each(|(at, verdict)| all[of].plans[at].1.hear(server, verdict));
                }
                if let Err(failure) = outcome {
                    health.remove(&server);
                    failures.push(failure);
                }
            }
        }
        failures
    }

    /// How each server seems.
    pub(super) fn healths(&self) -> HashMap<PublicKey, Health> {
        self.roster().servers.iter().map(|server| (server.key, self.registrar.health(&server.key))).collect()
    }

    /// Sends the parcels, and then again with their letters those that need them.
    async fn travel(
        self: &Arc<Self>,
        server: PublicKey,
        trips: &mut [Trip],
        all: &[Consignment],
    ) -> Result<(), Status> {
        for is_again in [false, true] {
            let (mut batch, mut bytes, mut carried) = (Vec::new(), 0, HashSet::new());
            for trip in trips.iter_mut().filter(|trip| !is_again || trip.verdicts.contains(&Verdict::Lacks)) {
                if is_again && carried.insert((trip.of, trip.fit)) {
                    trip.parcel.letter = match &all[trip.of].cargo.letter {
                        None => self.letter(trip.parcel.id).await.unwrap_or(None),
                        letter => letter.clone(),
                    };
                }
                bytes += trip.parcel.letter.as_ref().map_or(0, |letter| letter.envelope.presented_bytes as usize);
                bytes += trip.rows.len() * OVERHEAD_BYTES as usize;
                batch.push(trip);
                if bytes >= REQUEST_BYTES {
                    self.hand_in(server, std::mem::take(&mut batch)).await?;
                    bytes = 0;
                }
            }
            if !batch.is_empty() {
                self.hand_in(server, batch).await?;
            }
        }
        Ok(())
    }

    async fn hand_in(self: &Arc<Self>, server: PublicKey, mut batch: Vec<&mut Trip>) -> Result<(), Status> {
        let parcels = batch
            .iter_mut()
            .map(|trip| (Parcel { letter: trip.parcel.letter.take(), ..trip.parcel.clone() }, trip.fit));
        let replies: Vec<Vec<Verdict>> = self.ask_about_mail(server, Request::Keep(parcels.collect())).await?;
        if !replies.iter().map(Vec::len).eq(batch.iter().map(|trip| trip.rows.len())) {
            return Err(invalid("a server answered about other mail"));
        }
        batch.into_iter().zip(replies).for_each(|(trip, verdicts)| trip.verdicts = verdicts);
        Ok(())
    }
}

/// Whether a server may have stored what it failed to answer for.
pub(super) fn is_in_doubt(failures: &[Status]) -> bool {
    failures.iter().any(|failure| reason(failure) == Reason::Failed)
}
