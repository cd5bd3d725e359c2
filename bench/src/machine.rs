//! What this machine can do at best, against which the systems' figures are held.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use vinelog_core::SigningKey;
use vinelog_core::leaves::LeavesBuilder;
use vinelog_core::tree::Summary;

use crate::load::{Load, RECORD_BYTES};
use crate::report::median;

const SYNCS: usize = 500;
/// The disk is written in groups as large as a busy writer's.
const GROUP_BYTES: usize = 2 << 20;
const GROUPS: usize = 256;
/// Direct writes need their bytes at a multiple of this.
const PAGE_BYTES: usize = 4096;
/// About a batch.
const HASHED: u64 = 2000;
const SIGNATURES: u32 = 2000;

pub(crate) struct Limits {
    /// To sync one record into room that is already allocated.
    pub(crate) sync_us: f64,
    /// Appending to one file, with a sync after each group. In a virtual machine, this mostly times getting new pages.
    pub(crate) cached_bytes_per_s: f64,
    /// The same past the page cache. Not a number where the file system has no such writes.
    pub(crate) direct_bytes_per_s: f64,
    /// To hash one record into a tree, on one core.
    pub(crate) hash_ns: f64,
    pub(crate) sign_us: f64,
    pub(crate) check_us: f64,
    pub(crate) cores: f64,
}

impl Limits {
    /// What the disk can sync.
    pub(crate) fn synced_bytes_per_s(&self) -> f64 {
        self.cached_bytes_per_s.max(self.direct_bytes_per_s)
    }
}

pub(crate) fn measure(folder: &Path, load: &Load) -> Result<Limits> {
    let (mut leaves, key) = (LeavesBuilder::default(), SigningKey::from_seed(&[1; 32]));
    (0..HASHED).for_each(|index| leaves.push(0, load.record(index)));
    let (leaves, public, signature) = (leaves.finish(), key.public(), key.sign(load.record(0)));
    ensure!(public.signed(load.record(0), &signature), "a good signature was refused");
    Ok(Limits {
        sync_us: sync_us(folder)?,
        cached_bytes_per_s: synced_bytes_per_s(&tempfile::tempfile_in(folder)?, load)?,
        direct_bytes_per_s: uncached(tempfile::tempfile_in(folder)?)
            .map_or(Ok(f64::NAN), |file| synced_bytes_per_s(&file, load))?,
        hash_ns: mean_us(100, || Summary::of(0, &leaves)) * 1e3 / HASHED as f64,
        sign_us: mean_us(SIGNATURES, || key.sign(load.record(0))),
        check_us: mean_us(SIGNATURES, || public.signed(load.record(0), &signature)),
        cores: std::thread::available_parallelism()?.get() as f64,
    })
}

fn mean_us<T>(times: u32, work: impl Fn() -> T) -> f64 {
    let started = Instant::now();
    (0..times).for_each(|_| drop(black_box(work())));
    started.elapsed().as_secs_f64() * 1e6 / f64::from(times)
}

fn sync_us(folder: &Path) -> Result<f64> {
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

#[cfg(target_os = "linux")]
fn uncached(file: File) -> Option<File> {
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT).ok().map(|()| file)
}

#[cfg(not(target_os = "linux"))]
fn uncached(_: File) -> Option<File> {
    None
}

fn synced_bytes_per_s(file: &File, load: &Load) -> Result<f64> {
    let random = load.distinct_records();
    let (bytes, started) = (&random[random.as_ptr().align_offset(PAGE_BYTES)..][..GROUP_BYTES], Instant::now());
    for group in 0..GROUPS {
        file.write_all_at(bytes, (group * GROUP_BYTES) as u64)?;
        file.sync_data()?;
    }
    Ok((GROUPS * GROUP_BYTES) as f64 / started.elapsed().as_secs_f64())
}
