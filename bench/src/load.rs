//! The records that every system gets, and how they are timed.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::report::median;

pub(crate) const RECORD_BYTES: usize = 128;
/// Records repeat after this many.
const DISTINCT_RECORDS: usize = 1 << 16;

pub(crate) struct Load {
    pub(crate) records: u64,
    pub(crate) singles: u64,
    random: Bytes,
}

/// What one system did in one round.
pub(crate) struct Round {
    pub(crate) appends_per_s: f64,
    pub(crate) replayed_per_s: f64,
    pub(crate) single_us: f64,
    /// The replay of what was appended one at a time.
    pub(crate) singles_replayed_per_s: Option<f64>,
}

impl Load {
    pub(crate) fn new(records: u64, singles: u64) -> Self {
        let mut random = vec![0; DISTINCT_RECORDS * RECORD_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut random);
        Self { records, singles, random: random.into() }
    }

    pub(crate) fn record(&self, index: u64) -> &[u8] {
        &self.random[index as usize % DISTINCT_RECORDS * RECORD_BYTES..][..RECORD_BYTES]
    }

    pub(crate) fn shared_record(&self, index: u64) -> Bytes {
        self.random.slice_ref(self.record(index))
    }

    /// Fails unless a record that was read back is the one that was written.
    pub(crate) fn check(&self, index: u64, data: &[u8]) -> Result<()> {
        ensure!(data == self.record(index), "record {index} came back changed");
        Ok(())
    }

    /// The median time of an append that waits for its acknowledgement.
    pub(crate) async fn single_us(&self, mut append: impl AsyncFnMut(u64) -> Result<()>) -> Result<f64> {
        let mut times_us = Vec::new();
        for index in 0..self.singles {
            let started = Instant::now();
            append(index).await?;
            times_us.push(started.elapsed().as_secs_f64() * 1e6);
        }
        Ok(median(times_us))
    }
}

pub(crate) async fn per_second(count: u64, work: impl Future<Output = Result<()>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

/// The median time that the disk takes to sync one record into room that is already allocated.
pub(crate) fn sync_us(folder: &Path) -> Result<f64> {
    const SYNCS: usize = 500;
    let file = tempfile::tempfile_in(folder)?;
    file.write_all_at(&[0; SYNCS * RECORD_BYTES], 0)?;
    file.sync_all()?;
    let times_us = (0..SYNCS).map(|index| {
        let started = Instant::now();
        file.write_all_at(&[1; RECORD_BYTES], (index * RECORD_BYTES) as u64)?;
        file.sync_data()?;
        Ok(started.elapsed().as_secs_f64() * 1e6)
    });
    Ok(median(times_us.collect::<Result<_>>()?))
}
