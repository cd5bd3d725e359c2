//! Serving the followers of a log that is elsewhere, all from one stream.
//!
//! The last few replies of that stream are kept, and a follower that is in step gets them as they are. One that is not gets
//! what it lacks by single requests. Followers verify all of it, so none of this is trusted.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;
use vinelog_core::{Leaves, PublicKey};
use vinelog_proto::v1;
use vinelog_registry::Ref;

use crate::access::{Peer, Right};
use crate::fair::Portion;
use crate::logs::Replies;
use crate::node::Node;
use crate::peers::Lane;
use crate::reading::chunk_bytes;
use crate::refusal::{later, refuse};
use crate::replicas::wire_placed;

const MAX_KEPT_REPLIES: usize = 256;
const MAX_KEPT_BYTES: usize = 2 << 20;
const MAX_KEPT_FETCHES: usize = 4;
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(5);

type Fetch = Shared<BoxFuture<'static, Result<v1::ReadReply, Status>>>;

#[derive(Default)]
pub(crate) struct Relays(Mutex<HashMap<Ref, Weak<Relay>>>);

/// It ends with its last follower.
struct Relay {
    at: Ref,
    recent: watch::Receiver<Recent>,
    /// Followers that fall out of step together ask for the same.
    fetches: Mutex<VecDeque<(v1::FetchRequest, Fetch)>>,
}

#[derive(Default)]
struct Recent {
    source: Option<PublicKey>,
    /// Each with the size that its proof starts from. The last is the newest.
    heads: VecDeque<(u64, v1::Head)>,
    chunks: VecDeque<Kept>,
    /// The leaf index at which the stream's next chunk will start.
    next: u64,
    /// Why no replica serves the stream.
    failure: Option<Status>,
}

struct Kept {
    first: u64,
    end: u64,
    /// The size that it is proved against.
    size: u64,
    chunk: v1::Chunk,
}

impl Relays {
    /// How many followers there are, and how many streams they cost.
    pub(crate) fn counts(&self) -> (u64, u64) {
        let followers = self.0.lock().values().map(|relay| relay.strong_count() as u64).collect::<Vec<_>>();
        (followers.iter().sum(), followers.iter().filter(|count| **count > 0).count() as u64)
    }
}

pub(crate) fn stream(
    node: Arc<Node>,
    peer: Peer,
    at: Ref,
    request: v1::ReadRequest,
) -> Replies<(v1::ReadReply, Option<Portion>)> {
    let (relay, mut rights) = (node.relay(at), node.news.rights());
    let (mut recent, mut size, mut next, mut has_head) =
        (relay.recent.clone(), request.known_size, request.from, false);
    Box::pin(async_stream::try_stream! {
        while !has_head || next < request.to {
            let least = size + u64::from(has_head);
            let (known_size, head) = loop {
                let found = recent.borrow_and_update().head_after(size, least);
                if let Some(found) = found? {
                    break found;
                }
                tokio::select! {
                    _ = recent.changed() => {}
                    _ = rights.changed() => {}
                }
                node.allow(&request.log, &peer, Right::Read).await?;
            };
            let ask = v1::FetchRequest { placed: Some(wire_placed(at, 0)), checkpoint: head.checkpoint.clone(), ..Default::default() };
            let is_in_step = known_size == size || size_of_head(&head) == size;
            let mut head = if is_in_step { Some(head) } else { relay.fetch(&node, v1::FetchRequest { known_size: size, ..ask.clone() }).await?.head };
            (size, has_head) = (head.as_ref().map_or(size, size_of_head), true);
            next = next.max(head.as_ref().map_or(0, |head| head.first));
            while head.is_some() || next < request.to.min(size) {
                let (to, mut chunk, mut held) = (request.to.min(size), None, None);
                if next < to {
                    let _ = recent.wait_for(|recent| !recent.is_about_to_have(next, size)).await;
                    let load = || Box::pin(relay.chunk(&node, v1::FetchRequest { from: next, to, ..ask.clone() }, size));
                    let loading = peer.account.hold_chunk(load, |(_, chunk)| chunk_bytes(chunk));
                    let ((count, loaded), portion) = Box::pin(loading).await?;
                    (next, chunk, held) = (next + count, Some(loaded), Some(portion));
                }
                node.allow(&request.log, &peer, Right::Read).await?;
                yield (v1::ReadReply { head: head.take(), chunk }, held);
            }
        }
    })
}

impl Node {
    fn relay(self: &Arc<Self>, at: Ref) -> Arc<Relay> {
        let mut relays = self.relays.0.lock();
        if let Some(relay) =
            relays.get(&at).and_then(Weak::upgrade).filter(|relay| relay.recent.borrow().failure.is_none())
        {
            return relay;
        }
        let (sender, recent) = watch::channel(Recent::default());
        let (node, relay) = (self.clone(), Arc::new(Relay { at, recent, fetches: Mutex::default() }));
        relays.insert(at, Arc::downgrade(&relay));
        self.spawn(async move {
            tokio::select! {
                failure = node.follow_any(at, &sender) => sender.send_modify(|recent| recent.failure = Some(failure)),
                () = sender.closed() => {}
            }
            sender.closed().await;
            let mut relays = node.relays.0.lock();
            if relays.get(&at).is_some_and(|relay| relay.strong_count() == 0) {
                relays.remove(&at);
            }
        });
        relay
    }

