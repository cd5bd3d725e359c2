//! A run of records as the server sent it, and what it takes to trust and open it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use vinelog_core::tree::{self, Hash, TimeSpan};
use vinelog_core::{Leaves, PublicKey, VerifiedCheckpoint};

use super::scan::{Scan, Step};
use crate::head::Head;
use crate::registry::Keys;
use crate::{Error, Log, Result};

/// A verified record.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Record {
    /// The log that it is in.
    pub log: Log,
    /// Its number, from 1.
    pub n: u64,
    /// The writer's time, in nanoseconds since 1970.
    pub time_ns: i64,
    /// Its payload. It shares memory with the records around it, so copy it to keep it for long.
    pub data: Bytes,
}

/// Verified records. Each is made when it is taken, since two threads that count references to one buffer slow each other.
pub(super) struct Records {
    log: Log,
    bytes: Bytes,
    /// The leaf index and time of each, and where its payload lies.
    places: std::vec::IntoIter<(u64, i64, Range<usize>)>,
}

/// Records that are not verified yet.
pub(crate) struct Chunk {
    pub(super) log: Log,
    pub(super) checkpoint: VerifiedCheckpoint,
    /// The server that sent it.
    pub(super) source: PublicKey,
    pub(super) first: u64,
    pub(crate) leaves: Leaves,
    pub(super) proof: Vec<Hash>,
    /// `None` for a public log.
    pub(super) keys: Option<Arc<Keys>>,
}

/// Which records of a chunk are wanted, and which must prove that no other is.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sieve {
    pub(super) times: Option<TimeSpan>,
    /// The leaf index of a record that must be earlier than all that is wanted.
    pub(super) earlier: Option<u64>,
    /// And of one that must be later.
    pub(super) later: Option<u64>,
}

impl Record {
    /// The writer's time.
    pub fn time(&self) -> Timestamp {
        timestamp(self.time_ns)
    }
}

impl Records {
    pub(super) fn none(log: &Log) -> Self {
        Self { log: log.clone(), bytes: Bytes::new(), places: Default::default() }
    }

    /// The leaf index of the next.
    pub(super) fn next_index(&self) -> Option<u64> {
        self.places.as_slice().first().map(|(index, ..)| *index)
    }
}

impl Iterator for Records {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let (index, time_ns, place) = self.places.next()?;
        Some(Record { log: self.log.clone(), n: index + 1, time_ns, data: self.bytes.slice(place) })
    }
}

impl Chunk {
    pub(super) fn end(&self) -> u64 {
        self.first + self.leaves.count()
    }

    /// Checks that the writer signed these records, in this place.
    pub(super) fn verify(&self) -> Result<()> {
        tree::check_range(&self.proof, self.first, &self.leaves, self.checkpoint.size, &self.checkpoint.root).map_err(
            |_| {
                let detail = match self.leaves.count() {
                    1 => "it is not the record that the writer signed".to_owned(),
                    _ => format!(
                        "records {} to {} are not all those that the writer signed\n\
                     hint: `vinelog verify` names the first bad one",
                        self.first + 1,
                        self.end()
                    ),
                };
                self.log.altered_at(self.first, detail)
            },
        )
    }

    /// The same records from other replicas, after [`Self::open`] has failed with `fault`.
    pub(super) async fn open_from_others(mut self, fault: Error, sieve: Sieve) -> Result<Records> {
        if self.verify().is_ok() || !self.log.suspect(self.source, &fault) {
            return Err(fault);
        }
        let head = Head { checkpoint: self.checkpoint, first: 0, severed: false, is_overtaken: false };
        let (mut scan, mut runs) =
            (Scan::new(&self.log, self.first..self.end(), false, Some(head)).verifying(), Vec::new());
        loop {
            match scan.next().await {
                Ok(Some(Step::Chunk(chunk))) => {
                    runs.push(chunk.leaves);
                    self.keys = chunk.keys;
                }
                Ok(None) => return Self { leaves: Leaves::concat(runs), ..self }.open_verified(sieve),
                _ => return Err(fault),
            }
        }
    }

    /// Verifies the records, and decrypts those that are wanted.
    pub(super) fn open(&self, sieve: Sieve) -> Result<Records> {
        self.verify()?;
        self.open_verified(sieve)
    }

    fn open_verified(&self, sieve: Sieve) -> Result<Records> {
        let (times, mut wanted) =
            (sieve.times.unwrap_or(TimeSpan::ALL), Vec::with_capacity(self.leaves.count() as usize));
        for (index, leaf) in (self.first..).zip(self.leaves.iter()) {
            let (is_earlier, is_later) = (leaf.time_ns() < times.min, leaf.time_ns() > times.max);
            if (sieve.earlier == Some(index) && !is_earlier) || (sieve.later == Some(index) && !is_later) {
                return Err(self.log.altered_at(index, "the server left records out of the time range"));
            }
            if !is_earlier && !is_later {
                wanted.push((index, leaf));
            }
        }
        let (bytes, places) = match &self.keys {
            Some(keys) => {
                let mut plain = Vec::with_capacity(self.leaves.bytes().len());
                let places = keys.ring.open(&wanted, &mut plain);
                (plain.into(), places.map_err(|(index, invalid)| self.log.altered_at(index, invalid))?)
            }
            None => (self.leaves.bytes().clone(), wanted.iter().map(|(_, leaf)| self.leaves.place_of(*leaf)).collect()),
        };
        let places = wanted.iter().zip(places).map(|((index, leaf), place)| (*index, leaf.time_ns(), place));
        Ok(Records { log: self.log.clone(), bytes, places: Vec::from_iter(places).into_iter() })
    }
}

pub(super) fn timestamp(time_ns: i64) -> Timestamp {
    Timestamp::from_nanosecond(time_ns.into()).expect("64 bits of nanoseconds are within jiff's range")
}
