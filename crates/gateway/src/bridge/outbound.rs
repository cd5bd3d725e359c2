//! From logs to topics. A cursor moves past a record only once the broker has acknowledged it.

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use rumqttc::{AsyncClient, PublishOptions};
use vinelog_client::{Error, Query, Reader, Record, Result};

use super::Bridge;
use super::broker::Connection;
use crate::aggregate::Summary;
use crate::digest;

/// So many can be published twice after a crash. Mosquitto takes no more at once by default.
const MAX_IN_FLIGHT: usize = 20;

/// Runs one connection, until it fails or the bridge stops.
pub(super) async fn session(bridge: &Bridge<'_>, is_up: impl FnOnce()) -> Result<()> {
    let (broker, mut readers) = (&bridge.settings.broker, Vec::new());
    for (log, topic) in &bridge.settings.outputs {
        let cursor = format!("mqtt {}", digest(&[broker.key().as_bytes(), topic.as_bytes()]));
        readers.push((bridge.client.read(log, Query::new().follow().cursor(cursor)).await?, topic));
    }
    let client_id = match &bridge.settings.client_id {
        Some(id) if bridge.settings.filters.is_empty() => id.clone(),
        Some(id) => format!("{id}out"),
        None => format!("vinelog{}", hex::encode(vinelog_core::random::<8>())),
    };
    let Connection { mqtt, mut events, .. } = broker.connect(&client_id, false).await?;
    is_up();
    let poll = async {
        loop {
            if let Err(error) = events.poll().await {
                return broker.failed(error);
            }
        }
    };
    tokio::select! {
        biased;
        error = poll => Err(error),
        ended = try_join_all(readers.into_iter().map(|(reader, topic)| publish(bridge, &mqtt, reader, topic))) => ended.map(drop),
    }
}

async fn publish(bridge: &Bridge<'_>, mqtt: &AsyncClient, mut reader: Reader, topic: &str) -> Result<()> {
    let (broker, max_age) = (&bridge.settings.broker, bridge.settings.max_age);
    loop {
        let mut next = tokio::select! {
            biased;
            () = bridge.stopped() => return Ok(()),
            next = reader.next() => match next {
                Err(missed @ Error::Trimmed { .. }) => {
                    tracing::warn!(topic, "{missed}");
                    None
                }
                next => next?,
            },
        };
        let oldest = max_age.and_then(|age| Timestamp::now().checked_sub(SignedDuration::try_from(age).ok()?).ok());
        let (mut sent, mut skipped) = (Vec::new(), Vec::new());
        while let Some(record) = next {
            if oldest.is_some_and(|oldest| is_before(&record, oldest)) {
                skipped.push(record);
            } else {
                let publish = mqtt.publish_tracked(topic.to_owned(), record.data, PublishOptions::at_least_once());
                sent.push(publish.await.map_err(|error| broker.lost(error))?);
            }
            next = (sent.len() < MAX_IN_FLIGHT).then(|| reader.next_ready()).flatten();
        }
        if let Some((first, last)) = skipped.first().zip(skipped.last()) {
            let (log, count) = (first.log.name().as_str(), skipped.len());
            tracing::warn!(
                log,
                topic,
                count,
                first = first.n,
                last = last.n,
                "skipped commands that are older than --max-age"
            );
            bridge.count("too_old", count);
        }
        for notice in sent {
            notice.wait_completion_async().await.map_err(|error| broker.lost(error))?;
            bridge.count("published", 1);
        }
        reader.commit().await?;
    }
}

/// An aggregate's result has the time at which its window starts, and is new when that ends.
fn is_before(record: &Record, time: Timestamp) -> bool {
    let is_recent = |result: Summary| result.start == record.time() && result.end >= time;
    record.time() < time && !serde_json::from_slice(&record.data).is_ok_and(is_recent)
}
