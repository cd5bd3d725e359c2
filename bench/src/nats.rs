//! NATS JetStream with file storage and its defaults, under which it acknowledges without syncing.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, stream};
use futures::StreamExt;

use crate::load::{Load, Round, per_second};
use crate::process::Process;

/// The client allows 5,000 by default.
const IN_FLIGHT: usize = 4000;
const PULL_MESSAGES: usize = 50_000;
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) async fn round(folder: &Path, load: &Load) -> Result<Round> {
    let server = Process::start(Command::new("nats-server"), |command, port| {
        command.args(["--addr", "127.0.0.1", "--port", port, "--jetstream", "--store_dir"]).arg(folder);
    })?;
    let options = async_nats::ConnectOptions::new().subscription_capacity(4 * PULL_MESSAGES);
    let context = jetstream::new(options.connect(&server.address).await?);
    let config = |name: &str| stream::Config { name: name.to_owned(), ..stream::Config::default() };
    let batched = context.create_stream(config("batched")).await?;
    context.create_stream(config("singles")).await?;

    let appends_per_s = per_second(load.records, pipeline(&context, load)).await?;

    let replay = async {
        let consumer =
            batched.create_consumer(pull::Config { ack_policy: AckPolicy::None, ..Default::default() }).await?;
        let mut messages = consumer.stream().max_messages_per_batch(PULL_MESSAGES).messages().await?;
        for index in 0..load.records {
            let message = messages.next().await.context("the stream ended early")?.map_err(|error| anyhow!(error))?;
            load.check(index, &message.payload)?;
        }
        Ok(())
    };
    let replayed_per_s = per_second(load.records, replay).await?;

    let append = async |index| Ok(context.publish("singles", load.shared_record(index)).await?.await.map(drop)?);
    Ok(Round { appends_per_s, replayed_per_s, single_us: load.single_us(append).await?, singles_replayed_per_s: None })
}

/// Pipelined appends a second to a stream with three replicas, through the server that leads it.
pub(crate) async fn replicated(folder: &Path, load: &Load) -> Result<f64> {
    let free = || Ok(format!("nats://{}", crate::process::free_address()?));
    let routes = (0..3).map(|_| free()).collect::<Result<Vec<String>>>()?;
    let start = |(number, route): (usize, &String)| {
        Process::start(Command::new("nats-server"), |command, port| {
            command.args([
                "--addr",
                "127.0.0.1",
                "--port",
                port,
                "--name",
                &number.to_string(),
                "--cluster_name",
                "bench",
            ]);
            command
                .args(["--cluster", route, "--routes", &routes.join(","), "--jetstream", "--store_dir"])
                .arg(folder.join(number.to_string()));
        })
    };
    let servers = routes.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
    let (any, started) = (jetstream::new(async_nats::connect(&servers[0].address).await?), Instant::now());
    let config = stream::Config { name: "batched".to_owned(), num_replicas: 3, ..stream::Config::default() };
    let leader = loop {
        let made = any.create_stream(config.clone()).await.ok();
        if let Some(leader) =
            made.and_then(|made| made.cached_info().cluster.as_ref()?.leader.as_ref()?.parse::<usize>().ok())
        {
            break leader;
        }
        ensure!(started.elapsed() < CLUSTER_TIMEOUT, "the cluster did not form");
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    per_second(load.records, pipeline(&jetstream::new(async_nats::connect(&servers[leader].address).await?), load))
        .await
}

async fn pipeline(context: &jetstream::Context, load: &Load) -> Result<()> {
    let mut acks = VecDeque::new();
    for index in 0..load.records {
        acks.push_back(context.publish("batched", load.shared_record(index)).await?);
        let kept = if index + 1 == load.records { 0 } else { IN_FLIGHT };
        for ack in acks.drain(..acks.len().saturating_sub(kept)) {
            ack.await?;
        }
    }
    Ok(())
}
