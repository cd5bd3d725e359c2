//! Redis with `appendfsync always`, under which it syncs before it answers.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use redis::Cmd;
use redis::aio::MultiplexedConnection;

use crate::load::{EACH_WRITES, Load, Round, WRITERS, joined, per_second};
use crate::process::Process;
use crate::values::TTL;

const PIPELINE_COMMANDS: u64 = 2000;
const PIPELINES_IN_FLIGHT: usize = 4;
const RANGE_ENTRIES: usize = 10_000;

pub(crate) async fn round(folder: &Path, load: &Load) -> Result<Round> {
    let server = start(folder)?;
    let mut connection = connect(&server).await?;
    let add = |stream: &str, index: u64| xadd(stream, load.record(index));

    let pipelines = futures::stream::iter((0..load.records).step_by(PIPELINE_COMMANDS as usize)).map(|start| {
        let (mut pipeline, mut connection) = (redis::pipe(), connection.clone());
        for index in start..load.records.min(start + PIPELINE_COMMANDS) {
            pipeline.add_command(add("batched", index));
        }
        async move { anyhow::Ok(pipeline.exec_async(&mut connection).await?) }
    });
    let appends_per_s = per_second(load.records, pipelines.buffered(PIPELINES_IN_FLIGHT).try_collect()).await?;

    let replay = async {
        let (mut from, mut index) = ("-".to_owned(), 0);
        while index < load.records {
            let mut range = redis::cmd("XRANGE");
            range.arg("batched").arg(&from).arg("+").arg("COUNT").arg(RANGE_ENTRIES);
            let entries: Vec<(String, (String, Vec<u8>))> = range.query_async(&mut connection).await?;
            from = format!("({}", entries.last().context("the stream ended early")?.0);
            for (_, (_, data)) in entries {
                load.check(index, &data)?;
                index += 1;
            }
        }
        Ok(())
    };
    let replayed_per_s = per_second(load.records, replay).await?;

    let append = async |index| Ok(add("singles", index).exec_async(&mut connection).await?);
    let single_us = load.single_us(append).await?;
    let own_stream = |load: &Load, index| xadd(&format!("many/{}", index % WRITERS), load.record(index));
    let many_per_s = side_by_side(&server, load, WRITERS, 4 * WRITERS * EACH_WRITES, own_stream).await?;
    Ok(Round { appends_per_s, replayed_per_s, single_us, many_per_s, ..Round::NONE })
}

/// `SET EX` from many connections.
pub(crate) async fn sets_per_second(folder: &Path, load: &Load, clients: u64, count: u64) -> Result<f64> {
    let set =
        |load: &Load, index| redis::cmd("SET").arg(index).arg(load.record(index)).arg("EX").arg(TTL.as_secs()).take();
    side_by_side(&start(folder)?, load, clients, count, set).await
}

/// Commands a second from many connections, each with one in flight.
async fn side_by_side(
    server: &Process,
    load: &Load,
    clients: u64,
    count: u64,
    command: fn(&Load, u64) -> Cmd,
) -> Result<f64> {
    let connections = try_join_all((0..clients).map(|_| connect(server))).await?;
    let send = |(first, mut connection): (u64, MultiplexedConnection)| {
        let load = load.clone();
        tokio::spawn(async move {
            for index in (first..count).step_by(clients as usize) {
                command(&load, index).exec_async(&mut connection).await?;
            }
            Ok(())
        })
    };
    per_second(count, joined((0..).zip(connections).map(send))).await
}

fn xadd(stream: &str, record: &[u8]) -> Cmd {
    redis::cmd("XADD").arg(stream).arg("*").arg("d").arg(record).take()
}

fn start(folder: &Path) -> Result<Process> {
    Process::start(Command::new("redis-server"), |command, port| {
        command.args(["--bind", "127.0.0.1", "--port", port, "--appendonly", "yes", "--appendfsync", "always"]);
        // Snapshots and rewrites would only slow it down.
        command.args(["--save", "", "--auto-aof-rewrite-percentage", "0", "--dir"]).arg(folder);
    })
}

async fn connect(server: &Process) -> Result<MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let client = redis::Client::open(format!("redis://{}", server.address))?;
    Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
}
