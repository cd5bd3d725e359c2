//! Fetching a range of a log, across lost connections, with no gap and no repeat.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tonic::Streaming;
use vinelog_core::seal::Keyring;
use vinelog_core::{Leaves, SignedCheckpoint};
use vinelog_proto::{split_hashes, v1};

use super::chunk::Chunk;
use crate::head::Head;
use crate::link::{Backoff, Channel};
use crate::registry::Keys;
use crate::route::Whom;
use crate::{Error, ErrorKind, Log, Notice, Result};

/// How long a server has to send a chunk that it owes.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a follower asks for a key that it has yet to be given.
const KEY_POLL: Duration = Duration::from_millis(500);
const MAX_RELAY_FAILURES: u32 = 2;
/// A follower that has been behind its home for this long starts a new stream, whose first head covers all that it lacks.
/// Each head of the old one takes a request, and they may come faster than that.
const OVERTAKEN_FOR: Duration = Duration::from_secs(1);

/// Cancelling [`Scan::next`] may lose what it was fetching; go on with a new scan from the last step.
pub(super) struct Scan {
    log: Log,
    next: u64,
    to: u64,
    follow: bool,
    /// The last head that was accepted, by this scan or one before it.
    pub(super) head: Option<Head>,
    /// The first that this scan accepted. Unless it follows, it ends there, whatever it meets after reconnecting.
    pub(super) first_head: Option<Head>,
    source: Option<Source>,
    /// A chunk that came with the news of a trim.
    held: Option<v1::Chunk>,
    /// Whether the scan has moved since its last failure.
    has_moved: bool,
    /// Whether it verifies each chunk itself, and so can go on to another replica at once.
    verifies: bool,
    /// How often in a row the entry has failed to relay the log.
    relay_failures: u32,
}

struct Source {
    channel: Channel,
    replies: Streaming<v1::ReadReply>,
    /// What the next head is proved against.
    known: SignedCheckpoint,
    has_head: bool,
    /// Whether the server was no suspect when it was chosen.
    had_rivals: bool,
    /// Since when the home has seen a later head than each of this stream's.
    overtaken_at: Option<Instant>,
}

#[expect(clippy::large_enum_variant, reason = "nearly every step is a chunk")]
pub(super) enum Step {
    Chunk(Chunk),
    /// These leaf indexes were trimmed.
    Missed(Range<u64>),
}

/// Waits for a server to come back, and tells the user once that it is gone and once that it is back.
#[derive(Default)]
pub(super) struct Patience(Option<Backoff>);

impl Scan {
    /// Without `follow`, the scan ends where the log does when it starts. `head` is one that its records must extend.
    pub(super) fn new(log: &Log, range: Range<u64>, follow: bool, head: Option<Head>) -> Self {
        let (log, next, to) = (log.clone(), range.start, range.end);
        Self {
            log,
            next,
            to,
            follow,
            head,
            first_head: None,
            source: None,
            held: None,
            has_moved: true,
            verifies: false,
            relay_failures: 0,
        }
    }

