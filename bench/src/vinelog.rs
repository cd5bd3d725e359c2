//! Vinelog with its defaults: private, over TLS, with the journal and the server both syncing.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use std::process::Command;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use vinelog_client::{Client, Home, Log, NewLog, Options, Query, Reader};

use crate::load::{EACH_GETS, EACH_WRITES, Load, RECORD_BYTES, Round, SUBSCRIBERS, WRITERS, joined, per_second};
use crate::process::Process;

const IN_FLIGHT: usize = 50_000;

pub(crate) struct Footprint {
    pub(crate) records: u64,
    pub(crate) peak_memory_bytes: u64,
    /// For each record, beyond its payload.
    pub(crate) disk_overhead_bytes: f64,
}

pub(crate) async fn round(binary: &Path, folder: &Path, load: &Load) -> Result<Round> {
    let (server, client) = start(binary, folder).await?;
    let delivered_per_s = fan_out(&server, &client, load).await?;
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
    let singles_replayed_per_s = per_second(times * load.singles, replays).await?;

    let public = client.create("public", NewLog::default().public()).await?;
    let public_per_s = per_second(load.records, pipeline(&public, load)).await?;
    let (large, large_load) = (client.create("large", NewLog::default()).await?, load.large());
    let large_bytes = large_load.records * large_load.record_bytes as u64;
    let large_bytes_per_s = per_second(large_bytes, pipeline(&large, &large_load)).await?;
    let many_per_s = many_writers(&client, load).await?;
    Ok(Round {
        appends_per_s,
        public_per_s,
        large_bytes_per_s,
        replayed_per_s,
        single_us,
        singles_replayed_per_s,
        many_per_s,
        delivered_per_s,
    })
}

/// Each has a log, and so a journal, of its own.
async fn many_writers(client: &Client, load: &Load) -> Result<f64> {
    let open = async |number| client.create(&format!("many/{number}"), NewLog::default()).await?.writer().await;
    let writers = try_join_all((0..WRITERS).map(open)).await?;
    let tasks = writers.into_iter().map(|writer| {
        let load = load.clone();
        tokio::spawn(async move {
            for index in 0..EACH_WRITES {
                ensure!(writer.append(load.record(index)).await? == index + 1, "a record got another number");
            }
            Ok(())
        })
    });
    per_second(WRITERS * EACH_WRITES, joined(tasks)).await
}

/// Each subscriber has a home and a connection of its own, and has had a first record.
async fn fan_out(server: &Process, client: &Client, load: &Load) -> Result<f64> {
    let (log, homes) = (client.create("followed", NewLog::default()).await?, tempfile::tempdir()?);
    let writer = log.writer().await?;
    writer.append("first").await?;
    let mut tasks = Vec::new();
    for number in 0..SUBSCRIBERS {
        let (home, load) = (homes.path().join(number.to_string()), load.clone());
        std::fs::create_dir(&home)?;
        let parts = client.home().path().read_dir()?.flatten().filter(|part| part.file_name() != "server");
        ensure!(Command::new("cp").arg("-a").args(parts.map(|part| part.path())).arg(&home).status()?.success());
        let query = Query::new().from(1).count(1 + EACH_GETS).follow();
        let mut reader = connect(&home, server)?.log("followed").await?.read(query).await?;
        reader.next().await?;
        tasks.push(tokio::spawn(async move { check_all(reader, &load, EACH_GETS).await }));
    }
    rustix::fs::sync();
    let deliver = async {
        for index in 0..EACH_GETS {
            drop(writer.send(load.record(index)).await?);
        }
        writer.close().await?;
        joined(tasks).await
    };
    per_second(SUBSCRIBERS * EACH_GETS, deliver).await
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
    let client = connect(folder, &server)?;
    client.ping().await?;
    Ok((server, client))
}

pub(crate) fn connect(home: &Path, server: &Process) -> Result<Client> {
    Ok(Client::with(Options::new(Home::at(home)).servers(&server.address).on_notice(drop))?)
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
    check_all(log.read(Query::new()).await?, load, count).await
}

async fn check_all(mut reader: Reader, load: &Load, count: u64) -> Result<()> {
    let mut index = 0;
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
