//! Checking that rows are where they belong: copying them there, learning of receipts, and letting go.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_mail::{Case, Change, Parcel, Plan, Review, Row};
use vinelog_registry::mail::{Addressee, Home, MAX_PAGE, MessageId, Sorter};
use vinelog_registry::{Health, Ref, Refusal};

use super::peer::{Fit, Request};
use super::place::{Cargo, Consignment};
use super::queue::{Job, Worked};
use super::routes::queue_order;
use crate::node::Node;
use crate::refusal::registry_refusal;

type Homes = HashMap<Ref, Result<Home, Refusal>>;

/// What is to become of a case's rows here.
#[derive(Default)]
struct Findings {
    /// Each with whether it is where it belongs.
    rows: Vec<(Row, bool)>,
    done: Vec<Addressee>,
    dropped: Vec<Addressee>,
    /// The rows of the queue that this server is the one to act on.
    led: Vec<Addressee>,
    /// Those in the inboxes of users who were removed.
    orphans: Vec<(Addressee, String)>,
    /// Those whose letter no server that answers has.
    lost: Vec<Addressee>,
    cause: String,
    /// Others have used up this turn.
    is_unfinished: bool,
}

impl Node {
    pub(super) async fn review(self: &Arc<Self>, cases: Vec<Case>) -> Result<(), Status> {
        *self.mail.moving.lock() = cases.iter().map(|case| case.id).collect();
        let users: HashSet<Ref> = cases.iter().flat_map(|case| &case.rows).filter_map(|row| row.to.inbox()).collect();
        let homes =
            self.postal(move |postal| Ok(users.iter().map(|user| (*user, postal.home(user))).collect::<Homes>()));
        let (homes, sorter) = (homes.await.map_err(registry_refusal)?, Sorter::new(&self.roster()));
        let mut all: Vec<Consignment> = cases.iter().map(|case| self.consignment(case, &homes, &sorter)).collect();
        self.place_mail(&mut all).await;
        self.ask_for_sound_copies(&cases, &all).await;

        let healths = self.healths();
        let sky = |server: &PublicKey| healths.get(server).copied().unwrap_or(Health::Gone);
        let mut findings: Vec<Findings> =
            cases.iter().zip(all).map(|(case, sent)| self.judge_rows(case, sent, &homes, &sky)).collect();
        let leading = || cases.iter().zip(&findings).filter(|(_, found)| !found.led.is_empty());
        let jobs: Vec<Job<'_>> = leading().map(|(case, found)| (case, found.led.clone())).collect();
        let mut worked = if jobs.is_empty() { Vec::new() } else { self.work_off(&jobs).await? }.into_iter();
        for (case, found) in cases.iter().zip(&mut findings) {
            if !found.led.is_empty() {
                let Some(Worked { done, cause }) = worked.next() else {
                    found.is_unfinished = true;
                    continue;
                };
                found.done.extend(done);
                found.cause = cause;
            }
            // A body goes back only if it had one addressee here, so that no message is returned many times over.
            if !found.orphans.is_empty() && self.send_back(case, &found.orphans, case.row_count == 1).await.is_ok() {
                found.done.extend(found.orphans.drain(..).map(|(to, _)| to));
            }
            if !found.lost.is_empty() && self.is_overdue(case) && self.report_loss(case).await.is_ok() {
                found.done.append(&mut found.lost);
            }
        }
        self.note_findings(&cases, findings).await
    }

    /// It has a plan for each row but those whose user cannot be found.
    fn consignment(&self, case: &Case, homes: &Homes, sorter: &Sorter) -> Consignment {
        let plan = |row: &Row| {
            let order = match row.to.inbox() {
                Some(user) => sorter.order(&user.id.0, &homes[&user].as_ref().ok()?.chosen),
                None => queue_order(sorter, case.id),
            };
            let is_here = row.is_done || case.letter_bytes.is_some();
            Some((row.to.clone(), Plan::moving(order, row.is_done, is_here.then_some(self.key))))
        };
        let cargo = Cargo { id: case.id, payer: case.payer, until_ms: case.until_ms, letter: None, fit: Fit::Always };
        Consignment { cargo, plans: case.rows.iter().filter_map(plan).collect() }
    }

