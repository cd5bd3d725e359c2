//! The bookmarks that an import leaves, and finding in a file the rows that they cover. No I/O.
//!
//! A file is known by its first row, whatever its name. A bookmark's `source` is a hash of that row (24 bytes) and its
//! time. Its `position` counts the rows that were imported, and its `check` is a hash of those (12 bytes), a hash of
//! their times alone (12 bytes), and the last one's time.

use std::ops::Range;

use sha2::{Digest, Sha256};
use vinelog_client::Bookmark;
use vinelog_import::Row;

const NO_TIME: i64 = i64::MIN;
const SOURCE_TIME_AT: usize = 24;
const TIMES_HASH: Range<usize> = 12..24;

/// Makes the bookmark that stands after each row of a file.
#[derive(Default)]
pub(super) struct Marker {
    last: Option<Bookmark>,
    rows: Sha256,
    times: Sha256,
}

/// Looks for the files of earlier imports. They may lie further down, and overlap, in a file that joins them.
pub(super) struct Finder {
    unmet: Vec<Bookmark>,
    position: u64,
    /// Each with the position at which it ends.
    open: Vec<(u64, Bookmark, Marker)>,
    found: Vec<Block>,
}

/// Rows that start as an earlier import did, or have all of its times.
#[derive(Debug, PartialEq)]
pub(super) struct Block {
    /// As many rows as were imported then, or as the file still has.
    pub(super) rows: Range<u64>,
    /// Whether they are known to be the same rows.
    pub(super) is_same: bool,
}

impl Marker {
    pub(super) fn pass(&mut self, row: &Row) -> Bookmark {
        let time = row.time_ns.unwrap_or(NO_TIME).to_be_bytes();
        self.times.update(time);
        self.rows.update([&time[..], &row.json, b"\n"].concat());
        let (rows, times) = (self.rows.clone().finalize(), self.times.clone().finalize());
        let check =
            [&rows[..TIMES_HASH.start], &times[TIMES_HASH], &time].concat().try_into().expect("these are 32 bytes");
        let (source, position) = self.last.map_or_else(|| (source(row), 0), |last| (last.source, last.position));
        *self.last.insert(Bookmark { source, position: position + 1, check })
    }
}

impl Finder {
    pub(super) fn new(bookmarks: &[Bookmark]) -> Self {
        Self { unmet: bookmarks.to_vec(), position: 0, open: Vec::new(), found: Vec::new() }
    }

    /// Takes the next row, and returns whether later ones can still matter.
    pub(super) fn pass(&mut self, row: &Row) -> bool {
        let (start, source) = (self.position, source(row));
        let same = self.unmet.iter().position(|old| old.source == source);
        // The first row may have been read in another zone, or corrected.
        let alike = |old: &Bookmark| {
            let (row_hash, time) = old.source.split_at(SOURCE_TIME_AT);
            source.starts_with(row_hash) || (source.ends_with(time) && row.time_ns.is_some() && old.position > 1)
        };
        let met = same.or_else(|| self.unmet.iter().rposition(|old| start == 0 && alike(old)));
        if let Some(old) = met.map(|at| self.unmet.remove(at))
            && self.open.iter().all(|(end, ..)| *end < start + old.position)
        {
            self.open.push((start + old.position, old, Marker::default()));
        }
        self.position += 1;
        self.open.iter_mut().for_each(|(.., marker)| _ = marker.pass(row));
        let position = self.position;
        self.found
            .extend(self.open.extract_if(.., |(end, ..)| *end == position).filter_map(|open| block(position, &open)));
        // Without their times, rows recur by chance.
        if row.time_ns.is_none() {
            self.unmet.clear();
        }
        !self.open.is_empty() || !self.unmet.is_empty()
    }

    pub(super) fn finish(mut self) -> Vec<Block> {
        self.found.extend(self.open.iter().filter_map(|open| block(self.position, open)));
        self.found
    }
}

/// Whether a time lies between the first and the last of an earlier import.
pub(super) fn spans(bookmark: &Bookmark, time_ns: i64) -> bool {
    let [first, last] = [bookmark.source, bookmark.check]
        .map(|bytes| i64::from_be_bytes(std::array::from_fn(|at| bytes[SOURCE_TIME_AT + at])));
    (first.min(last)..=first.max(last)).contains(&time_ns)
}

fn block(end: u64, (_, old, marker): &(u64, Bookmark, Marker)) -> Option<Block> {
    let new = marker.last?;
    let is_akin =
        new.source[..SOURCE_TIME_AT] == old.source[..SOURCE_TIME_AT] || new.check[TIMES_HASH] == old.check[TIMES_HASH];
    is_akin.then(|| Block { rows: end - new.position..end, is_same: new == *old })
}

fn source(first: &Row) -> [u8; 32] {
    let mut source: [u8; 32] = Sha256::digest(&first.json).into();
    source[SOURCE_TIME_AT..].copy_from_slice(&first.time_ns.unwrap_or(NO_TIME).to_be_bytes());
    source
}
