//! This server's part in mail.
//!
//! Any server that stores accepts a message, and sends it on to the first two servers that are up in each recipient's
//! order. What cannot go there at once is queued on two servers. Each server then checks that what it holds is where it
//! belongs. A user fetches through a server of their registry, which asks their inbox servers.

mod accept;
mod inbox;
mod mover;
mod peer;
mod place;
mod programs;
mod queue;
mod review;
mod routes;
mod service;
mod watch;

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tonic::Status;
use vinelog_mail::Mailroom;
use vinelog_registry::mail::{Letter, MessageId, Postal, Trust};
use vinelog_registry::{Id, Refusal};

pub use programs::Programs;
pub(crate) use service::MailService;

use crate::node::{Node, blocking};
use crate::refusal::refuse;
use crate::workers::Signal;

const SHORTEST_MEMORY_MS: u64 = 7 * 86_400_000;

pub(crate) struct Mail {
    pub(crate) room: Mailroom,
    pub(crate) commit_due: Signal,
    /// The messages that this server may drop once others have them. One that it has said to have meanwhile is taken out,
    /// or two servers could each drop it on the word of the other.
    moving: Mutex<HashSet<MessageId>>,
    /// Raised when the queue has something new.
    queue_due: tokio::sync::Notify,
    watchers: watch::Watchers,
}

impl Mail {
    pub(crate) fn new(room: Mailroom) -> Self {
        let (commit_due, moving, queue_due, watchers) = Default::default();
        Self { room, commit_due, moving, queue_due, watchers }
    }
}

impl Node {
    pub(crate) fn start_mail(self: &Arc<Self>) {
        self.mail.commit_due.raise();
        if self.roster().stores(&self.key) {
            self.spawn(self.clone().keep_mail_moving());
            self.spawn(self.clone().scrub_mail());
            self.spawn(self.clone().ask_for_lost_mail());
            self.spawn(self.clone().pass_on_arrivals());
        }
    }

    /// This blocks.
    pub(crate) fn commit_mail(&self) {
        self.mail.room.commit(self.now().ceiling_ms, |charges| self.shares.count_mail(charges));
    }

    /// This blocks.
    pub(crate) fn maintain_mail(&self) -> io::Result<()> {
        let now = self.now();
        let maintained = self.mail.room.maintain(now.ceiling_ms, now.floor_ms);
        self.mail.commit_due.raise();
        maintained
    }

    /// Until when a receipt that is made now is kept. That is longer than any server tries to deliver.
    fn receipts_until_ms(&self) -> u64 {
        self.now().ceiling_ms + SHORTEST_MEMORY_MS.max(2 * self.settings.return_after.as_millis() as u64)
    }

    async fn with_mail<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Mailroom) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let node = self.clone();
        self.turns.disk.take(1, |turn| blocking(move || (read(&node.mail.room), turn).0)).await.map_err(refuse)
    }

    async fn letter(self: &Arc<Self>, id: MessageId) -> Result<Option<Arc<Letter>>, Status> {
        let letter = self.with_mail(move |room| room.letter(id)).await?;
        if letter.is_none() {
            self.mail.commit_due.raise();
        }
        Ok(letter)
    }

    /// Reads the registries. If any turns out not to be current, it reads again in the knowledge of that.
    async fn postal<T: Send + 'static>(
        &self,
        read: impl Fn(&Postal<'_>) -> Result<T, Refusal> + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let (read, mut behind) = (Arc::new(read), HashMap::<Id, Trust>::new());
        loop {
            let (registrar, read, known) = (self.registrar.clone(), read.clone(), behind.clone());
            let reading = |turn| async move {
                (registrar.read_each(move |view| read(&Postal { view, behind: &known })).await, turn).0
            };
            let ((value, ages), count) = (self.turns.registries.take(1, reading).await, behind.len());
            let trust = |age| if age > self.settings.stale_limit { Trust::TooOld } else { Trust::Stale };
            behind.extend(ages.into_iter().map(|(registry, age)| (registry, trust(age))));
            if behind.len() == count {
                return value;
            }
        }
    }
}
