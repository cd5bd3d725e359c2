//! How a batch lies in a segment, and how the index points to it.
//!
//! A batch is two frames: its records, then its summary. Both start with the same [`Stamp`], and either is enough to
//! link the batch into its log's tree, so that damage to one leaves the rest of the log provable.

use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::limits::{MAX_BATCH_BYTES, MAX_BATCH_RECORDS, MAX_LOG_RECORDS};
use vinelog_core::tree::{Summary, TimeSpan};
use vinelog_core::{Leaves, LogId, Signature, encode};
use vinelog_disk::{FRAME_HEADER_BYTES, Group};

const RECORDS: u8 = 1;
const SUMMARY: u8 = 2;
const STAMP_BYTES: usize = 8 + 4 + 8 + 8 + 8 + 64;

/// Where the records start in their frame.
pub(crate) const RECORDS_OFFSET: usize = FRAME_HEADER_BYTES + 1 + STAMP_BYTES;

/// The first eight bytes of a log's id. The store refuses a second log that starts the same way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) struct LogKey(pub(crate) u64);

/// What both frames of a batch say about it.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Stamp {
    pub(crate) log: LogKey,
    /// How often the log had been rewound when the batch was written.
    pub(crate) life: u32,
    pub(crate) first: u64,
    pub(crate) end: u64,
    /// On the retention clock.
    pub(crate) arrival_ms: u64,
    pub(crate) signature: Signature,
}

/// The content of a frame in a segment.
pub(crate) enum Body {
    Records,
    Summary { records_frame_bytes: u32, summary: Summary },
}

/// One version of a segment. Compaction makes the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) struct SegmentId {
    pub(crate) number: u32,
    pub(crate) generation: u32,
}

/// Where a batch lies.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Place {
    pub(crate) segment: SegmentId,
    pub(crate) offset: u64,
    pub(crate) records_frame_bytes: u32,
    pub(crate) both_frames_bytes: u32,
}

/// The index's entry for a batch.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Extent {
    pub(crate) place: Place,
    pub(crate) arrival_ms: u64,
    pub(crate) summary: Summary,
}

impl LogKey {
    pub(crate) fn of(id: &LogId) -> Self {
        Self(u64::from_be_bytes(*id.0.first_chunk().expect("an id is longer than its key")))
    }
}

impl Place {
    /// The length of the batch's encoded records.
    pub(crate) fn records_bytes(&self) -> u64 {
        u64::from(self.records_frame_bytes) - RECORDS_OFFSET as u64
    }

    pub(crate) fn end(&self) -> u64 {
        self.offset + u64::from(self.both_frames_bytes)
    }
}

impl Extent {
    pub(crate) fn range(&self) -> Range<u64> {
        self.summary.range()
    }

    /// The length of the summary's frame, which the place leaves out if that was damaged when it was indexed.
    pub(crate) fn summary_frame_bytes(&self) -> usize {
        RECORDS_OFFSET + size_of::<u32>() + encode(&self.summary).len()
    }

    pub(crate) fn latest_ns(&self) -> i64 {
        self.summary.pieces().fold(TimeSpan::NONE, |span, (_, piece)| span.union(piece.times)).max
    }
}

/// Adds both frames of a batch, and returns their place within the group.
pub(crate) fn push_batch(group: &mut Group, stamp: &Stamp, leaves: &Leaves, summary: &Summary) -> Place {
    let stamp = encode(stamp);
    let offset = group.push(&[&[RECORDS], &stamp, leaves.bytes()]);
    let records_frame_bytes = (group.len_bytes() - offset) as u32;
    group.push(&[&[SUMMARY], &stamp, &encode(&(records_frame_bytes, summary))]);
    let segment = SegmentId { number: 0, generation: 0 };
    Place { segment, offset, records_frame_bytes, both_frames_bytes: (group.len_bytes() - offset) as u32 }
}

pub(crate) fn parse_frame(body: &[u8]) -> Option<(Stamp, Body)> {
    let (kind, mut rest) = body.split_first()?;
    let stamp = Stamp::deserialize(&mut rest).ok()?;
    // A checksum does not show that a server wrote the frame, and these lengths size reads.
    if stamp.end > MAX_LOG_RECORDS || !(1..=MAX_BATCH_RECORDS).contains(&stamp.end.saturating_sub(stamp.first)) {
        return None;
    }
    match *kind {
        RECORDS => (rest.len() <= MAX_BATCH_BYTES).then_some((stamp, Body::Records)),
        SUMMARY => {
            let (records_frame_bytes, summary) = <(u32, Summary)>::try_from_slice(rest).ok()?;
            let fits = (RECORDS_OFFSET..=RECORDS_OFFSET + MAX_BATCH_BYTES).contains(&(records_frame_bytes as usize))
                && summary.range() == (stamp.first..stamp.end);
            fits.then_some((stamp, Body::Summary { records_frame_bytes, summary }))
        }
        _ => None,
    }
}
