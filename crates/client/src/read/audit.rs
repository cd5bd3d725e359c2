//! Checking a whole log, and receipts for single records.

use std::ops::Range;

use vinelog_core::receipt::{self, Proven, ReceiptError};
use vinelog_core::tree::{self, Summary, Tree};
use vinelog_core::{Invalid, LogId};

use super::chunk::Sieve;
use super::scan::{Scan, Step};
use crate::{Error, Log, Result, blocking};

/// What [`Log::verify`] found to be sound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// How many records were verified.
    pub verified: u64,
    /// How many more the log's retention has trimmed.
    pub trimmed: u64,
}

impl Log {
    /// Verifies and decrypts every record that is kept. [`Error::Altered`] names the first bad one. `progress` is told
    /// how many records are done, and of how many.
    pub async fn verify(&self, mut progress: impl FnMut(u64, u64)) -> Result<Audit> {
        let (mut scan, mut audit) = (Scan::new(self, 0..u64::MAX, false, None), Audit { verified: 0, trimmed: 0 });
        let mut rebuilt = Tree::default();
        loop {
            let step = scan.next().await;
            let rest = audit.verified + audit.trimmed..scan.first_head.map_or(0, |head| head.size());
            let step = match step {
                Err(error @ Error::Altered { record: Some(_), .. }) => return Err(self.narrow(rest, error).await),
                step => step?,
            };
            let Some(step) = step else { break };
            match step {
                Step::Missed(missed) => audit.trimmed += missed.end - missed.start,
                Step::Chunk(chunk) => {
                    let (range, source) = (chunk.first..chunk.end(), chunk.source);
                    let summary =
                        blocking(move || chunk.open(Sieve::default()).map(|_| Summary::of(chunk.first, &chunk.leaves)));
                    match summary.await {
                        Ok(summary) if audit.trimmed == 0 => rebuilt.extend(&summary),
                        Ok(_) => {}
                        Err(error) if self.suspect(source, &error) => {
                            scan = Scan::new(self, range.start..u64::MAX, false, scan.head).verifying();
                            continue;
                        }
                        Err(error @ Error::Altered { .. }) => return Err(self.narrow(range, error).await),
                        Err(error) => return Err(error),
                    }
                    audit.verified += range.end - range.start;
                }
            }
            progress(audit.verified + audit.trimmed, scan.first_head.map_or(0, |head| head.size()));
        }
        match scan.first_head {
            Some(head) if audit.trimmed == 0 && !rebuilt.matches(&head.checkpoint) => {
                Err(self.altered("the time index is not that of the records"))
            }
            _ => Ok(audit),
        }
    }

    /// A receipt for record `n`, which anyone who knows the log's id can check offline with [`check_receipt`]. It
    /// opens that record and no other.
    pub async fn prove(&self, n: i64) -> Result<String> {
        let chunk = self.fetch(self.index_of(n).await?).await?;
        chunk.open(Sieve::default())?;
        let leaf = chunk.leaves.iter().next().expect("one record was fetched");
        let key = chunk.keys.as_ref().map(|keys| keys.ring.record_key(chunk.first, leaf)).transpose();
        let key = key.map_err(|invalid| self.altered_at(chunk.first, invalid))?;
        let proof = tree::inclusion_from_range(&chunk.proof, chunk.first, chunk.checkpoint.size);
        Ok(receipt::write(self.verified(), &chunk.checkpoint, chunk.first, leaf, key.as_ref(), &proof))
    }

    /// Finds the first bad record of a range that failed with `error`, by asking for ever smaller parts of it.
    async fn narrow(&self, mut range: Range<u64>, error: Error) -> Error {
        while range.start + 1 < range.end {
            let middle = range.start.midpoint(range.end);
            match self.check_all(range.start..middle).await {
                Ok(()) => range.start = middle,
                Err(Error::Altered { .. }) => range.end = middle,
                Err(_) => return error,
            }
        }
        self.check_all(range).await.err().filter(|found| matches!(found, Error::Altered { .. })).unwrap_or(error)
    }

    async fn check_all(&self, range: Range<u64>) -> Result<()> {
        let mut scan = Scan::new(self, range, false, None);
        while let Some(step) = scan.next().await? {
            if let Step::Chunk(chunk) = step {
                blocking(move || chunk.open(Sieve::default())).await?;
            }
        }
        Ok(())
    }
}

/// Checks a receipt against a log's id. It needs no home and no server.
pub fn check_receipt(file: &[u8], log: &LogId) -> Result<Proven> {
    receipt::check(file, log).map_err(|error| match error {
        ReceiptError::Invalid(Invalid::Content(detail)) => {
            Error::Altered { log: "the receipt".to_owned(), record: None, detail: detail.to_owned() }
        }
        other => Error::bad_input(other),
    })
}
