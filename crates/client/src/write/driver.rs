//! The task behind a writer: it moves records from the inbox through the journal to the server.
//!
//! It has the journal only while it is busy, so that other processes can write the same log. It lets go of it only
//! when nobody awaits an acknowledgement from it.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use vinelog_proto::v1::Reason;

use super::inbox::{Inbox, Outcome};
use super::lease::Lease;
use super::reconcile::Standing;
use super::signing::Signing;
use super::stream::AppendStream;
use crate::journal::{Outgoing, Parcel, Position, Span, State};
use crate::link::{Backoff, Failure};
use crate::{Bookmarks, Error, ErrorKind, Log, Notice, Result};

/// How long the journal is kept after the last acknowledgement, in case more records follow.
const LINGER: Duration = Duration::from_millis(5);
/// How often a busy writer looks whether another process waits.
const TURN: Duration = Duration::from_millis(50);
/// The server may refuse a batch for one that it has not yet synced, and so does not yet show.
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);
const MAX_CONFLICTS: u32 = 10;
/// How often in a row a writer moves on to another replica before it says that it has none.
const MAX_MOVES: u32 = 4;
/// A writer that ends sooner than this says in its error that it has no server, and needs no notice as well.
const NOTICE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Driver {
    log: Log,
    keys: Signing,
    inbox: Arc<Inbox>,
    lease: Lease,
    /// Who waits for which journaled records, oldest first.
    pending: VecDeque<Pending>,
    /// This writer's records, as far as the journal may still keep them.
    written: Vec<Span>,
    /// Whether the session has had an acknowledgement, or had none to wait for.
    has_progressed: bool,
    offline_since: Option<Instant>,
    has_told_offline: bool,
}

struct Pending {
    start: Position,
    is_flush: bool,
    outcome: Outcome,
}

