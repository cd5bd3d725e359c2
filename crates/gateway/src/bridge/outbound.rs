//! From a log to a topic. A cursor moves past a record only once the broker has acknowledged it.

use std::cell::Cell;

use jiff::{SignedDuration, Timestamp};
use rumqttc::{AsyncClient, PublishOptions};
use vinelog_client::{Error, Query, Reader, Record, Result};

use super::Bridge;
use super::broker::Connection;
use crate::aggregate::Summary;
use crate::digest;

/// So many can be published twice after a crash. Mosquitto takes no more at once by default.
const MAX_IN_FLIGHT: usize = 20;
/// A broker can refuse a message only by ending the connection. One that ends this many in a row is given up.
const MAX_STRIKES: u32 = 5;

/// One `--out`, with a connection of its own.
pub(super) struct Outbound<'a> {
    bridge: &'a Bridge<'a>,
    log: &'a str,
    topic: &'a str,
    client_id: String,
    /// How many more records go one at a time, since a connection ended while some were under way.
    singly: Cell<usize>,
    /// How many connections in a row have ended while one record alone was.
    strikes: Cell<u32>,
}

impl<'a> Outbound<'a> {
    pub(super) fn new(bridge: &'a Bridge<'a>, index: usize) -> Self {
        let (settings, (log, topic)) = (bridge.settings, &bridge.settings.outputs[index]);
        let client_id = match &settings.client_id {
            Some(id) if settings.filters.is_empty() && index == 0 => id.clone(),
            Some(id) => format!("{id}out{index}"),
            None => format!("vinelog{}", hex::encode(vinelog_core::random::<8>())),
        };
        Self { bridge, log, topic, client_id, singly: Cell::new(0), strikes: Cell::new(0) }
    }

    /// Runs one connection, until it fails or the bridge stops.
    pub(super) async fn session(&self, is_up: impl FnOnce()) -> Result<()> {
        let broker = &self.bridge.settings.broker;
        let cursor = format!("mqtt {}", digest(&[broker.key().as_bytes(), self.topic.as_bytes()]));
        let mut reader = self.bridge.client.read(self.log, Query::new().follow().cursor(cursor)).await?;
        let Connection { mqtt, mut events, .. } = broker.connect(&self.client_id, false).await?;
        is_up();
        let mut lost = std::pin::pin!(async {
            loop {
                if let Err(error) = events.poll().await {
                    return broker.failed(error);
                }
            }
        });
        loop {
            let records = tokio::select! {
                biased;
                () = self.bridge.stopped() => return Ok(()),
                error = &mut lost => return Err(error),
                records = self.next_fresh(&mut reader) => records?,
            };
            let (count, is_alone) = (records.len(), self.singly.get() > 0);
            let outcome = tokio::select! {
                biased;
                outcome = self.publish(&mqtt, records) => outcome,
                error = &mut lost => Err(error),
            };
            if outcome.is_err() {
                self.strikes.set(self.strikes.get() + u32::from(is_alone));
                self.singly.set(MAX_IN_FLIGHT);
                return outcome;
            }
            self.strikes.set(0);
            self.singly.set(self.singly.get().saturating_sub(count));
            reader.commit().await?;
        }
    }

    /// The next records that are to be published, which may be none.
    async fn next_fresh(&self, reader: &mut Reader) -> Result<Vec<Record>> {
        let (topic, most) = (self.topic, if self.singly.get() > 0 { 1 } else { MAX_IN_FLIGHT });
        let mut next = match reader.next().await {
            Err(missed @ Error::Trimmed { .. }) => {
                tracing::warn!(topic, "{missed}");
                None
            }
            next => next?,
        };
        if let Some(record) = next.take_if(|_| self.strikes.get() >= MAX_STRIKES) {
            let (log, bytes) = (record.log.name().as_str(), record.data.len());
            tracing::error!(
                log,
                topic,
                n = record.n,
                bytes,
                "skipped a record at which the broker keeps ending the connection"
            );
            self.bridge.count("refused", 1);
        }
        let age = self.bridge.settings.max_age.and_then(|age| SignedDuration::try_from(age).ok());
        let (oldest, mut fresh, mut old) =
            (age.and_then(|age| Timestamp::now().checked_sub(age).ok()), Vec::new(), Vec::new());
        while let Some(record) = next {
            if oldest.is_some_and(|oldest| is_before(&record, oldest)) { &mut old } else { &mut fresh }.push(record);
            next = (fresh.len() < most).then(|| reader.next_ready()).flatten();
        }
        if let Some((first, last)) = old.first().zip(old.last()) {
            let (log, count) = (first.log.name().as_str(), old.len());
            tracing::warn!(
                log,
                topic,
                count,
                first = first.n,
                last = last.n,
                "skipped commands that are older than --max-age"
            );
            self.bridge.count("too_old", count);
            self.strikes.set(0);
        }
        Ok(fresh)
    }

    async fn publish(&self, mqtt: &AsyncClient, records: Vec<Record>) -> Result<()> {
        let (broker, mut sent) = (&self.bridge.settings.broker, Vec::new());
        for record in records {
            let publish = mqtt.publish_tracked(self.topic.to_owned(), record.data, PublishOptions::at_least_once());
            sent.push(publish.await.map_err(|error| broker.lost(error))?);
        }
        for notice in sent {
            notice.wait_completion_async().await.map_err(|error| broker.lost(error))?;
            self.bridge.count("published", 1);
        }
        Ok(())
    }
}

/// An aggregate's result has the time at which its window starts, and is new when that ends.
fn is_before(record: &Record, time: Timestamp) -> bool {
    let is_recent = |result: Summary| result.start == record.time() && result.end >= time;
    record.time() < time && !serde_json::from_slice(&record.data).is_ok_and(is_recent)
}
