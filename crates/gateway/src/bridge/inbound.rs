//! From topics to logs. A message is acknowledged to the broker only once it is synced, and in the order of arrival.
//!
//! Receiving, appending and acknowledging go on side by side, so that many messages share a sync.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use rumqttc::{AsyncClient, Event, EventLoop, ManualAck, Packet, Publish, QoS, SubscribeReasonCode};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use vinelog_client::limits::MAX_RECORD_BYTES;
use vinelog_client::{Ack, Backoff, Error, ErrorKind, Query, Result};

use super::broker::Connection;
use super::echoes::Echoes;
use super::{Bridge, topics};
use crate::digest;
use crate::files::{load, lock_alone, save};
use crate::writers::Open;

/// What has been received and not yet given to a writer. Beyond that, the broker has to wait.
const MAX_WAITING_BYTES: usize = 16 << 20;
const OVERHEAD_BYTES: usize = 256;
const MAX_UNACKNOWLEDGED: usize = 1 << 16;
/// How far back a retained message is looked for, if the log has had all that was published since.
const RETAINED_DEPTH: i64 = 1000;
const A_LOG: &str = "a topic's log";
/// No bridge subscribes to this, so that unsubscribing changes nothing.
const NO_FILTER: &str = "vinelog/no/such/filter";

/// A session with the broker, which one process has at a time.
pub(super) struct Inbound<'a> {
    bridge: &'a Bridge<'a>,
    client_id: String,
    file: PathBuf,
    _sole: File,
}

/// What the session may be subscribed to.
#[derive(Default, Serialize, Deserialize)]
struct Subscriptions {
    filters: Vec<String>,
}

type Received = (Publish, OwnedSemaphorePermit);
type Appended = (Option<Ack>, Option<ManualAck>);

impl<'a> Inbound<'a> {
    pub(super) fn open(bridge: &'a Bridge<'a>) -> Result<Self> {
        let (home, settings) = (bridge.client.home(), bridge.settings);
        // Every broker must take up to 23 letters and digits.
        let own = format!("vinelog{:.16}", digest(&[&home.public_key()?.0]));
        let client_id = settings.client_id.clone().unwrap_or(own);
        let file =
            home.path().join("bridge/sessions").join(digest(&[settings.broker.key().as_bytes(), client_id.as_bytes()]));
        let hint = "hint: give one bridge all --in filters, or give this one a --client-id of its own";
        let _sole =
            lock_alone(&file.with_extension("lock"), || format!("another bridge has the session {client_id}\n{hint}"))?;
        Ok(Self { bridge, client_id, file, _sole })
    }

    /// Runs one connection, until it fails or the bridge stops.
    pub(super) async fn session(&self, is_up: impl FnOnce()) -> Result<()> {
        let broker = &self.bridge.settings.broker;
        let Connection { mqtt, events, is_resumed } = broker.connect(&self.client_id, true).await?;
        self.bridge.health.set(A_LOG, None);
        let (receive, received) = mpsc::unbounded_channel();
        let (append, appended) = mpsc::channel(MAX_UNACKNOWLEDGED);
        let work = async {
            let subscribe = async { self.subscribe(&mqtt, is_resumed).await.map(|()| is_up()) };
            tokio::try_join!(
                subscribe,
                self.append(&mqtt, received, append, is_resumed),
                self.acknowledge(&mqtt, appended)
            )?;
            // The answer shows that the broker has every acknowledgement, so that the next start gets nothing twice.
            self.unsubscribe(&mqtt, NO_FILTER).await
        };
        tokio::select! {
            biased;
            error = self.receive(events, receive) => Err(error),
            outcome = work => outcome,
        }
    }

    /// It subscribes on each connection, since a session that the broker kept may be one that never came that far.
    async fn subscribe(&self, mqtt: &AsyncClient, is_resumed: bool) -> Result<()> {
        let (broker, filters) = (&self.bridge.settings.broker, &self.bridge.settings.filters);
        let known: Subscriptions = load(&self.file)?.unwrap_or_default();
        for old in known.filters.iter().filter(|old| !filters.contains(old)) {
            self.unsubscribe(mqtt, old).await?;
            tracing::warn!(
                filter = old,
                "unsubscribed from a filter that is no longer given; the broker keeps nothing more for it"
            );
        }
        if known.filters != *filters {
            tokio::task::block_in_place(|| save(&self.file, &Subscriptions { filters: filters.clone() }))?;
        }
        if !is_resumed && !known.filters.is_empty() {
            tracing::warn!("the broker has not kept the session, so what was published meanwhile is lost");
        }
        for filter in filters {
            let asked =
                mqtt.subscribe_tracked(filter.as_str(), QoS::AtLeastOnce).await.map_err(|error| broker.lost(error))?;
            match asked.wait_async().await.map_err(|error| broker.lost(error))?.return_codes[..] {
                [SubscribeReasonCode::Success(QoS::AtMostOnce)] => {
                    tracing::warn!(
                        filter,
                        "the broker grants only QoS 0, so it keeps nothing while the bridge is away"
                    );
                }
                [SubscribeReasonCode::Success(_)] => {}
                _ => return Err(Error::NotAllowed(format!("the broker refuses a subscription to {filter:?}"))),
            }
        }
        Ok(())
    }

    async fn unsubscribe(&self, mqtt: &AsyncClient, filter: &str) -> Result<()> {
        let broker = &self.bridge.settings.broker;
        let asked = mqtt.unsubscribe_tracked(filter).await.map_err(|error| broker.lost(error))?;
        asked.wait_completion_async().await.map_err(|error| broker.lost(error))
    }