/// Why a session ended.
enum End {
    Closed,
    /// Another process has had the journal.
    Stale,
    Refused(Failure),
    Failed(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Driver {
    /// Compares the journal with the server, if there is one, and starts the task.
    pub(super) async fn start(log: &Log, inbox: Arc<Inbox>) -> Result<(tokio::task::JoinHandle<()>, Arc<Bookmarks>)> {
        let (lease, keys) = (Lease::new(log).await?, Signing::of(log)?);
        let (log, pending) = (log.clone(), VecDeque::new());
        let mut driver = Self {
            log,
            keys,
            inbox,
            lease,
            pending,
            written: Vec::new(),
            has_progressed: false,
            offline_since: None,
            has_told_offline: false,
        };
        let stream = match driver.connect().await {
            Err(error) if !(is_passing(&error) && error.kind() == ErrorKind::TryLater) => return Err(error),
            stream => stream,
        };
        driver.lease.hold().await?;
        driver.offline_since = stream.is_err().then(Instant::now);
        driver.report();
        let bookmarks = driver.state().bookmarks.clone();
        Ok((tokio::spawn(driver.run(stream)), bookmarks))
    }

    async fn run(mut self, mut stream: Result<AppendStream>) {
        let (mut backoff, mut conflicts) = (Backoff::default(), 0);
        loop {
            self.has_progressed = false;
            let end = match stream {
                Ok(stream) => self.session(stream).await.err().unwrap_or(End::Closed),
                Err(error) => End::Failed(error),
            };
            if self.has_progressed {
                (backoff, conflicts) = (Backoff::default(), 0);
            }
            let cause = match end {
                End::Closed => break,
                End::Stale => None,
                End::Refused(failure) if is_conflict(&failure) && conflicts < MAX_CONFLICTS => {
                    tokio::time::sleep(CONFLICT_PAUSE * conflicts).await;
                    conflicts += 1;
                    None
                }
                End::Refused(failure) if is_conflict(&failure) => {
                    Some(Error::Failed("the server refuses batches that continue its own head".to_owned()))
                }
                End::Refused(failure)
                    if failure.is_the_servers() && conflicts < MAX_MOVES && self.log.client().0.link.has_several() =>
                {
                    conflicts += 1;
                    None
                }
                End::Refused(failure) => Some(self.log.failed(failure).await),
                End::Failed(error) => Some(error),
            };
            let goes_on = match cause {
                Some(cause) if is_passing(&cause) => self.wait_out(cause, &mut backoff).await,
                Some(cause) => Err(cause),
                None => Ok(true),
            };
            match goes_on {
                Ok(true) => stream = self.connect().await,
                Ok(false) => break,
                Err(error) => return self.stop(error).await,
            }
        }
        self.lease.release(true).await;
    }

    /// Compares heads, and sends again what the server lacks.
    async fn connect(&mut self) -> Result<AppendStream> {
        // Dialling may take long, and needs no journal.
        self.log.client().roster().await?;
        if !self.log.client().0.link.has_several() {
            self.log.client().entry().await?;
        }
        self.lease.hold().await?;
        let standing = Standing::ask(&self.log, self.lease.journal().state()).await?;
        // Now that the replicas answer, a registry that does not is cut off, and not merely down with all the rest.
        self.keys.renew().await?;
        self.acknowledge(standing.own_size)?;
        let keys = self.keys.clone();
        let unacknowledged = match standing.is_foreign() {
            false if self.state().signed.is_empty() => Some(Vec::new()),
            false => self.lease.work(move |journal| journal.unacknowledged(&keys.signer())).await?,
            true => None,
        };
        if unacknowledged.is_none() {
            self.catch_up(&standing).await?;
        }
        self.check_set_aside().await?;
        // Another process may have sent all that waited.
        self.answer_flushes();
        self.report();
        let stream = self.log.checked(AppendStream::open(&self.log).await).await?;
        stream.send(unacknowledged.unwrap_or_default());
        Ok(stream)
    }

    /// Goes on from the server's head, which is another writer's or lies before batches that damage has taken.
    async fn catch_up(&mut self, standing: &Standing) -> Result<()> {
        let (log, waiting) = (self.log.name().to_string(), self.state().backlog().waiting);
        standing.adopt(&self.log, &mut self.lease, standing.is_foreign()).await?;
        if standing.is_foreign() && !self.is_set_aside() {
            self.log.client().notify(Notice::CaughtUp { log, size: standing.head.size(), set_aside: waiting });
        }
        Ok(())
    }

    /// Later records must not overtake those that were set aside, so the writer then ends, and sets them aside too.
    async fn check_set_aside(&mut self) -> Result<()> {
        if !self.is_set_aside() {
            return Ok(());
        }
        let (log, end) = (self.log.name().to_string(), self.state().end);
        self.inbox
            .refuse(&Error::SetAside { log: log.clone(), count: self.lease.journal().state().backlog().set_aside });
        self.commit(false).await?;
        self.lease.work(move |journal| journal.rewrite(|state| state.set_aside_from(end))).await?;
        Err(Error::SetAside { log, count: self.state().backlog().set_aside })
    }

    /// Whether any of this writer's records was set aside, by it or by another process.
    fn is_set_aside(&mut self) -> bool {
        let aside = &self.lease.journal().state().aside;
        self.written.iter().any(|own| aside.iter().any(|span| span.overlaps(own)))
    }

    /// Sends and collects acknowledgements, until the writer is closed and nothing waits.
    async fn session(&mut self, mut stream: AppendStream) -> Result<(), End> {
        let (mut turn_began, mut is_yielding) = (Instant::now(), false);
        loop {
            if turn_began.elapsed() > TURN {
                (turn_began, is_yielding) = (Instant::now(), self.lease.is_wanted());
            }
            if !is_yielding && !self.inbox.is_empty() {
                self.keys.refresh().await?;
                stream.send(self.commit(true).await?);
            } else if self.lease.journal().can_sign() && !(is_yielding && self.pending.is_empty()) {
                self.keys.refresh().await?;
                stream.send(self.write(Vec::new(), true).await?);
            } else if let Some((size, bytes)) = self.oldest_in_flight(0) {
                tokio::select! {
                    biased;
                    ack = stream.ack(size, bytes) => ack.map_err(End::Refused)?,
                    () = self.inbox.filled.notified(), if !is_yielding => continue,
                }
                self.take_acks(&mut stream, 1)?;
                continue;
            } else {
                self.note_progress();
                if is_yielding || !self.lingers().await {
                    if !self.rest(&mut stream).await? {
                        return Ok(());
                    }
                    (turn_began, is_yielding) = (Instant::now(), false);
                }
                continue;
            }
            self.take_acks(&mut stream, 0)?;
        }
    }

    /// Notes the `known` acknowledgements that have come, and those that need no waiting for.
    fn take_acks(&mut self, stream: &mut AppendStream, mut known: usize) -> Result<(), End> {
        let mut outcome = Ok(());
        while let Some((size, bytes)) = self.oldest_in_flight(known).filter(|_| outcome.is_ok()) {
            let Some(ack) = stream.ack(size, bytes).now_or_never() else { break };
            known += usize::from(ack.is_ok());
            outcome = ack;
        }
        if let Some((size, _)) = known.checked_sub(1).and_then(|last| self.oldest_in_flight(last)) {
            self.acknowledge(size)?;
            self.note_progress();
        }
        outcome.map_err(End::Refused)
    }

    /// Whether more records come at once.
    async fn lingers(&self) -> bool {
        let mut over = pin!(tokio::time::sleep(LINGER));
        while self.inbox.is_empty() && !self.inbox.is_finished() {
            tokio::select! {
                biased;
                () = self.inbox.filled.notified() => {}
                () = &mut over => break,
            }
        }
        !self.inbox.is_empty()
    }

    /// Lets go of the journal until there is work. Returns whether there will be any.
    async fn rest(&mut self, stream: &mut AppendStream) -> Result<bool, End> {
        let has_backlog = self.state().waiting().next().is_some();
        if !has_backlog && self.inbox.is_finished() {
            return Ok(false);
        }
        self.lease.release(false).await;
        while !has_backlog && self.inbox.is_empty() && !self.inbox.is_finished() {
            tokio::select! {
                () = self.inbox.filled.notified() => {}
                failure = stream.ended() => return Err(End::Refused(failure)),
            }
        }
        if self.lease.hold().await? { Err(End::Stale) } else { Ok(true) }
    }

    /// Journals records while there is no server, and returns whether to try one again.
    async fn wait_out(&mut self, mut cause: Error, backoff: &mut Backoff) -> Result<bool> {
        let has_backlog = self.lease.last_state().is_none_or(|state| state.waiting().next().is_some());
        if self.has_progressed && (has_backlog || !self.inbox.is_empty()) {
            return Ok(true);
        }
        if self.has_progressed {
            self.lease.release(false).await;
            while self.inbox.is_empty() && !self.inbox.is_finished() {
                self.inbox.filled.notified().await;
            }
            return Ok(!self.inbox.is_finished());
        }
        self.offline_since.get_or_insert_with(Instant::now);
        self.journal_offline(&cause, true).await?;
        loop {
            let (log, has_flush) = (self.log.clone(), !self.pending.is_empty());
            let pause = if has_flush { Duration::ZERO } else { backoff.pause() };
            let mut dial = pin!(async move {
                tokio::time::sleep(pause).await;
                log.client().entry().await
            });
            let dialled = loop {
                if self.inbox.is_finished() {
                    return Ok(false);
                }
                tokio::select! {
                    dialled = &mut dial => break Some(dialled),
                    () = self.inbox.filled.notified() => self.journal_offline(&cause, false).await?,
                }
                if !has_flush && !self.pending.is_empty() {
                    break None;
                }
            };
            match dialled {
                Some(Ok(_)) => return Ok(true),
                Some(Err(error)) => cause = error,
                None => continue,
            }
            self.journal_offline(&cause, true).await?;
        }
    }

    /// Journals the inbox, and tells the callers why their records wait. Only a failed attempt answers a flush.
    async fn journal_offline(&mut self, cause: &Error, has_tried: bool) -> Result<()> {
        self.lease.hold().await?;
        self.check_set_aside().await?;
        self.commit(false).await?;
        self.report();
        let (log, waiting) = (self.log.name().to_string(), self.state().backlog().waiting);
        let error = Error::Journaled { log, waiting, cause: Box::new(cause.clone()) };
        for pending in std::mem::take(&mut self.pending) {
            if pending.is_flush && !has_tried {
                self.pending.push_back(pending);
            } else {
                let _ = pending.outcome.send(Err(error.clone()));
            }
        }
        let is_lasting = self.offline_since.is_some_and(|since| since.elapsed() > NOTICE_AFTER);
        if waiting > 0 && is_lasting && !std::mem::replace(&mut self.has_told_offline, true) {
            self.log.client().notify(Notice::Offline(cause.clone()));
        }
        self.lease.release(false).await;
        Ok(())
    }

    /// Moves the inbox into the journal.
    async fn commit(&mut self, signs: bool) -> Result<Vec<Outgoing>> {
        let (mut start, mut parcels, mut taken) = (self.state().end, Vec::new(), Vec::new());
        for (parcel, outcome) in self.inbox.take() {
            let is_flush = parcel.records.count() == 0;
            taken.push(Pending { start, is_flush, outcome });
            if !is_flush {
                start = parcel.span_from(start).end;
                parcels.push(parcel);
            }
        }
        if let Some(first) = taken.first().filter(|_| !parcels.is_empty()) {
            let state = self.lease.journal().state();
            self.written.retain(|own| state.kept().any(|span| span.overlaps(own)));
            let joined = self.written.pop_if(|last| last.end == first.start);
            self.written.push(Span { start: joined.map_or(first.start, |last| last.start), end: start });
        }
        let outgoing = if parcels.is_empty() { Ok(Vec::new()) } else { self.write(parcels, signs).await };
        match &outgoing {
            Ok(_) => self.pending.extend(taken),
            Err(error) => taken.into_iter().for_each(|pending| drop(pending.outcome.send(Err(error.clone())))),
        }
        self.answer_flushes();
        outgoing
    }

    async fn write(&mut self, parcels: Vec<Parcel>, signs: bool) -> Result<Vec<Outgoing>> {
        let outgoing = self.lease.commit(parcels, signs.then(|| self.keys.clone())).await?;
        self.report();
        Ok(outgoing)
    }

    /// Notes that the server has the journal's batches up to `size`, and tells those who wait for them.
    fn acknowledge(&mut self, size: u64) -> Result<()> {
        let (state, seen) = self.lease.state_and_seen();
        let count = state.signed.partition_point(|batch| batch.checkpoint.checkpoint.size <= size);
        let Some(newest) = count.checked_sub(1).map(|last| state.signed[last].checkpoint) else { return Ok(()) };
        let batches = || state.signed.range(..count);
        let is_own = |seen: &_| state.acknowledged == Some(*seen) || batches().any(|batch| batch.checkpoint == *seen);
        seen.advance(is_own, newest)?;
        for batch in batches() {
            let span = batch.span;
            while let Some(pending) = self.pending.pop_front_if(|pending| pending.start < span.end) {
                let first = batch.checkpoint.checkpoint.size + 1
                    - (span.end.records - pending.start.records).min(span.records());
                let lost = || Err(Error::Failed("the record was lost to damage in the journal".to_owned()));
                let _ = pending.outcome.send(if pending.start >= span.start || pending.is_flush {
                    Ok(first)
                } else {
                    lost()
                });
            }
        }
        self.lease.journal().acknowledge(size);
        self.answer_flushes();
        self.report();
        Ok(())
    }

    fn answer_flushes(&mut self) {
        let Some(state) = self.lease.last_state().filter(|_| !self.pending.is_empty()) else { return };
        let is_done =
            |pending: &mut Pending| pending.is_flush && state.waiting().all(|span| span.start >= pending.start);
        while let Some(flush) = self.pending.pop_front_if(is_done) {
            let _ = flush.outcome.send(Ok(state.tree.size()));
        }
    }

    fn note_progress(&mut self) {
        self.has_progressed = true;
        if self.offline_since.take().is_some() {
            self.report();
        }
        if std::mem::take(&mut self.has_told_offline) {
            self.log.client().notify(Notice::Online);
        }
    }

    /// Ends the writer. What the journal has taken stays there, and what it has not is refused.
    async fn stop(mut self, error: Error) {
        self.inbox.refuse(&error);
        for (_, outcome) in self.inbox.take() {
            let _ = outcome.send(Err(error.clone()));
        }
        self.lease.release(false).await;
        // The journal has these, and must not be said to have refused them. A flush is told why the writer ended.
        let waiting = super::backlog(self.log.home(), &self.log.id()).map_or(0, |backlog| backlog.waiting);
        let journaled = Error::Journaled { log: self.log.name().to_string(), waiting, cause: Box::new(error.clone()) };
        let is_kept = !matches!(error, Error::SetAside { .. } | Error::NotFound(_));
        for Pending { is_flush, outcome, .. } in self.pending {
            let _ = outcome.send(Err(if is_kept && !is_flush { &journaled } else { &error }.clone()));
        }
    }

    fn state(&mut self) -> &State {
        self.lease.journal().state()
    }

    fn report(&mut self) {
        let backlog = self.state().backlog();
        self.inbox.report(backlog, self.offline_since.is_none());
    }

    /// The size at which a batch in flight ends, and its length, after `skipped` older ones.
    fn oldest_in_flight(&mut self, skipped: usize) -> Option<(u64, u64)> {
        self.state().signed.get(skipped).map(|batch| (batch.checkpoint.checkpoint.size, batch.span.bytes()))
    }
}

fn is_conflict(failure: &Failure) -> bool {
    failure.reason() == Some(Reason::Conflict)
}

/// Whether waiting may help. Whatever answers in the server's place must not be able to stop a running writer.
fn is_passing(error: &Error) -> bool {
    error.kind() == ErrorKind::TryLater && !matches!(error, Error::JournalFull { .. })
        || matches!(error, Error::WrongServer { .. } | Error::Failed(_))
}