    pub(super) fn verifying(self) -> Self {
        Self { verifies: true, ..self }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Step>> {
        let (mut patience, mut fault) = (Patience::default(), None);
        self.source
            .take_if(|source| self.held.is_none() && self.log.is_suspect(&source.channel.key) && source.had_rivals);
        loop {
            let step = self.step(&mut patience).await;
            let server = self.source.as_ref().map(|source| source.channel.key);
            match step {
                Err(error) if server.is_some_and(|server| self.log.suspect(server, &error)) => fault = Some(error),
                Err(Error::Unreachable(_) | Error::TryLater(_)) if std::mem::take(&mut self.has_moved) => {}
                Err(error) if self.follow => patience.wait_out(self.log.client(), error).await?,
                Err(error) if error.kind() == ErrorKind::TryLater => return Err(fault.unwrap_or(error)),
                step => return step.inspect(|_| fault.iter().for_each(|_| self.log.tell_of_suspects())),
            }
            (self.source, self.held) = (None, None);
        }
    }

    async fn step(&mut self, patience: &mut Patience) -> Result<Option<Step>> {
        loop {
            if let Some(chunk) = self.held.take().filter(|_| self.next < self.to) {
                return self.take(chunk).await.map(|chunk| Some(Step::Chunk(chunk)));
            }
            let current = self.head.filter(|_| self.source.as_ref().is_some_and(|source| source.has_head));
            if self.next >= self.to {
                return Ok(None);
            }
            match current {
                Some(head) if self.next >= head.size() && head.severed => {
                    return Err(self.log.severed(&head));
                }
                Some(head) if self.next >= head.size() && !self.follow => return Ok(None),
                _ => {}
            }
            let is_owed = current.is_none_or(|head| self.next < head.size());
            let lags =
                |source: &mut Source| !is_owed && source.overtaken_at.is_some_and(|at| at.elapsed() > OVERTAKEN_FOR);
            if self.source.take_if(lags).is_some() {
                continue;
            }
            let v1::ReadReply { head, chunk } = self.receive(is_owed).await?;
            if head.is_some() || current.is_none() {
                self.accept(head).await?;
                patience.end(self.log.client());
            }
            let moves =
                |new: Head| current.is_none_or(|old| new.first > self.next || (!is_owed && new.size() > old.size()));
            if chunk.is_none() && !self.head.is_some_and(moves) {
                return Err(self.log.altered_at(self.next, "the server sent a reply without it"));
            }
            self.held = chunk;
            let first = self.head.map_or(0, |head| head.first.min(self.to));
            if first > self.next {
                return Ok(Some(Step::Missed(std::mem::replace(&mut self.next, first)..first)));
            }
        }
    }

    async fn receive(&mut self, is_owed: bool) -> Result<v1::ReadReply> {
        if self.source.is_none() {
            self.source = Some(self.open().await?);
        }
        let source = self.source.as_mut().expect("there was one, or one was opened");
        let limit = if is_owed { CHUNK_TIMEOUT } else { Duration::MAX };
        let reply = self.log.link().wait(&source.channel, limit, source.replies.message()).await;
        match self.log.checked(reply).await? {
            Some(reply) => Ok(reply),
            // A connection that closes can look like a stream that ends. One that ends again, unmoved, is the server's doing.
            None if self.has_moved || !is_owed || !source.has_head => Err(source.channel.lost("it ended the stream")),
            None => Err(self.log.altered_at(self.next, "the server leaves it out")),
        }
    }

    /// A follower that would reach a replica through the entry follows the entry itself, which serves many from one stream.
    async fn open(&mut self) -> Result<Source> {
        let (log, client, known) = (&self.log, self.log.client(), self.log.seen()?);
        let request = v1::ReadRequest {
            log: log.wire_id(),
            known_size: known.checkpoint.size,
            from: self.next,
            to: self.to,
            follow: self.follow,
        };
        let read = |channel: Channel| {
            let request = request.clone();
            async move { channel.logs().read(request).await }
        };
        let mut whom = Whom::Log(log);
        if self.follow
            && self.relay_failures < MAX_RELAY_FAILURES
            && log.checked(client.tour(whom).next().await).await?.is_routed
        {
            whom = if log.is_suspect(&client.entry().await?.key) { whom } else { Whom::Entry };
        }
        self.relay_failures = if matches!(whom, Whom::Entry) { self.relay_failures + 1 } else { 0 };
        let (channel, replies) = log.checked(client.call(whom, read).await).await?;
        Ok(Source {
            had_rivals: !log.is_suspect(&channel.key),
            channel,
            replies,
            known,
            has_head: false,
            overtaken_at: None,
        })
    }

    async fn accept(&mut self, head: Option<v1::Head>) -> Result<()> {
        let source = self.source.as_mut().expect("a head comes from a source");
        let head = self.log.accept(&source.known, head).await?;
        let checkpoint = head.checkpoint.signed();
        // The home may have been told to trust another history than the one that this reader has delivered.
        if let Some(delivered) = self.head.map(|head| head.checkpoint.signed()).filter(|own| *own != source.known) {
            self.log.check_extends(&delivered, &checkpoint).await?;
        }
        (source.known, source.has_head, self.head) = (checkpoint, true, Some(head));
        source.overtaken_at = head.is_overtaken.then(|| source.overtaken_at.unwrap_or_else(Instant::now));
        self.first_head.get_or_insert(head);
        self.relay_failures = 0;
        if !self.follow && !head.severed {
            self.to = self.to.min(head.size());
        }
        Ok(())
    }

    async fn take(&mut self, chunk: v1::Chunk) -> Result<Chunk> {
        let checkpoint = self.head.expect("a head comes before the first chunk").checkpoint;
        let malformed = |invalid| self.log.altered_at(self.next, invalid);
        let proof = split_hashes(&chunk.proof).map_err(malformed)?.to_vec();
        let leaves = Leaves::parse(chunk.records).map_err(malformed)?;
        if !(1..=self.to - self.next).contains(&leaves.count()) {
            return Err(self.log.altered_at(self.next, "the server sent other records than were asked for"));
        }
        let keys = self.keys_for(&leaves).await?;
        let source = self.source.as_ref().expect("a chunk comes from a source").channel.key;
        let chunk = Chunk { log: self.log.clone(), checkpoint, source, first: self.next, leaves, proof, keys };
        if self.verifies {
            chunk.verify()?;
            self.log.tell_of_suspects();
        }
        (self.next, self.has_moved) = (chunk.end(), true);
        Ok(chunk)
    }

    /// The keys up to the epoch of the last record, which is the newest. A follower waits until it is given them.
    async fn keys_for(&self, leaves: &Leaves) -> Result<Option<Arc<Keys>>> {
        let (is_enough, mut has_told) =
            (|ring: &Keyring| leaves.iter().last().is_none_or(|last| !ring.is_behind(last)), false);
        loop {
            match self.log.keys(is_enough).await {
                Err(pending @ Error::KeyPending { .. }) if self.follow => {
                    if !std::mem::replace(&mut has_told, true) {
                        self.log.client().notify(Notice::Skipped(pending));
                    }
                    tokio::time::sleep(KEY_POLL).await;
                }
                keys => return keys,
            }
        }
    }
}

impl Patience {
    /// Pauses if `error` may pass, and otherwise returns it.
    pub(super) async fn wait_out(&mut self, client: &crate::Client, error: Error) -> Result<()> {
        if !matches!(error, Error::Unreachable(_) | Error::TryLater(_) | Error::KeyPending { .. }) {
            return Err(error);
        }
        let backoff = self.0.get_or_insert_with(|| {
            client.notify(Notice::Offline(error));
            Backoff::default()
        });
        tokio::time::sleep(backoff.pause()).await;
        Ok(())
    }

    pub(super) fn end(&mut self, client: &crate::Client) {
        if self.0.take().is_some() {
            client.notify(Notice::Online);
        }
    }
}

impl Log {
    /// The one verified record at a leaf index.
    pub(crate) async fn fetch(&self, index: u64) -> Result<Chunk> {
        let mut scan = Scan::new(self, index..index + 1, false, None).verifying();
        match scan.next().await? {
            Some(Step::Chunk(chunk)) => Ok(chunk),
            Some(Step::Missed(missed)) => Err(self.trimmed(missed)),
            None => Err(self.no_record(index, scan.head.map_or(0, |head| head.size()))),
        }
    }

    pub(super) fn trimmed(&self, missed: Range<u64>) -> Error {
        Error::Trimmed { log: self.name().to_string(), missed: missed.start + 1..=missed.end }
    }

    pub(super) fn severed(&self, head: &Head) -> Error {
        Error::severed(self.name(), head.size())
    }

    pub(super) fn no_record(&self, index: u64, size: u64) -> Error {
        Error::NotFound(format!("{} has no record {}: it has {}", self.name(), index + 1, crate::error::records(size)))
    }
}
