//! Streaming records to a reader.
//!
//! Nothing is queued for a reader: each chunk is read from the store when the connection has room for it. So one that
//! stops reading costs a chunk or two, and neither writers nor other readers ever wait for it.

use std::sync::Arc;

use vinelog_proto::{join_hashes, v1};
use vinelog_store::{Log, StoreError, View};

use crate::access::{Peer, Right};
use crate::logs::Replies;
use crate::node::Node;

/// How far a stream has come.
#[derive(Clone, Copy)]
struct Progress {
    next: u64,
    to: u64,
    /// The size of the last head that the reader knows.
    size: u64,
    wants_head: bool,
}

pub(crate) fn stream(node: Arc<Node>, peer: Peer, log: Arc<Log>, request: v1::ReadRequest) -> Replies<v1::ReadReply> {
    let mut progress = Progress { next: request.from, to: request.to, size: request.known_size, wants_head: true };
    let (mut growth, mut rights) = (request.follow.then(|| node.news.follow(log.id())), node.news.rights());
    Box::pin(async_stream::try_stream! {
        loop {
            let unsent = peer.unsent_chunks.acquire().await;
            let reply;
            (reply, progress) = node.view(&log, move |view| step(view, progress)).await?;
            // Checking afterwards keeps back all that was appended after a removal.
            node.log(&request.log, &peer, Right::Read).await?;
            yield reply;
            drop(unsent);
            if progress.next < progress.to.min(progress.size) {
                continue;
            }
            let Some(growth) = growth.as_mut().filter(|_| progress.next < progress.to) else { break };
            while log.size() == progress.size {
                tokio::select! {
                    _ = growth.changed() => {}
                    _ = rights.changed() => {}
                }
                node.log(&request.log, &peer, Right::Read).await?;
            }
            progress.wants_head = true;
        }
    })
}

fn step(view: &View<'_>, mut progress: Progress) -> Result<(v1::ReadReply, Progress), StoreError> {
    let mut reply = v1::ReadReply::default();
    if progress.wants_head || progress.next < view.first() {
        reply.head = Some(head(view, progress.size)?);
        let (next, size) = (progress.next.max(view.first()), view.head().checkpoint.size);
        progress = Progress { next, size, wants_head: false, ..progress };
    }
    let range = progress.next..progress.to.min(progress.size);
    if !range.is_empty() {
        match view.read(range, progress.size) {
            Ok(chunk) => {
                progress.next += chunk.leaves.count();
                reply.chunk =
                    Some(v1::Chunk { records: chunk.leaves.bytes().clone(), proof: join_hashes(chunk.proof) });
            }
            // The head goes out first, and the next step meets the error again.
            Err(_) if reply.head.is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Ok((reply, progress))
}

pub(crate) fn head(view: &View<'_>, known_size: u64) -> Result<v1::Head, StoreError> {
    Ok(v1::Head {
        checkpoint: Some(view.head().into()),
        consistency: Some(consistency(view, known_size, view.head().checkpoint.size)?),
        first: view.first(),
        severed: view.is_severed(),
    })
}

pub(crate) fn consistency(view: &View<'_>, old: u64, new: u64) -> Result<v1::Consistency, StoreError> {
    let proof = view.consistency(old, new)?;
    Ok(v1::Consistency { trimmed: proof.is_none(), proof: join_hashes(proof.unwrap_or_default()) })
}
