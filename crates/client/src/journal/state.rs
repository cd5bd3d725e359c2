//! What a journal's entries add up to. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::SignedCheckpoint;
use vinelog_core::seal::Salt;
use vinelog_core::tree::{Summary, Tree};

const MAX_BOOKMARKS: usize = 256;
/// No journal comes near this many records or bytes, and sums of them stay far from overflow.
const MAX_POSITION: u64 = 1 << 60;

/// A place among all the records that a journal has ever taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(crate) struct Position {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

/// A run of whole [`Entry::Records`].
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Span {
    pub(crate) start: Position,
    pub(crate) end: Position,
}

/// A signed batch. With its records, this is enough to make the very same bytes again.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Batch {
    pub(crate) span: Span,
    pub(crate) epoch: u32,
    pub(crate) salt: Salt,
    pub(crate) checkpoint: SignedCheckpoint,
}

/// The start of a frame's body.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Entry {
    /// Replaces all that came before.
    State(Box<State>),
    /// The records follow, unencrypted.
    Records { span: Span, bookmark: Option<Bookmark> },
    /// The oldest unsigned records were signed.
    Signed { batch: Batch, summary: Summary },
    /// The server has the batches up to this size.
    Acknowledged { size: u64 },
}

#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct State {
    /// Where the next record will lie.
    pub(crate) end: Position,
    /// The newest checkpoint that the server is known to have had.
    pub(crate) acknowledged: Option<SignedCheckpoint>,
    /// The log with every batch that is signed.
    pub(crate) tree: Tree,
    pub(crate) signed: VecDeque<Batch>,
    pub(crate) unsigned: VecDeque<Span>,
    /// Records that the server may or may not have from another copy of this home.
    pub(crate) aside: Vec<Span>,
    pub(crate) bookmarks: Arc<Bookmarks>,
}

/// What waits in the journal of one log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// How many records no server has acknowledged yet.
    pub waiting: u64,
    /// How many more are set aside, until they are resent or discarded.
    pub set_aside: u64,
    /// What both count for against the journal's limit.
    pub bytes: u64,
}

/// A note of how far a source was read. It becomes durable together with the record that it was sent with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Bookmark {
    /// Which source. A bookmark replaces the one before it of the same source.
    pub source: [u8; 32],
    /// How far it was read.
    pub position: u64,
    /// Whatever tells the sender that the source is still the same.
    pub check: [u8; 32],
}

/// The newest bookmarks of a log's writer.
#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct Bookmarks {
    /// One for each of up to 256 sources, oldest first.
    pub all: Vec<Bookmark>,
    /// Whether some may be missing: there were too many, or the log has not gone the way that this home wrote it.
    pub is_partial: bool,
}

impl Span {
    /// Whether it could be a run of a journal that ends at `end`.
    pub(crate) fn lies_before(&self, end: Position) -> bool {
        [self.start.records, self.end.records, end.records, MAX_POSITION].is_sorted()
            && [self.start.bytes, self.end.bytes, end.bytes, MAX_POSITION].is_sorted()
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub(crate) fn records(&self) -> u64 {
        self.end.records - self.start.records
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.end.bytes - self.start.bytes
    }
}

impl State {
    /// Applies an entry. Returns whether it fits, which it does unless damage has taken an earlier one.
    pub(crate) fn apply(&mut self, entry: &Entry) -> bool {
        match entry {
            Entry::State(state) => *self = State::clone(state),
            Entry::Records { span, bookmark } => {
                self.extend_to(span.end);
                bookmark.iter().for_each(|bookmark| Arc::make_mut(&mut self.bookmarks).put(*bookmark));
            }
            Entry::Signed { batch, summary } => {
                self.extend_to(batch.span.end);
                let is_next = self.unsigned.front().is_some_and(|front| front.start == batch.span.start);
                if !is_next || summary.range().start != self.tree.size() {
                    return false;
                }
                self.take_unsigned(batch.span.end);
                self.tree.extend(summary);
                self.signed.push_back(*batch);
            }
            Entry::Acknowledged { size } => {
                while let Some(batch) = self.signed.pop_front_if(|batch| batch.checkpoint.checkpoint.size <= *size) {
                    self.acknowledged = Some(batch.checkpoint);
                }
            }
        }
        true
    }

    /// Whether a writer could have got here. Checksums do not show that, only that the bytes are as they were written.
    pub(crate) fn is_possible(&self) -> bool {
        let fits =
            |length: fn(&Span) -> u64, most| self.kept().map(|span| u128::from(length(&span))).sum::<u128>() <= most;
        self.kept().chain([Span { start: self.end, end: self.end }]).all(|span| span.lies_before(self.end))
            && fits(Span::records, self.end.records.into())
            && fits(Span::bytes, self.end.bytes.into())
            && self.signed.iter().all(|batch| batch.span.records() <= batch.checkpoint.checkpoint.size)
    }

    /// Drops the oldest unsigned records, up to `end`.
    pub(crate) fn take_unsigned(&mut self, end: Position) {
        self.unsigned[0].start = end;
        self.unsigned.pop_front_if(|front| front.start >= front.end);
    }

    /// Goes on from a head that is not this journal's own. What waited is set aside, or else will be signed anew.
    pub(crate) fn restart(&mut self, tree: Tree, head: SignedCheckpoint, set_aside: bool) {
        self.unsigned = self.waiting().collect();
        self.signed.clear();
        if set_aside {
            self.aside.extend(self.unsigned.drain(..));
        }
        (self.tree, self.acknowledged) = (tree, Some(head));
        self.drop_bookmarks();
    }

    /// Sets aside the newest records, which are unsigned, from `start` on.
    pub(crate) fn set_aside_from(&mut self, start: Position) {
        if let Some(last) = self.unsigned.pop_back_if(|last| last.end > start) {
            self.unsigned.extend((last.start < start).then_some(Span { end: start, ..last }));
            self.aside.push(Span { start, ..last });
        }
    }

    /// Queues what was set aside, ahead of the newer records.
    pub(crate) fn resend_aside(&mut self) {
        self.unsigned = self.aside.drain(..).chain(self.unsigned.drain(..)).collect();
    }

    pub(crate) fn drop_bookmarks(&mut self) {
        self.bookmarks = Arc::new(Bookmarks { all: Vec::new(), is_partial: true });
    }

    /// The records that are to be acknowledged, in the order in which they will be.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = Span> {
        self.signed.iter().map(|batch| batch.span).chain(self.unsigned.iter().copied())
    }

    /// The records that must stay on the disk.
    pub(crate) fn kept(&self) -> impl Iterator<Item = Span> {
        self.waiting().chain(self.aside.iter().copied())
    }

    pub(crate) fn backlog(&self) -> Backlog {
        Backlog {
            waiting: self.waiting().map(|span| span.records()).sum(),
            set_aside: self.aside.iter().map(Span::records).sum(),
            bytes: self.kept().map(|span| span.bytes()).sum(),
        }
    }

    fn extend_to(&mut self, end: Position) {
        if end > self.end {
            match self.unsigned.back_mut() {
                Some(last) if last.end == self.end => last.end = end,
                _ => self.unsigned.push_back(Span { start: self.end, end }),
            }
            self.end = end;
        }
    }
}

impl Bookmarks {
    fn put(&mut self, bookmark: Bookmark) {
        self.all.retain(|old| old.source != bookmark.source);
        self.all.push(bookmark);
        if self.all.len() > MAX_BOOKMARKS {
            self.all.remove(0);
            self.is_partial = true;
        }
    }
}
