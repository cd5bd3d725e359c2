//! NATS JetStream with file storage and its defaults, under which it acknowledges without syncing.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, stream};
use futures::StreamExt;

use crate::load::{Load, Round, per_second};
use crate::process::Process;

/// The client allows 5,000 by default.
const IN_FLIGHT: usize = 4000;
const PULL_MESSAGES: usize = 50_000;

pub(crate) async fn round(folder: &Path, load: &Load) -> Result<Round> {
    let server = Process::start(Command::new("nats-server"), |command, port| {
        command.args(["--addr", "127.0.0.1", "--port", port, "--jetstream", "--store_dir"]).arg(folder);
    })?;
    let options = async_nats::ConnectOptions::new().subscription_capacity(4 * PULL_MESSAGES);
    let context = jetstream::new(options.connect(&server.address).await?);
    let config = |name: &str| stream::Config { name: name.to_owned(), ..stream::Config::default() };
    let batched = context.create_stream(config("batched")).await?;
    context.create_stream(config("singles")).await?;

    let pipeline = async {
        let mut acks = VecDeque::new();
        for index in 0..load.records {
            acks.push_back(context.publish("batched", load.shared_record(index)).await?);
            let kept = if index + 1 == load.records { 0 } else { IN_FLIGHT };
            for ack in acks.drain(..acks.len().saturating_sub(kept)) {
                ack.await?;
            }
        }
        Ok(())
    };
    let appends_per_s = per_second(load.records, pipeline).await?;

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
