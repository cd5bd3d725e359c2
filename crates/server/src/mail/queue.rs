//! Working off the queue: following lists to inboxes, and returning what cannot get there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tonic::Status;
use vinelog_mail::{Case, notice};
use vinelog_registry::mail::{Addressee, BadName, MAX_REACHED, Sorter, too_many};
use vinelog_registry::{Kind, Ref};

use super::peer::Fit;
use super::place::{Cargo, Consignment, ROWS_AT_ONCE};
use super::routes::{Missed, Progress, Routes, arrivals};
use crate::node::Node;
use crate::refusal::{later, registry_refusal};

/// A turn ends with the message that takes it past this many users and groups.
const REACHED_IN_A_TURN: usize = 20_000;

/// A case, and those of its rows in the queue that this server acts on.
pub(super) type Job<'a> = (&'a Case, Vec<Addressee>);

/// What became of a job.
#[derive(Default)]
pub(super) struct Worked {
    /// The rows that were passed on, or returned.
    pub(super) done: Vec<Addressee>,
    /// What the others wait for.
    pub(super) cause: String,
}

impl Node {
    /// Takes jobs as far as they can go now: the first, and as many more as fit into one turn.
    pub(super) async fn work_off(self: &Arc<Self>, jobs: &[Job<'_>]) -> Result<Vec<Worked>, Status> {
        let lists: Vec<Vec<Addressee>> = jobs.iter().map(|(_, addressees)| addressees.clone()).collect();
        let followed = self.postal(move |postal| {
            let (mut routes, mut counts, mut met) = (Routes::default(), Vec::new(), 0);
            for addressees in &lists {
                let (count, entries) = routes.follow(postal, addressees, MAX_REACHED);
                counts.push(count);
                met += entries;
                if met > REACHED_IN_A_TURN {
                    break;
                }
            }
            Ok((routes, counts))
        });
        let (routes, counts) = followed.await.map_err(registry_refusal)?;
        let parts: Vec<_> = jobs.iter().zip(&counts).map(|((case, all), count)| (*case, &all[..*count])).collect();
        let mut worked = Vec::new();
        for ((job, count), missed) in jobs.iter().zip(counts).zip(self.deliver(&parts, &routes).await) {
            let failed =
                |failure: Status| Worked { done: Vec::new(), cause: failure.message().lines().take(1).collect() };
            worked.push(self.conclude(job, count, &routes, &missed).await.unwrap_or_else(failed));
        }
        Ok(worked)
    }

    /// Sends a message back for the rows that have failed, each for its cause.
    pub(super) async fn send_back(
        self: &Arc<Self>,
        case: &Case,
        failed: &[(Addressee, String)],
        has_body: bool,
    ) -> Result<(), Status> {
        let letter = self.letter(case.id).await?.ok_or_else(|| later("its copy here is damaged"))?;
        // A return must fit where its message did not.
        let has_body = has_body && letter.body.len() as u64 <= self.settings.inbox_bytes / 2;
        match notice::undeliverable(case.id, &letter, failed, has_body, self.administrators()) {
            Some(notice) => self.post_notice(notice, case.payer).await,
            None => {
                tracing::warn!("the notice {} is dropped, since nobody can get it", case.id);
                Ok(())
            }
        }
    }

    /// Tells the sender that a message is damaged for good.
    pub(super) async fn report_loss(self: &Arc<Self>, case: &Case) -> Result<(), Status> {
        let sender = Addressee::Entry(case.payer.into());
        self.post_notice(notice::lost(case.id, sender, self.administrators()), case.payer).await
    }

    /// By a clock that does not believe a jump.
    pub(super) fn is_overdue(&self, case: &Case) -> bool {
        let waited_ms = case.since_ms.map(|since_ms| self.now().floor_ms.saturating_sub(since_ms));
        waited_ms.is_some_and(|waited_ms| u128::from(waited_ms) >= self.settings.return_after.as_millis())
    }

    async fn deliver(self: &Arc<Self>, jobs: &[(&Case, &[Addressee])], routes: &Routes) -> Vec<Missed> {
        let (sorter, mut missed) =
            (Sorter::new(&self.roster()), Vec::from_iter(jobs.iter().map(|_| Missed::default())));
        let users: Vec<Vec<Ref>> = jobs.iter().map(|(_, addressees)| routes.users(addressees)).collect();
        let mut parts = Vec::new();
        (0..jobs.len()).for_each(|job| parts.extend(users[job].chunks(ROWS_AT_ONCE).map(|part| (job, part))));
        let consignment = |(job, users): &(usize, &[Ref])| {
            let Case { id, payer, is_notice, .. } = *jobs[*job].0;
            let cargo = Cargo {
                id,
                payer,
                until_ms: 0,
                letter: None,
                fit: if is_notice { Fit::Inbox } else { Fit::InboxAndShare },
            };
            Consignment { cargo, plans: users.iter().map(|user| routes.plan(&sorter, user)).collect() }
        };
        // The parts of one message go one after another, so that only the first carries its letter.
        let batches: Vec<&[(usize, &[Ref])]> = parts.chunk_by(|(one, _), (next, _)| one != next).collect();
        for batch in batches {
            let mut all: Vec<Consignment> = batch.iter().map(consignment).collect();
            self.place_mail(&mut all).await;
            for ((job, _), Consignment { plans, .. }) in batch.iter().zip(all) {
                self.tell_arrivals(arrivals(&plans));
                missed[*job].note(&plans);
            }
        }
        missed
    }

    /// The job's first addressees were `followed`, and the others lead too far.
    async fn conclude(
        self: &Arc<Self>,
        (case, addressees): &Job<'_>,
        followed: usize,
        routes: &Routes,
        missed: &Missed,
    ) -> Result<Worked, Status> {
        let (mut worked, mut failed) = (Worked::default(), Vec::new());
        for (at, to) in addressees.iter().enumerate() {
            let causes = match (at < followed).then(|| routes.progress(to, missed, self.is_overdue(case))) {
                Some(Progress::Waits(cause)) => {
                    worked.cause = cause;
                    continue;
                }
                Some(Progress::Through) => Vec::new(),
                Some(Progress::Failed(causes)) => causes,
                None => vec![too_many().to_string()],
            };
            failed.extend(causes.into_iter().map(|cause| (to.clone(), cause)));
            worked.done.push(to.clone());
        }
        let bad: Vec<BadName> = routes.leads(&addressees[..followed]).flat_map(|lead| &lead.bad).cloned().collect();
        if !bad.is_empty() && !case.is_notice {
            self.report_bad_names(case, bad).await?;
        }
        if !failed.is_empty() {
            // Only a message's last return has its body, so that none comes back many times over.
            self.send_back(case, &failed, worked.done.len() == addressees.len()).await?;
        }
        Ok(worked)
    }

    async fn report_bad_names(self: &Arc<Self>, case: &Case, bad: Vec<BadName>) -> Result<(), Status> {
        let now_us = self.now().wall_ms * 1000;
        let notices = self.postal(move |postal| {
            let mut lists = BTreeMap::<Ref, Vec<String>>::new();
            BTreeSet::from_iter(&bad).into_iter().for_each(|BadName { list, member }| {
                lists.entry(*list).or_default().push(format!("{} ({})", postal.name(member), member.id))
            });
            Ok(lists
                .iter()
                .map(|(list, names)| notice::bad_names(&postal.name(list), names, postal.keepers_of(list), now_us))
                .collect::<Vec<_>>())
        });
        for notice in notices.await.map_err(registry_refusal)? {
            self.post_notice(notice, case.payer).await?;
        }
        Ok(())
    }

    fn administrators(&self) -> Addressee {
        Addressee::Owners(self.network.of(Kind::Group, self.network))
    }
}
