//! A writer's journal: records wait here, durably, until a server has acknowledged them.
//!
//! Records are stored unsigned, and signed when a server is there to take them. A batch is synced here before its
//! signature is handed out, so that no crash can make the writer sign two histories. Every method blocks, and after
//! one fails the journal must be opened anew.

mod files;
mod sealing;
mod state;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use vinelog_core::limits::MAX_BATCH_RECORDS;
use vinelog_core::seal::{Keyring, Salt};
use vinelog_core::{Leaves, LogId, SignedCheckpoint, SigningKey, encode};
use vinelog_disk::{Appender, Disk, Group};

use files::Files;
use sealing::{Sealed, seal_all};
pub use state::{Backlog, Bookmark, Bookmarks};
use state::{Batch, Entry};
pub(crate) use state::{Position, Span, State};

/// A batch takes records up to this many bytes before encryption, or else one larger record.
pub(crate) const BATCH_BYTES: usize = 256 << 10;
/// What an entry counts for, besides its records.
pub(crate) const ENTRY_OVERHEAD_BYTES: u64 = 64;
/// Signing stops while this much awaits its acknowledgement.
const WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_BATCHES: usize = 128;
/// One sync covers about this much signing, so that the server works on one part while the next is signed.
const SIGNED_PER_SYNC_BYTES: u64 = 2 << 20;
const FILE_BYTES: u64 = 8 << 20;
/// A journal that is put away with nothing waiting shrinks to this.
const IDLE_FILE_BYTES: u64 = 64 << 10;
/// The most room that is held for the entries that drain a backlog on a full disk.
const MAX_DRAINING_ROOM_BYTES: u64 = 192 << 10;

pub(crate) struct Journal {
    files: Files,
    state: State,
    file_bytes: u64,
    /// An acknowledgement that is not yet in a file.
    unwritten_ack: Option<u64>,
    /// Damage that was found and not yet reported, and how many records it is known to have cost.
    damage: Option<u64>,
    /// Keeps its memory from one commit to the next.
    group: Group,
}

/// Records that go into one entry. They fit one batch.
pub(crate) struct Parcel {
    pub(crate) records: Leaves,
    pub(crate) bookmark: Option<Bookmark>,
}

/// The keys of a log's writer.
pub(crate) struct Signer<'a> {
    pub(crate) log: LogId,
    pub(crate) key: &'a SigningKey,
    /// `None` for a public log.
    pub(crate) secrets: Option<&'a Keyring>,
}

/// A batch that may be sent.
#[derive(Debug, PartialEq)]
pub(crate) struct Outgoing {
    pub(crate) records: Leaves,
    pub(crate) checkpoint: SignedCheckpoint,
}

/// Batches that must not be sent yet.
pub(crate) struct Staged(Vec<Outgoing>);

