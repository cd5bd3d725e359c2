//! Runs of records, in the one encoding that the wire, the journal and the server's disk share.
//!
//! Each record is the LEB128 length of its stored bytes, then its leaf: the time and the stored bytes. A leaf is
//! therefore hashed where it lies.

use std::ops::Range;

use bytes::Bytes;
use integer_encoding::VarInt;

use crate::Invalid;
use crate::limits::MAX_BATCH_BYTES;

const TIME_BYTES: usize = 8;

/// A well-formed run of records.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Leaves {
    bytes: Bytes,
    count: u64,
}

/// One record as the tree sees it: its time, then its stored bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Leaf<'a>(&'a [u8]);

/// Collects records into [`Leaves`].
#[derive(Debug, Default)]
pub struct LeavesBuilder {
    bytes: Vec<u8>,
    count: u64,
}

/// Walks encoded records, and stops at the first that is not whole.
#[derive(Debug, Clone)]
pub struct LeafIter<'a>(&'a [u8]);

impl Leaves {
    /// Checks that `bytes` are whole records.
    pub fn parse(bytes: Bytes) -> Result<Self, Invalid> {
        let length = bytes.len();
        let leaves = Self::salvage(bytes);
        if leaves.bytes.len() == length { Ok(leaves) } else { Err(Invalid::Content("a record is cut short")) }
    }

    /// The whole records at the start of `bytes`.
    pub fn salvage(mut bytes: Bytes) -> Self {
        let mut walk = LeafIter(&bytes);
        let count = walk.by_ref().count() as u64;
        bytes.truncate(bytes.len() - walk.0.len());
        Self { bytes, count }
    }

    pub(crate) fn counted(bytes: Bytes, count: u64) -> Self {
        Self { bytes, count }
    }

    /// The encoding.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// How many records there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The records, in order.
    pub fn iter(&self) -> LeafIter<'_> {
        LeafIter(&self.bytes)
    }

    /// The same, collected.
    pub fn to_vec(&self) -> Vec<Leaf<'_>> {
        let mut all = Vec::with_capacity(self.count as usize);
        all.extend(self.iter());
        all
    }

    /// Where the stored bytes of one of these records lie in the encoding.
    pub fn place_of(&self, leaf: Leaf<'_>) -> Range<usize> {
        let start = leaf.stored().as_ptr().addr() - self.bytes.as_ptr().addr();
        start..start + leaf.stored().len()
    }

    /// Removes and returns the first `count` records, or all if there are fewer.
    pub fn split_to(&mut self, count: u64) -> Self {
        if count >= self.count {
            return std::mem::take(self);
        }
        let mut walk = self.iter();
        walk.by_ref().take(count as usize).for_each(drop);
        let length = self.bytes.len() - walk.0.len();
        self.count -= count;
        Self { bytes: self.bytes.split_to(length), count }
    }

    /// Several runs as one. A single run is not copied.
    pub fn concat(mut runs: Vec<Self>) -> Self {
        if runs.len() == 1 {
            return runs.remove(0);
        }
        let parts: Vec<&[u8]> = runs.iter().map(|run| &run.bytes[..]).collect();
        Self { bytes: parts.concat().into(), count: runs.iter().map(Self::count).sum() }
    }
}

impl<'a> Leaf<'a> {
    /// Reads a leaf on its own, without a length before it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        if bytes.len() < TIME_BYTES { Err(Invalid::Content("the record has no time")) } else { Ok(Self(bytes)) }
    }

    /// The writer's time, in nanoseconds since 1970.
    pub fn time_ns(self) -> i64 {
        i64::from_be_bytes(*self.0.first_chunk().expect("a leaf starts with its time"))
    }

    /// The payload in a public log, and its encryption in a private one.
    pub fn stored(self) -> &'a [u8] {
        &self.0[TIME_BYTES..]
    }

    /// What the tree hashes.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for LeafIter<'a> {
    type Item = Leaf<'a>;

    fn next(&mut self) -> Option<Leaf<'a>> {
        let (stored, prefix) = usize::decode_var(self.0).filter(|(stored, _)| *stored <= MAX_BATCH_BYTES)?;
        let (leaf, rest) = self.0[prefix..].split_at_checked(TIME_BYTES + stored)?;
        self.0 = rest;
        Some(Leaf(leaf))
    }
}

impl LeavesBuilder {
    /// A builder with room for `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0 }
    }

    /// Adds a record.
    pub fn push(&mut self, time_ns: i64, stored: &[u8]) {
        push_header(&mut self.bytes, time_ns, stored.len());
        self.bytes.extend_from_slice(stored);
        self.count += 1;
    }

    /// The length of the encoding so far.
    pub fn len_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// How many records were added.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The records that were added.
    pub fn finish(self) -> Leaves {
        Leaves { bytes: self.bytes.into(), count: self.count }
    }
}

/// The length of a record's encoding.
pub fn encoded_bytes(stored_bytes: usize) -> usize {
    stored_bytes.required_space() + TIME_BYTES + stored_bytes
}

pub(crate) fn push_header(out: &mut Vec<u8>, time_ns: i64, stored_bytes: usize) {
    let mut prefix = [0; 10];
    let length = stored_bytes.encode_var(&mut prefix);
    out.extend_from_slice(&prefix[..length]);
    out.extend_from_slice(&time_ns.to_be_bytes());
}
