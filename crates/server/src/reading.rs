//! Streaming records to a reader.
//!
//! Nothing is queued for a reader: each chunk is read from the store when the connection has room for it. So one that
//! stops reading costs a chunk or two, which count against its client, and no writer ever waits for it.

use std::sync::Arc;

use tonic::Status;
use vinelog_core::SignedCheckpoint;
use vinelog_proto::{join_hashes, v1};
use vinelog_store::{StoreError, View};

use crate::access::{Peer, Right};
use crate::fair::Portion;
use crate::logs::Replies;
use crate::node::Node;
use crate::refusal::{later, reason, refuse};
use crate::replicas::Replica;

/// How far a stream has come.
#[derive(Clone, Copy)]
struct Progress {
    next: u64,
    to: u64,
    /// The size of the last head that the reader knows.
    size: u64,
    /// What a majority holds, which is all that is shown.
    settled: SignedCheckpoint,
    wants_head: bool,
}

/// Without a `peer`, the stream is for another server, which checks its own readers' rights.
pub(crate) fn stream(
    node: Arc<Node>,
    peer: Option<Peer>,
    replica: Arc<Replica>,
    settled: SignedCheckpoint,
    request: v1::ReadRequest,
) -> Replies<(v1::ReadReply, Option<Portion>)> {
    let mut progress =
        Progress { next: request.from, to: request.to, size: request.known_size, settled, wants_head: true };
    let (mut growth, mut rights) = (request.follow.then(|| replica.settled.subscribe()), node.news.rights());
    // An idle follower keeps this stream, so the larger futures in it are boxed.
    Box::pin(async_stream::try_stream! {
        let check_right = async || match &peer {
            Some(peer) => Box::pin(node.allow(&request.log, peer, Right::Read)).await.map(drop),
            None => Ok(()),
        };
        loop {
            let load = || Box::pin(next_reply(&node, &replica, progress));
            let ((reply, moved), held) = match &peer {
                Some(peer) => {
                    let bytes = |(reply, _): &(v1::ReadReply, _)| reply.chunk.as_ref().map_or(0, chunk_bytes);
                    let (loaded, held) = Box::pin(peer.account.hold_chunk(load, bytes)).await?;
                    (loaded, Some(held))
                }
                None => (load().await?, None),
            };
            progress = moved;
            // Checking afterwards keeps back all that was appended after a removal.
            check_right().await?;
            yield (reply, held);
            if progress.next < progress.to.min(progress.size) {
                continue;
            }
            let Some(growth) = growth.as_mut().filter(|_| progress.next < progress.to) else { break };
            let mut sightings = node.sightings();
            progress.settled = loop {
                let newer = growth.borrow_and_update().filter(|settled| settled.checkpoint.size > progress.size);
                if let Some(newer) = newer {
                    break newer;
                }
                node.check_serving(&replica)?;
                tokio::select! {
                    _ = growth.changed() => {}
                    _ = rights.changed() => {}
                    _ = sightings.changed() => {}
                }
                check_right().await?;
            };
            progress.wants_head = true;
        }
    })
}

pub(crate) fn chunk_bytes(chunk: &v1::Chunk) -> usize {
    chunk.records.len() + chunk.proof.len()
}

async fn next_reply(
    node: &Arc<Node>,
    replica: &Arc<Replica>,
    mut progress: Progress,
) -> Result<(v1::ReadReply, Progress), Status> {
    loop {
        match node.view_mending(replica, None, move |view| step(view, progress)).await {
            // All that was settled has been trimmed since.
            Err(overtaken) if reason(&overtaken) == v1::Reason::Conflict => {
                let settled = node.settle(replica).await?.head();
                if std::mem::replace(&mut progress.settled, settled) == settled {
                    return Err(later("this replica has given the log up"));
                }
            }
            outcome => return outcome,
        }
    }
}

fn step(view: &View<'_>, mut progress: Progress) -> Result<(v1::ReadReply, Progress), StoreError> {
    let mut reply = v1::ReadReply::default();
    if progress.wants_head || progress.next < view.first() {
        reply.head = Some(head(view, progress.settled, progress.size)?);
        let (next, size) = (progress.next.max(view.first()), progress.settled.checkpoint.size);
        progress = Progress { next, size, wants_head: false, ..progress };
    }
    let range = progress.next..progress.to.min(progress.size);
    if !range.is_empty() {
        match view.read(range, progress.size) {
            Ok(chunk) => {
                progress.next += chunk.leaves.count();
                reply.chunk = Some(wire_chunk(chunk));
            }
            // The head goes out first, and the next step meets the error again.
            Err(_) if reply.head.is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Ok((reply, progress))
}

/// What a follower behind a router needs besides the router's own stream.
pub(crate) async fn fetch(
    node: &Arc<Node>,
    replica: &Arc<Replica>,
    request: v1::FetchRequest,
) -> Result<v1::ReadReply, Status> {
    let settled = request.checkpoint.unwrap_or_default().parse().map_err(refuse)?;
    let (known_size, from, to) = (request.known_size, request.from, request.to);
    let read = move |view: &View<'_>| {
        Ok(match from < to {
            true => {
                v1::ReadReply { head: None, chunk: Some(wire_chunk(view.read(from..to, settled.checkpoint.size)?)) }
            }
            false => v1::ReadReply { head: Some(head(view, settled, known_size)?), chunk: None },
        })
    };
    node.view_mending(replica, None, read).await
}

pub(crate) fn head(view: &View<'_>, settled: SignedCheckpoint, known_size: u64) -> Result<v1::Head, StoreError> {
    if settled.checkpoint.size < view.first() {
        return Err(StoreError::Trimmed { first: view.first() });
    }
    Ok(v1::Head {
        checkpoint: Some(settled.into()),
        consistency: Some(consistency(view, known_size, settled.checkpoint.size)?),
        first: view.first(),
        severed: view.is_severed(),
    })
}

fn wire_chunk(chunk: vinelog_store::Chunk) -> v1::Chunk {
    v1::Chunk { records: chunk.leaves.bytes().clone(), proof: join_hashes(chunk.proof) }
}

pub(crate) fn consistency(view: &View<'_>, old: u64, new: u64) -> Result<v1::Consistency, StoreError> {
    let proof = view.consistency(old, new)?;
    Ok(v1::Consistency { trimmed: proof.is_none(), proof: join_hashes(proof.unwrap_or_default()) })
}
