//! Vinelog with its defaults: private, over TLS, with the journal and the server both syncing.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use vinelog_client::{Client, Home, Log, NewLog, Options, Query};

use crate::load::{Load, RECORD_BYTES, Round, per_second};
use crate::process::Process;

const IN_FLIGHT: usize = 50_000;

pub(crate) struct Footprint {
    pub(crate) records: u64,
    pub(crate) peak_memory_bytes: u64,
    /// For each record, beyond its payload.
    pub(crate) disk_overhead_bytes: f64,
}

pub(crate) async fn round(binary: &Path, folder: &Path, load: &Load) -> Result<Round> {
    let (_server, client) = start(binary, folder).await?;
    let batched = client.create("batched", NewLog::default()).await?;
    let appends_per_s = per_second(load.records, pipeline(&batched, load)).await?;
    let replayed_per_s = per_second(load.records, replay(&batched, load, load.records)).await?;

    let singles = client.create("singles", NewLog::default()).await?;
    let writer = singles.writer().await?;
    let single_us = load.single_us(async |index| Ok(writer.append(load.record(index)).await.map(drop)?)).await?;
    writer.close().await?;
    // This log is short, so it is read as often as it takes to time it as well as the other.
    let times = load.records.div_ceil(load.singles);
    let replays = async {
        for _ in 0..times {
            replay(&singles, load, load.singles).await?;
        }
        Ok(())
    };
    let singles_replayed_per_s = Some(per_second(times * load.singles, replays).await?);
    Ok(Round { appends_per_s, replayed_per_s, single_us, singles_replayed_per_s })
}

pub(crate) async fn footprint(binary: &Path, folder: &Path, load: &Load, is_public: bool) -> Result<Footprint> {
    let (server, client) = start(binary, folder).await?;
    let log = client.create("large", if is_public { NewLog::default().public() } else { NewLog::default() }).await?;
    pipeline(&log, load).await?;
    replay(&log, load, load.records).await?;
    let peak_memory_bytes = server.peak_bytes()?;
    server.stop()?;
    let disk_overhead_bytes =
        allocated_bytes(&folder.join("server"))? as f64 / load.records as f64 - RECORD_BYTES as f64;
    Ok(Footprint { records: load.records, peak_memory_bytes, disk_overhead_bytes })
}

pub(crate) async fn start(binary: &Path, folder: &Path) -> Result<(Process, Client)> {
    let server = Process::serve(binary, folder, &[])?;
    let client = Client::with(Options::new(Home::at(folder)).servers(&server.address).on_notice(drop))?;
    client.ping().await?;
    Ok((server, client))
}

pub(crate) async fn pipeline(log: &Log, load: &Load) -> Result<()> {
    let (writer, mut acks) = (log.writer().await?, VecDeque::new());
    for index in 0..load.records {
        acks.push_back((index + 1, writer.send(load.record(index)).await?));
        let kept = if index + 1 == load.records { 0 } else { IN_FLIGHT };
        for (n, ack) in acks.drain(..acks.len().saturating_sub(kept)) {
            ensure!(ack.await? == n, "record {n} got another number");
        }
    }
    Ok(writer.close().await?)
}

pub(crate) async fn replay(log: &Log, load: &Load, count: u64) -> Result<()> {
    let (mut reader, mut index) = (log.read(Query::new()).await?, 0);
    while let Some(record) = reader.next().await? {
        load.check(index, &record.data)?;
        index += 1;
    }
    ensure!(index == count, "{index} of {count} records came back");
    Ok(())
}

fn allocated_bytes(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.blocks() * 512);
    }
    path.read_dir()?.map(|entry| allocated_bytes(&entry?.path())).sum()
}
