//! The bookmarks that an import leaves, and finding in a file the rows that they cover. No I/O.
//!
//! A file is known by its first row, whatever its name. Its bookmark holds how many rows were imported, and a hash of
//! all of them.

use std::collections::HashMap;
use std::ops::Range;

use sha2::{Digest, Sha256};
use vinelog_client::Bookmark;
use vinelog_import::Row;

/// Makes the bookmark that stands after each row of a file.
#[derive(Default)]
pub(super) struct Marker(Option<Bookmark>);

/// Looks for the files of earlier imports. They may lie further down in a file that grows at its top.
pub(super) struct Finder {
    unmet: HashMap<[u8; 32], Bookmark>,
    position: u64,
    open: Option<(Bookmark, Marker)>,
    found: Vec<Block>,
}

/// Rows that start as an earlier import did.
#[derive(Debug, PartialEq)]
pub(super) struct Block {
    /// As many rows as were imported then, or as the file still has.
    pub(super) rows: Range<u64>,
    /// Whether they are known to be the same rows.
    pub(super) is_same: bool,
}

impl Marker {
    pub(super) fn pass(&mut self, row: &Row) -> Bookmark {
        let before = self.0.unwrap_or_else(|| Bookmark { source: source(row), position: 0, check: [0; 32] });
        let time = row.time_ns.unwrap_or(i64::MIN).to_be_bytes();
        let check = Sha256::new().chain_update(before.check).chain_update(time).chain_update(&row.json).finalize();
        *self.0.insert(Bookmark { position: before.position + 1, check: check.into(), ..before })
    }
}

impl Finder {
    pub(super) fn new(bookmarks: &[Bookmark]) -> Self {
        let unmet = bookmarks.iter().map(|bookmark| (bookmark.source, *bookmark)).collect();
        Self { unmet, position: 0, open: None, found: Vec::new() }
    }

    /// Takes the next row, and returns whether later ones can still matter.
    pub(super) fn pass(&mut self, row: &Row) -> bool {
        // Without their times, rows recur by chance.
        if self.open.is_none() && (self.position == 0 || row.time_ns.is_some()) {
            self.open = self.unmet.remove(&source(row)).map(|bookmark| (bookmark, Marker::default()));
        }
        self.position += 1;
        if let Some((wanted, marker)) = &mut self.open {
            let reached = marker.pass(row);
            if reached.position == wanted.position {
                self.found
                    .push(Block { rows: self.position - reached.position..self.position, is_same: reached == *wanted });
                self.open = None;
            }
        }
        self.open.is_some() || (!self.unmet.is_empty() && row.time_ns.is_some())
    }

    pub(super) fn finish(mut self) -> Vec<Block> {
        if let Some((_, Marker(Some(reached)))) = self.open {
            self.found.push(Block { rows: self.position - reached.position..self.position, is_same: false });
        }
        self.found
    }
}

fn source(first: &Row) -> [u8; 32] {
    Sha256::digest(&first.json).into()
}
