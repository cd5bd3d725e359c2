//! Redis with `appendfsync always`, under which it syncs before it answers.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use redis::aio::MultiplexedConnection;

use crate::load::{Load, Round, per_second};
use crate::process::Process;
use crate::values::TTL;

const PIPELINE_COMMANDS: u64 = 2000;
const PIPELINES_IN_FLIGHT: usize = 4;
const RANGE_ENTRIES: usize = 10_000;

pub(crate) async fn round(folder: &Path, load: &Load) -> Result<Round> {
    let server = start(folder)?;
    let mut connection = connect(&server).await?;
    let add = |stream: &str, index: u64| {
        let mut command = redis::cmd("XADD");
        command.arg(stream).arg("*").arg("d").arg(load.record(index));
        command
    };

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
    Ok(Round { appends_per_s, replayed_per_s, single_us: load.single_us(append).await?, singles_replayed_per_s: None })
}

/// `SET EX` from many connections, each with one command in flight.
pub(crate) async fn sets_per_second(folder: &Path, load: &Arc<Load>, clients: u64, count: u64) -> Result<f64> {
    let server = start(folder)?;
    let connections = try_join_all((0..clients).map(|_| connect(&server))).await?;
    let set = |(first, mut connection): (u64, MultiplexedConnection)| {
        let load = load.clone();
        tokio::spawn(async move {
            for index in (first..count).step_by(clients as usize) {
                let mut set = redis::cmd("SET");
                set.arg(index).arg(load.record(index)).arg("EX").arg(TTL.as_secs()).exec_async(&mut connection).await?;
            }
            anyhow::Ok(())
        })
    };
    per_second(count, async { try_join_all((0..).zip(connections).map(set)).await?.into_iter().collect() }).await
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
