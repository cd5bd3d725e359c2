//! The records that every system gets, and how they are timed.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::report::median;

pub(crate) const RECORD_BYTES: usize = 128;
/// Records repeat after this much.
const DISTINCT_BYTES: usize = 8 << 20;
/// Writers that each have one record in flight, and how many each writes.
pub(crate) const WRITERS: u64 = 256;
pub(crate) const EACH_WRITES: u64 = 200;
/// Subscribers, and how many records each gets.
pub(crate) const SUBSCRIBERS: u64 = 1000;
pub(crate) const EACH_GETS: u64 = 5000;

#[derive(Clone)]
pub(crate) struct Load {
    pub(crate) records: u64,
    pub(crate) singles: u64,
    pub(crate) record_bytes: usize,
    random: Bytes,
}

/// What one system did in one round. What it was not given is not a number.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub(crate) appends_per_s: f64,
    pub(crate) public_per_s: f64,
    /// Of the payload of 64 KiB records.
    pub(crate) large_bytes_per_s: f64,
    pub(crate) replayed_per_s: f64,
    pub(crate) single_us: f64,
    /// The replay of what was appended one at a time.
    pub(crate) singles_replayed_per_s: f64,
    /// From [`WRITERS`].
    pub(crate) many_per_s: f64,
    /// To [`SUBSCRIBERS`].
    pub(crate) delivered_per_s: f64,
}

impl Round {
    pub(crate) const NONE: Self = Self {
        appends_per_s: f64::NAN,
        public_per_s: f64::NAN,
        large_bytes_per_s: f64::NAN,
        replayed_per_s: f64::NAN,
        single_us: f64::NAN,
        singles_replayed_per_s: f64::NAN,
        many_per_s: f64::NAN,
        delivered_per_s: f64::NAN,
    };
}

impl Load {
    pub(crate) fn new(records: u64, singles: u64) -> Self {
        let mut random = vec![0; DISTINCT_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut random);
        Self { records, singles, record_bytes: RECORD_BYTES, random: random.into() }
    }

    /// Half a gibibyte in records of 64 KiB.
    pub(crate) fn large(&self) -> Self {
        Self { records: 8192, record_bytes: 64 << 10, ..self.clone() }
    }

    pub(crate) fn only(&self, records: u64) -> Self {
        Self { records, ..self.clone() }
    }

    pub(crate) fn record(&self, index: u64) -> &[u8] {
        &self.random[index as usize * self.record_bytes % DISTINCT_BYTES..][..self.record_bytes]
    }

    /// All that differ, one after another.
    pub(crate) fn distinct_records(&self) -> &[u8] {
        &self.random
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

/// Waits for tasks that were spawned.
pub(crate) async fn joined(tasks: impl IntoIterator<Item = tokio::task::JoinHandle<Result<()>>>) -> Result<()> {
    futures::future::try_join_all(tasks).await?.into_iter().collect()
}