    fn judge_rows(&self, case: &Case, sent: Consignment, homes: &Homes, sky: vinelog_mail::Sky<'_>) -> Findings {
        let (mut found, mut plans) = (Findings::default(), sent.plans.into_iter().map(|(_, plan)| plan));
        for row in &case.rows {
            let (to, home) = (row.to.clone(), row.to.inbox().map(|user| &homes[&user]));
            let mut is_checked = false;
            match home {
                Some(Err(Refusal::NotFound(_))) if row.is_done => is_checked = true,
                Some(Err(Refusal::NotFound(_))) if case.letter_bytes.is_none() => found.done.push(to),
                Some(Err(Refusal::NotFound(cause))) => found.orphans.push((to, format!("{cause} before fetching it"))),
                Some(Err(_)) => {}
                _ => {
                    let plan = plans.next().expect("all other rows have a plan");
                    let is_settled =
                        plan.is_settled(sky) && home.is_none_or(|home| home.as_ref().is_ok_and(|home| home.is_current));
                    if row.is_done {
                        is_checked = is_settled;
                    } else if plan.is_done() {
                        found.done.push(to);
                    } else if is_settled && !plan.homes(sky).contains(&self.key) {
                        found.dropped.push(to);
                    } else if case.letter_bytes.is_none() {
                        found.lost.extend((!plan.is_held()).then_some(to));
                    } else if home.is_some() {
                        is_checked = is_settled;
                    } else if plan.is_led_by(&self.key) {
                        found.led.push(to);
                    }
                }
            }
            found.rows.push((row.clone(), is_checked));
        }
        found
    }

    async fn ask_for_sound_copies(self: &Arc<Self>, cases: &[Case], all: &[Consignment]) {
        let mut wanted = HashMap::<PublicKey, HashSet<MessageId>>::new();
        for (case, sent) in cases.iter().zip(all).filter(|(case, _)| case.letter_bytes.is_none()) {
            let holders = sent.plans.iter().filter(|(_, plan)| !plan.is_done()).flat_map(|(_, plan)| plan.holders());
            holders
                .filter(|server| **server != self.key)
                .for_each(|server| _ = wanted.entry(*server).or_default().insert(case.id));
        }
        let ask = |(server, ids): (PublicKey, HashSet<_>)| {
            self.ask_about_mail::<()>(server, Request::Recheck(ids.into_iter().take(MAX_PAGE).collect()))
        };
        join_all(wanted.into_iter().map(ask)).await;
    }

    async fn note_findings(&self, cases: &[Case], findings: Vec<Findings>) -> Result<(), Status> {
        let (patience_ms, until_ms) = (self.settings.return_after.as_millis() as u64, self.receipts_until_ms());
        let moved: Vec<Ref> = findings.iter().flat_map(|found| &found.dropped).filter_map(Addressee::inbox).collect();
        let noted = self.change_mail(|stage| {
            let (moving, mut changes) = (self.mail.moving.lock(), Vec::new());
            for (case, Findings { rows, done, dropped, cause, is_unfinished, .. }) in cases.iter().zip(findings) {
                let (id, payer, version) = (case.id, case.payer, case.version);
                let review = Change::Review(Review { id, version, rows, cause, patience_ms });
                changes.push(if is_unfinished { Change::Recheck(id) } else { review });
                changes.extend((!dropped.is_empty() && moving.contains(&id)).then_some(Change::Drop(id, dropped)));
                let rows: Vec<Row> = done.into_iter().map(|to| Row { to, is_done: true }).collect();
                changes.extend(
                    (!rows.is_empty())
                        .then_some(Change::Keep(Parcel { id, payer, until_ms, rows, letter: None }, None)),
                );
            }
            stage(changes);
        });
        noted.await.map(|_| self.tell_arrivals(moved))
    }
}
