//! NATS JetStream with file storage and its defaults, under which it acknowledges without syncing.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, stream};
use futures::StreamExt;

use crate::load::{EACH_GETS, Load, Round, SUBSCRIBERS, joined, per_second};
use crate::process::Process;

/// The client allows 5,000 by default.
const IN_FLIGHT: usize = 4000;
const PULL_MESSAGES: usize = 50_000;
const FOLLOWER_PULL_MESSAGES: usize = 5000;
/// Beside a thousand consumers, an acknowledgement can take longer than the default of 5 s.
const ACK_TIMEOUT: Duration = Duration::from_secs(120);
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) async fn round(folder: &Path, load: &Load) -> Result<Round> {
    let server = start(folder)?;
    let options = async_nats::ConnectOptions::new().subscription_capacity(4 * PULL_MESSAGES);
    let mut context = jetstream::new(options.connect(&server.address).await?);
    context.set_timeout(ACK_TIMEOUT);
    let config = |name: &str| stream::Config { name: name.to_owned(), ..stream::Config::default() };
    let batched = context.create_stream(config("batched")).await?;
    context.create_stream(config("singles")).await?;

    context.create_stream(config("followed")).await?;

    let appends_per_s = per_second(load.records, pipeline(&context, "batched", load)).await?;

    let replay = async { check_all(subscribe(&batched, PULL_MESSAGES).await?, load, load.records).await };
    let replayed_per_s = per_second(load.records, replay).await?;

    let append = async |index| Ok(context.publish("singles", load.shared_record(index)).await?.await.map(drop)?);
    let single_us = load.single_us(append).await?;

    let (mut tasks, few) = (Vec::new(), load.only(EACH_GETS));
    for _ in 0..SUBSCRIBERS {
        let stream = jetstream::new(async_nats::connect(&server.address).await?).get_stream("followed").await?;
        let (messages, few) = (subscribe(&stream, FOLLOWER_PULL_MESSAGES).await?, few.clone());
        tasks.push(tokio::spawn(async move { check_all(messages, &few, EACH_GETS).await }));
    }
    let deliver = async { pipeline(&context, "followed", &few).await.and(joined(tasks).await) };
    let delivered_per_s = per_second(SUBSCRIBERS * EACH_GETS, deliver).await?;
    Ok(Round { appends_per_s, replayed_per_s, single_us, delivered_per_s, ..Round::NONE })
}

async fn subscribe(stream: &stream::Stream, pull_messages: usize) -> Result<pull::Stream> {
    let config = pull::Config { ack_policy: AckPolicy::None, memory_storage: true, ..Default::default() };
    Ok(stream.create_consumer(config).await?.stream().max_messages_per_batch(pull_messages).messages().await?)
}

async fn check_all(mut messages: pull::Stream, load: &Load, count: u64) -> Result<()> {
    for index in 0..count {
        let message = messages.next().await.context("the stream ended early")?.map_err(|error| anyhow!(error))?;
        load.check(index, &message.payload)?;
    }
    Ok(())
}

pub(crate) fn start(folder: &Path) -> Result<Process> {
    Process::start(Command::new("nats-server"), |command, port| {
        command.args(["--addr", "127.0.0.1", "--port", port, "--jetstream", "--store_dir"]).arg(folder);
    })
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
    let context = jetstream::new(async_nats::connect(&servers[leader].address).await?);
    per_second(load.records, pipeline(&context, "batched", load)).await
}

async fn pipeline(context: &jetstream::Context, stream: &'static str, load: &Load) -> Result<()> {
    let mut acks = VecDeque::new();
    for index in 0..load.records {
        acks.push_back(context.publish(stream, load.shared_record(index)).await?);
        let kept = if index + 1 == load.records { 0 } else { IN_FLIGHT };
        for ack in acks.drain(..acks.len().saturating_sub(kept)) {
            ack.await?;
        }
    }
    Ok(())
}
