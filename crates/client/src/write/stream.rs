//! The stream on which batches go out and acknowledgements come back.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::Streaming;
use vinelog_proto::v1;

use crate::Log;
use crate::journal::Outgoing;
use crate::link::{ANSWER_TIMEOUT, Channel, Failure};
use crate::route::Whom;

/// A batch gets time to cross a link as slow as this.
const SLOWEST_BYTES_PER_SECOND: u64 = 16_000;

pub(super) struct AppendStream {
    log: Log,
    id: Bytes,
    channel: Channel,
    /// The journal's window bounds it.
    batches: mpsc::UnboundedSender<v1::Batch>,
    acks: Streaming<v1::Ack>,
    /// When the oldest batch in flight became the oldest.
    awaited_since: Option<Instant>,
}

impl AppendStream {
    pub(super) async fn open(log: &Log) -> Result<Self, Failure> {
        let mut tour = log.client().tour(Whom::Log(log));
        loop {
            let (channel, (batches, mut queue)) = (tour.next().await?, mpsc::unbounded_channel());
            let mut writes = channel.writes();
            let request = writes.append(futures::stream::poll_fn(move |context| queue.poll_recv(context)));
            match log.link().wait(&channel, ANSWER_TIMEOUT, request).await.map(tonic::Response::into_inner) {
                Ok(acks) => {
                    return Ok(Self {
                        log: log.clone(),
                        id: log.wire_id(),
                        channel,
                        batches,
                        acks,
                        awaited_since: None,
                    });
                }
                Err(failure) => tour.note(failure)?,
            }
        }
    }

    /// If the stream has ended, [`Self::ack`] says why.
    pub(super) fn send(&self, outgoing: Vec<Outgoing>) {
        for Outgoing { records, checkpoint } in outgoing {
            let batch = v1::Batch {
                log: self.id.clone(),
                records: records.bytes().clone(),
                checkpoint: Some(checkpoint.into()),
            };
            let _ = self.batches.send(batch);
        }
    }

    /// Waits for the acknowledgement of the oldest batch, which ends at `size`. Cancelling this loses nothing.
    pub(super) async fn ack(&mut self, size: u64, bytes: u64) -> Result<(), Failure> {
        let allowed = ANSWER_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        let since = *self.awaited_since.get_or_insert_with(Instant::now);
        let ack = self.log.link().wait_since(&self.channel, since, allowed, self.acks.message()).await?;
        self.awaited_since = None;
        match ack {
            Some(ack) if ack.size == size => Ok(()),
            _ => Err(Failure::Lost(self.channel.lost("it did not acknowledge the batch"))),
        }
    }

    /// Waits, while nothing is in flight, for the stream to end.
    pub(super) async fn ended(&mut self) -> Failure {
        let _ = self.acks.message().await;
        Failure::Lost(self.channel.lost("the connection broke"))
    }
}
