//! When mail is checked: when it is due, when a user's inbox servers change, and when servers come and go.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::broadcast::error::TryRecvError;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_mail::{Case, Which};
use vinelog_registry::mail::{Listed, MAX_PAGE, MessageId};
use vinelog_registry::{Health, Ref};

use super::peer::Request;
use crate::node::Node;

const TICK: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(6 * 3600);
/// More inboxes than this are not gone through one by one.
const MAX_INBOXES: usize = 1000;
const SCRUB_PAUSES: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(86_400));

/// A walk over all messages. One that is wanted again midway goes on to the end, and then starts over.
#[derive(Default)]
struct Sweep {
    next: Option<MessageId>,
    laps: u8,
}

#[derive(Default)]
struct Agenda {
    all: Sweep,
    unchecked: Sweep,
    /// Each with how far it has been gone through.
    inboxes: Vec<(Ref, Option<Listed>)>,
    /// The servers where mail may belong, and those that are up.
    members: HashSet<PublicKey>,
    up: HashSet<PublicKey>,
    swept_at: Option<Instant>,
}

impl Sweep {
    fn want(&mut self) {
        self.laps = if self.next.is_some() { 2 } else { 1 };
    }

    async fn page(&mut self, node: &Arc<Node>, which: Which) -> Result<Vec<Case>, Status> {
        let start = self.next;
        let (cases, next) = node.with_mail(move |room| room.cases(which, start)).await?;
        (self.next, self.laps) = (next, self.laps - u8::from(next.is_none()));
        Ok(cases)
    }
}

impl Agenda {
    fn observe(&mut self, node: &Node) {
        let (roster, healths) = (node.roster(), node.healths());
        let those = |fits: fn(Health) -> bool| -> HashSet<PublicKey> {
            let storing = roster.servers.iter().filter(|server| server.takes_data()).map(|server| server.key);
            storing.filter(|server| healths.get(server).copied().is_some_and(fits)).collect()
        };
        let (members, up) = (those(|health| health != Health::Gone), those(|health| health == Health::Up));
        if members != self.members
            || self.inboxes.len() > MAX_INBOXES
            || self.swept_at.is_none_or(|at| at.elapsed() > SWEEP_EVERY)
        {
            self.all.want();
            self.inboxes.truncate(MAX_INBOXES);
            self.swept_at = Some(Instant::now());
        } else if up != self.up {
            self.unchecked.want();
        }
        (self.members, self.up) = (members, up);
    }

    async fn page(&mut self, node: &Arc<Node>) -> Result<Option<Vec<Case>>, Status> {
        if let Some((user, after)) = self.inboxes.pop() {
            let page = node.with_mail(move |room| {
                let page = room.inbox(&user, after, MAX_PAGE)?;
                Ok((room.cases_in(&user, &page)?, page.last().copied()))
            });
            let (cases, last) = page.await?;
            self.inboxes.extend(last.map(|last| (user, Some(last))));
            return Ok(Some(cases));
        }
        match (self.unchecked.laps, self.all.laps) {
            (1.., _) => self.unchecked.page(node, Which::Unchecked).await.map(Some),
            (_, 1..) => self.all.page(node, Which::All).await.map(Some),
            _ => Ok(None),
        }
    }
}

impl Node {
    pub(super) async fn keep_mail_moving(self: Arc<Self>) {
        let (mut agenda, mut changed) = (Agenda::default(), self.news.users.subscribe());
        loop {
            loop {
                match changed.try_recv() {
                    Ok(Some(user)) => agenda.inboxes.push((user, None)),
                    Ok(None) | Err(TryRecvError::Lagged(_)) => agenda.swept_at = None,
                    Err(_) => break,
                }
            }
            agenda.observe(&self);
            let started = Instant::now();
            let pause = match self.move_some(&mut agenda).await {
                // What no sender waits for takes no more than half of the time.
                Ok(true) => started.elapsed().min(TICK),
                Ok(false) => TICK,
                Err(failure) => {
                    tracing::debug!("mail waits to be moved: {}", failure.message());
                    agenda.swept_at = None;
                    4 * TICK
                }
            };
            let _ = tokio::time::timeout(pause, self.mail.queue_due.notified()).await;
        }
    }

    /// The others notice a new server by themselves, but not one that has lost only its mail.
    pub(super) async fn ask_for_lost_mail(self: Arc<Self>) {
        let roster = self.roster();
        let others =
            roster.servers.iter().filter(|server| server.stores && server.key != self.key && self.mail.room.may_lack());
        let tell = async |server: PublicKey| {
            while self.roster().server(&server).is_some()
                && !(self.is_up(&server) && self.ask_about_mail::<()>(server, Request::RecheckAll).await.is_ok())
            {
                tokio::time::sleep(4 * TICK).await;
            }
        };
        join_all(others.map(|server| tell(server.key)).collect::<Vec<_>>()).await;
    }

    /// Reads every letter now and then, so that a damaged one is replaced while another server still has it.
    pub(super) async fn scrub_mail(self: Arc<Self>) {
        let mut pause = SCRUB_PAUSES.0;
        loop {
            tokio::time::sleep(pause).await;
            let (started, mut sweep) = (Instant::now(), Sweep { next: None, laps: 1 });
            while sweep.laps > 0
                && let Ok(cases) = sweep.page(&self, Which::All).await
            {
                for (id, bytes) in cases.iter().filter_map(|case| Some((case.id, case.letter_bytes?))) {
                    let _ = self.letter(id).await;
                    self.pace_repair(4 * bytes as usize).await;
                }
            }
            pause = (100 * started.elapsed()).clamp(SCRUB_PAUSES.0, SCRUB_PAUSES.1);
        }
    }

    /// Returns whether there may be more to do now.
    async fn move_some(self: &Arc<Self>, agenda: &mut Agenda) -> Result<bool, Status> {
        let now_ms = self.now().ceiling_ms;
        let due = self.with_mail(move |room| room.due(now_ms)).await?;
        let has_due = !due.is_empty();
        if has_due {
            self.review(due).await?;
        }
        let Some(cases) = agenda.page(self).await? else { return Ok(has_due) };
        if !cases.is_empty() {
            self.review(cases).await?;
        }
        Ok(true)
    }
}
