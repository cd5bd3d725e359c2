//! Asking a registry's own servers, and making do with a copy that may be behind when no majority of them answers.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use vinelog_core::encode;
use vinelog_proto::v1;
use vinelog_registry::{Claim, Id, Question};

use super::Proven;
use crate::link::{ANSWER_TIMEOUT, Channel, Failure};
use crate::route::Whom;
use crate::{Client, Error, Notice, Result};

/// With a stale answer in hand, the other servers get this long to give a current one.
const CURRENT_TIMEOUT: Duration = Duration::from_millis(400);
/// After that has failed, it is not tried again for this long.
const STALE_STANDS_FOR: Duration = Duration::from_secs(2);
/// A copy that is stale for less than this is likely to be waiting for an election, and so is a "not found" from it.
const ELECTION: Duration = Duration::from_secs(8);
const NOTICE_EVERY: Duration = Duration::from_secs(60);
/// A server that cannot tell the age of its copy gives a far larger one.
const LONGEST_AGE: Duration = Duration::from_secs(100 * 365 * 86_400);

/// What a client remembers of how current registries are.
#[derive(Default)]
pub(crate) struct Freshness(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// As last written to the home.
    positions: HashMap<Id, u64>,
    stale_at: HashMap<Id, Instant>,
    told_at: Option<Instant>,
}

impl Client {
    /// Asks a question that names its registry.
    pub(crate) async fn ask(&self, question: &Question) -> Result<Proven> {
        match question.registry() {
            Some(registry) => self.ask_in(registry, question).await,
            None => self.ask_in(self.network().await?, question).await,
        }
    }

    /// An answer is never older than a change that this home has made or seen in the registry.
    pub(super) async fn ask_in(&self, registry: Id, question: &Question) -> Result<Proven> {
        let request =
            v1::AskRequest { question: encode(question).into(), registry: Bytes::copy_from_slice(&registry.0) };
        let (mut tour, mut stale) = (self.tour(Whom::Registry(registry)), None::<(Proven, Instant)>);
        let known = if self.0.link.has_several() { self.home().position(registry)? } else { 0 };
        loop {
            let attempt = async {
                let channel = tour.next().await?;
                Ok::<_, Failure>(self.ask_on(channel, request.clone()).await)
            };
            let attempt = match &stale {
                Some((_, deadline)) => timeout_at(*deadline, attempt).await.ok(),
                None => Some(attempt.await),
            };
            let (answer, position) = match attempt {
                Some(Ok(Ok(answered))) => answered,
                Some(Ok(Err(Failure::Lost(error)))) if !matches!(error, Error::Unreachable(_) | Error::TryLater(_)) => {
                    return Err(error);
                }
                Some(Ok(Err(failure))) => {
                    tour.note(failure)?;
                    continue;
                }
                Some(Err(failure)) if stale.is_none() => return Err(failure.into()),
                _ => break,
            };
            let Some(age) = answer.stale else {
                self.note_position(registry, position, known);
                return Ok(answer);
            };
            if position < self.home().position(registry)? {
                let behind = "no majority of the registry's servers answers, and the copies that do are behind what this home has seen";
                tour.note(Failure::Lost(Error::TryLater(behind.to_owned())))?;
                continue;
            }
            self.note_position(registry, position, 0);
            let is_doubtful = age < ELECTION && matches!(&answer.claim, Claim::Entries(found) if found.contains(&None));
            let was_stale =
                self.0.freshness.0.lock().stale_at.get(&registry).is_some_and(|at| at.elapsed() < STALE_STANDS_FOR);
            let patience = if is_doubtful {
                ELECTION - age
            } else if was_stale {
                Duration::ZERO
            } else {
                CURRENT_TIMEOUT
            };
            if is_doubtful {
                tour.insist();
            }
            stale = Some((answer, stale.map_or(Instant::now() + patience, |(_, deadline)| deadline)));
            if patience.is_zero() {
                break;
            }
        }
        let (answer, _) = stale.expect("the loop ends only with a stale answer");
        self.note_stale(registry, &answer, question.is_about_keys() || matches!(question, Question::Placement(_)));
        Ok(answer)
    }

    /// Notes how far a registry has come. Only a current copy that is behind what was `known` before it was asked takes
    /// that back, since the registry was then restored.
    pub(super) fn note_position(&self, registry: Id, position: u64, known: u64) {
        if self.0.link.has_several() && self.0.freshness.0.lock().positions.insert(registry, position) != Some(position)
        {
            // Without the note, a stale answer may be older than this one, and is still marked as stale.
            let _ = self
                .home()
                .update_position(registry, |stored| if position < known { position } else { stored.max(position) });
        }
    }

    async fn ask_on(&self, channel: Channel, request: v1::AskRequest) -> Result<(Proven, u64), Failure> {
        let reply = self.0.link.wait(&channel, ANSWER_TIMEOUT, channel.registry().ask(request)).await?.into_inner();
        let answer = self.prove_answer(&channel, &reply.answer).await.map_err(Failure::Lost)?;
        Ok((
            Proven { rights: reply.rights, stale: reply.stale_ms.map(Duration::from_millis), ..answer },
            reply.position,
        ))
    }

    fn note_stale(&self, registry: Id, answer: &Proven, is_quiet: bool) {
        let mut known = self.0.freshness.0.lock();
        if known.stale_at.get(&registry).is_none_or(|at| at.elapsed() >= STALE_STANDS_FOR) {
            known.stale_at.insert(registry, Instant::now());
        }
        if !is_quiet && known.told_at.is_none_or(|at| at.elapsed() > NOTICE_EVERY) {
            known.told_at = Some(Instant::now());
            drop(known);
            self.notify(Notice::Stale { age: answer.stale.filter(|age| *age < LONGEST_AGE) });
        }
    }
}