    /// Goes from one replica to the next, until all of them have failed in a row.
    async fn follow_any(&self, at: Ref, recent: &watch::Sender<Recent>) -> Status {
        let mut failed = Vec::new();
        loop {
            let placement = match self.placement(at).await {
                Ok(reading) => reading.value.0,
                Err(refusal) => return refusal,
            };
            let untried = placement.counting().filter(|server| !failed.contains(*server) && **server != self.key);
            let Some(server) = untried.min_by_key(|server| !self.is_up(server)).copied() else {
                return later("no replica of the log serves this router");
            };
            let started = tokio::time::Instant::now();
            let _ = self.follow_one(at, server, recent).await;
            if started.elapsed() > 2 * UPSTREAM_TIMEOUT {
                failed.clear();
            }
            failed.push(server);
        }
    }

    async fn follow_one(&self, at: Ref, server: PublicKey, recent: &watch::Sender<Recent>) -> Result<(), Status> {
        let follow = |mut peer: v1::peers_client::PeersClient<_>| async move { peer.follow(wire_placed(at, 0)).await };
        let (mut replies, mut size) = (self.peers.call((server, Lane::Records), UPSTREAM_TIMEOUT, follow).await?, None);
        while let Some(v1::ReadReply { head, chunk }) = replies.message().await? {
            let chunk = chunk.map(counted).transpose()?;
            recent.send_modify(|recent| {
                recent.source = Some(server);
                if let Some(head) = head {
                    let (known, new) = (size.replace(size_of_head(&head)), size_of_head(&head));
                    recent.next = if known.is_some() { recent.next.max(head.first) } else { new };
                    recent.heads.push_back((known.unwrap_or(0), head));
                }
                if let Some((count, chunk)) = chunk {
                    let first = recent.next;
                    recent.next += count;
                    recent.chunks.push_back(Kept { first, end: recent.next, size: size.unwrap_or(0), chunk });
                }
                recent.forget_oldest();
            });
        }
        Ok(())
    }
}

impl Relay {
    /// At least one record of the tree of `size`, and how many there are.
    async fn chunk(&self, node: &Arc<Node>, request: v1::FetchRequest, size: u64) -> Result<(u64, v1::Chunk), Status> {
        let mut chunk = self.recent.borrow().chunk(request.from, request.to, size);
        if chunk.is_none() {
            chunk = self.fetch(node, request).await?.chunk.map(counted).transpose()?;
        }
        chunk.filter(|(count, _)| *count > 0).ok_or_else(|| later("a replica sent no records"))
    }

    async fn fetch(&self, node: &Arc<Node>, request: v1::FetchRequest) -> Result<v1::ReadReply, Status> {
        let source = self.recent.borrow().source.ok_or_else(|| later("no replica of the log serves this router"))?;
        let fetch = {
            let mut fetches = self.fetches.lock();
            fetches.retain(|(_, fetch)| fetch.peek().is_none_or(Result::is_ok));
            if !fetches.iter().any(|(asked, _)| *asked == request) {
                let (peers, asked) = (node.peers.clone(), request.clone());
                let fetch = |mut peer: v1::peers_client::PeersClient<_>| async move { peer.fetch(asked).await };
                fetches.push_front((
                    request.clone(),
                    async move { peers.call((source, Lane::Records), UPSTREAM_TIMEOUT, fetch).await }.boxed().shared(),
                ));
                fetches.truncate(MAX_KEPT_FETCHES);
            }
            fetches
                .iter()
                .find(|(asked, _)| *asked == request)
                .map(|(_, fetch)| fetch.clone())
                .expect("it was there, or was added")
        };
        fetch.await.map_err(|refusal| {
            later(format!("a replica of log {} failed this router: {}", self.at.id, refusal.message()))
        })
    }
}

impl Recent {
    /// The head that is proved from `size`, or else the newest, if it has at least `least` records.
    fn head_after(&self, size: u64, least: u64) -> Result<Option<(u64, v1::Head)>, Status> {
        let in_step =
            self.heads.iter().rfind(|(known, head)| *known == size && size > 0 && size_of_head(head) >= least);
        match in_step.or(self.heads.back().filter(|(_, head)| size_of_head(head) >= least)) {
            None => self.failure.clone().map_or(Ok(None), Err),
            found => Ok(found.cloned()),
        }
    }

    fn is_about_to_have(&self, first: u64, size: u64) -> bool {
        self.failure.is_none()
            && self.next == first
            && self.heads.back().is_some_and(|(_, head)| size_of_head(head) == size)
    }

    fn chunk(&self, first: u64, to: u64, size: u64) -> Option<(u64, v1::Chunk)> {
        let kept = self.chunks.iter().rfind(|kept| (kept.first, kept.size) == (first, size) && kept.end <= to)?;
        Some((kept.end - first, kept.chunk.clone()))
    }

    fn forget_oldest(&mut self) {
        let mut bytes: usize = self.chunks.iter().map(|kept| kept.chunk.records.len()).sum();
        while self.chunks.len() > 1 && (bytes > MAX_KEPT_BYTES || self.chunks.len() > MAX_KEPT_REPLIES) {
            bytes -= self.chunks.pop_front().map_or(0, |kept| kept.chunk.records.len());
        }
        let oldest = self.chunks.front().map_or(0, |kept| kept.size);
        while self.heads.len() > 1 && (self.heads.len() > MAX_KEPT_REPLIES || size_of_head(&self.heads[0].1) < oldest) {
            self.heads.pop_front();
        }
    }
}

fn size_of_head(head: &v1::Head) -> u64 {
    head.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.size)
}

fn counted(chunk: v1::Chunk) -> Result<(u64, v1::Chunk), Status> {
    Ok((Leaves::parse(chunk.records.clone()).map_err(refuse)?.count(), chunk))
}
