//! Listing the logs that match a pattern, and watching them.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::broadcast::error::RecvError;
use vinelog_core::{LogId, Pattern, encode};
use vinelog_proto::v1;

use crate::logs::Replies;
use crate::node::{Node, Peer};

/// With the longest descriptors, a page still fits a message.
const LOGS_PER_PAGE: usize = 64;

pub(crate) fn stream(node: Arc<Node>, peer: Peer, pattern: Pattern, watch: bool) -> Replies<v1::Listing> {
    // Subscribing first means that no change can fall between the listing and the watch.
    let mut changes = node.changes.subscribe();
    Box::pin(async_stream::try_stream! {
        let unsent = peer.unsent_chunks.acquire().await;
        let mut mentioned = HashSet::new();
        let existing = node.names.read().matching(&pattern);
        for ids in existing.chunks(LOGS_PER_PAGE) {
            yield page(&node, &peer, ids, &mut mentioned);
        }
        yield v1::Listing { complete: true, ..v1::Listing::default() };
        drop((unsent, existing));
        if !watch {
            return;
        }
        loop {
            let mut ids = Vec::new();
            while ids.is_empty() || (ids.len() < LOGS_PER_PAGE && !changes.is_empty()) {
                match changes.recv().await {
                    Ok(id) if mentioned.contains(&id) || node.names.read().matches(&id, &pattern) => ids.push(id),
                    Ok(_) => {}
                    Err(RecvError::Lagged(_)) => {
                        changes = changes.resubscribe();
                        ids.extend(node.names.read().matching(&pattern).iter().chain(&mentioned));
                    }
                    Err(RecvError::Closed) => return,
                }
            }
            ids.sort_unstable();
            ids.dedup();
            for ids in ids.chunks(LOGS_PER_PAGE) {
                yield page(&node, &peer, ids, &mut mentioned);
            }
        }
    })
}

fn page(node: &Node, peer: &Peer, ids: &[LogId], mentioned: &mut HashSet<LogId>) -> v1::Listing {
    let mut listing = v1::Listing::default();
    for id in ids {
        match node.store.log(id).filter(|log| peer.may_read(log)) {
            Some(log) if mentioned.insert(*id) => listing.descriptors.push(encode(log.descriptor()).into()),
            None if !mentioned.remove(id) => {}
            _ => listing.changed.push(id.0.to_vec().into()),
        }
    }
    listing
}