impl Journal {
    /// Opens the journal in a folder that the caller has to itself.
    pub(crate) fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let (mut files, replayed) = Files::open(disk)?;
        if replayed.is_damaged {
            files.roll(&replayed.state)?;
        }
        let (state, damage) = (replayed.state, replayed.is_damaged.then_some(0));
        let mut journal =
            Self { files, state, file_bytes: FILE_BYTES, unwritten_ack: None, damage, group: Group::default() };
        // On a full disk, this may be what makes room. If it fails, the journal is as it was.
        let _ = journal.settle(true);
        Ok(journal)
    }

    /// The state of a journal that another process may be writing.
    pub(crate) fn peek(disk: &dyn Disk) -> io::Result<State> {
        Files::peek(disk)
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn take_damage(&mut self) -> Option<u64> {
        self.damage.take()
    }

    /// Whether records wait for a signature, and there is room to send them.
    pub(crate) fn can_sign(&self) -> bool {
        !self.state.unsigned.is_empty() && matches!(self.window(), (1.., 1..))
    }

    /// Whether a commit is little work, given few records.
    pub(crate) fn is_light(&self, signs: bool) -> bool {
        (!signs || self.state.unsigned.is_empty()) && self.files.active.end() < self.file_bytes
    }

    /// The file that is being written.
    pub(crate) fn active(&mut self) -> &mut Appender {
        &mut self.files.active
    }

    /// Stores `parcels` and, given a signer, signs the oldest records. One sync, in [`Self::finish`], covers both.
    pub(crate) fn stage(&mut self, parcels: Vec<Parcel>, signer: Option<&Signer<'_>>) -> io::Result<Staged> {
        if self.files.active.end() >= self.file_bytes {
            // On a full disk the old file has to do.
            let _ = self.roll();
        }
        self.group.clear();
        if let Some(size) = self.unwritten_ack.take() {
            self.record(&Entry::Acknowledged { size }, &[]);
        }
        let mut fresh = VecDeque::new();
        for parcel in parcels {
            let (span, Parcel { records, bookmark }) = (parcel.span_from(self.state.end), parcel);
            self.record(&Entry::Records { span, bookmark }, records.bytes());
            fresh.push_back((span, records));
        }
        let outgoing = match signer {
            Some(signer) => self.sign(&mut fresh, signer)?,
            None => Vec::new(),
        };
        if !fresh.is_empty() {
            let room = (self.state.backlog().bytes / 8 + (4 << 10)).min(MAX_DRAINING_ROOM_BYTES);
            let bytes = self.group.len_bytes() + room;
            // On a full disk, the spare file may have the room.
            self.files
                .active
                .reserve(bytes)
                .or_else(|_| self.files.remove_spare().and_then(|()| self.files.active.reserve(bytes)))?;
        }
        self.files.active.append(&mut self.group)?;
        Ok(Staged(outgoing))
    }

    /// Syncs the file, unless what was staged has been made durable in another way.
    pub(crate) fn finish(&mut self, staged: Staged) -> io::Result<Vec<Outgoing>> {
        self.files.active.sync()?;
        self.remove_spent();
        Ok(staged.0)
    }

    /// The batches that are signed and not acknowledged, as they were first made. `None` if damage has taken records.
    pub(crate) fn unacknowledged(&mut self, signer: &Signer<'_>) -> io::Result<Option<Vec<Outgoing>>> {
        let mut outgoing = Vec::new();
        for Batch { span, epoch, salt, checkpoint } in self.state.signed.clone() {
            let (_, entries) = self.files.read(span, |_| true)?;
            let plain = Leaves::concat(entries.into_iter().map(|(_, records)| records).collect());
            if plain.count() != span.records() {
                return Ok(None);
            }
            let records = signer.seal(epoch, &salt, checkpoint.checkpoint.size - plain.count(), plain)?;
            outgoing.push(Outgoing { records, checkpoint });
        }
        Ok(Some(outgoing))
    }

    /// Notes that the server has the batches up to `size`. Forgetting this only makes the writer ask again.
    pub(crate) fn acknowledge(&mut self, size: u64) {
        self.state.apply(&Entry::Acknowledged { size });
        self.unwritten_ack = Some(size);
    }

    /// Changes the state, durably.
    pub(crate) fn rewrite(&mut self, change: impl FnOnce(&mut State)) -> io::Result<()> {
        change(&mut self.state);
        self.unwritten_ack = None;
        self.files.active.commit(&mut files::snapshot(&self.state))?;
        self.remove_spent();
        let _ = self.files.remove_spare();
        Ok(())
    }

    /// Writes what other processes need to know, and frees what is no longer needed. `is_closing` frees more.
    pub(crate) fn settle(&mut self, is_closing: bool) -> io::Result<()> {
        if let Some(size) = self.unwritten_ack.take() {
            self.group.clear();
            self.record(&Entry::Acknowledged { size }, &[]);
            self.files.active.append(&mut self.group)?;
        }
        self.files.remove_spare()?;
        let is_long = self.files.is_recycled || self.files.active.end() > IDLE_FILE_BYTES;
        if is_closing && is_long && self.state.waiting().next().is_none() {
            self.roll()?;
        }
        if self.files.has_spent(&self.state) {
            self.files.active.sync()?;
            self.remove_spent();
        }
        self.files.remove_spare()
    }

    fn sign(&mut self, fresh: &mut VecDeque<(Span, Leaves)>, signer: &Signer<'_>) -> io::Result<Vec<Outgoing>> {
        let (mut outgoing, mut signed_bytes) = (Vec::new(), 0);
        while self.can_sign() && signed_bytes < SIGNED_PER_SYNC_BYTES {
            let (spans, plain) = self.next_batches(fresh, SIGNED_PER_SYNC_BYTES - signed_bytes)?;
            let key = signer.secrets.map(|secrets| secrets.newest().ok_or_else(lacks_key)).transpose()?;
            let (epoch, sealed) = (key.map_or(0, |key| key.epoch()), seal_all(key, self.state.tree.size(), &plain));
            for (span, Sealed { salt, records, summary }) in spans.into_iter().zip(sealed) {
                let mut tree = self.state.tree.clone();
                tree.extend(&summary);
                let checkpoint = tree.checkpoint().sign(&signer.log, signer.key);
                self.record(&Entry::Signed { batch: Batch { span, epoch, salt, checkpoint }, summary }, &[]);
                signed_bytes += span.bytes();
                outgoing.push(Outgoing { records, checkpoint });
            }
        }
        Ok(outgoing)
    }

    /// How many more batches may be in flight, and how many bytes.
    fn window(&self) -> (usize, u64) {
        let in_flight_bytes: u64 = self.state.signed.iter().map(|batch| batch.span.bytes()).sum();
        (WINDOW_BATCHES.saturating_sub(self.state.signed.len()), WINDOW_BYTES.saturating_sub(in_flight_bytes))
    }

    /// The oldest unsigned batches: fresh ones until they reach `most_bytes` or fill the window, or else one from a file.
    fn next_batches(
        &mut self,
        fresh: &mut VecDeque<(Span, Leaves)>,
        most_bytes: u64,
    ) -> io::Result<(Vec<Span>, Vec<Leaves>)> {
        let (front, (batches, window_bytes)) = (self.state.unsigned[0], self.window());
        if fresh.front().is_some_and(|(span, _)| span.start == front.start) {
            let end_bytes = front.start.bytes + most_bytes.min(window_bytes);
            let count = fresh.partition_point(|(span, _)| span.start.bytes < end_bytes).min(batches);
            return Ok(fresh.drain(..count).unzip());
        }
        let end = fresh.front().map_or(front.end, |(span, _)| front.end.min(span.start));
        let (spans, entries): (Vec<Span>, _) = self.read_batch(Span { end, ..front })?.into_iter().unzip();
        let whole = spans.first().zip(spans.last()).map(|(first, last)| Span { start: first.start, end: last.end });
        Ok(whole.map(|span| (vec![span], vec![Leaves::concat(entries)])).unwrap_or_default())
    }

    /// As many entries from the start of `span` as fit one batch. Those that damage has taken are dropped.
    fn read_batch(&mut self, span: Span) -> io::Result<Vec<(Span, Leaves)>> {
        let mut first = None;
        let (start, entries) = self.files.read(span, |entry| {
            let batch = Span { start: *first.get_or_insert(entry.start), end: entry.end };
            batch == *entry || (batch.records() <= MAX_BATCH_RECORDS && batch.bytes() <= BATCH_BYTES as u64)
        })?;
        if start > span.start {
            *self.damage.get_or_insert(0) += start.records - span.start.records;
            self.state.take_unsigned(start);
            self.state.drop_bookmarks();
            self.record(&Entry::State(Box::new(self.state.clone())), &[]);
        }
        Ok(entries)
    }

    fn record(&mut self, entry: &Entry, records: &[u8]) {
        assert!(self.state.apply(entry), "an entry is made from the state that it is applied to");
        self.group.push(&[&encode(entry), records]);
    }

    fn roll(&mut self) -> io::Result<()> {
        self.files.roll(&self.state)?;
        self.unwritten_ack = None;
        Ok(())
    }

    fn remove_spent(&mut self) {
        // The caller's work is durable whatever happens here, and a file that stays is removed next time.
        let _ = self.files.remove_spent(&self.state);
    }
}

impl Parcel {
    /// Where the parcel lies if the journal ends at `start`.
    pub(crate) fn span_from(&self, start: Position) -> Span {
        let bytes = start.bytes + self.records.bytes().len() as u64 + ENTRY_OVERHEAD_BYTES;
        Span { start, end: Position { records: start.records + self.records.count(), bytes } }
    }
}

impl Signer<'_> {
    fn seal(&self, epoch: u32, salt: &Salt, first: u64, plain: Leaves) -> io::Result<Leaves> {
        let Some(secrets) = self.secrets else { return Ok(plain) };
        Ok(secrets.get(epoch).ok_or_else(lacks_key)?.seal(salt, first, &plain))
    }
}

fn lacks_key() -> io::Error {
    io::Error::other("a batch is under a key that the log lacks")
}
