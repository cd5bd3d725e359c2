//! The service that appends to logs.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use tokio::sync::oneshot;
use tonic::{Request, Response, Status, Streaming};
use vinelog_core::Leaves;
use vinelog_proto::v1::writes_server::Writes;
use vinelog_proto::v1::{self, Reason};
use vinelog_store::{CheckedBatch, StoreError};

use crate::access::{Peer, Right};
use crate::logs::{Replies, Reply};
use crate::node::Node;
use crate::refusal::refuse;

/// A stream is not read while this many of its batches await their acknowledgement.
const MAX_UNACKNOWLEDGED: usize = 256;
/// What a staged batch costs besides its records.
const BATCH_OVERHEAD_BYTES: usize = 1024;

pub(crate) struct WritesService(pub(crate) Arc<Node>);

#[tonic::async_trait]
impl Writes for WritesService {
    type AppendStream = Replies<v1::Ack>;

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
    let log = node.log(&batch.log, peer, Right::Write).await?;
    let (id, cost) = (log.id(), batch.records.len() + BATCH_OVERHEAD_BYTES);
    let checkpoint = batch.checkpoint.unwrap_or_default().parse().map_err(refuse)?;
    let checked = Leaves::parse(batch.records).and_then(|leaves| CheckedBatch::new(log, leaves, checkpoint));
    let checked = checked.map_err(refuse)?;

    let room = node.staged_bytes.clone().acquire_many_owned(cost as u32).await;
    let (sender, outcome) = oneshot::channel();
    let news = node.news.clone();
    let done = move |result: Result<(), StoreError>| {
        let grew = result.is_ok();
        let _ = sender.send(result);
        drop(room);
        if grew {
            news.announce(id);
        }
    };
    node.store.stage(checked, node.age_ms(), done).map_err(refuse)?;
    node.commit_due.raise();
    Ok(async move {
        let outcome = outcome.await.map_err(|_| Reason::Failed.status("the server is stopping"))?;
        outcome.map(|()| v1::Ack { size: checkpoint.checkpoint.size }).map_err(refuse)
    })
}
