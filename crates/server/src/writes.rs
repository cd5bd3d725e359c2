//! The service that creates, deletes and appends to logs.

use std::sync::Arc;

use borsh::BorshDeserialize;
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use tokio::sync::oneshot;
use tonic::{Request, Response, Status, Streaming};
use vinelog_core::{Deletion, Descriptor, Leaves, MAIN_REGISTRY};
use vinelog_proto::v1::writes_server::Writes;
use vinelog_proto::v1::{self, Reason};
use vinelog_store::{CheckedBatch, StoreError};

use crate::logs::{Replies, Reply};
use crate::node::{Node, Peer, blocking};
use crate::refusal::{invalid, refuse};

/// A stream is not read while this many of its batches await their acknowledgement.
const MAX_UNACKNOWLEDGED: usize = 256;
/// What a staged batch costs besides its records.
const BATCH_OVERHEAD_BYTES: usize = 1024;
const MAX_DESCRIPTOR_BYTES: usize = 24 << 10;

pub(crate) struct WritesService(pub(crate) Arc<Node>);

#[tonic::async_trait]
impl Writes for WritesService {
    type AppendStream = Replies<v1::Ack>;

    async fn create(&self, request: Request<v1::CreateRequest>) -> Reply<v1::Done> {
        let descriptor = request.into_inner().descriptor;
        if descriptor.len() > MAX_DESCRIPTOR_BYTES {
            return Err(invalid("the descriptor is longer than 24 KiB"));
        }
        let log = Descriptor::try_from_slice(&descriptor).map_err(invalid)?.verify().map_err(refuse)?;
        if log.metadata().owner != self.0.founder {
            return Err(Reason::NotAllowed.status("only the network's founder may own logs"));
        }
        if !log.name().is_in(MAIN_REGISTRY) {
            return Err(invalid(format!("{} is not in the registry {MAIN_REGISTRY}", log.name())));
        }
        let node = self.0.clone();
        blocking(move || node.create(&log)).await.map(|()| Response::new(v1::Done {}))
    }

    async fn delete(&self, request: Request<v1::DeleteRequest>) -> Reply<v1::Done> {
        let (peer, request) = Peer::of(request);
        let deletion = Deletion::try_from_slice(&request.deletion).map_err(invalid)?;
        if !deletion.is_by(&self.0.log(&deletion.log.0, &peer)?.owner()) {
            return Err(Reason::NotAllowed.status("the log's owner did not sign the deletion"));
        }
        let node = self.0.clone();
        blocking(move || node.delete(deletion)).await.map(|()| Response::new(v1::Done {}))
    }

    async fn append(&self, request: Request<Streaming<v1::Batch>>) -> Reply<Self::AppendStream> {
        let (node, (peer, mut batches)) = (self.0.clone(), Peer::of(request));
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            let mut acks = FuturesOrdered::new();
            let end = loop {
                let next = tokio::select! {
                    biased;
                    Some(ack) = acks.next() => Next::Ack(ack),
                    batch = batches.message(), if acks.len() < MAX_UNACKNOWLEDGED => Next::Batch(batch),
                };
                match next {
                    Next::Ack(ack) => yield ack?,
                    Next::Batch(Ok(Some(batch))) => match stage(node.clone(), &peer, batch).await {
                        Ok(ack) => acks.push_back(ack),
                        Err(refusal) => break Err(refusal),
                    },
                    Next::Batch(end) => break end.map(drop),
                }
            };
            while let Some(ack) = acks.next().await {
                yield ack?;
            }
            end?;
        })))
    }
}

enum Next {
    Ack(Result<v1::Ack, Status>),
    Batch(Result<Option<v1::Batch>, Status>),
}

/// Checks a batch and hands it to the commit thread. The inner future completes when the batch is durable.
async fn stage(
    node: Arc<Node>,
    peer: &Peer,
    batch: v1::Batch,
) -> Result<impl Future<Output = Result<v1::Ack, Status>> + use<>, Status> {
    let log = node.log(&batch.log, peer)?;
    let (id, cost) = (log.id(), batch.records.len() + BATCH_OVERHEAD_BYTES);
    let checkpoint = batch.checkpoint.unwrap_or_default().parse().map_err(refuse)?;
    let checked = Leaves::parse(batch.records).and_then(|leaves| CheckedBatch::new(log, leaves, checkpoint));
    let checked = checked.map_err(refuse)?;

    let room = node.staged_bytes.clone().acquire_many_owned(cost as u32).await;
    let (sender, outcome) = oneshot::channel();
    let announcer = node.clone();
    let done = move |result: Result<(), StoreError>| {
        let grew = result.is_ok();
        let _ = sender.send(result);
        drop(room);
        if grew {
            announcer.announce(id);
        }
    };
    node.store.stage(checked, node.age_ms(), done).map_err(|error| node.refuse_for(&id, error))?;
    node.commit_due.raise();
    Ok(async move {
        let outcome = outcome.await.map_err(|_| Reason::Failed.status("the server is stopping"))?;
        outcome.map(|()| v1::Ack { size: checkpoint.checkpoint.size }).map_err(|error| node.refuse_for(&id, error))
    })
}
