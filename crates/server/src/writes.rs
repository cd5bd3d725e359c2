//! The service that appends to logs.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tonic::{Request, Response, Status, Streaming};
use vinelog_proto::v1;
use vinelog_proto::v1::writes_server::Writes;

use crate::access::{Peer, Right};
use crate::logs::{Replies, Reply};
use crate::node::Node;

/// A stream is not read while this many of its batches await their acknowledgement.
const MAX_UNACKNOWLEDGED: usize = 256;

/// A reply that is not ready yet.
pub(crate) type Owed<T> = BoxFuture<'static, Result<T, Status>>;

pub(crate) struct WritesService(pub(crate) Arc<Node>);

#[tonic::async_trait]
impl Writes for WritesService {
    type AppendStream = Replies<v1::Ack>;

    async fn append(&self, request: Request<Streaming<v1::Batch>>) -> Reply<Self::AppendStream> {
        let (node, (peer, batches)) = (self.0.clone(), Peer::of(request));
        Ok(Response::new(in_order(batches, move |batch: v1::Batch| {
            let (node, peer) = (node.clone(), peer.clone());
            async move {
                let replica = node.voter(node.allow(&batch.log, &peer, Right::Write).await?).await?;
                node.append(replica, batch).await.map(FutureExt::boxed)
            }
        })))
    }
}

/// Takes each message as it comes, and replies in the same order. Only the oldest reply is waited on.
pub(crate) fn in_order<M: Send + 'static, R: Send + 'static, F>(
    mut messages: Streaming<M>,
    take: impl Fn(M) -> F + Send + Sync + 'static,
) -> Replies<R>
where
    F: Future<Output = Result<Owed<R>, Status>> + Send,
{
    enum Next<M, R> {
        Reply(Result<R, Status>),
        Message(Result<Option<M>, Status>),
    }
    Box::pin(async_stream::try_stream! {
        let mut owed = VecDeque::<Owed<R>>::new();
        let end = loop {
            let has_room = owed.len() < MAX_UNACKNOWLEDGED;
            let next = tokio::select! {
                biased;
                Some(reply) = OptionFuture::from(owed.front_mut()) => Next::Reply(reply),
                message = messages.message(), if has_room => Next::Message(message),
            };
            match next {
                Next::Reply(reply) => {
                    owed.pop_front();
                    yield reply?;
                }
                Next::Message(Ok(Some(message))) => match take(message).await {
                    Ok(reply) => owed.push_back(reply),
                    Err(refusal) => break Err(refusal),
                },
                Next::Message(end) => break end.map(drop),
            }
        };
        for reply in owed {
            yield reply.await?;
        }
        end?;
    })
}