    async fn receive(&self, mut events: EventLoop, received: mpsc::UnboundedSender<Received>) -> Error {
        let room = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::Publish(message))) => {
                    let bytes = (OVERHEAD_BYTES + message.topic.len() + message.payload.len()).min(MAX_WAITING_BYTES);
                    let room = room.clone().acquire_many_owned(bytes as u32).await.expect("it is never closed");
                    // One that comes while the bridge stops is not acknowledged, and so comes again.
                    let _ = received.send((message, room));
                }
                Ok(_) => {}
                Err(error) => return self.bridge.settings.broker.failed(error),
            }
        }
    }

    async fn append(
        &self,
        mqtt: &AsyncClient,
        mut received: mpsc::UnboundedReceiver<Received>,
        appended: mpsc::Sender<Appended>,
        is_resumed: bool,
    ) -> Result<()> {
        let Bridge { client, settings, .. } = self.bridge;
        let (mut echoes, mut stopped) =
            (Echoes::of(client.home(), &settings.broker), std::pin::pin!(self.bridge.stopped()));
        loop {
            let next = tokio::select! {
                biased;
                () = &mut stopped, if !received.is_closed() => {
                    received.close();
                    continue;
                }
                next = received.recv() => next,
            };
            let Some((message, _room)) = next else { return Ok(()) };
            let topic = String::from_utf8_lossy(&message.topic);
            let ack = if echoes.is_published(&topic) {
                self.bridge.count("echo", 1);
                None
            } else if message.payload.len() > MAX_RECORD_BYTES {
                tracing::error!(
                    topic = &*topic,
                    bytes = message.payload.len(),
                    "dropped a message that is longer than 1 MiB"
                );
                self.bridge.count("too_long", 1);
                None
            } else {
                self.append_patiently(&topic, &message, is_resumed).await?
            };
            let _ = appended.send((ack, mqtt.prepare_ack(&message))).await;
        }
    }

    /// A new topic needs a server, and a full journal needs room. Meanwhile, later messages wait.
    async fn append_patiently(&self, topic: &str, message: &Publish, is_resumed: bool) -> Result<Option<Ack>> {
        let (Bridge { client, settings, writers, health, .. }, mut backoff) = (self.bridge, None::<Backoff>);
        loop {
            let attempt = async {
                let open =
                    writers.get(topic, || topics::log_of(client, &settings.prefix, topic, settings.keep)).await?;
                if message.retain && is_repeat(&open, message, is_resumed).await? {
                    self.bridge.count("retained_again", 1);
                    return Ok(None);
                }
                open.writer.send(&message.payload).await.map(Some)
            };
            match attempt.await {
                // A log that is not found was deleted just now, and the topic gets a new one.
                Err(error) if is_passing(&error) || error.kind() == ErrorKind::NotFound => {
                    health.set(A_LOG, Some(error.first_line()));
                    tokio::select! {
                        () = tokio::time::sleep(backoff.get_or_insert_default().pause()) => {}
                        () = self.bridge.stopped() => return Err(Error::TryLater(error.first_line())),
                    }
                }
                outcome => return outcome.inspect(|_| backoff.iter().for_each(|_| health.set(A_LOG, None))),
            }
        }
    }

    async fn acknowledge(&self, mqtt: &AsyncClient, mut appended: mpsc::Receiver<Appended>) -> Result<()> {
        let logged = self.bridge.messages.get_or_create_owned(&[("fate", "logged")]);
        while let Some((ack, reply)) = appended.recv().await {
            if let Some(ack) = ack {
                match self.bridge.writers.settled(ack).await {
                    // The broker sends the message again, and the topic gets a new log.
                    Err(deleted @ Error::NotFound(_)) => return Err(Error::TryLater(deleted.first_line())),
                    outcome => outcome?,
                };
                logged.inc();
            }
            if let Some(reply) = reply {
                mqtt.try_manual_ack(reply).map_err(|error| self.bridge.settings.broker.lost(error))?;
            }
        }
        Ok(())
    }
}

fn is_passing(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::TryLater | ErrorKind::Journaled | ErrorKind::Unknown)
}

/// Whether a retained message is in its log already. Without a server, it is taken to be if the session had it before.
async fn is_repeat(open: &Open, message: &Publish, is_resumed: bool) -> Result<bool> {
    let by_the_session = is_resumed && !message.dup;
    if !open.writer.is_online() {
        return Ok(by_the_session);
    }
    match is_logged(open, message, is_resumed).await {
        Err(error) if is_passing(&error) => Ok(by_the_session),
        found => found,
    }
}

async fn is_logged(open: &Open, message: &Publish, is_resumed: bool) -> Result<bool> {
    open.writer.flush().await?;
    let is_newest = copies(open, message, 1).await? > 0;
    if is_newest || !is_resumed {
        return Ok(is_newest);
    }
    // The session keeps no message of QoS 0, so a state that comes and goes may have come back while the bridge was away.
    let most = if message.qos == QoS::AtMostOnce { 1 } else { u64::MAX };
    Ok((1..=most).contains(&copies(open, message, RETAINED_DEPTH).await?))
}

/// How many of the newest `depth` records are this message.
async fn copies(open: &Open, message: &Publish, depth: i64) -> Result<u64> {
    let (mut reader, mut count) = (open.log.read(Query::new().from(-depth)).await?, 0);
    loop {
        match reader.next().await {
            Ok(Some(record)) => count += u64::from(record.data == message.payload),
            Err(Error::Trimmed { .. }) => {}
            end => return end.map(|_| count),
        }
    }
}
