//! Feeding one log to a reader: finding the ranges that a query wants, and setting their chunks to be opened.

use std::ops::Range;
use std::time::Duration;

use borsh::BorshDeserialize;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use vinelog_core::tree::{TimeProof, TimeSpan};
use vinelog_proto::v1;

use super::chunk::{Records, Sieve};
use super::scan::{Patience, Scan, Step};
use crate::head::Head;
use crate::link::Channel;
use crate::{Error, Log, Result};

/// A smaller chunk is opened at once, which is quicker than handing it to another thread.
const SMALL_CHUNK_BYTES: usize = 8 << 10;
/// The wall clock may be set while a follower waits for a time.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

pub(super) type Events = mpsc::Sender<Result<Event>>;

/// What a reader gets: all that it wants of `log` before leaf index `end`.
pub(super) struct Event {
    pub(super) log: Log,
    pub(super) end: u64,
    pub(super) content: Content,
}

pub(super) enum Content {
    Records(Records),
    Opening(JoinHandle<Result<Records>>),
    /// The records from this leaf index on were trimmed.
    Missed(u64),
}

/// How far one log has been fed. Cancelling a method loses nothing.
pub(super) struct Feed {
    pub(super) log: Log,
    pub(super) next: u64,
    /// The leaf index before which it ends.
    pub(super) to: u64,
    pub(super) head: Option<Head>,
    pub(super) times: Option<TimeSpan>,
    /// Whether the feed asked for whatever is kept, and has yet to get any.
    pub(super) takes_oldest: bool,
}

impl Feed {
    /// Feeds what the log has now.
    pub(super) async fn catch_up(&mut self, events: &Events) -> Result<()> {
        let Some(times) = self.times else {
            return self.scan(self.next..self.to, false, Sieve::default(), events).await;
        };
        let (head, runs) = self.locate(times).await?;
        self.skip_trimmed(head.first, events).await;
        for (run, sieve) in runs {
            self.scan(run.start.max(self.next)..run.end, false, sieve, events).await?;
        }
        if head.severed {
            return Err(self.log.severed(&head));
        }
        let none = Content::Records(Records::none(&self.log));
        self.emit(head.size().max(self.next), || none, events).await;
        Ok(())
    }

    /// Feeds the log as it grows, until the clock reaches `until`.
    pub(super) async fn follow(&mut self, until: Option<Timestamp>, events: &Events) -> Result<()> {
        if self.times.is_some() {
            self.catch_up_patiently(events).await?;
        }
        let sieve = Sieve { times: self.times, ..Sieve::default() };
        tokio::select! {
            ended = self.scan(self.next..self.to, true, sieve, events) => ended,
            () = reached(until) => self.catch_up_patiently(events).await,
        }
    }

    async fn catch_up_patiently(&mut self, events: &Events) -> Result<()> {
        let mut patience = Patience::default();
        while let Err(error) = self.catch_up(events).await {
            patience.wait_out(self.log.client(), error).await?;
        }
        patience.end(self.log.client());
        Ok(())
    }

    async fn scan(&mut self, range: Range<u64>, follow: bool, sieve: Sieve, events: &Events) -> Result<()> {
        let mut scan = Scan::new(&self.log, range, follow, self.head);
        loop {
            let step = scan.next().await;
            self.head = scan.head;
            match step? {
                None => return Ok(()),
                Some(Step::Missed(missed)) => self.skip_trimmed(missed.end, events).await,
                Some(Step::Chunk(chunk)) if chunk.leaves.bytes().len() < SMALL_CHUNK_BYTES => {
                    let end = chunk.end();
                    let records = match chunk.open(sieve) {
                        Err(fault) => Box::pin(chunk.open_from_others(fault, sieve)).await?,
                        records => records?,
                    };
                    self.emit(end, || Content::Records(records), events).await;
                }
                Some(Step::Chunk(chunk)) => {
                    let end = chunk.end();
                    let open = async move {
                        match crate::blocking(move || chunk.open(sieve).map_err(|fault| Box::new((chunk, fault)))).await
                        {
                            Ok(records) => Ok(records),
                            Err(failed) => Box::pin(failed.0.open_from_others(failed.1, sieve)).await,
                        }
                    };
                    self.emit(end, || Content::Opening(tokio::spawn(open)), events).await;
                }
            }
        }
    }

    async fn skip_trimmed(&mut self, first: u64, events: &Events) {
        if self.takes_oldest {
            self.next = self.next.max(first);
        } else if first > self.next {
            let missed = Content::Missed(self.next);
            self.emit(first, || missed, events).await;
        }
    }

    async fn emit(&mut self, end: u64, content: impl FnOnce() -> Content, events: &Events) {
        // A reader that is gone aborts this task.
        let Ok(room) = events.reserve().await else { return std::future::pending().await };
        room.send(Ok(Event { log: self.log.clone(), end, content: content() }));
        (self.next, self.takes_oldest) = (end, false);
    }

    /// The runs outside which no record has a wanted time, once each is read through its sieve.
    async fn locate(&mut self, times: TimeSpan) -> Result<(Head, Vec<(Range<u64>, Sieve)>)> {
        let (log, known) = (&self.log, self.log.seen()?);
        let (known_size, from, min_time_ns, max_time_ns) = (known.checkpoint.size, self.next, times.min, times.max);
        let locate = |channel: Channel| async move {
            channel
                .logs()
                .locate(v1::LocateRequest { log: log.wire_id(), known_size, from, min_time_ns, max_time_ns })
                .await
        };
        let accept =
            |mut reply: v1::LocateReply| async move { Ok((log.accept(&known, reply.head.take()).await?, reply)) };
        let (head, reply) = log.ask_checked(locate, accept).await?;
        if let Some(delivered) = self.head {
            log.check_extends(&delivered.checkpoint.signed(), &head.checkpoint.signed()).await?;
        }
        self.head = Some(head);

        let from = from.max(head.first);
        let ordered_end = head.checkpoint.times.map_or(head.size(), |index| index.start).max(from);
        let claimed = reply.ordered_from..reply.ordered_to;
        if !(from <= claimed.start && claimed.start <= claimed.end && claimed.end <= ordered_end) {
            return Err(log.altered("the server's time range is not within the log"));
        }
        let (earlier, later) =
            ((claimed.start > from).then(|| claimed.start - 1), (claimed.end < ordered_end).then_some(claimed.end));
        let ordered = earlier.unwrap_or(claimed.start)..later.map_or(claimed.end, |later| later + 1);
        let proof =
            TimeProof::try_from_slice(&reply.time_proof).map_err(|_| log.altered("the time proof is malformed"))?;
        let indexed = proof.check(&head.checkpoint, times).map_err(|invalid| log.altered(invalid))?;
        let sieve = Sieve { times: Some(times), earlier, later };
        Ok((head, std::iter::once(ordered).chain(indexed).map(|run| (run, sieve)).collect()))
    }
}

/// Completes when this machine's clock reaches `time`.
pub(super) async fn reached(time: Option<Timestamp>) {
    let Some(time) = time else { return std::future::pending().await };
    while let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(CLOCK_CHECK)).await;
    }
}

/// Hands the error with which a feed ends to its reader.
pub(super) async fn finish(outcome: Result<(), Error>, events: &Events) {
    if let Err(error) = outcome {
        let _ = events.send(Err(error)).await;
    }
}
